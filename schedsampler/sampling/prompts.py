"""Read a prompts file."""

import unicodedata
from pathlib import Path

MAX_PROMPT_BYTES = 2**26


def read_prompts(path: Path) -> list[str]:
    """One prompt on each line. Blank lines do not count, and any run of white space is one space."""
    if path.stat().st_size > MAX_PROMPT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_PROMPT_BYTES // 2**20} MiB for a prompts file.")
    advice = f"{path} is not UTF-8 text. Save it again with the encoding UTF-8."
    try:
        text = path.read_text(encoding="utf-8").replace("\ufeff", "")  # joined files have a byte-order mark each
    except UnicodeDecodeError as error:
        raise ValueError(advice) from error
    if "\0" in text:
        raise ValueError(advice)
    prompts = [" ".join(line.split()) for line in unicodedata.normalize("NFC", text).split("\n") if line.strip()]
    if not prompts:
        raise ValueError(f"{path} holds no prompts.")
    return prompts
