"""Projections from outside onto unit spheres, each by a search for one Lagrange multiplier."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from olearn_jax._core.logspace import log_sum_exp, softmax
from olearn_jax.sets._geometry import dot, norm, rounding, unit, with_derivative_of

NEWTON_STEPS = 60


@jax.custom_jvp
def onto_sphere_in(point: Array, metric: Array) -> Array:
    """Solve (metric + m I) x = metric point and |x| = 1, as More and Sorensen do.

    1/|x| is concave in m, so Newton's method rises to the root and never passes it. The equation is
    divided by |point|, so that nothing overflows. A point inside is only scaled, with no search.
    """
    distance, heading, metric = norm(point), unit(point), _definite(metric)
    pull, identity = dot(metric, heading), jnp.eye(point.size, dtype=point.dtype)

    def newton(state: tuple) -> tuple:
        _, multiplier, count, _ = state
        factor = cho_factor(metric / distance + multiplier * identity)
        # Only the way from the heading is solved for. It is short if the point is near.
        x = heading + cho_solve(factor, (1 - 1 / distance) * pull - multiplier * heading)
        length = norm(x)
        response = cho_solve(factor, x / length)
        step = (length - 1) / dot(x / length, response)
        goes_on = step * norm(response) > rounding(point)
        return x - step * response, jnp.maximum(multiplier + step, 0), count + 1, goes_on

    state = heading, jnp.maximum(norm(pull) - jnp.trace(metric) / distance, 0), 0, distance > 1
    return unit(lax.while_loop(lambda s: (s[2] < NEWTON_STEPS) & s[3], newton, state)[0])


@onto_sphere_in.defjvp
def _along_sphere(given: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    """Differentiate the equation, with a multiplier that moves to keep x on the sphere."""
    (point, metric), x = given, onto_sphere_in(*given)
    distance, identity = lax.stop_gradient(norm(point)), jnp.eye(x.size, dtype=x.dtype)
    away = (point - x) / distance
    multiplier = jnp.maximum(dot(x, dot(metric, away)), 0)
    factor = cho_factor(_definite(metric) / distance + multiplier * identity)
    free = cho_solve(factor, dot(metric / distance, changes[0]) + dot(changes[1], away))
    response = unit(cho_solve(factor, x))
    return x, free - response * (dot(x, free) / dot(x, response))


def _definite(metric: Array) -> Array:
    """With as much more on its diagonal as rounding may have taken. Its entries are at most 1."""
    eps = jnp.finfo(metric.dtype).eps
    return metric + jnp.diag(eps * (2 * len(metric) * metric.diagonal() + eps))


def onto_p_sphere(point: Array, p: float) -> Array:
    """Solve x + m x^(p-1) = |point| and |x|_p = 1, in logarithms, for 1 < p < inf."""
    info = jnp.finfo(point.dtype)
    sizes = jnp.maximum(abs(lax.stop_gradient(point)), info.tiny)
    logs = jnp.log(sizes)

    def log_x(log_m: Array) -> Array:
        # The left side's logarithm is convex in ln x, so Newton's method falls to the root.
        def newton(state: tuple) -> tuple:
            u, count, _ = state
            total = jnp.logaddexp(u, log_m + (p - 1) * u)
            share = jnp.exp(u - total)
            step = (total - logs) / (share + (p - 1) * (1 - share))
            return u - step, count + 1, (step > rounding(point) * (1 + abs(u) + abs(logs))).any()

        state = jnp.minimum(logs, (logs - log_m) / (p - 1)), 0, True
        return lax.while_loop(lambda s: (s[1] < NEWTON_STEPS) & s[2], newton, state)[0]

    def refine(state: tuple) -> tuple:
        log_m, low, high, _, count, _ = state
        u = log_x(log_m)
        log_norm, share = log_sum_exp(p * u) / p, jnp.exp(jnp.minimum(u - logs, 0))
        rate = (softmax(p * u) * (1 - share) / (share + (p - 1) * (1 - share))).sum()
        low, high = jnp.where(log_norm > 0, log_m, low), jnp.where(log_norm > 0, high, log_m)
        # |x|_p^(1-p) is nearly linear in m. Where Newton's step is no help, bisect.
        guess = log_m + jnp.log1p(jnp.expm1((p - 1) * log_norm) / ((p - 1) * rate))
        helps = (low < guess) & (guess < high) & (count < NEWTON_STEPS // 4)
        middle = (low + high) / 2
        going = (abs(log_norm) > rounding(point) / 8) & (low < middle) & (middle < high)
        following = jnp.where(going, jnp.where(helps, guess, middle), log_m)
        return following, low, high, u, count + 1, going

    # m is the dual norm of point - x.
    low, high = jnp.log(info.eps), logs.max() + math.log(point.size)
    state = logs.max(), low, high, logs, 0, True
    log_m, _, _, u, *_ = lax.while_loop(lambda s: (s[4] < 2 * NEWTON_STEPS) & s[5], refine, state)
    # At a fixed m, x has the derivative of `free`. Then m moves, to keep x on the surface.
    signs = jnp.sign(lax.stop_gradient(point))
    give = 1 / (1 + (p - 1) * jnp.exp(log_m + (p - 2) * u))
    normal = signs * jnp.exp((p - 1) * u)
    free, response = give * point, unit(give * normal)
    reaction = dot(normal, free) / jnp.maximum(dot(normal, response), rounding(point) ** 2)
    return with_derivative_of(signs * jnp.exp(u), free - response * reaction)
