"""What the rules need to know about a domain."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from olearn_jax._core.rarely import rarely
from olearn_jax._learners.convex.gram import Gram
from olearn_jax.sets import ConvexSet
from olearn_jax.sets._geometry import norm, rounding, unit

_REFINEMENTS = 3


def diameter_of(domain: ConvexSet, like: Array) -> Array:
    """D: the diameter. For a single point it is 1, since any upper bound serves."""
    diameter = domain.diameter(like.size).astype(like.dtype)
    return jnp.where(diameter == 0, 1, diameter)


def distance_of(domain: ConvexSet, like: Array, point: Array | None = None) -> Array:
    """How far a point is from x_1 or, without one, how far any can be."""
    if point is None:
        return domain.reach(like)
    return norm(point - domain.first_point(like))


def outward(proposed: Array, nearest: Array) -> Array:
    """The unit vector from a point's projection to it. Inside it must be 0, and not rounding."""
    away = proposed - nearest
    return jnp.where(norm(away) > rounding(away) * norm(proposed), unit(away), 0)


def deflected(gradient: Array, normal: Array) -> Array:
    """The gradient, less any part that would push a point further out along the normal."""
    return gradient - jnp.minimum((gradient * normal).sum(), 0) * normal


def projected(domain: ConvexSet, point: Array, gram: Gram, matrix: Callable[[], Array]) -> Array:
    """Proj_A(point). Only if the domain has no shortcut does it call `matrix` for A itself."""
    if type(domain).project_in is not ConvexSet.project_in:
        return domain.project_in(point, matrix())
    guess, is_right = domain._shortcut_in(point, gram.solve)
    return rarely(~is_right, lambda: domain.project_in(point, matrix()), otherwise=guess)


def plus_identity(matrix: Array, factor: float | Array = 1) -> Array:
    return matrix + factor * jnp.eye(len(matrix), dtype=matrix.dtype)


def least_quadratic(domain: ConvexSet, linear: Array, matrix: Array) -> Array:
    """The least of linear.v + v' matrix v / 2, for x_1 + v in a bounded domain.

    The matrix may be singular, so this takes proximal steps with the least ridge that is safe.
    """
    start = domain.first_point(linear)
    scale = jnp.trace(matrix) + norm(linear) / diameter_of(domain, linear)
    metric = plus_identity(matrix, jnp.where(scale == 0, 1, 8 * jnp.finfo(scale.dtype).eps * scale))

    def refine(_: Array, point: Array) -> Array:
        gradient = linear + (matrix * (point - start)).sum(1)
        return domain.project_in(point - cho_solve(cho_factor(metric), gradient), metric)

    move = lax.fori_loop(0, _REFINEMENTS, refine, start) - start
    return (move * (linear + (matrix * move).sum(1) / 2)).sum()
