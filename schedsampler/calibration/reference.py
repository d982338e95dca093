"""The converged run on the fitting seeds, which a short run is to follow."""

import math

import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from schedsampler.calibration.bands import Bands, channel_products
from schedsampler.calibration.driving import Driver, Tap
from schedsampler.schedules import sigma_of
from schedsampler.solvers.grid import converged_options
from schedsampler.solvers.levels import Levels

_LEVELS = 90
"""The reference is interpolated to at least this many levels, for a grid to choose from."""

_FINEST = 0.01
"""Noise below this is about one step of 8 bits."""


class Converged(Tap):
    """Equal steps in log sigma, down to the same level however few. 30 of them match 48 on Karras spacing."""

    def own_grid(self, model: Levels, steps: int) -> Tensor:
        horizon = min(self.config.horizon or converged_options(model)["horizon"], float(model.g[-1]))
        high, low = model.scale * float(sigma_of(horizon)), max(model.scale * _FINEST, float(model.sigmas[0]))
        grid = torch.logspace(math.log10(high), math.log10(low), steps, dtype=torch.float64)
        if model.starts_at_pure_noise:
            grid[0] = math.inf
        return torch.cat([grid, grid.new_zeros(1)])


class Reference:
    """`grid` holds the n levels that a short run may call at, then 0.

    `gram` holds mean products of the n samples, the n estimates and the final image. It has a matrix for each channel
    and band that is not empty.
    """

    def __init__(self, driver: Driver, tap: Tap, calls: int, images: int, limit: float) -> None:
        runs = driver.record(tap, calls, range(images), whole=True)
        self.model, self.images = tap.levels, images
        finals = torch.stack([run[-1].clamp_(-limit, limit) for run in runs])
        products = driver.team.total(channel_products(finals))
        if not products.isfinite().all():
            raise FloatingPointError("The model gave values that are not finite. Half precision can cause this.")
        self.colours = torch.linalg.eigh(products).eigenvectors.T.float()
        self.bands = bands = Bands(self.colours, *finals.shape[-2:])
        self._samples, gram = {}, torch.zeros(())
        for image in driver.team.share(range(images)):
            with torch.autocast("cpu", enabled=False):
                modes = bands.forward(runs.pop(0))
            gram = gram + bands.gram(modes[:, None])[0]
            self._samples[image] = torch.cat([modes[:calls], modes[-1:]])
        self.grid, self._blend = _refined(tap.grid)
        blend = torch.block_diag(self._blend[:-1, :-1], self._blend)
        sizes = torch.bincount(bands.index.flatten(), minlength=gram.shape[1]).repeat(len(gram))
        self.gram = blend @ driver.team.total(gram).flatten(0, 1)[sizes > 0] @ blend.T / (images * finals[0].numel())

    def sample(self, image: int, level: int) -> Tensor:
        """The modes of one of this process's images. The last level is the final image."""
        return torch.tensordot(self._blend[level].float(), self._samples[image], 1)


def _refined(grid: Tensor) -> tuple[Tensor, Tensor]:
    """A grid with more levels, and the matrix that interpolates to them. Pure noise and 0 stay as they are."""
    first = int(grid[0].isinf())
    known = -grid[first:-1].log()
    wanted = torch.linspace(known[0], known[-1], max(_LEVELS, len(known)), dtype=torch.float64)
    blend = torch.from_numpy(CubicSpline(known, torch.eye(len(known)))(wanted))
    return torch.cat([grid[:first], (-wanted).exp(), grid[-1:]]), torch.block_diag(
        torch.eye(first), blend, torch.eye(1)
    )
