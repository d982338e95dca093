"""The dimension-free claim: smooth-functional error falls as N^(-1/2) in any dimension, and Wasserstein does not."""

import math
from collections.abc import Sequence

import torch

from schedsampler.checks import whole_number
from schedsampler.evaluation.functionals.pixels import fourier
from schedsampler.theory.budget import Curve
from schedsampler.theory.models import GaussianMixture


def sampling_errors(
    dimension: int, counts: Sequence[int] = (16, 64, 256), trials: int = 12, seed: int = 0
) -> dict[str, Curve]:
    """The distance between two sets of N draws from one mixture: by the evaluator's `fourier` features, and by W2.

    Both are per unit of root mean square, and averaged over the trials.
    """
    import ot

    generator = torch.Generator().manual_seed(seed)
    centres = torch.randn(4, whole_number("dimension", dimension), generator=generator, dtype=torch.float64)
    data = GaussianMixture(centres / 2, 0.75)
    smooth, transport = [], []
    for count in counts:
        gaps, costs = 0.0, 0.0
        for _ in range(whole_number("trials", trials)):
            x, y = data.sample(count, generator), data.sample(count, generator)
            # The features' directions have length d^(-1/2); this keeps their phases as spread out in every dimension.
            gaps += float((fourier(x * math.sqrt(dimension)) - fourier(y * math.sqrt(dimension))).mean(0).norm())
            costs += math.sqrt(ot.emd2([], [], torch.cdist(x, y).square().numpy() / dimension))
        smooth.append(gaps / trials)
        transport.append(costs / trials)
    return {"smooth": Curve("N", list(counts), smooth), "wasserstein": Curve("N", list(counts), transport)}
