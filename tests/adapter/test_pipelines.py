"""The scheduler in real pipelines, with tiny random weights."""

import copy
import subprocess
import sys

import diffusers as d
import pytest
import torch
from diffusers.pipelines.pipeline_loading_utils import _get_custom_components_and_folders

from schedsampler import OptimalScheduler
from tests import tiny
from tests.helpers import SD, rmse

DIFFUSION = ["ddpm", "ddpm_learned_variance", "ddim", "ldm", "dit", "sd", "sd_img2img", "sd_inpaint", "controlnet"]
DIFFUSION += ["sdxl", "pixart", "deepfloyd", "kandinsky", "latte"]
FLOW = ["sd3", "sd3_dynamic", "flux", "flux_img2img", "qwen_image", "sana", "wan", "wan_video2video"]


def swap(pipe, **options):
    pipe.scheduler = OptimalScheduler.from_config(pipe.scheduler.config, **options)
    return pipe


class TrailingDDIM(d.DDIMScheduler):
    """Stock DDIM, with the two things that only DDPM does for pipelines."""

    def step(self, model_output, timestep, sample, eta=0.0, generator=None, return_dict=True, **_):
        return super().step(model_output[:, : sample.shape[1]], timestep, sample, 0.0, True, return_dict=return_dict)


class RampEuler(d.FlowMatchEulerDiscreteScheduler):
    """Stock flow Euler on the ramp that Flux passes."""

    def set_timesteps(self, num_inference_steps=None, device=None, sigmas=None, mu=None):
        steps = num_inference_steps or len(sigmas)
        super().set_timesteps(device=device, sigmas=torch.linspace(1, 1 / steps, steps).tolist(), mu=mu)


@pytest.mark.parametrize("name", DIFFUSION + FLOW)
def test_first_order_on_the_native_grid_gives_the_stock_result(name):
    pipe, arguments = getattr(tiny, name)()
    if name == "deepfloyd":  # its first call has sigma 20,000, where float32 betas and float64 ones part ways
        pipe.scheduler = d.DDPMScheduler.from_config(pipe.scheduler.config, beta_schedule="linear")
    ours = tiny.call(swap(pipe, schedule="native", solver="first"), arguments)
    config = pipe.scheduler.config
    if name in FLOW:
        pipe.scheduler = RampEuler.from_config(config)
    else:
        pipe.scheduler = TrailingDDIM.from_config(config, timestep_spacing="trailing")
        pipe.scheduler.register_to_config(variance_type=config.variance_type)
    stock = tiny.call(pipe, arguments)
    assert stock.std() > 1e-3
    assert rmse(ours, stock) < 2e-3 * stock.std()


@pytest.mark.parametrize("name", DIFFUSION + FLOW)
def test_default_runs_and_repeats(name):
    pipe, arguments = getattr(tiny, name)()
    first = tiny.call(swap(pipe), arguments)
    assert first.isfinite().all()
    assert len(pipe.scheduler.timesteps) == 5
    pipe.scheduler = copy.deepcopy(pipe.scheduler)
    assert torch.equal(tiny.call(pipe, arguments), first)


def test_sdxl_hands_over_to_its_refiner_mid_grid():
    base, arguments = tiny.sdxl()
    refiner = d.StableDiffusionXLImg2ImgPipeline(**swap(base, solver="first").components, add_watermarker=False)
    whole = tiny.call(base, arguments, 8)
    part = tiny.call(base, arguments, 8, denoising_end=0.6)
    assert torch.allclose(tiny.call(refiner, arguments, 8, image=part, denoising_start=0.6), whole, atol=1e-4)

    refiner.scheduler = swap(base, solver="third").scheduler
    part = tiny.call(base, arguments, 8, denoising_end=0.6)
    shared = tiny.call(refiner, arguments, 8, image=part, denoising_start=0.6)
    assert torch.equal(tiny.call(swap(refiner), arguments, 8, image=part, denoising_start=0.6), shared)


def test_pixart_reads_the_denoised_estimate_at_one_step():
    pipe, arguments = tiny.pixart()
    ours = tiny.call(swap(pipe), arguments, 1, timesteps=[400])
    pipe.scheduler = d.DDPMScheduler(clip_sample=False)
    assert torch.allclose(ours, tiny.call(pipe, arguments, 1, timesteps=[400]), atol=1e-4)


def test_img2img_takes_its_share_of_the_grid():
    pipe, arguments = tiny.sd_img2img()
    seen = []
    pipe.unet.register_forward_pre_hook(lambda _, inputs: seen.append(float(inputs[1])))
    tiny.call(swap(pipe), arguments, 100, strength=0.1)
    assert seen == pipe.scheduler.timesteps[90:].tolist()


def test_flux_keeps_its_own_sigmas_with_ours_and_after_going_back():
    pipe, arguments = tiny.flux()
    stock = [tiny.call(pipe, arguments, 4), tiny.call(pipe, arguments, 28, sigmas=[1, 0.9, 0.6, 0.2])]
    ours = tiny.call(swap(pipe, solver="first"), arguments, 28, sigmas=[1, 0.9, 0.6, 0.2])
    assert torch.allclose(ours, stock[1], atol=1e-5)
    pipe.scheduler = d.FlowMatchEulerDiscreteScheduler.from_config(pipe.scheduler.config)
    assert torch.equal(tiny.call(pipe, arguments, 4), stock[0])


def test_stochasticity_survives_the_default_eta():
    pipe, arguments = tiny.sd()
    plain = tiny.call(swap(pipe), arguments)
    noisy = tiny.call(swap(pipe, stochasticity=1.0), arguments)
    assert rmse(noisy, plain) > 0.1
    assert torch.equal(tiny.call(swap(pipe, stochasticity=0.0), arguments, eta=1.0), noisy)


def test_stable_diffusion_may_rewrite_the_config():
    rewritten, arguments = tiny.sd(scheduler=OptimalScheduler.from_config(d.DDIMScheduler(**SD).config))
    assert not rewritten.scheduler.config.clip_sample
    assert tiny.call(rewritten, arguments).abs().max() > 1


def test_learned_time_embedding_gets_whole_timesteps():
    pipe, arguments = tiny.ddpm(time_embedding_type="learned", num_train_timesteps=1000)
    assert tiny.call(swap(pipe, integer_timesteps=True), arguments).isfinite().all()
    pipe.scheduler.set_timesteps(1000)
    assert pipe.scheduler.timesteps.tolist() == list(range(999, -1, -1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_pipeline_stays_close(dtype):
    pipe, arguments = tiny.sd()
    latents = tiny.embeds(1, 4, 8, 8)
    full = tiny.call(swap(pipe), arguments, latents=latents, guidance_scale=1.0)
    half = tiny.call(pipe.to(dtype=dtype), arguments, latents=latents.to(dtype), guidance_scale=1.0)
    assert half.dtype == dtype
    assert rmse(half, full) < 0.03 * full.std()


def test_saved_pipeline_reloads_in_a_new_process():
    pipe, _ = tiny.ddpm()
    swap(pipe, schedule="cosine").save_pretrained("saved")
    code = "import schedsampler, diffusers; print(diffusers.DiffusionPipeline.from_pretrained('saved').scheduler)"
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert printed.startswith("OptimalScheduler")
    assert '"schedule": "cosine"' in printed


def test_one_line_file_satisfies_the_hub_loader(tmp_path, monkeypatch):
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    pipe, _ = tiny.ddpm()
    swap(pipe).save_pretrained("saved")
    (tmp_path / "saved/scheduler/schedsampler.py").write_text("from schedsampler import OptimalScheduler\n")
    index = d.DiffusionPipeline.load_config("saved")
    assert _get_custom_components_and_folders("", index, ["scheduler/schedsampler.py"])[0] == {
        "scheduler": "schedsampler"
    }
    assert type(d.DiffusionPipeline.from_pretrained("saved", trust_remote_code=True).scheduler) is OptimalScheduler
