"""Run the user's own pipeline call on fitting seeds, and watch or steer its steps."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from schedsampler.calibration.bands import as_planes, thinned
from schedsampler.calibration.step import CalibratedSolver
from schedsampler.checks import whole_number
from schedsampler.processes import Team
from schedsampler.sampling.batching import for_images, lists_by_prompt
from schedsampler.sampling.generate import Stop, generators_for, using
from schedsampler.sampling.request import FITTING_SEEDS
from schedsampler.scheduler import OptimalScheduler
from schedsampler.signatures import signature

_CONDITIONS = ("prompt", "class_labels", "prompt_embeds", "image_embeds")
_RESERVED = ("num_inference_steps", "timesteps", "sigmas", "latents")
_NO_MATTER = ("generator", "output_type", "return_dict", "_per_prompt")
"""Arguments that may come along from the user's own call, and do not change what the model does with a seed."""


class Tap(OptimalScheduler):
    """A scheduler that shows `watch` each step's index, sample, estimate and result.

    `steer` replaces its solver, and then has to `count` the steps for the progress bar. `around` wraps each batch.
    """

    watch: Callable[[int, Tensor, Tensor, Tensor], None] | None = None
    steer: Callable[[CalibratedSolver, int, Tensor, Sequence[Tensor]], Tensor] | None = None
    around: Callable[[Sequence[int]], AbstractContextManager[Any]] = nullcontext
    count: Callable[[], None]
    begin: Callable[[Tensor], None]

    def __deepcopy__(self, memo: Any) -> NoReturn:
        raise ValueError("This pipeline copies its scheduler, as for a sound track, so it cannot be calibrated.")

    def _advance(self, index: int, x: Tensor, alpha: float, generator: Any) -> Tensor:
        if self._cursor.start or self._renoised or alpha:
            raise ValueError(
                "Calibration needs a deterministic run from pure noise. Calibrate the text-to-image pipeline, with no "
                "`eta`; img2img and inpainting then use the ordinary solver."
            )
        if self.calibration and not self._solver:
            raise ValueError("This pipeline chooses its own timesteps, so it cannot be calibrated.")
        if index == 0:
            self.begin(x)
        if self.steer and self._solver:
            return self.steer(self._solver, index, x, self._estimates)
        self.count()
        result = super()._advance(index, x, alpha, generator)
        if self.watch:
            self.watch(index, x, self._estimates[0], result)
        return result


class Driver:
    """Image i has the i-th fitting seed, and takes the prompts, and every list that matches them, in turn."""

    def __init__(self, pipe: Any, arguments: Mapping[str, Any], seed: int, batch_size: int | None, team: Team) -> None:
        if not callable(pipe) or not hasattr(pipe, "scheduler"):
            raise TypeError(f"Calibration needs a diffusers pipeline, not a {type(pipe).__name__}.")
        if reserved := [key for key in _RESERVED if key in arguments]:
            raise ValueError(f"Calibration sets {', '.join(reserved)} itself. Use `steps` and `seed`.")
        self.pipe, self.team = pipe, team
        self.arguments = {key: value for key, value in arguments.items() if not key.endswith(_NO_MATTER)}
        self._parameters = signature(pipe.__call__).parameters
        self._first_seed = FITTING_SEEDS + 4096 * whole_number("seed", seed, 0, 2**18)
        self._batch_size = 32 if batch_size is None else whole_number("batch_size", batch_size)
        self._condition = next((key for key in _CONDITIONS if arguments.get(key) is not None), None)
        if self._condition is None and {*_CONDITIONS} & self._parameters.keys():
            wanted = next(key for key in _CONDITIONS if key in self._parameters)
            raise ValueError(f"{type(pipe).__name__} needs `{wanted}`. Pass a few like those you will sample with.")
        if isinstance(self.arguments.get("prompt"), str):
            self.arguments["prompt"] = [self.arguments["prompt"]]
        self.conditional = self._condition is not None
        self.conditions = len(self.arguments[self._condition]) if self._condition else 1
        whole_number("The number of prompts", self.conditions)
        self.advance: Callable[[int], None] = lambda calls: None
        self.batch: Sequence[int] = ()
        self.shape: tuple[int, ...] = ()
        self._by_prompt: list[str] = []
        self._takes_batches = False
        self._noises: dict[int, tuple[int, list[bool]]] = {}
        self._noise_moved = False

    def read_lists(self, tap: Tap) -> None:
        """Find out which lists of images go with the prompts in turn."""
        self._by_prompt = lists_by_prompt(self.pipe, self.arguments, self._condition, partial(self._first_step, tap))

    def _first_step(self, tap: Tap, keywords: dict[str, Any]) -> Tensor | None:
        """The first image's first estimate, or None if the pipeline fails on these arguments."""
        estimates = []

        def watch(index: int, x: Tensor, estimate: Tensor, result: Tensor) -> None:
            estimates.append(estimate)
            raise Stop

        tap.watch, self.batch = watch, [0]
        try:
            self._call(tap, 2, keywords)
        except Exception as error:
            if _is_out_of_memory(error):
                raise
        return estimates[0] if estimates else None

    def cover(self, tap: Tap, steps: int, pending: Callable[[], Sequence[int]], **extra: Any) -> Iterator[Any]:
        """Call the pipeline on a `batch` of the pending images until none is left, and yield what it returns.

        A batch that does not fit in memory is halved. If the very first fails otherwise, the images go one at a time:
        some arguments, such as the picture that a video starts from, are good for a single prompt only.
        """
        while batch := pending()[: self._batch_size]:
            self.batch = batch
            keywords = for_images(self.arguments, self._condition, batch, self._by_prompt) | extra
            try:
                output = self._call(tap, steps, keywords)
            except Exception as error:
                full = _is_out_of_memory(error)
                if len(batch) == 1 or (self._takes_batches and not full):
                    raise
                self._batch_size = len(batch) // 2 if full else 1
            else:
                self._takes_batches |= len(batch) > 1
                yield output

    def noise_moved(self) -> bool:
        """Whether halving the batch has changed an image's noise since this was last asked, in any process.

        Flux Fill, for one, encodes a shared picture with the generator of the batch's first image.
        """
        moved, self._noise_moved, self._noises = self._noise_moved, False, {}
        return self.team.anywhere(moved)

    def _note_noise(self, x: Tensor) -> None:
        for image, signs in zip(self.batch, (x.reshape(len(x), -1)[:, :64] > 0).tolist(), strict=False):
            size, before = self._noises.setdefault(image, (self._batch_size, signs))
            self._noise_moved |= size != self._batch_size and signs != before

    def _call(self, tap: Tap, steps: int, keywords: dict[str, Any]) -> Any:
        """The pipeline's output, or None if the tap stopped it."""
        images = self.batch
        tap.count, tap.begin = lambda: self.advance(len(images)), self._note_noise
        generators = generators_for([self._first_seed + image for image in images])
        if "generator" not in self._parameters:
            raise ValueError(f"{type(self.pipe).__name__} takes no `generator`, so two runs cannot share their noise.")
        try:
            with using(self.pipe, tap, generators), tap.around(images), torch.no_grad(), suppress(Stop):
                output = self.pipe(**keywords, generator=generators, num_inference_steps=steps)
                if images[0] not in self._noises:
                    raise ValueError(
                        f"{type(self.pipe).__name__} never used its `scheduler`. If it combines several pipelines, "
                        "calibrate one of those, such as its `decoder_pipe`."
                    )
                return output
        finally:
            if hasattr(self.pipe, "maybe_free_model_hooks"):
                self.pipe.maybe_free_model_hooks()  # what an offloading pipeline does when it finishes by itself

    def record(self, tap: Tap, steps: int, images: Sequence[int], whole: bool) -> list[Tensor]:
        """For each image of this process's share, its planes on the CPU.

        These are every sample, every estimate and the final sample, or unless `whole` the final sample alone.
        """
        found: dict[int, Tensor] = {}
        samples: list[Tensor] = []
        estimates: list[Tensor] = []

        def keep(batch: Tensor) -> Tensor:
            return thinned(as_planes(batch[: len(self.batch)])).to("cpu", torch.float32, copy=True)  # DiT's is doubled

        def watch(index: int, x: Tensor, estimate: Tensor, result: Tensor) -> None:
            self.shape = tuple(x.shape[1:])
            if whole:
                samples[index:], estimates[index:] = [keep(x)], [keep(estimate)]
            if index == steps - 1:
                found.update(zip(self.batch, torch.stack([*samples, *estimates, keep(result)], 1), strict=True))
                raise Stop

        tap.watch, mine = watch, self.team.share(images)
        for output in self.cover(tap, steps, lambda: [image for image in mine if image not in found]):
            if output is not None:
                raise ValueError("The pipeline stopped before its last step. Calibrate it without `denoising_end`.")
        return [found[image] for image in mine]

    def gather(self, rows: Tensor, count: int) -> Tensor:
        """One row for each of `count` images, from every process's rows for its share."""
        whole = rows.new_zeros(count, *rows.shape[1:])
        whole[list(self.team.share(range(count)))] = rows
        return self.team.total(whole)


def _is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has a type of its own for this."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("(out of|allocate) memory", str(error)))
