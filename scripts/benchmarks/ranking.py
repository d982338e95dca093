"""How many images it takes to rank two samplers correctly in 95% of resamples: ours against torchmetrics' KID.

Both see the same DINOv2 features and the same converged run. The samplers are the call-saving benchmark's, in every
pair whose errors on all the seeds are at least 1.4 times apart.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import stock
import torch
import typer
from saving import contenders

from schedsampler.comparison.errors import score_of
from schedsampler.evaluation.arrays import Reading
from schedsampler.evaluation.peers import kernel_distance
from schedsampler.evaluation.sources import open_source
from schedsampler.evaluation.statistics import distance
from schedsampler.processes import Team
from schedsampler.report.tables import show
from schedsampler.sampling.loading import load_pipeline

SEEDS, RESAMPLES, APART = 256, 200, 1.4
COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128)


def images_needed(score, runs, pairs):
    """For each pair; the largest count where even that is too few. `score` takes a run, its rows and as many others."""
    needed, generator = {}, torch.Generator().manual_seed(0)
    for count in COUNTS:
        draws = [torch.randperm(SEEDS, generator=generator)[: 2 * count].view(2, count) for _ in range(RESAMPLES)]
        left = [pair for pair in pairs if pair not in needed]
        scores = {i: np.array([score(runs[i], *draw) for draw in draws]) for i in {i for pair in left for i in pair}}
        needed |= {(i, j): count for i, j in left if (scores[i] < scores[j]).mean() >= 0.95}
    return np.array([needed.get(pair, COUNTS[-1]) for pair in pairs])


def main(out: Path = Path("runs/benchmark")):
    pipe = load_pipeline(stock.MODEL)
    study = stock.scoring(pipe, out, SEEDS, {"dinov2": "dinov2"})

    def features(paths):
        return study.features(open_source(paths, Reading(), "a run"), (32, 32))["dinov2"]

    converged = features(study.converged_paths)
    chosen = [pair for group in contenders(pipe, out, Team()) for pair in group if pair[1] in (5, 10, 20)]
    measured = sorted((study.run(*pair) for pair in chosen), key=lambda run: run.errors["dinov2"].error)
    errors, runs = [run.errors["dinov2"].error for run in measured], [features(run.paths) for run in measured]
    pairs = [(i, j) for i, j in combinations(range(len(runs)), 2) if errors[j] >= APART * errors[i]]

    def ours(run, rows, _):
        sets = run[rows], converged[rows], True
        return score_of(study.functionals["dinov2"], *sets, distance(*sets).error)

    own, rows = images_needed(ours, runs, pairs), []
    rivals = {
        "KID": lambda run, rows, others: kernel_distance(run[rows], converged[others]),
        "KID on shared noise": lambda run, rows, _: kernel_distance(run[rows], converged[rows]),
    }
    for name, score in rivals.items():
        needed = images_needed(score, runs, pairs)
        ratios = needed / own
        middles = (np.median(own), np.median(needed), np.exp(np.log(ratios).mean()))
        figures = (*middles, *np.quantile(ratios, [0.25, 0.5, 0.75]), (ratios >= 10).sum(), (ratios < 1).sum())
        rows.append([name, *(f"{figure:.3g}" for figure in figures)])
    columns = ["rival", "our median", "its median", "mean ratio", "25%", "50%", "75%", "10 or more", "under 1"]
    show(columns, rows, f"Images needed for {len(pairs)} pairs of {len(runs)} runs, {RESAMPLES} resamples")


if __name__ == "__main__":
    typer.run(main)
