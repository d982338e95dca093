from pathlib import Path
from typing import Annotated

from typer import Option

from schedsampler.cli import options
from schedsampler.cli.importing import importing
from schedsampler.cli.model import ModelOptions, with_model_options


@with_model_options
def compare(
    source: ModelOptions,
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
    seed: options.Seed = 0,
    batch_size: options.BatchSize = None,
) -> None:
    """Rank samplers on one model from the same noise, by default at 5 calls. Run it again to resume."""
    counts = options.step_counts(steps, "5")
    with importing():
        from schedsampler.comparison.choices import functionals_for, samplers_for
        from schedsampler.comparison.compare import compare
        from schedsampler.comparison.study import Study
        from schedsampler.processes import Team
        from schedsampler.report.comparison import show_comparison, write_report
        from schedsampler.sampling.folders import default_folder, describe

    team = Team(distributed=True)
    functionals = functionals_for(source.model, functional, team)
    pipe, request = source.load(seed, team)
    out = out or default_folder("compare", describe(pipe, request))
    converged_calls = converged_calls or max(30, 3 * counts[-1])
    study = Study(pipe, out, count, request, functionals, converged_calls, reference, batch_size=batch_size, team=team)
    comparison = compare(study, samplers_for(study, sampler, counts), counts, source.model)
    if team.leads:
        page = write_report(comparison, study)
        show_comparison(comparison)
        print(f"The report is {page}.")
