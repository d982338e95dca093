"""Test functionals.

A functional is a function phi from images (N x 3 x H x W, in [0, 1]) to features (N x d). It stands for every
G(m) = <u, mean of phi under m> with |u| = 1, and its error is the largest of theirs: the distance between mean
features. The built-in ones divide by sqrt(d), so that this distance is a root mean square over features.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from schedsampler import registry
from schedsampler.signatures import signature

DEFAULT = ("moments", "spectrum", "fourier")


@dataclass(frozen=True)
class Functional:
    """`features` is phi. With `outer`, a function F from a feature vector to a number, G(m) = F(mean of phi)."""

    features: Callable[[Tensor], Tensor]
    outer: Callable[[Tensor], Tensor | float] | None = None
    name: str = ""
    plugin: Callable[..., Tensor] | None = None
    """The registered function behind it. Only then are its features cached."""

    def __call__(self, images: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            values = torch.as_tensor(self.features(images.clone()))
        if values.ndim == 0 or len(values) != len(images):
            raise ValueError(
                f"The functional {self.name!r} must return one row for each of {len(images)} images, "
                f"but returned shape {tuple(values.shape)}."
            )
        if not values.isfinite().all():
            raise ValueError(f"The functional {self.name!r} returned values that are not finite.")
        return values.reshape(len(images), -1).float()


Spec = str | Functional | Callable[[Tensor], Tensor]


def resolve(specs: Spec | Iterable[Spec] | Mapping[str, Spec]) -> dict[str, Functional]:
    """Functionals by name, from registered names ("name" or "name:argument"), functions, or a dict of those."""
    if isinstance(specs, Mapping):
        found = [replace(_one(spec), name=name) for name, spec in specs.items()]
    else:
        found = [_one(spec) for spec in ([specs] if isinstance(specs, str) or callable(specs) else specs)]
    names = [functional.name for functional in found]
    if not names:
        raise ValueError("Name at least one functional.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two functionals share a name in {names}. Pass a dict to name them yourself.")
    return dict(zip(names, found, strict=True))


def _one(spec: Any) -> Functional:
    if isinstance(spec, str):
        name, *arguments = spec.split(":", 1)
        found = registry.functionals.get(name)
        plugin = found if isinstance(found, Functional) else Functional(found)
        if arguments:
            try:
                signature(plugin.features).bind(None, *arguments)
            except TypeError as error:
                raise ValueError(f"The functional {name!r} cannot take the argument {arguments[0]!r}.") from error
        return Functional(lambda images: plugin.features(images, *arguments), plugin.outer, spec, plugin.features)
    if not callable(spec):
        raise TypeError(f"A functional is a registered name or a function of a batch of images, not {spec!r}.")
    own = spec if isinstance(spec, Functional) else Functional(spec)
    return replace(own, name=own.name or getattr(own.features, "__name__", type(own.features).__name__))
