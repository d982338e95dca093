"""The evaluator's throughput against torchmetrics, and its time and memory at 50,000 images."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from timing import in_turn, python, ratio
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from schedsampler import evaluate
from schedsampler.evaluation.functionals import DEFAULT
from schedsampler.evaluation.functionals.networks import dinov2

COUNT = 64

# The stand-in has the width of DINOv2's features, so that memory and statistics are those of the real thing.
AT_SCALE = """
import re, sys, time
from schedsampler import evaluate, register_functional
register_functional("wide", lambda images: images.flatten(1)[:, :384])
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])  # Linux
before, started = peak(), time.perf_counter()
evaluate(*sys.argv[1:], ["moments", "spectrum", "fourier", "wide"], fid_kid=False, cache=False)
print(time.perf_counter() - started, (peak() - before) / 2**20)
"""


class Network(torch.nn.Module):
    num_features = 384

    def forward(self, images):
        return dinov2(images / 255)


def random_images(count, seed):
    return np.random.default_rng(seed).integers(256, size=(count, 3, 32, 32), dtype=np.uint8)


def throughput(folder):
    samples, reference = (torch.from_numpy(random_images(COUNT, seed)) for seed in (0, 1))
    np.save(path := folder / "reference.npy", reference)

    def theirs():
        for metric in (FrechetInceptionDistance(Network()), KernelInceptionDistance(Network(), subset_size=COUNT)):
            metric.update(samples, real=False)
            metric.update(reference, real=True)
            metric.compute()

    def ours(cache):
        return lambda: evaluate(samples, path, [*DEFAULT, "dinov2"], fid_kid=True, cache=cache)

    base, cold, warm = in_turn([theirs, ours(False), ours(True)], 3)
    print(f"torchmetrics' FID and KID over four functionals with FID and KID, {COUNT} images a set:")
    print(f"  no cache {ratio(base, cold)}; cached reference {ratio(base, warm)}")


def scale(folder):
    for count in (5_000, 50_000):
        paths = [folder / f"{count}-{seed}.npz" for seed in (0, 1)]
        for seed, path in enumerate(paths):
            np.savez(path, random_images(count, seed))
        elapsed, memory = map(float, python("-c", AT_SCALE, *paths).stdout.split())
        print(f"{count:,} against {count:,} images: {elapsed:.1f} s, {memory:.2f} GiB beyond the imports")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Metric `Kernel")
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        os.environ["SCHEDSAMPLER_CACHE"] = temporary
        throughput(Path(temporary))
        scale(Path(temporary))
