"""Bounds on each coordinate, or on none."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.module import field
from olearn_jax._core.ranges import is_concrete
from olearn_jax.sets._active_set import minimise_within, solve_free
from olearn_jax.sets._base import ConvexSet
from olearn_jax.sets._geometry import dot, escape_if, norm, rounding


class Box(ConvexSet):
    """The points with low <= x <= high in every coordinate. A point may also be one number.

    Args:
        low: One lower bound for all coordinates, or one for each. It may be -inf.
        high: The upper bounds, likewise. They may be inf.
    """

    low: Any = field(within="[-inf, inf)", array=True)
    high: Any = field(within="(-inf, inf]", array=True)

    def check(self) -> None:
        shapes = {np.shape(self.low), np.shape(self.high)} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
            raise ValueError(
                "Box's low and high must be numbers or vectors of one length, "
                f"not of shapes {np.shape(self.low)} and {np.shape(self.high)}"
            )
        if is_concrete(self) and np.greater(self.low, self.high).any():
            raise ValueError(f"Box is empty: low ({self.low}) is above high ({self.high})")

    def contains(self, point: ArrayLike) -> Array:
        point, low, high = self._with_bounds(point)
        slack = rounding(point) * sum(jnp.where(jnp.isinf(end), 0, abs(end)) for end in (low, high))
        return ((low - slack <= point) & (point <= high + slack) & jnp.isfinite(point)).all()

    def project(self, point: ArrayLike) -> Array:
        point, low, high = self._with_bounds(point)
        return jnp.where(point < low, low, jnp.where(point > high, high, point))

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, low, high = self._with_bounds(direction)
        return jnp.where(direction > 0, high, jnp.where(direction < 0, low, jnp.clip(0, low, high)))

    def diameter(self, size: int) -> Array:
        self._require_size(size)
        sides = jnp.broadcast_to(jnp.asarray(self.high - self.low, float), (size,))
        return jnp.where(self.is_bounded, norm(jnp.where(jnp.isinf(sides), 0, sides)), jnp.inf)

    def reach(self, like: Array) -> Array:
        start = self.first_point(like)
        sides = jnp.maximum(self.high - start, start - self.low).astype(like.dtype)
        return jnp.where(self.is_bounded, norm(jnp.where(sides == jnp.inf, 0, sides)), jnp.inf)

    @property
    def is_bounded(self) -> bool | Array:
        if is_concrete(self):
            return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())
        return jnp.isfinite(self.low).all() & jnp.isfinite(self.high).all()

    def constraints(self, size: int) -> dict:
        self._require_size(size)
        ends = (np.broadcast_to(np.asarray(end, float), size) for end in (self.low, self.high))
        return {"bounds": list(zip(*ends, strict=True)), "constraints": []}

    def _project_in(self, point: Array, metric: Array) -> Array:
        _, low, high = self._with_bounds(point)
        return minimise_within(_solve_face, (point, metric), self.project(point), low, high)

    def _in_each_coordinate(self) -> ConvexSet:
        return self if self._size() is None else super()._in_each_coordinate()

    def _size(self) -> int | None:
        return next(iter(np.shape(self.low) + np.shape(self.high)), None)

    def _with_bounds(self, point: ArrayLike) -> tuple[Array, Array, Array]:
        point = self._point(point, scalar=True)
        return point, jnp.asarray(self.low, point.dtype), jnp.asarray(self.high, point.dtype)


def _solve_face(point: Array, metric: Array, free: Array, held: Array) -> tuple[Array, Array]:
    displacement = jnp.where(free, 0, held - point)
    displacement -= solve_free(metric, free, dot(metric, displacement))
    return jnp.where(free, point + displacement, held), dot(metric, displacement)


class Reals(ConvexSet):
    """All the points, in any dimension. A linear loss has no best point here."""

    is_bounded = False

    def contains(self, point: ArrayLike) -> Array:
        return jnp.isfinite(self.project(point)).all()

    def project(self, point: ArrayLike) -> Array:
        return self._point(point, scalar=True)

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction = self._point(direction, scalar=True)
        return escape_if(direction != 0, direction, 0)

    def constraints(self, size: int) -> dict:
        return {"bounds": None, "constraints": []}

    def _project_in(self, point: Array, metric: Array) -> Array:
        return point

    def _in_each_coordinate(self) -> ConvexSet:
        return self
