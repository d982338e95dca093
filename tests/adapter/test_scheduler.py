"""The scheduler's contract, and the faults that users have reported in other schedulers."""

import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import diffusers as d
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsampler import OptimalScheduler
from tests.helpers import FLOW, SD, gaussian, loop, randn, ready, run, wobble

X = randn(2, 3, 4, 4)
SCHEDULES = ["linear", "optimal", "cosine", "spectral", "karras", "exponential", "native"]
MODELS = [
    {},
    {"clip_sample": True},
    SD,
    {**SD, "prediction_type": "sample"},
    {"beta_schedule": "squaredcos_cap_v2"},
    {**SD, "rescale_betas_zero_snr": True, "prediction_type": "v_prediction"},
    {**SD, "rescale_betas_zero_snr": True},
    FLOW,
    {**FLOW, "shift": 7.0, "shift_terminal": 0.02},
]


def test_surface():
    scheduler = OptimalScheduler()
    assert (scheduler.order, scheduler.init_noise_sigma, len(scheduler)) == (1, 1.0, 1000)
    assert scheduler.timesteps.tolist() == pytest.approx(list(range(999, -1, -1)))
    scheduler.set_timesteps(7)
    assert scheduler.timesteps.dtype == torch.float32
    assert len(scheduler.sigmas) == 8
    assert scheduler.scale_model_input(X, scheduler.timesteps[0]) is X
    named = scheduler.step(X, scheduler.timesteps[0], X)
    plain = scheduler.step(X, scheduler.timesteps[0], X, return_dict=False)
    assert torch.equal(named.prev_sample, plain[0])
    assert torch.equal(named.pred_original_sample, plain[1])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.sampled_from(MODELS),
    st.sampled_from(SCHEDULES),
    st.sampled_from(["first", "second", "third"]),
    st.sampled_from([0.0, 0.5, 1.0]),
    st.integers(1, 40),
    st.sampled_from([None, 0.5, 3.0, 50.0]),
)
def test_exact_denoiser_of_constant_data_gives_that_constant(model, schedule, solver, alpha, steps, horizon):
    scheduler = OptimalScheduler(**model, schedule=schedule, solver=solver, stochasticity=alpha, horizon=horizon)
    scheduler.set_timesteps(steps)
    assert len(scheduler.timesteps) == steps
    assert (scheduler.sigmas.diff() < 0).all()
    assert (run(scheduler, lambda x, a, b: torch.full_like(x, 0.37), X) - 0.37).abs().max() < 1e-3


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("steps", [3, 9, 27, 1000])
def test_steps_offset_never_passes_the_last_timestep(schedule, steps):
    config = d.PNDMScheduler(**SD, steps_offset=1).config
    timesteps = ready(OptimalScheduler.from_config(config, schedule=schedule), steps).timesteps
    assert len(timesteps.unique()) == steps
    assert 0 <= timesteps.min() < timesteps.max() <= 999


def test_cosine_betas_on_a_karras_grid():
    scheduler = ready(OptimalScheduler(beta_schedule="squaredcos_cap_v2", schedule="karras", horizon=6), 20)
    assert len(scheduler.timesteps.unique()) == 20
    assert run(scheduler, gaussian(0, 1), randn(20_000)).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_add_noise_has_the_level_of_the_next_step(model):
    scheduler = ready(OptimalScheduler(**model), 10)
    x = X
    for i, t in enumerate(scheduler.timesteps[:-1]):
        x = scheduler.step(wobble(x, t), t, x).prev_sample
        sigma = float(scheduler.sigmas[i + 1])
        expected = sigma if "flow" in scheduler.config.prediction_type else sigma / math.hypot(1, sigma)
        level = scheduler.add_noise(torch.zeros(1), torch.ones(1), torch.tensor([scheduler.timesteps[i + 1]]))
        assert float(level) == pytest.approx(expected, rel=1e-4)


def test_add_noise_in_bfloat16_keeps_the_lowest_level():
    zero, one = torch.zeros(1, dtype=torch.bfloat16), torch.ones(1, dtype=torch.bfloat16)
    assert float(OptimalScheduler(**SD).add_noise(zero, one, torch.tensor([0]))) == pytest.approx(0.0292, abs=2e-4)


def test_noising_matches_stock_for_each_image():
    t, noise = torch.tensor([3, 999]), randn(2, 3, 4, 4, seed=1)
    ours, stock = (kind(**SD).add_noise(X, noise, t) for kind in (OptimalScheduler, d.DDPMScheduler))
    assert torch.allclose(ours, stock, atol=1e-5)
    flow = OptimalScheduler(**FLOW).scale_noise(X, torch.tensor([250.0, 1000.0]), noise)
    assert torch.allclose(flow, torch.stack([0.75 * X[0] + 0.25 * noise[0], noise[1]]))


def test_repeated_and_abandoned_loops_equal_a_fresh_one():
    fresh = loop(ready(OptimalScheduler(), 8), X)
    scheduler = ready(OptimalScheduler(), 8)
    assert torch.equal(loop(scheduler, X), fresh)
    assert torch.equal(loop(scheduler, X), fresh)
    for reset in (True, False):
        run(scheduler, gaussian(0, 1), X, stop=3)
        assert torch.equal(loop(ready(scheduler, 8) if reset else scheduler, X), fresh)


def test_mid_grid_start_is_the_same_announced_or_not():
    announced = ready(OptimalScheduler(), 10)
    announced.set_begin_index(4)
    alone = ready(OptimalScheduler(), sigmas=announced.sigmas[4:])
    expected = loop(alone, X)
    assert torch.allclose(loop(announced, X, start=4), expected, atol=1e-5)
    assert torch.allclose(loop(ready(OptimalScheduler(), 10), X, start=4), expected, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("steps", [1, 6])
def test_a_lone_last_step_returns_the_denoised_estimate(model, steps):
    scheduler = ready(OptimalScheduler(**model), steps)
    scheduler.set_begin_index(steps - 1)
    assert torch.allclose(run(scheduler, lambda x, a, b: x.tanh(), X, start=steps - 1), X.tanh(), atol=1e-5)


@pytest.mark.parametrize("kind", ["v_prediction", "epsilon"])
@pytest.mark.parametrize("schedule", ["optimal", "native"])
def test_zero_terminal_snr(kind, schedule):
    scheduler = ready(OptimalScheduler(**SD, rescale_betas_zero_snr=True, prediction_type=kind, schedule=schedule), 30)
    assert scheduler.sigmas.isfinite().all()
    assert kind == "epsilon" or scheduler.timesteps[0] == 999
    assert run(scheduler, gaussian(0.3, 1), randn(20_000)).std() == pytest.approx(1, abs=0.03)


def test_custom_grids_are_honoured():
    assert ready(OptimalScheduler(), timesteps=[900, 400.5, 0]).timesteps.tolist() == pytest.approx([900, 400.5, 0])
    published = d.schedulers.AysSchedules["StableDiffusionSigmas"]
    ours, stock = (ready(kind(**SD), sigmas=published) for kind in (OptimalScheduler, d.EulerDiscreteScheduler))
    assert torch.allclose(ours.timesteps, stock.timesteps, atol=0.02)
    assert ready(OptimalScheduler(**FLOW, shift=3), timesteps=[900, 400]).sigmas.tolist() == pytest.approx(
        [0.9, 0.4, 0]
    )
    assert ready(OptimalScheduler(**FLOW, shift=3), sigmas=[0.9, 0.5]).timesteps[1] == 750
    for model in ({}, FLOW):
        assert ready(OptimalScheduler(**model), sigmas=[1, 0.5, 0]).sigmas.tolist() == [1, 0.5, 0]


def test_flow_takes_timesteps_and_sigmas_together():
    scheduler = ready(OptimalScheduler(**FLOW, shift=3), timesteps=[1000, 500], sigmas=[1, 0.5])
    assert (scheduler.timesteps.tolist(), scheduler.sigmas.tolist()) == ([1000, 500], [1, 0.75, 0])
    assert scheduler.add_noise(torch.zeros(1), torch.ones(1), scheduler.timesteps[1:]) == 0.75


def test_default_ramp_means_this_many_steps():
    scheduler = OptimalScheduler(**FLOW, use_dynamic_shifting=True)
    counted = ready(scheduler, 8, mu=0.8).timesteps
    assert torch.equal(ready(scheduler, sigmas=torch.linspace(1, 1 / 8, 8).numpy(), mu=0.8).timesteps, counted)
    assert (ready(scheduler, 8, mu=1.5).timesteps[1:] > counted[1:]).all()


@pytest.mark.parametrize("schedule", ["optimal", "native"])
def test_shift_terminal_with_one_step(schedule):
    assert ready(OptimalScheduler(**FLOW, shift_terminal=0.02, schedule=schedule), 1).sigmas.tolist() == [1, 0]


@pytest.mark.parametrize("asked", [254, 254.0, torch.tensor(254), torch.tensor([254.0, 254.0], dtype=torch.bfloat16)])
def test_a_timestep_is_found_despite_rounding(asked):
    scheduler = ready(OptimalScheduler(), timesteps=[700, 254.00002, 10])
    scheduler.step(X, asked, X)
    assert scheduler.step_index == 2


def test_noise_comes_from_the_generators_alone():
    def sample(x, seeds, global_seed):
        torch.manual_seed(global_seed)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return loop(ready(OptimalScheduler(stochasticity=1), 6), x, generator=generators)

    together = sample(X, [5, 6], 0)
    assert torch.allclose(together, torch.cat([sample(X[:1], [5], 1), sample(X[1:], [6], 2)]))
    assert not torch.allclose(together, sample(X, [5, 7], 0))


def test_copies_in_turn_and_in_threads_equal_serial_runs():
    original = ready(OptimalScheduler(), 12)
    serial = [loop(copy.deepcopy(original), x) for x in (X, -X)]
    copies, samples = [copy.deepcopy(original) for _ in range(2)], [X, -X]
    for t in original.timesteps:
        samples = [s.step(wobble(x, t), t, x).prev_sample for s, x in zip(copies, samples, strict=True)]
    with ThreadPoolExecutor(2) as pool:
        threaded = list(pool.map(loop, copies, [X, -X]))
    assert torch.equal(torch.stack(samples), torch.stack(serial))
    assert torch.equal(torch.stack(threaded), torch.stack(serial))


def test_one_instance_in_two_loops_fails_clearly():
    shared = ready(OptimalScheduler(), 6)
    with pytest.raises(RuntimeError, match="own copy"):
        for t in shared.timesteps:
            shared.step(X, t, X)
            shared.step(X, t, X)

    run(ready(shared, 6), gaussian(0, 1), X, stop=2)
    other = threading.Thread(target=shared.set_timesteps, args=(6,))
    other.start()
    other.join()
    with pytest.raises(RuntimeError, match="Another thread"):
        shared.step(X, shared.timesteps[2], X)


@pytest.mark.parametrize("options", [{}, {"stochasticity": 1.0}, {"thresholding": True, "sample_max_value": 2.0}])
@pytest.mark.parametrize("start", [0, 3])
def test_step_never_reads_from_the_device(options, start):
    """A meta tensor has no values, so any read of one raises."""
    scheduler = ready(OptimalScheduler(**options), 6, device="meta")
    x = X.to("meta")
    for index, t in enumerate(scheduler.timesteps[start:], start):
        x = scheduler.add_noise(scheduler.step(x, t.clone() if index > start else t, x).prev_sample, x, t)
        assert scheduler.step_index == (index + 1 if index < 5 else None)


def test_memory_does_not_grow_with_the_steps():
    scheduler = ready(OptimalScheduler(), 200)
    run(scheduler, gaussian(0, 1), X, stop=199)
    assert len(scheduler._estimates) <= 4
    run(scheduler, gaussian(0, 1), X, start=199)
    assert not scheduler._estimates


def test_learned_variance_channels_are_ignored():
    doubled = loop(ready(OptimalScheduler(), 5), X, lambda x, t: torch.cat([wobble(x, t), x * 99], 1))
    assert torch.equal(doubled, loop(ready(OptimalScheduler(), 5), X))


@pytest.mark.parametrize("shape", [(96,), (2, 48), (2, 2, 24), (2, 3, 2, 4, 2)])
def test_any_rank_gives_the_same_numbers(shape):
    scheduler = ready(OptimalScheduler(clip_sample=True, pixel_corrections=False), 5)  # those are for images alone
    assert torch.allclose(loop(scheduler, X.view(shape)).view_as(X), loop(scheduler, X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype):
    scheduler, x = ready(OptimalScheduler(), 5), X.to(dtype)
    result = scheduler.step(x / 2, scheduler.timesteps[0], x).prev_sample
    assert torch.equal(result, scheduler.step(x.float() / 2, scheduler.timesteps[0], x.float()).prev_sample.to(dtype))


def test_inputs_are_neither_changed_nor_kept():
    """A compiled network may return the same buffer each time."""
    buffer, before = torch.empty_like(X), X.clone()
    scheduler = ready(OptimalScheduler(prediction_type="sample"), 6)
    assert torch.equal(loop(scheduler, X, lambda x, t: buffer.copy_(wobble(x, t))), loop(scheduler, X))
    assert torch.equal(X, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "fourth"}, "Unknown solver 'fourth'"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"schedule_options": {"rho": 3}}, "'optimal' cannot take.*rho"),
        ({"horizon": -1}, "horizon"),
        ({"horizon": math.nan}, "horizon"),
        ({"stochasticity": -0.5}, "stochasticity"),
        ({"stochasticty": 1}, "Did you mean 'stochasticity'"),
        ({"solver_order": 2}, "Unknown option 'solver_order'"),
        ({"prediction_type": "x0"}, "prediction_type 'x0'"),
        ({"beta_schedule": "cubic"}, "beta_schedule 'cubic'"),
        ({"beta_end": 2.0}, "betas"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        OptimalScheduler.from_config(d.DPMSolverMultistepScheduler().config, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"num_inference_steps": steps}, "whole number") for steps in (0, -1, 2.5, True, None, 10**9)]
    + [
        ({"timesteps": [10, 500]}, "descending"),
        ({"timesteps": [1500, 10]}, "past the last training timestep"),
        ({"timesteps": []}, "one or more"),
        ({"sigmas": [500, 1, 0]}, "above the model's highest"),
        ({"sigmas": [2, math.nan]}, "finite"),
        ({"sigmas": [2, 0], "timesteps": [5]}, "Only flow models take both"),
        ({"num_inference_steps": 5, "timesteps": [9, 5]}, "the given grid has 2"),
    ],
)
def test_bad_grids(arguments, message):
    with pytest.raises(ValueError, match=message):
        OptimalScheduler().set_timesteps(**arguments)


def test_bad_steps():
    scheduler = OptimalScheduler()
    with pytest.raises(ValueError, match="set_timesteps"):
        scheduler.step(X, 999, X)
    first, second, *_ = ready(scheduler, 5).timesteps
    with pytest.raises(ValueError, match=r"\(2, 1, 4, 4\).*\(2, 3, 4, 4\)"):
        scheduler.step(X[:, :1], first, X)
    with pytest.raises(ValueError, match="Timestep 3 is not in"):
        scheduler.step(X, 3, X)
    scheduler.step(X, first, X)
    with pytest.raises(ValueError, match="shape changed"):
        scheduler.step(X[:1], second, X[:1])
    with pytest.raises(ValueError, match="needs `mu`"):
        OptimalScheduler(**FLOW, use_dynamic_shifting=True).set_timesteps(4)
