"""What compares runs: the score that orders them, and bootstrap draws of their squared errors.

Every run weights the seeds alike, so draws can be compared.
"""

import math

import numpy as np
import torch
from torch import Tensor

from schedsampler.evaluation.functionals import Functional
from schedsampler.evaluation.sources import Source
from schedsampler.evaluation.statistics import Estimate, bootstrap_weights, squared_distance_replicates

_SUSPICION = 0.1


def score_of(functional: Functional, x: Tensor, y: Tensor, paired: bool, error: float) -> float:
    """The squared error, plus a tenth of its sampling noise where images are in pairs.

    A few images can hide the error of a sampler that strays far from each converged image, but not of one that stays
    close, so the second is the better bet. The extra part falls as 1 / N. Without pairs it would reward mode collapse.
    """
    if not paired or functional.outer is not None:
        return error**2
    return error**2 + _SUSPICION * float((x.double() - y).var(0).sum()) / len(x)


def replicates_of(functional: Functional, x: Tensor, y: Tensor, paired: bool) -> Tensor:
    if functional.outer is None:
        return squared_distance_replicates(x, y, paired)
    values = []
    for rows, seed in ((x, 0), (y, 0 if paired else 1)):
        weights = bootstrap_weights(len(rows), seed)
        means = weights @ rows.double() / weights.sum(1, keepdim=True)
        values.append(torch.tensor([float(functional.outer(mean)) for mean in means], dtype=torch.float64))
    return (values[0] - values[1]) ** 2


def rmse(source: Source, converged: Source) -> tuple[Estimate, Tensor]:
    """On diffusers' scale, where pixels run from -1 to 1."""
    differences = ((source[i].astype(np.float64) - converged[i]) / 127.5 for i in range(len(source)))
    squares = torch.tensor([np.square(difference).mean() for difference in differences])
    weights = bootstrap_weights(len(squares))
    replicates = weights @ squares / weights.sum(1)
    low, high = replicates.quantile(replicates.new_tensor([0.025, 0.975])).sqrt().tolist()
    return Estimate(math.sqrt(squares.mean()), low, high, 0.0), replicates
