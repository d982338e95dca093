import numpy as np
import pytest
import scipy.fft
import torch

from schedsampler.calibration.bands import Bands, as_planes, from_planes
from schedsampler.calibration.fit import _at_full_power, fit_row
from schedsampler.calibration.gates import by_window
from schedsampler.calibration.regression import cross_validated, shrunk_mean
from tests.helpers import randn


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
    exact, noise = cross_validated(data @ data.mT, torch.tensor([[True, True, True], [True, False, False]]))[0]
    assert torch.allclose(exact, truth, atol=1e-4)
    assert noise.abs().max() < 0.05


def test_gates_pass_everything_where_there_is_no_noise_and_nothing_in_flat_areas():
    noise, change = randn(2, 2, 3, 1, 8, 12)
    assert torch.allclose(by_window(noise, change, change, 1e-12), torch.stack([noise, change]))
    change[..., 6:] = 0
    passed = by_window(noise, change, change, 0.3)[0]
    assert not passed[..., 8:].any()
    assert passed[..., :4].std() > 0.5


def test_gates_pass_noise_across_an_edge_and_not_along_it():
    stripes = torch.tensor([1.0, -1.0]).repeat(6).expand(1, 1, 1, 12, 12)
    across, along = (by_window(noise, stripes, stripes, 0.3)[0, ..., 2:-2, 2:-2] for noise in (stripes, stripes.mT))
    # In any window, 1/9 of the stripes' power is in the constant, and the rest is in one cosine.
    constant, cosine = (share * share**0.5 / (share**0.5 + 0.1) for share in (1 / 9, 8 / 9))
    assert torch.allclose(across.abs(), torch.tensor(constant + cosine))
    assert torch.allclose(along.abs(), torch.tensor(constant))


@pytest.mark.parametrize("share", [0.0, 0.4])
def test_the_last_step_keeps_the_gated_noise_that_the_target_has_and_no_more(share):
    data = torch.zeros(8, 400, 1, 1, 32, 32)
    data[0], data[-3], data[-1] = randn(3, 400, 1, 1, 32, 32) * torch.tensor([100, 2, 1]).view(3, 1, 1, 1, 1, 1)
    data[-1] += share * data[-3]
    weights, _ = fit_row(Bands(torch.eye(1), 32, 32), data, lambda rows: rows, False, True)
    assert weights[-2, 0, 5:].tolist() == pytest.approx([share] * 7, abs=0.008)
    assert not weights[-1].any()


@pytest.mark.parametrize(("last", "weight"), [(False, 0.0), (True, 1.09**0.5 - 1)])
def test_only_the_last_step_makes_up_for_detail_that_it_cannot_predict(last, weight):
    """The target is D plus independent detail with 9% of its power."""
    data = torch.zeros(8, 400, 1, 1, 32, 32)
    data[0], data[-1] = randn(400, 1, 1, 32, 32), 0.3 * randn(400, 1, 1, 32, 32, seed=1)
    weights, _ = fit_row(Bands(torch.eye(1), 32, 32), data, lambda rows: rows, False, last)
    assert weights[0, 0, 5:].tolist() == pytest.approx([weight] * 7, abs=0.008)


def test_an_offset_keeps_only_what_chance_cannot_explain():
    """Of two groups, one has a true mean of 0 and the other one of 2. The plain mean's variance is 1/25."""
    groups = torch.arange(36).view(6, 6) // 18
    found = shrunk_mean(2 * groups + randn(25, 400, 6, 6), torch.full((25,), 1 / 25).double(), groups)
    assert found[:, :3].square().mean() < 0.1 / 25
    assert (found[:, 3:] - 2).square().mean() == pytest.approx(1 / 25, rel=0.1)


def test_an_image_that_strays_to_another_mode_barely_moves_the_offset():
    """All images have a gap of 1, and one of the 25 has 50 more. The plain mean is 3."""
    data = torch.zeros(8, 25, 1, 1, 16, 16)
    data[-1] = 1 + 0.01 * randn(25, 1, 1, 16, 16)
    data[-1, 0] += 50
    _, offset = fit_row(Bands(torch.eye(1), 16, 16), data, lambda rows: rows, True, False)
    assert (offset - 1).abs().max() < 0.1


def test_the_last_gain_ignores_detail_that_happens_to_lie_along_the_estimate():
    """With few images, the target's own power would move the gain by twice that chance product."""
    estimate, detail = randn(2, 4, 1, 1, 32, 32).float()
    grams = [Bands(torch.eye(1), 32, 32).gram(torch.stack([estimate, 0.3 * sign * detail])) for sign in (1, -1)]
    along, against = (_at_full_power(gram, torch.zeros(1, 12, 1).double()) for gram in grams)
    assert torch.allclose(along, against)
    assert float(along[0, -3]) == pytest.approx(1.09**0.5 - 1, abs=0.01)
