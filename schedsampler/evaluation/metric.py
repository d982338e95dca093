"""The evaluator as a torchmetrics `Metric`."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from schedsampler.evaluation.arrays import Range, readings
from schedsampler.evaluation.features import common_shape, load_batch
from schedsampler.evaluation.functionals import DEFAULT, Spec, resolve
from schedsampler.evaluation.result import Evaluation, score
from schedsampler.evaluation.sources import open_source
from schedsampler.evaluation.statistics import check_counts

_SIDES = {False: "samples", True: "reference"}


class SmoothFunctionalError(Metric):
    """`evaluate`, a batch at a time and across processes.

        metric.update(generated, real=False)
        metric.update(photographs, real=True)       # or both at once: metric.update(generated, photographs)
        metric.compute()                            # {"spectrum": ..., "spectrum_low": ..., "spectrum_high": ..., ...}

    One batch cannot reveal its range, so floats are taken to be in `value_range`; 8-bit and PIL images need none.
    The other arguments are those of `evaluate`. The state is one row of features for each image.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False

    def __init__(
        self,
        functionals: Spec | Iterable[Spec] | Mapping[str, Spec] = DEFAULT,
        *,
        paired: bool = False,
        fid_kid: bool = False,
        size: int | None = None,
        value_range: Range = (0.0, 1.0),
        reference_range: Range | None = None,
        layout: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.functionals = resolve(functionals)
        self._readings = dict(zip(_SIDES.values(), readings(value_range, reference_range, layout), strict=True))
        self.paired, self.fid_kid, self.size = paired, fid_kid, size
        # Every state is a flat float32 list, because that is what torchmetrics sends for a process that saw nothing.
        # Names carry the settings, or a MetricCollection could take two of these metrics for one.
        self._tag = f"{'_'.join(self.functionals)}_{size}_{value_range}_{reference_range}_{layout}"
        for side in _SIDES.values():
            for part in ("records", *self.functionals):
                self.add_state(self._key(side, part), [], dist_reduce_fx="cat")

    def _key(self, side: str, part: str) -> str:
        return f"{side}_{part}_{self._tag}"

    def update(self, images: Any, real: Any = False, ids: Any = None) -> None:
        """Add a batch. `real` says which set it belongs to, or is itself the matching batch of the reference.

        `ids` numbers the images. One that arrives twice, as from a padded data loader, then counts once, and pairs
        are matched by number in place of order.
        """
        if not isinstance(real, int) and getattr(real, "ndim", None) != 0:
            self._add(real, _SIDES[True], ids)
            real = False
        self._add(images, _SIDES[bool(real)], ids)

    def _add(self, images: Any, side: str, ids: Any) -> None:
        if len(images) == 0:
            return
        source = open_source(images, self._readings[side], f"a batch of the {side}")
        shape = common_shape([source], self.size)
        if self.size is None and len(set(source.sizes)) > 1:
            raise ValueError(_MIXED)
        numbers = torch.full((len(source),), -1) if ids is None else torch.as_tensor(ids).flatten().cpu()
        if len(numbers) != len(source) or (ids is not None and not ((numbers >= 0) & (numbers < 2**24)).all()):
            raise ValueError(f"`ids` must hold one number from 0 to {2**24 - 1:,} for each of {len(source)} images.")
        batch = load_batch(source, range(len(source)), shape, self.device)
        rows = {name: functional(batch) for name, functional in self.functionals.items()}
        rows["records"] = torch.tensor([[number, *(shape or (0, 0))] for number in numbers.tolist()])
        for part, values in rows.items():
            getattr(self, self._key(side, part)).append(values.to(self.device, torch.float32).flatten())

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """The same as `update`. One batch of one set has no error of its own."""
        self.update(*args, **kwargs)

    def compute(self) -> dict[str, Tensor]:
        """Plain scalars, ready to log."""
        result = self._evaluate()
        values: dict[str, float] = {}
        for name, estimate in result.items():
            values |= {f"{name}_{key}".removesuffix("_error"): value for key, value in asdict(estimate).items()}
            if self.fid_kid:
                values |= {f"{name}_fid": result.fid[name], f"{name}_kid": result.kid[name]}
        return {key: torch.tensor(value, device=self.device) for key, value in values.items()}

    def _state(self, side: str, part: str) -> Tensor:
        state = getattr(self, self._key(side, part))
        return (torch.cat([torch.zeros(0), *(x.cpu() for x in state)]) if isinstance(state, list) else state).cpu()

    def _evaluate(self) -> Evaluation:
        records = [self._state(side, "records").view(-1, 3) for side in _SIDES.values()]
        kept = [_first_of_each(record[:, 0]) for record in records]
        check_counts(len(kept[0]), len(kept[1]), self.paired)
        if len(torch.cat(records)[:, 1:].unique(dim=0)) > 1:
            raise ValueError(_MIXED)
        if self.paired and not torch.equal(records[0][kept[0], 0], records[1][kept[1], 0]):
            raise ValueError("Paired sets must have the same ids.")
        samples, reference = (
            {name: self._state(side, name).view(len(record), -1)[rows] for name in self.functionals}
            for side, record, rows in zip(_SIDES.values(), records, kept, strict=True)
        )
        return score(self.functionals, samples, reference, self.paired, self.fid_kid, None)


_MIXED = "The images differ in size. Give SmoothFunctionalError a `size` to bring them to."


def _first_of_each(ids: Tensor) -> Tensor:
    """Row numbers in order of id, without repeats. Rows that have no id (-1) all stay, in their order."""
    ordered, rows = ids.sort(stable=True)
    return rows[(ordered < 0) | (ordered.diff(prepend=ids.new_tensor([-1])) > 0)]
