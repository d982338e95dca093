"""Fit a table to the reference, a step at a time, on the short run's own samples.

Fitting on the reference's samples instead would never show a step the errors that it has to correct.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from schedsampler.adapter.config import is_pixel_model
from schedsampler.calibration.bands import Bands, as_planes, thinned
from schedsampler.calibration.driving import Driver, Stop, Tap
from schedsampler.calibration.reference import Reference
from schedsampler.calibration.regression import cross_validated, power, residual, shrunk_mean, trust
from schedsampler.calibration.replay import Replay
from schedsampler.calibration.step import CORNER, GATED, NOISE, CalibratedSolver, Table
from schedsampler.solvers.tables import HISTORY

_LOW_BANDS = 4


def fit_table(driver: Driver, tap: Tap, table: Table, reference: Reference, path: list[int]) -> None:
    """Fill in `table`, which `tap` holds.

    Each row needs every image. If they fit in one batch this is a single pass. Otherwise each batch is replayed
    up to the row that is due, which gives the same weights.
    """
    mine = driver.team.share(range(reference.images))
    seen: dict[int, Tensor] = {}
    due, steps = 0, len(table.weights)
    # An offset that was fitted on a few prompts would tint every other prompt with their look.
    with_offset = driver.conditions >= reference.images / 2 or not driver.conditional

    def steer(solver: CalibratedSolver, index: int, x: Tensor, estimates: Sequence[Tensor]) -> Tensor:
        nonlocal due
        last = index == steps - 1
        # Earlier steps gain nothing from gates, since the next call corrects what they would.
        gated = last and index > 0 and solver.bands.index.numel() > 1
        first_order, modes = solver.expand(index, x, estimates, gated)
        if index == due:
            tap.count()
            if gated and is_pixel_model(tap.config):
                modes[NOISE] *= solver.bands.index < _LOW_BANDS  # least squares would not mind grain, but people do
            size = len(driver.batch)
            target = torch.stack([reference.sample(image, path[index + 1]) for image in driver.batch])
            gap = target - thinned(solver.bands.forward(as_planes(first_order[:size]))).cpu()
            data = torch.cat([thinned(modes[:, :size]).cpu(), gap[None]]).float()
            seen.update(zip(driver.batch, data.unbind(1), strict=True))
            if len(seen) < len(mine):
                raise Stop
            data = torch.stack([seen.pop(image) for image in mine], 1)
            row = fit_row(reference.bands, data, lambda rows: driver.gather(rows, reference.images), with_offset, last)
            table.weights[index], table.offsets[index] = solver.weights[index], solver.offsets[index] = row
            due += 1
            if last:
                raise Stop
        return solver.combine(index, first_order, modes)

    tap.steer, tap.around = steer, Replay(driver.pipe, len(mine)).of
    for _ in driver.cover(tap, steps, lambda: [image for image in mine if image not in seen and due < steps]):
        pass


def fit_row(
    bands: Bands, data: Tensor, gather: Callable[[Tensor], Tensor], with_offset: bool, last: bool
) -> tuple[Tensor, Tensor]:
    """Weights and offset, from the modes of each term and then of the gap that they are to close.

    Centring the lowest frequencies on their means over images is the same as fitting an offset to each of them. The
    plain means serve to find the images that stray, and those then count for less in the means too.
    """
    corners = gather(data[..., :CORNER, :CORNER].mean(3).transpose(0, 1)) * with_offset
    subsets = torch.ones(3, len(data) - 1, dtype=torch.bool)  # all the terms, those without gates, and the recent ones
    subsets[1:, GATED] = subsets[2, HISTORY:NOISE] = False
    data[..., :CORNER, :CORNER] -= corners.mean(0)[:, None, :, None]
    shares = trust(gather(bands.gram(data)), subsets[0]).to(corners)
    data[..., :CORNER, :CORNER] -= (torch.tensordot(shares, corners, 1) - corners.mean(0))[:, None, :, None]
    grams = gather(bands.gram(data))
    weights = cross_validated(grams, subsets if last else subsets[1:])
    weights = (_at_full_power(grams, weights) if last else weights).movedim(-1, 0).float()
    band = bands.index[:CORNER, :CORNER]
    return weights, shrunk_mean(corners[:, -1] - (weights[..., band] * corners[:, :-1]).sum(1), shares, band)


def _at_full_power(grams: Tensor, weights: Tensor) -> Tensor:
    """A regression leaves out what it cannot predict, which blurs. Scale each band of the image back to its power.

    What is missing is read from the residual. The target's own power would add the chance product of fit and residual.
    """
    axes = torch.eye(grams.shape[-1], dtype=grams.dtype)
    fitted = axes[0] + pad(weights, (0, 1))  # the last first-order step is D
    gain = (residual(grams, weights) / power(grams, fitted)).log1p().mean(0).div(2).exp().clamp(1, 1.25)
    gain[:, : _LOW_BANDS - 1] = 1  # too few coefficients to tell
    return (gain[..., None] * fitted - axes[0])[..., :-1]
