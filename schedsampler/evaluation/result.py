"""From two sets of features to a result."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from schedsampler.evaluation.functionals import Functional
from schedsampler.evaluation.peers import frechet_distance, kernel_distance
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
    fid, kid = (
        {name: peer(samples[name], reference[name]) for name in functionals if fid_kid}
        for peer in (frechet_distance, kernel_distance)
    )
    first = next(iter(functionals))
    return Evaluation(estimates, len(samples[first]), len(reference[first]), paired, shape, fid, kid)
