"""Fits in several batches, which replay the network's answers."""

from contextlib import nullcontext

import diffusers as d
import pytest
import torch

from schedsampler import calibrate
from schedsampler.calibration.replay import Replay
from schedsampler.sampling.exact import exact_pipeline
from schedsampler.sampling.loading import denoisers
from tests import tiny


def fit(pipe, arguments, steps=3):
    """The self-check of a fit in batches of two and one, and how often the network ran."""
    calls = []
    hooks = [network.register_forward_pre_hook(lambda *_: calls.append(1)) for network in denoisers(pipe)]
    scheduler = calibrate(pipe, steps, images=3, batch_size=2, progress=False, **arguments)
    for hook in hooks:
        hook.remove()
    return scheduler.calibration.checks[steps], len(calls)


def assert_replay_changes_nothing(pipe, arguments, monkeypatch):
    """Returns the calls that it saves."""
    replayed, fewer = fit(pipe, arguments)
    monkeypatch.setattr(Replay, "of", nullcontext)
    repeated, more = fit(pipe, arguments)
    assert replayed == repeated
    return more - fewer


@pytest.mark.parametrize("name", ["dit", "controlnet", "flux", "flux_controlnet", "wan"])
def test_replayed_answers_give_exactly_the_fit_of_repeated_calls(name, monkeypatch):
    assert assert_replay_changes_nothing(*tiny.warmed(name), monkeypatch) > 0


@pytest.mark.parametrize("name", ["controlnet", "flux_controlnet"])
def test_a_controlnet_runs_twice_a_step_at_most(name):
    pipe, arguments = tiny.warmed(name)
    calls = []
    pipe.controlnet.register_forward_pre_hook(lambda *_: calls.append(1))
    _, denoiser_calls = fit(pipe, arguments, steps=6)
    assert 0 < len(calls) - denoiser_calls <= 2 * 5  # two batches, each started anew for five steps


def test_offloaded_networks_are_replayed(monkeypatch):
    pipe, arguments = tiny.warmed("sd")
    pipe.enable_model_cpu_offload(device="cpu")
    assert assert_replay_changes_nothing(pipe, arguments, monkeypatch) > 0


@pytest.mark.parametrize("enable", [d.FluxTransformer2DModel.enable_cache, d.apply_first_block_cache])
def test_a_network_with_a_cache_sees_every_step(enable, monkeypatch):
    pipe, arguments = tiny.flux()
    enable(pipe.transformer.eval(), d.FirstBlockCacheConfig(threshold=0.2))
    assert assert_replay_changes_nothing(pipe, arguments, monkeypatch) == 0


class Doubling(torch.nn.Module):
    def __init__(self, *more):
        super().__init__()
        self.more, self.calls = more, 0

    def forward(self, x):
        self.calls += 1
        return 2 * x, *self.more


def thrice(network, change=lambda answer: None):
    pipe = d.DDPMPipeline(network, d.DDPMScheduler())
    replay, answers = Replay(pipe, 2), []
    for _ in range(3):
        with replay.of([0]):
            answer = pipe.unet(torch.ones(1))
        answers.append(float(answer[0]))
        change(answer)
    return answers


def test_an_answer_that_the_pipeline_changes_in_place_comes_back_unchanged():
    network = Doubling()
    assert thrice(network, lambda answer: answer[0].neg_()) == [2, 2, 2]
    assert network.calls == 1


def test_an_answer_with_more_than_tensors_is_not_kept():
    network = Doubling(object())
    assert thrice(network) == [2, 2, 2]
    assert network.calls == 3


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_network_is_replayed_and_not_compiled_again(in_place):
    graphs, network = [], torch.nn.Sequential(torch.nn.Tanh())
    options = {"backend": lambda graph, _: graphs.append(graph) or graph, "fullgraph": True}
    torch.compiler.reset()
    if in_place:
        network.compile(**options)
    else:
        network = torch.compile(network, **options)
    expected = float(network(torch.ones(1)))
    assert thrice(network) == [expected] * 3
    assert len(graphs) == 1
    pipe = d.DDPMPipeline(network, d.DDPMScheduler())
    with Replay(pipe, 2).of([0]):
        assert pipe.unet is not network


def test_an_interrupted_replay_gives_the_network_back():
    pipe = exact_pipeline()
    network, config = pipe.unet, dict(pipe.config)

    def interrupt(*_):
        if pipe.unet is not network:
            raise KeyboardInterrupt

    network.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        calibrate(pipe, 3, images=4, batch_size=2, progress=False)
    assert pipe.unet is network
    assert dict(pipe.config) == config
