"""A fitting image sees what the user's own call would show it, however the images are batched."""

import diffusers as d
import pytest
import torch
from diffusers.callbacks import SDCFGCutoffCallback

from schedsampler import OptimalScheduler, calibrate
from schedsampler.calibration.bands import as_planes
from schedsampler.calibration.driving import Driver, Tap
from schedsampler.processes import Team
from schedsampler.sampling.batching import for_images, lists_by_prompt
from schedsampler.sampling.request import FITTING_SEEDS
from tests import tiny
from tests.helpers import rmse

PHOTOS, LARGE = ([tiny.photo(seed, side) for seed in range(4)] for side in (16, 64))
CALLS = {
    "one reference": (tiny.flux2, 1, {"image": LARGE[:1]}),
    "references that both prompts see": (tiny.flux2, 2, {"image": LARGE[:2]}),
    "a control image a prompt": (tiny.controlnet, 2, {"image": PHOTOS[:2]}),
    "one mode": (tiny.sdxl_union, 1, {"control_image": PHOTOS[:1], "control_mode": [1]}),
    "an image a mode": (tiny.sdxl_union, 2, {"control_image": PHOTOS[:2], "control_mode": [1, 3]}),
    "an image that is not repeated": (tiny.t2i_adapter, 1, {}),
    "a list an adapter": (
        lambda: tiny.t2i_adapter(2),
        2,
        {"image": [PHOTOS[:2], PHOTOS[2:]], "adapter_conditioning_scale": [1.0, 0.5]},
    ),
    "a hint a prompt": (tiny.kandinsky_hint, 2, {"hint": tiny.embeds(2, 3, 64, 64)}),
    "a callback for one prompt": (tiny.sd, 1, {"callback_on_step_end": SDCFGCutoffCallback(0.0)}),
}


@pytest.mark.parametrize("name", CALLS)
def test_three_images_are_those_of_the_plain_call_with_the_same_seeds(name):
    build, prompts, more = CALLS[name]
    pipe, arguments = build()
    texts = [key for key in arguments if key.endswith("embeds")]
    arguments |= {key: tiny.embeds(prompts, *arguments[key].shape[1:], seed=len(key)) for key in texts} | more
    pipe.scheduler, expected = OptimalScheduler.from_config(pipe.scheduler.config), []
    advance = pipe.scheduler._advance
    pipe.scheduler._advance = lambda *given: expected.append(advance(*given)) or expected[-1]
    for first in range(0, 3, prompts):
        generators = [torch.Generator().manual_seed(FITTING_SEEDS + first + i) for i in range(prompts)]
        tiny.call(pipe, arguments, 2, generator=generators)

    driver = Driver(pipe, arguments, 0, 3, Team())
    driver.read_lists(Tap.from_config(pipe.scheduler.config))
    found = torch.cat(driver.record(Tap.from_config(pipe.scheduler.config), 2, range(3), whole=False))
    assert rmse(found, as_planes(torch.cat(expected[1::2])[:3])) < 1e-4 * found.std()


def test_a_list_whose_spare_entries_are_ignored_has_one_entry_a_prompt():
    """As in CogVideoX and LTX, which encode as many pictures as there are prompts."""
    arguments = {"prompt": ["a", "b"], "image": [1.0, 2.0]}
    assert lists_by_prompt(None, arguments, "prompt", lambda given: torch.tensor(given["image"][:1])) == ["image"]


def test_a_list_that_has_to_stay_whole_does_not_keep_the_others_whole():
    """As in inpainting with ControlNet Union."""
    arguments = {key: [1.0, 2.0] for key in ("prompt", "image", "control_image", "mask_image")}

    def first_step(given):
        return torch.ones(1) if [len(value) for value in given.values()] == [1, 1, 2, 1] else None

    assert lists_by_prompt(None, arguments, "prompt", first_step) == ["image", "mask_image"]


def test_an_sd3_controlnet_that_starts_late_keeps_its_image():
    single, arguments = tiny.warmed("sd3_controlnet")
    nets = d.SD3MultiControlNetModel([single.controlnet] * 2)
    pipe, seen = d.StableDiffusion3ControlNetPipeline(**single.components | {"controlnet": nets}), []
    nets.register_forward_pre_hook(lambda _, __, given: seen.append(len(given["controlnet_cond"])), with_kwargs=True)
    arguments = {key: torch.cat([value] * 2) for key, value in arguments.items() if key.endswith("embeds")}
    controls = {
        "control_image": PHOTOS[:2],
        "control_guidance_start": [0, 0.2],
        "controlnet_conditioning_scale": [1, 1],
    }
    calibrate(pipe, 1, images=2, batch_size=1, progress=False, **arguments, **controls)
    assert set(seen) == {2}


def test_a_batch_of_masks_needs_no_channel_axis():
    masks = torch.rand(2, 4, 4)
    assert for_images({"prompt": ["a", "b"], "mask_image": masks}, "prompt", [1])["mask_image"].equal(masks[1:])


def test_a_failure_that_a_single_image_has_too_is_the_pipelines_own():
    pipe, arguments = tiny.sd()
    with pytest.raises(ValueError, match="divisible by 8"):
        calibrate(pipe, 2, progress=False, height=15, width=15, **arguments)


def two_controlnets():
    """The pipeline, and the embeddings of two prompts."""
    single, arguments = tiny.controlnet()
    pipe, _ = tiny.sd(d.StableDiffusionControlNetPipeline, controlnet=[single.controlnet] * 2)
    return pipe, {key: arguments[key].repeat(2, 1, 1) for key in ("prompt_embeds", "negative_prompt_embeds")}


def test_a_fit_with_two_controlnets_passes_its_self_check():
    pipe, text = two_controlnets()
    scheduler = calibrate(pipe, 2, images=3, progress=False, image=[tiny.picture(1), tiny.picture(2)], **text)
    assert scheduler.calibration.checks[2].kept


@pytest.mark.parametrize("form", ["one image each", "a batch each", "an array each", "a list for each prompt"])
def test_two_controlnets_see_their_own_image_for_each_prompt(form):
    pipe, text = two_controlnets()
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
    pipe.controlnet.nets[0].controlnet_cond_embedding.register_forward_pre_hook(lambda _, given: seen.extend(given))
    calibrate(pipe, 1, images=3, progress=False, image=images, guidance_scale=1, **text)
    assert torch.equal(torch.stack([batch for batch in seen if len(batch) == 3][:2]), pictures[:, [0, 1, 0]])


def test_the_rows_of_one_control_image_are_not_dealt_out_to_as_many_prompts():
    pipe, arguments = tiny.warmed("flux_controlnet")
    image = tiny.picture()[0].movedim(0, -1).numpy()
    arguments |= {key: torch.cat([arguments[key]] * len(image)) for key in ("prompt_embeds", "pooled_prompt_embeds")}
    alone, listed = (
        calibrate(pipe, 1, images=2, progress=False, **arguments | {"control_image": form}).calibration.checks
        for form in (image, [image])
    )
    assert alone == listed
