"""Schedules: pure functions g(t) on [0, 1], strictly increasing, with g(0) >= 0 and g(1) = horizon.

Notation, used throughout the package. The forward process at time t is Y = a * data + sqrt(1 - a^2) * noise, with

    a = exp(-g)                    the signal amplitude; diffusers' `alphas_cumprod` is a^2
    sigma = sqrt(exp(2 g) - 1)     the noise-to-signal ratio; a flow model at time s has sigma = s / (1 - s)
    horizon = g(1)                 the paper's T'
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from schedsampler import registry
from schedsampler.checks import suspecting
from schedsampler.signatures import signature


def sigma_of(g: Tensor | float) -> Tensor:
    return torch.expm1(2 * torch.as_tensor(g, dtype=torch.float64)).sqrt()


def g_of(sigma: Tensor | float) -> Tensor:
    return torch.as_tensor(sigma, dtype=torch.float64).square().log1p() / 2


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """The broken line through (knots, values) at x, constant beyond its ends. Knots ascend."""
    right = torch.searchsorted(knots, x.contiguous()).clamp(1, len(knots) - 1)
    share = (x - knots[right - 1]) / (knots[right] - knots[right - 1])
    return torch.lerp(values[right - 1], values[right], share.clamp(0, 1))


class Schedule:
    """A registered schedule with its options bound. Every evaluation is checked against the contract."""

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise ValueError(f"schedule_options must be a dict, not {options!r}.")
        self.name = name
        self.options = dict(options or {})
        self.function: Callable[..., Tensor] = registry.schedules.get(name)
        declared = signature(self.function)
        self.needs_levels = "levels" in declared.parameters
        try:
            declared.bind(None, None, **self._keywords(torch.empty(0)))
        except TypeError as error:
            raise ValueError(f"The schedule {name!r} cannot take the options {self.options}: {error}.") from error

    def _keywords(self, levels: Tensor) -> dict[str, Any]:
        return {**self.options, "levels": levels} if self.needs_levels else self.options

    def __call__(self, t: Tensor, horizon: float, levels: Tensor) -> Tensor:
        """g at the times t, which run strictly between 0 and 1 in either direction and may include the ends."""
        times, place = torch.cat([t, t.new_tensor([0, 1])]).unique(return_inverse=True)
        with suspecting(f"The schedule {self.name!r}", self.options):
            g = torch.as_tensor(self.function(times.clone(), horizon, **self._keywords(levels.clone()))).to(times)
        if fault := _broken_promise(g, times, horizon):
            raise ValueError(f"The schedule {self.name!r} {fault}.")
        return g[place[:-2]].clamp(0, horizon)


def _broken_promise(g: Tensor, t: Tensor, horizon: float) -> str | None:
    if g.shape != t.shape:
        return f"returned shape {tuple(g.shape)} for times of shape {tuple(t.shape)}"
    if not g.isfinite().all():
        return f"is not finite at t = {t[~g.isfinite()][0]:.4g}"
    if (g.diff() <= 0).any():
        return f"is not strictly increasing after t = {t[:-1][g.diff() <= 0][0]:.4g}"
    if g[0] < -1e-9:
        return f"must have g(0) >= 0, but has {g[0]:.4g}"
    if abs(g[-1] - horizon) > 1e-4 * horizon:
        return f"must end at the horizon, g(1) = {horizon:.4g}, but ends at {g[-1]:.4g}"
    return None
