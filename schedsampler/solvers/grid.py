"""One rule that turns any schedule into the noise levels at which the network is called."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from schedsampler.schedules import Schedule, g_of, interpolate, sigma_of
from schedsampler.solvers.levels import Levels


def default_horizon(calls: int, pixels: bool) -> float:
    """T' = ln 2K, which puts the optimal schedule's calls at a = (k + 1/2) / K.

    A longer horizon makes the first step a leap, on an estimate whose error is multiplied by sigma. Past 10
    calls latents get one all the same, because guidance moves their mean far enough for a short horizon to show.
    """
    return math.log(calls * (2 if pixels else max(2, calls / 5)))


def early_stop(calls: int, pixels: bool) -> float:
    """The sigma that the last call should reach. Pixels have finer detail than latents: 0.055 and 0.085 at 10 calls."""
    return (1.1 if pixels else 1.7) * calls**-1.3


def converged_options(model: Levels) -> dict[str, Any]:
    """Scheduler options whose runs tend to the exact solution from the model's full horizon."""
    # Where the first call is at pure noise whatever the horizon, a longer one would only waste calls.
    horizon = 4.0 if model.starts_at_pure_noise else math.ceil(model.g[-1])
    return {"schedule": "karras", "horizon": horizon, "clip_sample": False}


def build_grid(
    schedule: Schedule, model: Levels, calls: int, horizon: float | None, literal: bool = False, pixels: bool = False
) -> Tensor:
    """K + 1 descending sigmas: one for each call, then the level that the last step reaches.

    Calls are evenly spaced in t from 1 down to an early stop, with a geometric tail where that stop is too high.
    Two cases keep them at t = 1, 1 - 1/K, ..., 1/K instead: the paper's `literal` scheme, and a schedule that works
    from the model's own levels, which also keeps the model's horizon.
    """
    levels = model.g
    if horizon is None:
        horizon = math.inf if schedule.needs_levels else default_horizon(calls, pixels)
    horizon = min(horizon, float(levels[-1]))

    def sigma_at(t: Tensor) -> Tensor:
        return sigma_of(schedule(t, horizon, levels))

    if literal:
        grid = sigma_at(_ramp(1, 0, calls + 1))
    else:
        if schedule.needs_levels:
            called = model.stretch(sigma_at(_ramp(1, 1 / calls, calls)))
        else:
            stop = max(early_stop(calls, pixels), float(model.sigmas[0]) / model.scale)
            called = model.scale * _down_to(min(stop, float(sigma_of(horizon)) / 2), sigma_at, calls)
        grid = torch.cat([called, called.new_zeros(1)])
    if model.starts_at_pure_noise:
        grid[0] = math.inf
    return grid


def _down_to(stop: float, sigma_at: Callable[[Tensor], Tensor], calls: int) -> Tensor:
    """Even spacing comes no closer to t = 0 than half a step. Below that, a fifth of the calls form a tail."""
    dense = _ramp(0, 1, 1025) ** 2
    t_stop = float(interpolate(g_of(stop), g_of(sigma_at(dense)), dense))
    tail = 0 if t_stop >= 1 / (2 * calls - 1) else int(calls / 5 + 0.3)
    even = calls - tail
    end = max(t_stop, 1 / (2 * even - 1))
    if not tail:
        return sigma_at(_ramp(1, end, even))
    # The tail takes over as soon as its steps in log sigma would be no longer than the schedule's own.
    ends = end + (0.5 - end) * _ramp(0, 1, 257) ** 2
    last, before = sigma_at(ends), sigma_at(ends + (1 - ends) / (even - 1))
    joint = int(((before / last).log() <= (last / stop).log() / tail).int().argmax())
    body = sigma_at(_ramp(1, float(ends[joint]), even))
    return torch.cat([body, body[-1] * (stop / body[-1]) ** _ramp(0, 1, tail + 1)[1:]])


def _ramp(first: float, last: float, count: int) -> Tensor:
    return torch.linspace(first, last, count, dtype=torch.float64)
