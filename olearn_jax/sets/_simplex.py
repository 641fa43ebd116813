"""Probability vectors."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax.sets._active_set import minimise_within, solve_free
from olearn_jax.sets._base import ConvexSet, linear_constraint
from olearn_jax.sets._geometry import dot, rounding

# Up to this size, all pairs are compared: that vectorises over runs, and a sort does not.
LARGEST_WITHOUT_SORT = 64


class Simplex(ConvexSet):
    """The vectors with non-negative entries that sum to 1."""

    is_bounded = True

    def contains(self, point: ArrayLike) -> Array:
        point = self._point(point)
        return (point.min() >= -rounding(point)) & (abs(point.sum() - 1) <= rounding(point))

    def project(self, point: ArrayLike) -> Array:
        point = self._point(point)
        # A shared offset would swamp the sum of 1. Entries over 1 below the top end as 0 anyway.
        point = jnp.maximum(point - lax.stop_gradient(point.max()), -2)
        if point.size > LARGEST_WITHOUT_SORT:
            from optax import projections  # It is slow to import, and seldom needed.

            masses = projections.projection_simplex(point).astype(point.dtype)
        else:
            kept = ((point[:, None] >= point) | np.eye(point.size, dtype=bool)).astype(point.dtype)
            threshold = (((kept * point[:, None]).sum(0) - 1) / kept.sum(0)).max()
            masses = jnp.where(point <= threshold, 0, point - threshold)
        return masses / masses.sum()

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction = self._point(direction)
        return (jnp.arange(direction.size) == direction.argmax()).astype(direction.dtype)

    def support(self, direction: ArrayLike) -> Array:
        return self._point(direction).max()

    def diameter(self, size: int) -> Array:
        self._require_size(size)
        return jnp.asarray(2**0.5 if size > 1 else 0.0)

    def reach(self, like: Array) -> Array:
        return jnp.asarray((1 - 1 / like.size) ** 0.5, like.dtype)

    def constraints(self, size: int) -> dict:
        total = linear_constraint("eq", np.ones(size), 1)
        return {"bounds": [(0.0, 1.0)] * size, "constraints": [total]}

    def _project_in(self, point: Array, metric: Array) -> Array:
        return project_from(self.project(point), point, metric)

    def _shortcut_in(self, point: Array, solve: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The projection on the plane where the entries sum to 1."""
        direction = solve(jnp.ones_like(point))
        masses = point - direction * (point.sum() - 1) / direction.sum()
        is_right = (masses.min() >= 0) & (abs(masses.sum() - 1) <= rounding(point))
        return masses / jnp.where(is_right, masses.sum(), 1), is_right


def project_from(start: Array, point: Array, metric: Array) -> Array:
    """`project_in`, searched from a point of the simplex, at a factorisation for each new face."""
    low, high = jnp.zeros_like(point), jnp.full_like(point, jnp.inf)
    masses = minimise_within(_solve_face, (point, metric), start, low, high)
    return masses / masses.sum()


def _solve_face(point: Array, metric: Array, free: Array, held: Array) -> tuple[Array, Array]:
    """Mass moves only between the heaviest entry and the others, so the sum stays 1."""
    pivot = (jnp.arange(point.size) == held.argmax()).astype(point.dtype)
    column = dot(metric, pivot)
    reduced = (metric - column) - (column - dot(column, pivot))[:, None]

    def gradient(x: Array) -> Array:
        pull = dot(metric, x - point)
        return pull - dot(pull, pivot)

    move = -solve_free(reduced, free & (pivot == 0), gradient(held))
    target = held + move - pivot * move.sum()
    return target, gradient(target)
