"""Read any stock scheduler's config as a description of the model."""

import math
from collections.abc import Mapping
from typing import Any

from schedsampler.checks import one_of, positive, whole_number
from schedsampler.schedules import Schedule
from schedsampler.solvers.levels import PURE_NOISE, DiffusionLevels, FlowLevels, Levels, alphas_cumprod_of, betas_of
from schedsampler.solvers.step import PREDICTIONS, Bounds

FORMAT_KEY = "_schedsampler_format"
FORMAT = 2
FLOW = "flow_prediction"
CORRECTIONS = "pixel_corrections"


def resolve(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with its model family spelled out in `prediction_type`, and a flow model's shift in `shift`.

    Keys that the source left at its defaults count, since they say how that scheduler behaved.
    """
    resolved = dict(config)
    if whole_number(FORMAT_KEY, resolved.get(FORMAT_KEY, FORMAT)) > FORMAT:
        raise ValueError(f"This scheduler config has format {resolved[FORMAT_KEY]}; upgrade schedsampler to read it.")
    if resolved.get(FORMAT_KEY) == 1:
        resolved.setdefault(CORRECTIONS, False)
    source = str(resolved.get("_class_name", ""))
    has_betas = "beta_start" in resolved or "beta_schedule" in resolved or resolved.get("trained_betas") is not None
    other_family = {"sigma_max", "scaler", "mask_token_id", "trained_betas"} & resolved.keys() and not has_betas
    if source.startswith("FlowMatch") or ("shift" in resolved and not has_betas):
        resolved["prediction_type"] = FLOW
    elif resolved.get("use_flow_sigmas"):
        resolved.update(prediction_type=FLOW, shift=resolved.get("flow_shift", 1.0))
    elif "sigma_data" in resolved or other_family:
        raise ValueError(
            f"The config of {source or 'this scheduler'} has neither betas nor a flow shift. OptimalScheduler covers "
            "variance-preserving and flow models, not EDM, consistency or variance-exploding ones."
        )
    if resolved.get("timestep_type") == "continuous":
        raise ValueError("OptimalScheduler does not cover models with timestep_type='continuous' (EDM scaling).")
    if resolved.get("invert_sigmas"):
        raise ValueError("OptimalScheduler does not cover flow models whose time runs backwards (invert_sigmas).")
    if resolved.get("prediction_type") == "original_sample":
        resolved["prediction_type"] = "sample"
    return resolved


def levels_of(config: Mapping[str, Any], mu: float | None = None) -> Levels:
    """The model's noise levels. `mu` is the dynamic shift that a pipeline works out from the image size."""
    count = whole_number("num_train_timesteps", config["num_train_timesteps"], 2)
    if one_of("prediction_type", config["prediction_type"], PREDICTIONS) == FLOW:
        shift = config["shift"]
        kind = one_of("time_shift_type", config["time_shift_type"], ("exponential", "linear"))
        if config["use_dynamic_shifting"] and mu is not None:
            shift = math.exp(mu) if kind == "exponential" else float(mu)
        return FlowLevels(count, shift, config["shift_terminal"])
    betas = config["trained_betas"]
    if betas is None:
        start, end = (positive(key, config[key]) for key in ("beta_start", "beta_end"))
        betas = betas_of(config["beta_schedule"], start, end, count)
    squared = alphas_cumprod_of(
        betas, positive("snr_shift_scale", config["snr_shift_scale"]), config["rescale_betas_zero_snr"]
    )
    if config["prediction_type"] == "epsilon" and squared[-1] == 0:
        # A prediction of the noise says nothing about the data in pure noise, so this model cannot start there.
        squared[-1] = (squared[-2] / 4).clamp(max=PURE_NOISE**-2)
    return DiffusionLevels(squared)


def signature_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a calibration takes for granted about the model's noise schedule."""
    sigmas = levels_of(config).sigmas
    probes = sigmas[[len(sigmas) * tenth // 10 for tenth in range(10)]].tolist()
    return {
        "prediction_type": config["prediction_type"],
        "num_train_timesteps": len(sigmas),
        "sigmas": [f"{sigma:.3g}" for sigma in probes],
    }


def bounds_of(config: Mapping[str, Any]) -> Bounds | None:
    if config["thresholding"]:
        quantile = positive("dynamic_thresholding_ratio", config["dynamic_thresholding_ratio"])
        if quantile > 1:
            raise ValueError(f"dynamic_thresholding_ratio is a quantile and cannot be {quantile}.")
        return Bounds(1.0, quantile, positive("sample_max_value", config["sample_max_value"]))
    return Bounds(positive("clip_sample_range", config["clip_sample_range"])) if config["clip_sample"] else None


def is_pixel_model(config: Mapping[str, Any]) -> bool:
    """Only pixels have a range to be held to."""
    return bounds_of(config) is not None


def wants_pixel_corrections(config: Mapping[str, Any]) -> bool:
    """Whoever names a horizon, a model's own spacing, DDIM or the paper's scheme gets just that."""
    bounds = bounds_of(config)
    images = bounds is not None and bounds.limit == 1  # a few latent models clip too, to a wider range
    left_to_us = config["horizon"] is None and config["solver"] in ("second", "third")
    if not (config[CORRECTIONS] and images and left_to_us):
        return False
    return not Schedule(config["schedule"], config["schedule_options"]).needs_levels
