"""Calibration against real images.

A network's converged run is not the closest that it can come to real data. So the run to copy gets the horizon that
comes closest, the table gets `guidance` if that helps, and its knobs are then turned by Gauss-Newton steps on the
distance between mean features.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from schedsampler.calibration.driving import Driver, Tap
from schedsampler.calibration.knobs import GUIDANCE_KNOBS, KNOBS
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.features import Extractor, common_shape
from schedsampler.evaluation.functionals import Spec, resolve
from schedsampler.evaluation.sources import open_source
from schedsampler.evaluation.statistics import distance
from schedsampler.processes import Team
from schedsampler.sampling.generate import pixels_of
from schedsampler.solvers.levels import Levels

FUNCTIONALS = ("dinov2:facebook/dinov2-with-registers-small", "torchvision:resnet18@timm/resnet18.a1_in1k", "spectrum")
"""One network alone can be pleased by flat images. The DINOv2 of `compare` is left to score the result."""

MIN_REAL = 16
ROUNDS = 3
HORIZON_CALLS = 10

_PROBES = 32
"""The images on which each knob's effect is measured. They share their noise, so few are enough."""

_FIRST_HORIZON = math.log(10)
_CLEARLY = 0.5
"""Another horizon has to bring the squared error down to this share, since the knobs make up for smaller faults."""

_RIDGE = 5e-5
_FURTHEST = 4.0


class Seeds:
    """Which images each stage makes. The self-check's are `fresh`: no round has seen them."""

    def __init__(self, images: int, processes: int) -> None:
        self.a_round = max(images, processes)
        self.trial = range(max(self.a_round // 2, processes))
        self.fresh = range(self.a_round * ROUNDS, self.a_round * ROUNDS + len(self.trial))

    def calls(self, counts: Iterable[int], guided: Iterable[int]) -> int:
        """The network calls that they take, if three horizons are tried and the `guided` counts keep their guidance."""
        a_knob, trial = ROUNDS * min(_PROBES, self.a_round), len(self.trial)
        images = ROUNDS * self.a_round + KNOBS * a_knob + 2 * len(self.fresh)
        return 3 * HORIZON_CALLS * trial + sum(counts) * images + sum(guided) * (2 * trial + GUIDANCE_KNOBS * a_knob)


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
            self._units = {name: x.var(0).sum().sqrt() * max(1, 64 / x.shape[1]) for name, x in real.items()}
            if flat := [name for name, unit in self._units.items() if not unit > 1e-6 * real[name].abs().max()]:
                raise ValueError(f"The real images are all alike in {flat[0]!r}. The reference needs varied ones.")
            rows, held = self._joined(real), torch.arange(len(self.real)) % 4 == 3
            self.fitting, self.held_out = rows[~held], rows[held]
        return driver.gather(self._joined(self._extract(source)), len(images))

    def target(self) -> Tensor:
        """The real images' mean features, which are known once some samples have shown their size."""
        return self.fitting.mean(0)

    def error(self, tap: Tap, steps: int, images: range) -> float:
        """The squared distance to the fitting images."""
        rows = self.features(tap, steps, images)
        return distance(rows, self.fitting).error ** 2

    def _joined(self, features: dict[str, Tensor]) -> Tensor:
        return torch.cat([features[name] / unit for name, unit in self._units.items()], 1).double()


def best_horizon(error: Callable[[float], float], model: Levels) -> float | None:
    """Double sigma for as long as the error falls, or else halve it. A run from pure noise has no horizon to choose."""
    if model.starts_at_pure_noise:
        return None
    top = float(model.g[-1])
    best = first = min(_FIRST_HORIZON, top)
    lowest = error(best)
    for step in (math.log(2), -math.log(2)):
        while (trial := min(best + step, top)) > 1 and trial != best and (found := error(trial)) < _CLEARLY * lowest:
            best, lowest = trial, found
        if best != first:
            break
    return best


def best_knobs(
    features: Callable[[Tensor, range], Tensor], target: Callable[[], Tensor], images: int, knobs: Tensor
) -> Tensor:
    """`features` are those of some fitting images under a setting of the knobs, and their mean is to reach `target`.

    The search starts from `knobs`. Each round has `images` new seeds, and measures the slopes anew. The rounds so far
    are averaged, with more weight on the later ones, which lie closer to the answer.
    """
    axes = torch.eye(len(knobs), dtype=torch.float64)
    seen, slopes = [], []
    for turn in range(ROUNDS):
        seeds, probes = range(turn * images, (turn + 1) * images), min(_PROBES, images)
        rows, side = features(knobs, seeds), (-1) ** turn  # from both sides, so that most curvature cancels
        nudged = torch.stack([features(knobs + side * axis, seeds[:probes]).mean(0) for axis in axes])
        slopes.append(side * (nudged - rows[:probes].mean(0)))
        seen.append((knobs, rows.mean(0) - target()))
        shares = torch.arange(1, turn + 2, dtype=torch.float64) / ((turn + 1) * (turn + 2) / 2)
        slope = torch.stack(slopes, -1) @ shares
        gap = shares @ torch.stack([gap - setting @ slope for setting, gap in seen])
        knobs = -torch.linalg.solve(slope @ slope.T + _RIDGE * axes, slope @ gap).clamp(-_FURTHEST, _FURTHEST)
    return knobs
