from pathlib import Path
from typing import Annotated

from typer import Option

from schedsampler.cli.importing import importing


def paper(
    schedule: Annotated[
        list[str] | None, Option("--schedule", "-s", help="A schedule to test beside the paper's three.")
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The folder for the figures and paper.json.")] = Path("runs/paper"),
) -> None:
    """Check each claim of the paper on exact models, offline."""
    with importing():
        from schedsampler.files import write_bytes, write_json
        from schedsampler.progress import progress_bar
        from schedsampler.report.figures import png
        from schedsampler.report.paper import FIGURES, summary
        from schedsampler.report.tables import show
        from schedsampler.theory.experiments import EXPERIMENTS, FORMAT, PAPER_SCHEDULES

    schedules, results = list(dict.fromkeys([*PAPER_SCHEDULES, *(schedule or ())])), {}
    with progress_bar("Experiments", len(EXPERIMENTS)) as advance:
        for name, experiment in EXPERIMENTS.items():
            results[name] = experiment(schedules)
            write_bytes(out / f"{name}.png", png(FIGURES[name](results[name])))
            advance(1)
    write_json(out / "paper.json", {"format": FORMAT, **results})
    for title, headers, rows in summary(results):
        show(headers, rows, title)
    print(f"The figures and paper.json are in {out}.")
