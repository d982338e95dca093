"""How the scheduler is made from a config, saved and loaded. A calibration lives in a file beside the config."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import diffusers
from diffusers.configuration_utils import ConfigMixin
from diffusers.schedulers.scheduling_utils import SCHEDULER_CONFIG_NAME
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from schedsampler.adapter.config import CORRECTIONS, FORMAT, FORMAT_KEY, resolve
from schedsampler.calibration.store import FILE, Calibration
from schedsampler.checks import one_of
from schedsampler.files import read_object, replacing, write_bytes
from schedsampler.signatures import signature

CALIBRATED_KEY = "_calibrated"
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
_SAMPLER_OPTIONS = ("schedule", "schedule_options", "horizon", "solver", "stochasticity", CORRECTIONS)


class Stored(ConfigMixin):
    config_name = SCHEDULER_CONFIG_NAME
    calibration: Calibration | None

    def _complete_config(self) -> None:
        """Make the config storable as JSON, and explicit enough for a stock scheduler to describe the same model."""
        config = self.config
        stated = {"beta_start", "beta_end", "beta_schedule", "clip_sample"}
        defaults = sorted(set(config.get("_use_default_values", ())) - stated)
        self.register_to_config(_class_name="OptimalScheduler", _use_default_values=defaults, **{FORMAT_KEY: FORMAT})
        self.register_to_config(trained_betas=_plain(config.trained_betas))
        if config.schedule_options is not None:
            self.register_to_config(schedule_options={k: _plain(v) for k, v in config.schedule_options.items()})

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The options that choose a sampler, as opposed to describing the model, with their default values."""
        parameters = signature(cls).parameters
        return {key: parameters[key].default for key in _SAMPLER_OPTIONS}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        """A scheduler for the model that any stock scheduler's config describes."""
        if not isinstance(config, Mapping):
            raise TypeError(
                f"from_config needs a config, such as `pipe.scheduler.config`, not a {type(config).__name__}."
            )
        known = signature(cls).parameters.keys()
        for key in options:
            one_of("option", key, known)
        source = resolve(config) | options
        if "shift" in options and "flow_shift" in source:
            source["flow_shift"] = options["shift"]
        scheduler = cls(**{key: value for key, value in source.items() if key in known})
        # Other schedulers' keys stay, since pipelines read some and a conversion back needs the rest.
        foreign = {k: v for k, v in source.items() if k not in scheduler.config and not k.startswith("_")}
        defaults = {*scheduler.config["_use_default_values"], *(foreign.keys() & source.get("_use_default_values", ()))}
        scheduler.register_to_config(**foreign, _use_default_values=sorted(defaults))
        return (scheduler, foreign) if return_unused_kwargs else scheduler

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Any,
        subfolder: str | None = None,
        return_unused_kwargs: bool = False,
        **options: Any,
    ) -> Any:
        """From a folder or the hub, with the calibration if one was saved."""
        hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
        config = cls.load_config(pretrained_model_name_or_path, subfolder=subfolder, **hub)
        scheduler, unused = cls.from_config(config, return_unused_kwargs=True, **options)
        scheduler.calibration = _find_calibration(pretrained_model_name_or_path, subfolder, config, hub)
        if scheduler.calibration and (ignored := [key for key in _SAMPLER_OPTIONS if key in options]):
            raise ValueError(
                f"This scheduler is calibrated, which would override {', '.join(ignored)}. "
                "Use `from_config(scheduler.config, ...)` for an uncalibrated one with other options."
            )
        return (scheduler, unused) if return_unused_kwargs else scheduler

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        """Write the config and any calibration. What the folder held is touched only once both are on the disk."""
        folder = Path(save_directory)
        with replacing(folder / self.config_name) as config:
            config.write_bytes(self.to_json_string().encode())
            if self.calibration:
                self.calibration.save(folder / FILE)
        if not self.calibration:
            (folder / FILE).unlink(missing_ok=True)  # or it would be loaded with this config
        if push_to_hub:
            self.save_config(os.fspath(folder), push_to_hub=True, **kwargs)

    @classmethod
    def _dict_from_json_file(cls, json_file: str | os.PathLike[str], **_: Any) -> dict[str, Any]:
        return read_object(Path(json_file))  # diffusers' own reader rejects a byte-order mark

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        write_bytes(Path(json_file_path), self.to_json_string().encode())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _find_calibration(
    source: Any, subfolder: str | None, config: Mapping[str, Any], hub: dict[str, Any]
) -> Calibration | None:
    """The config says whether there should be one, so that a lost file is an error and not a slower sampler.

    Another class's config may only have inherited that key, so its file may be absent. Beside a stock scheduler's
    config, the file is left over from an earlier save.
    """
    name, calibrated = str(config.get("_class_name") or "OptimalScheduler"), config.get(CALIBRATED_KEY)
    ours, stock = name == "OptimalScheduler", name in dir(diffusers)
    if not Path(source).exists():
        if calibrated and not stock:
            try:
                return Calibration.load(Path(hf_hub_download(source, FILE, subfolder=subfolder, **hub)))
            except EntryNotFoundError:
                if ours:
                    raise
        return None
    path = (Path(source).parent if Path(source).is_file() else Path(source, subfolder or "")) / FILE
    if not path.exists():
        if ours and calibrated:
            raise FileNotFoundError(f"This scheduler was saved with a calibration, but {path} is missing.")
        return None
    if stock or not (ours or calibrated):
        advice = 'To use it, set "_class_name" to "OptimalScheduler" there.'
        warnings.warn(f"{path} is ignored, because the config beside it is a {name}'s. {advice}", stacklevel=3)
        return None
    return Calibration.load(path)
