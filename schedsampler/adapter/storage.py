"""Where a calibration lives: beside the scheduler's config, in a folder or on the hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from schedsampler.calibration.store import FILE, Calibration

CALIBRATED_KEY = "_calibrated"
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")


def find_calibration(
    source: Any, subfolder: str | None, config: Mapping[str, Any], hub: dict[str, Any]
) -> Calibration | None:
    """The config says whether there should be one, so that a lost file is an error and not a slower sampler."""
    ours = config.get("_class_name") == "OptimalScheduler"
    expected = ours and config.get(CALIBRATED_KEY)
    if not Path(source).exists():
        return Calibration.load(Path(hf_hub_download(source, FILE, subfolder=subfolder, **hub))) if expected else None
    path = (Path(source).parent if Path(source).is_file() else Path(source, subfolder or "")) / FILE
    if expected and not path.exists():
        raise FileNotFoundError(f"This scheduler was saved with a calibration, but {path} is missing.")
    return Calibration.load(path) if ours and path.exists() else None


def keep_calibration(folder: Path, calibration: Calibration | None) -> None:
    """Leave the folder with this calibration, or with none: an older one would be loaded with the new config."""
    if calibration:
        calibration.save(folder / FILE)
    else:
        (folder / FILE).unlink(missing_ok=True)
