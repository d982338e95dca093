"""The noise levels that a model was trained on, and the timesteps that name them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from schedsampler.checks import one_of, positive
from schedsampler.schedules import g_of, interpolate

PURE_NOISE = 4096.0
"""The sigma that stands for infinity where a finite number is needed; diffusers uses the same."""


class Levels(ABC):
    """`sigmas` ascends over the training timesteps. `scale` multiplies the sigmas that a schedule asks for."""

    sigmas: Tensor
    scale: float = 1.0

    @abstractmethod
    def scales(self, sigma: Tensor) -> tuple[Tensor, Tensor]:
        """The amplitudes (a, b) of data and noise."""

    @abstractmethod
    def timestep(self, sigma: Tensor) -> Tensor:
        """What the network is told at this level."""

    @abstractmethod
    def sigma(self, timestep: Tensor) -> Tensor:
        """The level of a timestep, in its dtype and on its device."""

    def pairs(self, grid: Tensor) -> list[tuple[float, float]]:
        """(a, b) at each level as plain numbers, which a step can use on any device."""
        return list(zip(*(scale.tolist() for scale in self.scales(grid)), strict=True))

    def stretch(self, sigmas: Tensor) -> Tensor:
        """The model's last word on a grid of calls that follows its own spacing."""
        return sigmas

    @property
    def g(self) -> Tensor:
        return g_of(self.sigmas.nan_to_num(posinf=max(PURE_NOISE, 2 * float(self.sigmas[-2]))))

    @property
    def starts_at_pure_noise(self) -> bool:
        return bool(self.sigmas[-1].isinf())


class DiffusionLevels(Levels):
    """Variance preserving, a^2 + b^2 = 1. Between timesteps arctan sigma is linear, which also covers zero SNR."""

    def __init__(self, alphas_cumprod: Tensor) -> None:
        self.sigmas = (1 / alphas_cumprod - 1).sqrt()
        self._angles = self.sigmas.atan()
        self._timesteps = torch.arange(len(alphas_cumprod), dtype=torch.float64)

    def scales(self, sigma: Tensor) -> tuple[Tensor, Tensor]:
        return (1 + sigma**2).rsqrt(), (1 + sigma**-2).rsqrt()

    def timestep(self, sigma: Tensor) -> Tensor:
        return interpolate(sigma.atan(), self._angles, self._timesteps)

    def sigma(self, timestep: Tensor) -> Tensor:
        a, b = (x.to(timestep) for x in self.scales(self.sigmas))
        knots = self._timesteps.to(timestep)
        # The ratio of interpolated amplitudes keeps its precision in float32, where tan near a right angle does not.
        return interpolate(timestep, knots, b) / interpolate(timestep, knots, a)


class FlowLevels(Levels):
    """Flow matching, a = 1 - s and b = s. A shift multiplies sigma; `terminal` pins the flow time of the last call."""

    def __init__(self, train_steps: int, shift: float = 1.0, terminal: float | None = None) -> None:
        self.train_steps, self.shift, self.terminal = train_steps, positive("shift", shift), terminal
        self.sigmas = self.shift * self.sigma(torch.arange(1, train_steps + 1, dtype=torch.float64))
        # A shift exists to move the flow ramp's calls to high noise. Chosen on exact mixtures: the schedules, which
        # stop much lower than that ramp, want a part of it even when the model has none, and not all of a large one.
        self.scale = 1.7 * self.shift**0.35

    def scales(self, sigma: Tensor) -> tuple[Tensor, Tensor]:
        return 1 / (1 + sigma), 1 / (1 + 1 / sigma)

    def timestep(self, sigma: Tensor) -> Tensor:
        return self.train_steps * self.scales(sigma)[1]

    def sigma(self, timestep: Tensor) -> Tensor:
        return timestep / (self.train_steps - timestep)

    def stretch(self, sigmas: Tensor) -> Tensor:
        if not self.terminal or len(sigmas) == 1:
            return sigmas
        a = self.scales(sigmas)[0]
        return a[-1] / (a * (1 - self.terminal)) - 1


def betas_of(name: str, start: float, end: float, count: int) -> Tensor:
    """Every beta schedule of diffusers."""
    ramp = torch.linspace(0, 1, count, dtype=torch.float64)
    t = torch.linspace(0, 1, count + 1, dtype=torch.float64)

    def reaching(alphas_cumprod: Tensor) -> Tensor:
        return (1 - alphas_cumprod[1:] / alphas_cumprod[:-1]).clamp(max=0.999)

    def laplace_log_snr() -> Tensor:
        return torch.where(t > 0.5, 0.5, -0.5) * torch.log(1 - 2 * (0.5 - t).abs() + 1e-6)

    formulas = {
        "linear": lambda: start + (end - start) * ramp,
        "scaled_linear": lambda: (start**0.5 + (end**0.5 - start**0.5) * ramp) ** 2,
        "sigmoid": lambda: start + (end - start) * torch.sigmoid(12 * ramp - 6),
        "squaredcos_cap_v2": lambda: reaching(torch.cos((t + 0.008) / 1.008 * math.pi / 2) ** 2),
        "exp": lambda: reaching(torch.exp(-12 * t)),
        "laplace": lambda: reaching(torch.sigmoid(laplace_log_snr()).sqrt()),
    }
    return formulas[one_of("beta_schedule", name, formulas)]()


def alphas_cumprod_of(betas: Tensor | Sequence[float], snr_shift: float = 1.0, zero_snr: bool = False) -> Tensor:
    """a^2 at each timestep. `snr_shift` divides the SNR; `zero_snr` rescales a to end at 0 (arXiv 2305.08891)."""
    betas = torch.as_tensor(betas, dtype=torch.float64)
    if betas.ndim != 1 or len(betas) < 2 or not ((betas > 0).all() and (betas[:-1] < 1).all() and betas[-1] <= 1):
        raise ValueError("The betas (beta_start, beta_end or trained_betas) must be two or more numbers in (0, 1).")
    squared = (1 - betas).cumprod(0)
    squared = squared / (snr_shift + (1 - snr_shift) * squared)
    if not zero_snr:
        return squared
    a = squared.sqrt()
    return ((a - a[-1]) * a[0] / (a[0] - a[-1])) ** 2
