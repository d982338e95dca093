"""Features of pretrained networks. They see what people see, but no bound on their derivatives is known."""

import math
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from schedsampler.fetching import fetching

_BATCH = 16


def dinov2(images: Tensor, model: str = "facebook/dinov2-small") -> Tensor:
    """The pooled output of DINOv2, or of any transformers vision model with ImageNet normalisation."""
    return _features(_from_transformers(model, images.device), images)


def backbone(images: Tensor, model: str = "resnet18") -> Tensor:
    """What a torchvision classifier feeds to its last layer.

    `model` is an architecture, with torchvision's own weights, or "architecture@weights", where the weights are a
    safetensors file or a hub repository that holds a `model.safetensors`.
    """
    return _features(_from_torchvision(model, images.device), images)


def prepare(images: Tensor) -> Tensor:
    """224 pixels by antialiased bicubic resizing, with ImageNet's normalisation."""
    if images.ndim != 4:
        raise ValueError(f"A feature network needs images, but got vectors of shape {tuple(images.shape)}.")
    resized = interpolate(images, (224, 224), mode="bicubic", antialias=True).clamp(0, 1)
    mean, spread = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((resized - mean) / spread).contiguous(memory_format=torch.channels_last)


def _features(network: torch.nn.Module, images: Tensor) -> Tensor:
    # TF32 convolutions, the default on recent GPUs, would make the features depend on the device.
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        outputs = [network(prepare(batch)) for batch in images.split(_BATCH)]
    features = torch.cat([getattr(output, "pooler_output", output).flatten(1) for output in outputs])
    return features / math.sqrt(features.shape[1])


@lru_cache(4)
def _from_transformers(model: str, device: torch.device) -> torch.nn.Module:
    from transformers import AutoModel

    with fetching("feature network", model):
        options = {"use_safetensors": True, "trust_remote_code": False, "output_loading_info": True}
        network, report = AutoModel.from_pretrained(model, **options)
    # transformers fills missing weights at random, and so differently in each process.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"The feature network {model!r} has no weights for {missing[0]}.")
    if report["missing_keys"]:
        network.pooler.dense = network.pooler.activation = torch.nn.Identity()  # which leaves the class token
    return network.to(device, torch.float32).eval()


@lru_cache(4)
def _from_torchvision(model: str, device: torch.device) -> torch.nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision.models import get_model

    architecture, _, weights = model.partition("@")
    try:
        network = get_model(architecture, weights=None if weights else "DEFAULT")
    except OSError as error:
        raise OSError(
            f"Could not download torchvision's weights for {architecture!r}: {error}. Name a safetensors file or a "
            "hub repository in their place, as in torchvision:ARCH@WEIGHTS."
        ) from error
    if weights:
        with fetching("weights", weights):
            path = weights if Path(weights).is_file() else hf_hub_download(weights, "model.safetensors")
            state = load_file(path)
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(f"The weights {weights!r} are not those of a torchvision {architecture}.") from error
    layers = [name for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)]
    if not layers:
        raise ValueError(f"The torchvision model {architecture!r} does not end in a linear classifier.")
    network.set_submodule(layers[-1], torch.nn.Identity())
    return network.to(device, memory_format=torch.channels_last).eval()
