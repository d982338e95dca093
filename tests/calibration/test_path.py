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
