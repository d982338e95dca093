from typing import Annotated

from typer import Option

from schedsampler.cli import options


def sample(
    model: options.Model = options.DEFAULT_MODEL,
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
    prompt: options.Prompt = None,
    prompts: options.Prompts = None,
    arguments: options.Arguments = None,
    seed: options.Seed = 0,
    batch_size: options.BatchSize = None,
    half: options.Half = False,
    compile: options.Compile = False,
    trust_remote_code: options.Trust = False,
    safety_checker: options.Checker = True,
) -> None:
    """Write PNG files and a contact sheet. Run it again to resume, or to add more."""
    from schedsampler.processes import Team
    from schedsampler.sampling import runs
    from schedsampler.sampling.loading import load_pipeline
    from schedsampler.sampling.request import read_request
    from schedsampler.sampling.samplers import default_sampler, parse_sampler

    request, team = read_request(seed, prompt, prompts, arguments), Team(distributed=True)
    pipe = load_pipeline(
        model, team, half=half, compile=compile, trust_remote_code=trust_remote_code, safety_checker=safety_checker
    )
    chosen = parse_sampler(sampler, pipe) if sampler else default_sampler(pipe)
    out = out or runs.default_folder("sample", runs.describe(pipe, request), runs.identify(chosen, steps))
    paths, _ = runs.sample(pipe, chosen, steps, count, out, request, batch_size=batch_size, team=team)
    if team.leads:
        print(f"The images are in {out}. See {runs.write_contact_sheet(paths, out)}.")
