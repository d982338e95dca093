"""The grid that can best follow the reference. Choosing it costs no network call."""

import math

import numpy as np
import torch
from torch import Tensor

from schedsampler.calibration.reference import Reference

_PRUDENCE = 0.001
"""The weight of a step's error without any fit. It keeps calls where the few fitting images happened to need none."""

_STILL_NOISE = 0.037
"""A level can be the first of K if the reference is within this times K^(-2/3) of the initial noise there."""

_FIRST_STEP = 0.28
"""The share of the first step's error that counts. The next call corrects more of it than of a later one."""

_CANDOUR = 6.0
"""This over K, at most 3/4, is the share of unpredicted detail that is made up for by telling of less noise."""

_LEAST_NUDGE, _MOST_NUDGE = 0.01, 0.045
"""A smaller shift of log sigma only does harm, and a larger one costs more in RMSE than it gains in detail."""


class Paths:
    """Paths through the reference's levels. Its tables are [p, i, j]: the step from i to j after a call at p.

    p = i marks a first step. A step's error is the residual of a linear fit from the sample and the last two
    estimates. Its cost is that error as it would reach the final image, where each band has grown or shrunk by its
    own factor.
    """

    def __init__(self, reference: Reference) -> None:
        self.grid, self.model = reference.grid, reference.model
        n, gram = len(self.grid) - 1, reference.gram
        targets = [*range(n), 2 * n]
        power = gram.diagonal(dim1=1, dim2=2)[:, targets].clamp(min=1e-30)
        reach = power[:, -1:] / power
        cost, self._unpredicted = torch.full((2, n, n, n + 1), math.inf, dtype=torch.float64)
        a, b = self.model.scales(self.grid)
        for i in range(n):
            known = torch.tensor([[i, n + i, n + p] for p in range(i)] + [[0, n + i, n + i]])
            inner, outer = gram[:, known[:, :, None], known[:, None, :]], gram[:, :, targets][:, known]
            inner = inner + torch.diag_embed(1e-9 * inner.diagonal(dim1=2, dim2=3) + 1e-30)
            left = (power[:, None] - (outer * torch.linalg.solve(inner, outer)).sum(2)).clamp(min=0)
            keep = b / b[i]
            plain = torch.stack([keep, a - keep * a[i], torch.zeros_like(a)])  # a first-order step to every level
            unfitted = power[:, None] + (plain * (inner[:, :1] @ plain - 2 * outer[:, :1])).sum(2)
            self._unpredicted[: i + 1, i] = left.sum(0)
            left[:, i] *= _FIRST_STEP
            cost[: i + 1, i, i + 1 :] = ((left + _PRUDENCE * unfitted) * reach[:, None]).sum(0)[:, i + 1 :]
        total = gram.sum(0)
        self._cost, self._moved = cost.numpy(), (total.diagonal()[:n] - 2 * total[0, :n] + total[0, 0]).numpy()

    def plan(self, steps: int, twin: int | None) -> tuple[list[int], Tensor]:
        """A path and the levels to tell. The call `twin` gets the level next below that of the call before it."""
        if twin is None:
            path = self.cheapest(steps)
            return path, self.told(path)
        path = self.cheapest(steps - 1, spaced=True)
        told, level = self.told(path), path[twin - 1]
        extra = told[twin - 1] * self.grid[level + 1] / self.grid[level]
        return [*path[:twin], level + 1, *path[twin:]], torch.cat([told[:twin], extra[None], told[twin:]])

    def cheapest(self, steps: int, spaced: bool = False) -> list[int]:
        """The levels of the calls and then the final one, by dynamic programming over pairs.

        If they are to be `spaced`, there is a free level between any two calls.
        """
        cost, n = self._cost.copy(), len(self._moved)
        if spaced:
            cost[:, range(n - 1), range(1, n)] = np.inf
        cost[..., n] *= _last_weight(steps)
        best = np.stack([cost[i, i] for i in range(n)])  # [i, j]: the cheapest way to have stepped from i to j
        too_late = self._moved[1:] > (_STILL_NOISE * steps ** (-2 / 3)) ** 2
        best[1:][too_late | self.model.starts_at_pure_noise] = np.inf
        cost[range(n), range(n)] = np.inf
        choices = []
        for step in range(1, steps):
            totals = best[:, :n, None] + cost * (_last_but_one_weight(steps) if step == steps - 2 else 1)
            choices.append(totals.argmin(0))
            best = totals.min(0)
        path = [int(best[:, n].argmin()), n]
        for choice in reversed(choices):
            path.insert(0, int(choice[path[0], path[1]]))
        return path

    def told(self, path: list[int]) -> Tensor:
        """The levels to tell the network.

        A fitted step leaves out the detail that it cannot predict. Told of slightly less noise, the network takes
        more of its input for detail, and puts that much back.
        """
        sigmas, before = self.grid[path[:-1]], [path[0], *path]
        missing = torch.cat([torch.zeros(1), self._unpredicted[before[:-3], path[:-2], path[1:-1]]])
        share = (missing.sqrt() / self.model.scales(sigmas)[1]).clamp(max=0.1)
        nudge = (min(_CANDOUR / len(sigmas), 0.75) * share - _LEAST_NUDGE).clamp(0, _MOST_NUDGE)
        return (sigmas * torch.exp(-nudge)).maximum(sigmas.clamp(max=self.model.sigmas[0]))


def _last_weight(steps: int) -> float:
    """What the last step misses is fine detail, in every image alike.

    With very few calls that is a visible blur, and with many it stands out from the other errors.
    """
    return max(5 / steps, min(steps / 7, 1.5), 1)


def _last_but_one_weight(steps: int) -> float:
    """With few calls this step is long, but the network has no time left to amplify its error."""
    return min(max(steps, 5) / 9, 1)
