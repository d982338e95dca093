"""`calibrate`: fit a scheduler to one model, and check it on seeds that it was not fitted on."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from schedsampler.adapter.config import bounds_of, signature_of
from schedsampler.calibration import realism
from schedsampler.calibration.bands import as_planes
from schedsampler.calibration.driving import Driver, Tap
from schedsampler.calibration.fit import fit_table
from schedsampler.calibration.path import choose_path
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
        images: How many images to fit on. By default as many as 1,000 network calls allow, or 128 with `reference`.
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
    if reference is None:
        scheduler.calibration = job.towards_converged(images)
    else:
        scheduler.calibration = job.towards_real(realism.Judge(driver, reference, functionals), images or 128)
    if job.show:
        for count, check in scheduler.calibration.checks.items():
            print(f"{count} steps: {check}.", file=sys.stderr)
    return scheduler


class _Job:
    def __init__(self, driver: Driver, config: Mapping[str, Any], counts: Sequence[int], show: bool) -> None:
        self.driver, self.config, self.counts, self.show = driver, config, counts, show
        self.bounds = bounds_of(config)
        self.calibration: Calibration

    def _tap(self, table: Table | None = None, **options: Any) -> Tap:
        tap = Tap.from_config(self.config, **options)
        if table:
            tap.calibration = replace(self.calibration, tables={len(table.told): table})
        return tap

    def _begin(self, colours: Tensor) -> None:
        """After a first run, which reveals the samples' shape."""
        self.calibration = Calibration(signature_of(self.config), self.driver.shape, colours)

    def _conclude(self, table: Table, measure: str, images: int, calibrated: float, uncalibrated: float) -> None:
        steps, kept = len(table.told), calibrated < uncalibrated
        self.calibration.checks[steps] = Check(measure, images, calibrated, uncalibrated, kept)
        if kept:
            self.calibration.tables[steps] = table

    def _bar(self, calls: int) -> Any:
        return progress_bar("Calibrating (network calls)", calls // self.driver.team.size, self.show)

    def towards_converged(self, images: int | None) -> Calibration:
        driver, most = self.driver, max(self.counts)
        calls = max(30, 3 * most)
        images = max(images or min(32, FIT_CALLS // (calls + most)), driver.team.size)
        fresh = range(images, images + max(min(8, CHECK_CALLS // (calls + 2 * most)), driver.team.size))
        limit = self.bounds.limit if self.bounds else math.inf
        converged = Converged.from_config(self.config, clip_sample=False)

        def finals(tap: Tap, steps: int) -> Tensor:
            rows = torch.cat(driver.record(tap, steps, fresh, whole=False)).clamp(-limit, limit)
            return driver.gather(rows, len(fresh))

        total = images * (calls + sum(self.counts)) + len(fresh) * (calls + 2 * sum(self.counts))
        with self._bar(total) as driver.advance:
            reference = Reference(driver, converged, calls, images, limit)
            self._begin(reference.colours)
            truth = finals(converged, calls)
            for steps in self.counts:
                path, told = choose_path(reference, steps)
                table = Table.blank(reference.grid[path], told, driver.shape)
                fit_table(driver, self._tap(table), table, reference, path)
                # Each image's own RMSE, averaged: one image that lands in another mode should not outvote the rest.
                squares = ((finals(self._tap(t), steps) - truth).square().flatten(1) for t in (table, None))
                errors = (float(square.mean(1).sqrt().mean()) for square in squares)
                self._conclude(table, "the mean RMSE to the converged run", len(fresh), *errors)
        return self.calibration

    def towards_real(self, judge: realism.Judge, images: int) -> Calibration:
        driver = self.driver
        images = max(images, 2 * driver.team.size)
        fresh = range(images, images + max(images // 2, driver.team.size))
        total = sum(realism.calls_needed(steps, images) + 2 * steps * len(fresh) for steps in self.counts)
        with self._bar(total + driver.team.size) as driver.advance:
            driver.record(tap := self._tap(), 1, range(driver.team.size), whole=False)
            channels = as_planes(torch.empty(1, *driver.shape, device="meta")).shape[1]
            self._begin(torch.eye(channels))
            for steps in self.counts:
                grid = tap.own_grid(tap.levels, steps)

                def table_of(knobs: Tensor, grid: Tensor = grid) -> Table:
                    return realism.knob_table(knobs, grid, tap.levels, driver.shape, self.bounds is not None)

                def run(knobs: Tensor, some: range, steps: int = steps) -> Tensor:
                    return judge.features(self._tap(table_of(knobs)), steps, some)

                table = table_of(realism.Search(run, judge, images).best())
                features = (judge.features(self._tap(t), steps, fresh) for t in (table, None))
                errors = (distance(rows, judge.held_out).error for rows in features)
                self._conclude(table, "the distance to held-out real images", len(fresh), *errors)
        return self.calibration
