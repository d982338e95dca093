"""The grid that can best follow the reference. Choosing it costs no network call."""

import math

import numpy as np
import torch
from torch import Tensor

from schedsampler.calibration.reference import Reference

_DETAIL = 0.1
"""Each band's error is weighted by its power to minus this, since fine detail counts for more than its size."""

_PRUDENCE = 0.001
"""The weight of a step's error without any fit. It keeps calls where the few fitting images happened to need none."""

_STILL_NOISE = 0.05
"""A level can be the first of K if the reference has moved no further from the initial noise than this over K."""

_FIRST_STEP = 0.4
"""The share of the first step's error that counts. The next call corrects more of it than of a later one."""

_CANDOUR = 4.0
"""This over K, at most 1/2, is the share of unpredicted detail that is made up for by telling of less noise."""


def _step_costs(reference: Reference) -> tuple[np.ndarray, np.ndarray]:
    """[p, i, j] for the step from level i to level j after a call at p; p = i marks a first step.

    A step's error is the residual of a linear fit from the sample and the last two estimates. Its cost is that
    error as it would reach the final image, where each band has grown or shrunk by its own factor.
    """
    n, gram = len(reference.grid) - 1, reference.gram
    targets = [*range(n), 2 * n]
    power = gram.diagonal(dim1=1, dim2=2)[:, targets].clamp(min=1e-30)
    reach = power[:, -1:] / power * (power[:, -1:] / reference.sizes[:, None]) ** -_DETAIL
    cost, unpredicted = torch.zeros(2, n, n, n + 1, dtype=torch.float64)
    a, b = reference.model.scales(reference.grid)
    for i in range(n):
        known = torch.tensor([[i, n + i, n + p] for p in range(i)] + [[0, n + i, n + i]])
        inner, outer = gram[:, known[:, :, None], known[:, None, :]], gram[:, :, targets][:, known]
        inner = inner + torch.diag_embed(1e-9 * inner.diagonal(dim1=2, dim2=3) + 1e-30)
        left = (power[:, None] - (outer * torch.linalg.solve(inner, outer)).sum(2)).clamp(min=0)
        keep = b / b[i]
        plain = torch.stack([keep, a - keep * a[i], torch.zeros_like(a)])  # the first-order step's weights
        unfitted = power[:, None] + (plain * (inner[:, :1] @ plain - 2 * outer[:, :1])).sum(2)
        unpredicted[: i + 1, i] = left.sum(0)
        left[:, i] *= _FIRST_STEP
        cost[: i + 1, i] = ((left + _PRUDENCE * unfitted) * reach[:, None]).sum(0)
    for i in range(n):
        cost[:, i, : i + 1] = math.inf
        cost[i + 1 :, i] = math.inf
    return cost.numpy(), unpredicted.numpy()


def choose_path(reference: Reference, steps: int) -> tuple[list[int], Tensor]:
    """The cheapest path through the levels, by dynamic programming over pairs, and what to tell the network."""
    cost, unpredicted = _step_costs(reference)
    n, total = len(reference.grid) - 1, reference.gram.sum(0)
    moved = (total.diagonal()[:n] - 2 * total[0, :n] + total[0, 0]).numpy()
    best = np.stack([cost[i, i] for i in range(n)])  # [i, j]: the cheapest way to have stepped from i to j
    best[1:][(moved[1:] > (_STILL_NOISE / steps) ** 2) | reference.model.starts_at_pure_noise] = np.inf
    later = cost + np.where(np.eye(n, dtype=bool), np.inf, 0)[..., None]
    choices = []
    for _ in range(steps - 1):
        totals = best[:, :n, None] + later
        choices.append(totals.argmin(0))
        best = totals.min(0)
    path = [int(best[:, n].argmin()), n]
    for choice in reversed(choices):
        path.insert(0, int(choice[path[0], path[1]]))
    return path, _told(reference, path, unpredicted)


def _told(reference: Reference, path: list[int], unpredicted: np.ndarray) -> Tensor:
    """The levels to tell the network.

    A fitted step leaves out the detail that it cannot predict. Told of slightly less noise, the network takes
    more of its input for detail, and puts that much back.
    """
    sigmas = reference.grid[path[:-1]]
    missing = [0.0] + [unpredicted[path[max(k - 1, 0)], path[k], path[k + 1]] for k in range(len(path) - 2)]
    share = (torch.tensor(missing).sqrt() / reference.model.scales(sigmas)[1]).clamp(max=0.1)
    return (sigmas * torch.exp(-min(_CANDOUR / len(sigmas), 0.5) * share)).maximum(
        sigmas.clamp(max=reference.model.sigmas[0])
    )
