"""The built-in model: a Gaussian mixture of small images, whose "network" is its exact denoiser."""

from typing import Any

import torch
from diffusers import DDPMScheduler, ModelMixin
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.unets.unet_2d import UNet2DOutput
from torch import Tensor

from schedsampler.adapter.config import levels_of
from schedsampler.calibration.bands import dct_matrix
from schedsampler.sampling.unconditional import UnconditionalPipeline
from schedsampler.scheduler import OptimalScheduler
from schedsampler.solvers.step import PREDICTIONS
from schedsampler.theory.models import GaussianMixture


class MixtureNetwork(ModelMixin, ConfigMixin):
    """The exact output of a network for a mixture whose cosine coefficients have variance 1 / f^`slope` + `floor`.

    Half of the variance lies between the components. `spread` is the data's root mean square. A `guidance` scale
    other than 1 steers towards the first two components, as classifier-free guidance would.
    """

    @register_to_config
    def __init__(
        self,
        scheduler_config: dict[str, Any],
        sample_size: int = 16,
        in_channels: int = 3,
        components: int = 8,
        slope: float = 2.0,
        floor: float = 0.0,
        spread: float = 0.35,
        guidance: float = 1.0,
    ) -> None:
        super().__init__()
        f = torch.arange(sample_size, dtype=torch.float64)
        variances = ((f[:, None] ** 2 + f**2).clamp(min=1) ** (-slope / 2) + floor).repeat(in_channels, 1).flatten()
        variances *= spread**2 / 2 / variances.mean()
        draws = torch.randn(components, len(variances), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        self.mixture = GaussianMixture(draws * variances.sqrt(), variances)
        self.chosen = GaussianMixture(self.mixture.means[:2], variances)
        self.levels = levels_of(scheduler_config)
        self.register_buffer("identity", self.mixture.means.float())  # gives the model a device and a fingerprint

    def denoise(self, x: Tensor, a: float, b: float) -> Tensor:
        basis = dct_matrix(self.config.sample_size)
        modes = (basis @ x @ basis.T).flatten(1)
        estimate = self.mixture.denoise(modes, a, b)
        if self.config.guidance != 1:
            estimate = torch.lerp(estimate, self.chosen.denoise(modes, a, b), self.config.guidance)
        return basis.T @ estimate.view_as(x) @ basis

    def forward(self, sample: Tensor, timestep: Tensor) -> UNet2DOutput:
        x = sample.cpu().double()
        a, b = map(float, self.levels.scales(self.levels.sigma(torch.as_tensor(timestep).cpu().double())))
        of_sample, of_output = PREDICTIONS[self.config.scheduler_config["prediction_type"]](a, b)
        return UNet2DOutput(((self.denoise(x, a, b) - of_sample * x) / of_output).to(sample))


def exact_pipeline(scheduler: Any = None, **mixture: Any) -> UnconditionalPipeline:
    """A pipeline for the model that `scheduler` describes, by default the usual DDPM betas."""
    scheduler = DDPMScheduler(clip_sample=False) if scheduler is None else scheduler
    config = dict(OptimalScheduler.from_config(scheduler.config).config)
    return UnconditionalPipeline(MixtureNetwork(config, **mixture), scheduler)
