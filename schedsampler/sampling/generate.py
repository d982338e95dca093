"""Call a pipeline so that each image depends on its own seed and prompt alone."""

import copy
import functools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from schedsampler.calibration.use import UncalibratedRunWarning
from schedsampler.checks import suspecting
from schedsampler.sampling.loading import denoisers
from schedsampler.sampling.request import Request
from schedsampler.signatures import signature

_OTHER_STREAM = 0x9E3779B9
"""Makes a seed for the global generator that does not repeat an image's own noise."""


class Stop(Exception):
    """Ends a pipeline call early, which also spares it the decoding."""


@contextmanager
def using(pipe: Any, scheduler: Any, generators: list[torch.Generator]) -> Iterator[None]:
    """Lend the pipeline a scheduler and silence its progress bar, then put both back.

    Several pipelines never hand their generator to `step`, which would leave a stochastic sampler unseeded. Others draw
    from torch's global one, as SD3 does for its control image, so that is seeded too for the time of the call.
    """
    step = scheduler.step

    @functools.wraps(step)
    def seeded(output: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # DiT steps a batch that is doubled for guidance, and then drops the second half.
        kwargs["generator"] = generators + [torch.Generator()] * (len(output) - len(generators))
        return step(output, *args, **kwargs)

    before, bar = pipe.scheduler, vars(pipe).get("_progress_bar_config")
    try:
        if "generator" in signature(step).parameters:
            scheduler.step = seeded
        pipe.scheduler, pipe._progress_bar_config = scheduler, {"disable": True}
        with _keeping_attention(pipe), torch.random.fork_rng(range(torch.accelerator.device_count())):
            torch.manual_seed(generators[0].initial_seed() ^ _OTHER_STREAM)
            yield
    finally:
        vars(scheduler).pop("step", None)
        pipe.scheduler, pipe._progress_bar_config = before, bar
        if bar is None:
            del pipe._progress_bar_config


@contextmanager
def _keeping_attention(pipe: Any) -> Iterator[None]:
    """A stopped PAG call leaves its processors behind, and a cutoff callback leaves an IP-Adapter's scale at 0."""
    layers: list[Any] = [layer for net in denoisers(pipe) for layer in net.modules() if hasattr(layer, "set_processor")]
    before = [(layer, layer.processor, copy.copy(getattr(layer.processor, "scale", None))) for layer in layers]
    try:
        yield
    finally:
        for layer, processor, scale in before:
            if layer.processor is not processor:
                layer.set_processor(processor)
            if isinstance(scale, list | float):
                processor.scale = scale


def generators_for(seeds: Sequence[int]) -> list[torch.Generator]:
    """On the CPU, so that a seed gives the same noise on every device."""
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def generate(
    pipe: Any, scheduler: Any, steps: int, request: Request, indices: Sequence[int], measured: bool = False
) -> NDArray[np.uint8]:
    """The images with these indices, as N x H x W x C."""
    return pixels_of(_call(pipe, scheduler, steps, request, indices), pipe, measured)


def _call(pipe: Any, scheduler: Any, steps: int, request: Request, indices: Sequence[int]) -> Any:
    keywords = request.keywords(pipe, indices)
    generators = generators_for([request.seed + i for i in indices])
    with using(pipe, scheduler, generators), torch.inference_mode(), suspecting(type(pipe).__name__, request.arguments):
        return pipe(**keywords, generator=generators, num_inference_steps=steps, output_type="np")


def with_own_grid(pipe: Any, scheduler: Any, steps: int, request: Request) -> Any:
    """The scheduler, once the pipeline has set its timesteps, shift and all. The denoising network is not called."""
    _call_as_far_as("set_timesteps", pipe, scheduler, steps, request)
    return scheduler


def why_uncalibrated(pipe: Any, scheduler: Any, steps: int, request: Request) -> str | None:
    """Why a fresh scheduler's calibration would go unused in this run, if it would. That takes one network call."""
    if (calibration := getattr(scheduler, "calibration", None)) is None:
        return None
    if steps in calibration.checks and steps not in calibration.tables:
        return "This run uses the ordinary solver, because its fit did not pass the self-check."
    with warnings.catch_warnings(record=True, action="always") as said:
        _call_as_far_as("_advance", pipe, scheduler, steps, request)
    return next((str(warning.message) for warning in said if warning.category is UncalibratedRunWarning), None)


def _call_as_far_as(name: str, pipe: Any, scheduler: Any, steps: int, request: Request) -> None:
    """Call the pipeline, and stop it when this method of the scheduler has run."""
    method = getattr(scheduler, name)

    @functools.wraps(method)
    def run_and_stop(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        raise Stop

    setattr(scheduler, name, run_and_stop)
    try:
        with suppress(Stop):
            _call(pipe, scheduler, steps, request, [0])
    finally:
        delattr(scheduler, name)


def pixels_of(output: Any, pipe: Any, measured: bool) -> NDArray[np.uint8]:
    """An image that the safety checker has blanked would dominate any error that it is `measured` in."""
    if any(getattr(output, "nsfw_content_detected", None) or ()):
        if measured:
            raise ValueError(
                "The safety checker blanked an image, which would ruin the measurement. Use other prompts or seeds, "
                "or load the model without its checker (--no-safety-checker)."
            )
        warnings.warn("The safety checker blanked an image.", stacklevel=1)
    images = np.asarray(getattr(output, "images", ()))
    if images.ndim != 4:
        raise ValueError(f"{type(pipe).__name__} does not return still images, which this needs.")
    if not np.isfinite(images).all():
        raise FloatingPointError("The pipeline returned values that are not finite; half precision may be the cause.")
    return (images.clip(0, 1) * 255).round().astype(np.uint8)
