"""The calibrated step: a first-order step plus a weighted sum of terms, with one weight for each channel and band,
plus a fixed offset in the lowest frequencies, where a model has habits such as a bright sky.

With r = x / a - D the noise that the network saw, and dD the change in D since the previous call, the terms are

    D, the last three dD, r, and r gated by the local contrast of D and of dD.

Over long steps a plain weight on r would copy noise into flat areas, where it shows as grain. So with few calls r
enters the higher bands only through its gates, which shut where there is no detail. With more, plain r does better.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from schedsampler.calibration.bands import BANDS, Bands, as_planes, from_planes
from schedsampler.solvers.levels import PURE_NOISE, Levels
from schedsampler.solvers.step import apply_row
from schedsampler.solvers.tables import HISTORY, build_table

TERMS = HISTORY + 3
CORNER = 6
_LOW_BANDS = 4
_FEW_CALLS = 7


@dataclass
class Table:
    """The solver for one step count.

    `grid` holds the K + 1 true levels, and `told` the K that the network is told. `weights` is K x terms x channels x
    bands, and `offsets` is K x channels x the lowest CORNER x CORNER frequencies, or as many as there are.
    """

    grid: Tensor
    told: Tensor
    weights: Tensor
    offsets: Tensor

    @classmethod
    def blank(cls, grid: Tensor, told: Tensor, shape: tuple[int, ...]) -> Self:
        """The first-order solver, for samples of this shape."""
        _, channels, _, height, width = as_planes(torch.empty(1, *shape, device="meta")).shape
        offsets = torch.zeros(len(told), channels, min(height, CORNER), min(width, CORNER))
        return cls(grid, told, torch.zeros(len(told), TERMS, channels, BANDS), offsets)


class CalibratedSolver:
    """A table made ready for samples like `like`."""

    def __init__(self, table: Table, colours: Tensor, model: Levels, like: Tensor) -> None:
        self.table, self.device, self.dtype = table, like.device, like.dtype
        self.bands = Bands(colours.to(like), *as_planes(like).shape[-2:])
        self._first_order = build_table("first", table.grid, model)
        self.scales = list(zip(*(scale.tolist() for scale in model.scales(table.grid)), strict=True))
        self.weights, self.offsets = table.weights.to(like), table.offsets.to(like)
        self._ungated = (self.bands.index < _LOW_BANDS).to(like)

    def expand(self, index: int, x: Tensor, estimates: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The first-order step, and the modes of every term. Terms that need more history than there is are 0."""
        history = [as_planes(estimate) for estimate in estimates]
        estimate, (a, b) = history[0], self.scales[index]
        noise = as_planes(x).sub(estimate, alpha=a)  # a r, which stays finite in pure noise
        terms = estimate.new_zeros(TERMS, *estimate.shape)
        terms[0], terms[-3] = estimate, noise
        for lag in range(1, len(history)):
            terms[lag] = history[lag - 1] - history[lag]
        gated = index and estimate.shape[-1] > 1 and len(self.weights) <= _FEW_CALLS
        if gated:
            detail = torch.stack([estimate - _blurred(estimate), terms[1]])
            contrast = _blurred(detail.square().mean(2, keepdim=True)).sqrt()
            terms[-2:] = noise * (contrast / (contrast + 2 * b / max(a, 1 / PURE_NOISE)))
        modes = self.bands.forward(terms)
        if gated:
            modes[-3] *= self._ungated
            modes[-2:] *= 1 - self._ungated
        return apply_row(self._first_order[index], x, estimates), modes

    def combine(self, index: int, first_order: Tensor, modes: Tensor) -> Tensor:
        correction = (self.bands.spread(self.weights[index]) * modes).sum(0)
        correction[..., :CORNER, :CORNER] += self.offsets[index, :, None]
        return first_order + from_planes(self.bands.inverse(correction), first_order.shape)

    def advance(self, index: int, x: Tensor, estimates: Sequence[Tensor]) -> Tensor:
        return self.combine(index, *self.expand(index, x, estimates))


def _blurred(planes: Tensor) -> Tensor:
    flat = planes.reshape(1, -1, *planes.shape[-2:])
    return avg_pool2d(flat, 3, 1, 1, count_include_pad=False).view(planes.shape)
