"""Users' code may be annotated with names that only a type checker imports."""

from typing import TYPE_CHECKING

import pytest
import torch
from diffusers import DDPMScheduler

from schedsampler import OptimalScheduler, calibrate, evaluate, register_functional, register_schedule
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import parse_sampler
from schedsampler.sampling.unconditional import UnconditionalPipeline
from tests.helpers import ready

if TYPE_CHECKING:
    from torch import Generator, Tensor


def power(t: Tensor, horizon: float, exponent: float = 2, weights: Tensor | None = None) -> Tensor:
    return horizon * t**exponent


class Annotated(UnconditionalPipeline):
    def __call__(self, batch_size, generator: list[Generator], num_inference_steps, strength: float = 1, **rest):
        return super().__call__(batch_size, generator=generator, num_inference_steps=num_inference_steps, **rest)


def test_schedule():
    register_schedule("power", power)
    scheduler = OptimalScheduler(schedule="power", schedule_options={"exponent": 3}, solver="paper", horizon=2)
    assert (ready(scheduler, 2).sigmas ** 2).log1p().div(2).tolist() == pytest.approx([2, 0.25, 0])
    with pytest.raises(ValueError, match="exponent must be a number"):
        parse_sampler("power:exponent=high", exact_pipeline())


def test_functional():
    def level(images: Tensor, factor: str = "1") -> Tensor:
        return images.mean((1, 2, 3))[:, None] * float(factor)

    register_functional("level", level)
    result = evaluate(torch.zeros(4, 3, 8, 8), torch.ones(4, 3, 8, 8), ["level:3"], cache=False)
    assert result["level:3"].error == pytest.approx(3)


def test_pipeline():
    plain = exact_pipeline(DDPMScheduler(), sample_size=8)
    pipe = Annotated(plain.unet, plain.scheduler)
    ours, theirs = (calibrate(source, 3, images=4, progress=False).calibration for source in (pipe, plain))
    assert ours.checks == theirs.checks
    with pytest.raises(ValueError, match="strength must be a number"):
        Request(arguments={"strength": "high"}).keywords(pipe, [0])
