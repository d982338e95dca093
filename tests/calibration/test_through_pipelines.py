"""Calibration through real pipelines with tiny random weights: packed, video, guided and offloaded."""

import diffusers as d
import pytest
import torch

from schedsampler import OptimalScheduler, calibrate
from schedsampler.calibration.use import UncalibratedRunWarning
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


@pytest.mark.parametrize("form", ["one image each", "a batch each", "an array each", "a list for each prompt"])
def test_two_controlnets_see_their_own_image_for_each_prompt(form):
    single, arguments = tiny.controlnet()
    pipe, _ = tiny.sd(d.StableDiffusionControlNetPipeline, controlnet=[single.controlnet] * 2)
    text = {key: arguments[key].repeat(2, 1, 1) for key in ("prompt_embeds", "negative_prompt_embeds")}
    pictures = torch.cat([tiny.picture(seed) for seed in range(4)]).unflatten(0, (2, 2))  # ControlNet, prompt
    if form == "one image each":
        pictures[:, 1] = pictures[:, 0]
    images = {
        "one image each": list(pictures[:, :1]),
        "a batch each": list(pictures),
        "an array each": list(pictures.movedim(2, -1).numpy()),
        "a list for each prompt": [list(pictures[:, prompt, None]) for prompt in range(2)],
    }[form]
    seen = []
    single.controlnet.controlnet_cond_embedding.register_forward_pre_hook(lambda _, given: seen.extend(given))
    calibrate(pipe, 1, images=3, progress=False, image=images, guidance_scale=1, **text)
    assert torch.equal(torch.stack(seen[:2]), pictures[:, [0, 1, 0]])


def test_the_rows_of_one_control_image_are_not_dealt_out_to_as_many_prompts():
    pipe, arguments = tiny.warmed("flux_controlnet")
    image = tiny.picture()[0].movedim(0, -1).numpy()
    arguments |= {key: torch.cat([arguments[key]] * len(image)) for key in ("prompt_embeds", "pooled_prompt_embeds")}
    alone, listed = (
        calibrate(pipe, 1, images=2, progress=False, **arguments | {"control_image": form}).calibration.checks
        for form in (image, [image])
    )
    assert alone == listed


def test_calibration_travels_inside_a_saved_pipeline():
    pipe, arguments, pipe.scheduler = calibrated("sd_with_text")
    pipe.save_pretrained("saved")
    loaded = d.DiffusionPipeline.from_pretrained("saved")
    assert torch.equal(tiny.call(loaded, arguments, 3), tiny.call(pipe, arguments, 3))
    assert loaded.scheduler.calibration.checks == pipe.scheduler.calibration.checks
