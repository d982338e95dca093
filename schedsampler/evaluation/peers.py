"""torchmetrics' FID and KID, on features that are already computed."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor


def frechet_distance(x: Tensor, y: Tensor) -> float:
    from torchmetrics.image.fid import FrechetInceptionDistance

    return max(float(_on_features(FrechetInceptionDistance, x, y)), 0.0)


def kernel_distance(x: Tensor, y: Tensor) -> float:
    """KID over torchmetrics' usual 100 subsets of 1,000, or of as many as there are."""
    from torchmetrics.image.kid import KernelInceptionDistance

    size = min(1000, len(x), len(y))
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.filterwarnings("ignore", "Metric `Kernel Inception Distance` will save")
        torch.default_generator.manual_seed(0)
        subsets = 1 if size == len(x) == len(y) else 100
        return float(_on_features(KernelInceptionDistance, x, y, subsets=subsets, subset_size=size)[0])


def _on_features(kind: type, x: Tensor, y: Tensor, **options: int) -> Any:
    """The score at the network's own scale."""
    ready: Any = torch.nn.Identity()
    ready.num_features = x.shape[1]
    metric = kind(ready, sync_on_compute=False, **options)
    for features, real in ((x, False), (y, True)):
        metric.update(features * math.sqrt(x.shape[1]), real)
    return metric.compute()
