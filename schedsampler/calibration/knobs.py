"""A few smooth changes to a fitted table, which move its images away from the converged run's."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from schedsampler.calibration.step import GATED, NOISE, Table
from schedsampler.solvers.levels import Levels

KNOBS = 10

_COARSE, _MIDDLE, _FINE = slice(4), slice(4, 8), slice(8, None)


def turned(table: Table, knobs: Tensor, model: Levels) -> Table:
    """A knob's unit is a just visible change, whatever the number of steps.

    On the way down they scale the noise that is kept, extrapolate D, and add contrast. The rest change the last step.
    """
    coarse, middle, fine, momentum, fine_momentum, contrast, grain, lean, *gains = knobs.tolist()
    steps, weights = len(table.told), table.weights.clone()
    a, b = (scale[:, None, None] for scale in model.scales(table.grid))
    kept = b[1:] / b[:-1]  # the first-order step's weights on r and on D
    pull = a[1:] - kept * a[:-1]
    u = torch.linspace(0, 1, steps, dtype=torch.float64)[:, None, None]

    weights[0, NOISE, :, _COARSE] += 0.05 * coarse * kept[0]
    weights[:, NOISE, :, _MIDDLE] += 0.05 / steps * middle * kept
    weights[:, NOISE, :, _FINE] += 0.025 / steps * fine * kept
    weights[:, 0, :, 1:] += 0.06 * contrast * (1 - u) * pull
    if steps > 1:
        ahead = steps * 4 * u * (1 - u) * pull
        weights[:, 1] += 0.04 * momentum * ahead
        weights[:, 1, :, _FINE] += 0.07 * fine_momentum * ahead
        weights[-1, 1] += 0.2 * lean
        weights[-1, GATED.start] += 0.2 * grain
    for bands, gain in zip((_MIDDLE, _FINE), gains, strict=True):
        weights[-1, ..., bands] *= math.exp(0.1 * gain)
        weights[-1, 0, :, bands] += math.expm1(0.1 * gain)
    return replace(table, weights=weights)
