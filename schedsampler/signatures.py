"""Read the parameters of code that may be a user's."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may use a name that only a type checker imports, on which `inspect` by default fails."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)  # noqa: TID251
