"""The basis in which a calibrated weight is one number: decorrelated channels, and bands of spatial frequency."""

import math
from functools import lru_cache

import torch
from torch import Tensor

BANDS = 12


@lru_cache(16)
def dct_matrix(size: int, device: torch.device | None = None, dtype: torch.dtype = torch.float64) -> Tensor:
    """The orthonormal cosine transform."""
    with torch.inference_mode(False):  # cached, and may later meet autograd
        k = torch.arange(size, dtype=torch.float64)
        matrix = torch.cos(math.pi / size * k[:, None] * (k + 0.5)) * math.sqrt(2 / size)
        matrix[0] /= math.sqrt(2)
        return matrix.to(device, dtype)


def channel_axis(shape: tuple[int, ...]) -> int:
    """Where the channels are in one sample. Packed tokens have them last and audio first: the shorter axis."""
    return int(len(shape) == 2 and shape[1] < shape[0])


def as_planes(batch: Tensor) -> Tensor:
    """Any batch as N x channels x frames x height x width. Without an image plane, height and width are 1."""
    shape = batch.shape[1:]
    if len(shape) >= 3:
        return batch.reshape(len(batch), shape[0], -1, *shape[-2:])
    if len(shape) == 2:
        return batch.movedim(1 + channel_axis(shape), 1)[..., None, None]
    return batch.reshape(len(batch), 1, -1, 1, 1)


def from_planes(planes: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) == 3:
        return planes[..., 0, 0].movedim(1, 1 + channel_axis(shape[1:]))
    return planes.reshape(shape)


def thinned(planes: Tensor) -> Tensor:
    """Enough of a long video's frames to fit on, so that recording it takes bounded memory."""
    return planes[..., :: max(1, math.prod(planes.shape[-4:]) // 2**18), :, :]


class Bands:
    """`colours` is the rotation that decorrelates the channels. Methods take planes, with any axes in front."""

    def __init__(self, colours: Tensor, height: int, width: int) -> None:
        self.colours = colours
        self._down, self._across = (dct_matrix(size, colours.device, colours.dtype) for size in (height, width))
        side = max(height, width, 13)
        radius = torch.hypot(torch.arange(height)[:, None] * side / height, torch.arange(width) * side / width)
        # From the constant term alone, then the first cosines alone, widening up to the corner.
        edges = 0.5 + (side - 2.5) * torch.linspace(0, 1, BANDS - 1) ** math.log10(side - 2.5)
        self.index = torch.bucketize(radius, edges).to(colours.device)

    def decorrelated(self, planes: Tensor) -> Tensor:
        return (self.colours @ planes.flatten(-3)).view(planes.shape)

    def cosines(self, planes: Tensor) -> Tensor:
        return self._down @ planes @ self._across.T

    def forward(self, planes: Tensor) -> Tensor:
        return self.cosines(self.decorrelated(planes))

    def inverse(self, modes: Tensor) -> Tensor:
        mixed = self._down.T @ modes @ self._across
        return (self.colours.T @ mixed.flatten(-3)).view(modes.shape)

    def spread(self, weights: Tensor) -> Tensor:
        """... x channels x bands, as a factor for ... x N x channels x frames x height x width."""
        return weights[..., self.index].unsqueeze(-3).unsqueeze(-5)

    def gram(self, modes: Tensor) -> Tensor:
        """Inner products of T tensors of modes, in float64 on the CPU: N x channels x bands x T x T."""
        flat, index = modes.cpu().flatten(-2), self.index.cpu().flatten()
        blocks = (flat[..., index == band].flatten(-2).movedim(0, -2).double() for band in range(BANDS))
        return torch.stack([block @ block.mT for block in blocks], 2)


def channel_products(planes: Tensor) -> Tensor:
    """Sums of products of channels, whose eigenvectors decorrelate them."""
    rows = planes.transpose(0, 1).flatten(1).double()
    return rows @ rows.T
