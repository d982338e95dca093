"""The paper's finite-state model, for any number of states and independent tokens.

Each token jumps at `rate` to a state drawn uniformly. Laws have the shape (states,) or (tokens, states). The score is
s[i, j] = 1 - m(j) / m(i); with two states, the paper's s(i) is s[i, 1 - i].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from scipy.integrate import solve_ivp
from torch import Tensor

from schedsampler.checks import positive, whole_number
from schedsampler.theory.models import probabilities

Score = Callable[[float], Tensor]
"""The score at a forward time."""

_LAST_MOMENT = 1e-9
"""A state that the data never take has an infinite rate of leaving at forward time 0."""


class JumpProcess:
    def __init__(self, data: Any, rate: float = 1.0, horizon: float = 5.0) -> None:
        self.data = probabilities("The data law", data)
        self.rate, self.horizon = positive("rate", rate), positive("horizon", horizon)
        self.states = whole_number("The number of states", self.data.shape[-1], 2)
        self.uniform = torch.full_like(self.data, 1 / self.states)

    def marginal(self, t: float) -> Tensor:
        """m_t, the law of the forward process."""
        return torch.lerp(self.data, self.uniform, -math.expm1(-self.rate * positive("t", t, or_zero=True)))

    def score(self, t: float) -> Tensor:
        m = self.marginal(max(t, _LAST_MOMENT))
        return 1 - m[..., None, :] / m[..., :, None]

    def reverse_jumps(self, score: Tensor) -> tuple[Tensor, Tensor]:
        """The reverse rate in each state, and the kernel. As in the paper, a jump may land where it began."""
        flows = self.rate / self.states * (1 - score)
        if not (flows >= 0).all():
            raise ValueError("A score above 1 would give a negative jump rate.")
        rates = flows.sum(-1)
        return rates, flows / rates[..., None]

    def generator(self, score: Tensor) -> Tensor:
        """The matrix Q of equation (4), d mu / dt = mu Q."""
        rates, kernel = self.reverse_jumps(score)
        return rates[..., None] * kernel - torch.diag_embed(rates)

    def reverse_law(self, law: Any, start: float = 0.0, end: float | None = None, score: Score | None = None) -> Tensor:
        """Solve equation (4) between two backward times, by default to the end and with the exact score."""
        law, score = probabilities("The starting law", law).expand_as(self.data), score or self.score

        def change(t: float, flat: Any) -> Any:
            mu = torch.tensor(flat).view_as(law)
            return (mu[..., None, :] @ self.generator(score(max(self.horizon - t, 0)))).flatten().numpy()

        span = start, self.horizon if end is None else end
        solution = solve_ivp(change, span, law.flatten().numpy(), method="LSODA", rtol=1e-10, atol=1e-12)
        return torch.tensor(solution.y[:, -1]).view_as(law).clamp(min=0)

    def sample(
        self, count: int, generator: torch.Generator, start: Any = None, score: Score | None = None, steps: int = 200
    ) -> Tensor:
        """States of shape (count,) or (count, tokens), by simulating each jump. The start is uniform by default.

        Rates are held at their mid-point values over each of `steps` intervals, which shorten towards the end.
        """
        law = self.uniform if start is None else probabilities("The starting law", start).expand_as(self.data)
        law, score = law.reshape(-1, self.states), score or self.score
        state = torch.multinomial(law, whole_number("count", count), True, generator=generator).T.flatten()
        token = torch.arange(len(law)).repeat(count)
        times = (self.horizon * torch.linspace(1, 0, whole_number("steps", steps) + 1).double() ** 3).tolist()
        for early, late in pairwise(times):
            rates, kernel = self.reverse_jumps(score((early + late) / 2).view(-1, self.states, self.states))
            moving, left = torch.arange(len(state)), torch.full(state.shape, early - late, dtype=torch.float64)
            while len(moving):
                left = (
                    left
                    - torch.empty_like(left).exponential_(generator=generator) / rates[token[moving], state[moving]]
                )
                moving, left = moving[left > 0], left[left > 0]
                state[moving] = torch.multinomial(kernel[token[moving], state[moving]], 1, generator=generator)[:, 0]
        return state.view(count, *self.data.shape[:-1])

    def kolmogorov(self, functional: Callable[[Tensor], Any], t: float, law: Any, score: Score | None = None) -> float:
        """U(t, m) = G(the law at the end, from the law m at backward time t), which solves equation (5)."""
        return float(functional(self.reverse_law(law, t, score=score)))

    def score_error(self, score: Score, points: int = 2000) -> float:
        """The epsilon of equation (3)."""
        times = [(k + 0.5) * self.horizon / points for k in range(points)]
        total = sum(float(((self.score(t) - score(t)).square().sum(-1) * self.marginal(t)).sum()) for t in times)
        return math.sqrt(total * self.horizon / points)


@dataclass(frozen=True)
class JumpErrors:
    """Signed terms that add up to G(true law) - G(output), of the orders N^(-1/2), epsilon T, exp(-rate T)."""

    statistical: float
    score_matching: float
    finite_time: float


def error_terms(functional: Callable[[Tensor], Any], truth: Any, process: JumpProcess, score: Score) -> JumpErrors:
    """For a `process` built on an empirical law, and reversed from the uniform law with an approximate `score`."""
    empirical = float(functional(process.data))
    from_forward = process.kolmogorov(functional, 0, process.marginal(process.horizon), score)
    from_uniform = process.kolmogorov(functional, 0, process.uniform, score)
    true = float(functional(probabilities("The true law", truth)))
    return JumpErrors(true - empirical, empirical - from_forward, from_forward - from_uniform)
