"""Decide whether a calibration applies to a run. Where it does not, say so once and leave it to the ordinary solver."""

import warnings

from torch import Tensor

from schedsampler.calibration.bands import channel_axis
from schedsampler.calibration.gates import BY_FORMAT
from schedsampler.calibration.step import CalibratedSolver, Table
from schedsampler.calibration.store import Calibration
from schedsampler.solvers.levels import Levels


class UncalibratedRunWarning(UserWarning):
    """A calibrated scheduler used its ordinary solver for this run."""


class Calibrated:
    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._table: Table | None = None
        self._solver: CalibratedSolver | None = None
        self._said: set[str] = set()

    def select(self, steps: int | None) -> Table | None:
        """The table for this many steps, if there is one. None stands for a grid of the caller's own."""
        self._table = None
        if (known := self.calibration) is None:
            return None
        if steps is None:
            self.decline("it was given its own timesteps or sigmas")
        elif steps in known.tables:
            self._table = known.tables[steps]
        elif steps not in known.checks:
            self.decline(f"it has {steps} steps, and the calibrated counts are {sorted(known.checks)}")
        return self._table

    def solver(self, start: int, x: Tensor, alpha: float, model: Levels) -> CalibratedSolver | None:
        """For a run that begins at step `start` with the sample x."""
        if self.calibration is None:
            return None
        known, shape = self.calibration.shape, tuple(x.shape[1:])
        if len(shape) == len(known) > 0:
            axis, *_ = axes = _possible_channel_axes(known, shape)
            if all(shape[other] != known[other] for other in axes):
                raise ValueError(f"This calibration is for {known[axis]} channels, but the sample has {shape[axis]}.")
        if self._table is None:
            return None
        if shape != known:
            self.decline(f"its samples have shape {shape}, and the calibrated shape is {known}")
        elif start:
            self.decline("it starts part of the way down, as img2img and refiners do")
        elif alpha:
            self.decline("it is stochastic")
        else:
            ready = self._solver
            if not (ready and ready.table is self._table and (ready.device, ready.dtype) == (x.device, x.dtype)):
                gates = BY_FORMAT[self.calibration.version]
                self._solver = CalibratedSolver(self._table, self.calibration.colours, gates, model, x)
            return self._solver
        return None

    def decline(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            warnings.warn(f"This run uses the ordinary solver, because {reason}.", UncalibratedRunWarning, stacklevel=4)


def _possible_channel_axes(known: tuple[int, ...], shape: tuple[int, ...]) -> list[int]:
    """Some video models put frames before channels, whose count is a multiple of 4 or is 3."""
    if len(known) == 4:
        return [axis for axis in (0, 1) if known[axis] % 4 == 0 or known[axis] == 3] or [0]
    return [channel_axis(known), channel_axis(shape)]
