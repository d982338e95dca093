"""Fit a table to the reference, a step at a time, on the short run's own samples.

Fitting on the reference's samples instead would never show a step the errors that it has to correct.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from schedsampler.calibration.bands import Bands, as_planes, thinned
from schedsampler.calibration.driving import Driver, Stop, Tap
from schedsampler.calibration.reference import Reference
from schedsampler.calibration.regression import cross_validated
from schedsampler.calibration.step import CORNER, CalibratedSolver, Table


def fit_table(driver: Driver, tap: Tap, table: Table, reference: Reference, path: list[int], images: int) -> None:
    """Fill in `table`, which `tap` holds.

    Each row needs every image. If they fit in one batch this is a single pass. Otherwise each batch is run again
    up to the row that is due, which takes more calls and gives the same weights.
    """
    mine = driver.team.share(range(images))
    targets = dict(zip(mine, reference.samples, strict=True))
    seen: dict[int, Tensor] = {}
    due, steps = 0, len(table.weights)
    # An offset that was fitted on a few prompts would tint every other prompt with their look.
    with_offset = driver.conditions >= images / 2 or not driver.conditional

    def steer(solver: CalibratedSolver, index: int, x: Tensor, estimates: Sequence[Tensor]) -> Tensor:
        nonlocal due
        first_order, modes = solver.expand(index, x, estimates)
        if index == due:
            size = len(driver.batch)
            target = torch.stack([targets[image][path[index + 1]] for image in driver.batch])
            gap = target - thinned(solver.bands.forward(as_planes(first_order[:size]))).cpu()
            data = torch.cat([thinned(modes[:, :size]).cpu(), gap[None]]).float()
            seen.update(zip(driver.batch, data.unbind(1), strict=True))
            if len(seen) < len(mine):
                raise Stop
            data = torch.stack([seen.pop(image) for image in mine], 1)
            row = fit_row(reference.bands, data, lambda rows: driver.gather(rows, images), with_offset)
            table.weights[index], table.offsets[index] = solver.weights[index], solver.offsets[index] = row
            due += 1
            if due == steps:
                raise Stop
        return solver.combine(index, first_order, modes)

    tap.steer = steer
    for _ in driver.cover(tap, steps, lambda: [image for image in mine if image not in seen and due < steps]):
        pass


def fit_row(bands: Bands, data: Tensor, gather: Callable[[Tensor], Tensor], with_offset: bool) -> tuple[Tensor, Tensor]:
    """Weights and offset, from the modes of each term and then of the gap that they are to close.

    Centring the lowest frequencies on their means over images is the same as fitting an offset to each of them.
    """
    means = gather(data[..., :CORNER, :CORNER].mean(3).transpose(0, 1)).mean(0) * with_offset
    data[..., :CORNER, :CORNER] -= means[:, None, :, None]
    weights = cross_validated(gather(bands.gram(data))).movedim(-1, 0).float()
    return weights, means[-1] - (weights[..., bands.index[:CORNER, :CORNER]] * means[:-1]).sum(0)
