"""What to ask a pipeline for: seeds, prompts and its other arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from schedsampler.checks import one_of, whole_number
from schedsampler.sampling.options import check_types
from schedsampler.signatures import signature

FITTING_SEEDS = 2**31
"""Seeds from here up are kept for calibration, so that no run is scored on a seed that it was fitted on."""

_OURS = ("generator", "num_inference_steps", "output_type", "return_dict", "batch_size", "prompt", "class_labels")


@dataclass(frozen=True)
class Request:
    """Image i has the seed `seed + i` and takes the prompts in turn. `arguments` go to the pipeline."""

    seed: int = 0
    prompts: Sequence[str] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def keywords(self, pipe: Any, indices: Sequence[int]) -> dict[str, Any]:
        """What to pass to the pipeline for these images, seeds aside."""
        whole_number("seed", self.seed, 0, FITTING_SEEDS - 1 - max(indices))
        known = signature(pipe.__call__).parameters
        for key in self.arguments:
            one_of("pipeline argument", key, [name for name in known if name not in _OURS] or ["(none)"])
        check_types(self.arguments, known)
        if self.arguments.get("num_images_per_prompt", 1) != 1:
            raise ValueError("Each image has its own seed; set the number of images, not num_images_per_prompt.")
        conditional = "prompt" in known or "class_labels" in known
        if conditional != bool(self.prompts):
            raise ValueError(
                f"{type(pipe).__name__} {'needs at least one prompt' if conditional else 'takes no prompt'}."
            )
        if not conditional:
            return for_images(pipe, self.arguments, None, indices)
        if "prompt" in known:
            return for_images(pipe, {**self.arguments, "prompt": list(self.prompts)}, "prompt", indices)
        labels = [_class_label(pipe, self.prompts[i % len(self.prompts)]) for i in indices]
        return {**self.arguments, "class_labels": labels}


def for_images(pipe: Any, arguments: Mapping[str, Any], condition: str | None, images: Sequence[int]) -> dict[str, Any]:
    """One batch's arguments. Images take `arguments[condition]`, and every list that matches it, in turn.

    A single text, such as a negative prompt, is repeated for each image.
    """
    if condition is None:
        return {**arguments, "batch_size": len(images)}
    count = len(arguments[condition])
    turns = [image % count for image in images]

    def in_turn(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == count:
            return [value[turn] for turn in turns]
        # An image with three axes is a single one, however long the first.
        batch = isinstance(value, Tensor | np.ndarray) and value.ndim > 3 * key.endswith("image")
        return value[turns] if batch and len(value) == count else value

    keywords = dict(arguments)
    several_controls = hasattr(getattr(pipe, "controlnet", None), "nets")
    for key, value in arguments.items():
        text = key == condition or key.startswith(("prompt", "negative_prompt"))
        if text and isinstance(value, str):
            keywords[key] = [value] * len(images)
        elif text:
            single = isinstance(value, list | tuple) and len(value) == 1
            keywords[key] = in_turn(key, value * count if single else value)
        elif key.endswith(("image", "_embeds")) and not key.startswith("ip_adapter"):  # those have one entry an adapter
            by_control = several_controls and isinstance(value, list | tuple) and not _by_prompt(key, value)
            keywords[key] = [in_turn(key, entry) for entry in value] if by_control else in_turn(key, value)
    return keywords


def _by_prompt(key: str, value: Sequence[Any]) -> bool:
    """Several ControlNets take one entry each, but Stable Diffusion's list of lists has one entry a prompt."""
    return key == "image" and any(isinstance(entry, list) for entry in value)


def _class_label(pipe: Any, prompt: str) -> int:
    last = getattr(getattr(pipe, "transformer", None), "config", {}).get("num_embeds_ada_norm") or math.inf
    if prompt.isdecimal():
        return whole_number("A class", int(prompt), 0, last)  # the last is the one that stands for no class
    if not getattr(pipe, "labels", None):
        raise ValueError(f"This model has no names for its classes. Give a class by its number, not as {prompt!r}.")
    return pipe.labels[one_of("class", prompt, pipe.labels)]
