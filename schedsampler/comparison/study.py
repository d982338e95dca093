"""Run samplers on shared seeds and measure each against the converged run and, if given, real images."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from torch import Tensor

from schedsampler.checks import whole_number
from schedsampler.comparison.errors import replicates_of, rmse, score_of
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.features import Extractor, Shape, common_shape
from schedsampler.evaluation.functionals import Spec, resolve
from schedsampler.evaluation.result import estimate
from schedsampler.evaluation.sources import Source, open_source
from schedsampler.evaluation.statistics import Estimate, check_counts
from schedsampler.files import digest, read_json, write_json
from schedsampler.processes import Team
from schedsampler.sampling.folders import claim, describe
from schedsampler.sampling.request import Request
from schedsampler.sampling.runs import sample
from schedsampler.sampling.samplers import CONVERGED, Sampler, parse_sampler

RMSE = "rmse"
TO_DATA = " to data"


@dataclass(frozen=True)
class Run:
    """`replicates` holds bootstrap draws of each squared error. Draw i of every run in a study weights seeds alike."""

    sampler: Sampler
    budget: int
    steps: int
    calls: int
    paths: list[Path]
    seconds: float | None
    errors: dict[str, Estimate]
    replicates: dict[str, Tensor]
    scores: dict[str, float]


class Study:
    """Everything is kept in `folder`, so a study that is run again only does what is missing."""

    def __init__(
        self,
        pipe: Any,
        folder: Path,
        count: int,
        request: Request,
        functionals: Iterable[Spec],
        converged_calls: int,
        real: Any = None,
        *,
        batch_size: int | None = None,
        team: Team | None = None,
    ) -> None:
        self.pipe, self.folder, self.request, self.converged_calls = pipe, folder, request, converged_calls
        self.count = whole_number("The number of images", count, 2)
        self.batch_size, self.team = batch_size, team or Team()
        self.functionals = resolve(functionals)
        self.real = None if real is None else open_source(real, Reading(), "the real images")
        if self.real is not None:
            check_counts(count, len(self.real), paired=False)
        self._extractors: dict[Shape, Extractor] = {}
        request.keywords(pipe, [count - 1])
        claim(folder, describe(pipe, request))

    def images(self, sampler: Sampler, steps: int) -> tuple[list[Path], float | None]:
        """The run's files, and the seconds that an image took when they were made."""
        label = re.sub(r"[^\w.+=-]+", "_", sampler.name)[-60:].lstrip(".")
        folder = self.folder / f"{label}-{steps}-{digest(sampler.identity(steps))[:8]}"
        paths, seconds = sample(
            self.pipe,
            sampler,
            steps,
            self.count,
            folder,
            self.request,
            batch_size=self.batch_size,
            team=self.team,
            measured=True,
        )
        timing = folder / "seconds.json"
        if seconds is not None and self.team.leads:
            write_json(timing, seconds)
        return paths, read_json(timing) if timing.exists() else None

    def features(self, source: Source, shape: Shape) -> dict[str, Tensor]:
        if shape not in self._extractors:
            self._extractors[shape] = Extractor(self.functionals, shape, self.team)
        self._extractors[shape].progress = source is self.real
        return self._extractors[shape](source)

    @cached_property
    def converged_paths(self) -> list[Path]:
        return self.images(parse_sampler(CONVERGED, self.pipe), self.converged_calls)[0]

    @cached_property
    def converged(self) -> Source:
        return open_source(self.converged_paths, Reading(), "the converged run")

    @cached_property
    def _targets(self) -> list[tuple[str, Shape, dict[str, Tensor]]]:
        """For each thing that runs are measured against: the errors' suffix, the images' shape, and its features."""
        targets = []
        for suffix, source in (("", self.converged), (TO_DATA, self.real)):
            if source is not None:
                shape = common_shape([self.converged, source])
                targets.append((suffix, shape, self.features(source, shape)))
        return targets

    def run(self, sampler: Sampler, calls: int) -> Run:
        """Measure the sampler at the most steps that take no more than `calls` network calls."""
        steps = next((steps for steps in range(calls, 1, -1) if len(sampler.timesteps(steps)) <= calls), 1)
        targets = self._targets
        paths, seconds = self.images(sampler, steps)
        source = open_source(paths, Reading(), sampler.name)
        errors, replicates, scores = {}, {}, {}
        for suffix, shape, target in targets:
            own = self.features(source, shape)
            for name, functional in self.functionals.items():
                key, sets = name + suffix, (functional, own[name], target[name], not suffix)
                errors[key], replicates[key] = estimate(*sets), replicates_of(*sets)
                scores[key] = score_of(*sets, errors[key].error)
        errors[RMSE], replicates[RMSE] = rmse(source, self.converged)
        return Run(sampler, calls, steps, len(sampler.timesteps(steps)), paths, seconds, errors, replicates, scores)

    def between(self, first: Run, second: Run, functional: str) -> Estimate:
        """The distance between two runs, in pairs, at the size that errors against real images use."""
        shape = self._targets[-1][1]
        x, y = (self.features(open_source(run.paths, Reading(), run.sampler.name), shape) for run in (first, second))
        return estimate(self.functionals[functional], x[functional], y[functional], paired=True)

    def run_all(self, samplers: Iterable[Sampler], counts: Iterable[int]) -> tuple[list[Run], list[str]]:
        """Every sampler at every count, and a note on each that diverged, which does not stop the rest."""
        runs, diverged = [], []
        for sampler, calls in product(samplers, counts):
            try:
                runs.append(self.run(sampler, calls))
            except FloatingPointError:
                diverged.append(f"{sampler.name} gave values that are not finite at {calls} calls.")
        return runs, diverged
