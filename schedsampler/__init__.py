"""A drop-in diffusers scheduler, its calibration, and an evaluator of smooth-functional error.

Names load on first use, so that the command line starts without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schedsampler.calibration.calibrate import calibrate
    from schedsampler.evaluation.evaluate import evaluate
    from schedsampler.evaluation.functionals import Functional
    from schedsampler.evaluation.metric import SmoothFunctionalError
    from schedsampler.registry import register_functional, register_schedule
    from schedsampler.scheduler import OptimalScheduler

__all__ = [
    "Functional",
    "OptimalScheduler",
    "SmoothFunctionalError",
    "calibrate",
    "evaluate",
    "register_functional",
    "register_schedule",
]

_HOMES = {
    "OptimalScheduler": "scheduler",
    "SchedulerMixin": "scheduler",  # diffusers looks this name up here when it reloads a saved pipeline
    "SmoothFunctionalError": "evaluation.metric",
    "Functional": "evaluation.functionals",
    "calibrate": "calibration.calibrate",
    "evaluate": "evaluation.evaluate",
    "register_functional": "registry",
    "register_schedule": "registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
