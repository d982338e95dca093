"""Fit a table to the reference, a step at a time, on the short run's own samples.

Fitting on the reference's samples instead would never show a step the errors that it has to correct.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from schedsampler.calibration.bands import BANDS, as_planes, thinned
from schedsampler.calibration.driving import Driver, Stop, Tap
from schedsampler.calibration.reference import Reference
from schedsampler.calibration.regression import cross_validated
from schedsampler.calibration.step import TERMS, CalibratedSolver, Table


def blank_table(reference: Reference, path: list[int], told: Tensor) -> Table:
    weights = torch.zeros(len(path) - 1, TERMS, len(reference.colours), BANDS)
    return Table(reference.grid[path], told, weights)


def fit_weights(driver: Driver, tap: Tap, table: Table, reference: Reference, path: list[int], images: int) -> None:
    """Fill in `table`, which `tap` holds.

    Each row needs every image. If they fit in one batch this is a single pass. Otherwise each batch is run again
    up to the row that is due, which takes more calls and gives the same weights.
    """
    mine = driver.team.share(range(images))
    targets = dict(zip(mine, reference.samples, strict=True))
    grams: dict[int, Tensor] = {}
    due, steps = 0, len(table.weights)

    def steer(solver: CalibratedSolver, index: int, x: Tensor, estimates: Sequence[Tensor]) -> Tensor:
        nonlocal due
        first_order, modes = solver.expand(index, x, estimates)
        if index == due:
            size = len(driver.batch)
            target = torch.stack([targets[image][path[index + 1]] for image in driver.batch]).to(x)
            gap = target - thinned(solver.bands.forward(as_planes(first_order[:size])))
            products = solver.bands.gram(torch.cat([thinned(modes[:, :size]), gap[None]]))
            grams.update(zip(driver.batch, products, strict=True))
            if len(grams) < len(mine):
                raise Stop
            everyone = driver.gather(torch.stack([grams.pop(image) for image in mine]), images)
            table.weights[index] = cross_validated(everyone).movedim(-1, 0)
            due += 1
            if due == steps:
                raise Stop
        return solver.combine(first_order, modes, table.weights[index].to(x))

    tap.steer = steer
    for _ in driver.cover(tap, steps, lambda: [image for image in mine if image not in grams and due < steps]):
        pass
