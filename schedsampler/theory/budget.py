"""The paper's four errors, each alone on Gaussian data and against its own parameter.

The test functional is G(m) = the mean of sin(X) under m, which is sin(mean) exp(-variance / 2) for a Gaussian.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from schedsampler.checks import positive, whole_number
from schedsampler.theory.backward import Backward
from schedsampler.theory.gaussian import Law, backward_flow

DATA = (1.0, 0.25)
HORIZON = 5.0


@dataclass(frozen=True)
class Curve:
    """Errors against a parameter. `rate` is the fitted slope of log error in log x, or in x if `exponential`."""

    parameter: str
    x: list[float]
    errors: list[float]
    exponential: bool = False

    @property
    def rate(self) -> float:
        return float(np.polyfit(self.x if self.exponential else np.log(self.x), np.log(self.errors), 1)[0])


def smooth_functional(law: Law) -> float:
    return math.sin(law[0]) * math.exp(-law[1] / 2)


def _gap(first: Law, second: Law) -> float:
    return abs(smooth_functional(first) - smooth_functional(second))


def statistical_error(counts: Sequence[int] = (16, 64, 256, 1024), trials: int = 1000, seed: int = 0) -> Curve:
    """E |G(m) - G(m^N)|. An exact backward process returns m^N itself, whatever alpha is."""
    generator = torch.Generator().manual_seed(seed)
    errors = []
    for count in counts:
        draws = torch.randn(trials, whole_number("N", count), generator=generator, dtype=torch.float64)
        values = torch.sin(DATA[0] + math.sqrt(DATA[1]) * draws).mean(1)
        errors.append(float((values - smooth_functional(DATA)).abs().mean()))
    return Curve("N", list(counts), errors)


def finite_time_error(alpha: float, horizons: Sequence[float] = (2, 3, 4, 5, 6)) -> Curve:
    """From starting at the invariant law, with the exact score in continuous time."""
    ends = [backward_flow((0.0, 0.5), 0, positive("horizon", horizon), DATA, horizon, alpha) for horizon in horizons]
    return Curve("T'", list(horizons), [_gap(end, DATA) for end in ends], exponential=True)


def score_matching_error(alpha: float, epsilons: Sequence[float] = (0.003, 0.01, 0.03, 0.1)) -> Curve:
    """From a constant added to the score, whose objective (1) is epsilon^2, against the same steps without it."""
    process = Backward("linear", 500, HORIZON, alpha)
    exact = process.gaussian_law(*DATA, exact_start=True)
    biases = [positive("epsilon", epsilon) / math.sqrt(HORIZON) for epsilon in epsilons]
    errors = [_gap(process.gaussian_law(*DATA, exact_start=True, bias=bias), exact) for bias in biases]
    return Curve("epsilon", list(epsilons), errors)


def discretisation_error(
    alpha: float, schedule: str = "optimal", steps: Sequence[int] = (200, 400, 800, 1600)
) -> Curve:
    """From the steps alone, with the exact score and the exact start."""
    ends = [Backward(schedule, count, HORIZON, alpha).gaussian_law(*DATA, exact_start=True) for count in steps]
    return Curve("h", [1 / count for count in steps], [_gap(end, DATA) for end in ends])
