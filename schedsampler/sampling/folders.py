"""A folder belongs to one run, and its `run.json` says what made it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from schedsampler.adapter.config import CORRECTIONS
from schedsampler.files import digest, is_clutter, read_object, write_json
from schedsampler.sampling.request import Request

FORMAT = 1


def default_folder(kind: str, *settings: Any) -> Path:
    """The same settings give the same folder, so that a command run twice resumes."""
    return Path("runs") / f"{kind}-{digest(*settings)[:8]}"


def claim(folder: Path, settings: Mapping[str, Any]) -> None:
    """Make `folder` the home of a run with these settings. One that holds anything else is refused untouched."""
    wanted = json.loads(json.dumps({"format": FORMAT, **settings}))
    manifest = folder / "run.json"
    folder.mkdir(parents=True, exist_ok=True)
    # Listed before the manifest is looked for, since another process of this run writes that before anything else.
    occupied = not all(is_clutter(path.name) for path in folder.iterdir())
    if not manifest.exists():
        if occupied:
            raise FileExistsError(f"{folder} already holds other files. Choose a new or empty folder.")
        with FileLock(folder / ".lock"):
            if not manifest.exists():
                write_json(manifest, wanted)
    found = read_object(manifest)
    if changed := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
        raise FileExistsError(f"{folder} holds a different run (other {', '.join(changed)}). Choose another folder.")


def describe(pipe: Any, request: Request) -> dict[str, Any]:
    """Everything besides the sampler that decides an image."""
    whole = pipe.scheduler.config
    # Without the defaults, which gain keys from one release of diffusers to the next, or what a sampler records.
    left_out = {*whole.get("_use_default_values", ()), CORRECTIONS}
    config = {key: value for key, value in whole.items() if not key.startswith("_") and key not in left_out}
    return {
        "weights": _fingerprint(pipe),
        "model_config": {key: repr(value) for key, value in sorted(config.items())},
        "seed": request.seed,
        "prompts": list(request.prompts),
        "arguments": {key: repr(value) for key, value in request.arguments.items()},
    }


def _fingerprint(pipe: Any) -> str:
    """Tells models apart by a few values of every weight, wherever they were loaded from."""
    networks = (part for _, part in sorted(pipe.components.items()) if isinstance(part, torch.nn.Module))
    weights = (weight.flatten() for network in networks for weight in network.state_dict().values())
    return digest(*(w[:: max(1, len(w) // 16)].float().cpu().numpy() for w in weights if not w.is_meta))[:16]
