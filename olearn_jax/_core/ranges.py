"""The values that a field may take, written as in mathematics: "[0, 1)", or "simplex"."""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

SIMPLEX = "simplex"


class Interval(NamedTuple):
    low: float
    high: float
    includes_low: bool
    includes_high: bool

    @classmethod
    def parse(cls, text: str) -> "Interval":
        low, comma, high = text[1:-1].partition(",")
        if not comma or text[0] not in "[(" or text[-1] not in ")]":
            raise ValueError(f'within must look like "[0, 1)" or be "{SIMPLEX}", not {text!r}')
        return cls(float(low), float(high), text[0] == "[", text[-1] == "]")

    def contains(self, values: np.ndarray) -> np.ndarray:
        above = values >= self.low if self.includes_low else values > self.low
        below = values <= self.high if self.includes_high else values < self.high
        return above & below


def is_concrete(*trees: object) -> bool:
    """Whether the values are known now, and not only once a compiled function runs."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def arrays_for(tree: object) -> ModuleType:
    """NumPy, which has float64 and compiles nothing, unless the values are traced."""
    return np if is_concrete(tree) else jnp


def require_within(name: str, value: ArrayLike, within: str, axes: int = 0) -> None:
    """Raise unless a concrete value is in range, as NaN never is. Leading `axes` hold many."""
    if not is_concrete(value):
        return
    values = np.asarray(value, float)
    if within == SIMPLEX:
        rows = np.atleast_1d(values)
        fits = (rows >= 0).all(-1) & (abs(rows.sum(-1) - 1) < 1e-5)
        if values.ndim != axes + 1 or not fits.all():
            shown = values[fits.argmin()] if axes else values
            raise ValueError(f"{name} must be non-negative weights that sum to 1, not {shown}")
    elif not (inside := Interval.parse(within).contains(values)).all():
        raise ValueError(f"{name} must be in {within}, not {values[~inside].flat[0]:g}")


def require_count(name: str, value: Any, within: str = "[1, inf)") -> int:
    """Return a whole number in range as an int, or raise."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if isinstance(value, bool) or not is_number or not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    require_within(name, value, within)
    return int(value)
