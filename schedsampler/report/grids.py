"""A picture of where samplers call the network."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from schedsampler.report.figures import legend, literal, panels
from schedsampler.sampling.generate import with_own_grid
from schedsampler.sampling.request import Request
from schedsampler.scheduler import OptimalScheduler
from schedsampler.solvers.levels import PURE_NOISE


def grids(pipe: Any, request: Request, schedulers: Mapping[str, tuple[Any, int]]) -> Figure:
    """The level of each call, for each named scheduler and step count. The paper's schedule is straight in a."""
    figure, (noise, signal) = panels(2)
    for name, (scheduler, steps) in schedulers.items():
        timesteps = with_own_grid(pipe, scheduler, steps, request).timesteps.cpu().double()
        sigmas = OptimalScheduler.from_config(scheduler.config).levels.sigma(timesteps).clamp(max=PURE_NOISE)
        calls = range(1, len(sigmas) + 1)
        noise.plot(calls, sigmas, "o-", label=literal(name))
        signal.plot(calls, (1 + sigmas**2).rsqrt(), "o-")
    noise.set(xlabel="call", ylabel="noise-to-signal ratio", yscale="log")
    signal.set(xlabel="call", ylabel="signal amplitude a = exp(-g)")
    for panel in (noise, signal):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, noise)
    return figure
