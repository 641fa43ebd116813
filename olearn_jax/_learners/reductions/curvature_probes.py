"""A test, in one round, that a loss lies above its tangent by as much as a theorem assumes.

It tries points on four rays from the point played: up and down the gradient, which for a loss of
one number covers every action, and in two directions that are new in each round. Like any search
it can miss a failure, but over many rounds seldom one that matters.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.random import as_key, uniform
from olearn_jax.sets import ConvexSet
from olearn_jax.sets._geometry import norm, unit

_SHARES_OF_A_RAY = (0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 1.0)
# A user's formula may round far more than its last digit.
_TOLERANCE = 1e-4


def probe(
    loss_of: Callable[[Array], Array],
    point: Array,
    gradient: Array,
    domain: ConvexSet,
    curvature: tuple[str, Any] | None,
    t: Array,
) -> tuple[Array, Array]:
    """Whether the loss was convex at the points tried, and whether it had the curvature."""
    others = _points_to_try(point, gradient, domain, t)
    here, there = loss_of(point), jax.vmap(loss_of)(others)
    rise, slope = there - here, ((others - point) * gradient).sum(1)
    eps = jnp.finfo(point.dtype).eps
    moved = (abs(gradient) * (abs(others) + abs(point))).sum(1)
    slack = _TOLERANCE * (abs(rise) + abs(slope)) + 64 * eps * (abs(there) + abs(here) + moved)
    # Where the loss is NaN no comparator can play, and a comparison with NaN refutes nothing.
    is_convex = ~(rise + slack < slope).any()
    if curvature is None:
        return is_convex, jnp.array(True)
    kind, constant = curvature
    if kind == "strong convexity":
        lacks = rise + slack < slope + constant / 2 * ((others - point) ** 2).sum(1)
    else:
        lacks = jnp.expm1(-constant * (rise + slack)) > -constant * (slope - slack)
    return is_convex, ~lacks.any()


def _points_to_try(point: Array, gradient: Array, domain: ConvexSet, t: Array) -> Array:
    random = 2 * uniform(as_key(jnp.stack([0 * t, t])), point.size).astype(point.dtype) - 1
    uphill = unit(gradient)
    across = random - (random * uphill).sum() * uphill
    diameter = domain.diameter(point.size).astype(point.dtype)
    length = jnp.where(diameter < jnp.inf, 64 * diameter, 16 * (1 + norm(point)))
    rays = jnp.stack(
        [length * uphill, -length * uphill, length * unit(random), unit(across) * length / 256]
    )
    ends = jax.vmap(domain.project)(point + rays)
    shares = jnp.asarray(_SHARES_OF_A_RAY, point.dtype)[:, None, None]
    return ((1 - shares) * point + shares * ends).reshape(-1, point.size)
