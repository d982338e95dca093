"""skrample's strongest settings beside stock and calibrated, after the call-saving benchmark has run.

It needs `pip install skrample`.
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
SPACINGS = [(None, None), *product((scheduling.Karras, scheduling.Exponential), (10, 40, 150))]
"""The number sets the lowest level of a spacing: that of so many even timesteps."""


def candidate(pipe, solver, order, spacing, depth):
    name = f"skrample {solver.__name__} {order} " + (f"{spacing.__name__} {depth}" if spacing else "plain")
    config = dict(pipe.scheduler.config)
    options = {
        "sampler": solver,
        "sampler_props": {"order": order, "stochasticity": 0},
        "subschedule": spacing,
        "subschedule_props": {"steps": depth} if spacing else {},
        # It does not read the betas from a config, and would take Stable Diffusion's.
        "schedule_props": {key: config[key] for key in ("beta_start", "beta_end")},
        "allow_dynamic": False,
    }
    return Sampler(
        name, lambda: SkrampleWrapperScheduler.from_diffusers_config(config, **options), name, name, stock=True
    )


def main(out: Path = Path("runs/benchmark"), seeds: int = 256):
    pipe = load_pipeline(stock.MODEL)
    samplers = [candidate(pipe, *solver, *spacing) for solver, spacing in product(SOLVERS, SPACINGS)]
    screened, _ = stock.screening(pipe, out, out / "fitting.npy", 16).run_all(samplers, [10])
    errors(screened, FOUR_ERRORS, "Screening, 16 seeds")
    study = stock.scoring(pipe, out, seeds)
    runs, _ = study.run_all(stock.best(screened, FOUR_ERRORS).values(), [10])
    errors(runs, FOUR_ERRORS, f"The best on each error, {seeds} seeds")


if __name__ == "__main__":
    typer.run(main)
