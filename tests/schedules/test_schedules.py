import math

import diffusers as d
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsampler import OptimalScheduler
from schedsampler.schedules import Schedule, sigma_of
from schedsampler.schedules.classic import exponential, karras
from schedsampler.schedules.paper import cosine, linear, optimal
from schedsampler.schedules.spectral import spectral
from tests.helpers import SD, ready

T = torch.linspace(0, 1, 21, dtype=torch.float64)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(0.05, 10))
def test_each_schedule_takes_equal_steps_in_its_own_variable(horizon):
    for values in (
        linear(T, horizon),
        torch.exp(-optimal(T, horizon)),
        torch.exp(-cosine(T, horizon)).acos(),
        sigma_of(karras(T, horizon)) ** (1 / 7),
        sigma_of(exponential(T, horizon)).log(),
    ):
        assert torch.allclose(values.diff(), (values[-1] - values[0]) / 20)
    levels = torch.linspace(1e-3, 10, 1000, dtype=torch.float64)
    for name in ("linear", "optimal", "cosine", "spectral", "karras", "exponential", "native"):
        assert Schedule(name)(T, horizon, levels)[-1] == pytest.approx(horizon)


def test_karras_gives_the_levels_of_diffusers():
    stock = ready(d.EulerDiscreteScheduler(**SD, use_karras_sigmas=True), 21).sigmas[:-1].flip(0).double()
    ours = sigma_of(karras(T, math.log1p(stock[-1] ** 2) / 2, sigma_min=float(stock[0])))
    assert torch.allclose(ours, stock, rtol=1e-5)


@pytest.mark.parametrize("level", [0.25, 1.0])
def test_spectral_is_optimal_on_white_data(level):
    assert torch.allclose(spectral(T, 4.0, [level] * 7), optimal(T, 4.0), atol=1e-9)


def test_spectral_minimises_its_cost():
    v = torch.tensor([2.9, 0.09, 0.01], dtype=torch.float64)

    def cost(g):
        amplitudes = (v / (v + sigma_of(g)[:, None] ** 2)).sqrt()
        return float((amplitudes.diff(dim=0) ** 2 @ v.sqrt()).sum())

    best = cost(spectral(T, 4.0, v))
    assert best < min(cost(other(T, 4.0)) for other in (linear, optimal, cosine))
    assert best < min(cost(spectral(T**power, 4.0, v)) for power in (0.95, 1.05))


def test_example_plugins_give_their_published_grids(extras):
    ays = ready(OptimalScheduler(**SD, schedule="ays", schedule_options={"model": "sdxl"}), 10)
    assert ays.sigmas.tolist() == pytest.approx(d.schedulers.AysSchedules["StableDiffusionXLSigmas"], rel=0.01)
    # The beta law with both parameters 1/2 is the arcsine law.
    beta = ready(OptimalScheduler(**SD, schedule="beta", schedule_options={"alpha": 0.5, "beta": 0.5}), 4)
    assert beta.timesteps.tolist() == pytest.approx([1000 * math.sin(k * math.pi / 8) ** 2 - 1 for k in (4, 3, 2, 1)])


def test_an_option_of_the_wrong_kind_is_named(extras):
    with pytest.raises(ValueError, match="'beta' failed with alpha='half'"):
        ready(OptimalScheduler(schedule="beta", schedule_options={"alpha": "half"}), 4)
