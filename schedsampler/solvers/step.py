"""The one step that every solver shares: read the network's output as a denoised estimate, then apply a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from schedsampler.solvers.tables import Row

PREDICTIONS: dict[str, Callable[[float, float], tuple[float, float]]] = {
    # The weights of (sample, output) in D, given the amplitudes a and b.
    "epsilon": lambda a, b: (1 / a, -b / a),
    "v_prediction": lambda a, b: (a, -b),
    "sample": lambda a, b: (0.0, 1.0),
    "flow_prediction": lambda a, b: (1.0, -b),
}


@dataclass(frozen=True)
class Bounds:
    """Pixel data lie within +-`limit`.

    With a `quantile`, each image is first scaled down by that quantile of its magnitudes, by a factor from 1 to
    `largest` (dynamic thresholding, arXiv 2205.11487).
    """

    limit: float = 1.0
    quantile: float | None = None
    largest: float = 1.0

    def impose_(self, estimate: Tensor) -> Tensor:
        if self.quantile is not None and self.largest > 1:
            magnitudes = estimate.abs().reshape(len(estimate), -1)
            # torch.quantile refuses video-sized input and synchronises the device; top-k does neither.
            rank = (1 - self.quantile) * (magnitudes.shape[1] - 1)
            top = magnitudes.topk(min(int(rank) + 2, magnitudes.shape[1])).values
            scale = torch.lerp(top[:, int(rank)], top[:, -1], rank % 1).clamp(1, self.largest)
            estimate = estimate / scale.view(-1, *[1] * (estimate.ndim - 1))
        return estimate.clamp_(-self.limit, self.limit)


def denoise(weights: tuple[float, float], sample: Tensor, output: Tensor, bounds: Bounds | None) -> Tensor:
    """D, as a new tensor in the dtype of `sample`."""
    estimate = (sample * weights[0]).add_(output, alpha=weights[1])
    return bounds.impose_(estimate) if bounds else estimate


class Solver:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows

    def advance(self, index: int, x: Tensor, estimates: Sequence[Tensor], noise: Tensor | None = None) -> Tensor:
        """The next sample. `estimates` has the newest first. Only a row with a weight on `noise` needs any."""
        row = self.rows[index]
        result = x * row.sample
        for weight, estimate in zip(row.estimates, estimates, strict=False):
            result.add_(estimate, alpha=weight)
        return result if noise is None else result.add_(noise, alpha=row.noise)
