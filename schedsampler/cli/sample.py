from typing import Annotated

from typer import Option

from schedsampler.cli import options
from schedsampler.cli.importing import importing
from schedsampler.cli.model import ModelOptions, with_model_options


@with_model_options
def sample(
    source: ModelOptions,
    sampler: Annotated[
        str | None,
        Option(
            "--sampler",
            "-s",
            help="A schedule, a stock scheduler (unipc:solver_order=3) or a calibration folder. "
            "By default 'optimal', or the OptimalScheduler that the pipeline was saved with.",
        ),
    ] = None,
    steps: Annotated[int, Option("--steps", "-k", min=1, help="Steps for each image.")] = 10,
    count: options.Count = 16,
    out: options.Out = None,
    seed: options.Seed = 0,
    batch_size: options.BatchSize = None,
) -> None:
    """Write PNG files and a contact sheet. Run it again to resume, or to add more."""
    with importing():
        from schedsampler.processes import Team
        from schedsampler.sampling import runs
        from schedsampler.sampling.folders import default_folder, describe
        from schedsampler.sampling.samplers import default_sampler, parse_sampler

    team = Team(distributed=True)
    pipe, request = source.load(seed, team)
    chosen = parse_sampler(sampler, pipe) if sampler else default_sampler(pipe)
    out = out or default_folder("sample", describe(pipe, request), chosen.identity(steps))
    paths, _ = runs.sample(pipe, chosen, steps, count, out, request, batch_size=batch_size, team=team)
    if team.leads:
        print(f"The images are in {out}. See {runs.write_contact_sheet(paths, out)}.")
