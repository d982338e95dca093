"""Intervals against known answers."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsampler.evaluation.statistics import distance, nonlinear_difference, squared_distance_replicates
from tests.helpers import randn

TRIALS = 1000


def trials(count, dimension, paired, shape, sizes):
    """For each trial and each size of the true error, that error and its estimate.

    Trials draw rows from a fixed pool with mean 0, which is a law with a known answer and is quick to sample.
    """
    spread = torch.ones(dimension) if shape == "white" else 1 / torch.arange(1, dimension + 1) ** 0.75
    pool = randn(8192, dimension, dtype=torch.float32)
    if shape == "skewed":
        pool = pool.exp().sqrt()
    pool = (pool - pool.mean(0)) / pool.std(0) * spread
    direction = randn(dimension, seed=1).float() * spread
    noise = float((spread**4).sum() ** 0.25) / math.sqrt(count)
    generator = torch.Generator().manual_seed(2)
    for _ in range(TRIALS):
        x, y = pool[torch.randint(len(pool), (2, count), generator=generator)]
        for size in sizes:
            shift = direction * (size * noise / direction.norm())
            yield size, size * noise, distance(x + shift + (5 * y if paired else 0), 5 * y if paired else y, paired)


def check_coverage(count, dimension, paired, shape, sizes):
    results = list(trials(count, dimension, paired, shape, sizes))
    for size in sizes:
        rows = [(truth, e) for own, truth, e in results if own == size]
        covered = sum(e.low <= truth <= e.high for truth, e in rows) / TRIALS
        # At a true error of 0 only the lower end can miss, so 97.5% is the nominal figure there.
        assert 0.93 <= covered <= (0.995 if size < 4 else 0.975), (size, covered)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("count", "dimension"), [(32, 16), (512, 16), (32, 3072)])
@pytest.mark.parametrize("shape", ["white", "skewed"])
def test_intervals_cover_without_padding(count, dimension, paired, shape):
    check_coverage(count, dimension, paired, shape, (0, 2, 10))


def test_interval_covers_an_error_that_lies_partly_along_the_noisiest_direction():
    spread, shift, generator = torch.tensor([1.0] + [0.3] * 15), torch.zeros(16), torch.Generator().manual_seed(0)
    shift[:2] = 0.25
    draws = (torch.randn(2, 256, 16, generator=generator) * spread for _ in range(TRIALS))
    assert sum(distance(x + shift, y).high < float(shift.norm()) for x, y in draws) / TRIALS < 0.04


@pytest.mark.parametrize("paired", [False, True])
def test_detectable_error_is_found_four_times_in_five(paired):
    detectable = [e.detectable for _, _, e in trials(32, 16, paired, "white", [0])]
    size = sum(detectable) / TRIALS / (2 / math.sqrt(32))
    found = sum(e.significant for _, _, e in trials(32, 16, paired, "white", [size])) / TRIALS
    assert found == pytest.approx(0.8, abs=0.07)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.integers(2, 12), st.integers(2, 12), st.integers(1, 20), st.floats(1e-6, 1e6))
def test_estimate_is_the_unbiased_sum_over_pairs(n, m, dimension, unit):
    x, y = (randn(n, dimension) + 1) * unit, randn(m, dimension, seed=1) * unit
    within = sum(float((z @ z.T).fill_diagonal_(0).sum()) / (len(z) * (len(z) - 1)) for z in (x, y))
    result = distance(x, y)
    assert result.error**2 == pytest.approx(max(within - 2 * float((x @ y.T).mean()), 0), rel=1e-6, abs=1e-9 * unit**2)
    assert 0 <= result.low <= result.error <= result.high < math.inf


def test_identical_pairs_and_constant_offsets_are_exact():
    x = randn(8, 4)
    assert vars(distance(x, x, paired=True)) == {"error": 0, "low": 0, "high": 0, "detectable": 0}
    assert distance(x + 1, x, paired=True).low == pytest.approx(2)


def test_replicates_centre_on_the_estimate():
    x, y = randn(64, 300) + 0.2, randn(80, 300, seed=1)
    assert float(squared_distance_replicates(x, y, False).mean()) == pytest.approx(distance(x, y).error ** 2, rel=0.03)


@pytest.mark.parametrize(("spread", "paired"), [(1.0, False), (1.5, False), (1.5, True)])
def test_jackknife_covers_a_difference_of_variances(spread, paired):
    def variance(mean):
        return mean[1] - mean[0] ** 2

    generator, covered, truth = torch.Generator().manual_seed(0), 0, (spread**2 - 1) / 12
    for _ in range(TRIALS):
        u, v = torch.rand(2, 32, generator=generator, dtype=torch.float64)
        x, y = spread * u, u if paired else v
        result = nonlinear_difference(variance, torch.stack([x, x**2], 1), torch.stack([y, y**2], 1), paired)
        covered += result.low <= truth <= result.high
    assert result.error == pytest.approx(abs(float(x.var() - y.var())))
    assert 0.93 <= covered / TRIALS <= 0.98
