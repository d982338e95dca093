"""A run is a folder of numbered PNG files and a `run.json` that says what made them."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from PIL import Image

from schedsampler.checks import whole_number
from schedsampler.files import digest, replacing, write_json
from schedsampler.processes import Team
from schedsampler.progress import progress_bar
from schedsampler.sampling.generate import generate, timesteps_of
from schedsampler.sampling.loading import fingerprint
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import Sampler

FORMAT = 1
MAX_IMAGES = 1_000_000


def default_folder(kind: str, *settings: Any) -> Path:
    """The same settings give the same folder, so that a command run twice resumes."""
    return Path("runs") / f"{kind}-{digest(*settings)[:8]}"


def claim(folder: Path, settings: Mapping[str, Any]) -> None:
    """Make `folder` the home of a run with these settings, unless it holds anything else."""
    wanted = json.loads(json.dumps({"format": FORMAT, **settings}))
    manifest = folder / "run.json"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not manifest.exists():
            if any(not path.name.startswith(".") for path in folder.iterdir()):
                raise FileExistsError(f"{folder} already holds other files. Choose a new or empty folder.")
            write_json(manifest, wanted)
    try:
        found = dict(json.loads(manifest.read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{manifest} is damaged: {error}") from error
    if changed := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
        raise FileExistsError(f"{folder} holds a different run (other {', '.join(changed)}). Choose another folder.")


def describe(pipe: Any, request: Request) -> dict[str, Any]:
    """Everything besides the sampler that decides an image."""
    whole = pipe.scheduler.config
    # Without the defaults, which gain keys from one release of diffusers to the next.
    config = {k: v for k, v in whole.items() if not k.startswith("_") and k not in whole.get("_use_default_values", ())}
    return {
        "weights": fingerprint(pipe),
        "model_config": {key: repr(value) for key, value in sorted(config.items())},
        "seed": request.seed,
        "prompts": list(request.prompts),
        "arguments": {key: repr(value) for key, value in request.arguments.items()},
    }


def identify(sampler: Sampler, steps: int) -> dict[str, Any]:
    """The timesteps count too, since a schedule's code can change while its name does not."""
    timesteps = timesteps_of(sampler.build(), steps)
    return {"sampler": sampler.content or sampler.python, "steps": steps, "timesteps": timesteps}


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
    claim(folder, describe(pipe, request) | identify(sampler, steps))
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
    if team.total(torch.tensor(float(diverged))):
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


def contact_sheet(paths: Sequence[Path], columns: int | None = None) -> Image.Image:
    """The images in a grid, enlarged without smoothing if they are tiny and reduced if they are large."""
    columns = columns or math.ceil(math.sqrt(len(paths)))
    with Image.open(paths[0]) as first:
        zoom = min(max(1, 96 // max(first.size)), 256 / max(first.size))
        width, height = (round(side * zoom) for side in first.size)
    sheet = Image.new("RGB", (columns * (width + 2) - 2, math.ceil(len(paths) / columns) * (height + 2) - 2), "white")
    for index, path in enumerate(paths):
        with Image.open(path) as image:
            tile = image.resize((width, height), Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS)
        sheet.paste(tile, (index % columns * (width + 2), index // columns * (height + 2)))
    return sheet
