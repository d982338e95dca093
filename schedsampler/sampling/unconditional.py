"""A pipeline for unconditional pixel models that works with every scheduler."""

from typing import Any

import torch
from diffusers import DDPMPipeline, ImagePipelineOutput
from diffusers.utils.torch_utils import randn_tensor

from schedsampler.signatures import signature


class UnconditionalPipeline(DDPMPipeline):
    """`DDPMPipeline` with the whole scheduler contract.

    The stock one skips both scaling hooks, which ruins Euler and its kin, and passes a generator to schedulers that
    take none. This one also keeps the sample in float32 under a half-precision network.
    """

    @torch.no_grad()
    def __call__(
        self, batch_size: int = 1, generator: Any = None, num_inference_steps: int = 10, output_type: str = "pil"
    ) -> ImagePipelineOutput:
        unet, scheduler, device = self.unet, self.scheduler, self._execution_device
        size = unet.config.sample_size
        shape = (batch_size, unet.config.in_channels, *((size, size) if isinstance(size, int) else size))
        scheduler.set_timesteps(num_inference_steps, device=device)
        seeded = {"generator": generator} if "generator" in signature(scheduler.step).parameters else {}
        learns_variance = scheduler.config.get("variance_type") in ("learned", "learned_range")
        keeps_variance = learns_variance and "variance_type" in signature(type(scheduler)).parameters
        x = randn_tensor(shape, generator=generator, device=device, dtype=torch.float32)
        x = x * getattr(scheduler, "init_noise_sigma", 1.0)  # flow schedulers have neither hook
        scale = getattr(scheduler, "scale_model_input", lambda x, t: x)
        for t in self.progress_bar(scheduler.timesteps):
            output = unet(scale(x, t).to(unet.dtype), t).sample.float()
            x = scheduler.step(output if keeps_variance else output[:, : shape[1]], t, x, **seeded).prev_sample
        images = (x / 2 + 0.5).clamp(0, 1)
        if output_type != "pt":
            images = images.permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(images=self.numpy_to_pil(images) if output_type == "pil" else images)
