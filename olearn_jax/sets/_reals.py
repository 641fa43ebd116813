"""No constraint."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax.sets._base import ConvexSet
from olearn_jax.sets._geometry import escape_if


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
