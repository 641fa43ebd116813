"""One linear inequality."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.module import Scalar, field
from olearn_jax._core.ranges import is_concrete
from olearn_jax.sets._base import ConvexSet, linear_constraint
from olearn_jax.sets._geometry import dot, escape_if, norm, rounding, unit


class HalfSpace(ConvexSet):
    """The points with normal.x <= offset, for a normal that is not 0."""

    normal: Any = field(within="(-inf, inf)", array=True)
    offset: Scalar = field(within="(-inf, inf)")

    is_bounded = False

    def check(self) -> None:
        self._require_array("normal", 1)
        if is_concrete(self.normal) and self._is_zero("normal"):
            raise ValueError("HalfSpace's normal must not be 0")

    def contains(self, point: ArrayLike) -> Array:
        point, normal, offset = self._with_plane(point)
        slack = rounding(point) * (norm(point) + abs(offset))
        return (dot(normal, point) - offset <= slack) & jnp.isfinite(point).all()

    def project(self, point: ArrayLike) -> Array:
        point, normal, offset = self._with_plane(point)
        return _slide(point, normal, offset, normal)

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, normal, offset = self._with_plane(direction)
        heading = unit(direction)
        ray = heading - jnp.maximum(dot(heading, normal), 0) * normal
        return escape_if(norm(ray) > rounding(direction), direction, offset * normal)

    def constraints(self, size: int) -> dict:
        self._require_size(size)
        row = linear_constraint("ineq", self.normal, self.offset)
        return {"bounds": None, "constraints": [row]}

    def _project_in(self, point: Array, metric: Array) -> Array:
        point, normal, offset = self._with_plane(point)
        return _slide(point, normal, offset, unit(jnp.linalg.solve(metric, normal)))

    def _size(self) -> int:
        return np.shape(self.normal)[0]

    def _with_plane(self, point: ArrayLike) -> tuple[Array, Array, Array]:
        point = self._point(point)
        normal = jnp.asarray(self.normal, point.dtype)
        return point, unit(normal), jnp.asarray(self.offset, point.dtype) / norm(normal)


def _slide(point: Array, normal: Array, offset: Array, direction: Array) -> Array:
    """Move a point that is outside along the direction, as far as the boundary."""
    moved = point - direction * (dot(normal, point) - offset) / dot(normal, direction)
    # From far away the move cancels many digits. Each correction wins back a float's worth.
    for _ in range(4):
        moved -= normal * (dot(normal, moved) - offset)
    return jnp.where(dot(normal, point) <= offset, point, moved)
