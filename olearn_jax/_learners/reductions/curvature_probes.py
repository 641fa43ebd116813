"""A test, in one round, that a loss lies above its tangent by as much as a theorem assumes.

If the action is a weighted sum of features, it tries actions up to the least and the greatest that
the domain allows. Otherwise it tries points on four rays from the point played: up and down the
gradient, and in two directions that are new in each round. Like any search it can miss a failure,
but over many rounds seldom one that matters.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import Scalar
from olearn_jax._core.random import as_key, uniform
from olearn_jax.sets import ConvexSet
from olearn_jax.sets._geometry import norm, unit

_SHARES_OF_A_RAY = (0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 1.0)
# A user's formula may round far more than its last digit.
_TOLERANCE = 1e-4
_POOLED_TOLERANCE = 1e-5


def probe(
    loss_of: Callable[[Array], Array],
    point: Array,
    gradient: Array,
    ends: Array,
    curvature: tuple[str, Scalar] | None,
) -> tuple[Array, Array]:
    """The round's margins of convexity and of curvature. A test fails if their sum is negative.

    The margins are summed over the rounds because a loss that is nearly flat in one round, such as
    ln(1 + exp(-x)) at a large x, is all rounding there.
    """
    shares = jnp.asarray(_SHARES_OF_A_RAY, point.dtype)[:, None, None]
    others = ((1 - shares) * point + shares * ends).reshape(-1, point.size)
    here, there = loss_of(point), jax.vmap(loss_of)(others)
    rise, slope = there - here, ((others - point) * gradient).sum(1)
    eps = jnp.finfo(point.dtype).eps
    moved = (abs(gradient) * (abs(others) + abs(point))).sum(1)
    slack = _TOLERANCE * (abs(rise) + abs(slope)) + 4 * eps * (abs(there) + abs(here) + 16 * moved)

    def margin(least_rise: Array) -> Array:
        # Where the loss is NaN no comparator can play, and a comparison with NaN refutes nothing.
        shortfall = least_rise - (rise + slack)
        worst = jnp.where(shortfall > 0, shortfall, 0).max()
        return jnp.nan_to_num(_POOLED_TOLERANCE * abs(slope).max()) - worst

    if curvature is None:
        return margin(slope), jnp.zeros_like(here)
    kind, constant = curvature
    if kind == "strong convexity":
        return margin(slope), margin(slope + constant / 2 * ((others - point) ** 2).sum(1))
    # Exp-concavity is exp(-c rise) <= 1 - c slope.
    least_rise = -jnp.log1p(jnp.maximum(-constant * (slope - slack), -1)) / constant
    return margin(slope), margin(least_rise)


def extreme_actions(point: Array, features: Array, domain: ConvexSet) -> Array:
    """The least and the greatest u.features in the domain or, if there is none, a far one."""
    ends = jnp.stack([-domain.support(-features), domain.support(features)]).astype(point.dtype)
    reach = 16 * abs(features).sum() * (1 + abs(point).max())
    far = (point * features).sum() + jnp.sign(ends) * reach
    return jnp.where(jnp.isinf(ends), far, ends)[:, None]


def ends_of_rays(point: Array, gradient: Array, domain: ConvexSet, t: Array) -> Array:
    random = 2 * uniform(as_key(jnp.stack([0 * t, t])), point.size).astype(point.dtype) - 1
    uphill = unit(gradient)
    across = random - (random * uphill).sum() * uphill
    diameter = domain.diameter(point.size).astype(point.dtype)
    length = jnp.where(diameter < jnp.inf, 64 * diameter, 16 * (1 + norm(point)))
    rays = jnp.stack(
        [length * uphill, -length * uphill, length * unit(random), unit(across) * length / 256]
    )
    return jax.vmap(domain.project)(point + rays)
