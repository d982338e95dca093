"""Calibration against real images."""

import math

import diffusers as d
import pytest
import torch

from schedsampler import OptimalScheduler, calibrate, evaluate
from schedsampler.calibration.bands import Bands, as_planes
from schedsampler.calibration.gates import by_window
from schedsampler.calibration.knobs import KNOBS, turned
from schedsampler.calibration.realism import ROUNDS, best_horizon, best_knobs
from schedsampler.calibration.step import CalibratedSolver, Table
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.samplers import parse_sampler
from tests.calibration.test_calibrate import images, sample
from tests.helpers import FLOW, SD, randn, ready


@pytest.mark.parametrize(("model", "ideal", "chosen"), [({}, 41, 40), ({}, 4, 5), ({}, 11, 10), (SD, 20, 14.55)])
def test_horizon_walks_to_the_best_within_the_models(model, ideal, chosen):
    found = best_horizon(lambda horizon: (horizon - math.log(ideal)) ** 2, OptimalScheduler(**model).levels)
    assert math.exp(found) == pytest.approx(chosen, rel=0.01)


def test_horizon_ignores_a_gain_that_the_knobs_could_match():
    assert best_horizon(lambda horizon: 1 - horizon / 10, OptimalScheduler().levels) == pytest.approx(math.log(10))
    assert best_horizon(abs, OptimalScheduler(**FLOW).levels) is None


def test_search_finds_the_setting_behind_curved_and_noisy_features():
    slopes, truth, noise = randn(KNOBS, 200), randn(KNOBS, seed=1), randn(64 * ROUNDS, 200, seed=2)

    def mean(knobs):
        return (knobs + 0.05 * knobs**2) @ slopes

    found = best_knobs(lambda knobs, seeds: mean(knobs) + noise[seeds], lambda: mean(truth), 64, 0 * truth)
    assert torch.allclose(found, truth, atol=0.05)


def test_the_last_knob_scales_the_finest_bands_and_nothing_else():
    pipe, noise = exact_pipeline(), randn(2, 3, 16, 16).float()
    scheduler, bands = calibrate(pipe, 3, images=4, progress=False), Bands(torch.eye(3), 16, 16)
    before = bands.forward(as_planes(sample(pipe, scheduler, 3, noise)))
    tables = scheduler.calibration.tables
    tables[3] = turned(tables[3], torch.eye(KNOBS)[-1], scheduler.levels)
    after = bands.forward(as_planes(sample(pipe, scheduler, 3, noise)))
    assert torch.allclose(after, before * torch.where(bands.index >= 8, math.exp(0.1), 1), atol=1e-4)


@pytest.mark.parametrize("model", [SD, FLOW], ids=["finite horizon", "pure noise"])
@pytest.mark.parametrize("knob", [-4.0, 4.0])
def test_the_first_knob_keeps_the_told_levels_in_order_and_within_the_models(model, knob):
    scheduler = ready(OptimalScheduler(**model, schedule="exponential"), 50)
    table = Table.blank(scheduler.grid, scheduler.grid[:-1], (3, 8, 8))
    told = turned(table, knob * torch.eye(KNOBS)[0], scheduler.levels).told
    assert (told.diff() < 0).all()
    assert told[0] <= scheduler.levels.sigmas[-1] * (1 + 1e-9)
    assert told[-1] == table.told[-1]
    if knob < 0:
        assert told[1] / table.told[1] == pytest.approx(math.exp(-0.32 * (48 / 49) ** 2))


def test_grain_reaches_samples_that_have_no_image_plane():
    """A packed token is its own window, so the knob passes a share of the noise r, between none and all of 0.2."""
    scheduler, x = ready(OptimalScheduler(), 2), randn(2, 16, 4)
    blank, estimates = Table.blank(scheduler.grid, scheduler.grid[:-1], (16, 4)), [x.sin(), x.cos()]
    solvers = [
        CalibratedSolver(table, torch.eye(4), by_window, scheduler.levels, x)
        for table in (turned(blank, torch.eye(KNOBS)[7], scheduler.levels), blank)
    ]
    with_grain, without = (solver.advance(1, x, estimates) for solver in solvers)
    share = (with_grain - without) / (x - solvers[0].scales[1][0] * estimates[0])
    assert 0 < share.min() < share.max() < 0.2


@pytest.mark.parametrize(("steps", "model"), [(5, None), (2, d.FlowMatchEulerDiscreteScheduler())])
def test_real_images_pull_the_sampler_towards_them(steps, model):
    """The data have more contrast than the model learned, so copying the converged run would not help."""
    pipe, truth = (exact_pipeline(model, sample_size=8, spread=spread) for spread in (0.25, 0.3))
    converged = parse_sampler("converged", pipe).build()

    tuned = calibrate(
        pipe, steps, reference=images(truth, converged, 30, 0), functionals=["moments"], images=64, progress=False
    )
    held_out = images(truth, converged, 30, 1)
    ours, copy = (
        evaluate(images(pipe, *run, 2), held_out, "spectrum")["spectrum"] for run in ((tuned, steps), (converged, 50))
    )
    assert ours.high < copy.low


def test_copies_of_one_real_image_are_refused():
    copies = torch.rand(1, 3, 8, 8).repeat(16, 1, 1, 1)
    with pytest.raises(ValueError, match="all alike in 'spectrum'"):
        calibrate(exact_pipeline(sample_size=8), 2, reference=copies, functionals=["spectrum"], images=4)
