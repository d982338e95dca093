import math

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from schedsampler import SmoothFunctionalError, evaluate

X, Y = (torch.randint(top, (20, 3, 8, 8), generator=torch.Generator().manual_seed(top)).byte() for top in (256, 200))


class Corner(torch.nn.Module):
    num_features = 6

    def forward(self, images):
        return images[:, :, 0, :2].flatten(1).float() / 255


@pytest.mark.parametrize("paired", [False, True])
def test_streaming_equals_evaluate(paired):
    metric = SmoothFunctionalError(paired=paired)
    for x, y in zip(X.split(7), Y.split(7), strict=True):
        metric(x / 255, y) if paired else (metric.update(x / 255, real=False), metric.update(y, real=True))
    values = metric.compute()
    for name, estimate in evaluate(X, Y, paired=paired).items():
        streamed = [float(values[name + part]) for part in ("", "_low", "_high", "_detectable")]
        assert streamed == pytest.approx(list(vars(estimate).values()), rel=1e-4)
    metric.reset()
    metric.update(X, real=False)
    with pytest.raises(ValueError, match="more images"):
        metric.compute()


def test_ids_drop_repeats_and_match_pairs():
    metric, order = SmoothFunctionalError("moments", paired=True), torch.randperm(20)
    metric.update(X, real=False, ids=range(20))
    metric.update(X[:3], real=False, ids=range(3))
    metric.update(Y[order], real=True, ids=order)
    assert float(metric.compute()["moments_high"]) == pytest.approx(evaluate(X, Y, paired=True)["moments"].high)


def test_signed_floats_are_never_read_as_unit_ones():
    with pytest.raises(ValueError, match="outside the value range"):
        SmoothFunctionalError().update(X / 127.5 - 1)
    metric = SmoothFunctionalError("moments", value_range=(-1, 1))
    metric.update(X / 127.5 - 1, Y / 127.5 - 1)
    assert float(metric.compute()["moments"]) == pytest.approx(evaluate(X, Y)["moments"].error)


def test_sizes_must_agree_unless_one_is_given():
    metric = SmoothFunctionalError()
    metric.update(X, Y[..., :6, :6])
    with pytest.raises(ValueError, match="differ in size"):
        metric.compute()
    metric = SmoothFunctionalError(size=6)
    metric.update(X, Y[..., :6, :6])
    assert float(metric.compute()["spectrum"]) == pytest.approx(evaluate(X, Y[..., :6, :6])["spectrum"].error)


@pytest.mark.filterwarnings("ignore:Metric `Kernel")
def test_in_a_collection_its_fid_and_kid_are_those_of_torchmetrics():
    def corner(images):
        return Corner()(images * 255) / math.sqrt(6)

    collection = MetricCollection(
        {
            "ours": SmoothFunctionalError([corner], fid_kid=True),
            "other": SmoothFunctionalError("spectrum"),
            "fid": FrechetInceptionDistance(Corner()),
            "kid": KernelInceptionDistance(Corner(), subset_size=20),
        }
    )
    for images, real in ((X[:9], False), (Y, True), (X[9:], False)):
        collection.update(images, real=real)
    values = collection.compute()
    assert float(values["corner_fid"]) == pytest.approx(float(values["fid"]), rel=1e-4)
    assert float(values["corner_kid"]) == pytest.approx(float(values["kid"][0]), rel=1e-3)
    assert float(values["spectrum"]) == pytest.approx(evaluate(X, Y)["spectrum"].error)


def test_fewer_samples_than_features_gives_finite_answers():
    result = evaluate(X[:3], Y[:2], "fourier", fid_kid=True)
    assert all(map(math.isfinite, [*vars(result["fourier"]).values(), result.fid["fourier"], result.kid["fourier"]]))
