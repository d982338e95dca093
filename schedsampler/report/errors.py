"""A picture of each error against network calls."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from schedsampler.comparison.study import Run
from schedsampler.report.figures import legend, literal, panels


def errors_against_calls(runs: Sequence[Run]) -> Figure:
    names = list(dict.fromkeys(run.sampler.name for run in runs))
    counts = sorted({run.calls for run in runs})
    figure, axes = panels(len(runs[0].errors))
    for panel, error in zip(axes, runs[0].errors, strict=True):
        for place, name in enumerate(names):
            own = [run for run in runs if run.sampler.name == name]
            estimates = [run.errors[error] for run in own]
            nudge = 1.015 ** (place - (len(names) - 1) / 2)  # so that bars do not overlap
            panel.errorbar(
                [run.calls * nudge for run in own],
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
    legend(figure, axes[0])
    return figure
