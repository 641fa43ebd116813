"""Lengths and products that neither overflow nor lose precision on a GPU."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.logspace import flat_where


def rounding(like: Array) -> float:
    """The relative error that a short computation in this precision may make."""
    return 32 * float(jnp.finfo(like.dtype).eps)


def dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def magnitude(values: Array) -> Array:
    """A constant to divide by: about the largest absolute entry, or 1 if all are 0."""
    top = lax.stop_gradient(jnp.abs(values).max())
    # XLA may divide by multiplying with the reciprocal, which must not underflow.
    return jnp.where(top == 0, 1, jnp.minimum(top, 1 / jnp.finfo(values.dtype).tiny))


@functools.partial(jax.jit, static_argnames="p")
def norm(vector: Array, p: float = 2) -> Array:
    """The p-norm, with gradient 0 at 0."""
    if p == jnp.inf:
        return jnp.abs(vector).max()
    if p != 2:
        return _scaled_norm(vector, p)
    length, is_exact = plain_length(vector)
    return lax.cond(is_exact, _second, _scaled_length, vector, length)


def plain_length(vector: Array) -> tuple[Array, Array]:
    """The root of the sum of squares, and whether every square that counts was in range."""
    total, limits = (vector * vector).sum(), jnp.finfo(vector.dtype)
    is_exact = (total > limits.tiny**0.5) & (total < jnp.inf)
    return jnp.sqrt(flat_where(~is_exact, total)), is_exact


# Functions that are built afresh would make `cond` compile again in each call outside `jit`.
def _second(_: Array, length: Array) -> Array:
    return length


def _scaled_length(vector: Array, _: Array) -> Array:
    return _scaled_norm(vector, 2)


def _scaled_norm(vector: Array, p: float) -> Array:
    scale = magnitude(vector)
    total = (jnp.abs(vector / scale) ** p).sum()
    return jnp.where(total == 0, 0, scale * flat_where(total == 0, total) ** (1 / p))


@functools.partial(jax.jit, static_argnames="p")
def unit(vector: Array, p: float = 2) -> Array:
    """The vector scaled to p-norm 1. Zero stays zero."""
    # XLA would square a constant vector before it divides.
    scaled = lax.optimization_barrier(vector / magnitude(vector))
    length = plain_length(scaled)[0] if p == 2 else norm(scaled, p)
    return scaled / jnp.where(length == 0, 1, length)


def with_derivative_of(value: Array, formula: Array) -> Array:
    """The value that a search found, differentiated as a formula that holds near it."""
    return lax.stop_gradient(value) + (formula - lax.stop_gradient(formula))


def escape_if(unbounded: Array, direction: Array, maximiser: ArrayLike) -> Array:
    """The maximiser or, where there is none, the point at infinity in this direction."""
    far = jnp.where(direction == 0, 0, jnp.copysign(jnp.inf, lax.stop_gradient(direction)))
    return jnp.where(unbounded, far, maximiser)


def whitener(metric: Array) -> Array:
    """An upper triangular W for which |W x| is proportional to sqrt(x' metric x)."""
    return jnp.linalg.cholesky(metric).T
