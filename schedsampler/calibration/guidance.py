"""Guidance for a model that has no condition to drop, at no extra call.

A network knows less about images that lie on their side. So some calls are shown the sample transposed, and their
estimate, turned back, is that of a weaker model. The run is pushed away from it, towards what the calls on either side
saw, as classifier-free guidance pushes away from the unconditional estimate.
"""

import math

import torch
from torch import Tensor

from schedsampler.calibration.step import Table
from schedsampler.solvers.levels import Levels

_SHAPING = 0.65
"""The share of the calls in which objects take shape. Later ones add texture, which looks the same either way up."""

_FEWEST_STEPS = 7
"""With fewer, the calls on either side are too far apart to say what an upright one would have seen."""


def transposed_calls(steps: int) -> tuple[int, ...]:
    """Every other call. Inpainting shows itself only after the first step, which must leave the sample upright."""
    return tuple(range(2, math.ceil(_SHAPING * steps), 2)) if steps >= _FEWEST_STEPS else ()


def is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[1] == shape[2] > 1


def push(table: Table, model: Levels) -> Tensor:
    """The weights that guidance of strength 1 adds, K x terms. Each push waits for the call after the transposed one.

    The upright estimate is interpolated in log sigma, and its lead counts as it would over the next two steps.
    """
    weights, grid, signal = torch.zeros(table.weights.shape[:2]), table.grid, model.scales(table.grid)[0]
    for call in table.transposed:
        before, at, after, end = grid[call - 1 : call + 3].tolist()
        along = math.log(before / at) / math.log(before / after)
        pull = float(signal[call + 2]) * (1 - end / at)
        weights[call + 1, 1], weights[call + 1, 2] = pull * along, pull * (along - 1)
    return weights
