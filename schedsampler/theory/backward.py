"""The discrete backward process on an exact model, through the same tables and step as real models use."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from schedsampler.checks import one_of, positive, whole_number
from schedsampler.schedules import Schedule, g_of
from schedsampler.solvers.grid import build_grid
from schedsampler.solvers.levels import DiffusionLevels
from schedsampler.solvers.step import Solver
from schedsampler.solvers.tables import HISTORY, SOLVERS, build_table
from schedsampler.theory.models import Denoiser


def continuous_levels(horizon: float) -> DiffusionLevels:
    """A model whose timesteps are evenly spaced in g up to the horizon, as the paper's unscheduled process is."""
    return DiffusionLevels(torch.exp(-2 * positive("horizon", horizon) * torch.arange(1, 1001).double() / 1000))


class Backward:
    """K steps of a solver along any registered schedule. The defaults are the paper's scheme."""

    def __init__(
        self,
        schedule: str = "optimal",
        steps: int = 100,
        horizon: float = 5.0,
        alpha: float = 1.0,
        solver: str = "paper",
        schedule_options: dict[str, Any] | None = None,
    ) -> None:
        levels, literal = continuous_levels(horizon), one_of("solver", solver, SOLVERS) == "paper"
        grid = build_grid(Schedule(schedule, schedule_options), levels, whole_number("steps", steps), horizon, literal)
        self.g = g_of(grid)
        self.scales = levels.pairs(grid)
        self.solver = Solver(build_table(solver, grid, levels, positive("alpha", alpha, or_zero=True)))

    def run(self, denoise: Denoiser, start: Tensor, noise: Callable[[int], Tensor]) -> Tensor:
        """The last sample, given the first and each step's noise."""
        y, estimates = start, deque[Tensor](maxlen=HISTORY)
        for index, row in enumerate(self.solver.rows):
            estimates.appendleft(denoise(y, *self.scales[index]))
            y = self.solver.advance(index, y, estimates, noise(index) if row.noise else None)
        return y

    def sample(self, denoise: Denoiser, count: int, dimension: int, generator: torch.Generator) -> Tensor:
        """Samples of Y, started from the invariant law N(0, I)."""

        def draw(_: int = 0) -> Tensor:
            return torch.randn(count, dimension, generator=generator, dtype=torch.float64)

        return self.run(denoise, draw(), draw)

    def gaussian_law(
        self, mean: float, variance: float, exact_start: bool = False, bias: float = 0.0
    ) -> tuple[float, float]:
        """The exact mean and variance of the output for the data N(mean, variance), all in the paper's X.

        The start is the invariant law N(0, 1/2), or the true forward law. `bias` is added to the score of X.
        """
        v, m = 2 * positive("variance", variance, or_zero=True), math.sqrt(2) * mean
        # Every sample is affine in the noises, so run on its coefficients: the constant, the start, then each step's.
        size = len(self.solver.rows) + 2

        def unit(index: int) -> Tensor:
            return torch.zeros(size, dtype=torch.float64).index_fill_(0, torch.tensor(index), 1.0)

        one = unit(0)

        def denoise(y: Tensor, a: float, b: float) -> Tensor:
            gain = a * v / (a**2 * v + b**2)
            return gain * y + (m * (1 - a * gain) + bias / math.sqrt(2) * b**2 / a) * one

        a, b = self.scales[0]
        start = a * m * one + math.sqrt(a**2 * v + b**2) * unit(1) if exact_start else unit(1)
        y = self.run(denoise, start, lambda index: unit(index + 2))
        return float(y[0]) / math.sqrt(2), float(y[1:].square().sum()) / 2
