from pathlib import Path
from typing import Annotated

from typer import Option

from schedsampler.cli import options
from schedsampler.cli.importing import importing
from schedsampler.cli.model import ModelOptions, with_model_options


@with_model_options
def calibrate(
    source: ModelOptions,
    steps: options.Steps = None,
    out: options.Out = None,
    reference: Annotated[
        Path | None, Option(help="Real images to come close to, in place of the converged run.")
    ] = None,
    functional: options.Functionals = None,
    images: Annotated[int | None, Option(min=2, help="The number of images to fit on.")] = None,
    seed: Annotated[int, Option(min=0, help="Selects another set of fitting seeds.")] = 0,
    batch_size: options.BatchSize = None,
) -> None:
    """Fit a scheduler to a model, by default at 5 and 10 calls, and save it."""
    counts = options.step_counts(steps, "5,10")
    with importing():
        from schedsampler.calibration.saved import calibrated_sampler
        from schedsampler.processes import Team

    team = Team(distributed=True)
    pipe, request = source.load(seed, team)
    sampler = calibrated_sampler(
        pipe,
        counts,
        request,
        team,
        out,
        reference=reference,
        functionals=functional,
        images=images,
        batch_size=batch_size,
    )
    if team.leads:
        print(f"Saved, with a picture of its grid in grid.png. Select it with:\n    {sampler.python}")
