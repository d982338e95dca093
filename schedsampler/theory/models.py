"""Exact models: data laws whose forward law, score and denoiser have closed forms."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from schedsampler.checks import whole_number

Denoiser = Callable[[Tensor, float, float], Tensor]
"""The estimate of the data from x = a * data + b * noise, as a function of (x, a, b)."""


def probabilities(name: str, values: Any) -> Tensor:
    """Checks that the last axis holds probabilities."""
    p = torch.as_tensor(values, dtype=torch.float64)
    if p.ndim == 0 or not ((p >= 0).all() and ((p.sum(-1) - 1).abs() < 1e-6).all()):
        raise ValueError(f"{name} must be probabilities: none below 0, with a sum of 1. Got {p.tolist()}.")
    return p / p.sum(-1, keepdim=True)


class GaussianMixture:
    """M Gaussians in d dimensions, with `means` (M x d) and diagonal `variances` that broadcast to them."""

    def __init__(self, means: Any, variances: Any, weights: Any = None) -> None:
        self.means = torch.as_tensor(means, dtype=torch.float64)
        if self.means.ndim != 2 or self.means.numel() == 0 or not self.means.isfinite().all():
            raise ValueError("The means must be finite, with one row for each component.")
        self.variances = torch.as_tensor(variances, dtype=torch.float64).expand_as(self.means)
        if not ((self.variances >= 0) & self.variances.isfinite()).all():
            raise ValueError("A variance must be finite and cannot be negative.")
        count = len(self.means)
        self.weights = probabilities("The weights", [1 / count] * count if weights is None else weights)
        if self.weights.shape != (count,):
            raise ValueError(f"Got {self.weights.numel()} weights for {count} components.")

    def forward_law(self, g: float) -> GaussianMixture:
        """The law of Y when the schedule has reached g."""
        a = math.exp(-g)
        return GaussianMixture(a * self.means, a**2 * self.variances + 1 - a**2, self.weights)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        which = torch.multinomial(self.weights, whole_number("count", count), replacement=True, generator=generator)
        noise = torch.randn(count, self.means.shape[1], generator=generator, dtype=torch.float64)
        return self.means[which] + self.variances[which].sqrt() * noise

    def log_density(self, x: Tensor) -> Tensor:
        return self._joint(x, self.means, self.variances).logsumexp(1)

    def denoise(self, x: Tensor, a: float, b: float) -> Tensor:
        """E[data | a * data + b * noise = x], for x of shape N x d."""
        variances = a**2 * self.variances + b**2
        share = self._joint(x, a * self.means, variances).softmax(1)
        gain = a * self.variances / variances
        return share @ (self.means * (1 - a * gain)) + x * (share @ gain)

    def score(self, y: Tensor, g: float) -> Tensor:
        """The gradient of the forward law's log density, by Tweedie's formula."""
        a, variance = math.exp(-g), -math.expm1(-2 * g)
        return (a * self.denoise(y, a, math.sqrt(variance)) - y) / variance

    def _joint(self, x: Tensor, means: Tensor, variances: Tensor) -> Tensor:
        square = x**2 @ (1 / variances).T - 2 * x @ (means / variances).T + (means**2 / variances).sum(1)
        return self.weights.log() - (square + (2 * math.pi * variances).log().sum(1)) / 2

    @classmethod
    def gaussian(cls, mean: Any, variance: Any) -> Self:
        return cls(torch.as_tensor(mean, dtype=torch.float64).reshape(1, -1), variance)

    @classmethod
    def empirical(cls, points: Any) -> Self:
        """The paper's m^N: equal mass on each of N points (N x d)."""
        return cls(points, 0.0)
