"""Guidance for a model that has no condition to drop, at no extra call.

A network knows less about images that lie on their side. So some calls are shown the sample transposed, and their
estimate, turned back, is that of a weaker model. The run is pushed away from it, towards what the upright calls
saw, as classifier-free guidance pushes away from the unconditional estimate.
"""

import math

import torch
from torch import Tensor

from schedsampler.calibration.step import Table
from schedsampler.solvers.levels import Levels

_SHAPING = 0.65
"""The share of the calls in which objects take shape. Later ones add texture, which looks the same either way up."""

_TWINNED = range(5, 7)
"""At these counts the calls are too far apart to say what an upright one would have seen. So one call is a twin: it is
transposed, and follows an upright one at almost the same level. Shorter runs cannot spare it."""

_TWIN_STRENGTH = 1.5
"""The twin's push is the run's only one."""


def transposed_calls(steps: int) -> tuple[int, ...]:
    """Never the second call: inpainting shows itself only after the first step, which must leave the sample upright."""
    if steps < _TWINNED.stop:
        return (steps - 3,) if steps in _TWINNED else ()
    return tuple(range(2, math.ceil(_SHAPING * steps), 2))


def twin_among(transposed: tuple[int, ...], steps: int) -> int | None:
    return transposed[0] if transposed and steps in _TWINNED else None


def is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[1] == shape[2] > 1


def push(table: Table, model: Levels) -> Tensor:
    """The weights that guidance of strength 1 adds, K x terms. The upright estimate's lead counts as over two steps.

    A twin pushes at once. Other calls wait for the next one, and the upright estimate is interpolated in log sigma.
    """
    weights, grid, signal = torch.zeros(table.weights.shape[:2]), table.grid, model.scales(table.grid)[0]
    for call in table.transposed:
        before, at, after, end = grid[call - 1 : call + 3].tolist()
        if call == twin_among(table.transposed, len(weights)):
            weights[call, 1] = -_TWIN_STRENGTH * signal[call + 1] * (1 - after / before)
        else:
            along = math.log(before / at) / math.log(before / after)
            pull = float(signal[call + 2]) * (1 - end / at)
            weights[call + 1, 1], weights[call + 1, 2] = pull * along, pull * (along - 1)
    return weights
