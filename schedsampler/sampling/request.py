"""What to ask a pipeline for: seeds, prompts and its other arguments."""

import ast
import inspect
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from schedsampler.checks import one_of, whole_number

MAX_PROMPT_BYTES = 2**26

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
        known = inspect.signature(pipe.__call__).parameters
        for key in self.arguments:
            one_of("pipeline argument", key, [name for name in known if name not in _OURS] or ["(none)"])
        if self.arguments.get("num_images_per_prompt", 1) != 1:
            raise ValueError("Each image has its own seed; set the number of images, not num_images_per_prompt.")
        conditional = "prompt" in known or "class_labels" in known
        if conditional != bool(self.prompts):
            raise ValueError(
                f"{type(pipe).__name__} {'needs at least one prompt' if conditional else 'takes no prompt'}."
            )
        if not conditional:
            return {**self.arguments, "batch_size": len(indices)}
        prompts = [self.prompts[i % len(self.prompts)] for i in indices]
        if "prompt" in known:
            return {**self.arguments, "prompt": prompts}
        labels = [int(p) if p.isdecimal() else pipe.labels[one_of("class", p, pipe.labels)] for p in prompts]
        return {**self.arguments, "class_labels": labels}


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """key=value pairs. A value is a Python literal, true or false, or else text."""
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"Write an option as key=value, not {pair!r}.")
        try:
            options[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            options[key] = text
    return options


def read_request(seed: int, prompts: Sequence[str] | None, file: Path | None, pairs: Iterable[str] | None) -> Request:
    """A request from the command line's options."""
    return Request(seed, [*(prompts or ()), *(read_prompts(file) if file else ())], parse_options(pairs or ()))


def read_prompts(path: Path) -> list[str]:
    """One prompt on each line. Blank lines do not count, and any run of white space is one space."""
    if path.stat().st_size > MAX_PROMPT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_PROMPT_BYTES // 2**20} MiB for a prompts file.")
    advice = f"{path} is not UTF-8 text. Save it again with the encoding UTF-8."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(advice) from error
    if "\0" in text:
        raise ValueError(advice)
    prompts = [" ".join(line.split()) for line in unicodedata.normalize("NFC", text).split("\n") if line.strip()]
    if not prompts:
        raise ValueError(f"{path} holds no prompts.")
    return prompts
