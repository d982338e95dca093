"""One pass over a set of images gives the features of every functional: cached by content, shared among processes."""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import environ
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from schedsampler.checks import whole_number
from schedsampler.evaluation.functionals import Functional
from schedsampler.evaluation.sources import Source
from schedsampler.files import digest, write_bytes
from schedsampler.processes import Team
from schedsampler.progress import progress_bar

CACHE_FORMAT = 1
Shape = tuple[int, int] | None


def common_shape(sources: Sequence[Source], size: int | None = None) -> Shape:
    """The (height, width) that all images are brought to; None for vectors.

    Images of one shape stay as they are. Otherwise each is cut to a central square and resized to the smaller of the
    sets' median sides, so that one stray thumbnail changes nothing.
    """
    if not all(source.sizes for source in sources):
        if any(source.sizes for source in sources):
            raise ValueError("One set holds images and the other holds plain vectors (a 2-D array).")
        return None
    shapes = {shape for source in sources for shape in source.sizes}
    if size is None and len(shapes) == 1:
        return shapes.pop()
    if size is None:
        size = min(statistics.median_low(map(min, source.sizes)) for source in sources)
    return whole_number("size", size, 1, 8000), size


def load_batch(source: Source, indices: Sequence[int], shape: Shape, device: torch.device) -> Tensor:
    """N x 3 x H x W in [0, 1], or N x d."""
    if shape is None:
        return torch.tensor(np.stack([source[i] for i in indices]), dtype=torch.float32, device=device)
    pixels = torch.from_numpy(np.stack([_fitted(source[i], shape) for i in indices]))
    return pixels.to(device).permute(0, 3, 1, 2).contiguous() / 255


def _fitted(pixels: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.uint8]:
    if pixels.shape[:2] == shape:
        return pixels
    return np.asarray(ImageOps.fit(Image.fromarray(pixels), shape[::-1], Image.Resampling.BICUBIC))


def _code(function: Any) -> list[Any]:
    """What an edit to a plugin would change. Edits to the built-in functionals raise CACHE_FORMAT instead."""
    if getattr(function, "__module__", "").startswith("schedsampler."):
        return []
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return [repr(function)]
    file = Path(code.co_filename)
    return [code.co_code, repr(code.co_consts), file.read_bytes() if file.is_file() else b""]


class Extractor:
    """Features of images of one shape.

    Features of files are cached a batch at a time, which also lets a killed run resume. The key holds the files'
    bytes, the functional's code, and its output on a fixed image, so that new weights make a new functional too.
    """

    def __init__(
        self,
        functionals: Mapping[str, Functional],
        shape: Shape,
        team: Team,
        *,
        batch_size: int | None = None,
        cache: bool = True,
        progress: bool = False,
    ) -> None:
        self.functionals, self.shape, self.team, self.progress = functionals, shape, team, progress
        fitting = max(1, min(64, 2**22 // (shape[0] * shape[1]))) if shape else 4096
        self.batch_size = whole_number("batch_size", fitting if batch_size is None else batch_size)
        self._cache = cache and shape is not None
        self._identities: dict[str, str] = {}
        self._folder = Path(environ.get("SCHEDSAMPLER_CACHE") or user_cache_path("schedsampler")) / "features"

    def __call__(self, source: Source) -> dict[str, Tensor]:
        """N x d features on the CPU for each functional, whole on every process."""
        cached = self._cache and source.on_disk
        if cached and not self._identities:
            with self.team.leader_first():
                self._identify()
        batches = [range(i, min(i + self.batch_size, len(source))) for i in range(0, len(source), self.batch_size)]
        mine = self.team.share(batches)
        features: dict[str, Tensor] = {}
        with progress_bar(
            f"Features of {source.origin}", sum(map(len, mine)), self.progress and self.team.leads
        ) as advance:
            # A process with no share still needs the features' width, and contributes zeros.
            for indices in mine or batches[-1:]:
                for name, rows in self._batch(source, indices, cached).items():
                    if name not in features:
                        features[name] = torch.zeros(len(source), rows.shape[1])
                    if mine:
                        features[name][indices.start : indices.stop] = rows
                advance(len(indices))
        return {name: self.team.total(features[name]) for name in self.functionals}

    def _identify(self) -> None:
        assert self.shape is not None
        probe = torch.rand(1, 3, *self.shape, generator=torch.Generator().manual_seed(0)).to(self.team.device)
        for name, functional in self.functionals.items():
            if functional.plugin:
                values = functional(probe)[0].cpu().double()
                # A few digits of a few sums, since the last bits depend on the device and the thread count.
                sums = [f"{(values * values.roll(lag)).abs().sum():.4g}" for lag in range(3)] + [f"{values.max():.4g}"]
                self._identities[name] = digest(
                    CACHE_FORMAT, name, self.shape, len(values), sums, *_code(functional.plugin)
                )

    def _batch(self, source: Source, indices: range, cached: bool) -> dict[str, Tensor]:
        rows, paths = {}, {}
        if cached:
            content = digest(*(part for i in indices for part in (source.sizes[i], source.content(i))))
            paths = {
                name: self._folder / f"{digest(key, content)}.safetensors" for name, key in self._identities.items()
            }
        for name, path in paths.items():
            with suppress(OSError, SafetensorError, KeyError):  # absent or damaged: compute it again
                rows[name] = load_file(path)["features"].clone()
        if missing := [name for name in self.functionals if name not in rows]:
            images = load_batch(source, indices, self.shape, self.team.device)
            for name in missing:
                rows[name] = self.functionals[name](images).cpu().contiguous()
                if name in paths:
                    try:
                        write_bytes(paths[name], save({"features": rows[name]}))
                    except OSError as error:
                        warnings.warn(
                            f"Features are not being cached in {self._folder}: {error.strerror}", stacklevel=1
                        )
        return rows
