"""The calibrated step: a first-order step plus a weighted sum of terms, with one weight for each channel and band,
plus a fixed offset in the lowest frequencies, where a model has habits such as a bright sky.

With r = x / a - D the noise that the network saw, and dD the change in D from one call to the next, the terms are

    D, the past dD from the newest back, r, and the two of `gates`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from schedsampler.calibration.bands import BANDS, Bands, as_planes, from_planes
from schedsampler.calibration.gates import Gates
from schedsampler.solvers.levels import PURE_NOISE, Levels
from schedsampler.solvers.step import Solver
from schedsampler.solvers.tables import build_table

CORNER = 6
NOISE, GATED = -3, slice(-2, None)
"""Where those terms are."""

_LONGEST_HISTORY = 10


@dataclass
class Table:
    """The solver for one step count.

    `grid` holds the K + 1 true levels, and `told` the K that the network is told. `weights` is K x terms x channels x
    bands, and `offsets` is K x channels x the lowest CORNER x CORNER frequencies, or as many as there are.
    `transposed` lists the calls that see the sample with height and width swapped, for `guidance`.
    """

    grid: Tensor
    told: Tensor
    weights: Tensor
    offsets: Tensor
    transposed: tuple[int, ...] = ()

    @classmethod
    def blank(cls, grid: Tensor, told: Tensor, shape: tuple[int, ...], transposed: tuple[int, ...] = ()) -> Self:
        """The first-order solver, for samples of this shape."""
        _, channels, _, height, width = as_planes(torch.empty(1, *shape, device="meta")).shape
        weights = torch.zeros(len(told), min(len(told), _LONGEST_HISTORY) - NOISE, channels, BANDS)
        offsets = torch.zeros(len(told), channels, min(height, CORNER), min(width, CORNER))
        return cls(grid, told, weights, offsets, transposed)

    @property
    def history(self) -> int:
        """The most estimates that a row reads."""
        return self.weights.shape[1] + NOISE


class CalibratedSolver:
    """A table made ready for samples like `like`."""

    def __init__(self, table: Table, colours: Tensor, gates: Gates, model: Levels, like: Tensor) -> None:
        self.table, self.device, self.dtype = table, like.device, like.dtype
        self.bands = Bands(colours.to(like), *as_planes(like).shape[-2:])
        self._first_order = Solver(build_table("first", table.grid, model))
        self.scales = model.pairs(table.grid)
        self.weights, self.offsets = table.weights.to(like), table.offsets.to(like)
        self._gates, self._gated = gates, table.weights[:, GATED].flatten(1).any(1).tolist()

    def oriented(self, index: int, x: Tensor) -> Tensor:
        """From upright to the way that this call sees the sample, or back."""
        return x.mT.contiguous() if index in self.table.transposed else x

    def expand(self, index: int, x: Tensor, estimates: Sequence[Tensor], gated: bool) -> tuple[Tensor, Tensor]:
        """The first-order step, and the modes of every term. Terms that need more history than there is are 0."""
        (a, b), known = self.scales[index], len(estimates)
        terms = x.new_zeros(self.weights.shape[1], *x.shape)
        terms[0], terms[1:known] = estimates[0], -torch.stack(list(estimates)).diff(dim=0)
        terms[NOISE] = x.sub(estimates[0], alpha=a)  # a r, which stays finite in pure noise
        planes = self.bands.decorrelated(as_planes(terms.flatten(0, 1)).unflatten(0, terms.shape[:2]))
        if gated:
            planes[GATED] = self._gates(planes[NOISE], planes[1], planes[0], b / max(a, 1 / PURE_NOISE))
        return self._first_order.advance(index, x, estimates), self.bands.cosines(planes)

    def combine(self, index: int, first_order: Tensor, modes: Tensor) -> Tensor:
        correction = (self.bands.spread(self.weights[index]) * modes).sum(0)
        correction[..., :CORNER, :CORNER] += self.offsets[index, :, None]
        return first_order + from_planes(self.bands.inverse(correction), first_order.shape)

    def advance(self, index: int, x: Tensor, estimates: Sequence[Tensor]) -> Tensor:
        return self.combine(index, *self.expand(index, x, estimates, self._gated[index]))
