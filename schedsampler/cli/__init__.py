"""The command line. Each command imports its work when it runs, so that `--help` answers at once."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from schedsampler.cli import calibrate, compare, evaluate, paper, plugins, sample

app = typer.Typer(
    help="Sample diffusion models in fewer network calls, and measure what that costs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (sample.sample, evaluate.evaluate, compare.compare, calibrate.calibrate, plugins.plugins, paper.paper):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"schedsampler {version('schedsampler')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    """Errors that the user can act on are one message; set SCHEDSAMPLER_TRACEBACK=1 to see where they arose."""
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        app(prog_name="schedsampler")
    except (ValueError, OSError, FloatingPointError) as error:
        if os.environ.get("SCHEDSAMPLER_TRACEBACK"):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
