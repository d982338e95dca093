"""Named schedules and functionals. Built-ins arrive through the same entry points as plugins do."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from schedsampler.checks import one_of


class PluginError(ValueError):
    """A plugin cannot be loaded, or its name is claimed twice."""


@cache
def _installed(group: str) -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=group))


class Registry:
    """One entry-point group. Nothing is imported until its name is asked for."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.group = f"schedsampler.{kind}s"
        self._local: dict[str, Callable[..., Any]] = {}

    def origins(self) -> dict[str, list[str]]:
        """Where each name comes from. More than one origin is a conflict."""
        found = {name: ["this process"] for name in self._local}
        for point in _installed(self.group):
            package = point.dist.name if point.dist else "an unnamed package"
            found.setdefault(point.name, []).append(f"{package} ({point.value})")
        return dict(sorted(found.items()))

    def register[F: Callable[..., Any]](self, name: str, function: F) -> F:
        """Make `function` available as `name` in this process."""
        if not isinstance(name, str) or not name or not callable(function):
            raise TypeError(f"Register a {self.kind} with a name and a function, not {name!r} and {function!r}.")
        if taken := self.origins().get(name):
            raise PluginError(f"The {self.kind} name {name!r} is already taken by {taken[0]}.")
        self._local[name] = function
        return function

    def get(self, name: str) -> Callable[..., Any]:
        points = _installed(self.group)
        one_of(self.kind, name, {*self._local, *(point.name for point in points)})
        if name in self._local:
            return self._local[name]
        point, *rivals = (point for point in points if point.name == name)
        if rivals:
            claims = " and ".join(self.origins()[name])
            raise PluginError(f"The {self.kind} name {name!r} is claimed by {claims}. Uninstall one of them.")
        try:
            function = point.load()
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"The {self.kind} {name!r} from {self.origins()[name][0]} failed to load: {error!r}"
            ) from error
        if not callable(function):
            raise PluginError(f"The {self.kind} {name!r} from {self.origins()[name][0]} is not a function.")
        return function


schedules = Registry("schedule")
functionals = Registry("functional")
register_schedule = schedules.register
register_functional = functionals.register
