"""Estimates and 95% intervals for the distance between the mean features of two sets.

Let d be the difference of the sample means, delta its expectation and S its covariance. Then T = |d|^2 - tr S, with S
estimated, is unbiased for theta = |delta|^2, and has

    variance = 2 tr S^2 + 4 delta' S delta        third cumulant = 8 tr S^3 + 24 delta' S^2 delta

The first terms rule near theta = 0, where T is skewed and a normal interval fails. So the interval holds every theta
under which the observed T is not extreme, by a gamma law with those cumulants.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import optimize, special
from torch import Tensor

_TAIL = 0.025
_POWER = 0.8
_REPLICATES = 400


@dataclass(frozen=True)
class Estimate:
    """An error, its 95% interval, and the smallest error that so many samples tell from 0 four times in five."""

    error: float
    low: float
    high: float
    detectable: float

    @property
    def significant(self) -> bool:
        """Whether the interval excludes 0."""
        return self.low > 0

    def __str__(self) -> str:
        return f"{self.error:.3g} [{self.low:.3g}, {self.high:.3g}]"


def check_counts(samples: int, reference: int, paired: bool) -> None:
    if min(samples, reference) < 2:
        raise ValueError(f"An interval needs more images: at least 2 in each set, not {samples} and {reference}.")
    if paired and samples != reference:
        raise ValueError(f"Paired sets must be equally long, but hold {samples} and {reference} images.")


def distance(x: Tensor, y: Tensor, paired: bool = False) -> Estimate:
    """|mean of x - mean of y|, for features with one row an image."""
    check_counts(len(x), len(y), paired)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"The two sets have {x.shape[1]} and {y.shape[1]} features.")
    groups = [x.double() - y] if paired else [x.to(torch.float64, copy=True), y.to(torch.float64, copy=True)]
    means = [group.mean(0) for group in groups]
    d = means[0] if paired else means[0] - means[1]
    # Scaled in place so that the covariance of a group's mean is root' root.
    roots = [g.sub_(mean).div_(math.sqrt(len(g) * (len(g) - 1))) for g, mean in zip(groups, means, strict=True)]
    traces = [_traces(root) for root in roots]
    trace = sum(t[0] for t in traces)
    observed = float(d @ d) - trace
    error = math.sqrt(max(observed, 0))
    if trace <= 1e-24 * float(d @ d):
        return Estimate(error, error, error, 0.0)

    cross = 0.0 if paired else _cross_trace(*roots)
    square = max(sum(t[1] for t in traces) + 2 * cross, trace**2 / x.shape[1])  # tr S^2
    null_variance = 2 * square + sum(2 * t[1] / (len(root) - 1) for t, root in zip(traces, roots, strict=True))
    lopsided = sum(t[2] for t in traces) / max(sum(t[1] ** 1.5 for t in traces), 1e-300)  # tr S^3 / (tr S^2)^1.5
    # The noise along delta, which is known only as far as delta stands out; short of that, along a typical direction.
    typical, main, doubt = square / trace, lopsided * math.sqrt(square), math.sqrt(null_variance)
    measured = max(sum(float((root @ d).square().sum()) for root in roots) - square, 0)
    along = min((measured + typical * doubt) / (max(observed, 0) + doubt), trace)
    freedom = trace**2 / sum(t[0] ** 2 / (len(root) - 1) for t, root in zip(traces, roots, strict=True))
    # Student's allowance for having estimated S. Fourth moments enter, so they get half the usual degrees of freedom.
    allowance = float(special.stdtrit((freedom + 1) / 2, _TAIL) / special.ndtri(_TAIL))

    def quantile(theta: float, level: float, noise: float = along, extra: float = 0.0) -> float:
        variance = null_variance + 4 * (theta * noise + extra)
        skew = (8 * lopsided * square**1.5 + 24 * theta * noise**2) / variance**1.5
        return theta + allowance * math.sqrt(variance) * _standard_gamma(level, skew)

    low = _solve(lambda theta: quantile(theta, 1 - _TAIL) - observed, doubt)
    # A part of delta that the noise has hidden tends to lie where the noise is largest. Up to half is put there,
    # and less with few images, where the allowances above have widened the interval already.
    seen, steeper = max(observed, 0), max(main - along, 0) / 2 * freedom / (freedom + 64)
    high = _solve(lambda theta: quantile(theta, _TAIL, extra=max(theta - seen, 0) * steeper) - seen, doubt)
    detectable = _solve(lambda theta: quantile(theta, 1 - _POWER, typical) - quantile(0, 1 - _TAIL), doubt)
    return Estimate(error, math.sqrt(low), math.sqrt(high), math.sqrt(detectable))


def _traces(root: Tensor) -> tuple[float, float, float]:
    """Estimates of tr S, tr S^2 and tr S^3. Those of the sample covariance are far too large in many dimensions."""
    n, m = len(root), len(root) - 1
    gram = root @ root.T if n < root.shape[1] else root.T @ root
    first, second, third = float(gram.trace()), float(gram.square().sum()), float((gram @ gram * gram).sum())
    if n < 5 or first == 0:
        return first, second, third
    fourth = float(root.norm(dim=1).pow(4).sum())
    square = m * (m * (n - 2) * second + first**2 - n * m * fourth) / (n * (n - 2) * (n - 3))  # unbiased for any law
    cube = m**2 * (m**2 * third - 3 * m * second * first + 2 * first**3) / ((m - 1) * (m - 2) * (m + 2) * (m + 4))
    square = max(square, first**2 / root.shape[1])
    return first, square, min(max(cube, square**2 / first), square**1.5)


def _cross_trace(p: Tensor, q: Tensor) -> float:
    """tr(p'p q'q), by whichever route has the smaller matrices."""
    if len(p) * len(q) < p.shape[1] ** 2:
        return float((p @ q.T).square().sum())
    return float(((p.T @ p) * (q.T @ q)).sum())


def _standard_gamma(level: float, skew: float) -> float:
    shape = 4 / max(skew, 1e-3) ** 2
    return float(special.gammaincinv(shape, level) - shape) / math.sqrt(shape)


def _solve(excess: Callable[[float], float], scale: float) -> float:
    """Where a rising function of theta crosses 0, or 0 if it starts above."""
    if excess(0) >= 0:
        return 0.0
    top = scale
    while excess(top) < 0:
        top *= 4
    return optimize.brentq(excess, 0, top, xtol=1e-12 * top)


def nonlinear_difference(outer: Callable[[Tensor], Tensor | float], x: Tensor, y: Tensor, paired: bool) -> Estimate:
    """|F(mean of x) - F(mean of y)|. The jackknife removes the bias that F's curvature causes, and gives the noise."""
    check_counts(len(x), len(y), paired)
    first, second = _pseudo_values(outer, x), _pseudo_values(outer, y)
    variances = [(float(v.var()) / len(v), len(v) - 1) for v in ([first - second] if paired else [first, second])]
    variance = sum(part for part, _ in variances)
    error = abs(float(first.mean() - second.mean()))
    if variance == 0:
        return Estimate(error, error, error, 0.0)
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in variances)
    margin, lead = (math.sqrt(variance) * float(special.stdtrit(freedom, level)) for level in (1 - _TAIL, _POWER))
    return Estimate(error, max(error - margin, 0.0), error + margin, margin + lead)


def _pseudo_values(outer: Callable[[Tensor], Tensor | float], rows: Tensor) -> Tensor:
    n, total = len(rows), rows.sum(0, dtype=torch.float64)
    left_out = torch.tensor([float(outer((total - row) / (n - 1))) for row in rows], dtype=torch.float64)
    values = n * float(outer(total / n)) - (n - 1) * left_out
    if not values.isfinite().all():
        raise ValueError("The outer function of a functional returned a value that is not finite.")
    return values


def bootstrap_weights(count: int, seed: int = 0) -> Tensor:
    """One row of weights for each replicate. Runs that share noise must share these too."""
    return torch.empty(_REPLICATES, count, dtype=torch.float64).exponential_(
        generator=torch.Generator().manual_seed(seed)
    )


def squared_distance_replicates(x: Tensor, y: Tensor, paired: bool) -> Tensor:
    """Bootstrap replicates of T. No image is ever paired with itself, which would bias them upwards."""
    if paired:
        return _weighted(x.double() - y, 0)[1]
    (mean_x, square_x), (mean_y, square_y) = _weighted(x.double(), 0), _weighted(y.double(), 1)
    return square_x + square_y - 2 * (mean_x * mean_y).sum(1)


def _weighted(rows: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Replicates of the mean, and of the unbiased estimate of its squared length."""
    w = bootstrap_weights(len(rows), seed)
    sums = w @ rows
    square = (sums.square().sum(1) - w**2 @ rows.square().sum(1)) / (w.sum(1) ** 2 - (w**2).sum(1))
    return sums / w.sum(1, keepdim=True), square
