"""The paper's variational problem, summed over the modes of a data spectrum."""

from collections.abc import Sequence

import torch
from torch import Tensor

from schedsampler.checks import positive
from schedsampler.schedules import g_of, interpolate, sigma_of


def spectral(t: Tensor, horizon: float, spectrum: Sequence[float] | None = None, variance: float = 1.0) -> Tensor:
    """The minimiser of the integral of sum over modes of sqrt(v) (d a_v / dt)^2, with a_v = sqrt(v / (v + sigma^2)).

    A mode of variance v sees the noise as unit-variance data would see sigma / sqrt(v), so a_v is its own signal
    amplitude. The minimiser moves the vector of a_v at constant speed; on white data that is `optimal`.

    `spectrum` gives the modes' relative variances, by default the 1/f^2 law on 64 x 64 pixels. They are scaled to
    the mean `variance`.
    """
    v = _inverse_square_law() if spectrum is None else torch.as_tensor(spectrum, dtype=torch.float64).flatten()
    if len(v) == 0 or not (v.isfinite().all() and (v > 0).all()):
        raise ValueError("The spectrum of the schedule 'spectral' must hold finite variances above 0.")
    v, count = _pooled(v / v.mean() * positive("variance", variance))
    sigma = sigma_of(horizon) * torch.cat([v.new_zeros(1), torch.logspace(-6, 0, 1024, dtype=torch.float64)])
    amplitudes = (v / (v + sigma[:, None] ** 2)).sqrt()
    length = torch.cat([v.new_zeros(1), (amplitudes.diff(dim=0) ** 2 @ (count * v.sqrt())).sqrt().cumsum(0)])
    return -interpolate(t * length[-1], length, torch.exp(-g_of(sigma))).log()


def _inverse_square_law() -> Tensor:
    f = torch.fft.fftfreq(64, 1 / 64, dtype=torch.float64)
    return 1 / (f[:, None] ** 2 + f**2).clamp(min=1).flatten()


def _pooled(v: Tensor) -> tuple[Tensor, Tensor]:
    """Modes within 2% of each other as one, so that the cost does not grow with the image size."""
    _, group, count = (50 * v.log()).round().unique(return_inverse=True, return_counts=True)
    return torch.bincount(group, v) / count, count
