"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_MODEL = "google/ddpm-cifar10-32"

Model = Annotated[str, Argument(help="A hub name, a pipeline folder, or 'exact' for the built-in offline model.")]
Prompt = Annotated[list[str] | None, Option("--prompt", "-p", help="A prompt or class. Repeat it for several.")]
Prompts = Annotated[Path | None, Option("--prompts", help="A UTF-8 text file with one prompt on each line.")]
Arguments = Annotated[list[str] | None, Option("--set", help="A pipeline argument, such as guidance_scale=5.")]
Seed = Annotated[int, Option(min=0, help="Image i has the seed SEED + i.")]
Count = Annotated[int, Option("--count", "-n", min=1, help="The number of images.")]
BatchSize = Annotated[int | None, Option(min=1, help="Images at a time. It changes memory use, not the result.")]
Out = Annotated[Path | None, Option("--out", "-o", help="The folder to write to. By default, one under runs/.")]
Half = Annotated[bool, Option("--half", help="Run the networks in half precision.")]
Compile = Annotated[bool, Option("--compile", help="Compile the network: a slow start, then faster calls.")]
Checker = Annotated[bool, Option(help="Keep the model's safety checker. An image that it blanks cannot be measured.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Allow the model's own Python code to run.")]
Functionals = Annotated[
    list[str] | None,
    Option("--functional", "-f", help="A name from `plugins`, or name:argument. Repeat it for several."),
]
Steps = Annotated[list[str] | None, Option("--steps", "-k", help="Network calls, such as 5 or 5,10,20.")]


def step_counts(texts: list[str] | None, default: str) -> list[int]:
    parts = [part for text in texts or [default] for part in text.replace(",", " ").split()]
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"--steps takes whole numbers above 0, such as 5,10,20, not {' '.join(texts or [])!r}.")
    return sorted({int(part) for part in parts})
