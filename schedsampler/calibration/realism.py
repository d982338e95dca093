"""Calibration against real images.

A network's converged run is not the closest that it can come to real data, so this does not copy that run. It moves
a few knobs of the ordinary solver, by Gauss-Newton steps on the distance between mean features.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from scipy.optimize import lsq_linear
from torch import Tensor

from schedsampler.calibration.driving import Driver, Tap
from schedsampler.calibration.step import Table
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.features import Extractor, common_shape
from schedsampler.evaluation.functionals import Spec, resolve
from schedsampler.evaluation.sources import open_source
from schedsampler.processes import Team
from schedsampler.sampling.generate import pixels_of
from schedsampler.solvers.levels import Levels
from schedsampler.solvers.tables import build_table

FUNCTIONALS = ("torchvision:resnet18@timm/resnet18.a1_in1k", "spectrum")
KNOBS = 6
ROUNDS = 2
PROBES = 32
"""The images on which each knob's effect is measured. They share their noise, so few are enough."""

MIN_REAL = 16


def knob_table(knobs: Tensor, grid: Tensor, model: Levels, shape: tuple[int, ...], pixels: bool) -> Table:
    """The ordinary solver on `grid` as a table, changed by the knobs. A knob's unit is a clearly visible change."""
    horizon, stop, caution, early, middle, lean = knobs.tolist()
    steps = len(grid) - 1
    u = torch.linspace(0, 1, steps, dtype=torch.float64)
    hump = 4 * u * (1 - u)
    moved = grid[:-1] * torch.exp(0.35 * horizon * (1 - u) + 0.3 * stop * u**2)
    sigmas = moved.clamp(model.sigmas[0], model.sigmas[-1])
    # Where the model's own range has squeezed levels together, keep them apart.
    sigmas = (sigmas / 0.99 ** torch.arange(steps)).cummin(0).values * 0.99 ** torch.arange(steps)
    told = (sigmas * torch.exp(0.25 / steps * caution * hump)).clamp(max=model.sigmas[-1])
    grid = torch.cat([sigmas, grid[-1:]])
    table = Table.blank(grid, told, shape)
    weights = table.weights
    for i, row in enumerate(build_table("third", grid, model, pixels=pixels)):
        # Weights on past estimates, rewritten as weights on their differences.
        for lag in range(1, len(row.estimates)):
            weights[i, lag] = -sum(row.estimates[lag:])
        contrast = 0.15 * (early * max(1 - 2 * float(u[i]), 0) + middle * float(hump[i] * (1 - u[i])))
        weights[i, 0, :, 1:] = contrast * sum(row.estimates)
    weights[-1, 1] += 0.3 * lean
    return table


class Judge:
    """Scores pipeline output against real images. Three quarters of them are for fitting and the rest for checking."""

    def __init__(self, driver: Driver, real: Any, functionals: Iterable[Spec]) -> None:
        self.driver, self.functionals = driver, resolve(functionals)
        self.real = open_source(real, Reading(), "the reference")
        if len(self.real) < MIN_REAL:
            raise ValueError(f"The reference needs at least {MIN_REAL} images, but has {len(self.real)}.")
        self._extract: Extractor | None = None

    def features(self, tap: Tap, steps: int, images: range) -> Tensor:
        """Each functional's features in units of the real images' spread, side by side."""
        driver = self.driver
        pixels: dict[int, Any] = {}
        mine = driver.team.share(images)
        for output in driver.cover(tap, steps, lambda: [i for i in mine if i not in pixels], output_type="np"):
            pixels.update(zip(driver.batch, pixels_of(output, driver.pipe, measured=True), strict=True))
        source = open_source([pixels[i] for i in mine], Reading(layout="channels_last"), "the samples")
        if self._extract is None:
            shape = common_shape([source, self.real])
            real = Extractor(self.functionals, shape, driver.team)(self.real)
            self._extract = Extractor(self.functionals, shape, Team(device=driver.team.device))
            # A few numbers are easily moved all at once, and would otherwise drown a network's hundreds.
            self._units = {name: x.var(0).sum().sqrt() * max(1, 64 / x.shape[1]) ** 0.5 for name, x in real.items()}
            rows, held = self._joined(real), torch.arange(len(self.real)) % 4 == 3
            self.fitting, self.held_out = rows[~held], rows[held]
        return driver.gather(self._joined(self._extract(source)), len(images))

    def _joined(self, features: dict[str, Tensor]) -> Tensor:
        return torch.cat([features[name] / unit.clamp(min=1e-12) for name, unit in self._units.items()], 1).double()


@dataclass
class Search:
    """`run` gives the features of some fitting images under a setting of the knobs."""

    run: Callable[[Tensor, range], Tensor]
    judge: Judge
    images: int

    def best(self) -> Tensor:
        knobs = torch.zeros(KNOBS, dtype=torch.float64)
        seen = []
        for turn in range(ROUNDS + 1):
            features = self.run(knobs, range(self.images))
            gap = features.mean(0) - self.judge.fitting.mean(0)
            seen.append((float(gap @ gap - features.var(0).sum() / self.images), knobs))
            if turn < ROUNDS:
                knobs = knobs + self._move(knobs, features, reach=1.0 if turn == 0 else 0.7)
        return min(seen, key=lambda pair: pair[0])[1]

    def _move(self, knobs: Tensor, features: Tensor, reach: float) -> Tensor:
        probes = range(min(PROBES, self.images // 2))
        before = features[: len(probes)].mean(0)
        nudges = reach * torch.eye(KNOBS, dtype=torch.float64)
        slopes = torch.stack([self.run(knobs + nudge, probes).mean(0) - before for nudge in nudges])
        # From the other images, so that noise in the slopes is not also noise in the gap.
        gap = features[len(probes) :].mean(0) - self.judge.fitting.mean(0)
        bounded = lsq_linear(slopes.T.numpy(), -gap.numpy(), bounds=(-1.5, 1.5))
        return reach * torch.from_numpy(bounded.x)


def calls_needed(steps: int, images: int) -> int:
    return steps * ((ROUNDS + 1) * images + ROUNDS * KNOBS * min(PROBES, images // 2))
