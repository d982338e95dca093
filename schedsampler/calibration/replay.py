"""Run a batch again without calling the network again.

A pipeline call cannot be paused, so a fit that takes its images in several batches starts each one anew for every step.
The steps before are fixed by then, so the network would only repeat its answers. Those are kept in host memory.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from accelerate.utils import find_device, recursively_apply
from torch.nn import Module

from schedsampler.sampling.loading import denoisers


class Replay:
    """For a fit on so many `images`."""

    def __init__(self, pipe: Any, images: int) -> None:
        self._components, self._images = vars(pipe), images
        wanted = (part for part in (*denoisers(pipe), self._components.get("controlnet")) if isinstance(part, Module))
        plain = {id(network) for network in wanted if not any(map(_is_patched, network.modules()))}
        self._networks = {name: part for name, part in self._components.items() if id(part) in plain}
        self._sees_every_call = all(id(network) in plain for network in denoisers(pipe))
        self._answers: dict[tuple[tuple[int, ...], int], tuple[Any, torch.device]] = {}
        self._due: tuple[tuple[int, ...], int] = (), 0
        """The batch, and how many denoiser calls it has made."""

    @contextmanager
    def of(self, batch: Sequence[int]) -> Iterator[None]:
        """Around a pipeline call on this batch. One that holds every image is never run again."""
        self._due = tuple(batch), 0
        try:
            if len(batch) < self._images:
                for name, network in self._networks.items():
                    wrap = self._idling if name == "controlnet" else self._remembering
                    self._components[name] = _stand_in(network, wrap(network))
            yield
        finally:
            self._components |= self._networks

    def _remembering(self, denoiser: Module) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            key = batch, calls = self._due
            self._due = batch, calls + 1
            if key in self._answers:
                return _copied(*self._answers[key])
            answer = denoiser(*args, **kwargs)
            with suppress(TypeError):  # more than tensors, such as attention keys that would stay on the device
                self._answers[key] = _copied(answer, torch.device("cpu")), find_device(answer)
            return answer

        return call

    def _idling(self, controlnet: Module) -> Callable[..., Any]:
        """Its answers are too large to keep. They go to the denoiser alone, so any will do where that is replayed."""
        latest: list[Any] = []

        def call(*args: Any, **kwargs: Any) -> Any:
            if not (latest and self._sees_every_call and self._due in self._answers):
                latest.clear()
                latest.append(controlnet(*args, **kwargs))
            return latest[0]

        return call


def _is_patched(module: Module) -> bool:
    """By other than Accelerate's offloading or `torch.compile`. That is how caches work, and they need every step."""
    return "forward" in vars(module) and not hasattr(module, "_hf_hook") and not hasattr(module, "_orig_mod")


def _copied(answer: Any, device: torch.device) -> Any:
    """A copy even on the same device, since some pipelines change an answer in place."""
    return recursively_apply(torch.Tensor.to, answer, device, copy=True, error_on_other_type=True)


def _stand_in(network: Module, call: Callable[..., Any]) -> Module:
    """The network in all but what calling it does. Patching its `forward` would have a compiled one compile again."""
    kind = type(network)
    twin: Module = object.__new__(type(kind.__name__, (kind,), {"__call__": staticmethod(call)}))
    object.__setattr__(twin, "__dict__", vars(network))
    return twin
