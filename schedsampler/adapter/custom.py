"""The grids that callers pass to `set_timesteps` as `timesteps=` or `sigmas=`."""

from typing import Any

import torch
from torch import Tensor

from schedsampler.solvers.levels import FlowLevels, Levels


def descending(name: str, values: Any) -> Tensor:
    tensor = torch.as_tensor(values.tolist() if hasattr(values, "tolist") else values, dtype=torch.float64)
    if tensor.ndim != 1 or len(tensor) == 0 or not (tensor.isfinite().all() and (tensor >= 0).all()):
        raise ValueError(f"`{name}` must be a flat list of one or more finite numbers of at least 0.")
    if (tensor.diff() >= 0).any():
        raise ValueError(f"`{name}` must be in strictly descending order.")
    return tensor


def is_default_ramp(sigmas: Tensor, model: Levels) -> bool:
    """Flux and its kin pass linspace(1, 1/N, N) where other pipelines pass N."""
    ramp = torch.linspace(1, 1 / len(sigmas), len(sigmas), dtype=torch.float64)
    return isinstance(model, FlowLevels) and torch.allclose(sigmas, ramp, rtol=0, atol=1e-6)


def grid_from_sigmas(sigmas: Tensor, model: Levels) -> Tensor:
    """As the stock schedulers read them: N unshifted flow times, or N + 1 noise-to-signal ratios."""
    if isinstance(model, FlowLevels):
        times = sigmas[sigmas > 0]
        if len(times) == 0 or times[0] > 1:
            raise ValueError("For a flow model, `sigmas` are flow times: at most 1, and at least one of them above 0.")
        return _ending_clean(model.stretch(model.shift * times / (1 - times)))
    if len(sigmas) < 2:
        raise ValueError("`sigmas` needs the level of each call and then the final level, usually 0.")
    highest = float(model.sigmas[-1])
    if sigmas[0] > highest * 1.001 or sigmas[1] >= highest:  # published lists round the highest level
        raise ValueError(f"`sigmas` starts at {sigmas[0]:.5g}, above the model's highest noise level, {highest:.5g}.")
    return sigmas.clamp(max=highest)


def grid_from_timesteps(timesteps: Tensor, model: Levels) -> Tensor:
    highest = float(model.timestep(model.sigmas[-1]))
    if timesteps[0] > highest + 1e-6:
        raise ValueError(f"`timesteps` starts at {timesteps[0]:g}, past the last training timestep, {highest:g}.")
    sigmas = model.sigma(timesteps)
    if sigmas[0] == 0:
        raise ValueError("For a flow model, `timesteps` needs at least one value above 0.")
    return _ending_clean(sigmas[sigmas > 0])


def rounded(grid: Tensor, model: Levels) -> Tensor:
    """The nearest grid whose calls sit at distinct whole timesteps."""
    lowest = 1 if isinstance(model, FlowLevels) else 0
    floor = torch.arange(len(grid) - 1).flip(0) + lowest
    if len(floor) > len(model.sigmas):
        raise ValueError(f"With integer_timesteps there can be at most {len(model.sigmas)} steps, not {len(floor)}.")
    slack = (model.timestep(grid[:-1]).round() - floor).clamp(0, len(model.sigmas) - len(floor))
    sigmas = model.sigma(floor + slack.flip(0).cummax(0).values.flip(0))
    return torch.cat([sigmas, grid[-1:] if grid[-1] < sigmas[-1] else grid.new_zeros(1)])


def _ending_clean(sigmas: Tensor) -> Tensor:
    return torch.cat([sigmas, sigmas.new_zeros(1)])
