"""A few smooth changes to a fitted table, which move its images away from the converged run's."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from schedsampler.calibration.guidance import push, twin_among
from schedsampler.calibration.step import GATED, NOISE, Table
from schedsampler.solvers.levels import Levels
from schedsampler.solvers.tables import build_table

KNOBS, GUIDANCE_KNOBS = 11, 2

_COARSE, _MIDDLE, _FINE = slice(4), slice(4, 8), slice(8, None)
_USUAL_GUIDANCE = 1.3


def at_rest(table: Table) -> Tensor:
    """Each of the table's knobs, at 0."""
    return torch.zeros(KNOBS + GUIDANCE_KNOBS * bool(table.transposed), dtype=torch.float64)


def turned(table: Table, knobs: Tensor, model: Levels) -> Table:
    """A knob's unit is a just visible change, whatever the number of steps.

    On the way down they change the level that the first calls are told, scale the noise that is kept, extrapolate D,
    and add contrast. The next four change the last step, and any after those the guidance of coarse and finer shapes.
    """
    told, coarse, middle, fine, momentum, fine_momentum, contrast, grain, lean, *gains = knobs[:KNOBS].tolist()
    steps, weights = len(table.told), table.weights.clone()
    rows = build_table("first", table.grid, model)
    kept, pull = torch.tensor([(row.sample, row.estimates[0]) for row in rows]).T[..., None, None]
    u = torch.linspace(0, 1, steps, dtype=torch.float64)[:, None, None]

    weights[0, NOISE, :, _COARSE] += 0.05 * coarse * kept[0]
    weights[:, NOISE, :, _MIDDLE] += 0.05 / steps * middle * kept
    weights[:, NOISE, :, _FINE] += 0.025 / steps * fine * kept
    weights[:, 0, :, 1:] += 0.06 * contrast * (1 - u) * pull
    if table.transposed:
        guidance, (outlines, details) = push(table, model)[..., None, None], _USUAL_GUIDANCE + 0.4 * knobs[KNOBS:]
        weights[..., _COARSE] += outlines * guidance
        weights[..., _COARSE.stop :] += details * guidance
    if steps > 1:
        ahead = steps * 4 * u * (1 - u) * pull
        weights[:, 1] += 0.04 * momentum * ahead
        weights[:, 1, :, _FINE] += 0.07 * fine_momentum * ahead
        weights[-1, 1] += 0.2 * lean
        weights[-1, GATED.start] += 0.2 * grain
    for bands, gain in zip((_MIDDLE, _FINE), gains, strict=True):
        weights[-1, ..., bands] *= math.exp(0.1 * gain)
        weights[-1, 0, :, bands] += math.expm1(0.1 * gain)
    headroom = float((model.sigmas[-1] / table.told[0]).log().nan_to_num(math.inf))
    shift = min(0.08 * told, headroom) * (1 - u.flatten()) ** 2
    if twin := twin_among(table.transposed, steps):
        shift[twin] = shift[twin - 1]
    return replace(table, weights=weights, told=table.told * shift.exp())
