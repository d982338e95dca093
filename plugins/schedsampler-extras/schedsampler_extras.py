"""Example plugins. They are plain functions of tensors; pyproject.toml gives them their names."""

import torch
from scipy.special import betaincinv
from torch import Tensor

from schedsampler.schedules import g_of, interpolate, sigma_of
from schedsampler.schedules.classic import native

# The ten-step noise levels of Sabour, Fidler and Kreis (arXiv 2404.14507), as diffusers lists them. That list ends
# at 0; here it ends at the models' lowest level, so that it can be interpolated in log sigma.
AYS_SIGMAS = {
    "sd15": [14.615, 6.475, 3.861, 2.697, 1.886, 1.396, 0.963, 0.652, 0.399, 0.152, 0.029],
    "sdxl": [14.615, 6.315, 3.771, 2.181, 1.342, 0.862, 0.555, 0.380, 0.234, 0.113, 0.029],
}


def beta(t: Tensor, horizon: float, levels: Tensor, alpha: float = 0.6, beta: float = 0.6) -> Tensor:
    """The model's timesteps at the quantiles of a beta law, which crowds both ends (arXiv 2407.12173)."""
    return native(torch.from_numpy(betaincinv(alpha, beta, t.numpy())), horizon, levels)


def align_your_steps(t: Tensor, horizon: float, levels: Tensor, model: str = "sd15") -> Tensor:
    """The published levels, interpolated in log sigma for other step counts and stretched to the model's range."""
    if model not in AYS_SIGMAS:
        raise ValueError(f"Align Your Steps has levels for {sorted(AYS_SIGMAS)}, not for {model!r}.")
    published = torch.tensor(AYS_SIGMAS[model], dtype=torch.float64).flip(0).log()
    share = (published - published[0]) / (published[-1] - published[0])
    low, high = sigma_of(levels[0]).log(), sigma_of(horizon).log()
    knots = torch.linspace(0, 1, len(published), dtype=torch.float64)
    return g_of(torch.lerp(low, high, interpolate(t, knots, share)).exp())


def edges(images: Tensor) -> Tensor:
    """The mean squared difference between neighbouring pixels, down and across."""
    return torch.stack([images.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3)], 1)
