"""The marker that turns a field into an axis of a sweep."""

import operator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from olearn_jax._core.masks import unmasked

_MOST_VALUES = 10**7


@dataclass(frozen=True, eq=False)
class Grid:
    values: np.ndarray
    name: str | None = None
    given: np.ndarray | None = None
    """The whole numbers that `values` were, which label the axis."""
    labels: tuple[str, ...] | None = None
    """The names of the columns, if the values came as a data frame."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "an ol.grid is not a number: ol.sweep sees one only as a field of a learner or an "
            "adversary, and not inside a function, a schedule, an optimiser or arithmetic. Write "
            "ol.schedules.InverseSqrt(ol.grid(scales)), ol.FromOptax(domain, optax.adam, "
            'eta=ol.grid(rates), settings={"b1": ol.grid(values)}), or ol.grid(2 * values)'
        )

    __jax_array__ = __array_ufunc__ = __float__ = __index__ = __neg__ = __abs__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rpow__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


def grid(values: ArrayLike, *, name: str | None = None) -> Any:
    """Mark a numeric field of a learner or an adversary as an axis of `sweep`.

    The axis is named after the field, or after its dotted path where two would collide.

    Args:
        values: Up to ten million values to try, along the first axis. For a field that holds a
            vector, such as a prior, give one row for each value.
        name: Another name for the axis. Grids with one name are one axis: they move together.
    """
    if np.iterable(values) and (count := operator.length_hint(values)) > _MOST_VALUES:
        raise ValueError(f"ol.grid takes at most {_MOST_VALUES:,} values, not {count:,}")
    array = np.array(unmasked(values))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"ol.grid takes numbers, not {values!r}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"ol.grid needs a list of at least one value, not {values!r}")
    return Grid(array, name, labels=labels_of(values) if array.ndim > 1 else None)


def values_of(setting: Grid | np.ndarray) -> np.ndarray:
    """All of a grid's values, or else the setting itself."""
    return setting.values if isinstance(setting, Grid) else setting


def labels_of(values: Any) -> tuple[str, ...] | None:
    """The labels along the last axis of a pandas object, unless they only count from 0."""
    if not hasattr(values, "iloc") or list(labels := values.axes[-1]) == list(range(len(labels))):
        return None
    return tuple(map(str, labels))
