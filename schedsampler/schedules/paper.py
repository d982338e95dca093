"""The three schedules of arXiv 2512.01820."""

import math

import torch
from torch import Tensor


def linear(t: Tensor, horizon: float) -> Tensor:
    """g = T' t: equal steps in log a."""
    return horizon * t


def optimal(t: Tensor, horizon: float) -> Tensor:
    """g = -ln(1 - t (1 - exp(-T'))): equal steps in a, which minimises the paper's discretisation bound."""
    return -torch.log((1 - t) + t * math.exp(-horizon))


def cosine(t: Tensor, horizon: float) -> Tensor:
    """g = -ln cos(t arccos(exp(-T'))): equal steps in arccos a."""
    return -torch.log(torch.cos(t * math.acos(math.exp(-horizon))))
