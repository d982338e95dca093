"""What to compare and what to measure it in. A mistake in either fails before any long work starts."""

from collections.abc import Sequence
from itertools import product

import torch

from schedsampler.adapter.config import FLOW, resolve
from schedsampler.calibration.calibrate import MAX_STEPS
from schedsampler.calibration.saved import CALIBRATED, calibrated_sampler
from schedsampler.comparison.study import Study
from schedsampler.evaluation import functionals
from schedsampler.evaluation.functionals.networks import backbone, dinov2
from schedsampler.processes import Team
from schedsampler.sampling.loading import EXACT
from schedsampler.sampling.samplers import Sampler, parse_sampler


def functionals_for(model: str, names: Sequence[str] | None, team: Team) -> Sequence[str]:
    """With their networks loaded. The built-in model runs offline, and its images mean nothing to a network."""
    names = names or ["fourier" if model == EXACT else "dinov2", "spectrum"]
    with team.leader_first():
        for functional in functionals.resolve(names).values():
            if functional.plugin in (dinov2, backbone):
                try:
                    functional(torch.zeros(1, 3, 32, 32, device=team.device))
                except OSError as error:
                    raise OSError(f"{error}\nTo rank without a feature network, pass `-f spectrum`.") from error
    return names


def samplers_for(study: Study, names: Sequence[str] | None, counts: Sequence[int]) -> list[Sampler]:
    """By default ours and strong stock settings."""
    if not names:
        flow = resolve(study.pipe.scheduler.config).get("prediction_type") == FLOW
        # 14.6 is Stable Diffusion's highest level, and shortens the horizon of pixel models to good effect.
        stock = ["unipc:timestep_spacing=linspace", "unipc:use_karras_sigmas=True,sigma_max=14.6"]
        names = [CALIBRATED, "optimal", *(["flow-euler", "unipc"] if flow else stock)]
    samplers = [parse_sampler(name, study.pipe) for name in dict.fromkeys(names) if name != CALIBRATED]
    for sampler, count in product(samplers, counts):
        sampler.timesteps(count)  # a schedule first sees its options here
    if CALIBRATED in names and (counts := [count for count in counts if count <= MAX_STEPS]):
        folder = study.folder / f"calibration-{'-'.join(map(str, counts))}"
        fitted = calibrated_sampler(study.pipe, counts, study.request, study.team, folder, batch_size=study.batch_size)
        samplers.insert(0, fitted)
    return samplers
