"""The call saving: how many calls the best stock scheduler needs for the same error, over the calls that were used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from schedsampler.comparison.study import Run

_TINY = 1e-12


@dataclass(frozen=True)
class Saving:
    """A ratio with its 95% interval.

    Stock's curve is never extrapolated. Past its ends the ratio is cut off there, and `bound` says "at least" or
    "at most". It says "tie" where stock has converged and the run ties with it.
    """

    ratio: float
    low: float
    high: float
    bound: str = ""

    def __str__(self) -> str:
        return f"{self.bound} {self.ratio:.2f} [{self.low:.2f}, {self.high:.2f}]".strip()


def difference(first: Run, second: Run, error: str) -> tuple[float, float, float]:
    """The first run's error less the second's, with its 95% interval. Sharing noise makes that narrow."""
    own, other = (run.replicates[error].sign() * run.replicates[error].abs().sqrt() for run in (first, second))
    low, high = np.quantile((own - other).numpy(), [0.025, 0.975]).tolist()
    return first.errors[error].error - second.errors[error].error, low, high


def tied(first: Run, second: Run, error: str) -> bool:
    _, low, high = difference(first, second, error)
    return low <= 0 <= high


def call_saving(run: Run, stock: Sequence[Run], error: str) -> Saving | None:
    """Against the best of `stock` at each number of calls. None unless stock was run at two or more."""
    counts = sorted({other.calls for other in stock})
    if len(counts) < 2:
        return None
    leaders = [min((s for s in stock if s.calls == count), key=lambda s: s.errors[error].error) for count in counts]
    curve = [leader.errors[error].error for leader in leaders]
    needed = calls_to_reach(run.errors[error].error, counts, curve)
    bound = (
        "at least" if run.errors[error].error < min(curve) else "at most" if run.errors[error].error > curve[0] else ""
    )

    envelope = torch.stack([torch.stack([s.replicates[error] for s in stock if s.calls == n]).amin(0) for n in counts])
    own, curves = run.replicates[error].clamp(min=0).sqrt(), envelope.clamp(min=0).sqrt().T
    draws = [calls_to_reach(target, counts, draw) for target, draw in zip(own.tolist(), curves.tolist(), strict=True)]
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()

    # Once more calls no longer help, the curve is flat and where it is crossed is chance.
    best = min(leaders, key=lambda s: s.errors[error].error)
    settled = next(leader.calls for leader in leaders if tied(leader, best, error))
    if settled < counts[-1] and tied(run, best, error) and (needed < settled or bound == "at least"):
        needed, bound = settled, "tie"
    return Saving(needed / run.calls, min(low, needed) / run.calls, max(high, needed) / run.calls, bound)


def calls_to_reach(target: float, counts: Sequence[int], errors: Sequence[float]) -> float:
    """Where a curve first comes down to `target`, interpolated in log-log, and within the counts measured."""
    after = next((i for i, error in enumerate(errors) if error <= target), None)
    if not after:
        return counts[-1] if after is None else counts[0]
    high, low, goal = (math.log(max(value, _TINY)) for value in (errors[after - 1], errors[after], target))
    share = (high - goal) / (high - low) if high > low else 1.0
    return counts[after - 1] * (counts[after] / counts[after - 1]) ** share
