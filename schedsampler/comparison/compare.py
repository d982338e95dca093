"""Rank samplers: which is best at each number of calls, which tie, and how many calls each saves."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from schedsampler.comparison.budget import error_budget
from schedsampler.comparison.saving import Saving, call_saving, tied
from schedsampler.comparison.study import TO_DATA, Run, Study
from schedsampler.evaluation.statistics import Estimate
from schedsampler.sampling.generate import why_uncalibrated
from schedsampler.sampling.samplers import Sampler

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    """A run's place among those with the same budget of calls. Runs that share a `rank` cannot be told apart."""

    run: Run
    rank: int
    tie: bool
    savings: dict[str, Saving]


@dataclass(frozen=True)
class Comparison:
    model: str
    count: int
    ranked_by: str
    converged_calls: int
    rankings: dict[int, list[Entry]]
    budget: dict[str, Estimate] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [entry for ranking in self.rankings.values() for entry in ranking]

    def to_json(self) -> dict[str, Any]:
        runs = [
            {
                "sampler": entry.run.sampler.name,
                "stock": entry.run.sampler.stock,
                "python": entry.run.sampler.python,
                "budget": budget,
                "steps": entry.run.steps,
                "calls": entry.run.calls,
                "rank": entry.rank,
                "tie": entry.tie,
                "seconds_per_image": entry.run.seconds,
                "folder": entry.run.paths[0].parent.name,
                "errors": {name: asdict(estimate) for name, estimate in entry.run.errors.items()},
                "call_saving": {name: asdict(saving) for name, saving in entry.savings.items()},
            }
            for budget, ranking in self.rankings.items()
            for entry in ranking
        ]
        plain = {key: getattr(self, key) for key in ("model", "count", "ranked_by", "converged_calls", "notes")}
        parts = {name: asdict(estimate) for name, estimate in self.budget.items()}
        return {"format": FORMAT, **plain, "runs": runs, "error_budget": parts}


def compare(study: Study, samplers: Sequence[Sampler], counts: Sequence[int], model: str) -> Comparison:
    """Ranked by the study's first functional: against real images if it has them, else against the converged run."""
    runs, notes = study.run_all(samplers, counts)
    if not runs:
        raise FloatingPointError(" ".join(notes))
    for run in runs:
        if reason := why_uncalibrated(study.pipe, run.sampler.build(), run.steps, study.request):
            notes.append(f"{run.sampler.name} at {run.calls} calls: {reason}")
    first = next(iter(study.functionals))
    by = first if study.real is None else first + TO_DATA
    stock = [run for run in runs if run.sampler.stock]
    rankings = {count: rank([run for run in runs if run.budget == count], stock, by) for count in counts}
    rankings = {count: ranking for count, ranking in rankings.items() if ranking}
    if study.real is None:
        notes.append(
            "Without real images, errors are distances to the model's own converged run. They reward copying it, and "
            "count a shorter horizon against a sampler even where that would bring it closer to real data."
        )
    budget = {} if study.real is None else error_budget(study, first, max(rankings))
    return Comparison(model, study.count, by, study.converged_calls, rankings, budget, notes)


def rank(runs: Sequence[Run], stock: Sequence[Run], by: str) -> list[Entry]:
    """A run shares the rank of the group above it while it ties with that group's first."""
    groups: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: (run.scores[by], float(run.replicates[by].mean()))):
        if groups and tied(groups[-1][0], run, by):
            groups[-1].append(run)
        else:
            groups.append([run])
    entries: list[Entry] = []
    for group in groups:
        place = len(entries) + 1
        for run in group:
            savings = {error: saving for error in run.errors if (saving := call_saving(run, stock, error))}
            entries.append(Entry(run, place, len(group) > 1, savings))
    return entries
