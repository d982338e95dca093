"""Least squares from Gram matrices, whose last row and column belong to the target."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

_RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 100.0)


def solve(gram: Tensor, ridge: float, subset: Tensor) -> Tensor:
    """The ridge is relative to each term's own size. A term that is 0, or not in the `subset`, gets the weight 0."""
    terms = gram[..., :-1, :-1] * subset.outer(subset)
    penalty = torch.diag_embed(ridge * terms.diagonal(dim1=-2, dim2=-1) + 1e-30)
    return torch.linalg.solve(terms + penalty, gram[..., :-1, -1] * subset)


def power(gram: Tensor, weights: Tensor) -> Tensor:
    """The squared length of a weighted sum."""
    return (weights[..., None, :] @ gram @ weights[..., None])[..., 0, 0].clamp(min=1e-30)


def residual(gram: Tensor, weights: Tensor) -> Tensor:
    return power(gram, pad(weights, (0, 1), value=-1.0))


def trust(grams: Tensor, subset: Tensor) -> Tensor:
    """How much each image counts, with a sum of 1: the less, the further it lies from a rough fit of them all.

    One image that falls towards another mode than its reference would otherwise decide the fit.
    """
    errors = residual(grams, solve(grams.sum(0), 1e-2, subset))
    shares = 1 / ((errors / errors.mean(0)).mean((1, 2)) + 1)
    return shares / shares.sum()


def cross_validated(grams: Tensor, subsets: Tensor) -> Tensor:
    """Weights (channels x bands x terms) from each image's Gram matrices (images x channels x bands x ...).

    The lowest band has a single coefficient an image and the highest has hundreds, so each band averages over ridges
    and `subsets` of the terms (one mask a row) by how well they predict images that were left out.
    """
    grams = grams * trust(grams, subsets.any(0))[:, None, None, None, None]
    total, choices = grams.sum(0), list(product(_RIDGES, subsets))
    left_out = torch.stack([residual(grams, solve(total - grams, *choice)).sum(0) for choice in choices])
    belief = (-len(grams) * left_out.log()).softmax(0)
    return (belief[..., None] * torch.stack([solve(total, *choice) for choice in choices])).sum(0)


def shrunk_mean(rows: Tensor, shares: Tensor, groups: Tensor) -> Tensor:
    """The rows' weighted mean, less the part that chance explains in each of the `groups` of the last two axes."""
    mean, members = torch.tensordot(shares, rows, 1), one_hot(groups.flatten().cpu()).to(rows)
    variance = torch.tensordot(shares.square(), (rows - mean).square(), 1) * len(rows) / (len(rows) - 1)
    chance, seen = (part.flatten(-2) @ members for part in (variance, mean.square()))
    return mean * (1 - chance / seen.clamp(min=1e-30)).clamp(min=0)[..., groups]
