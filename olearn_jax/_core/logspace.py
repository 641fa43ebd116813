"""Weights and losses, with the conventions for zeros and infinities and with finite gradients.

Bad values are selected away before the arithmetic, because a NaN in the branch that `where`
discards still reaches the gradient. XLA may compute a value twice, with different rounding, so two
`where`s on one condition can disagree. A stand-in for a bad value must therefore give the right
limit, as a clamp does; or else the bad value stays, and only its slope is cut off.

The longer functions are under `jit`, so that they are traced once for each shape.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.masks import unmasked
from olearn_jax._core.ranges import is_concrete


def as_float(values: ArrayLike | list | tuple) -> Array:
    """An array of floats. Integers and booleans get JAX's default precision."""
    if not isinstance(values, Array) and is_concrete(values):
        values = unmasked(values)
        given = np.asarray(values)  # Without 64 bits, JAX would wrap an int64.
        values = given.astype(float) if given.dtype.kind in "iu" else values
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def flat_where(is_bad: ArrayLike, values: ArrayLike) -> Array:
    """The same values, with gradient 0 at the bad ones."""
    return jnp.where(is_bad, lax.stop_gradient(values), values)


@jax.jit
def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """numerator / denominator, where 0 / 0 is 0 and anything else over 0 is infinite."""
    is_zero, is_nothing = jnp.equal(denominator, 0), jnp.equal(numerator, 0)
    limit = jnp.where(is_nothing, 0.0, jnp.copysign(jnp.inf, numerator))
    below = flat_where(is_zero, jnp.where(is_zero & is_nothing, 1.0, denominator))
    return jnp.where(is_zero, limit, flat_where(is_zero, numerator) / below)


@jax.jit
def product(left: ArrayLike, right: ArrayLike) -> Array:
    """left * right, where 0 * inf is 0."""
    left_or_zero = jnp.where(jnp.equal(right, 0) & jnp.isinf(left), 0.0, left)
    return left_or_zero * jnp.where(jnp.equal(left, 0) & jnp.isinf(right), 0.0, right)


@jax.jit
def safe_log(values: ArrayLike) -> Array:
    """ln, with gradient 0 where it is -inf."""
    is_zero = jnp.equal(values, 0)
    return jnp.where(is_zero, -jnp.inf, jnp.log(flat_where(is_zero, values)))


@jax.jit
def safe_sqrt(values: ArrayLike) -> Array:
    """The square root, with gradient 0 at 0."""
    is_zero = jnp.equal(values, 0)
    return jnp.where(is_zero, 0.0, jnp.sqrt(flat_where(is_zero, values)))


def may_underflow(values: Array) -> Array:
    """Whether a probability is so small that its product with another could be lost."""
    return values < jnp.finfo(values.dtype).tiny ** 0.5


@jax.jit
def normalise(masses: Array, fallback: ArrayLike | None = None) -> Array:
    """Masses scaled to sum to 1. If all are 0: the fallback, by default the uniform weights."""
    total = masses.sum()
    fallback = 1 / masses.size if fallback is None else fallback
    return jnp.where(
        total == 0, fallback, flat_where(total == 0, masses) / flat_where(total == 0, total)
    )


@jax.jit
def softmax(logits: Array, fallback: ArrayLike | None = None) -> Array:
    """Weights proportional to exp(logits), with `normalise`'s fallback if all are -inf."""
    top = jnp.maximum(lax.stop_gradient(logits.max()), jnp.finfo(logits.dtype).min)
    return normalise(jnp.exp(logits - top), fallback)


@jax.custom_jvp
def weighted_mean(weights: Array, values: Array) -> Array:
    """sum_k weights[k] values[k]. An entry of weight 0 adds nothing, even if it is inf or NaN.

    Multiplies and sums, because `@` may run at reduced precision on a GPU.
    """
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - 1))
    return jnp.where(weights == 0, 0, weights * values).sum(0)


@weighted_mean.defjvp
def _weighted_mean_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (weights, values), shape = primals, primals[0].shape + (1,) * (primals[1].ndim - 1)
    by_weights = tangents[0].reshape(shape) * jnp.where(jnp.isfinite(values), values, 0)
    return weighted_mean(*primals), (by_weights + weights.reshape(shape) * tangents[1]).sum(0)


def finite_rate(eta: ArrayLike, like: Array) -> Array:
    """A learning rate that acts as eta, even as inf, but whose product with a loss is finite."""
    return jnp.minimum(eta, 2.0 ** (jnp.finfo(like.dtype).maxexp * 5 // 8))


@jax.jit
def mix_loss(log_weights: Array, losses: Array, eta: ArrayLike) -> Array:
    """-(1/eta) ln sum_k w_k exp(-eta l_k) for w = softmax(log_weights) and losses up to +inf.

    At eta = 0 it is the dot loss, and at eta = inf the least loss of positive weight.
    """
    top = jnp.maximum(lax.stop_gradient(log_weights.max()), jnp.finfo(log_weights.dtype).min)
    weights, log_weights = softmax(log_weights), log_weights - top
    counts = (log_weights != -jnp.inf) & (losses != jnp.inf)
    least = lax.stop_gradient(jnp.where(counts, losses, jnp.inf).min())
    excess = jnp.where(counts, losses - jnp.where(counts.any(), least, 0), 0)
    rate = jnp.where(jnp.equal(eta, 0), 1.0, finite_rate(eta, losses))

    # Near 1, ln of the sum would lose the digits that dividing by a small rate then needs.
    shortfall = (weights * jnp.where(counts, jnp.expm1(-rate * excess), -1)).sum()
    posterior = jnp.where(counts, log_weights - rate * excess, -jnp.inf)
    log_sum = jnp.where(
        shortfall > -0.5,
        jnp.log1p(jnp.maximum(shortfall, -0.75)),
        log_sum_exp(jnp.where(counts.any(), posterior, log_weights)) - log_sum_exp(log_weights),
    )
    mixed = least - jnp.where(counts.any(), log_sum, 0) / rate
    dot = weighted_mean(weights, jnp.where(jnp.equal(eta, 0), losses, 0))
    return jnp.where(jnp.equal(eta, 0), dot, mixed)


def log_sum_exp(logits: Array) -> Array:
    """ln sum exp(logits), with gradient 0 if all are -inf."""
    top = jnp.maximum(lax.stop_gradient(logits.max()), jnp.finfo(logits.dtype).min)
    return top + safe_log(jnp.exp(logits - top).sum())


def divergence(p: Array, q: Array) -> Array:
    """The Kullback-Leibler divergence between two coins. Its series avoids a cancellation."""
    exact = product(p, safe_log(ratio(p, q))) + product(1 - p, safe_log(ratio(1 - p, 1 - q)))
    middle = (2 * p + q) / 3
    variance = middle * (1 - middle)
    return jnp.where(abs(p - q) < 0.02 * variance, (p - q) ** 2 / (2 * variance), exact)
