"""Corrections that bring a pixel model's run from noise closer to real images than its converged run is."""

import math
from collections.abc import Sequence

from torch import Tensor

from schedsampler.solvers.levels import Levels
from schedsampler.solvers.step import Solver
from schedsampler.solvers.tables import Row

_BRIGHTNESS = 0.25
"""The standard deviation of a photograph's mean brightness, on a scale from -1 to 1."""

_MISSING_SIGNAL = 0.6
"""Pure noise lacks the a D that a sample at the horizon holds. All of it would restore the data's mean, and half of
it the variance of a faint mode."""

_GENTLE_LEAN = 0.3
"""The last row may extrapolate further to reach the exact solution, but that has more grain than real images."""


class CorrectedSolver(Solver):
    """A multistep table that adds the signal which pure noise lacks, and ends with less grain.

    A network that `predicts_noise` has its bias multiplied by sigma. While noise hides even an image's brightness,
    that outweighs the true mean colour and would tint every image. So the mean colour stays pure noise until then,
    and starts from the estimate there. An image of more `values` shows its brightness through more noise, and
    waits less.
    """

    def __init__(self, rows: Sequence[Row], grid: Tensor, model: Levels, predicts_noise: bool, values: int) -> None:
        self._a = model.scales(grid)[0].tolist()
        hidden = (grid[:-1] * grid[1:]).sqrt() > _BRIGHTNESS * math.sqrt(values)
        self._wait = int(hidden.sum()) if predicts_noise else 0
        first, *rest = rows
        rows = [first._replace(estimates=(first.estimates[0] + _MISSING_SIGNAL * self._a[0] * first.sample,)), *rest]
        if rows[-1].estimates[0] > 1 + _GENTLE_LEAN:
            rows[-1] = rows[-1]._replace(estimates=(1 + _GENTLE_LEAN, -_GENTLE_LEAN))
        super().__init__(rows)

    def advance(self, index: int, x: Tensor, estimates: Sequence[Tensor], noise: Tensor | None = None) -> Tensor:
        result = super().advance(index, x, estimates, noise)
        if self._wait and index <= self._wait:
            for age, (weight, estimate) in enumerate(zip(self.rows[index].estimates, estimates, strict=False)):
                wanted = self._a[index + 1] if (index, age) == (self._wait, 0) else 0.0
                result.add_(estimate.mean((2, 3), keepdim=True), alpha=wanted - weight)
        return result
