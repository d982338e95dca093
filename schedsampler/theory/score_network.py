"""A small score network, fitted by the paper's objective (1)."""

import math

import torch
from torch import Tensor, nn

from schedsampler.checks import positive, whole_number
from schedsampler.theory.models import GaussianMixture


class ScoreNetwork(nn.Module):
    """The score of Y at the times g from `delta` to `horizon`. It learns the departure from the invariant law's."""

    def __init__(self, dimension: int, delta: float, horizon: float, width: int = 64) -> None:
        super().__init__()
        if positive("delta", delta) >= positive("horizon", horizon):
            raise ValueError(f"The early stop delta = {delta} must come before the horizon, {horizon}.")
        self.delta, self.horizon = delta, horizon
        self.layers = nn.Sequential(
            nn.Linear(dimension + 2, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, dimension)
        ).double()

    def forward(self, y: Tensor, g: float) -> Tensor:
        a, b = math.exp(-g), math.sqrt(-math.expm1(-2 * g))
        time = y.new_tensor([a, math.log(b)]).expand(len(y), 2)
        return a / b * self.layers(torch.cat([y, time], 1)) - y

    @torch.no_grad()
    def denoise(self, y: Tensor, a: float, b: float) -> Tensor:
        """The denoiser that this score implies. Below the early stop the score at `delta` stands in."""
        return (y + b**2 * self(y, max(-math.log(a), self.delta))) / a


def _objective(
    network: ScoreNetwork, data: GaussianMixture, times: int, count: int, generator: torch.Generator
) -> Tensor:
    """Objective (1) for X, by stratified sampling in log g. The score of X is sqrt(2) times that of Y."""
    span = math.log(network.horizon / network.delta)
    offsets = (torch.arange(times) + torch.rand(times, generator=generator)) / times
    total = torch.zeros((), dtype=torch.float64)
    for g in (network.delta * torch.exp(span * offsets)).tolist():
        y = data.forward_law(g).sample(count, generator)
        total = total + g * span / times * 2 * (network(y, g) - data.score(y, g)).square().sum(1).mean()
    return total


def fit_score(
    data: GaussianMixture, delta: float = 0.02, horizon: float = 5.0, iterations: int = 500, seed: int = 0
) -> ScoreNetwork:
    """Fit to the exact score of `data`; the paper's case is `GaussianMixture.empirical(points)`."""
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = ScoreNetwork(data.means.shape[1], delta, horizon)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    with torch.enable_grad():
        for iteration in range(whole_number("iterations", iterations)):
            optimiser.param_groups[0]["lr"] = 1e-2 * (1 - iteration / iterations)
            optimiser.zero_grad()
            _objective(network, data, 4, 64, generator).backward()
            optimiser.step()
    return network


@torch.no_grad()
def score_error(network: ScoreNetwork, data: GaussianMixture, seed: int = 1) -> float:
    """The paper's epsilon: the root of objective (1), on fresh draws."""
    return math.sqrt(_objective(network, data, 64, 512, torch.Generator().manual_seed(seed)))
