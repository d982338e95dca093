"""Files: written whole or not at all, and named in every error."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}  # Windows
_CLUTTER |= {"__macosx", "icon\r", "lost+found", "@eadir", "#recycle", "#snapshot"}  # macOS, Linux and Synology


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that a system leaves without being asked."""
    return name.startswith(".") or name.lower() in _CLUTTER


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    """With or without a byte-order mark."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def read_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise ValueError(f"{path} must hold a JSON object, in curly brackets.")
    return content


def digest(*parts: Any) -> str:
    """A hash of byte strings, arrays and plain JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes):
            part = part.tobytes() if hasattr(part, "tobytes") else json.dumps(part, sort_keys=True).encode()
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()
