"""The call saving on google/ddpm-cifar10-32, and the default scheduler's distance to real images.

Everything is kept in --out, so the command resumes. It takes about 260,000 image-calls.
"""

import time
from itertools import product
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
PLAIN, HEADLINE, GUIDED, DEFAULT = (4, 5, 6, 8, 10), (5, 10), (5, 6, 10), (5, 10, 20, 50)
WITH_DATA = "with data"
UNSEEN = {"resnet50": "dinov2:microsoft/resnet-50"}


def calibrated(pipe, folder, name, counts, team, **options):
    started = time.perf_counter()
    fresh = not (folder / "scheduler_config.json").exists()
    sampler = calibrated_sampler(pipe, counts, Request(), team, folder, name=name, **options)
    if fresh and team.leads:
        write_json(folder / "seconds.json", time.perf_counter() - started)
    return sampler


def contenders(pipe, out, team):
    """Samplers with their numbers of calls: the best stock ones, the calibrated ones, and the default."""
    fitting = out / "fitting.npy"
    theirs = [(sampler, calls) for calls, best in stock.screen(pipe, out, fitting, team).items() for sampler in best]
    # One count at a time, since the budget of 1,000 calls is for one.
    ours = [(calibrated(pipe, out / f"plain-{calls}", "calibrated", [calls], team), calls) for calls in PLAIN]
    ours += product([calibrated(pipe, out / "128 images", "128 images", HEADLINE, team, images=128)], HEADLINE)
    for calls in GUIDED:
        ours.append((calibrated(pipe, out / f"data-{calls}", WITH_DATA, [calls], team, reference=fitting), calls))
    return theirs, ours, [(parse_sampler("optimal", pipe), calls) for calls in DEFAULT]


def errors(runs, names, title):
    rows = [[r.sampler.name, r.calls, f"{r.seconds:.2f}", *(r.errors[name] for name in names)] for r in runs]
    show(["sampler", "calls", "seconds an image", *names], rows, title)


def savings(ours, theirs, names, title):
    rows = [[r.sampler.name, r.calls, *(call_saving(r, theirs, name) for name in names)] for r in ours]
    show(["sampler", "calls", *names], rows, title)


def against_best(pairs, title, names=stock.TO_REAL):
    """Negative differences favour ours."""
    rows = []
    for run, rivals in pairs:
        for name in names:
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
    stock.split(data, out)
    groups = contenders(pipe, out, team)
    full, unseen = (stock.scoring(pipe, out, seeds, functionals, team) for functionals in (stock.FUNCTIONALS, UNSEEN))
    theirs, ours, default = ([full.run(*pair) for pair in group] for group in groups)
    *again, default_again = (
        [unseen.run(r.sampler, r.calls) for r in runs if r.calls in (5, 10, 20)] for runs in (ours, theirs, default)
    )
    fifty = [r for r in theirs if r.calls == 50]
    fifty_again = [unseen.run(r.sampler, r.calls) for r in fifty]
    if team.leads:
        errors(ours + default + theirs, stock.TO_CONVERGED + stock.TO_REAL, f"Errors on {seeds} seeds")
        savings(ours, theirs, FOUR_ERRORS, "Call saving")
        savings(*again, [*UNSEEN, *(name + TO_DATA for name in UNSEEN)], "In an unseen network")
        against_best([(r, [s for s in theirs if s.calls == r.calls]) for r in default], "The default, to real images")
        pairs = [(r, [s for s in again[1] if s.calls == r.calls]) for r in default_again]
        against_best(pairs, "The default, in an unseen network", [name + TO_DATA for name in UNSEEN])
        against_best([(r, fifty) for r in ours if r.sampler.name == WITH_DATA], "With data, against fifty calls")
        pairs = [(r, fifty_again) for r in again[0] if r.sampler.name == WITH_DATA]
        against_best(pairs, "The same, unseen", [name + TO_DATA for name in UNSEEN])


if __name__ == "__main__":
    typer.run(main)
