"""Why a pipeline did not load, where the libraries' own message hides the cause."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedsampler.files import read_json

_NO_WEIGHTS = r"(no file named|Could not find the necessary|not appear to have a file named).*safetensors"


@contextmanager
def explaining(model: str, variant: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        files = sorted([*Path(model).glob("*"), *Path(model).glob("*/*")])
        if re.search(_NO_WEIGHTS, str(error)):
            # For a hub repository, the error lists its files.
            if advice := _about_weights(" ".join(path.name for path in files) or str(error), variant):
                raise OSError(f"The model {model!r} lacks some of its safetensors weights. {advice}") from error
        else:
            for path in files:
                if path.suffix == ".json" and not path.name.startswith(".") and path.parent.name != "scheduler":
                    _check_json(path)
        raise


def _about_weights(names: str, variant: str | None) -> str:
    advice = []
    if others := sorted({*re.findall(r"model\.(\w+)(?:-\d+-of-\d+)?\.safetensors", names)} - {variant}):
        advice.append(f"It has variants of its weights; try {' or '.join(f'--variant {name}' for name in others)}.")
    if re.search(r"model[\w.-]*\.bin\b", names):
        advice.append(
            "Its .bin weights are pickles, which can run code, so they are never read. If you trust them, convert them "
            "with DiffusionPipeline.from_pretrained(MODEL).save_pretrained(NEW_FOLDER)."
        )
    return " ".join(advice)


def _check_json(path: Path) -> None:
    read_json(path)
    if path.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{path} starts with a byte-order mark. Save it again as UTF-8 without one.")
