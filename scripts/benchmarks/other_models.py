"""The call saving on two other models: a class-conditional flow network that is trained here, and an exact mixture."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from diffusers import (
    DDIMScheduler,
    DiffusionPipeline,
    FlowMatchEulerDiscreteScheduler,
    ImagePipelineOutput,
    UNet2DModel,
)
from diffusers.utils.torch_utils import randn_tensor
from saving import savings
from stock import best

from schedsampler.calibration.saved import calibrated_sampler
from schedsampler.comparison.study import Study
from schedsampler.processes import Team
from schedsampler.progress import progress_bar
from schedsampler.report.tables import show
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import parse_sampler

CLASSES, SIDE, UPDATES, SEEDS = 10, 16, 2000, 256
ERRORS = ("fourier", "spectrum", "rmse")
COUNTS = (5, 8, 12, 20, 30)


class GuidedFlowPipeline(DiffusionPipeline):
    def __init__(self, unet, scheduler):
        self.register_modules(unet=unet, scheduler=scheduler)

    @torch.no_grad()
    def __call__(self, class_labels, generator, num_inference_steps, guidance_scale=2.0, output_type="np"):
        labels = torch.tensor(class_labels + [CLASSES] * len(class_labels))
        x = randn_tensor((len(class_labels), 3, SIDE, SIDE), generator=generator)
        self.scheduler.set_timesteps(num_inference_steps)
        for t in self.scheduler.timesteps:
            conditional, plain = self.unet(torch.cat([x, x]), t, labels).sample.chunk(2)
            x = self.scheduler.step(torch.lerp(plain, conditional, guidance_scale), t, x).prev_sample
        return ImagePipelineOutput((x / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).numpy())


def trained_network(data, folder):
    if not (folder / "diffusion_pytorch_model.safetensors").exists():
        torch.manual_seed(0)
        archive = np.load(data)
        images = torch.from_numpy(archive["images"]).permute(0, 3, 1, 2) / 127.5 - 1
        images, labels = (
            torch.nn.functional.adaptive_avg_pool2d(images, SIDE),
            torch.from_numpy(archive["labels"]).long(),
        )
        blocks = {"down_block_types": ("DownBlock2D",) * 3, "up_block_types": ("UpBlock2D",) * 3}
        sizes = {"block_out_channels": (16, 32, 48), "layers_per_block": 1, "norm_num_groups": 8}
        network = UNet2DModel(SIDE, num_class_embeds=CLASSES + 1, **blocks, **sizes).to(
            memory_format=torch.channels_last
        )
        optimiser = torch.optim.AdamW(network.parameters(), fused=True)
        rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=UPDATES, pct_start=0.05)
        with progress_bar("Training", UPDATES) as advance:
            for _ in range(UPDATES):
                rows, s = torch.randint(len(images), (32,)), torch.rand(32)
                clean, noise = images[rows], torch.randn(32, 3, SIDE, SIDE)
                given = torch.where(torch.rand(32) < 0.15, CLASSES, labels[rows])
                output = network(torch.lerp(clean, noise, s.view(-1, 1, 1, 1)), 1000 * s, given).sample
                optimiser.zero_grad()
                (output - (noise - clean)).square().mean().backward()
                optimiser.step()
                rate.step()
                advance(1)
        network.to(memory_format=torch.contiguous_format).save_pretrained(folder)
    return UNet2DModel.from_pretrained(folder).to(memory_format=torch.channels_last)


def measure(title, pipe, folder, request, rivals, first=SEEDS, seeds=SEEDS):
    """Every rival runs on the `first` scoring seeds. If there are more `seeds`, the three best on each error go on."""
    screen, study = (Study(pipe, folder, n, request, ERRORS[:2], 90, batch_size=64) for n in (first, seeds))
    fitted = calibrated_sampler(pipe, (5, 10), request, Team(), folder / "calibration")
    rivals, theirs = [parse_sampler(name, pipe) for name in rivals], []
    for count in COUNTS:
        finalists = best(screen.run_all(rivals, [count])[0], ERRORS, 3).values() if first < seeds else rivals
        theirs += study.run_all(finalists, [count])[0]
    savings(study.run_all([fitted], (5, 10))[0], theirs, ERRORS, f"Call saving on {title}, {seeds} seeds")
    return fitted


def main(
    data: Annotated[Path, typer.Argument(help="An .npz file of CIFAR-10 'images' and 'labels' to train on.")],
    out: Path = Path("runs/other-models"),
):
    betas = DDIMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False)
    rivals = ["ddim:timestep_spacing=trailing"]
    for kind in ("dpm++", "unipc", "deis"):
        for spacing in ("timestep_spacing=linspace", "timestep_spacing=trailing", "use_karras_sigmas=True"):
            rivals += [f"{kind}:solver_order={order},{spacing}" for order in (2, 3)]
    # Three channels and a spread of 0.3 let the samples be stored as images.
    mixture = exact_pipeline(betas, floor=0.05, spread=0.3, components=32)
    # Its errors come from the one image in a thousand that lands in another mode, so they take many seeds to measure.
    measure("a mixture with a latent-like spectrum", mixture, out / "mixture", Request(), rivals, 1024, 8192)

    pipe = GuidedFlowPipeline(trained_network(data, out / "network"), FlowMatchEulerDiscreteScheduler())
    classes = [str(label) for label in range(CLASSES)]
    rivals = ["flow-euler", "dpm++", "unipc", "unipc:solver_order=3", "unipc:flow_shift=0.5"]
    fitted = measure("the guided flow network", pipe, out / "flow", Request(0, classes), rivals)
    rows = []
    for guidance in (1.0, 4.0):
        request = Request(0, classes, {"guidance_scale": guidance})
        study = Study(pipe, out / f"flow-{guidance}", 64, request, ERRORS[:2], 90, batch_size=64)
        runs, _ = study.run_all([fitted, parse_sampler("optimal", pipe), parse_sampler("unipc", pipe)], (5, 10))
        rows += [[guidance, run.sampler.name, run.calls, *(run.errors[name] for name in ERRORS)] for run in runs]
    show(["guidance", "sampler", "calls", *ERRORS], rows, "Calibrated at guidance 2 and used at another, 64 seeds")


if __name__ == "__main__":
    typer.run(main)
