"""Checks of user input, worded the same way everywhere."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise ValueError(f"{name} must be a finite number {'of at least' if or_zero else 'above'} 0, not {value!r}.")
    return number


def one_of(kind: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(str(value), list(choices), n=1))
        raise ValueError(f"Unknown {kind} {value!r}.{hint} The choices are: {', '.join(sorted(choices))}.")
    return value


@contextmanager
def suspecting(user: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Name the options when code that does not declare its types fails as it would on a wrong one."""
    try:
        yield
    except (TypeError, AttributeError, NotImplementedError) as error:
        if not options:
            raise
        given = ", ".join(f"{key}={value!r}" for key, value in options.items())
        raise ValueError(f"{user} failed with {given}. Check that each value is of the right kind: {error}") from error
