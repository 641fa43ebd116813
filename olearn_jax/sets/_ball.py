"""Balls of the p-norms."""

import itertools
import math
import numbers
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.module import Scalar, field, unchecked_replace
from olearn_jax.sets._base import ConvexSet, linear_constraint
from olearn_jax.sets._box import Box
from olearn_jax.sets._geometry import magnitude, norm, plain_length, rounding, unit
from olearn_jax.sets._simplex import Simplex
from olearn_jax.sets._spheres import onto_p_sphere, onto_sphere_in

# SLSQP copes badly with corners, so a 1-norm ball is given by its 2^size facets up to this size.
LARGEST_BY_FACETS = 12


class Ball(ConvexSet):
    """The points whose p-norm is at most the radius.

    Args:
        radius: A positive number.
        p: Any number from 1 to inf. A new value compiles anew.
    """

    radius: Scalar = field(default=1.0, within="(0, inf)")
    p: float = field(default=2, static=True)

    is_bounded = True

    def check(self) -> None:
        if isinstance(self.p, bool) or not isinstance(self.p, numbers.Real) or not self.p >= 1:
            raise ValueError(f"Ball's p must be a number in [1, inf], not {self.p!r}")

    def contains(self, point: ArrayLike) -> Array:
        point, radius = self._with_radius(point)
        return norm(point, self.p) <= radius * (1 + rounding(point))

    def project(self, point: ArrayLike) -> Array:
        point, radius = self._with_radius(point)
        if self.p == math.inf:
            return Box(-self.radius, self.radius).project(point)
        if self.p == 2:
            length, is_exact = plain_length(point)
            factor = jnp.where(length <= radius, 1, radius / jnp.maximum(length, radius))
            is_exact &= factor > jnp.finfo(point.dtype).tiny ** 0.5
            return lax.cond(is_exact, _shrunk, _rescaled, point, radius, factor * point)
        inside = norm(point, self.p) <= radius
        outside = jnp.where(inside, 2 * radius, point).ravel()
        if self.p == 1:
            below_top = abs(outside) - lax.stop_gradient(abs(outside).max())
            outside = jnp.sign(outside) * Simplex().project(below_top / radius)
        else:
            outside = onto_p_sphere(outside / radius, self.p)
        return jnp.where(inside, point, radius * unit(outside, self.p).reshape(point.shape))

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, radius = self._with_radius(direction)
        if self.p == 2:
            return radius * unit(direction)
        sizes = abs(direction) / magnitude(direction)
        if self.p == 1:
            sizes = Simplex().extreme_point(sizes.ravel()).reshape(sizes.shape)
        else:
            sizes = jnp.where(sizes == 0, 1, sizes / magnitude(sizes)) ** (1 / (self.p - 1))
        return radius * unit(jnp.sign(direction) * sizes, self.p)

    def support(self, direction: ArrayLike) -> Array:
        direction, radius = self._with_radius(direction)
        return radius * norm(direction, math.inf if self.p == 1 else 1 / (1 - 1 / self.p))

    def diameter(self, size: int) -> Array:
        self._require_size(size)
        return jnp.asarray(2 * self.radius * size ** max(0, 1 / 2 - 1 / self.p))

    def first_point(self, like: Array) -> Array:
        return jnp.zeros_like(like)

    def reach(self, like: Array) -> Array:
        return super().reach(like) / 2

    def constraints(self, size: int) -> dict:
        radius, p = float(self.radius), self.p
        box = Box(-radius, radius).constraints(size)
        if p == math.inf:
            return box
        if p == 1 and size <= LARGEST_BY_FACETS:
            facets = list(itertools.product((-1, 1), repeat=size))
            return box | {"constraints": [linear_constraint("ineq", facets, radius)]}
        surface = {
            "type": "ineq",
            "fun": lambda x: 1 - (np.abs(x / radius) ** p).sum(),
            "jac": lambda x: -p / radius * np.sign(x) * np.abs(x / radius) ** (p - 1),
        }
        return box | {"constraints": [surface]}

    def _project_in(self, point: Array, metric: Array) -> Array:
        if self.p == math.inf:
            return Box(-self.radius, self.radius)._project_in(point, metric)
        if self.p != 2:
            return super()._project_in(point, metric)
        point, radius = self._with_radius(point)
        inside = norm(point) <= radius
        # The stand-in lies inside, where the search takes no step.
        outside = jnp.where(inside, 0.5 / point.size, point / radius)
        return jnp.where(inside, point, radius * onto_sphere_in(outside, metric))

    def _shortcut_in(self, point: Array, solve: Callable[[Array], Array]) -> tuple[Array, Array]:
        point, radius = self._with_radius(point)
        return point, norm(point, self.p) <= radius

    def _in_each_coordinate(self) -> ConvexSet:
        return unchecked_replace(self, p=math.inf)

    def _with_radius(self, point: ArrayLike) -> tuple[Array, Array]:
        point = self._point(point, scalar=True)
        return point, jnp.asarray(self.radius, point.dtype)


def _shrunk(point: Array, radius: Array, shrunk: Array) -> Array:
    return shrunk


def _rescaled(point: Array, radius: Array, shrunk: Array) -> Array:
    """The projection onto a Euclidean ball, at any scale."""
    heading = unit(point)
    return jnp.where((heading * point).sum() <= radius, point, radius * heading)
