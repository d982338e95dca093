"""Calibration through real pipelines with tiny random weights: packed, video, guided and offloaded."""

import copy
from itertools import count

import diffusers as d
import pytest
import torch
from diffusers.callbacks import IPAdapterScaleCutoffCallback
from diffusers.models.attention_processor import IPAdapterAttnProcessor2_0

from schedsampler import OptimalScheduler, calibrate
from schedsampler.calibration.use import UncalibratedRunWarning
from schedsampler.sampling.generate import using
from schedsampler.sampling.samplers import parse_sampler
from tests import tiny
from tests.helpers import rmse


def calibrated(name, steps=3):
    pipe, arguments = tiny.warmed(name)
    return pipe, arguments, calibrate(pipe, steps, images=4, progress=False, **arguments)


@pytest.mark.filterwarnings("error::schedsampler.calibration.use.UncalibratedRunWarning")
@pytest.mark.parametrize("name", ["dit", "sd_with_text", "controlnet", "sdxl", "sd3", "flux", "wan"])
def test_calibrated_pipeline_is_closer_to_its_converged_run(name):
    pipe, arguments, scheduler = calibrated(name)
    results = []
    for sampler, steps in [
        (parse_sampler("converged", pipe).build(), 40),
        (OptimalScheduler.from_config(scheduler.config), 3),
        (scheduler, 3),
    ]:
        pipe.scheduler = sampler
        results.append(tiny.call(pipe, arguments, steps))
    assert rmse(results[2], results[0]) < rmse(results[1], results[0])


def test_prompts_are_taken_in_turn_with_their_negatives():
    pipe, _ = tiny.sd_with_text()
    seen, encode = [], pipe.encode_prompt
    pipe.encode_prompt = lambda prompt, *args, **kwargs: (
        seen.append((prompt, args[3])) or encode(prompt, *args, **kwargs)
    )
    calibrate(pipe, 2, images=3, prompt=["a", "b"], negative_prompt="x", progress=False)
    assert seen[0] == (["a", "b", "a"], ["x"] * 3)
    with pytest.raises(ValueError, match="needs `prompt`"):
        calibrate(pipe, 2)


def test_offloaded_weights_need_no_special_code():
    pipe, arguments, plain = calibrated("sd")
    pipe.enable_model_cpu_offload(device="cpu")
    offloaded = calibrate(pipe, 3, images=4, progress=False, **arguments)
    assert torch.allclose(offloaded.calibration.tables[3].weights, plain.calibration.tables[3].weights, atol=1e-3)


def test_inpainting_and_img2img_use_the_ordinary_solver():
    _, _, scheduler = calibrated("sd", 5)
    for name, reason in (("sd_inpaint", "inpainting"), ("sd_img2img", "img2img")):
        pipe, arguments = getattr(tiny, name)()
        pipe.scheduler = scheduler
        with pytest.warns(UncalibratedRunWarning, match=reason):
            assert tiny.call(pipe, arguments).isfinite().all()
        with pytest.raises(ValueError, match="from pure noise"):
            calibrate(pipe, 5, progress=False, **arguments)


@pytest.mark.filterwarnings("error::schedsampler.calibration.use.UncalibratedRunWarning")
def test_a_shift_that_depends_on_the_step_count_does_not_matter(monkeypatch):
    """FLUX.2 has one."""
    shifts = iter(range(100))
    monkeypatch.setattr("diffusers.pipelines.flux.pipeline_flux.calculate_shift", lambda *_: next(shifts) / 10)
    pipe, arguments, pipe.scheduler = calibrated("flux")
    assert torch.equal(tiny.call(pipe, arguments, 3), tiny.call(pipe, arguments, 3))
    with pytest.warns(UncalibratedRunWarning, match="shape"):
        tiny.call(pipe, arguments, 3, height=48)


@pytest.mark.filterwarnings("ignore::schedsampler.calibration.use.UncalibratedRunWarning")
def test_a_pipeline_that_chooses_its_own_grid_is_refused(monkeypatch):
    def own_grid(scheduler, steps, device, *_):
        scheduler.set_timesteps(timesteps=torch.linspace(999, 9, steps))
        return scheduler.timesteps, steps

    pipe, arguments = tiny.sd()
    monkeypatch.setattr(f"{type(pipe).__module__}.retrieve_timesteps", own_grid)
    with pytest.raises(ValueError, match="its own timesteps"):
        calibrate(pipe, 3, images=2, progress=False, **arguments)


def test_pag_leaves_the_network_that_it_shares_as_it_was():
    base, arguments = tiny.warmed("sd")
    before = tiny.call(base, arguments)
    pipe = d.StableDiffusionPAGPipeline.from_pipe(base, pag_applied_layers="mid")
    calibrate(pipe, 2, images=2, progress=False, pag_scale=3.0, **arguments)
    assert torch.equal(tiny.call(base, arguments), before)


def test_a_cutoff_callback_leaves_an_ip_adapters_scale_as_it_was():
    pipe, _ = tiny.sd()
    adapter = IPAdapterAttnProcessor2_0(8, 8, scale=0.7)
    pipe.unet.mid_block.attentions[0].transformer_blocks[0].attn1.set_processor(adapter)
    with using(pipe, pipe.scheduler, [torch.Generator()]):
        IPAdapterScaleCutoffCallback(None, 0).callback_fn(pipe, 0, 999, {})
        assert adapter.scale == [0]
    assert adapter.scale == [0.7]


def test_draws_from_the_global_generator_are_shared_by_every_run_and_leave_it_alone():
    """SD3 encodes its control image without the pipeline's generator."""
    pipe, arguments = tiny.warmed("sd3_controlnet")
    state = torch.get_rng_state()
    check = calibrate(pipe, 3, images=4, progress=False, **arguments).calibration.checks[3]
    assert check.calibrated < check.uncalibrated / 2
    assert torch.equal(torch.get_rng_state(), state)


def test_a_late_lack_of_memory_that_moves_the_noise_starts_the_fit_again():
    pipe, arguments = tiny.warmed("flux_fill")
    expected = calibrate(pipe, 2, images=4, batch_size=2, progress=False, **arguments).calibration.checks
    calls = count()

    def fill_up(_, __, given):
        if next(calls) >= 30 and len(given["hidden_states"]) > 2:
            raise torch.OutOfMemoryError

    pipe.transformer.register_forward_pre_hook(fill_up, with_kwargs=True)
    assert calibrate(pipe, 2, images=4, progress=False, **arguments).calibration.checks == expected


def test_a_pipeline_that_copies_its_scheduler_is_refused():
    """LTX-2 steps its sound with a copy."""
    pipe, arguments = tiny.sd()
    pipe.unet.register_forward_pre_hook(lambda *_: copy.deepcopy(pipe.scheduler) and None)
    with pytest.raises(ValueError, match="copies its scheduler"):
        calibrate(pipe, 2, progress=False, **arguments)


def test_a_combined_pipeline_is_refused():
    inner, arguments = tiny.kandinsky()
    pipe = d.KandinskyV22CombinedPipeline(inner.unet, inner.scheduler, inner.movq, *[None] * 6)
    pipe.prior_pipe = lambda **_: (arguments["image_embeds"], arguments["negative_image_embeds"])
    with pytest.raises(ValueError, match="its `decoder_pipe`"):
        calibrate(pipe, 1, images=2, batch_size=1, progress=False, prompt="a", height=8, width=8)


def test_calibration_travels_inside_a_saved_pipeline():
    pipe, arguments, pipe.scheduler = calibrated("sd_with_text")
    pipe.save_pretrained("saved")
    loaded = d.DiffusionPipeline.from_pretrained("saved")
    assert torch.equal(tiny.call(loaded, arguments, 3), tiny.call(pipe, arguments, 3))
    assert loaded.scheduler.calibration.checks == pipe.scheduler.calibration.checks
