import copy
from itertools import combinations

import numpy as np
import pytest
import torch

from schedsampler import OptimalScheduler
from schedsampler.calibration.driving import Driver
from schedsampler.calibration.path import Paths
from schedsampler.calibration.reference import Converged, Reference
from schedsampler.processes import Team
from schedsampler.sampling.exact import exact_pipeline


@pytest.fixture(scope="module")
def paths():
    pipe = exact_pipeline(sample_size=8)
    tap = Converged.from_config(OptimalScheduler.from_config(pipe.scheduler.config).config, pixel_corrections=False)
    return Paths(Reference(Driver(pipe, {}, 0, None, Team()), tap, 30, 8, torch.inf))


def test_three_calls_take_the_cheapest_of_all_grids_with_the_last_but_one_step_discounted(paths):
    cost, end = paths._cost, len(paths.grid) - 1
    found = paths.cheapest(3)
    grids = np.array([grid for grid in combinations(range(end), 3) if grid[0] <= found[0]])
    i, j, k = grids.T

    def best(weight):
        return [*grids[np.argmin(cost[i, i, j] + weight * cost[i, j, k] + 5 / 3 * cost[j, k, end])], end]

    assert found == best(5 / 9)
    assert found != best(1)


def test_a_twin_joins_the_grid_of_one_call_fewer_at_the_next_level_and_shares_its_nudge(paths):
    (path, told), (fewer, told_fewer) = paths.plan(5, twin=2), paths.plan(4, twin=None)
    assert path == [*fewer[:2], fewer[1] + 1, *fewer[2:]]
    assert torch.equal(told[[0, 1, 3, 4]], told_fewer)
    nudges = (told / paths.grid[path[:-1]]).tolist()
    assert nudges[2] == pytest.approx(nudges[1])


def test_a_twin_has_a_level_of_its_own_where_the_cheapest_calls_are_neighbours(paths):
    crowded, n = copy.copy(paths), len(paths.grid) - 1
    crowded._cost = paths._cost.copy()
    crowded._cost[:, range(n - 1), range(1, n)] = -1e3
    assert np.diff(crowded.plan(4, twin=None)[0])[:3].tolist() == [1, 1, 1]
    assert (np.diff(crowded.plan(5, twin=2)[0]) > 0).all()
