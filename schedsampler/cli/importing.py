"""Faster imports for commands that load torch."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Modules live as long as the process, so the garbage collector need not search them, now or at exit."""
    atexit.register(_fall_silent)  # before the libraries' handlers, so that it runs after them
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _fall_silent() -> None:
    """Triton's bindings report frozen objects as leaks while Python shuts down, and freeing them takes seconds."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
