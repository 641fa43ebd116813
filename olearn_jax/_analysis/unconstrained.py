"""A field with a range, as a point of the whole real line."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import Module, Path, fields, value_at, walk
from olearn_jax._core.ranges import SIMPLEX, Interval

# An end of a range is infinitely far away, so a field that is at one starts this far inside.
_INSIDE = 1e-4
# Beyond this, float32 would round a value onto an end that its range may exclude.
_FARTHEST = 16


class Setting(NamedTuple):
    path: Path
    value: float | np.ndarray
    within: str

    def start(self) -> Array:
        value = jnp.asarray(self.value, float)
        if self.within == SIMPLEX:
            return jnp.log(jnp.where(value > 0, value, _INSIDE))
        low, high, _, _ = Interval.parse(self.within)
        gaps = [abs(value - end) if np.isfinite(end) else None for end in (low, high)]
        above, below = (0 if x is None else jnp.log(jnp.where(x > 0, x, _INSIDE)) for x in gaps)
        return value if gaps[0] is None and gaps[1] is None else jnp.asarray(above - below)

    def value_at(self, point: Array) -> Array:
        if self.within == SIMPLEX:
            return jax.nn.softmax(point)
        low, high, _, _ = Interval.parse(self.within)
        if np.isfinite(low) and np.isfinite(high):
            return low + (high - low) * jax.nn.sigmoid(jnp.minimum(point, _FARTHEST))
        if np.isfinite(low):
            return low + jnp.exp(point)
        return high - jnp.exp(-point) if np.isfinite(high) else point


def find_setting(module: Module, name: str) -> Setting:
    leaves = {".".join(path): (path, x) for path, x, is_static in walk(module) if not is_static}
    matches = [name] if name in leaves else [x for x in leaves if x.endswith(f".{name}")]
    if len(matches) != 1:
        raise ValueError(f"{name!r} must name one of the numeric fields {', '.join(leaves)}")
    path, value = leaves[matches[0]]
    if value is None or not np.isfinite(value).all():
        raise ValueError(f"give {name} a finite value to start from, not {value}")
    owner = value_at(module, path[:-1])
    within = next(x for x in fields(owner) if x.name == path[-1]).metadata.get("within")
    return Setting(path, value, within or "(-inf, inf)")
