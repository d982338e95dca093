import pytest
import torch

from schedsampler.theory.experiments import jump_process
from schedsampler.theory.jump import JumpProcess, error_terms

LAWS = [[0.2, 0.8], [0.0, 0.3, 0.7], [[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1]]]


def functional(law):
    return torch.sin(3 * law[..., 1]).sum()


def test_two_states_have_the_papers_formulas():
    process = JumpProcess([0.2, 0.8], rate=1.5)
    m = process.marginal(0.7)
    forward = 1.5 * (torch.full((2, 2), 0.5).double() - torch.eye(2))
    assert torch.allclose(m, process.data @ torch.matrix_exp(0.7 * forward))
    s = (m - m.flip(0)) / m
    rates, kernel = process.reverse_jumps(process.score(0.7))
    assert torch.allclose(rates, 0.75 * (2 - s))
    assert torch.allclose(kernel.diagonal(), 0.75 / rates)
    assert torch.allclose(kernel.flip(1).diagonal(), 0.75 * (1 - s) / rates)
    mu = torch.tensor([0.6, 0.4]).double()
    assert torch.allclose(mu @ process.generator(process.score(0.7)), 0.75 * (((1 - s) * mu).flip(0) - (1 - s) * mu))


@pytest.mark.parametrize("law", LAWS)
def test_exact_score_and_start_return_the_data(law):
    process = JumpProcess(law, rate=2.0, horizon=1.0)
    assert torch.allclose(process.reverse_law(process.marginal(1.0)), process.data, atol=1e-6)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("shrink", [1.0, 0.5])
def test_sampler_agrees_with_equation_four(law, shrink):
    process, count = JumpProcess(law, horizon=1.0), 20_000

    def score(t):
        return shrink * process.score(t + 0.01)

    states = process.sample(count, torch.Generator().manual_seed(0), score=score)
    expected = process.reverse_law(process.uniform, score=score)
    shares = torch.nn.functional.one_hot(states, process.states).double().mean(0)
    assert ((shares - expected).abs() < 4 * (expected * (1 - expected) / count).sqrt()).all()
    assert states.ndim == 1 or abs(states.double().T.corrcoef()[0, 1]) < 0.03


def test_u_is_constant_along_the_flow_and_solves_equation_five():
    process, start = JumpProcess([0.2, 0.8], horizon=2.0), torch.tensor([0.9, 0.1]).double()

    def score(t):
        return 0.7 * process.score(t)

    def u(t, law):
        return process.kolmogorov(functional, t, law, score)

    values = [u(t, process.reverse_law(start, 0, t, score)) for t in (0.1, 1.0, 1.9)]
    assert values == pytest.approx([u(0, start)] * 3, abs=1e-7)
    drift, h = start @ process.generator(score(1.0)), 1e-3
    in_time = (u(1 + h, start) - u(1 - h, start)) / (2 * h)
    assert abs(in_time) > 0.01
    assert in_time == pytest.approx(-(u(1, start + h * drift) - u(1, start - h * drift)) / (2 * h), rel=1e-3)


def test_three_terms_add_up_to_the_error():
    process, truth = JumpProcess([0.25, 0.75], horizon=2.0), torch.tensor([0.2, 0.8]).double()

    def score(t):
        return 0.9 * process.score(t)

    total = functional(truth) - functional(process.reverse_law(process.uniform, score=score))
    assert sum(vars(error_terms(functional, truth, process, score)).values()) == pytest.approx(float(total))
    assert error_terms(functional, truth, process, process.score).score_matching == pytest.approx(0, abs=1e-7)


def test_rates_of_the_three_terms():
    rates = {name: curve["rate"] for name, curve in jump_process([])["terms"].items()}
    assert rates["statistical"] == pytest.approx(-0.5, abs=0.03)
    assert rates["score matching"] == pytest.approx(1, abs=0.05)
    assert rates["finite time"] == pytest.approx(-2, abs=0.05)  # the bound has -1; the reverse flow contracts as well


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: JumpProcess([0.5, 0.6]), "sum of 1"),
        (lambda: JumpProcess([1.5, -0.5]), "none below 0"),
        (lambda: JumpProcess([1.0]), "number of states"),
        (lambda: JumpProcess([0.5, 0.5], rate=-1), "rate"),
        (lambda: JumpProcess([0.5, 0.5]).reverse_jumps(torch.full((2, 2), 2.0)), "negative jump rate"),
    ],
)
def test_parameters_out_of_range(call, message):
    with pytest.raises(ValueError, match=message):
        call()
