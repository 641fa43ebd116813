"""What the rules need to know about a domain."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from olearn_jax._core.module import is_stated
from olearn_jax._core.rarely import rarely
from olearn_jax._learners.convex.gram import Gram
from olearn_jax.sets import Ball, Box, ConvexSet, Simplex
from olearn_jax.sets._geometry import norm

_REFINEMENTS = 3


def first_point(domain: ConvexSet, like: Array) -> Array:
    """x_1: the point nearest to 0, which on the simplex is the uniform one."""
    origin = jnp.zeros_like(like)
    # A ball holds 0, and its projection would add to every program that needs x_1.
    return origin if type(domain) is Ball else domain.project(origin)


def diameter_of(domain: ConvexSet, like: Array) -> Array:
    """D: the diameter. For a single point it is 1, since any upper bound serves."""
    diameter = domain.diameter(like.size).astype(like.dtype)
    return jnp.where(diameter == 0, 1, diameter)


def radius_of(domain: ConvexSet, like: Array) -> Array:
    """How far a point can be from x_1. But for a ball, a box or the simplex, an upper bound."""
    if isinstance(domain, Ball):
        return diameter_of(domain, like) / 2
    if isinstance(domain, Simplex):
        return jnp.asarray((1 - 1 / like.size) ** 0.5, like.dtype)
    if isinstance(domain, Box):
        start = first_point(domain, like)
        sides = jnp.maximum(domain.high - start, start - domain.low).astype(like.dtype)
        return jnp.where(domain.is_bounded, norm(jnp.where(sides == jnp.inf, 0, sides)), jnp.inf)
    return diameter_of(domain, like)


def projected(domain: ConvexSet, point: Array, gram: Gram, matrix: Callable[[], Array]) -> Array:
    """Proj_A(point). Only if the domain has no shortcut does it call `matrix` for A itself."""
    if not is_stated(domain, "_shortcut_in", about="project_in"):
        return domain.project_in(point, matrix())
    guess, is_right = domain._shortcut_in(point, gram.solve)
    return rarely(~is_right, lambda: domain.project_in(point, matrix()), otherwise=guess)


def plus_identity(matrix: Array, factor: float | Array = 1) -> Array:
    return matrix + factor * jnp.eye(len(matrix), dtype=matrix.dtype)


def least_quadratic(domain: ConvexSet, linear: Array, matrix: Array) -> Array:
    """The least of linear.v + v' matrix v / 2, for x_1 + v in a bounded domain.

    The matrix may be singular, so this takes proximal steps with the least ridge that is safe.
    """
    start = first_point(domain, linear)
    scale = jnp.trace(matrix) + norm(linear) / diameter_of(domain, linear)
    metric = plus_identity(matrix, jnp.where(scale == 0, 1, 8 * jnp.finfo(scale.dtype).eps * scale))

    def refine(_: Array, point: Array) -> Array:
        gradient = linear + (matrix * (point - start)).sum(1)
        return domain.project_in(point - cho_solve(cho_factor(metric), gradient), metric)

    move = lax.fori_loop(0, _REFINEMENTS, refine, start) - start
    return (move * (linear + (matrix * move).sum(1) / 2)).sum()
