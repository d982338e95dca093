"""How often the 95% intervals cover a known error, over 1,000 trials a case."""

import itertools
import math

import torch

from schedsampler.evaluation.statistics import distance
from schedsampler.report.tables import show

TRIALS = 1000
SIZES = (0, 5)


def case(count, dimension, paired, generator):
    """Skewed features with a decaying spectrum. The true error is in units of the estimate's noise at 0."""
    spread = 1 / torch.arange(1, dimension + 1) ** 0.75
    pool = torch.randn(8192, dimension, generator=generator).exp().sqrt()
    pool = (pool - pool.mean(0)) / pool.std(0) * spread
    direction = torch.nn.functional.normalize(torch.randn(dimension, generator=generator) * spread, dim=0)
    unit = float((spread**4).sum() ** 0.25) / math.sqrt(count)
    shares = []
    for size in SIZES:
        covered = 0
        for _ in range(TRIALS):
            x, y = pool[torch.randint(len(pool), (2, count), generator=generator)]
            estimate = distance(x + size * unit * direction + (y if paired else 0), y, paired)
            covered += estimate.low <= size * unit <= estimate.high
        shares.append(f"{covered / TRIALS:.1%}")
    return [count, dimension, paired, *shares]


if __name__ == "__main__":
    seeded = torch.Generator().manual_seed(2027)
    rows = [case(*setting, seeded) for setting in itertools.product((32, 512), (16, 3072), (False, True))]
    show(["N", "dimension", "paired", *(f"error {size}" for size in SIZES)], rows, "Coverage")
