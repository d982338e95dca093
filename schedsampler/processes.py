"""The processes that share a job under `accelerate launch`."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from accelerate import PartialState


class Team:
    """One process, or with `distributed` every process that Accelerate launched."""

    def __init__(self, distributed: bool = False, device: str | torch.device | None = None) -> None:
        self._state: PartialState | None = None
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        self.rank, self.size, self.device = 0, 1, torch.device(device or accelerator or "cpu")
        if distributed:
            import accelerate

            # The others may wait while the first downloads a model, or has far more left of a resumed run.
            self._state = state = accelerate.PartialState(cpu=accelerator is None, timeout=timedelta(days=1))
            self.rank, self.size, self.device = state.process_index, state.num_processes, state.device
            if self.size > 1:
                atexit.register(state.destroy_process_group)  # a group that is left open can abort the process at exit

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This process's items. Shares are not padded, so every item is in exactly one."""
        return items[self.rank :: self.size]

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all processes."""
        if self.size == 1:
            return tensor
        shared = tensor.to(self.device, copy=True)
        torch.distributed.all_reduce(shared)
        return shared.to(tensor.device)

    def anywhere(self, flag: bool) -> bool:
        """Whether it holds in any process."""
        return bool(self.total(torch.tensor(float(flag))))

    def wait(self) -> None:
        if self._state is not None:
            self._state.wait_for_everyone()

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """For work, such as a download, that the others can then reuse."""
        if not self.leads:
            self.wait()
        yield
        if self.leads:
            self.wait()
