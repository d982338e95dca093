"""From two sets of features to a result."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from schedsampler.evaluation.functionals import Functional
from schedsampler.evaluation.statistics import Estimate, distance, nonlinear_difference

FORMAT = 1


@dataclass(frozen=True)
class Evaluation(Mapping[str, Estimate]):
    """An `Estimate` for each functional, by name. `fid` and `kid` hold those scores on the same features, if asked."""

    estimates: dict[str, Estimate]
    samples: int
    reference: int
    paired: bool
    shape: tuple[int, int] | None = None
    fid: dict[str, float] = field(default_factory=dict)
    kid: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Estimate:
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {estimate}" for name, estimate in self.items())

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def estimate(functional: Functional, x: Tensor, y: Tensor, paired: bool) -> Estimate:
    return nonlinear_difference(functional.outer, x, y, paired) if functional.outer else distance(x, y, paired)


def score(
    functionals: Mapping[str, Functional],
    samples: Mapping[str, Tensor],
    reference: Mapping[str, Tensor],
    paired: bool,
    fid_kid: bool,
    shape: tuple[int, int] | None,
) -> Evaluation:
    estimates = {name: estimate(f, samples[name], reference[name], paired) for name, f in functionals.items()}
    peers = {name: fid_and_kid(samples[name], reference[name]) for name in functionals} if fid_kid else {}
    fid, kid = ({name: pair[i] for name, pair in peers.items()} for i in (0, 1))
    first = next(iter(functionals))
    return Evaluation(estimates, len(samples[first]), len(reference[first]), paired, shape, fid, kid)


def fid_and_kid(x: Tensor, y: Tensor) -> tuple[float, float]:
    """torchmetrics' scores on features that are already computed, at the network's own scale."""
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    ready: Any = torch.nn.Identity()
    ready.num_features = x.shape[1]
    subset = min(1000, len(x), len(y))
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.filterwarnings("ignore", "Metric `Kernel Inception Distance` will save")
        torch.default_generator.manual_seed(0)
        fid = FrechetInceptionDistance(ready, sync_on_compute=False)
        subsets = 1 if subset == len(x) == len(y) else 100
        kid = KernelInceptionDistance(ready, subsets=subsets, subset_size=subset, sync_on_compute=False)
        for features, real in ((x, False), (y, True)):
            for metric in (fid, kid):
                metric.update(features * math.sqrt(x.shape[1]), real)
        return max(float(fid.compute()), 0.0), float(kid.compute()[0])
