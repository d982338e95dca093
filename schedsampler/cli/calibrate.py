from pathlib import Path
from typing import Annotated

from typer import Option

from schedsampler.cli import options


def calibrate(
    model: options.Model = options.DEFAULT_MODEL,
    steps: options.Steps = None,
    out: options.Out = None,
    reference: Annotated[
        Path | None, Option(help="Real images to come close to, in place of the converged run.")
    ] = None,
    prompt: options.Prompt = None,
    prompts: options.Prompts = None,
    arguments: options.Arguments = None,
    images: Annotated[int | None, Option(min=2, help="The number of images to fit on.")] = None,
    seed: Annotated[int, Option(min=0, help="Selects another set of fitting seeds.")] = 0,
    batch_size: options.BatchSize = None,
    half: options.Half = False,
    compile: options.Compile = False,
    trust_remote_code: options.Trust = False,
    safety_checker: options.Checker = True,
) -> None:
    """Fit a scheduler to a model, by default at 5 and 10 calls, and save it."""
    from schedsampler.calibration.saved import calibrated_sampler
    from schedsampler.processes import Team
    from schedsampler.sampling.loading import load_pipeline
    from schedsampler.sampling.request import read_request

    counts = options.step_counts(steps, "5,10")
    request, team = read_request(seed, prompt, prompts, arguments), Team(distributed=True)
    pipe = load_pipeline(
        model, team, half=half, compile=compile, trust_remote_code=trust_remote_code, safety_checker=safety_checker
    )
    sampler = calibrated_sampler(
        pipe, counts, request, team, out, reference=reference, images=images, batch_size=batch_size
    )
    if team.leads:
        print(f"Saved, with a picture of its grid in grid.png. Select it with:\n    {sampler.python}")
