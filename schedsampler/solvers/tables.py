"""Every solver as a table of weights, one row a step, built in float64.

    next sample = row.sample * x + sum over j of row.estimates[j] * D[i - j] + row.noise * Z

With r = (sigma' / s)^(1 + alpha^2), the backward process from sigma to sigma' has the exact solution

    x' = (b' / b) (sigma' / sigma)^(alpha^2) x + a' * integral of D(s) dr + b' sqrt(1 - (sigma' / sigma)^(2 alpha^2)) Z

The multistep solvers differ only in the polynomial that stands in for D(s).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from schedsampler.solvers.levels import PURE_NOISE, Levels

ORDERS = {"first": 1, "second": 2, "third": 3}
SOLVERS = (*ORDERS, "paper")
HISTORY = 4
"""The most estimates that any row reads."""

_LONG_STEP = 0.45
"""Over a longer step in log sigma, a parabola extrapolates worse than a line."""

_FURTHEST_REACH = 3.0
"""A step may be this many times as long as the gap between two estimates that it reads. Their difference is noisy, and
a longer step would amplify that. No built-in schedule comes so far."""

_FINEST_LATENT = 0.22
"""A latent has little detail below this sigma, so its D levels off there, and a long step must not extrapolate on."""

_MOST_LEAN = 0.7
"""Extrapolating the last estimate further than this adds more grain than detail."""

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


Floats = tuple[float, ...]


class Row(NamedTuple):
    sample: float
    estimates: Floats
    noise: float = 0.0


def build_table(solver: str, grid: Tensor, model: Levels, alpha: float = 0.0, pixels: bool = False) -> list[Row]:
    """The rows for a run that starts at grid[0] with no history."""
    sigma, a, b = (tuple(values.tolist()) for values in (grid, *model.scales(grid)))
    return _paper(sigma, a, b, alpha) if solver == "paper" else _multistep(ORDERS[solver], sigma, a, b, alpha, pixels)


def _paper(levels: Floats, a: Floats, b: Floats, alpha: float) -> list[Row]:
    """Freeze R = score(Y) + Y = (a D - a^2 Y) / b^2, and integrate the rest of the backward process exactly."""
    norm = np.hypot(a, b)  # x = norm * Y
    sigma = np.nan_to_num(levels, posinf=PURE_NOISE)
    g = np.log1p(sigma**2) / 2
    rows = []
    for i, d in enumerate(-np.diff(g)):
        decay = math.exp(-(alpha**2) * d)
        pull = (1 + alpha**2) * (-math.expm1(-(alpha**2) * d) / alpha**2 if alpha else d) / sigma[i] ** 2
        out = norm[i + 1]
        noise = math.sqrt(-math.expm1(-2 * alpha**2 * d))
        rows.append(Row(out * (decay - pull) / norm[i], (out * pull * math.exp(g[i]),), out * noise))
    return rows


@lru_cache(32)
def _multistep(order: int, sigma: Floats, a: Floats, b: Floats, alpha: float, pixels: bool) -> list[Row]:
    """Predict from the last `order` estimates; redo the previous step with the new estimate, which costs no call.

    The correction is linear in the estimates, so it folds into the row and no past sample is kept.
    """
    rows = []
    predicted = np.zeros(0)
    for i in range(len(sigma) - 1):
        past = sigma[max(0, i + 1 - order) : i + 1][::-1]
        ratio = sigma[i + 1] / sigma[i]
        kept = ratio ** (alpha**2)
        weight = b[i + 1] / b[i] * kept
        estimates = np.zeros(order + 1)
        if sigma[i + 1] == 0:
            # Photographs keep detail at every scale, so their D approaches the image linearly in sigma. The D of a
            # latent with no such fine detail has already arrived.
            lean = min(sigma[i] / (past[1] - sigma[i]), _MOST_LEAN) if pixels and len(past) > 1 else 0.0
            estimates[:2] = 1 + lean, -lean
        else:
            if len(past) > 1:
                corrected = _integrals(sigma[i - 1], sigma[i], past, alpha, pixels)
                estimates[: len(corrected)] += weight * a[i] * corrected
                estimates[1 : len(predicted) + 1] -= weight * a[i] * predicted
            predicted = _integrals(sigma[i], sigma[i + 1], past, alpha, pixels)
            estimates[: len(predicted)] += a[i + 1] * predicted
        rows.append(Row(weight, tuple(np.trim_zeros(estimates, "b").tolist()), b[i + 1] * math.sqrt(1 - kept**2)))
    return rows


def _integrals(high: float, low: float, past: Floats, alpha: float, pixels: bool) -> NDArray[np.float64]:
    """The integral, dr over one step, of each Lagrange polynomial through the levels `past`; 0 for one left out."""
    power = 1 + alpha**2
    length = min(math.log(high / low), 20 / power)  # beyond this r is below 1e-8
    finest, used = 0.0, [0]
    for older in range(1, len(past)):
        if math.log(past[older] / past[used[-1]]) * _FURTHEST_REACH >= length:
            used.append(older)
    if math.log(high / low) > _LONG_STEP:
        used, finest = used[:2], 0.0 if pixels else _FINEST_LATENT
    log_ratio = length * (_NODES + 1) / 2
    measure = _NODE_WEIGHTS * np.exp(-power * log_ratio)
    measure *= (1 - (low / high) ** power) / measure.sum()
    knots, points = (_coordinate(np.hypot(sigma, finest)) for sigma in (np.take(past, used), low * np.exp(log_ratio)))
    moments, integrals = measure @ np.vander(points - knots[0], len(used)), np.zeros(len(past))
    integrals[used] = np.linalg.solve(np.vander(knots - knots[0]).T, moments)
    return integrals


def _coordinate(sigma: NDArray[np.float64]) -> NDArray[np.float64]:
    """What D is a polynomial in: log sigma at low noise, and 1 / sigma at high noise, where D is linear in a."""
    return np.log1p(5 / sigma)
