"""An optimiser's arguments as a module, so that they are swept and tuned as fields are."""

import functools
import numbers
from collections.abc import Iterator, Mapping

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, field, fields

# `tune` keeps to these.
_RANGES = dict.fromkeys(("b1", "b2", "b3", "decay", "momentum", "rho"), "[0, 1]")
_RANGES |= dict.fromkeys(("eps", "eps_root", "weight_decay"), "[0, inf)")


class Settings(Module):
    """It reads as a dict does. Whole numbers are static, since they may fix shapes."""

    def keys(self) -> list[str]:
        return [spec.name for spec in fields(self)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]

    def __reduce__(self) -> tuple:
        return as_settings, ("settings", dict(self))


def as_settings(name: str, given: object) -> Settings:
    if isinstance(given, Settings):
        return given
    if not isinstance(given, Mapping) or not all(str(key).isidentifier() for key in given):
        raise TypeError(f"{name} must be a dict of arguments by name, not {given!r}")
    return _class_with(tuple((key, *_declared(key, given[key])) for key in sorted(given)))(**given)


def _declared(name: str, value: object) -> tuple[type, str | None]:
    """A setting's type, and its range if that is known."""
    if name in _RANGES and isinstance(value, numbers.Real | Grid) and not isinstance(value, bool):
        return object, _RANGES[name]
    is_flags = isinstance(value, Grid) and value.values.dtype == bool
    return int if type(value) is int or is_flags else object, None


@functools.cache
def _class_with(declared: tuple[tuple[str, type, str | None], ...]) -> type[Settings]:
    members = {name: field(within=within) for name, _, within in declared}
    members |= {"__annotations__": {name: kind for name, kind, _ in declared}}
    return type("Settings", (Settings,), members | {"__module__": __name__})
