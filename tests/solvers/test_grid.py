import math

import diffusers as d
import pytest
import torch

from schedsampler import OptimalScheduler
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.solvers.grid import converged_options
from tests.helpers import FLOW, SD, loop, randn, ready


def test_default_is_the_optimal_schedule_with_a_geometric_tail():
    sigmas = ready(OptimalScheduler(), 10).sigmas.double()
    a = (1 + sigmas**2).rsqrt()
    assert a[0] == pytest.approx(1 / 20)
    assert torch.allclose(a[:8].diff(), a[1] - a[0])
    assert sigmas[8] / sigmas[7] == pytest.approx(sigmas[9] / sigmas[8])
    assert sigmas[9] < 0.1


def test_paper_calls_sit_at_even_times_and_end_at_zero():
    sigmas = ready(OptimalScheduler(solver="paper", schedule="linear", horizon=4), 4).sigmas
    assert (sigmas**2).log1p().div(2).tolist() == pytest.approx([4, 3, 2, 1, 0])


@pytest.mark.parametrize("horizon", [None, 9.0])
def test_horizon_never_exceeds_the_models(horizon):
    scheduler = ready(OptimalScheduler(**SD, horizon=horizon), 30)
    assert math.log1p(scheduler.sigmas[0] ** 2) / 2 == pytest.approx(2.68, abs=0.01)


@pytest.mark.parametrize("solver", ["third", "paper"])
def test_flow_starts_at_pure_noise(solver):
    scheduler = ready(OptimalScheduler(**FLOW, solver=solver, horizon=2), 5)
    assert scheduler.timesteps[0] == 1000
    assert loop(scheduler, randn(9)).isfinite().all()


def test_native_is_the_trailing_spacing_of_distilled_models():
    assert ready(OptimalScheduler(**SD, schedule="native"), 4).timesteps.tolist() == pytest.approx([999, 749, 499, 249])


FAMILIES = {
    "stable diffusion": lambda: d.PNDMScheduler(**SD, steps_offset=1, skip_prk_steps=True),
    "sdxl": lambda: d.EulerDiscreteScheduler(**SD, steps_offset=1, timestep_spacing="leading"),
    "pixart": lambda: d.DPMSolverMultistepScheduler(),
    "zero snr": lambda: d.DDIMScheduler(
        **SD,
        clip_sample=False,
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
        timestep_spacing="trailing",
    ),
    "flow": lambda: d.FlowMatchEulerDiscreteScheduler(),
    "sd3": lambda: d.FlowMatchEulerDiscreteScheduler(shift=3.0),
    "wan": lambda: d.UniPCMultistepScheduler(use_flow_sigmas=True, flow_shift=3.0, **FLOW),
}


def typical_error(x, truth):
    """The median over images, since one that lands in another mode says little about a solver."""
    return float((x - truth).square().mean((1, 2, 3)).sqrt().median())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spectrum", [{"slope": 0.0}, {"floor": 0.05}], ids=["flat", "latent-like"])
@pytest.mark.parametrize("guidance", [1.0, 4.0])
def test_default_is_no_worse_than_the_familys_stock_scheduler(family, spectrum, guidance):
    stock = FAMILIES[family]()
    network = exact_pipeline(stock, sample_size=8, in_channels=2, spread=1.0, guidance=guidance, **spectrum).unet
    noise = randn(64, 2, 8, 8)

    def sample(scheduler, steps):
        scheduler.set_timesteps(steps)
        return loop(scheduler, noise * getattr(scheduler, "init_noise_sigma", 1), lambda x, t: network(x, t).sample)

    default = OptimalScheduler.from_config(stock.config)
    truth = sample(OptimalScheduler.from_config(stock.config, **converged_options(default.levels)), 200)
    for steps in (4, 5, 10, 20, 50):
        ours, theirs = (typical_error(sample(scheduler, steps), truth) for scheduler in (default, stock))
        assert ours <= theirs, steps


@pytest.mark.parametrize("family", ["sdxl", "pixart", "sd3", "wan"])
@pytest.mark.parametrize("strength", [0.3, 0.75])
def test_default_is_no_worse_from_mid_grid(family, strength):
    """Each scheduler noises the data to its own starting level, and is held to the exact solution from there."""
    stock = FAMILIES[family]()
    model = exact_pipeline(stock, sample_size=8, in_channels=2, spread=1.0, floor=0.05).unet
    data, noise = model.denoise(randn(64, 2, 8, 8), 0.7, 0.7), randn(64, 2, 8, 8, seed=1)
    start, errors = round(20 * (1 - strength)), []

    def network(x, t):
        return model(x, t).sample

    for scheduler in (OptimalScheduler.from_config(stock.config), stock):
        t = ready(scheduler, 20).timesteps[start]
        fine = OptimalScheduler.from_config(stock.config)
        fine.set_timesteps(timesteps=float(t) * torch.linspace(1, 0.01, 200) ** 2)
        x = fine.add_noise(data, noise, t)
        scheduler.set_begin_index(start)
        own = x * (1 + scheduler.sigmas[start] ** 2).sqrt() if isinstance(scheduler, d.EulerDiscreteScheduler) else x
        errors.append(typical_error(loop(scheduler, own, network, start), loop(fine, x, network)))
    assert errors[0] <= errors[1]
