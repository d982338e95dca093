"""The pixel corrections, on Gaussian images whose exact samples are known."""

import pytest
import torch

from schedsampler import OptimalScheduler
from tests.helpers import gaussian, randn, ready, run


def images(mean=0.0, brightness=0.25, bias=0.0):
    """Pixels of variance 0.01 around a brightness of their own. `bias` is an error in the predicted noise."""

    def denoiser(x, a, b):
        level = x.mean((1, 2, 3), keepdim=True)
        size = x[0].numel()
        exact = gaussian(0, 0.01)(x - level, a, b) + gaussian(mean, brightness**2 * size)(level, a, b)
        return exact - bias * b / a

    return denoiser


def sampled(denoiser, steps, shape=(256, 3, 32, 32), start=0, **options):
    half = randn(shape[0] // 2, *shape[1:])
    scheduler = ready(OptimalScheduler(**{"clip_sample": True} | options), steps)
    return run(scheduler, denoiser, torch.cat([half, -half]), start)


def brightness_of(x):
    return x.mean((1, 2, 3))


@pytest.mark.parametrize("steps", [5, 10])
def test_a_short_horizon_loses_less_of_the_spread_of_brightness(steps):
    exact = 0.25 * float(brightness_of(randn(128, 3, 32, 32)).square().mean().sqrt()) * 3072**0.5
    ours, plain = (float(brightness_of(sampled(images(), steps, pixel_corrections=on)).std()) for on in (True, False))
    assert abs(ours - exact) < 0.8 * abs(plain - exact)


@pytest.mark.parametrize("steps", [20, 50, 200])
@pytest.mark.parametrize("stochasticity", [0.0, 1.0])
def test_a_right_network_keeps_its_spread_of_brightness(steps, stochasticity):
    torch.manual_seed(0)
    found = brightness_of(sampled(images(), steps, (1024, 3, 16, 16), stochasticity=stochasticity))
    assert float(found.std()) == pytest.approx(0.25, rel=0.12)


@pytest.mark.parametrize("steps", [5, 10, 20, 50, 200])
def test_data_that_are_dark_throughout_stay_dark(steps):
    """Digits on black: holding the mean colour back must not pull it towards grey."""
    network, shape = images(-0.7, 0.05), (2, 1, 28, 28)
    ours, plain = (float(sampled(network, steps, shape, pixel_corrections=on).mean()) for on in (True, False))
    assert abs(ours + 0.7) < max(0.03, abs(plain + 0.7) / 2)


@pytest.mark.parametrize("steps", [50, 200])
def test_a_bias_in_the_predicted_noise_tints_less(steps):
    network, shape = images(bias=0.003), (2, 3, 32, 32)
    ours, plain = (float(sampled(network, steps, shape, pixel_corrections=on).mean()) for on in (True, False))
    assert abs(ours) < 0.6 * abs(plain)


def test_large_images_keep_the_colour_that_the_network_gives():
    ours, plain = (sampled(images(0.3), 50, (2, 3, 256, 256), pixel_corrections=on) for on in (True, False))
    assert torch.allclose(brightness_of(ours), brightness_of(plain), atol=0.08)
    assert abs(ours.mean() - 0.3) <= abs(plain.mean() - 0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 3.0},
        {"solver": "first"},
        {"solver": "paper"},
        {"schedule": "native"},
        {"clip_sample": False},
        {"clip_sample_range": 2.0},
        {"start": 2},
        {"shape": (2, 16, 4)},
    ],
    ids=str,
)
def test_other_runs_are_left_exact(options):
    options = {"shape": (2, 3, 8, 8)} | options
    torch.manual_seed(0)
    assert torch.equal(*(sampled(gaussian(0.1, 0.1), 20, pixel_corrections=on, **options) for on in (True, False)))


def test_a_callers_own_grid_is_left_exact():
    x, schedulers = (
        randn(2, 3, 8, 8),
        (OptimalScheduler(clip_sample=True, pixel_corrections=on) for on in (True, False)),
    )
    assert torch.equal(*(run(ready(s, timesteps=[900, 500, 200, 20]), gaussian(0.1, 0.1), x) for s in schedulers))


def test_a_run_from_a_noised_image_is_left_exact_even_from_the_first_step():
    results = []
    for on in (True, False):
        scheduler = ready(OptimalScheduler(clip_sample=True, pixel_corrections=on), 20)
        x = scheduler.add_noise(randn(2, 3, 8, 8).tanh(), randn(2, 3, 8, 8, seed=1), scheduler.timesteps[0])
        results.append(run(scheduler, gaussian(0.1, 0.1), x))
    assert torch.equal(*results)


@pytest.mark.parametrize("value", ["False", None])
def test_the_option_must_be_a_truth_value(value):
    with pytest.raises(ValueError, match="pixel_corrections must be True or False"):
        OptimalScheduler(pixel_corrections=value)
