"""Two terms that pass only where an image has detail.

The exact last step adds to D a part of the noise r, and that part depends on how much the data can vary at each place
and in each direction: most along an edge, nothing in a flat area. A plain weight on r shows as grain. Between two
calls D changes by dD just where the data can vary, so the size of dD, against sigma, opens the gate.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, conv_transpose2d

from schedsampler.calibration.bands import dct_matrix

Gates = Callable[[Tensor, Tensor, Tensor, float], Tensor]
"""From the planes of r, dD and D, with decorrelated channels, and sigma, to the two terms."""


def by_window(noise: Tensor, change: Tensor, estimate: Tensor, sigma: float) -> Tensor:
    """r and dD, each gated for every cosine of every 3 x 3 window."""
    both = torch.stack([noise, change])
    cosines = _cosines(both.device, both.dtype)
    parts = conv2d(both.view(-1, 1, *both.shape[-2:]), cosines, padding=2).unflatten(0, (2, -1))
    size = parts[1].abs()
    parts = parts * (size / (size + sigma / 3))
    return conv_transpose2d(parts.flatten(0, 1), cosines, padding=2).view(both.shape)


def by_contrast(noise: Tensor, change: Tensor, estimate: Tensor, sigma: float) -> Tensor:
    """r, gated by the local contrast of D and of dD. Files of format 1 hold weights for these."""
    detail = torch.stack([estimate - _blurred(estimate), change])
    contrast = _blurred(detail.square().mean(2, keepdim=True)).sqrt()
    return noise * (contrast / (contrast + 2 * sigma))


BY_FORMAT: dict[int, Gates] = {1: by_contrast, 2: by_window, 3: by_window}


@lru_cache(8)
def _cosines(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Filters that lose nothing: their transposes put the image together again."""
    with torch.inference_mode(False):  # cached, and may later meet autograd
        rows = dct_matrix(3, device, dtype)
        return torch.kron(rows, rows).view(9, 1, 3, 3) / 3


def _blurred(planes: Tensor) -> Tensor:
    flat = planes.reshape(1, -1, *planes.shape[-2:])
    return avg_pool2d(flat, 3, 1, 1, count_include_pad=False).view(planes.shape)
