"""One rule that turns any schedule into the noise levels at which the network is called."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from schedsampler.schedules import Schedule, g_of, interpolate, sigma_of
from schedsampler.solvers.levels import Levels


def default_horizon(calls: int) -> float:
    """T' = ln 2K, which puts the optimal schedule's calls at a = (k + 1/2) / K.

    A longer horizon makes the first step a leap, on an estimate whose error is multiplied by sigma.
    """
    return math.log(2 * calls)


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
        horizon = math.inf if schedule.needs_levels else default_horizon(calls)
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
    dense = _ramp(0, 1, 1025) ** 2
    t_stop = float(interpolate(g_of(stop), g_of(sigma_at(dense)), dense))
    for tail in range(int(calls / 5 + 0.3) + 1):
        # Even spacing comes no closer to t = 0 than half a step. A tail covers what is left, with up to a fifth of
        # the calls, but no more of them than it takes to match the step before it.
        half_step = 1 / (2 * (calls - tail) - 1)
        if t_stop >= half_step:
            return sigma_at(_ramp(1, t_stop, calls))
        before, last = sigma_at(dense.new_tensor([min(1, 3 * half_step), half_step])).tolist()
        if math.log(last / stop) <= max(tail, 0.5) * math.log(before / last):
            break
    body = sigma_at(_ramp(1, half_step, calls - tail))
    return torch.cat([body, last * (stop / last) ** _ramp(0, 1, tail + 1)[1:]])


def _ramp(first: float, last: float, count: int) -> Tensor:
    return torch.linspace(first, last, count, dtype=torch.float64)
