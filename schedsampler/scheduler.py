"""`OptimalScheduler`: the schedules and solvers behind diffusers' scheduler interface."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.configuration_utils import register_to_config
from diffusers.schedulers.scheduling_utils import KarrasDiffusionSchedulers, SchedulerMixin
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from schedsampler.adapter import custom
from schedsampler.adapter.config import (
    FLOW,
    bounds_of,
    is_pixel_model,
    levels_of,
    signature_of,
    wants_pixel_corrections,
)
from schedsampler.adapter.cursor import Cursor
from schedsampler.adapter.stored import CALIBRATED_KEY, Stored
from schedsampler.calibration.step import CalibratedSolver
from schedsampler.calibration.store import Calibration
from schedsampler.calibration.use import Calibrated
from schedsampler.checks import one_of, positive, whole_number
from schedsampler.schedules import Schedule, interpolate
from schedsampler.solvers.grid import build_grid
from schedsampler.solvers.levels import PURE_NOISE, Levels
from schedsampler.solvers.pixels import CorrectedSolver
from schedsampler.solvers.step import PREDICTIONS, Solver, denoise
from schedsampler.solvers.tables import HISTORY, SOLVERS, build_table

MAX_STEPS = 10_000


@dataclass
class OptimalSchedulerOutput(BaseOutput):
    prev_sample: Tensor
    pred_original_sample: Tensor


class OptimalScheduler(Stored, SchedulerMixin):
    """A drop-in scheduler for variance-preserving and flow models.

        pipe.scheduler = OptimalScheduler.from_config(pipe.scheduler.config)

    Args:
        schedule: The name of a registered schedule; `schedsampler plugins` lists them.
        schedule_options: Keywords for that schedule.
        horizon: The paper's T', at most the model's own. By default it is chosen from the step count.
        solver: "first", "second" or "third" order, or "paper" for the paper's scheme to the letter.
        stochasticity: The paper's alpha: 0 is deterministic, 1 is the usual reverse SDE.
        integer_timesteps: Call the network at whole timesteps only, as a learned time embedding needs.
        pixel_corrections: Let a pixel model's run leave the exact solution, for less tint and grain.

    The other arguments describe the model, and mean what they mean in diffusers.
    """

    # A saved pipeline records this module and reloads only if it has been imported. Naming the package makes
    # `import schedsampler` enough, although the package itself loads this file lazily.
    __module__ = "schedsampler"
    _compatibles = [kind.name for kind in KarrasDiffusionSchedulers] + ["FlowMatchEulerDiscreteScheduler"]
    order = 1
    init_noise_sigma = 1.0

    @register_to_config
    def __init__(
        self,
        num_train_timesteps: int = 1000,
        beta_start: float = 0.0001,
        beta_end: float = 0.02,
        beta_schedule: str = "linear",
        trained_betas: Sequence[float] | None = None,
        rescale_betas_zero_snr: bool = False,
        snr_shift_scale: float = 1.0,
        prediction_type: str = "epsilon",
        variance_type: str | None = None,
        clip_sample: bool = False,
        clip_sample_range: float = 1.0,
        thresholding: bool = False,
        dynamic_thresholding_ratio: float = 0.995,
        sample_max_value: float = 1.0,
        shift: float = 1.0,
        use_dynamic_shifting: bool = False,
        time_shift_type: str = "exponential",
        shift_terminal: float | None = None,
        schedule: str = "optimal",
        schedule_options: Mapping[str, Any] | None = None,
        horizon: float | None = None,
        solver: str = "third",
        stochasticity: float = 0.0,
        integer_timesteps: bool = False,
        pixel_corrections: bool = True,
    ) -> None:
        one_of("solver", solver, SOLVERS)
        positive("stochasticity", stochasticity, or_zero=True)
        if not isinstance(pixel_corrections, bool):
            raise ValueError(f"pixel_corrections must be True or False, not {pixel_corrections!r}.")
        if horizon is not None:
            positive("horizon", horizon)
        Schedule(schedule, schedule_options)
        self._complete_config()
        self.num_inference_steps: int | None = None
        self._cursor = Cursor()
        self._calibrated = Calibrated(None)
        self._solver: CalibratedSolver | None = None
        self._renoised = self.corrects_pixels = False
        self._estimates: deque[Tensor] = deque(maxlen=HISTORY)
        self.levels = levels_of(self.config)
        self._lay(self.levels, torch.cat([self.levels.sigmas.flip(0), torch.zeros(1)]))

    @property
    def calibration(self) -> Calibration | None:
        """What `calibrate` fitted. It is not part of the config, so `from_config` gives an uncalibrated scheduler."""
        return self._calibrated.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        if calibration and calibration.signature != signature_of(self.config):
            raise ValueError(
                f"This calibration was made for a different noise schedule: {calibration.signature}, where this "
                f"scheduler has {signature_of(self.config)}. Calibrate again."
            )
        self._calibrated = Calibrated(calibration)
        self.register_to_config(**{CALIBRATED_KEY: calibration is not None})

    @property
    def step_index(self) -> int | None:
        return self._cursor.index

    @property
    def begin_index(self) -> int | None:
        return self._cursor.begin

    def set_begin_index(self, begin_index: int = 0) -> None:
        self._cursor.rewind(whole_number("begin_index", begin_index, 0, len(self.timesteps)))

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        sigmas: Sequence[float] | None = None,
        mu: float | None = None,
        timesteps: Sequence[float] | None = None,
    ) -> None:
        """Choose the grid from a step count, or take the caller's `timesteps` or `sigmas`."""
        config = self.config
        if config.prediction_type == FLOW and config.use_dynamic_shifting and mu is None:
            raise ValueError("This model shifts its noise levels with the image size, so `set_timesteps` needs `mu`.")
        model = levels_of(config, mu)
        labels = None if timesteps is None else custom.descending("timesteps", timesteps)
        given = None if sigmas is None else custom.descending("sigmas", sigmas)
        by_rule = False
        if given is not None and (labels is not None or not custom.is_default_ramp(given, model)):
            self._calibrated.select(None)
            grid = custom.grid_from_sigmas(given, model)
            if labels is not None and (config.prediction_type != FLOW or len(labels) != len(grid) - 1):
                raise ValueError("Pass `timesteps` or `sigmas`. Only flow models take both, and then of equal length.")
        elif labels is not None:
            self._calibrated.select(None)
            grid, labels = custom.grid_from_timesteps(labels, model), None
        else:
            steps = num_inference_steps if given is None else len(given)
            steps = whole_number("num_inference_steps", steps, 1, MAX_STEPS)
            table = self._calibrated.select(steps)
            grid = torch.cat([table.told, table.grid[-1:]]) if table else self.own_grid(model, steps)
            by_rule = table is None
        if num_inference_steps not in (None, len(grid) - 1, None if given is None else len(given)):
            raise ValueError(f"num_inference_steps is {num_inference_steps}, but the given grid has {len(grid) - 1}.")
        self._lay(model, custom.rounded(grid, model) if config.integer_timesteps else grid, labels, device)
        self.num_inference_steps = len(self.timesteps)
        self.corrects_pixels = by_rule and wants_pixel_corrections(config)

    def own_grid(self, model: Levels, steps: int) -> Tensor:
        """The grid that the options ask for, calibration aside."""
        schedule = Schedule(self.config.schedule, self.config.schedule_options)
        literal = self.config.solver == "paper"
        return build_grid(schedule, model, steps, self.config.horizon, literal, is_pixel_model(self.config))

    def _lay(
        self, model: Levels, grid: Tensor, labels: Tensor | None = None, device: str | torch.device | None = None
    ) -> None:
        """Put a grid in place. `labels` replaces the timesteps that its levels would have."""
        config = self.config  # read anew: some pipelines rewrite it
        self.levels, self.grid, self._labels, self._bounds = model, grid, labels, bounds_of(config)
        self._scales = model.pairs(grid)
        self._reading = PREDICTIONS[config.prediction_type]
        self._ordinary: dict[tuple[int, float, bool, int], Solver] = {}
        timesteps = model.timestep(grid[:-1]) if labels is None else labels
        timesteps = timesteps.round().long() if config.integer_timesteps else timesteps.float()
        self._cursor.load(timesteps)
        self._estimates.clear()
        self.timesteps = self._own_timesteps = timesteps.to(device)
        if config.prediction_type == FLOW:
            self.sigmas = torch.tensor([b for _, b in self._scales], dtype=torch.float32)
        else:
            self.sigmas = grid.nan_to_num(posinf=PURE_NOISE).float()

    def scale_model_input(self, sample: Tensor, timestep: Tensor | float | None = None) -> Tensor:
        return sample

    def step(
        self,
        model_output: Tensor,
        timestep: Tensor | float,
        sample: Tensor,
        eta: float = 0.0,
        use_clipped_model_output: bool | None = None,
        generator: torch.Generator | list[torch.Generator] | None = None,
        return_dict: bool = True,
    ) -> OptimalSchedulerOutput | tuple[Tensor, Tensor]:
        """Advance one step. An `eta` above 0 replaces `stochasticity`; a clipped estimate is always the one used."""
        if self.num_inference_steps is None:
            raise ValueError("Call `set_timesteps` before `step`.")
        output = _without_variance(model_output, sample)
        index = self._cursor.enter(timestep, self._own_timesteps)
        alpha = eta or self.config.stochasticity
        x = sample if sample.dtype == torch.float64 else sample.float()
        if index == self._cursor.start:
            self._solver, self._renoised = self._calibrated.solver(index, x, alpha, self.levels), False
            self._estimates = deque(maxlen=max(HISTORY, self._solver.table.history if self._solver else 0))
        elif sample.shape != self._estimates[0].shape:
            raise ValueError(f"The sample's shape changed mid-run, from {self._estimates[0].shape} to {sample.shape}.")
        elif self._solver:
            x, output = (self._solver.oriented(index, seen) for seen in (x, output))
            if self._renoised:
                self._calibrated.decline("the pipeline adds noise between steps, as inpainting does")
                self._solver = None

        scales = (self._solver.scales if self._solver else self._scales)[index]
        estimate = denoise(self._reading(*scales), x, output, self._bounds)
        self._estimates.appendleft(estimate)
        # Autocast would round the calibrated step's transforms to half precision.
        castable = self._solver and torch.amp.is_autocast_available(x.device.type)
        with torch.autocast(x.device.type, enabled=False) if castable else nullcontext():
            result = self._advance(index, x, alpha, generator)
        if self._solver:
            result = self._solver.oriented(index + 1, result)
        self._cursor.leave(index)
        if self._cursor.index is None:
            self._estimates.clear()
            if self._bounds and self.config.solver != "paper" and self.grid[-1] == 0:
                result.clamp_(-self._bounds.limit, self._bounds.limit)
        result, estimate = result.to(sample.dtype), estimate.to(sample.dtype)
        return OptimalSchedulerOutput(result, estimate) if return_dict else (result, estimate)

    def _advance(self, index: int, x: Tensor, alpha: float, generator: Any) -> Tensor:
        if self._solver:
            return self._solver.advance(index, x, self._estimates)
        start, config = self._cursor.start, self.config
        corrected, values = self.corrects_pixels and start == 0 and x.ndim == 4, math.prod(x.shape[1:])
        if (solver := self._ordinary.get(key := (start, alpha, corrected, values))) is None:
            positive("eta", alpha, or_zero=True)
            rows = build_table(config.solver, self.grid[start:], self.levels, alpha, is_pixel_model(config))
            epsilon = config.prediction_type == "epsilon"
            solver = CorrectedSolver(rows, self.grid, self.levels, epsilon, values) if corrected else Solver(rows)
            self._ordinary[key] = solver
        noise = _noise(x, generator) if solver.rows[index - start].noise else None
        return solver.advance(index - start, x, self._estimates, noise)

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor | float) -> Tensor:
        """The forward process at any timesteps: one for the batch, or one for each image."""
        self._renoised = True
        self.corrects_pixels &= self._cursor.index is not None  # a run from a noised image has its signal
        dtype = torch.promote_types(original_samples.dtype, torch.float32)
        t = torch.as_tensor(timesteps).flatten().to(dtype)
        if len(t) not in (1, len(original_samples)):
            raise ValueError(f"Got {len(t)} timesteps for a batch of {len(original_samples)}.")
        if self._labels is not None:
            t = interpolate(t, *(x.flip(0).to(t) for x in (self._labels, self.levels.timestep(self.grid[:-1]))))
        shape = (-1, *[1] * (original_samples.ndim - 1))
        a, b = (x.to(original_samples.device).view(shape) for x in self.levels.scales(self.levels.sigma(t)))
        return (a * original_samples + b * noise).to(original_samples.dtype)

    def scale_noise(self, sample: Tensor, timestep: Tensor | float, noise: Tensor) -> Tensor:
        return self.add_noise(sample, noise, timestep)

    def __len__(self) -> int:
        return self.config.num_train_timesteps


def _without_variance(output: Tensor, sample: Tensor) -> Tensor:
    """A network with a learned variance appends it as a second set of channels."""
    if output.shape == sample.shape:
        return output
    if sample.ndim > 1 and output.shape == (sample.shape[0], 2 * sample.shape[1], *sample.shape[2:]):
        return output[:, : sample.shape[1]]
    raise ValueError(f"The model output has shape {tuple(output.shape)}, but the sample has {tuple(sample.shape)}.")


def _noise(like: Tensor, generator: Any) -> Tensor:
    if isinstance(generator, list) and len(generator) not in (1, len(like)):
        raise ValueError(f"Got {len(generator)} generators for a batch of {len(like)}.")
    return randn_tensor(like.shape, generator=generator, device=like.device, dtype=like.dtype)
