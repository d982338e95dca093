"""Each feature through Python and through the command line, on a small and a large input."""

import os
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import python, seconds

from schedsampler import OptimalScheduler, SmoothFunctionalError, calibrate, evaluate
from schedsampler.report.tables import show
from schedsampler.sampling.exact import exact_pipeline


def photos(folder, count, side):
    Path(folder).mkdir()
    coarse = np.random.default_rng(list(folder.encode())).integers(256, size=(count, 12, 12, 3), dtype=np.uint8)
    for index, pixels in enumerate(coarse):
        Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC).save(f"{folder}/{index}.jpg")
    return folder


def first_step(steps):
    scheduler, x = OptimalScheduler(), torch.zeros(1, 4, 64, 64)
    scheduler.set_timesteps(steps)
    scheduler.step(x, scheduler.timesteps[0], x)


def metric(count):
    running, batch = SmoothFunctionalError(), torch.rand(64, 3, 64, 64)
    for _ in range(count // 64):
        running.update(batch, batch.flip(0) ** 2)
    running.compute()


def command(line):
    return line, partial(python, "-m", "schedsampler", *line.split())


def jobs():
    small, many, large = (
        [photos(f"{n}x{side}-{s}", n, side) for s in "ab"] for n, side in ((64, 32), (5000, 32), (32, 1024))
    )
    first_step(2)
    for steps in (10, 1000):
        yield f"set_timesteps({steps}) and the first step", partial(first_step, steps)
    for side in (16, 64):
        yield (
            f"calibrate, exact {side}-pixel model",
            partial(calibrate, exact_pipeline(sample_size=side), 5, progress=False),
        )
    for pair in (small, many, large):
        yield f"evaluate {pair[0]}", partial(evaluate, *pair, cache=False)
    for count in (640, 6400):
        yield f"the metric, {count} pairs of 64 pixels", partial(metric, count)
    lines = ["--help", "plugins", "sample exact", "sample exact -n 1600", "calibrate exact", "compare exact"]
    lines += ["compare exact -n 320 -k 5,10", f"evaluate {' '.join(small)}", f"evaluate {' '.join(large)}", "paper"]
    yield from map(command, lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        os.environ["SCHEDSAMPLER_CACHE"] = temporary
        show(["job", "seconds"], [[name, f"{seconds(job):.3g}"] for name, job in jobs()], "One run each")
