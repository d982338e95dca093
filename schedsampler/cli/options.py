"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Seed = Annotated[int, Option(min=0, help="Image i has the seed SEED + i.")]
Count = Annotated[int, Option("--count", "-n", min=1, help="The number of images.")]
BatchSize = Annotated[int | None, Option(min=1, help="Images at a time. It changes memory use, not the result.")]
Out = Annotated[
    Path | None, Option("--out", "-o", file_okay=False, help="The folder to write to. By default, one under runs/.")
]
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
