"""The paper's variational problem: the schedule enters the discretisation bound as the integral of (g' exp(-g))^2."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor

from schedsampler.checks import positive, whole_number
from schedsampler.schedules import Schedule
from schedsampler.theory.backward import continuous_levels


def discretisation_cost(schedule: str, horizon: float = 5.0, steps: int = 10_000) -> float:
    """K times the sum of (change in exp(-g))^2 over K steps. Its least value is (1 - exp(-T'))^2."""
    t = torch.linspace(0, 1, whole_number("steps", steps) + 1, dtype=torch.float64)
    g = Schedule(schedule)(t, horizon, continuous_levels(horizon).g)
    return steps * float(torch.exp(-g).diff().square().sum())


def minimise_cost(horizon: float = 5.0, steps: int = 50) -> Tensor:
    """g at t = 0, 1/K, ..., 1 for the cheapest schedule that L-BFGS finds, starting from the linear one."""
    positive("horizon", horizon)

    def schedule(logits: NDArray[np.float64]) -> NDArray[np.float64]:
        return horizon * np.cumsum([0, *softmax(logits)])

    def cost(logits: NDArray[np.float64]) -> float:
        return steps * float(np.square(np.diff(np.exp(-schedule(logits)))).sum())

    start = np.zeros(whole_number("steps", steps, 2))
    limits = {"ftol": 1e-15, "gtol": 1e-10, "maxfun": 10**6}
    return torch.from_numpy(schedule(minimize(cost, start, method="L-BFGS-B", jac="3-point", options=limits).x))
