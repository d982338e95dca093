"""Figures about samplers on a real model."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from schedsampler.adapter.config import levels_of
from schedsampler.comparison.study import Run
from schedsampler.sampling.generate import timesteps_of
from schedsampler.scheduler import OptimalScheduler
from schedsampler.solvers.levels import PURE_NOISE


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((4 * columns, 3.1 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def literal(text: str) -> str:
    """Keeps matplotlib from reading a user's name as mathematics, or as a hidden label."""
    return " " + text.replace("$", r"\$")


def errors_against_calls(runs: Sequence[Run]) -> Figure:
    names = list(dict.fromkeys(run.sampler.name for run in runs))
    counts = sorted({run.calls for run in runs})
    figure, axes = panels(len(runs[0].errors))
    for panel, error in zip(axes, runs[0].errors, strict=True):
        for place, name in enumerate(names):
            own = [run for run in runs if run.sampler.name == name]
            estimates = [run.errors[error] for run in own]
            panel.errorbar(
                [
                    run.calls * 1.015 ** (place - (len(names) - 1) / 2) for run in own
                ],  # apart, so that bars do not overlap
                [e.error for e in estimates],
                [[max(e.error - e.low, 0) for e in estimates], [max(e.high - e.error, 0) for e in estimates]],
                fmt="s--" if own[0].sampler.stock else "o-",
                capsize=3,
                label=literal(name),
            )
        top = 1.05 * max(run.errors[error].high for run in runs) or 1
        panel.set(title=literal(error), xlabel="network calls", xscale="log", ylim=(0, top))
        panel.set_xticks(counts, map(str, counts))
        panel.minorticks_off()
    _legend(figure, axes[0])
    return figure


def grids(schedulers: Mapping[str, tuple[Any, int]]) -> Figure:
    """The level of each call, for each named scheduler and step count. The paper's schedule is straight in a."""
    figure, (noise, signal) = panels(2)
    for name, (scheduler, steps) in schedulers.items():
        timesteps = torch.tensor(timesteps_of(scheduler, steps), dtype=torch.float64)
        sigmas = levels_of(OptimalScheduler.from_config(scheduler.config).config).sigma(timesteps).clamp(max=PURE_NOISE)
        calls = range(1, len(sigmas) + 1)
        noise.plot(calls, sigmas, "o-", label=literal(name))
        signal.plot(calls, (1 + sigmas**2).rsqrt(), "o-")
    noise.set(xlabel="call", ylabel="noise-to-signal ratio", yscale="log")
    signal.set(xlabel="call", ylabel="signal amplitude a = exp(-g)")
    for panel in (noise, signal):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, noise)
    return figure


def _legend(figure: Figure, source: Axes) -> None:
    figure.legend(*source.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
