"""Projection in a metric, for any set that has a differentiable Euclidean projection P."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax.sets._geometry import dot, magnitude, norm, rounding, with_derivative_of

NEWTON_STEPS = 30
HALVINGS = 30
PENALTY_GROWTH = 4.0
PENALTIES = 60
Projection = Callable[[Array], Array]


def project_by_multipliers(project: Projection, point: Array, metric: Array) -> Array:
    """The augmented Lagrangian method, with a semismooth Newton method for its inner problems.

    The penalty sweeps the metric's spectrum from below, so the work grows only with the logarithm
    of the condition number. `project` must be a pytree, so that the set can be held constant.
    """
    nearest = _search(*lax.stop_gradient((project, point, metric)))

    # The answer is a fixed point of projected gradient descent, which gives its derivative.
    def residual(x: Array) -> Array:
        return x - project(x - dot(metric, x - point) / jnp.trace(metric))

    slope = lax.stop_gradient(jax.jacfwd(residual)(nearest))
    nearest = with_derivative_of(nearest, -jnp.linalg.solve(slope, residual(nearest)))
    return jnp.where((project(point) == point).all(), point, nearest)


def _search(project: Projection, point: Array, metric: Array) -> Array:
    # These bound the spectrum, and are within a factor of sqrt(d) of its ends.
    highest, lowest = abs(metric).sum(1).max(), 1 / abs(jnp.linalg.inv(metric)).sum(1).max()
    start, tolerance = project(point), rounding(point)
    # From far away, the multipliers are larger than the set in this proportion.
    reach = jnp.maximum(1, magnitude(point - start) / magnitude(start))

    def tighten(state: tuple) -> tuple:
        x, multiplier, penalty, count, _ = state
        moved = _minimise(project, point, metric, x, multiplier / penalty, penalty)
        shifted = moved + multiplier / penalty
        inside = project(shifted)
        settled = norm(moved - inside) <= tolerance * norm(shifted)
        stiffer = jnp.minimum(PENALTY_GROWTH * penalty, 100 * reach * highest)
        return inside, penalty * (shifted - inside), stiffer, count + 1, settled

    gentlest = reach * jnp.fmax(lowest, tolerance * highest)
    state = start, jnp.zeros_like(point), gentlest, 0, False
    return lax.while_loop(lambda state: (state[3] < PENALTIES) & ~state[4], tighten, state)[0]


def _minimise(
    project: Projection, point: Array, metric: Array, start: Array, shift: Array, penalty: Array
) -> Array:
    """The x that minimises (x - point)' metric (x - point) + penalty distance(x + shift)^2."""

    def gradient(x: Array) -> Array:
        return dot(metric, x - point) / penalty + (x + shift - project(x + shift))

    def newton(state: tuple) -> tuple:
        x, count, _ = state
        hessian, slope = jax.jacfwd(lambda x: (gradient(x),) * 2, has_aux=True)(x)
        step = -jnp.linalg.solve(hessian, slope)
        # Inside the set, a stiff penalty leaves almost no curvature, and the step is far too long.
        step *= jnp.minimum(1, (norm(x + shift) + norm(slope)) / magnitude(step))

        # By convexity, two slopes bound the change in value, which rounding would hide.
        def overshoots(length: Array) -> Array:
            slopes = jax.vmap(gradient)(jnp.stack([x + length * step, x + length / 2 * step]))
            return ((slopes * step).sum() > 0) & (length > 0.5**HALVINGS)

        move = step * lax.while_loop(overshoots, lambda length: length / 2, jnp.ones((), x.dtype))
        return x + move, count + 1, norm(slope) > rounding(x) * norm(x + shift)

    state = start, 0, True
    return lax.while_loop(lambda state: (state[1] < NEWTON_STEPS) & state[2], newton, state)[0]
