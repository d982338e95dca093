"""Samplers by name: one of our schedules, a stock diffusers scheduler, or a saved scheduler folder.

optimal    karras:solver=second,rho=5    unipc:use_karras_sigmas=True    HeunDiscreteScheduler    path/to/folder
"""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import diffusers

from schedsampler import registry
from schedsampler.adapter.config import CORRECTIONS, FLOW, resolve, signature_of
from schedsampler.checks import one_of, suspecting
from schedsampler.files import digest
from schedsampler.sampling.loading import needs_integer_timesteps
from schedsampler.sampling.options import check_types, parse_options
from schedsampler.scheduler import OptimalScheduler
from schedsampler.signatures import signature
from schedsampler.solvers.grid import converged_options

STOCK = {
    "ddim": "DDIMScheduler",
    "ddpm": "DDPMScheduler",
    "deis": "DEISMultistepScheduler",
    "dpm++": "DPMSolverMultistepScheduler",
    "euler": "EulerDiscreteScheduler",
    "flow-euler": "FlowMatchEulerDiscreteScheduler",
    "heun": "HeunDiscreteScheduler",
    "sa": "SASolverScheduler",
    "unipc": "UniPCMultistepScheduler",
}
CONVERGED = "converged"


@dataclass(frozen=True)
class Sampler:
    """`build` makes a fresh scheduler. `python` is the code that selects it, and `content` identifies its runs."""

    name: str
    build: Callable[[], Any]
    python: str
    content: str
    stock: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def ready(self, steps: int) -> Any:
        """A scheduler to count calls and identify runs by, so a dynamic shift is always taken as e."""
        with suspecting(f"The sampler {self.name!r}", self.options):
            scheduler = self.build()
            scheduler.set_timesteps(steps, **({"mu": 1.0} if scheduler.config.get("use_dynamic_shifting") else {}))
        return scheduler

    def timesteps(self, steps: int) -> list[float]:
        """One for each network call; Heun's method, for one, has two a step. `with_own_grid` gives a run's own."""
        return self.identity(steps)["timesteps"]

    def corrects_pixels(self, steps: int) -> bool:
        return CORRECTIONS in self.identity(steps)

    def identity(self, steps: int) -> dict[str, Any]:
        """The timesteps count too, since a schedule's code can change while its name does not.

        The pixel corrections count where they act. Their option changes nothing elsewhere, so `content` omits it.
        """
        scheduler = self.ready(steps)
        timesteps = [round(t, 2) for t in scheduler.timesteps.tolist()]
        corrected = {CORRECTIONS: True} if getattr(scheduler, "corrects_pixels", False) else {}
        return {"sampler": self.content, "steps": steps, "timesteps": timesteps} | corrected


def default_sampler(pipe: Any) -> Sampler:
    """Our default, unless the pipeline was saved with an OptimalScheduler of its own."""
    own = pipe.scheduler
    return scheduler_sampler("saved", own, "") if isinstance(own, OptimalScheduler) else parse_sampler("optimal", pipe)


def parse_sampler(text: str, pipe: Any) -> Sampler:
    name, _, rest = text.partition(":")
    stock_classes = [kind for kind in dir(diffusers) if kind.endswith("Scheduler")]
    names = [*registry.schedules.origins(), *STOCK, CONVERGED]
    if name not in names and Path(text).is_dir():
        return saved_sampler(Path(text), text, pipe)
    if "/" in name and name not in names:
        raise FileNotFoundError(f"There is no folder {text} to load a scheduler from.")
    options = given = parse_options(re.split(r",(?=\s*\w+\s*=)", rest) if rest else [])
    config = pipe.scheduler.config
    if name in STOCK or name in stock_classes:
        sampler = _stock(text, getattr(diffusers, STOCK.get(name, name)), config, options)
    else:
        check_types(options, signature(OptimalScheduler).parameters)
        if one_of("sampler", name, names) == CONVERGED:
            options = converged_options(OptimalScheduler.from_config(config).levels) | options
        else:
            options = _schedule_options(name, options)
        if needs_integer_timesteps(pipe):
            options["integer_timesteps"] = True
        sampler = _configured(text, OptimalScheduler, config, _with_defaults(options, config), stock=False)
    with suspecting(f"The sampler {text!r}", given):
        sampler.build()  # a bad option fails now, before any image is made
    return replace(sampler, options=given)


def saved_sampler(folder: Path, name: str, pipe: Any) -> Sampler:
    if (folder / "scheduler").is_dir():
        folder = folder / "scheduler"
    if not (folder / OptimalScheduler.config_name).is_file():
        raise FileNotFoundError(f"{folder} is not a saved scheduler: it has no {OptimalScheduler.config_name}.")
    scheduler = OptimalScheduler.from_pretrained(folder)
    if signature_of(scheduler.config) != signature_of(OptimalScheduler.from_config(pipe.scheduler.config).config):
        raise ValueError(f"The scheduler in {folder} was saved for another noise schedule than this model's.")
    return scheduler_sampler(name, scheduler, f"pipe.scheduler = OptimalScheduler.from_pretrained({str(folder)!r})")


def scheduler_sampler(name: str, scheduler: OptimalScheduler, python: str) -> Sampler:
    options = [repr(scheduler.config[key]) for key in OptimalScheduler.defaults() if key != CORRECTIONS]
    content = digest(options, scheduler.calibration.checksum() if scheduler.calibration else None)
    return Sampler(name, lambda: copy.deepcopy(scheduler), python, content=content[:16])


def _schedule_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Keywords that the scheduler does not take belong to the schedule."""
    known = signature(OptimalScheduler).parameters
    result = {"schedule": name} | {key: value for key, value in options.items() if key in known}
    if extra := {key: value for key, value in options.items() if key not in known}:
        check_types(extra, signature(registry.schedules.get(name)).parameters)
        result["schedule_options"] = extra
    return result


def _with_defaults(options: dict[str, Any], config: Any) -> dict[str, Any]:
    """A name means the same sampler when the pipeline was saved with other options of ours."""
    defaults = OptimalScheduler.defaults()
    inherited = defaults | resolve(config)
    return {key: value for key, value in (defaults | options).items() if key not in defaults or value != inherited[key]}


def _stock(name: str, kind: type, config: Any, options: dict[str, Any]) -> Sampler:
    known = signature(kind).parameters
    for key in options:
        one_of(f"option of {kind.__name__}", key, known)
    check_types(options, known)
    model = resolve(config)
    if model.get("prediction_type") == FLOW:
        if "use_flow_sigmas" in known:
            flow = {"use_flow_sigmas": True, "prediction_type": FLOW, "flow_shift": model.get("shift", 1.0)}
            options = flow | options
        elif "shift" in known:
            options = {"shift": model.get("shift", 1.0)} | options
        else:
            raise ValueError(f"{kind.__name__} cannot sample a flow model.")
    elif "beta_start" not in known:
        raise ValueError(f"{kind.__name__} cannot sample a model that is described by betas.")
    elif "clip_sample" in known and "clip_sample" not in config:
        options = {"clip_sample": False} | options  # its own default would clip latents
    return _configured(name, kind, config, options, stock=True)


def _configured(name: str, kind: Any, config: Any, options: dict[str, Any], stock: bool) -> Sampler:
    def python(*without: str) -> str:
        keywords = "".join(f", {key}={value!r}" for key, value in options.items() if key not in without)
        return f"pipe.scheduler = {kind.__name__}.from_config(pipe.scheduler.config{keywords})"

    return Sampler(name, lambda: kind.from_config(config, **options), python(), python(CORRECTIONS), stock)
