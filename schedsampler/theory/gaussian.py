"""The paper's Gaussian example (its Figure 1), and the function U of its proofs."""

import math
from collections.abc import Callable, Sequence

from scipy.integrate import solve_ivp

from schedsampler.checks import positive
from schedsampler.theory.backward import Backward

Law = tuple[float, float]
"""The mean and variance of a Gaussian, in the paper's X."""


def error_of_mean(
    schedule: str, variance: float, steps: int = 100, horizon: float = 5.0, alpha: float = 1.0, mean: float = 1.0
) -> float:
    """|mean - E X| after the paper's scheme with the exact score of N(mean, variance), started from N(0, 1/2)."""
    return abs(mean - Backward(schedule, steps, horizon, alpha).gaussian_law(mean, variance)[0])


def figure_one(
    schedules: Sequence[str], variances: Sequence[float], steps: int = 100, horizon: float = 5.0, alpha: float = 1.0
) -> dict[str, list[float]]:
    """`error_of_mean` for each schedule at each variance."""
    return {name: [error_of_mean(name, v, steps, horizon, alpha) for v in variances] for name in schedules}


def forward_law(data: Law, t: float) -> Law:
    """The law at time t of dX = -X dt + dW."""
    variance = positive("variance", data[1], or_zero=True)
    return math.exp(-t) * data[0], 0.5 + math.exp(-2 * t) * (variance - 0.5)


def backward_flow(law: Law, start: float, end: float, data: Law, horizon: float, alpha: float = 1.0) -> Law:
    """Where the continuous backward process, with the exact score of `data`, takes `law` between two times."""
    positive("The data's variance", data[1])

    def rates(t: float, state: Sequence[float]) -> list[float]:
        mean, variance = forward_law(data, horizon - t)
        pull = (alpha**2 + 1) / (2 * variance)
        return [(1 - pull) * state[0] + pull * mean, 2 * (1 - pull) * state[1] + alpha**2]

    mean, variance = solve_ivp(rates, (start, end), law, rtol=1e-10, atol=1e-12).y[:, -1]
    return float(mean), float(variance)


def kolmogorov(
    functional: Callable[[Law], float],
    t: float,
    law: Law,
    data: Law,
    horizon: float,
    alpha: float = 1.0,
    delta: float = 0.0,
) -> float:
    """U(t, m) = G(the law at T - delta of the backward process that has the law m at time t)."""
    return functional(backward_flow(law, t, horizon - delta, data, horizon, alpha))
