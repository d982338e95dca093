"""The README's picture: the first seeds of the call-saving benchmark, not chosen."""

from pathlib import Path

import stock
import typer
from matplotlib.figure import Figure
from saving import calibrated

from schedsampler.processes import Team
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.runs import contact_sheet
from schedsampler.sampling.samplers import parse_sampler

COLUMNS = 10


def main(out: Path = Path("runs/benchmark"), picture: Path = Path("docs/same-seeds.png")):
    pipe = load_pipeline(stock.MODEL)
    study = stock.scoring(pipe, out, COLUMNS, ["spectrum"])
    rows = {
        "UniPC\n5 calls": (parse_sampler("unipc:solver_order=2,timestep_spacing=linspace", pipe), 5),
        "Our default\n5 calls": (parse_sampler("optimal", pipe), 5),
        "Calibrated\n5 calls": (calibrated(pipe, out / "plain-5", "calibrated", [5], Team()), 5),
        f"Converged\n{stock.CONVERGED_CALLS} calls": (parse_sampler("converged", pipe), stock.CONVERGED_CALLS),
    }
    figure = Figure((10.9, 4.1), layout="constrained")
    for axes, (label, run) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(contact_sheet(study.images(*run)[0], COLUMNS), interpolation="nearest")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
    figure.savefig(picture, dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    typer.run(main)
