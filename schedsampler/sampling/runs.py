"""Fill a run's folder with numbered PNG files."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from schedsampler.checks import whole_number
from schedsampler.files import replacing
from schedsampler.processes import Team
from schedsampler.progress import progress_bar
from schedsampler.sampling.folders import claim, describe
from schedsampler.sampling.generate import generate
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import Sampler
from schedsampler.sampling.sheet import contact_sheet

MAX_IMAGES = 1_000_000


def sample(
    pipe: Any,
    sampler: Sampler,
    steps: int,
    count: int,
    folder: Path,
    request: Request | None = None,
    *,
    batch_size: int | None = None,
    team: Team | None = None,
    measured: bool = False,
) -> tuple[list[Path], float | None]:
    """Make the images that `folder` still lacks. Returns all the paths, and the seconds that a new image took."""
    request, team = request or Request(), team or Team()
    whole_number("steps", steps)
    request.keywords(pipe, [whole_number("The number of images", count, 1, MAX_IMAGES) - 1])
    batch_size = whole_number("batch_size", default_batch_size(pipe) if batch_size is None else batch_size)
    claim(folder, describe(pipe, request) | sampler.identity(steps))
    paths = [folder / f"{index:06d}.png" for index in range(count)]
    missing = [index for index in team.share(range(count)) if not paths[index].exists()]
    scheduler = sampler.build()
    started, diverged = time.perf_counter(), False
    with progress_bar(f"{sampler.name}, {steps} steps", len(missing), team.leads) as advance:
        for first in range(0, len(missing), batch_size):
            indices = missing[first : first + batch_size]
            try:
                images = generate(pipe, scheduler, steps, request, indices, measured)
            except FloatingPointError:
                diverged = True  # raised below, by every process alike
                break
            for index, pixels in zip(indices, images, strict=True):
                with replacing(paths[index]) as draft:
                    Image.fromarray(pixels.squeeze(-1) if pixels.shape[-1] == 1 else pixels).save(draft)
            advance(len(indices))
    seconds = (time.perf_counter() - started) / len(missing) if missing else None
    if team.anywhere(diverged):
        raise FloatingPointError(f"{sampler.name} gave values that are not finite. Half precision can cause this.")
    return paths, seconds


def default_batch_size(pipe: Any) -> int:
    """Small pixel models want a batch; one image of a large model already fills a device."""
    size = getattr(getattr(pipe, "unet", None), "config", {}).get("sample_size")
    if hasattr(pipe, "vae") or not isinstance(size, int):
        return 1
    return max(1, (16 if pipe.device.type == "cpu" else 256) * 32**2 // max(size, 32) ** 2)


def write_contact_sheet(paths: Sequence[Path], folder: Path) -> Path:
    """A sheet of the first 100 images."""
    with replacing(path := folder / "contact-sheet.png") as draft:
        contact_sheet(paths[:100]).save(draft)
    return path
