"""The parts of a real model's error that can be told apart, for the default scheduler."""

from schedsampler.adapter.config import CORRECTIONS, is_pixel_model
from schedsampler.comparison.study import TO_DATA, Study
from schedsampler.evaluation.statistics import Estimate
from schedsampler.sampling.samplers import CONVERGED, parse_sampler
from schedsampler.solvers.grid import default_horizon

NOISE = "sampling noise"
"""Not a part of the error, but the smallest total that this many images can detect. It can exceed the total."""


def error_budget(study: Study, functional: str, calls: int) -> dict[str, Estimate]:
    """Distances along the chain: real data, the converged run, the same from the default's horizon, the default.

    They are lengths of vectors, so they need not add up to the total. More steps shrink only the discretisation and,
    since the default horizon grows with the step count, the horizon. Pixel corrections are meant to leave that chain,
    so they count in the total alone.
    """
    optimal = parse_sampler("optimal", study.pipe)
    horizon = default_horizon(calls, pixels=is_pixel_model(optimal.build().config))
    converged, shortened = (
        study.run(parse_sampler(name, study.pipe), study.converged_calls)
        for name in (CONVERGED, f"{CONVERGED}:horizon={horizon:.6f}")
    )
    default, corrected = study.run(optimal, calls), optimal.corrects_pixels(calls)
    plain = study.run(parse_sampler(f"optimal:{CORRECTIONS}=False", study.pipe), calls) if corrected else default
    total = default.errors[functional + TO_DATA]
    noise = total.detectable
    return {
        "total": total,
        "the model's own error": converged.errors[functional + TO_DATA],
        "horizon": study.between(shortened, converged, functional),
        "discretisation": study.between(plain, shortened, functional),
        NOISE: Estimate(noise, noise, noise, noise),
    }
