"""Guidance by calls that see the sample transposed."""

import copy
import math
from dataclasses import replace

import pytest
import torch

from schedsampler import OptimalScheduler, calibrate, evaluate
from schedsampler.adapter.config import signature_of
from schedsampler.calibration.guidance import transposed_calls
from schedsampler.calibration.knobs import KNOBS, at_rest, turned
from schedsampler.calibration.step import CalibratedSolver, Table
from schedsampler.calibration.store import Calibration
from schedsampler.calibration.use import UncalibratedRunWarning
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.samplers import parse_sampler
from schedsampler.theory.models import GaussianMixture
from tests import tiny
from tests.calibration.test_calibrate import count_calls, images, sample
from tests.helpers import FLOW, SD, loop, lopsided, randn, ready, rmse, scales

SHAPE = (3, 8, 8)
X = randn(2, *SHAPE)
GREY = torch.rand(16, 3, 8, 8, generator=torch.Generator().manual_seed(0)) / 2 + 0.25


def pixels(batch):
    return batch.flatten(1)


IN_PIXELS = {"functionals": [pixels], "images": 64, "progress": False}


def first_order(transposed, steps=10, **model):
    scheduler = ready(OptimalScheduler(**model), steps)
    table = Table.blank(scheduler.grid, scheduler.grid[:-1], SHAPE, transposed)
    scheduler.calibration = Calibration(signature_of(scheduler.config), SHAPE, torch.eye(3), {steps: table})
    return ready(scheduler, steps)


def test_the_network_sees_those_calls_transposed_and_the_user_sees_every_estimate_upright():
    ours, upright, x, y = first_order((2, 4, 6)), first_order(()), X, X
    for index, t in enumerate(upright.timesteps):
        sideways = index in (2, 4, 6)
        assert torch.allclose(x, y.mT if sideways else y)
        x, estimate = ours.step(lopsided(x, t), t, x, return_dict=False)
        y, expected = upright.step(lopsided(y.mT, t).mT if sideways else lopsided(y, t), t, y, return_dict=False)
        assert torch.allclose(estimate, expected)
    assert torch.allclose(x, y)


@pytest.mark.parametrize("model", [SD, FLOW], ids=["finite horizon", "pure noise"])
@pytest.mark.parametrize(("knob", "strength"), [(0.0, 1.3), (-3.25, 0.0), (2.0, 2.1)])
def test_the_push_is_the_lead_of_the_upright_estimate_and_not_its_drift(model, knob, strength):
    scheduler = first_order((2, 4, 6), **model)
    blank, (drift, lead) = scheduler.calibration.tables[10], randn(2, *X.shape, seed=1)
    knobs = at_rest(blank).index_fill(0, torch.tensor([KNOBS, KNOBS + 1]), knob)
    sigmas = blank.grid.tolist()
    estimates = [X + drift * math.log(sigmas[call]) - lead * (call == 4) for call in (5, 4, 3)]
    pushed, plain = (
        CalibratedSolver(table, torch.eye(3), None, scheduler.levels, X).advance(5, X, estimates)
        for table in (turned(blank, knobs, scheduler.levels), blank)
    )
    (a, b), (next_a, next_b) = scales(scheduler, 4), scales(scheduler, 6)
    assert torch.allclose(pushed - plain, strength * (next_a - a * next_b / b) * lead, atol=1e-5)


@pytest.mark.parametrize("model", [SD, FLOW], ids=["finite horizon", "pure noise"])
@pytest.mark.parametrize("steps", [5, 6])
def test_a_twin_pushes_at_once_as_classifier_free_guidance_would_from_the_call_before(model, steps):
    (twin,) = transposed_calls(steps)
    scheduler = first_order((twin,), steps, **model)
    blank, lead = scheduler.calibration.tables[steps], randn(*X.shape, seed=1)
    guided = turned(blank, at_rest(blank), scheduler.levels)
    pushed, plain = (
        CalibratedSolver(table, torch.eye(3), None, scheduler.levels, X).advance(twin, X, [X - lead, X])
        for table in (guided, blank)
    )
    (a, b), (next_a, next_b) = scales(scheduler, twin - 1), scales(scheduler, twin + 1)
    assert torch.allclose(pushed - plain, 1.95 * (next_a - a * next_b / b) * lead, atol=1e-5)
    assert guided.weights.flatten(1).any(1).nonzero().tolist() == [[twin]]


@pytest.mark.parametrize("knob", [-4.0, 4.0])
def test_a_twin_is_told_its_level_with_the_same_shift_as_the_call_before(knob):
    scheduler = first_order((2,), 5, horizon=2.0)
    blank = scheduler.calibration.tables[5]
    shift = turned(blank, at_rest(blank).index_fill(0, torch.tensor(0), knob), scheduler.levels).told / blank.told
    assert shift[1:3].tolist() == pytest.approx([math.exp(0.08 * knob * 0.75**2)] * 2)


@pytest.mark.parametrize("steps", range(1, 51))
def test_each_transposed_call_lies_between_upright_ones_and_before_the_last_two(steps):
    calls = set(transposed_calls(steps))
    assert calls <= set(range(2, steps - 2))
    assert not calls & {call + 1 for call in calls}
    assert bool(calls) == (steps >= 5)


def inpaint(scheduler, network):
    x, kept = X, torch.arange(8) < 3
    for index, t in enumerate(scheduler.timesteps):
        x = scheduler.step(network(x, t), t, x).prev_sample
        if index < 9:
            x = torch.where(kept, scheduler.add_noise(X.cos(), X, scheduler.timesteps[index + 1]), x)
    return x


@pytest.mark.parametrize(
    "run",
    [
        inpaint,
        lambda scheduler, network: loop(scheduler, X, network, start=2),
        lambda scheduler, network: loop(scheduler, X[..., :6], network),
        lambda scheduler, network: loop(scheduler, X, network, eta=1.0, generator=torch.Generator().manual_seed(0)),
    ],
    ids=["inpainting", "img2img", "another size", "stochastic"],
)
def test_off_the_calibrated_path_nothing_is_transposed(run):
    with pytest.warns(UncalibratedRunWarning):
        ours, upright = (run(first_order(calls), lopsided) for calls in (transposed_calls(10), ()))
    assert torch.equal(ours, upright)


def test_a_run_that_leaves_the_calibration_on_a_transposed_call_ends_upright():
    results = []
    for scheduler in (first_order((2, 4, 6)), first_order(())):
        x = X
        with pytest.warns(UncalibratedRunWarning, match="adds noise"):
            for index, t in enumerate(scheduler.timesteps):
                if index == 4:
                    scheduler.add_noise(X, X, t)
                x = scheduler.step(x.sin(), t, x).prev_sample
        results.append(x)
    assert torch.allclose(*results)


def confused_pipeline():
    """A model that makes a third of its images on their side."""
    pipe = exact_pipeline(sample_size=8, components=2)
    means, variances = pipe.unet.mixture.means, pipe.unet.mixture.variances[0]
    both = torch.cat([means, means.view(-1, *SHAPE).mT.flatten(1)])
    pipe.unet.mixture = GaussianMixture(both, variances, [1 / 3, 1 / 3, 1 / 6, 1 / 6])
    return pipe


def converged(pipe, seed):
    return images(pipe, parse_sampler("converged", pipe).build(), 30, seed)


@pytest.fixture(scope="module")
def confused():
    pipe, upright = confused_pipeline(), exact_pipeline(sample_size=8, components=2)
    return pipe, upright, calibrate(pipe, [5, 6, 10], reference=converged(upright, 0), **IN_PIXELS)


@pytest.mark.parametrize(("steps", "calls"), [(5, (2,)), (6, (3,)), (10, (2, 4, 6))])
def test_guidance_removes_the_images_that_the_data_lack(confused, steps, calls):
    pipe, upright, tuned = confused
    assert tuned.calibration.tables[steps].transposed == calls
    seeds = range(2, 6)
    data = torch.cat([converged(upright, 10 + seed) for seed in seeds])
    guided, exact = (
        evaluate(made, data, [pixels])["pixels"]
        for made in (
            torch.cat([images(pipe, tuned, steps, seed) for seed in seeds]),
            torch.cat([converged(pipe, seed) for seed in seeds]),
        )
    )
    assert guided.high < exact.low


def test_a_guided_run_takes_no_extra_call_and_is_saved_whole(confused):
    pipe, _, tuned = confused
    pipe = copy.deepcopy(pipe)
    tuned.save_pretrained("saved")
    calls = count_calls(pipe)
    loaded = OptimalScheduler.from_pretrained("saved")
    again = sample(pipe, loaded, 10, X)
    assert calls == [2] * 10
    assert torch.equal(again, sample(pipe, tuned, 10, X))
    before = loaded.calibration.checksum()
    loaded.calibration.tables[10] = replace(loaded.calibration.tables[10], transposed=())
    assert before == tuned.calibration.checksum() != loaded.calibration.checksum()
    assert rmse(again, sample(pipe, loaded, 10, X)) > 0.01


def test_guidance_is_left_out_where_it_leads_away_from_the_data():
    """These data lie on their side more often than the model's images do."""
    pipe = confused_pipeline()
    tuned = calibrate(pipe, [5, 10], reference=converged(pipe, 0).mT, **IN_PIXELS)
    assert [table.transposed for table in tuned.calibration.tables.values()] == [(), ()]


@pytest.mark.parametrize(
    ("make", "tried"),
    [(lambda: tiny.ddpm(sample_size=8), True), (lambda: tiny.ddpm(sample_size=(8, 12)), False), (tiny.sd, False)],
    ids=["unconditional", "not square", "with a prompt"],
)
def test_where_guidance_is_tried(make, tried, monkeypatch):
    seen, oriented = set(), CalibratedSolver.oriented
    monkeypatch.setattr(
        CalibratedSolver, "oriented", lambda self, *rest: seen.add(self.table.transposed) or oriented(self, *rest)
    )
    monkeypatch.setattr("schedsampler.calibration.realism.best_knobs", lambda *arguments: arguments[-1])
    pipe, arguments = make()
    arguments.pop("batch_size", None)
    calibrate(pipe, 7, reference=GREY, functionals=["moments"], images=4, progress=False, **arguments)
    assert seen == ({(), (2, 4)} if tried else {()})
