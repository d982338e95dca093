"""Sets of images as people have them, behind one lazy interface."""

import io
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from schedsampler.evaluation.arrays import Reading, as_numpy, channels_last, range_of, to_rgb8
from schedsampler.evaluation.containers import HEIC, SUFFIXES, image_names, unpack, walk

MAX_IMAGES = 1_000_000
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 2**29


class Source(ABC):
    """`sizes` holds each image's (height, width); it is empty for plain vectors. Only files are `on_disk`."""

    origin: str
    sizes: list[tuple[int, int]]
    on_disk = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> NDArray[Any]:
        """One image as H x W x 3 uint8, or one vector."""

    def content(self, index: int) -> Any:
        """What a cache key is made from."""
        return self[index]


class ArraySource(Source):
    def __init__(self, array: NDArray[Any], reading: Reading, origin: str, on_disk: bool = False) -> None:
        self.origin, self.on_disk, self.sizes = origin, on_disk, []
        if array.ndim == 2 and array.dtype.kind in "buif":
            self._array = array
            return
        self._array = channels_last(array, reading.layout, origin)
        _check_count(len(array), origin)
        height, width = self._array.shape[1:3]
        _check_size(height, width, origin)
        self.sizes = [(height, width)] * len(array)
        low, high = (0, 255) if array.dtype == np.uint8 else (float(array.min()), float(array.max()))
        self._range = range_of(array.dtype, low, high, reading, origin)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int) -> NDArray[Any]:
        return to_rgb8(self._array[index], self._range) if self.sizes else self._array[index]


class FileSource(Source):
    on_disk = True

    def __init__(self, names: Sequence[Any], opener: Callable[[Any], IO[bytes]], origin: str) -> None:
        self.origin, self._names, self._open = origin, names, opener
        _check_count(len(names), origin)
        self.sizes = []
        for name in names:
            with self._naming(name), opener(name) as file, Image.open(file) as image:
                _check_size(*image.size, "it")
                # Reading a PNG file's EXIF may decode it, so only what stands in the header is used here.
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                self.sizes.append(image.size if turned else image.size[::-1])

    @contextmanager
    def _naming(self, name: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # decoders raise many types
            cause = str(error)
            if isinstance(error, UnidentifiedImageError):
                heic = PurePath(name).suffix.lower() in HEIC
                cause = "HEIC is not supported" if heic else "it is damaged, or in a format that is not supported"
                cause += ". Convert it to JPEG or PNG, or remove it."
            raise ValueError(f"Cannot read the image {name} in {self.origin}: {cause}") from error

    def __len__(self) -> int:
        return len(self._names)

    def content(self, index: int) -> bytes:
        with self._naming(self._names[index]), self._open(self._names[index]) as file:
            content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
            return content

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        content = self.content(index)
        with self._naming(self._names[index]), Image.open(io.BytesIO(content)) as image:
            return _decode(image)


class ItemSource(Source):
    """A list or data set of PIL images or arrays, perhaps with labels. It is read once first to learn its range."""

    def __init__(self, items: Any, reading: Reading, origin: str) -> None:
        self.origin, self._items, self._layout = origin, items, reading.layout
        _check_count(len(items), origin)
        self.sizes = []
        extremes: dict[np.dtype[Any], tuple[float, float]] = {}
        for index in range(len(items)):
            pixels = self._raw(index)
            self.sizes.append(pixels.shape[:2])
            low, high = extremes.get(pixels.dtype, (np.inf, -np.inf))
            extremes[pixels.dtype] = np.minimum(low, pixels.min()), np.maximum(high, pixels.max())
        self._ranges = {kind: range_of(kind, *ends, reading, origin) for kind, ends in extremes.items()}

    def _raw(self, index: int) -> NDArray[Any]:
        item = _unlabelled(self._items[index], self.origin)
        if isinstance(item, Image.Image):
            _check_size(*item.size, self.origin)
            return _decode(item)
        array = as_numpy(item)
        if array.ndim == 2:
            return channels_last(array[None, ..., None], "channels_last", self.origin)[0]
        return channels_last(array[None], self._layout, f"item {index} of {self.origin}")[0]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        pixels = self._raw(index)
        return to_rgb8(pixels, self._ranges[pixels.dtype])


def open_source(data: Any, reading: Reading, origin: str) -> Source:
    """`origin` is what error messages call data that has no path."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data).expanduser(), reading)
    if isinstance(data, Image.Image):
        data = [data]
    if hasattr(data, "ndim"):
        return ArraySource(as_numpy(data), reading, origin)
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, list | tuple) or not indexed:
        if not isinstance(data, Iterable):
            raise TypeError(f"Cannot read {origin} from a {type(data).__name__}; pass images, an array or a path.")
        data = [image for item in data for image in _images_in(item, origin)]
    if len(data) and isinstance(data[0], str | os.PathLike):
        return FileSource([Path(name) for name in data], lambda path: path.open("rb"), origin)
    return ItemSource(data, reading, origin)


def _open_path(path: Path, reading: Reading) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        return FileSource(image_names(walk(path), MAX_IMAGES + 1), lambda name: (path / name).open("rb"), str(path))
    kind = path.suffix.lower()
    if kind in SUFFIXES:
        return FileSource([path], lambda name: name.open("rb"), str(path))
    try:
        if kind == ".zip":
            archive = zipfile.ZipFile(path)
            names = image_names(archive.namelist(), MAX_IMAGES + 1)
        elif kind in (".npy", ".npz"):
            array = np.load(path, mmap_mode="r") if kind == ".npy" else unpack(path)
        else:
            raise ValueError("it is not a folder, a .zip archive, or a .npy or .npz array")
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    return (
        FileSource(names, archive.open, str(path)) if kind == ".zip" else ArraySource(array, reading, str(path), True)
    )


def _images_in(item: Any, origin: str) -> Iterable[Any]:
    """An item is one image or a batch, either perhaps with labels."""
    if isinstance(item, list) and all(isinstance(x, Image.Image) or getattr(x, "ndim", 0) == 3 for x in item):
        return item
    item = _unlabelled(item, origin)
    return item if getattr(item, "ndim", 0) == 4 else [item]


def _unlabelled(item: Any, origin: str) -> Any:
    if isinstance(item, Mapping):
        keys = [key for key in ("image", "img", "images", "pixel_values") if key in item]
        if not keys:
            raise ValueError(f"The items of {origin} have the keys {list(item)}, and none of them is 'image'.")
        return item[keys[0]]
    return item[0] if isinstance(item, tuple | list) else item


def _decode(image: Image.Image) -> NDArray[np.uint8]:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        pixels = np.asarray(image)[..., None]
        if image.mode.startswith("I;16"):
            return to_rgb8(pixels, (0, 65535))
        return to_rgb8(pixels, range_of(pixels.dtype, pixels.min(), pixels.max(), Reading(), "a 32-bit image"))
    return to_rgb8(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), (0, 255))


def _check_count(count: int, origin: str) -> None:
    if count == 0:
        raise ValueError(f"Found no images in {origin}.")
    if count > MAX_IMAGES:
        raise ValueError(f"{origin} holds more than the limit of {MAX_IMAGES:,} images.")


def _check_size(first: int, second: int, origin: str) -> None:
    if not 0 < first * second <= MAX_PIXELS:
        raise ValueError(f"{origin} has {first} x {second} pixels; the limit is {MAX_PIXELS:,} an image")
