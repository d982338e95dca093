"""Arrays of images in any common range and channel order, read as 8-bit RGB without a silent guess."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from schedsampler.checks import one_of

_CHANNELS = (1, 3, 4)
Range = tuple[float, float]


@dataclass(frozen=True)
class Reading:
    """What the user has stated about arrays; whatever is None is worked out where that is safe."""

    value_range: Range | None = None
    layout: str | None = None
    borrowed: bool = False
    """Whether the range was stated for the other set."""

    def __post_init__(self) -> None:
        if self.layout is not None:
            one_of("layout", self.layout, ("channels_first", "channels_last"))
        if self.value_range is not None and not (len(self.value_range) == 2 and np.diff(self.value_range)[0] > 0):
            raise ValueError(f"value_range must be (black, white) with black < white, not {self.value_range!r}.")


def readings(value_range: Range | None, reference_range: Range | None, layout: str | None) -> tuple[Reading, Reading]:
    """For the samples and for the reference."""
    return Reading(value_range, layout), Reading(reference_range or value_range, layout, reference_range is None)


def as_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def channels_last(batch: NDArray[Any], layout: str | None, origin: str) -> NDArray[Any]:
    """An N x H x W x C view of a batch of images."""
    if batch.dtype.kind not in "buif":
        raise ValueError(f"{origin} holds {batch.dtype} values, not pixels.")
    if batch.ndim == 3:
        if layout is None and (batch.shape[-1] in _CHANNELS or len(batch) == 3):
            raise ValueError(
                f"{origin} has shape {batch.shape}, which may be one colour image; at least 2 images are needed. "
                "If these are grey images, give them a channel axis."
            )
        return batch[..., None]
    if batch.ndim != 4:
        raise ValueError(f"{origin} has shape {batch.shape}; images are N x C x H x W or N x H x W x C.")
    first = batch.shape[1] in _CHANNELS and layout != "channels_last"
    last = batch.shape[3] in _CHANNELS and layout != "channels_first"
    if first and last:
        raise ValueError(f"The channel axis of {origin}, shape {batch.shape}, is ambiguous. State the layout.")
    if not (first or last):
        raise ValueError(f"{origin} has shape {batch.shape}, with no channel axis of size 1, 3 or 4.")
    return batch if last else batch.transpose(0, 2, 3, 1)


def range_of(dtype: np.dtype[Any], low: float, high: float, reading: Reading, origin: str) -> Range:
    """The values of black and white, given the extremes of a whole set. Samplers overshoot a little."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{origin} holds values that are not finite.")
    if dtype.kind == "b" or dtype == np.uint8:
        return 0, 1 if dtype.kind == "b" else 255
    if (stated := reading.value_range) is not None:
        if reading.borrowed and stated[0] < 0 <= low:
            raise ValueError(f"{origin} has no value below 0, so it may not be in {stated}. State the reference_range.")
        margin = (stated[1] - stated[0]) / 4
        if stated[0] - margin <= low and high <= stated[1] + margin:
            return stated
        raise ValueError(f"{origin} has values from {low:.3g} to {high:.3g}, far outside the value range {stated}.")
    if dtype == np.uint16 and high > 255:
        return 0, 65535
    if dtype.kind == "f" and low >= -0.05 and high <= 1.1:
        return 0, 1
    if dtype.kind == "f" and -1.25 <= low <= -0.5 and high <= 1.25:
        return -1, 1
    if low >= -3 and 16 <= high <= 258:
        return 0, 255
    raise ValueError(
        f"{origin} has values from {low:.3g} to {high:.3g}, so it is ambiguous which of them are black and white. "
        "State the value_range."
    )


def to_rgb8(pixels: NDArray[Any], value_range: Range) -> NDArray[np.uint8]:
    """... x C pixels as they would be saved and seen: rounded to 8 bits, with any transparency over white."""
    if pixels.dtype != np.uint8 or pixels.shape[-1] == 4:
        black, white = value_range
        unit = ((pixels.astype(np.float32) - black) / (white - black)).clip(0, 1)
        if unit.shape[-1] == 4:
            unit = 1 + unit[..., 3:] * (unit[..., :3] - 1)
        pixels = (unit * 255).round().astype(np.uint8)
    return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))
