"""Loops and exact networks that are written without the package's own conversions."""

import math

import torch

from schedsampler.signatures import signature

SD = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
FLOW = {"prediction_type": "flow_prediction"}


def randn(*shape, seed=0, dtype=torch.float64):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def scales(scheduler, index):
    """(a, b) at a step, from the public `sigmas`."""
    sigma = float(scheduler.sigmas[index])
    if scheduler.config.prediction_type == "flow_prediction":
        return 1 - sigma, sigma
    if sigma >= 4096 and scheduler.config.prediction_type != "epsilon":
        return 0.0, 1.0
    return 1 / math.hypot(1, sigma), sigma / math.hypot(1, sigma)


def output_for(kind, x, data, a, b):
    noise = (x - a * data) / b
    return {"epsilon": noise, "sample": data, "v_prediction": a * noise - b * data, "flow_prediction": noise - data}[
        kind
    ]


def gaussian(mean, variance):
    return lambda x, a, b: mean + a * variance / (a * a * variance + b * b) * (x - a * mean)


def run(scheduler, denoiser, x, start=0, stop=None, **step_options):
    """A loop over the grid that is already set, with an exact denoiser."""
    for index, t in list(enumerate(scheduler.timesteps))[start:stop]:
        a, b = scales(scheduler, index)
        output = output_for(scheduler.config.prediction_type, x, denoiser(x, a, b), a, b)
        x = scheduler.step(output, t, x, **step_options).prev_sample
    return x


def wobble(x, t):
    """A stand-in network that is smooth and not linear."""
    return 0.8 * x + 0.3 * torch.sin(2 * x + t / 300)


def lopsided(x, t):
    """One that also tells height from width."""
    return 0.8 * x + 0.3 * torch.sin(2 * x.roll(1, -1) + t / 300)


def loop(scheduler, x, network=wobble, start=0, **step_options):
    """A loop that honours the whole contract, for any scheduler."""
    accepted = {key: value for key, value in step_options.items() if key in signature(scheduler.step).parameters}
    scale = getattr(scheduler, "scale_model_input", lambda x, t: x)
    for t in scheduler.timesteps[start:]:
        x = scheduler.step(network(scale(x, t), t), t, x, **accepted).prev_sample
    return x


def ready(scheduler, steps=None, **options):
    scheduler.set_timesteps(steps, **options)
    return scheduler


def rmse(x, y):
    return float((x - y).square().mean().sqrt())
