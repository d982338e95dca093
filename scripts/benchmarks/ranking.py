"""How many images it takes to rank two samplers correctly in 95% of resamples: ours against torchmetrics' KID.

Both see the same DINOv2 features and the same converged run. It reuses the images of the call-saving benchmark.
"""

from pathlib import Path

import stock
import torch
import typer

from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.result import kernel_distance
from schedsampler.evaluation.sources import open_source
from schedsampler.evaluation.statistics import distance
from schedsampler.report.tables import show
from schedsampler.sampling.loading import load_pipeline
from schedsampler.sampling.samplers import parse_sampler

SEEDS, RESAMPLES = 256, 400
COUNTS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
EXPONENTIAL, LINSPACE = (
    "unipc:solver_order=3,use_exponential_sigmas=True",
    "unipc:solver_order=2,timestep_spacing=linspace",
)
PAIRS = [((EXPONENTIAL, 10), (LINSPACE, 10)), ((EXPONENTIAL, 20), (EXPONENTIAL, 10))]
"""The better sampler first."""


def images_needed(correct, most):
    generator = torch.Generator().manual_seed(0)
    for count in (count for count in COUNTS if count <= most):
        if sum(correct(count, generator) for _ in range(RESAMPLES)) >= 0.95 * RESAMPLES:
            return count
    return f"over {most}"


def compare(better, worse, converged):
    def ours(count, generator):
        rows = torch.randperm(SEEDS, generator=generator)[:count]
        first, second = (distance(x[rows], converged[rows], paired=True) for x in (better, worse))
        return (first.error, first.high) < (second.error, second.high)

    def kid(count, generator):
        """As KID assumes, the reference shares no noise with the samples. The two samplers do share theirs."""
        rows, others = torch.randperm(SEEDS, generator=generator)[: 2 * count].view(2, count)
        return kernel_distance(better[rows], converged[others]) < kernel_distance(worse[rows], converged[others])

    def kid_on_shared_noise(count, generator):
        rows = torch.randperm(SEEDS, generator=generator)[:count]
        return kernel_distance(better[rows], converged[rows]) < kernel_distance(worse[rows], converged[rows])

    return [images_needed(method, SEEDS // 2) for method in (ours, kid, kid_on_shared_noise)]


def main(out: Path = Path("runs/benchmark")):
    pipe = load_pipeline(stock.MODEL)
    study = stock.scoring(pipe, out, SEEDS, {"dinov2": "dinov2"})

    def features(paths):
        return study.features(open_source(paths, Reading(), "a run"), (32, 32))["dinov2"]

    rows = []
    for pair in PAIRS:
        runs = [study.run(parse_sampler(name, pipe), calls) for name, calls in pair]
        needed = compare(*(features(run.paths) for run in runs), features(study.converged_paths))
        rows.append([*(f"{run.sampler.name} at {run.calls}: {run.errors['dinov2']}" for run in runs), *needed])
    show(["better", "worse", "ours", "KID", "KID on shared noise"], rows, f"Images needed, {RESAMPLES} resamples")


if __name__ == "__main__":
    typer.run(main)
