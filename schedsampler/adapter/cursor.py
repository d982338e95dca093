"""Follow a pipeline's denoising loop: which step is this, and does it continue the last one?"""

import threading
from bisect import bisect_left

import torch
from torch import Tensor

_SHARED = "If two loops or threads share one scheduler, give each its own copy with `copy.deepcopy`."


class Cursor:
    """`index` is the step expected next, or None between runs. `start` is where the current run began."""

    def __init__(self) -> None:
        self.begin: int | None = None
        self.index: int | None = None
        self.start = 0
        self._ascending: list[float] = []
        self._thread: int | None = None
        self._evicted: set[int] = set()

    def load(self, timesteps: Tensor) -> None:
        self._ascending = timesteps.flip(0).tolist()
        self.rewind(None)

    def rewind(self, begin: int | None) -> None:
        """Abandon the current run. If it was another thread's, that thread's next step fails."""
        if self.index is not None and self._thread is not None:
            self._evicted.add(self._thread)
        self._evicted.discard(threading.get_ident())
        self.begin, self.index = begin, None

    def enter(self, timestep: Tensor | float, timesteps: Tensor) -> int:
        """The index of this step. It equals `start` when the step begins a new run."""
        index = self._find(timestep, timesteps)
        first = index in (0, self.begin)
        if threading.get_ident() in self._evicted and not first:
            raise RuntimeError(f"Another thread restarted this scheduler in the middle of a run. {_SHARED}")
        if index != self.index:
            if self.index is not None and not first and index != self.start:
                raise RuntimeError(f"`step` got the timestep of step {index} but expected step {self.index}. {_SHARED}")
            self.rewind(self.begin)
            self.start = index
        self._thread = threading.get_ident()
        return index

    def leave(self, index: int) -> None:
        self.index = index + 1 if index + 1 < len(self._ascending) else None

    def _find(self, timestep: Tensor | float, timesteps: Tensor) -> int:
        expected = self.begin if self.index is None else self.index
        if isinstance(timestep, Tensor):
            # Reading a value from an accelerator would stall it. An element of `timesteps` gives its index away by
            # its place in memory; for a copy, the count of steps is trusted once there is one.
            if timestep.untyped_storage() is timesteps.untyped_storage():
                return int(timestep.storage_offset() - timesteps.storage_offset())
            if not timestep.is_cpu and expected is not None:
                return expected
        given = torch.as_tensor(timestep).flatten()[0]
        value = float(given)
        # Pipelines may have cast the timestep to half precision or to an integer.
        tolerance = max(1e-3, abs(value) * torch.finfo(given.dtype).eps) if given.is_floating_point() else 1 - 1e-6
        last = len(self._ascending) - 1
        if expected is not None and abs(self._ascending[last - expected] - value) <= tolerance:
            return expected
        above = bisect_left(self._ascending, value)
        nearest = min(max(above - 1, 0), min(above, last), key=lambda i: abs(self._ascending[i] - value))
        if not abs(self._ascending[nearest] - value) <= tolerance:
            raise ValueError(
                f"Timestep {value:g} is not in `scheduler.timesteps`; the nearest is {self._ascending[nearest]:g}."
            )
        return last - nearest
