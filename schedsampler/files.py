"""Writing files so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False).encode() + b"\n")


def digest(*parts: Any) -> str:
    """A hash of byte strings, arrays and plain JSON values."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes):
            part = part.tobytes() if hasattr(part, "tobytes") else json.dumps(part, sort_keys=True).encode()
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()
