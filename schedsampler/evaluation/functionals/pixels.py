"""Functionals with bounded derivatives, as the paper asks.

Bounds are on G = <u, phi> with |u| = 1, as a function of the image, with images measured by their root mean square.
Those of `moments` and `fourier` do not depend on the number of pixels.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

BANDS = 8
POWER_FLOOR = 1e-6
"""About the power of 8-bit rounding."""

_WAVES = 64
_SCALES = ((1, 8.0), (4, 6.0), (16, 6.0))
"""The side that an image is reduced to, and the frequency of the waves there, per unit of root mean square."""


def moments(images: Tensor) -> Tensor:
    """Colour and contrast: the mean m of each channel, the products of those means, and the pixels' covariance.

    The products make it see the spread of colour between images. |G'| <= 4.5 and |G''| <= 11 on [0, 1].
    """
    pixels = 2 * _colour(images, "moments").flatten(2) - 1
    mean = pixels.mean(2, keepdim=True)
    centred = pixels - mean
    rows, columns = torch.triu_indices(3, 3)
    between, within = mean @ mean.mT, centred @ centred.mT / pixels.shape[2]
    return torch.cat([mean[..., 0], between[:, rows, columns], within[:, rows, columns]], 1) / math.sqrt(15)


def spectrum(images: Tensor) -> Tensor:
    """Log power in 8 bands of spatial frequency, evenly spaced in log frequency: blur lowers it and grain raises it.

    With f = POWER_FLOOR and s the smallest band's share of the frequencies, |G'| <= 1 / sqrt(f s) and
    |G''| <= 2 / (f s). A logarithm is steep where there is little power, and s falls as the image grows.
    """
    height, width = _colour(images, "spectrum").shape[2:]
    power = torch.view_as_real(torch.fft.rfft2(images, norm="ortho")).square().sum(-1).mean(1)
    averages = _band_averages(height, width).to(power)
    return (power.flatten(1) @ averages + POWER_FLOOR).log() / math.sqrt(BANDS)


def fourier(images: Tensor) -> Tensor:
    """Random Fourier features of the image at 1, 4 and 16 pixels a side: a Gaussian-kernel distance at three scales.

    They determine the whole distribution in the limit, so they see mode collapse. |G'| <= 8 and |G''| <= 64 wherever
    the sides are multiples of 16. Plain vectors (N x d) are used as they are, at three frequencies.
    """
    if images.ndim == 2:
        views = [(images, frequency) for frequency in (0.5, 1.0, 2.0)]
    else:
        views = [(adaptive_avg_pool2d(images, side).flatten(1), frequency) for side, frequency in _SCALES]
    phase = torch.cat([frequency * view @ _directions(view.shape[1]).to(view) for view, frequency in views], 1)
    return torch.cat([phase.cos(), phase.sin()], 1) / math.sqrt(phase.shape[1])


def _colour(images: Tensor, name: str) -> Tensor:
    if images.ndim != 4:
        raise ValueError(f"The functional {name!r} needs images, but got vectors of shape {tuple(images.shape)}.")
    return images


@lru_cache(8)
def _band_averages(height: int, width: int) -> Tensor:
    """The matrix that averages a real FFT's power over each band. The constant term is left to `moments`."""
    radius = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    lowest = min(1.5 / max(height, width), 0.25)
    band = torch.bucketize(radius, torch.logspace(math.log10(lowest), math.log10(0.5), BANDS - 1))
    column = torch.arange(radius.shape[1])
    copies = torch.where((column == 0) | (2 * column == width), 1.0, 2.0) * (radius > 0)
    weights = torch.nn.functional.one_hot(band.flatten(), BANDS) * copies.flatten()[:, None].double()
    return weights / weights.sum(0).clamp(min=1)


@lru_cache(8)
def _directions(size: int) -> Tensor:
    """Fixed random directions, each of length 1 / sqrt(size), which is 1 in the dual of the root mean square."""
    directions = torch.randn(size, _WAVES, generator=torch.Generator().manual_seed(size), dtype=torch.float64)
    return directions / directions.norm(dim=0) / math.sqrt(size)
