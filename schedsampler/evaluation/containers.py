"""Find the images in a folder, an archive or an .npz file."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schedsampler.files import is_clutter

MAX_ARRAY_BYTES = 2**36
HEIC = {".heic", ".heif"}
"""Pillow cannot read these. They are listed all the same, so that a set never loses them silently."""
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", *HEIC}


def walk(root: Path) -> Iterator[str]:
    seen = set()

    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        relative = Path(folder).relative_to(root)
        yield from ((relative / name).as_posix() for name in files)


def image_names(names: Iterable[str], most: int) -> list[str]:
    """At `most` so many image files, in natural order (2 before 10)."""
    found = islice(filter(_is_image, names), most)
    return sorted(found, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def _is_image(name: str) -> bool:
    path = PurePath(name)
    skipped = any(map(is_clutter, path.parts)) or name.endswith("/") or path.name == "contact-sheet.png"
    return path.suffix.lower() in SUFFIXES and not skipped


def unpack(path: Path) -> NDArray[Any]:
    """The images of an .npz file, mapped from a temporary copy so that they need not fit in memory."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        headers = {}
        for key, member in members.items():
            with archive.open(member) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                headers[key] = *read(file), file.tell()
        keys = [key for key, header in headers.items() if len(header[0]) >= 3 or len(headers) == 1]
        if len(keys) != 1 and "images" not in keys:
            raise ValueError(f"it must hold one array of images, or one named 'images', but has {sorted(members)}")
        key = keys[0] if len(keys) == 1 else "images"
        shape, fortran, dtype, offset = headers[key]
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        if members[key].file_size > MAX_ARRAY_BYTES:
            raise ValueError(f"its array is over the limit of {MAX_ARRAY_BYTES // 2**30} GiB")
        try:
            with archive.open(members[key]) as file, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                return np.memmap(copy, dtype, "r", offset, shape, "F" if fortran else "C")
        except OSError as error:
            raise OSError(f"Cannot unpack {path} into {tempfile.gettempdir()}: {error}") from error
