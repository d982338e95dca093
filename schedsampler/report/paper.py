"""A figure and a summary table for each of the paper's experiments."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from schedsampler.report.figures import literal, panels

Result = Mapping[str, Any]


def _curves(panel: Axes, title: str, curves: Mapping[str, Result]) -> None:
    for name, curve in curves.items():
        panel.plot(curve["x"], curve["errors"], "o-", label=literal(f"{name}: slope {curve['rate']:.2f}"))
        panel.set(xlabel=curve["parameter"], xscale="linear" if curve["exponential"] else "log")
    panel.set(title=title, ylabel="error", yscale="log")
    panel.tick_params(which="minor", labelbottom=False)
    panel.legend(fontsize=7)


def _groups(groups: Mapping[str, Mapping[str, Result]]) -> Figure:
    figure, axes = panels(len(groups), 3 if len(groups) == 3 else 2)
    for panel, (title, curves) in zip(axes, groups.items(), strict=True):
        _curves(panel, title, curves)
    return figure


def _gaussian(result: Result) -> Figure:
    plots = [(title, "variance", result["variances"], errors) for title, errors in result["by_variance"].items()]
    plots.append(("alpha = 1, variance 1/2", "steps", result["steps"], result["by_steps"]))
    figure, axes = panels(len(plots))
    for panel, (title, label, x, errors) in zip(axes, plots, strict=True):
        for name, values in errors.items():
            panel.loglog(x, values, "o-", label=literal(name))
        panel.set(title=title, xlabel=label, ylabel="error of the mean")
    axes[0].legend()
    return figure


def _variational(result: Result) -> Figure:
    figure, (panel,) = panels(1)
    for name, g in result["g"].items():
        panel.plot(result["t"], g, label=literal(f"{name}: cost {result['cost'][name]:.3f}"))
    panel.plot(result["t"], result["minimiser"], "k.", label=" numerical minimiser")
    panel.set(xlabel="t", ylabel="g(t)")
    panel.legend()
    return figure


def _score(result: Result) -> Figure:
    figure, (panel,) = panels(1)
    epsilon, error, low, high = ([fit[key] for fit in result["fits"]] for key in ("epsilon", "error", "low", "high"))
    panel.plot(epsilon, error, "o-")
    panel.fill_between(epsilon, low, high, alpha=0.25)
    panel.set(title="a fitted score network", xlabel="measured epsilon", ylabel="error", xlim=(0, None), ylim=(0, None))
    return figure


FIGURES: dict[str, Callable[[Result], Figure]] = {
    "gaussian": _gaussian,
    "variational": _variational,
    "budget": _groups,
    "score": _score,
    "dimension": _groups,
    "jump": lambda result: _groups({title: {"two states": curve} for title, curve in result["terms"].items()}),
}


def summary(results: Mapping[str, Result]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Tables, each as a title, headers and rows."""
    example, cost = results["gaussian"], results["variational"]["cost"]
    errors = example["by_variance"]["alpha = 1"]
    rows = [[f"{v:g}", *(f"{column[i]:.6f}" for column in errors.values())] for i, v in enumerate(example["variances"])]
    yield "Error of the mean (alpha = 1, T' = 5, 100 steps)", ["variance", *errors], rows
    yield "Discretisation cost", list(cost), [[f"{value:.4f}" for value in cost.values()]]
    jump = {f"jump process, {term}": {"": curve} for term, curve in results["jump"]["terms"].items()}
    rows = [
        [
            title,
            name,
            f"exp({c['rate']:.2f} {c['parameter']})" if c["exponential"] else f"{c['parameter']}^{c['rate']:.2f}",
        ]
        for title, curves in {**results["budget"], **results["dimension"], **jump}.items()
        for name, c in curves.items()
    ]
    yield "Fitted rates", ["error", "case", "rate"], rows
