"""What to ask a pipeline for: seeds, prompts and its other arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from schedsampler.checks import one_of, whole_number
from schedsampler.sampling.batching import for_images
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
            return for_images(self.arguments, None, indices)
        if "prompt" in known:
            return for_images({**self.arguments, "prompt": list(self.prompts)}, "prompt", indices)
        labels = [_class_label(pipe, self.prompts[i % len(self.prompts)]) for i in indices]
        return {**self.arguments, "class_labels": labels}


def _class_label(pipe: Any, prompt: str) -> int:
    last = getattr(getattr(pipe, "transformer", None), "config", {}).get("num_embeds_ada_norm") or math.inf
    if prompt.isdecimal():
        return whole_number("A class", int(prompt), 0, last)  # the last is the one that stands for no class
    if not getattr(pipe, "labels", None):
        raise ValueError(f"This model has no names for its classes. Give a class by its number, not as {prompt!r}.")
    return pipe.labels[one_of("class", prompt, pipe.labels)]
