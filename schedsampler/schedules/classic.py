"""The spacings that diffusers users know, written as schedules."""

import torch
from torch import Tensor

from schedsampler.checks import positive
from schedsampler.schedules import g_of, interpolate, sigma_of


def karras(t: Tensor, horizon: float, rho: float = 7.0, sigma_min: float = 0.002) -> Tensor:
    """Equal steps in sigma^(1 / rho) (Karras et al., arXiv 2206.00364)."""
    power = 1 / positive("rho", rho)
    low = positive("sigma_min", sigma_min, or_zero=True) ** power
    return g_of((low + t * (sigma_of(horizon) ** power - low)) ** rho)


def exponential(t: Tensor, horizon: float, sigma_min: float = 0.002) -> Tensor:
    """Equal steps in log sigma."""
    return g_of(positive("sigma_min", sigma_min) ** (1 - t) * sigma_of(horizon) ** t)


def native(t: Tensor, horizon: float, levels: Tensor) -> Tensor:
    """Equal steps in the model's own timestep: diffusers' trailing spacing, and a flow model's shifted ramp."""
    angles = torch.cat([levels.new_zeros(1), sigma_of(levels).atan()])
    times = torch.linspace(0, 1, len(angles), dtype=torch.float64)
    end = interpolate(sigma_of(horizon).atan(), angles, times)
    return g_of(interpolate(t * end, times, angles).tan())
