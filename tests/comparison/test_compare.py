import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from schedsampler.comparison.compare import compare, rank
from schedsampler.comparison.errors import score_of
from schedsampler.comparison.saving import call_saving, calls_to_reach
from schedsampler.comparison.study import Run, Study
from schedsampler.evaluation.functionals import resolve
from schedsampler.evaluation.statistics import Estimate, distance
from schedsampler.report.comparison import tables
from schedsampler.report.grids import grids
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.generate import generate
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import Sampler, parse_sampler
from tests import tiny
from tests.helpers import randn


def made_up(name, calls, error, noise=0.01):
    draws = (error * (1 + noise * randn(400, seed=calls + len(name)))) ** 2
    measures = ({"e": value} for value in (Estimate(error, 0, 1, 0), draws, error**2))
    return Run(Sampler(name, dict, "", ""), calls, calls, calls, [], None, *measures)


def test_interpolation_is_exact_on_a_power_law():
    assert calls_to_reach(1 / 49, [5, 10, 20], [1 / 25, 1 / 100, 1 / 400]) == pytest.approx(7)


def test_saving_takes_the_best_setting_at_each_count():
    stock = [made_up("a", 5, 0.4), made_up("bb", 5, 0.8), made_up("a", 20, 0.2), made_up("bb", 20, 0.1)]
    saving = call_saving(made_up("ours", 5, 0.2), stock, "e")
    assert saving.ratio == pytest.approx(2)
    assert 1.9 < saving.low < 2 < saving.high < 2.1
    assert str(call_saving(made_up("ours", 5, 0.01), stock, "e")).startswith("at least 4.00")
    assert str(call_saving(made_up("ours", 10, 0.9), stock, "e")).startswith("at most 0.50")
    assert call_saving(made_up("ours", 5, 0.2), stock[:2], "e") is None


@pytest.mark.parametrize("error", [0.199, 0.204])
def test_a_tie_with_converged_stock_counts_as_reaching_it_and_no_more(error):
    stock = [made_up("a", calls, e, 0.03) for calls, e in ((5, 0.4), (10, 0.202), (20, 0.2), (50, 0.201))]
    saving = call_saving(made_up("ours", 5, error, 0.03), stock, "e")
    assert (saving.ratio, saving.bound) == (2, "tie")


def test_ranking_marks_ties():
    entries = rank([made_up("a", 5, 0.3), made_up("bb", 5, 0.1), made_up("ccc", 5, 0.101)], [], "e")
    assert [(e.run.sampler.name, e.rank, e.tie) for e in entries] == [
        ("bb", 1, True),
        ("ccc", 1, True),
        ("a", 3, False),
    ]


def test_few_images_favour_the_sampler_that_stays_close_and_many_the_one_with_less_error():
    """Both have 100 features. Their errors are 0.1 and 0.05, and their images stray by 0.1 and by 2."""
    functional = resolve(["moments"])["moments"]

    def close_wins(count, seed):
        noise, converged = randn(count, 100, seed=seed), torch.zeros(count, 100)
        runs = (0.01 + 0.01 * noise, 0.005 + 0.2 * noise)
        close, far = (score_of(functional, x, converged, True, distance(x, converged, True).error) for x in runs)
        return close < far

    assert all(close_wins(4, seed) for seed in range(20))
    assert not any(close_wins(2000, seed) for seed in range(20))


@pytest.mark.parametrize("size", [32, 128])
def test_the_picture_of_the_grid_has_the_runs_own_shift(size):
    pipe, arguments = tiny.flux()
    arguments |= {"height": size, "width": size}
    tiny.call(pipe, arguments, 4)
    flow_times = pipe.scheduler.sigmas[1:-1]
    request = SimpleNamespace(seed=0, arguments={}, keywords=lambda *_: arguments)
    pipe.transformer.register_forward_pre_hook(lambda *_: pytest.fail("The network was called."))
    figure = grids(pipe, request, {"stock": (parse_sampler("flow-euler", pipe).build(), 4)})
    assert figure.axes[0].lines[0].get_ydata()[1:] == pytest.approx((flow_times / (1 - flow_times)).tolist(), rel=1e-5)


def test_calls_are_counted_and_rmse_is_that_of_the_images():
    pipe, calls = exact_pipeline(), []
    study = Study(pipe, Path("study"), 4, Request(), ["spectrum"], 30)
    truth = generate(pipe, parse_sampler("converged", pipe).build(), 30, Request(), range(4))
    assert study.run(parse_sampler("converged", pipe), 30).errors["rmse"].error == 0
    pipe.unet.register_forward_pre_hook(lambda *_: calls.append(1))
    heun = study.run(parse_sampler("heun", pipe), 10)
    assert (heun.steps, heun.calls, len(calls)) == (5, 9, 9)
    images = generate(pipe, heun.sampler.build(), 5, Request(), range(4))
    assert heun.errors["rmse"].error == pytest.approx(math.sqrt(np.mean((images / 127.5 - truth / 127.5) ** 2)))


def test_a_sampler_that_diverges_does_not_stop_the_others():
    pipe = exact_pipeline()
    study = Study(pipe, Path("study"), 4, Request(), ["spectrum"], 30)
    result = compare(study, [parse_sampler(name, pipe) for name in ("unipc:solver_type=bh1", "optimal")], [5], "exact")
    assert [entry.run.sampler.name for entry in result.entries] == ["optimal"]
    assert "bh1 gave values that are not finite" in result.notes[0]


@pytest.mark.parametrize(("spread", "largest"), [(0.35, "discretisation"), (0.1, "the model's own error")])
def test_budget_tells_the_steps_from_the_model(spread, largest):
    truth, pipe = exact_pipeline(spread=spread), exact_pipeline()
    real = torch.from_numpy(generate(truth, parse_sampler("converged", truth).build(), 30, Request(999), range(200)))
    study = Study(pipe, Path("study"), 64, Request(), ["spectrum"], 30, real)
    comparison = compare(study, [parse_sampler("optimal", pipe)], [4], "exact")
    budget = comparison.budget
    assert tables(comparison)[-1][2][-1][0] == "(smallest detectable with 64 images)"
    assert max((part for part in budget if part != "total"), key=lambda part: budget[part].error) == largest


def test_a_blanked_image_is_never_scored():
    pipe, _ = tiny.sd_with_text()
    pipe.run_safety_checker = lambda images, *_: (images * 0, [True] * len(images))
    with pytest.raises(ValueError, match="safety checker blanked"):
        Study(pipe, Path("study"), 2, Request(0, ["a"]), ["spectrum"], 3).run(parse_sampler("optimal", pipe), 2)
