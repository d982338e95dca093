"""Everything that `schedsampler paper` runs, as plain data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from schedsampler.evaluation.evaluate import evaluate
from schedsampler.schedules import Schedule
from schedsampler.theory import budget, gaussian, variational
from schedsampler.theory.backward import Backward, continuous_levels
from schedsampler.theory.dimension import sampling_errors
from schedsampler.theory.jump import JumpProcess, error_terms
from schedsampler.theory.models import GaussianMixture
from schedsampler.theory.score_network import fit_score, score_error

FORMAT = 1
PAPER_SCHEDULES = ("linear", "optimal", "cosine")
VARIANCES = (0.01, 0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
DIMENSIONS = (2, 16, 256, 3072)


def _plain(curve: budget.Curve) -> dict[str, Any]:
    return {**vars(curve), "rate": curve.rate}


def gaussian_example(schedules: Sequence[str]) -> dict[str, Any]:
    steps = [10, 30, 100, 300, 1000]
    return {
        "variances": VARIANCES,
        "by_variance": {f"alpha = {a}": gaussian.figure_one(schedules, VARIANCES, alpha=a) for a in (1, 0)},
        "steps": steps,
        "by_steps": {name: [gaussian.error_of_mean(name, 0.5, count) for count in steps] for name in schedules},
    }


def variational_problem(schedules: Sequence[str]) -> dict[str, Any]:
    found = variational.minimise_cost(budget.HORIZON)
    t, levels = torch.linspace(0, 1, len(found), dtype=torch.float64), continuous_levels(budget.HORIZON).g
    return {
        "t": t.tolist(),
        "minimiser": found.tolist(),
        "g": {name: Schedule(name)(t, budget.HORIZON, levels).tolist() for name in schedules},
        "cost": {name: variational.discretisation_cost(name, budget.HORIZON) for name in schedules},
    }


def error_budget(schedules: Sequence[str]) -> dict[str, Any]:
    alphas = (0, 1)
    return {
        "statistical": {"any alpha": _plain(budget.statistical_error())},
        "finite time": {f"alpha = {a}": _plain(budget.finite_time_error(a)) for a in alphas},
        "score matching": {f"alpha = {a}": _plain(budget.score_matching_error(a)) for a in alphas},
        "discretisation": {
            f"{name}, alpha = {a}": _plain(budget.discretisation_error(a, name)) for name in schedules for a in alphas
        },
    }


def learned_score(_: Sequence[str]) -> dict[str, Any]:
    """Longer training lowers epsilon. The error is against the same sampler with the exact score and the same noise."""
    truth = GaussianMixture([[-1.0, -0.5], [1.0, 0.5]], 0.1, [0.3, 0.7])
    data = GaussianMixture.empirical(truth.sample(256, torch.Generator().manual_seed(0)))
    process = Backward(steps=50, solver="second")

    def draw(denoise: Any) -> torch.Tensor:
        return process.sample(denoise, 2000, 2, torch.Generator().manual_seed(1))

    exact, rows = draw(data.denoise), []
    for iterations in (10, 40, 160, 640):
        network = fit_score(data, iterations=iterations)
        estimate = evaluate(draw(network.denoise), exact, "fourier", paired=True)["fourier"]
        rows.append({"iterations": iterations, "epsilon": score_error(network, data), **vars(estimate)})
    return {"fits": rows}


def dimension_free(_: Sequence[str]) -> dict[str, Any]:
    curves = {d: sampling_errors(d) for d in DIMENSIONS}
    return {kind: {f"d = {d}": _plain(curves[d][kind]) for d in DIMENSIONS} for kind in ("smooth", "wasserstein")}


def jump_process(_: Sequence[str]) -> dict[str, Any]:
    """The two-state model with G(m) = m(1)^2: each term of the bound against its own parameter."""
    truth, generator = [0.2, 0.8], torch.Generator().manual_seed(0)
    exact = JumpProcess(truth)

    def functional(law: torch.Tensor) -> torch.Tensor:
        return law[..., 1] ** 2

    counts, horizons = [16.0, 64.0, 256.0, 1024.0], [2.0, 3.0, 4.0, 5.0]
    shares = [torch.binomial(torch.full((4000,), n), torch.tensor(truth[1]), generator) / n for n in counts]
    statistical = [float((share**2 - truth[1] ** 2).abs().mean()) for share in shares]
    shorter = [JumpProcess(truth, horizon=horizon) for horizon in horizons]
    finite = [abs(error_terms(functional, truth, process, process.score).finite_time) for process in shorter]
    scores = [lambda t, shrink=shrink: (1 - shrink) * exact.score(t) for shrink in (0.01, 0.03, 0.1)]
    matching = [abs(error_terms(functional, truth, exact, score).score_matching) for score in scores]
    share = float(exact.sample(20_000, generator).double().mean())
    return {
        "terms": {
            "statistical": _plain(budget.Curve("N", counts, statistical)),
            "finite time": _plain(budget.Curve("T", horizons, finite, exponential=True)),
            "score matching": _plain(budget.Curve("epsilon", [exact.score_error(s) for s in scores], matching)),
        },
        "share_of_state_1": {
            "equation_4": float(exact.reverse_law(exact.uniform)[1]),
            "sampled": share,
            "standard_error": math.sqrt(share * (1 - share) / 20_000),
        },
    }


EXPERIMENTS: dict[str, Callable[[Sequence[str]], dict[str, Any]]] = {
    "gaussian": gaussian_example,
    "variational": variational_problem,
    "budget": error_budget,
    "score": learned_score,
    "dimension": dimension_free,
    "jump": jump_process,
}
