import json
from pathlib import Path

import diffusers as d
import numpy as np
import pytest
import torch

from schedsampler import OptimalScheduler
from tests.helpers import SD, loop, randn, ready

UNIPC_FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 3.0}


@pytest.mark.parametrize(
    "stock",
    [
        d.DDPMScheduler(beta_schedule=name)
        for name in ("linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid", "laplace")
    ]
    + [
        d.HeunDiscreteScheduler(beta_schedule="exp"),
        d.DDIMScheduler(trained_betas=np.linspace(1e-3, 0.05, 200), num_train_timesteps=200),
        d.DDIMScheduler(**SD, rescale_betas_zero_snr=True),
        d.CogVideoXDDIMScheduler(rescale_betas_zero_snr=True),
        d.LCMScheduler(),
        d.UnCLIPScheduler(),
    ],
)
def test_noise_levels_equal_the_stock_ones(stock):
    ours = OptimalScheduler.from_config(stock.config)
    assert torch.allclose(1 / (1 + ours.levels.sigmas**2), stock.alphas_cumprod.double(), atol=2e-6)


@pytest.mark.parametrize(
    ("stock", "shift"),
    [
        (d.FlowMatchEulerDiscreteScheduler(), 1.0),
        (d.FlowMatchHeunDiscreteScheduler(shift=2.0), 2.0),
        (d.UniPCMultistepScheduler(**UNIPC_FLOW), 3.0),
        (d.FlowMatchEulerDiscreteScheduler.from_config(OptimalScheduler(**SD).config, shift=5.0), 5.0),
    ],
)
def test_flow_models_are_recognised_and_stay_so(stock, shift):
    ours = OptimalScheduler.from_config(stock.config)
    ours.save_pretrained("saved")
    through_unipc = OptimalScheduler.from_config(d.UniPCMultistepScheduler.from_config(ours.config).config)
    for scheduler in (ours, OptimalScheduler.from_pretrained("saved"), through_unipc):
        assert (scheduler.config.prediction_type, scheduler.config.shift) == ("flow_prediction", shift)


@pytest.mark.parametrize(
    "stock",
    [
        d.DDIMScheduler(**SD, clip_sample=False, steps_offset=1, set_alpha_to_one=False),
        d.DDIMScheduler(),
        d.DPMSolverMultistepScheduler(solver_order=3, use_karras_sigmas=True),
        d.UniPCMultistepScheduler(**UNIPC_FLOW),
        d.FlowMatchEulerDiscreteScheduler(shift=3.0),
    ],
)
def test_to_ours_and_back_changes_nothing(stock):
    back = type(stock).from_config(OptimalScheduler.from_config(stock.config, schedule="cosine").config)
    x = randn(1, 3, 4, 4).float()
    assert torch.equal(loop(ready(back, 6), x), loop(ready(stock, 6), x))
    assert OptimalScheduler.from_config(back.config).config.schedule == "cosine"


def test_stock_keys_do_not_leak_either_way():
    plain = ready(OptimalScheduler(), 6).timesteps
    stock = d.DPMSolverMultistepScheduler(solver_order=1, timestep_spacing="trailing", use_karras_sigmas=True)
    assert torch.equal(ready(OptimalScheduler.from_config(stock.config), 6).timesteps, plain)
    assert not d.DDIMScheduler.from_config(OptimalScheduler().config).config.clip_sample
    ours = OptimalScheduler.from_config(d.DDPMScheduler().config)
    assert d.UniPCMultistepScheduler.from_config(ours.config).config.timestep_spacing == "linspace"
    assert "base_shift" not in ours.config


def test_options_survive_saving():
    options = {"schedule": "spectral", "schedule_options": {"spectrum": torch.tensor([4.0, 1.0])}, "horizon": 2.0}
    ours = OptimalScheduler(**SD, **options, solver="second")
    ours.save_pretrained(Path("a folder") / "scheduler")
    loaded = OptimalScheduler.from_pretrained("a folder", subfolder="scheduler")
    assert torch.equal(loop(ready(loaded, 6), randn(5)), loop(ready(ours, 6), randn(5)))


def test_config_as_an_old_repository_or_an_editor_saves_it():
    config = {"_class_name": "DDPMScheduler", "beta_schedule": "linear", "clip_sample": True, "note": "café"}
    Path("scheduler_config.json").write_bytes(json.dumps(config, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = OptimalScheduler.from_pretrained(".")
    assert (loaded.config.clip_sample, loaded.config.prediction_type) == (True, "epsilon")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (d.EDMEulerScheduler().config, "EDM"),
        (d.IPNDMScheduler().config, "neither betas"),
        (d.CMStochasticIterativeScheduler().config, "consistency"),
        (d.EulerDiscreteScheduler(timestep_type="continuous").config, "continuous"),
        (d.FlowMatchEulerDiscreteScheduler(invert_sigmas=True).config, "invert_sigmas"),
        ({"_schedsampler_format": 3}, "upgrade schedsampler"),
    ],
)
def test_models_out_of_reach_are_refused(config, message):
    with pytest.raises(ValueError, match=message):
        OptimalScheduler.from_config(config)
