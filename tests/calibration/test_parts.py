import numpy as np
import pytest
import scipy.fft
import torch

from schedsampler import OptimalScheduler
from schedsampler.adapter.config import signature_of
from schedsampler.calibration.bands import Bands, as_planes, from_planes
from schedsampler.calibration.realism import KNOBS, knob_table
from schedsampler.calibration.regression import cross_validated
from schedsampler.calibration.store import Calibration
from tests.helpers import FLOW, loop, randn, ready


def test_transform_is_the_cosine_transform_of_scipy():
    x = randn(2, 3, 6, 10)
    modes = Bands(torch.eye(3).double(), 6, 10).forward(as_planes(x))
    assert np.allclose(modes[:, :, 0], scipy.fft.dctn(x.numpy(), axes=(2, 3), norm="ortho"))


@pytest.mark.parametrize("shape", [(2, 7), (2, 4, 50), (2, 50, 4), (2, 4, 6, 10), (2, 4, 3, 6, 10)])
def test_bands_invert_and_share_out_all_the_power(shape):
    x = randn(*shape)
    planes = as_planes(x)
    bands = Bands(torch.linalg.qr(randn(planes.shape[1], planes.shape[1])).Q, *planes.shape[-2:])
    modes = bands.forward(planes)
    assert torch.allclose(from_planes(bands.inverse(modes), x.shape), x)
    assert torch.allclose(bands.gram(modes[None]).sum((1, 2, 3, 4)), x.square().flatten(1).sum(1))


def test_regression_finds_true_weights_and_shrinks_false_ones():
    terms, truth = randn(20, 1, 2, 3, 30), torch.tensor([2.0, -1.0, 0.0]).double()
    target = torch.stack([truth @ terms[:, :, 0], randn(20, 1, 30, seed=1)], 2)
    data = torch.cat([terms, target[..., None, :]], 3)
    exact, noise = cross_validated(data @ data.mT)[0]
    assert torch.allclose(exact, truth, atol=1e-4)
    assert noise.abs().max() < 0.05


@pytest.mark.parametrize("model", [{}, FLOW, {"clip_sample": True, "clip_sample_range": 1e9}])
def test_knobs_at_rest_are_the_ordinary_solver(model):
    scheduler, x = ready(OptimalScheduler(**model), 12), randn(2, 3, 4, 4)
    expected = loop(scheduler, x)
    table = knob_table(torch.zeros(KNOBS), scheduler.grid, scheduler.levels, (3, 4, 4), "clip_sample" in model)
    scheduler.calibration = Calibration(signature_of(scheduler.config), (3, 4, 4), torch.eye(3), {12: table})
    assert torch.allclose(loop(ready(scheduler, 12), x), expected, atol=1e-4)
