"""The converged run on the fitting seeds, and the grid that can best follow it. Choosing costs no network call."""

import math

import numpy as np
import torch
from torch import Tensor

from schedsampler.calibration.bands import Bands, channel_products
from schedsampler.calibration.driving import Driver, Tap

_DETAIL = 1.25
"""Each band's error is weighted by its power to minus this over K, at most 1/4. Few calls neglect fine detail first."""

_PRUDENCE = 0.01
"""The weight of a step's error without any fit. It keeps calls where the few fitting images happened to need none."""

_STILL_NOISE = 0.027
"""A level can be the first of K if the reference has moved no further from the initial noise than this over root K."""

_CANDOUR = 4.0
"""This over K, at most 1/2, is the share of unpredicted detail that is made up for by telling of less noise."""


class Reference:
    """`samples[n][i]` holds the modes of this process's n-th image at level i; the last level is the final image."""

    def __init__(self, driver: Driver, tap: Tap, calls: int, images: int, limit: float) -> None:
        runs = driver.record(tap, calls, range(images), whole=True)
        self.model, self.grid, self.calls = tap.levels, tap.grid, calls
        finals = torch.stack([run[-1].clamp_(-limit, limit) for run in runs])
        products = driver.team.total(channel_products(finals))
        if not products.isfinite().all():
            raise FloatingPointError("The model gave values that are not finite. Half precision can cause this.")
        self.colours = torch.linalg.eigh(products).eigenvectors.T.float()
        self.bands = bands = Bands(self.colours, *finals.shape[-2:])
        self.samples, gram = [], torch.zeros(())
        while runs:
            modes = bands.forward(runs.pop(0))
            gram = gram + bands.gram(modes[:, None])[0]
            self.samples.append(torch.cat([modes[:calls], modes[-1:]]))
        sizes = torch.bincount(bands.index.flatten(), minlength=gram.shape[1]).repeat(len(gram))
        # Mean products of the samples, the estimates and the final image, for each channel and band that is not empty.
        self._gram = driver.team.total(gram).flatten(0, 1)[sizes > 0] / (images * finals[0].numel())
        self._sizes = sizes[sizes > 0]

    def _step_costs(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """[p, i, j] for the step from level i to level j after a call at p; p = i marks a first step.

        A step's error is the residual of a linear fit from the sample and the last two estimates. Its cost is that
        error as it would reach the final image, where each band has grown or shrunk by its own factor.
        """
        n, gram = self.calls, self._gram
        targets = [*range(n), 2 * n]
        power = gram.diagonal(dim1=1, dim2=2)[:, targets].clamp(min=1e-30)
        reach = power[:, -1:] / power * (power[:, -1:] / self._sizes[:, None]) ** -min(_DETAIL / steps, 0.25)
        cost, unpredicted = torch.zeros(2, n, n, n + 1, dtype=torch.float64)
        a, b = self.model.scales(self.grid)
        for i in range(n):
            known = torch.tensor([[i, n + i, n + p] for p in range(i)] + [[0, n + i, n + i]])
            inner, outer = gram[:, known[:, :, None], known[:, None, :]], gram[:, :, targets][:, known]
            inner = inner + torch.diag_embed(1e-9 * inner.diagonal(dim1=2, dim2=3) + 1e-30)
            left = (power[:, None] - (outer * torch.linalg.solve(inner, outer)).sum(2)).clamp(min=0)
            keep = b / b[i]
            plain = torch.stack([keep, a - keep * a[i], torch.zeros_like(a)])  # the first-order step's weights
            unfitted = power[:, None] + (plain * (inner[:, :1] @ plain - 2 * outer[:, :1])).sum(2)
            cost[: i + 1, i] = ((left + _PRUDENCE * unfitted) * reach[:, None]).sum(0)
            unpredicted[: i + 1, i] = left.sum(0)
        for i in range(n):
            cost[:, i, : i + 1] = math.inf
            cost[i + 1 :, i] = math.inf
        return cost.numpy(), unpredicted.numpy()

    def choose(self, steps: int) -> tuple[list[int], Tensor]:
        """The cheapest path through the levels, by dynamic programming over pairs, and what to tell the network."""
        cost, unpredicted = self._step_costs(steps)
        n, total = self.calls, self._gram.sum(0)
        moved = (total.diagonal()[:n] - 2 * total[0, :n] + total[0, 0]).numpy()
        best = np.stack([cost[i, i] for i in range(n)])  # [i, j]: the cheapest way to have stepped from i to j
        best[1:][(moved[1:] > _STILL_NOISE**2 / steps) | self.model.starts_at_pure_noise] = np.inf
        later = cost + np.where(np.eye(n, dtype=bool), np.inf, 0)[..., None]
        choices = []
        for _ in range(steps - 1):
            totals = best[:, :n, None] + later
            choices.append(totals.argmin(0))
            best = totals.min(0)
        path = [int(best[:, n].argmin()), n]
        for choice in reversed(choices):
            path.insert(0, int(choice[path[0], path[1]]))
        return path, self._told(path, unpredicted)

    def _told(self, path: list[int], unpredicted: np.ndarray) -> Tensor:
        """The levels to tell the network.

        A fitted step leaves out the detail that it cannot predict. Told of slightly less noise, the network takes
        more of its input for detail, and puts that much back.
        """
        sigmas = self.grid[path[:-1]]
        missing = [0.0] + [unpredicted[path[max(k - 1, 0)], path[k], path[k + 1]] for k in range(len(path) - 2)]
        share = (torch.tensor(missing).sqrt() / self.model.scales(sigmas)[1]).clamp(max=0.1)
        return (sigmas * torch.exp(-min(_CANDOUR / len(sigmas), 0.5) * share)).maximum(
            sigmas.clamp(max=self.model.sigmas[0])
        )
