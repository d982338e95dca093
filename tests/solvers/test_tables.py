"""The solvers against diffusers, closed forms and the paper."""

import math

import diffusers as d
import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from schedsampler import OptimalScheduler
from schedsampler.solvers import tables
from tests.helpers import FLOW, SD, gaussian, loop, output_for, randn, ready, rmse, run

X = randn(2, 3, 8, 8)
TABLE = {
    0.01: (0.003841, 0.000594, 0.000441),
    0.1: (0.011081, 0.003263, 0.003431),
    0.5: (0.025039, 0.009911, 0.012224),
    2.0: (0.044599, 0.023578, 0.031874),
}


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction", "sample"])
@pytest.mark.parametrize(
    "bounds",
    [
        {"clip_sample": False},
        {"clip_sample": True, "clip_sample_range": 1.5},
        {"thresholding": True, "dynamic_thresholding_ratio": 0.9, "sample_max_value": 3.0},
    ],
)
@pytest.mark.parametrize("eta", [0.0, 1.0])
def test_first_order_is_ddim(kind, bounds, eta):
    stock = ready(d.DDIMScheduler(**SD, prediction_type=kind, **bounds), 10)
    ours = ready(OptimalScheduler.from_config(stock.config, solver="first"), timesteps=stock.timesteps)
    options = {"eta": eta, "use_clipped_model_output": True}
    results = [loop(s, X, generator=torch.Generator().manual_seed(1), **options) for s in (ours, stock)]
    assert torch.allclose(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"shift": 3.0}, {"shift_terminal": 0.1}]
    + [{"use_dynamic_shifting": True, "time_shift_type": k} for k in ("linear", "exponential")],
)
def test_first_order_is_flow_euler(options):
    stock = d.FlowMatchEulerDiscreteScheduler(**options)
    ours = OptimalScheduler.from_config(stock.config, solver="first")
    results = [loop(ready(s, sigmas=[1.0, 0.9, 0.55, 0.3, 0.2], mu=1.3), X.float()) for s in (ours, stock)]
    assert torch.allclose(*results, atol=1e-5)


def fitted_order(counts, errors):
    return -np.polyfit(np.log(counts), np.log(errors), 1)[0]


@pytest.mark.parametrize(("solver", "order"), [("paper", 1), ("first", 1), ("second", 2), ("third", 3)])
@pytest.mark.parametrize("model", [SD, FLOW])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_order_of_convergence(solver, order, model, alpha, monkeypatch):
    """With a denoiser that is affine in x, the mean follows the solver without its noise. SciPy gives the truth."""
    monkeypatch.setattr("schedsampler.scheduler._noise", lambda like, generator: torch.zeros_like(like))

    def estimate(x, sigma):
        return 0.3 / (0.3 + sigma**2) * x + 3 / sigma**3

    def drift(sigma, x):
        return (1 + alpha**2) * (x - estimate(x, sigma)) / sigma

    exact = solve_ivp(drift, (8, 0.8), [12.0], method="DOP853", rtol=1e-13, atol=1e-13).y[0, -1]
    counts, errors = [400, 800], []
    for steps in counts:
        sigmas = np.geomspace(8, 0.8, steps + 1)
        a = 1 / (1 + sigmas) if model is FLOW else 1 / np.hypot(1, sigmas)
        scheduler = OptimalScheduler(**model, solver=solver, stochasticity=alpha)
        scheduler.set_timesteps(sigmas=a * sigmas if model is FLOW else sigmas)
        x = torch.tensor([12 * a[0]])
        for i, t in enumerate(scheduler.timesteps[:steps]):
            kind, data = scheduler.config.prediction_type, estimate(x / a[i], sigmas[i])
            x = scheduler.step(output_for(kind, x, data, a[i], a[i] * sigmas[i]), t, x).prev_sample
        errors.append(abs(float(x) / a[-1] - exact))
    assert fitted_order(counts, errors) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("solver", ["paper", "first", "second", "third"])
@pytest.mark.parametrize("alpha", [0.5, 1.0, 1.5])
def test_stochastic_solvers_reach_the_data_law(solver, alpha):
    scheduler = ready(OptimalScheduler(solver=solver, stochasticity=alpha, schedule="cosine", horizon=5), 300)
    x = run(scheduler, gaussian(0.7, 0.5), randn(20_000), generator=torch.Generator().manual_seed(1))
    assert (float(x.mean()), float(x.var())) == pytest.approx((0.7, 0.5), abs=0.025)


@pytest.mark.parametrize("variance", TABLE)
def test_paper_scheme_through_step_gives_the_gaussian_table(variance):
    """Noises of opposite sign cancel, which leaves the exact mean."""
    for schedule, expected in zip(("linear", "optimal", "cosine"), TABLE[variance], strict=True):
        scheduler = ready(OptimalScheduler(solver="paper", stochasticity=1, schedule=schedule, horizon=5), 100)
        zero = torch.zeros(1, dtype=torch.float64)
        means = [
            sign * run(scheduler, gaussian(sign * math.sqrt(2), 2 * variance), zero, generator=torch.Generator())
            for sign in (1, -1)
        ]
        assert abs(1 - float(sum(means)) / 2 / math.sqrt(2)) == pytest.approx(expected, abs=1e-6)


def test_paper_step_is_the_formula_in_the_paper():
    scheduler = ready(OptimalScheduler(solver="paper", stochasticity=1, schedule="linear", horizon=2), 4)
    noise = randn(2, 3, 8, 8, seed=5)
    result = scheduler.step(noise, scheduler.timesteps[0], X, generator=torch.Generator().manual_seed(7)).prev_sample
    relative_score, decay = X - noise / math.sqrt(1 - math.exp(-4)), math.exp(-0.5)
    expected = decay * X + 2 * (1 - decay) * relative_score + math.sqrt(1 - decay**2) * randn(2, 3, 8, 8, seed=7)
    assert torch.allclose(result, expected)


def with_levels(sigmas, **options):
    """The run of an exact model through these levels."""
    scheduler = ready(OptimalScheduler(**options, clip_sample=False), sigmas=[*sigmas, 0.0])
    return run(scheduler, gaussian(0.7, 0.5), randn(20_000), generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("solver", ["second", "third"])
@pytest.mark.parametrize("twin", [1, 2, 3])
def test_a_level_that_is_all_but_repeated_leaves_a_solver_no_worse_than_first_order(solver, twin):
    sigmas = [6.0, 1.8, 0.8, 0.15]
    repeated = [*sigmas[:twin], sigmas[twin - 1] * (1 - 1e-4), *sigmas[twin:]]
    exact = 0.7 + (randn(20_000) * math.hypot(1, 6) - 0.7) * math.sqrt(0.5 / (0.5 + 6**2))
    assert rmse(with_levels(repeated, solver=solver), exact) < rmse(with_levels(sigmas, solver="first"), exact)


@pytest.mark.parametrize("gap", [1e-3, 0.03, 0.08])
def test_the_noise_between_two_close_levels_is_not_amplified(gap):
    close, apart = (
        with_levels(sigmas, stochasticity=1.0)
        for sigmas in ([6.0, 1.8, 1.8 * math.exp(-gap), 0.8, 0.15], [6.0, 1.8, 0.8, 0.15])
    )
    assert float(close.var()) == pytest.approx(float(apart.var()), rel=0.1)


@pytest.mark.parametrize("schedule", ["optimal", "linear", "cosine", "karras", "exponential", "spectral", "native"])
@pytest.mark.parametrize("model", [{}, SD, FLOW], ids=["pixels", "latents", "flow"])
def test_built_in_schedules_leave_no_estimate_out(schedule, model, monkeypatch):
    def rows():
        tables._multistep.cache_clear()
        schedulers = [ready(OptimalScheduler(**model, schedule=schedule), steps) for steps in (*range(3, 31), 50, 100)]
        return [tables.build_table("third", s.grid, s.levels) for s in schedulers]

    with monkeypatch.context() as patch:
        patch.setattr(tables, "_FURTHEST_REACH", math.inf)
        with_all = rows()
    assert rows() == with_all
