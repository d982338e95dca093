"""The stock schedulers' best settings on the CIFAR-10 model: screened on a few seeds, to be confirmed on others."""

from itertools import product

import numpy as np
from diffusers import SASolverScheduler

from schedsampler.comparison.study import RMSE, TO_DATA, Study
from schedsampler.files import replacing
from schedsampler.sampling.request import Request
from schedsampler.sampling.samplers import Sampler, parse_sampler

MODEL = "google/ddpm-cifar10-32"
FUNCTIONALS = {"dinov2": "dinov2", "resnet18": "torchvision:resnet18@timm/resnet18.a1_in1k", "spectrum": "spectrum"}
TO_CONVERGED = ("dinov2", "spectrum", RMSE)
TO_REAL = tuple(name + TO_DATA for name in FUNCTIONALS)
CONVERGED_CALLS = 60
"""Enough for the last call to reach the model's lowest level, as stock schedulers' last calls do."""

SCREEN_SEED, SCORING_SEED = 100_000, 20_000
SET_SIZE = 1200

SPACINGS = [
    "timestep_spacing=linspace",
    "use_karras_sigmas=True",
    "use_exponential_sigmas=True",
    "use_beta_sigmas=True",
]
KARRAS = "unipc:use_karras_sigmas=True"
NOISY = [f"{kind}{spacing}" for kind in ("sa:", "dpm++:algorithm_type=sde-dpmsolver++,") for spacing in SPACINGS[:2]]
# The first round is at 10 calls. These are strong at fewer calls or at more, so they pass it whatever their place.
SEEDED = [f"unipc:solver_order=2,{spacing}" for spacing in SPACINGS[1:3]]
SHORT = [f"{KARRAS},sigma_max={high},sigma_min=0.1" for high in (10, 20)]
SEEDED += SHORT
ALWAYS = {
    **dict.fromkeys(SHORT, (5, 10, 20, 50)),
    "unipc:solver_order=2,timestep_spacing=linspace": (5, 10),
    "dpm++:solver_order=3,use_exponential_sigmas=True": (10, 20),
    **{f"unipc:{SPACINGS[2]},solver_order=2,sigma_min={low}": (10,) for low in (0.02, 0.04)},
}
"""Strong on one error, where a few seeds say little. They are confirmed at these counts whatever their place."""


def split(path, folder):
    """Files of real images: the first 1,200 for screening and fitting, and the last 1,200 for scoring."""
    images = np.load(path)["images"]
    if len(images) < 2 * SET_SIZE:
        raise SystemExit(f"{path} needs at least {2 * SET_SIZE} images under the key 'images'.")
    parts = {folder / "fitting.npy": images[:SET_SIZE], folder / "scoring.npy": images[-SET_SIZE:]}
    for part, content in parts.items():
        with replacing(part) as draft:
            np.save(draft, content)
    return list(parts)


def candidates(pipe):
    names = [f"ddim:timestep_spacing={spacing}" for spacing in ("leading", "trailing")]
    names += [
        f"{kind}:solver_order={n},{spacing}" for kind, n, spacing in product(("dpm++", "unipc"), (2, 3), SPACINGS)
    ]
    names += [f"deis:solver_order={n},{spacing}" for n, spacing in product((2, 3), SPACINGS[:2])]
    names += [f"{KARRAS},solver_type=bh1"]
    names += [f"{KARRAS},solver_order={n},sigma_min={low}" for n, low in product((2, 3), (0.04, 0.1))]
    names += [f"{KARRAS},sigma_max={high},sigma_min={low}" for high, low in product((10, 20, 40), (None, 0.04, 0.1))]
    names += [f"{KARRAS},solver_order=3,sigma_max={high}" for high in (20, 40)]
    lifted = product((2, 3), (0.02, 0.04, 0.1))
    names += [f"unipc:{SPACINGS[2]},solver_order={n},sigma_min={low}" for n, low in lifted]
    names += [f"unipc:{SPACINGS[2]},sigma_max=80,sigma_min={low}" for low in (0.04, 0.1)]
    return [parse_sampler(name, pipe) for name in names + NOISY] + [noiseless_sa(pipe, k) for k in (False, True)]


def noiseless_sa(pipe, karras):
    name, config = f"sa:tau=0,use_karras_sigmas={karras}", pipe.scheduler.config
    return Sampler(
        name,
        lambda: SASolverScheduler.from_config(config, tau_func=lambda t: 0, use_karras_sigmas=karras),
        name,
        name,
        True,
    )


def best(runs, errors, places=1):
    """The samplers among the first `places` on any of these errors, by name."""
    ranked = (sorted(runs, key=lambda run: float(run.replicates[error].mean()))[:places] for error in errors)
    return {run.sampler.name: run.sampler for leaders in ranked for run in leaders}


def screening(pipe, folder, real, count, team=None):
    return Study(pipe, folder / "screen", count, Request(SCREEN_SEED), FUNCTIONALS, CONVERGED_CALLS, real, team=team)


def scoring(pipe, folder, count, functionals=FUNCTIONALS, team=None):
    real = folder / "scoring.npy"
    return Study(pipe, folder / "scored", count, Request(SCORING_SEED), functionals, CONVERGED_CALLS, real, team=team)


def screen(pipe, folder, real, team=None):
    """The settings to confirm at each number of calls."""
    samplers = candidates(pipe)
    runs, _ = screening(pipe, folder, real, 16, team).run_all(samplers, [10])
    noisy = [run for run in runs if run.sampler.name in NOISY]
    through = best(runs, TO_CONVERGED + TO_REAL, 2) | best(noisy, TO_REAL[:1])
    through |= {sampler.name: sampler for sampler in samplers if sampler.name in SEEDED}
    second = screening(pipe, folder, real, 32, team)
    at = {calls: second.run_all(through.values(), [calls])[0] for calls in (5, 10, 20)}
    # A stochastic run does not follow the converged run's noise, so on few seeds it would win those errors by chance.
    quiet = {calls: [run for run in runs if run.sampler.name not in NOISY] for calls, runs in at.items()}
    plan = {calls: best(quiet[calls], TO_CONVERGED) | best(runs, TO_REAL) for calls, runs in at.items()}
    plan[30] = best(quiet[20], ("dinov2", RMSE))
    plan[50] = best(quiet[20], TO_REAL) | best([run for run in at[20] if run.sampler.name in NOISY], TO_REAL[:1])
    for name, counts in ALWAYS.items():
        for calls in counts:
            plan[calls][name] = parse_sampler(name, pipe)
    return {calls: list(plan[calls].values()) for calls in sorted(plan)}
