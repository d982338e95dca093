"""skrample's strongest settings beside stock and calibrated, after the call-saving benchmark has run.

It needs Python 3.12 and `pip install skrample`.
"""

from itertools import product
from pathlib import Path

import stock
import typer
from saving import FOUR_ERRORS, errors
from skrample import scheduling
from skrample.diffusers import SkrampleWrapperScheduler
from skrample.sampling import structured

from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.samplers import Sampler

SOLVERS = [(structured.UniPC, 2), (structured.UniPC, 3), (structured.Adams, 2), (structured.DPM, 2)]
SPACINGS = [None, scheduling.Karras, scheduling.Exponential]


def candidate(pipe, solver, order, spacing):
    name, config = (
        f"skrample {solver.__name__} {order} {spacing.__name__ if spacing else 'plain'}",
        pipe.scheduler.config,
    )

    def build():
        options = {"sampler": solver, "sampler_props": {"order": order, "stochasticity": 0}, "subschedule": spacing}
        return SkrampleWrapperScheduler.from_diffusers_config(dict(config), **options)

    return Sampler(name, build, name, stock=True)


def main(out: Path = Path("runs/benchmark"), seeds: int = 128):
    pipe = load_pipeline(stock.MODEL)
    samplers = [candidate(pipe, *solver, spacing) for solver, spacing in product(SOLVERS, SPACINGS)]
    screened, _ = stock.screening(pipe, out, out / "fitting.npy", 16).run_all(samplers, [10])
    errors(screened, FOUR_ERRORS, "Screening, 16 seeds")
    study = stock.scoring(pipe, out, seeds)
    runs, _ = study.run_all(stock.best(screened, FOUR_ERRORS).values(), [10])
    errors(runs, FOUR_ERRORS, f"The best on each error, {seeds} seeds")


if __name__ == "__main__":
    typer.run(main)
