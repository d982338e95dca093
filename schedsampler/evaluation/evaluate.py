"""`evaluate`: score one set of images against another."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from schedsampler.evaluation.arrays import Range, readings
from schedsampler.evaluation.features import Extractor, common_shape
from schedsampler.evaluation.functionals import DEFAULT, Spec, resolve
from schedsampler.evaluation.result import Evaluation, score
from schedsampler.evaluation.sources import open_source
from schedsampler.evaluation.statistics import check_counts
from schedsampler.processes import Team


def evaluate(
    samples: Any,
    reference: Any,
    functionals: Spec | Iterable[Spec] | Mapping[str, Spec] = DEFAULT,
    *,
    paired: bool = False,
    fid_kid: bool = False,
    size: int | None = None,
    value_range: Range | None = None,
    reference_range: Range | None = None,
    layout: str | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    cache: bool = True,
    progress: bool = False,
    distributed: bool = False,
) -> Evaluation:
    """The error of `samples` against `reference` under each functional, with its 95% interval.

    Args:
        samples: A folder, a .zip, .npy or .npz file, a tensor or array, or a list or data set of images.
        reference: The same, for the images that the samples should resemble.
        functionals: Registered names, functions from a batch of images to features, or a dict that names them.
        paired: Whether image i of each set comes from the same noise, which gives a much tighter interval.
        fid_kid: Also give torchmetrics' FID and KID on each functional's features.
        size: Cut every image to a central square of this side. By default images of one shape are left alone.
        value_range: The values of black and white in arrays, where that is ambiguous.
        reference_range: The same for the reference, if it differs.
        layout: "channels_first" or "channels_last", where that is ambiguous.
        device: Where the functionals run. By default the accelerator, if there is one.
        batch_size: Images at a time. It changes memory use, not the result.
        cache: Keep the features of files on disk, by their content.
        progress: Show a progress bar.
        distributed: Share the images among Accelerate's processes, all of which must make this same call.
    """
    chosen, (own, other) = resolve(functionals), readings(value_range, reference_range, layout)
    sources = open_source(samples, own, "the samples"), open_source(reference, other, "the reference")
    check_counts(len(sources[0]), len(sources[1]), paired)
    shape = common_shape(sources, size)
    extract = Extractor(chosen, shape, Team(distributed, device), batch_size=batch_size, cache=cache, progress=progress)
    return score(chosen, extract(sources[0]), extract(sources[1]), paired, fid_kid, shape)
