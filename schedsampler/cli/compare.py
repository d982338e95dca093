from pathlib import Path
from typing import Annotated

from typer import Option

from schedsampler.cli import options


def compare(
    model: options.Model = options.DEFAULT_MODEL,
    sampler: Annotated[
        list[str] | None,
        Option(
            "--sampler",
            "-s",
            help="A schedule, a stock scheduler (unipc:solver_order=3), 'calibrated' or a saved folder. Repeat it.",
        ),
    ] = None,
    steps: options.Steps = None,
    count: options.Count = 32,
    reference: Annotated[Path | None, Option(help="Real images, to measure against as well.")] = None,
    functional: options.Functionals = None,
    converged_calls: Annotated[
        int | None,
        Option(min=2, help="Calls of the converged run. By default 3 times the most steps, and at least 30."),
    ] = None,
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
    """Rank samplers on one model from the same noise, by default at 5 calls. Run it again to resume."""
    from schedsampler.comparison.compare import compare, default_functionals, samplers_for
    from schedsampler.comparison.study import Study
    from schedsampler.processes import Team
    from schedsampler.report.comparison import show_comparison, write_report
    from schedsampler.sampling.loading import load_pipeline
    from schedsampler.sampling.request import read_request
    from schedsampler.sampling.runs import default_folder, describe

    counts = options.step_counts(steps, "5")
    request, team = read_request(seed, prompt, prompts, arguments), Team(distributed=True)
    pipe = load_pipeline(
        model, team, half=half, compile=compile, trust_remote_code=trust_remote_code, safety_checker=safety_checker
    )
    out = out or default_folder("compare", describe(pipe, request))
    functionals, converged_calls = functional or default_functionals(model), converged_calls or max(30, 3 * counts[-1])
    study = Study(pipe, out, count, request, functionals, converged_calls, reference, batch_size=batch_size, team=team)
    comparison = compare(study, samplers_for(study, sampler, counts), counts, model)
    if team.leads:
        page = write_report(comparison, study.converged_paths, list(request.prompts), out)
        show_comparison(comparison)
        print(f"The report is {page}.")
