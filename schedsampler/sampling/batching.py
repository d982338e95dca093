"""Turn the arguments of one pipeline call into those of a batch of images."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from torch import Tensor


def for_images(
    arguments: Mapping[str, Any], condition: str | None, images: Sequence[int], by_prompt: Collection[str] = ()
) -> dict[str, Any]:
    """Images take the prompts in `arguments[condition]` in turn, with the texts and rows of arrays that match them.

    The lists named in `by_prompt` are taken in turn too. The rest stay whole, though each entry can be a batch, as with
    several ControlNets.
    """
    if condition is None:
        return {**arguments, "batch_size": len(images)}
    count = len(arguments[condition])
    turns = [image % count for image in images]

    def in_turn(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == count:
            return [value[turn] for turn in turns]
        # With fewer axes it is a single image or mask, however long the first.
        axes = 4 - key.startswith("mask") if key.endswith("image") else 2
        batch = isinstance(value, Tensor | np.ndarray) and value.ndim >= axes
        return value[turns] if batch and len(value) == count else value

    keywords = dict(arguments)
    for key, value in arguments.items():
        if _is_text(key, condition):
            texts = [value] if isinstance(value, str) else value
            single = isinstance(texts, list | tuple) and len(texts) == 1
            keywords[key] = in_turn(key, texts * count if single else texts)
        elif key.startswith("ip_adapter"):
            continue  # the pipeline itself repeats these for the whole batch
        elif key in by_prompt or not isinstance(value, list | tuple):
            keywords[key] = in_turn(key, value)
        elif _holds_images(key):
            keywords[key] = [in_turn(key, entry) for entry in value]
    return keywords


def lists_by_prompt(
    pipe: Any,
    arguments: Mapping[str, Any],
    condition: str | None,
    first_step: Callable[[dict[str, Any]], Tensor | None],
) -> list[str]:
    """The lists of images that have one entry a prompt, as `first_step` shows; it gives None if the pipeline fails.

    Their length does not tell. A list can also have one entry for each ControlNet, mode or adapter, and then a part of
    it is refused. Or it holds references that every prompt sees, as in FLUX.2, and a second entry changes the step.
    """
    count = len(arguments[condition]) if condition else 1
    matching = (key for key, value in arguments.items() if isinstance(value, list | tuple) and len(value) == count > 1)
    doubtful = [key for key in matching if _holds_images(key) and not _is_text(key, condition)]
    if "control_image" in doubtful and hasattr(getattr(pipe, "controlnet", None), "nets"):
        doubtful.remove("control_image")  # SD3 would take a part of it, and its second net may rest in the first step
    if not doubtful:
        return []
    all_but_one = combinations(doubtful, len(doubtful) - 1) if len(doubtful) > 1 else ()
    for dealt in (doubtful, *all_but_one):
        keywords = for_images(arguments, condition, [0], dealt)
        if (alone := first_step(keywords)) is not None:
            two = {key: first_step(keywords | {key: arguments[key][:2]}) for key in dealt}
            return [key for key, both in two.items() if both is None or both.shape != alone.shape or both.equal(alone)]
    return []


def _is_text(key: str, condition: str | None) -> bool:
    return key == condition or key.startswith(("prompt", "negative_prompt"))


def _holds_images(key: str) -> bool:
    return key.endswith(("image", "_embeds")) and not key.startswith("ip_adapter")
