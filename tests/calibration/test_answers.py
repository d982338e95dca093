"""Each step aims against the miss of the call before it."""

from itertools import pairwise

import pytest
import torch
from scipy.integrate import solve_ivp

from schedsampler import OptimalScheduler, calibrate
from schedsampler.calibration import fit
from tests.calibration.test_calibrate import NOISE, latent_pipeline
from tests.helpers import loop, ready


@pytest.mark.parametrize("steps", [6, 7])
def test_answers_follow_the_ratio_of_sigmas_in_the_samples_own_scale(steps):
    """A flow's sample is the image and its noise over 1 + sigma."""
    grid = torch.tensor([*[torch.inf, 16, 8, 4, 2, 1, 0.5][:steps], 0]).double()
    shares = fit.answers(grid, OptimalScheduler(prediction_type="flow_prediction").levels)
    between = [0.5**0.8 * ratio for ratio in (17 / 9, 9 / 5, 5 / 3, 3 / 2, 4 / 3)]
    assert shares.tolist() == pytest.approx([0, *between, 0] if steps == 7 else [0] * 6)


def agreement(pipe):
    """The median cosine between one call's miss and the next one's, on fresh noise and against scipy's solution."""
    scheduler, samples = calibrate(pipe, steps=10, progress=False), []
    loop(ready(scheduler, 10), NOISE, lambda x, t: samples.append(x) or pipe.unet(x, t).sample)
    times = (1 / (1 + 1 / scheduler.calibration.tables[10].grid[:-1])).tolist()

    def velocity(time, x):
        return pipe.unet(torch.from_numpy(x).view(NOISE.shape), torch.tensor(1000 * time)).sample.flatten().numpy()

    path = solve_ivp(velocity, (1, times[-1]), NOISE.double().flatten(), t_eval=times, rtol=1e-7, atol=1e-7).y.T
    misses = (torch.stack(samples) - torch.from_numpy(path).view(-1, *NOISE.shape)).flatten(2)
    return float(torch.stack([torch.cosine_similarity(a, b) for a, b in pairwise(misses[1:])]).median())


def test_a_miss_is_followed_by_one_the_other_way(monkeypatch):
    pipe = latent_pipeline("flow")
    answered = agreement(pipe)
    monkeypatch.setattr(fit, "_FEWEST_STEPS", 11)
    plain = agreement(pipe)
    assert answered < 0 < plain - 0.1
