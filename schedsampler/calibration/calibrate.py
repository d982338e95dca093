"""`calibrate`: fit a scheduler to one model, and check it on seeds that it was not fitted on."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from schedsampler.adapter.config import bounds_of, levels_of, signature_of
from schedsampler.calibration import realism
from schedsampler.calibration.driving import Driver, Tap
from schedsampler.calibration.fit import fit_table
from schedsampler.calibration.guidance import is_square, transposed_calls, twin_among
from schedsampler.calibration.knobs import at_rest, turned
from schedsampler.calibration.path import Paths
from schedsampler.calibration.reference import Converged, Reference
from schedsampler.calibration.step import Table
from schedsampler.calibration.store import Calibration, Check
from schedsampler.checks import whole_number
from schedsampler.evaluation.functionals import Spec
from schedsampler.evaluation.statistics import distance
from schedsampler.processes import Team
from schedsampler.progress import progress_bar
from schedsampler.sampling.loading import needs_integer_timesteps
from schedsampler.scheduler import OptimalScheduler

MAX_STEPS = 50
MAX_IMAGES = 2048
FIT_CALLS, CHECK_CALLS = 1000, 500


def calibrate(
    pipe: Any,
    steps: int | Iterable[int] = (5, 10),
    *,
    reference: Any = None,
    functionals: Iterable[Spec] = realism.FUNCTIONALS,
    images: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
    distributed: bool = False,
    **pipeline_arguments: Any,
) -> OptimalScheduler:
    """A scheduler fitted to this pipeline at these step counts. The pipeline is left as it was.

    Args:
        pipe: A diffusers pipeline that starts from pure noise.
        steps: The numbers of network calls that you will sample with.
        reference: Real images, in any form that `evaluate` takes. With them the aim is to come close to those images;
            without them, to the model's own converged run.
        functionals: What closeness to `reference` is measured in.
        images: How many images to fit on. By default as many as 1,000 network calls allow, or 192 with `reference`.
        batch_size: Images at a time. By default up to 32, halved until they fit on the device.
        seed: Selects another set of fitting seeds.
        progress: Show a progress bar, and the result of the self-check.
        distributed: Share the images among Accelerate's processes, all of which must make this same call.
        **pipeline_arguments: Passed to the pipeline: `prompt` (one or several), `guidance_scale`, `height` and so on.
    """
    given = steps if isinstance(steps, Iterable) else [steps]
    counts = sorted({whole_number("steps", count, 1, MAX_STEPS) for count in given})
    if not counts:
        raise ValueError("`steps` must hold at least one step count.")
    if images is not None:
        whole_number("images", images, 4 if reference is not None else 2, MAX_IMAGES)
    driver = Driver(pipe, pipeline_arguments, seed, batch_size, Team(distributed))
    scheduler = OptimalScheduler.from_config(pipe.scheduler.config, **OptimalScheduler.defaults())
    if needs_integer_timesteps(pipe):
        scheduler.register_to_config(integer_timesteps=True)
    job = _Job(driver, scheduler.config, counts, progress and driver.team.leads)
    judge = None if reference is None else realism.Judge(driver, reference, functionals)
    driver.read_lists(Tap.from_config(scheduler.config))
    while scheduler.calibration is None or driver.noise_moved():
        scheduler.calibration = job.towards_real(judge, images or 192) if judge else job.towards_converged(images)
    if job.show:
        for count, check in scheduler.calibration.checks.items():
            print(f"{count} steps: {check}.", file=sys.stderr)
    return scheduler


class _Job:
    def __init__(self, driver: Driver, config: Mapping[str, Any], counts: Sequence[int], show: bool) -> None:
        self.driver, self.config, self.counts, self.show = driver, config, counts, show
        self.limit = bounds.limit if (bounds := bounds_of(config)) else math.inf
        self.calls = max(30, 3 * max(counts))
        self.affordable = max(min(32, FIT_CALLS // (self.calls + max(counts))), driver.team.size)
        self.calibration: Calibration

    def _tap(self, table: Table | None = None) -> Tap:
        tap = Tap.from_config(self.config)
        if table:
            tap.calibration = replace(self.calibration, tables={len(table.told): table})
        return tap

    def _converged(self, horizon: float | None = None) -> Tap:
        return Converged.from_config(self.config, clip_sample=False, pixel_corrections=False, horizon=horizon)

    def _fitter(self, images: int, horizon: float | None = None) -> Callable[..., Table]:
        """Fits a table to the converged run from this horizon, which stays in memory for as long as the fitter does."""
        driver = self.driver
        reference = Reference(driver, self._converged(horizon), self.calls, images, self.limit)
        self.calibration = Calibration(signature_of(self.config), driver.shape, reference.colours)
        paths = Paths(reference)

        def fit(steps: int, transposed: tuple[int, ...] = ()) -> Table:
            path, told = paths.plan(steps, twin_among(transposed, steps))
            table = Table.blank(reference.grid[path], told, driver.shape, transposed)
            fit_table(driver, self._tap(table), table, reference, path)
            return table

        return fit

    def _conclude(self, table: Table, measure: str, images: int, calibrated: float, uncalibrated: float) -> None:
        steps, kept = len(table.told), calibrated < uncalibrated
        self.calibration.checks[steps] = Check(measure, images, calibrated, uncalibrated, kept)
        if kept:
            self.calibration.tables[steps] = table

    def _bar(self, calls: int) -> Any:
        return progress_bar("Calibrating (network calls)", calls // self.driver.team.size, self.show)

    def towards_converged(self, images: int | None) -> Calibration:
        driver, calls, counts = self.driver, self.calls, self.counts
        images = max(images or self.affordable, driver.team.size)
        fresh = range(images, images + max(min(8, CHECK_CALLS // (calls + 2 * max(counts))), driver.team.size))

        def finals(tap: Tap, steps: int) -> Tensor:
            rows = torch.cat(driver.record(tap, steps, fresh, whole=False)).clamp(-self.limit, self.limit)
            return driver.gather(rows, len(fresh))

        with self._bar(images * (calls + sum(counts)) + len(fresh) * (calls + 2 * sum(counts))) as driver.advance:
            tables, truth = list(map(self._fitter(images), counts)), finals(self._converged(), calls)
            for steps, table in zip(counts, tables, strict=True):
                # Each image's own RMSE, averaged: one image that lands in another mode should not outvote the rest.
                squares = ((finals(self._tap(t), steps) - truth).square().flatten(1) for t in (table, None))
                errors = (float(square.mean(1).sqrt().mean()) for square in squares)
                self._conclude(table, "the mean RMSE to the converged run", len(fresh), *errors)
        return self.calibration

    def _guidable(self) -> list[int]:
        """The counts to try guidance at. A model with a prompt may meet a ControlNet, whose image stays upright."""
        return [steps for steps in self.counts if transposed_calls(steps) and not self.driver.conditional]

    def _untuned(self, judge: realism.Judge, seeds: range) -> list[Table]:
        """A table for each count, from the horizon that comes closest, and with guidance where that comes closer."""
        model = levels_of(self.config)
        horizon = realism.best_horizon(
            lambda horizon: judge.error(self._converged(horizon), realism.HORIZON_CALLS, seeds), model
        )
        fit = self._fitter(self.affordable, horizon)

        def error(table: Table) -> float:
            return judge.error(self._tap(turned(table, at_rest(table), model)), len(table.told), seeds)

        tables = {steps: fit(steps) for steps in self.counts}
        if is_square(self.driver.shape):
            for steps in self._guidable():
                tables[steps] = min(tables[steps], fit(steps, transposed_calls(steps)), key=error)
        return list(tables.values())

    def towards_real(self, judge: realism.Judge, images: int) -> Calibration:
        driver, counts, model = self.driver, self.counts, levels_of(self.config)
        seeds, guided = realism.Seeds(images, driver.team.size), self._guidable()
        fitting = self.affordable * (self.calls + sum(counts) + sum(guided))
        with self._bar(seeds.calls(counts, guided) + fitting) as driver.advance:
            for steps, fitted in zip(counts, self._untuned(judge, seeds.trial), strict=True):

                def features(knobs: Tensor, some: range, fitted: Table = fitted) -> Tensor:
                    return judge.features(self._tap(turned(fitted, knobs, model)), len(fitted.told), some)

                knobs = realism.best_knobs(features, judge.target, seeds.a_round, at_rest(fitted))
                table = turned(fitted, knobs, model)
                both = (judge.features(self._tap(t), steps, seeds.fresh) for t in (table, None))
                errors = (distance(rows, judge.held_out).error for rows in both)
                self._conclude(table, "the distance to held-out real images", len(seeds.fresh), *errors)
        return self.calibration
