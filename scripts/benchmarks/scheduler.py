"""The cost of `step`, of importing the scheduler, of a calibrated step and of the sampling loop, on a GPU if any."""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import stock
import torch
import typer
from diffusers import UniPCMultistepScheduler
from timing import in_turn, python, ratio

from schedsampler import OptimalScheduler, calibrate
from schedsampler.processes import Team
from schedsampler.report.tables import show
from schedsampler.sampling import runs
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.samplers import parse_sampler

DEVICE = Team().device
SHAPES = {(1, 4, 64, 64): 31, (16, 3, 32, 32): 31, (16, 16, 128, 128): 5, (1, 16, 21, 60, 104): 5}
"""With their rounds. The one with three channels is a pixel model's, which is clipped and corrected."""


def steps(scheduler, x, count):
    """A whole run without a network, so that building the grid and the table is counted too."""
    scheduler.set_timesteps(count, device=x.device)
    for t in scheduler.timesteps:
        scheduler.step(x, t, x)


def step_against_unipc():
    rows = []
    for shape, rounds in SHAPES.items():
        x = torch.randn(shape, device=DEVICE)
        for order, solver in ((2, "second"), (3, "third")):
            pair = (
                OptimalScheduler(solver=solver, clip_sample=shape[1] == 3),
                UniPCMultistepScheduler(solver_order=order),
            )
            ours, theirs = in_turn([partial(steps, s, x, 20) for s in pair], rounds)
            rows.append([shape, order, f"{statistics.median(ours) / 20 * 1e3:.3f}", ratio(theirs, ours), rounds])
    show(["shape", "order", "our ms a step", "UniPC's time over ours", "rounds"], rows, "20 steps with set_timesteps")


def import_cost():
    code = (
        "from time import perf_counter\n"
        "t0 = perf_counter(); from diffusers import UniPCMultistepScheduler; t1 = perf_counter()\n"
        "from schedsampler import OptimalScheduler; print(perf_counter() - t1, t1 - t0)"
    )
    added, base = zip(*(map(float, python("-c", code).stdout.split()) for _ in range(3)), strict=True)
    print(f"Importing ours after a stock scheduler, over importing that one: {ratio(added, base)}")


def with_the_real_network(model):
    pipe = load_pipeline(model)
    largest = runs.default_batch_size(pipe)
    # The cost of a calibrated step depends on the shape alone, so a cheap model of that shape supplies the weights.
    fitted = calibrate(exact_pipeline(sample_size=32), [5, 10], progress=False)
    for batch in (1, largest):
        x = torch.randn(batch, 3, 32, 32, device=DEVICE)
        for count in (5, 10):
            own, call = in_turn([partial(steps, fitted, x, count), partial(pipe.unet, x, 500)], 7)
            print(f"Calibrated step over call, batch {batch}, K = {count}: {ratio([t / count for t in own], call)}")

    def bare():
        for t in range(10):
            pipe.unet(x, t)

    def ours():
        with tempfile.TemporaryDirectory() as folder:
            runs.sample(pipe, parse_sampler("optimal", pipe), 10, len(x), Path(folder))

    print(f"Sampling to PNG files over a bare channels-last UNet loop: {ratio(*in_turn([ours, bare], 3))}")


def main(model: Annotated[str, typer.Option(help="A model of 32-pixel colour images.")] = stock.MODEL):
    with torch.inference_mode():
        step_against_unipc()
        with_the_real_network(model)
    import_cost()


if __name__ == "__main__":
    typer.run(main)
