"""The call saving on google/ddpm-cifar10-32, and the default scheduler's distance to real images.

Everything is kept in --out, so the command resumes. It takes about 140,000 image-calls.
"""

import time
from pathlib import Path
from typing import Annotated

import stock
import typer

from schedsampler.calibration.saved import calibrated_sampler
from schedsampler.comparison.saving import call_saving, difference
from schedsampler.comparison.study import TO_DATA
from schedsampler.files import write_json
from schedsampler.processes import Team
from schedsampler.report.tables import show
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import parse_sampler

FOUR_ERRORS = (*stock.TO_CONVERGED, stock.TO_REAL[0])
PLAIN, WITH_DATA, DEFAULT = (4, 5, 6, 8, 10), (5, 10), (5, 10, 20)
UNSEEN = {"resnet50": "dinov2:microsoft/resnet-50"}


def calibrated(pipe, out, name, counts, team, **options):
    started, folder = time.perf_counter(), out / name
    fresh = not (folder / "scheduler_config.json").exists()
    sampler = calibrated_sampler(pipe, counts, Request(), team, folder, name=name, **options)
    if fresh and team.leads:
        write_json(folder / "seconds.json", time.perf_counter() - started)
    return sampler


def errors(runs, names, title):
    rows = [[r.sampler.name, r.calls, f"{r.seconds:.2f}", *(r.errors[name] for name in names)] for r in runs]
    show(["sampler", "calls", "seconds an image", *names], rows, title)


def savings(ours, theirs, names, title):
    rows = [[r.sampler.name, r.calls, *(call_saving(r, theirs, name) for name in names)] for r in ours]
    show(["sampler", "calls", *names], rows, title)


def against_best(pairs, title):
    """Negative differences favour ours."""
    rows = []
    for run, rivals in pairs:
        for name in stock.TO_REAL:
            best = min(rivals, key=lambda rival: rival.errors[name].error)
            gap = "{:+.3f} [{:+.3f}, {:+.3f}]".format(*difference(run, best, name))
            rival = f"{best.sampler.name} at {best.calls}"
            rows.append([run.sampler.name, run.calls, name, f"{run.errors[name].error:.3f}", gap, rival])
    show(["sampler", "calls", "error", "ours", "less the best stock [95% interval]", "best stock"], rows, title)


def main(
    data: Annotated[Path, typer.Argument(help="An .npz file with at least 2,400 CIFAR-10 images under 'images'.")],
    out: Path = Path("runs/benchmark"),
    seeds: int = 256,
):
    team = Team(distributed=True)
    pipe = load_pipeline(stock.MODEL, team)
    fitting, _ = stock.split(data, out)
    plan = stock.screen(pipe, out, fitting, team)

    full, half = (stock.scoring(pipe, out, count, team=team) for count in (seeds, seeds // 2))
    unseen = stock.scoring(pipe, out, seeds // 2, UNSEEN, team)
    theirs = [full.run(sampler, calls) for calls, samplers in plan.items() if calls < 50 for sampler in samplers]
    optimal = parse_sampler("optimal", pipe)
    with_data = {k: calibrated(pipe, out, f"with data, {k}", [k], team, reference=fitting) for k in WITH_DATA}
    ours = full.run_all([calibrated(pipe, out, "calibrated", PLAIN, team)], PLAIN)[0]
    ours += [full.run(sampler, calls) for calls, sampler in with_data.items()]
    default = full.run_all([optimal], DEFAULT)[0]
    at_fifty = [half.run(sampler, calls) for calls, samplers in plan.items() if calls >= 20 for sampler in samplers]
    long_runs = [(half.run(optimal, 50), at_fifty), (half.run(with_data[10], 10), at_fifty)]
    again = [[unseen.run(r.sampler, r.calls) for r in runs if r.calls in (5, 10, 20)] for runs in (ours, theirs)]
    if team.leads:
        errors(ours + default + theirs, stock.TO_CONVERGED + stock.TO_REAL, f"Errors on {seeds} seeds")
        savings(ours, theirs, FOUR_ERRORS, "Call saving")
        savings(*again, [*UNSEEN, *(name + TO_DATA for name in UNSEEN)], f"In an unseen network, {seeds // 2} seeds")
        against_best([(r, [s for s in theirs if s.calls == r.calls]) for r in default], "The default, to real images")
        against_best(long_runs, f"Against the best stock at 20 to 50 calls, {seeds // 2} seeds")


if __name__ == "__main__":
    typer.run(main)
