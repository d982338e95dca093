"""Load a pipeline onto the fast path."""

from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import DiffusionPipeline

from schedsampler.adapter.config import FORMAT_KEY
from schedsampler.fetching import fetching
from schedsampler.files import read_object
from schedsampler.processes import Team
from schedsampler.sampling.diagnosis import explaining
from schedsampler.sampling.unconditional import UnconditionalPipeline
from schedsampler.scheduler import OptimalScheduler

EXACT = "exact"


def load_pipeline(
    model: str,
    team: Team | None = None,
    *,
    variant: str | None = None,
    half: bool = False,
    compile: bool = False,
    trust_remote_code: bool = False,
    safety_checker: bool = True,
) -> Any:
    """A pipeline from a hub name, a folder, or "exact" for the built-in model. Only safetensors weights are read."""
    team = team or Team()
    if model == EXACT:
        from schedsampler.sampling.exact import exact_pipeline

        return exact_pipeline().to(team.device)
    if Path(model).exists() and not (Path(model) / "model_index.json").is_file():
        raise FileNotFoundError(f"{model} is not a pipeline folder: it has no model_index.json.")
    dtype = (torch.float16 if team.device.type != "cpu" else torch.bfloat16) if half else torch.float32
    with team.leader_first(), explaining(model, variant), fetching("model", model):
        pipe = DiffusionPipeline.from_pretrained(
            model,
            dtype=dtype,
            variant=variant,
            use_safetensors=True,
            trust_remote_code=trust_remote_code,
            **_stock_scheduler(Path(model)),
        )
    if type(pipe).__name__ in ("DDPMPipeline", "DDIMPipeline", "PNDMPipeline"):
        scheduler = pipe.scheduler
        if FORMAT_KEY in scheduler.config and type(pipe).__name__ != "DDPMPipeline":  # the others convert ours
            scheduler = OptimalScheduler.from_pretrained(model, subfolder="scheduler")
        pipe = UnconditionalPipeline(pipe.unet, scheduler)
    if not safety_checker and hasattr(pipe, "safety_checker"):
        pipe.safety_checker = None
    pipe.to(team.device)
    for network in denoisers(pipe):
        if all(weight.ndim != 5 for weight in network.parameters()):  # 3-D convolutions have no such layout
            network.to(memory_format=torch.channels_last)
        if compile:
            network.compile()
    return pipe


def _stock_scheduler(folder: Path) -> dict[str, Any]:
    """A folder's stock scheduler, as a component. People edit its config, and diffusers rejects a byte-order mark."""
    config = folder / "scheduler" / OptimalScheduler.config_name
    if config.is_file():
        match read_object(folder / "model_index.json").get("scheduler"):
            case ["diffusers", str(name)] if hasattr(diffusers, name):
                return {"scheduler": getattr(diffusers, name).from_config(read_object(config))}
    return {}


def denoisers(pipe: Any) -> list[torch.nn.Module]:
    networks = (getattr(pipe, name, None) for name in ("unet", "transformer", "transformer_2"))
    return [network for network in networks if isinstance(network, torch.nn.Module)]


def needs_integer_timesteps(pipe: Any) -> bool:
    return any(getattr(net, "config", {}).get("time_embedding_type") == "learned" for net in denoisers(pipe))
