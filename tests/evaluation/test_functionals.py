import math
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTModel

from schedsampler import Functional, evaluate, register_functional
from schedsampler.evaluation.functionals import DEFAULT
from schedsampler.evaluation.functionals.networks import backbone, dinov2, prepare
from schedsampler.evaluation.functionals.pixels import BANDS, POWER_FLOOR, fourier, moments, spectrum
from tests.helpers import randn


def scenes(count, seed):
    """Smooth random images, each with its own colours."""
    coarse = randn(count, 3, 4, 4, seed=seed) + randn(count, 3, 1, 1, seed=seed + 1)
    return torch.nn.functional.interpolate(coarse, 16, mode="bilinear").sigmoid().float()


def derivative_norms(functional, image):
    """The largest first derivative of any <u, phi>, and the largest second derivative of some, by autograd."""
    size = image.numel()

    def phi(flat):
        return functional(flat.view_as(image))[0]

    jacobian = torch.func.jacrev(phi)(image.flatten())
    directions = [
        *torch.eye(len(jacobian)).double()[[0, -1]],
        torch.nn.functional.normalize(randn(len(jacobian)), dim=0),
    ]
    hessians = [torch.func.jacrev(torch.func.grad(lambda x, u=u: u @ phi(x)))(image.flatten()) for u in directions]
    second = max(float(torch.linalg.eigvalsh(hessian).abs().max()) for hessian in hessians)
    return float(torch.linalg.matrix_norm(jacobian, 2)) * math.sqrt(size), second * size


SPECTRUM_FLOOR = POWER_FLOOR * 2 / 16**2
BOUNDS = {
    moments: (4.5, 11),
    fourier: (8, 64),
    spectrum: (1 / math.sqrt(SPECTRUM_FLOOR), 2 / SPECTRUM_FLOOR),
}


@pytest.mark.parametrize("functional", BOUNDS)
@pytest.mark.parametrize("kind", ["scene", "white", "faint"])
def test_stated_derivative_bounds_hold(functional, kind):
    image = {"scene": scenes(1, 0), "white": torch.ones(1, 3, 16, 16), "faint": 0.5 + 1e-3 * randn(1, 3, 16, 16)}[kind]
    first, second = derivative_norms(functional, image.double())
    assert 0 <= first <= BOUNDS[functional][0]
    assert 0 < second <= BOUNDS[functional][1]


def test_moments_are_those_of_numpy():
    image = scenes(1, 0)
    pixels = (2 * image[0].flatten(1) - 1).numpy()
    mean, upper = pixels.mean(1), np.triu_indices(3)
    expected = np.concatenate([mean, np.outer(mean, mean)[upper], np.cov(pixels, bias=True)[upper]])
    assert np.allclose(moments(image)[0] * math.sqrt(15), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(32, 32), (45, 64)])
def test_white_noise_has_its_variance_in_every_band(shape):
    power = (spectrum(0.5 + 0.1 * randn(400, 3, *shape)) * math.sqrt(BANDS)).exp().mean(0)
    assert power.tolist() == pytest.approx([0.01] * BANDS, rel=0.06)


@pytest.mark.parametrize("name", DEFAULT)
def test_defaults_see_mode_collapse_with_the_mean_unchanged(name):
    reference, samples = scenes(256, 0), scenes(256, 2)
    assert not evaluate(samples, reference)[name].significant
    assert evaluate(0.5 + 0.5 * (samples - 0.5), reference)[name].significant


def test_fourier_sees_a_few_images_repeated():
    assert evaluate(scenes(4, 2).repeat(32, 1, 1, 1), scenes(128, 0))["fourier"].significant


def test_own_functions_linear_and_not():
    def brightness(images):
        return images.mean((1, 2, 3))

    dark, light = torch.full((4, 3, 8, 8), 0.2), torch.full((5, 3, 8, 8), 0.6)
    register_functional("scaled", lambda images, factor: float(factor) * brightness(images))
    result = evaluate(dark, light, [brightness, "scaled:10", Functional(brightness, torch.log, "log")])
    assert {name: e.error for name, e in result.items()} == pytest.approx(
        {"brightness": 0.4, "scaled:10": 4, "log": math.log(3)}
    )


@pytest.mark.parametrize(
    ("functionals", "message"),
    [
        (["spectrun"], "Did you mean 'spectrum'"),
        ([], "at least one"),
        ([lambda x: x.sum()], "one row for each"),
        ([lambda x: x / 0], "not finite"),
        ([lambda x: x, lambda x: 2 * x], "share a name"),
    ],
)
def test_bad_functionals(functionals, message):
    with pytest.raises(ValueError, match=message):
        evaluate(scenes(4, 0), scenes(4, 2), functionals)


def test_networks_give_the_features_of_their_libraries():
    images = scenes(3, 0)
    vit = Dinov2Model(Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, patch_size=56)).eval()
    vit.save_pretrained("vit")
    assert torch.allclose(dinov2(images, "vit") * math.sqrt(8), vit(prepare(images)).last_hidden_state[:, 0], atol=1e-5)
    resnet = torchvision.models.resnet18().eval()
    save_file(resnet.state_dict(), "resnet.safetensors")
    features = backbone(images, "resnet18@resnet.safetensors") * math.sqrt(512)
    assert torch.allclose(resnet.fc(features), resnet(prepare(images)), atol=1e-4)


def test_networks_see_a_fine_checkerboard_as_flat():
    board = ((torch.arange(1024)[:, None] + torch.arange(1024)) % 2).float().expand(1, 3, -1, -1)
    assert torch.allclose(prepare(board), prepare(torch.full((1, 3, 8, 8), 0.5)), atol=0.03)


def test_a_network_that_cannot_be_loaded_is_explained(monkeypatch):
    def unreachable(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", unreachable)
    save_file({"other": torch.zeros(1)}, "other.safetensors")
    for network, model, message in [
        (backbone, "resnet18", "no route.*ARCH@WEIGHTS"),
        (backbone, "resnet18@./absent", r"no file or folder \./absent"),
        (backbone, "resnet18@other.safetensors", "not those of a torchvision resnet18"),
        (dinov2, "./absent", r"no file or folder \./absent"),
    ]:
        with pytest.raises((OSError, ValueError), match=message):
            network(scenes(2, 0), model)


def test_weights_that_a_checkpoint_lacks_are_never_made_up():
    """A classifier's checkpoint has no pooler, and transformers would draw one at random."""
    images, sizes = scenes(2, 0), {"hidden_size": 8, "num_attention_heads": 2, "patch_size": 56}
    vit = ViTModel(ViTConfig(num_hidden_layers=1, **sizes), add_pooling_layer=False).eval()
    for name in ("classifier", "cut"):
        vit.save_pretrained(name)
    token = vit(prepare(images)).last_hidden_state[:, 0]
    assert torch.allclose(dinov2(images, "classifier") * math.sqrt(8), token, atol=1e-5)
    ViTConfig(num_hidden_layers=2, **sizes).save_pretrained("cut")
    with pytest.raises(ValueError, match="'cut' has no weights for"):
        dinov2(images, "cut")
