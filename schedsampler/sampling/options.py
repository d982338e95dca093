"""Options written as key=value, and errors that name the one at fault."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from numbers import Real
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

# Lenient, since diffusers' annotations are: many take a list where they name one value, or a float for a bool.
_LIST = (list | tuple, "a list")
_KINDS: dict[Any, tuple[Any, str]] = {
    float: (Real | list, "a number"),
    int: (Real | list, "a whole number"),
    bool: (Real, "true or false"),
    str: (str | list, "text"),
    list: _LIST,
    tuple: _LIST,
    Sequence: _LIST,
    dict: (Mapping, "a dict"),
    Mapping: (Mapping, "a dict"),
}


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """key=value pairs. A value is a Python literal, true or false, or else text."""
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"Write an option as key=value, not {pair!r}.")
        try:
            options[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError:
            options[key] = text
    return options


def check_types(options: Mapping[str, Any], parameters: Mapping[str, Parameter]) -> None:
    """Against the annotations, wherever those name only types that can be written on a command line."""
    for key, value in options.items():
        if key not in parameters or not isinstance(value, Real | str | list | tuple | dict | set):
            continue
        kinds = [_KINDS.get(kind) for kind in _types_in(parameters[key].annotation)]
        accepted = (type(parameters[key].default), *(kind[0] if kind else object for kind in kinds))
        if not isinstance(value, accepted):
            wanted = " or ".join(dict.fromkeys(kind[1] for kind in kinds if kind))
            raise ValueError(f"{key} must be {wanted}, not {value!r}.")


def _types_in(annotation: Any) -> list[Any]:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return [kind for member in members if member is not NoneType for kind in _types_in(member)]
    return [type(member) for member in members if member is not None] if origin is Literal else [origin or annotation]
