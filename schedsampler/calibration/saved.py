"""A calibration kept in a folder of its own, as the command line makes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from schedsampler.calibration.calibrate import calibrate
from schedsampler.checks import suspecting
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.functionals import resolve
from schedsampler.evaluation.sources import open_source
from schedsampler.files import digest, write_bytes
from schedsampler.processes import Team
from schedsampler.report.figures import png
from schedsampler.report.grids import grids
from schedsampler.sampling.folders import claim, default_folder, describe
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import Sampler, parse_sampler, saved_sampler

CALIBRATED = "calibrated"


def calibrated_sampler(
    pipe: Any,
    counts: Sequence[int],
    request: Request,
    team: Team,
    folder: Path | None = None,
    *,
    name: str = CALIBRATED,
    reference: Path | None = None,
    functionals: Sequence[str] | None = None,
    images: int | None = None,
    batch_size: int | None = None,
) -> Sampler:
    """Calibrate into `folder`, unless that has been done already."""
    keywords = request.keywords(pipe, range(max(1, len(request.prompts))))
    real = None if reference is None else open_source(reference, Reading(), "the reference")
    content = None if real is None else digest([digest(real.content(index)) for index in range(len(real))])
    settings = describe(pipe, request) | {"calibrated_steps": list(counts), "images": images, "reference": content}
    if functionals:
        if real is None:
            raise ValueError("Functionals measure closeness to real images, so they need a reference.")
        settings["functionals"], keywords["functionals"] = list(functionals), resolve(functionals)
    folder = folder or default_folder("calibration", settings)
    claim(folder, settings)
    done = (folder / "scheduler_config.json").exists()
    team.wait()
    if not done:
        keywords |= {"reference": real, "images": images, "batch_size": batch_size, "seed": request.seed % 2**18}
        with suspecting(type(pipe).__name__, request.arguments):
            scheduler = calibrate(pipe, counts, distributed=team.size > 1, **keywords)
        if team.leads:
            paper = parse_sampler("optimal:solver=paper", pipe).build()
            curves = {
                f"{name}, {k} calls": (s, k) for k in counts for name, s in ((CALIBRATED, scheduler), ("paper", paper))
            }
            write_bytes(folder / "grid.png", png(grids(pipe, request, curves)))
            scheduler.save_pretrained(folder)
        team.wait()
    return saved_sampler(folder, name, pipe)
