"""Say why something named by a path or a hub name did not load."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError


@contextmanager
def fetching(kind: str, name: str) -> Iterator[None]:
    if not Path(name).exists() and (name.startswith((".", "/", "~")) or "\\" in name or name.count("/") > 1):
        raise FileNotFoundError(f"Could not load the {kind}: there is no file or folder {name}.")
    try:
        yield
    except (OSError, SafetensorError) as error:
        place = "" if Path(name).exists() else ", which is not a folder here, from the hub"
        raise OSError(f"Could not load the {kind} {name!r}{place}: {error}") from error
