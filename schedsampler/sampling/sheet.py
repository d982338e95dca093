"""Many images on one sheet."""

import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image


def contact_sheet(paths: Sequence[Path], columns: int | None = None) -> Image.Image:
    """The images in a grid, enlarged without smoothing if they are tiny and reduced if they are large."""
    columns = columns or math.ceil(math.sqrt(len(paths)))
    with Image.open(paths[0]) as first:
        zoom = min(max(1, 96 // max(first.size)), 256 / max(first.size))
        width, height = (round(side * zoom) for side in first.size)
    sheet = Image.new("RGB", (columns * (width + 2) - 2, math.ceil(len(paths) / columns) * (height + 2) - 2), "white")
    for index, path in enumerate(paths):
        with Image.open(path) as image:
            tile = image.resize((width, height), Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS)
        sheet.paste(tile, (index % columns * (width + 2), index // columns * (height + 2)))
    return sheet
