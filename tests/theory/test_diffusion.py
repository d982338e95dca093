import math

import pytest
import torch

from schedsampler import OptimalScheduler
from schedsampler.schedules.paper import optimal
from schedsampler.theory import budget, gaussian, variational
from schedsampler.theory.backward import Backward
from schedsampler.theory.dimension import sampling_errors
from schedsampler.theory.models import GaussianMixture
from schedsampler.theory.score_network import ScoreNetwork, fit_score, score_error
from tests import helpers
from tests.solvers.test_tables import TABLE

MIXTURE = GaussianMixture([[-1.0, 0.0], [1.0, 0.5]], [[0.1, 0.3], [0.2, 0.05]], [0.3, 0.7])


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("variance", TABLE)
def test_gaussian_table(variance):
    errors = [gaussian.error_of_mean(name, variance) for name in ("linear", "optimal", "cosine")]
    assert tuple(round(error, 6) for error in errors) == TABLE[variance]


@pytest.mark.parametrize(("steps", "horizon"), [(7, 2.0), (100, 5.0)])
def test_closed_form_at_variance_one_half(steps, horizon):
    floor = math.exp(-2 * horizon)
    expected = 3 * (floor + (1 - math.exp(-horizon)) ** 2 / steps)
    assert gaussian.error_of_mean("optimal", 0.5, steps, horizon, mean=3) == pytest.approx(expected)
    for name in ("linear", "cosine"):
        cost = variational.discretisation_cost(name, horizon, steps)
        assert gaussian.error_of_mean(name, 0.5, steps, horizon) == pytest.approx(floor + cost / steps)


def test_optimality_is_for_alpha_one():
    assert gaussian.error_of_mean("linear", 2.0, alpha=0) < gaussian.error_of_mean("optimal", 2.0, alpha=0)


@pytest.mark.parametrize("variance", [0.1, 2.0])
def test_sampling_through_the_scheduler_agrees_with_the_exact_law(variance):
    count, (mean, spread) = 50_000, Backward("cosine", 20).gaussian_law(1.0, variance)
    scheduler = helpers.ready(OptimalScheduler(solver="paper", stochasticity=1, schedule="cosine", horizon=5), 20)
    y = helpers.run(
        scheduler, helpers.gaussian(math.sqrt(2), 2 * variance), helpers.randn(count), generator=generator(1)
    )
    assert abs(y.mean() / math.sqrt(2) - mean) < 4 * math.sqrt(spread / count)
    assert abs(y.var() / 2 - spread) < 4 * spread * math.sqrt(2 / count)


@pytest.mark.parametrize(
    "model", [MIXTURE, GaussianMixture.gaussian([1, 2], 0.5), GaussianMixture.empirical(helpers.randn(5, 2))]
)
def test_score_is_the_gradient_of_the_forward_law(model):
    law, y = model.forward_law(0.4), helpers.randn(20, 2, seed=3).requires_grad_()
    normals = torch.distributions.Independent(torch.distributions.Normal(law.means, law.variances.sqrt()), 1)
    density = torch.distributions.MixtureSameFamily(torch.distributions.Categorical(law.weights), normals).log_prob(y)
    assert torch.allclose(law.log_density(y), density)
    assert torch.allclose(model.score(y, 0.4), torch.autograd.grad(density.sum(), y)[0])


def test_forward_law_is_that_of_noised_samples():
    a = math.exp(-0.4)
    noised = a * MIXTURE.sample(50_000, generator()) + math.sqrt(1 - a**2) * helpers.randn(50_000, 2, seed=9)
    direct = MIXTURE.forward_law(0.4).sample(50_000, generator(1))
    assert torch.allclose(noised.T.cov(), direct.T.cov(), atol=0.02)


def test_exact_score_of_an_empirical_measure_returns_its_points():
    points = torch.tensor([[-1.0], [0.0], [2.0]]).double()
    y = Backward("karras", 60, solver="second").sample(GaussianMixture.empirical(points).denoise, 6000, 1, generator())
    assert ((y - points.T).abs() < 1e-3).double().mean(0).tolist() == pytest.approx([1 / 3] * 3, abs=0.025)


def test_score_error_of_a_network_with_a_known_one():
    """A network that outputs 0 has the score of N(0, I); for N(1, I) that is off by exp(-g) in Y."""
    network = ScoreNetwork(1, 0.1, 3.0)
    torch.nn.init.zeros_(network.layers[-1].weight), torch.nn.init.zeros_(network.layers[-1].bias)
    expected = math.sqrt(math.exp(-0.2) - math.exp(-6))
    assert score_error(network, GaussianMixture.gaussian(1.0, 1.0)) == pytest.approx(expected, rel=0.01)


def test_fitted_score_samples_the_data():
    network = fit_score(MIXTURE, iterations=600)
    assert score_error(network, MIXTURE) < 0.2
    y = Backward(steps=50, solver="second").sample(network.denoise, 5000, 2, generator())
    assert y.mean(0).tolist() == pytest.approx([0.4, 0.35], abs=0.06)


def test_numerical_minimiser_recovers_the_optimal_schedule():
    found = variational.minimise_cost(5.0, 30)
    assert torch.allclose(found, optimal(torch.linspace(0, 1, 31).double(), 5.0), atol=1e-3)
    assert variational.discretisation_cost("optimal") == pytest.approx((1 - math.exp(-5)) ** 2)
    assert variational.discretisation_cost("linear") == pytest.approx(2.5 * (1 - math.exp(-10)), rel=1e-5)


@pytest.mark.parametrize("alpha", [0, 1])
def test_rates_of_the_error_budget(alpha):
    assert budget.statistical_error().rate == pytest.approx(-0.5, abs=0.03)
    assert budget.finite_time_error(alpha).rate == pytest.approx(-1 - alpha, abs=0.05)
    assert budget.score_matching_error(alpha).rate == pytest.approx(1, abs=0.05)
    for schedule in ("linear", "optimal", "cosine"):
        assert budget.discretisation_error(alpha, schedule).rate == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("dimension", "wasserstein"), [(2, (-0.5, -0.3)), (16, (-0.15, -0.05)), (3072, (-0.02, 0))])
def test_smooth_error_is_dimension_free_while_wasserstein_flattens(dimension, wasserstein):
    curves = sampling_errors(dimension)
    assert curves["smooth"].rate == pytest.approx(-0.5, abs=0.08)
    assert wasserstein[0] < curves["wasserstein"].rate < wasserstein[1]


@pytest.mark.parametrize("alpha", [0, 1])
def test_u_is_constant_along_the_gaussian_flow(alpha):
    data, start = (1.0, 0.25), (-0.5, 2.0)
    laws = {t: gaussian.backward_flow(start, 0, t, data, 2.0, alpha) for t in (0.1, 1.0, 1.8)}
    values = [gaussian.kolmogorov(budget.smooth_functional, t, law, data, 2.0, alpha, 0.1) for t, law in laws.items()]
    assert values == pytest.approx([values[0]] * 3, abs=1e-8)
    assert gaussian.kolmogorov(budget.smooth_functional, 1.0, start, data, 2.0, alpha, 0.1) != pytest.approx(values[0])
    assert gaussian.backward_flow(gaussian.forward_law(data, 2.0), 0, 2.0, data, 2.0, alpha) == pytest.approx(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gaussian.error_of_mean("optimal", -1), "variance"),
        (lambda: gaussian.error_of_mean("optimal", 1, horizon=0), "horizon"),
        (lambda: gaussian.error_of_mean("optimal", 1, alpha=-1), "alpha"),
        (lambda: GaussianMixture.gaussian(0, -1), "cannot be negative"),
        (lambda: GaussianMixture([[0], [1]], 1, [0.5, 0.6]), "sum of 1"),
        (lambda: fit_score(MIXTURE, delta=9), "before the horizon"),
    ],
)
def test_parameters_out_of_range(call, message):
    with pytest.raises(ValueError, match=message):
        call()
