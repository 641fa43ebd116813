"""Hellinger loss of a probability."""

import math

import jax.numpy as jnp
from jax import Array, lax, vmap
from jax.typing import ArrayLike

from olearn_jax._core.logspace import mix_loss
from olearn_jax._core.module import Scalar
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_interval, require_scalar_advice, scalars


class Hellinger(Loss):
    """1 - sqrt(a x) - sqrt((1 - a)(1 - x)) on [0, 1], and NaN outside.

    It is 1-exp-concave and sqrt(2)-mixable. With m(x) the mix loss of the advice at x and
    d = m(0) - m(1), the substitution is

        a = 1/2 + (d/2) sqrt(2 - d^2)

    That is proved for the outcomes 0 and 1, and checked numerically in between. The slope in a is
    unbounded near 0 and 1; autodiff gives a large finite one there, of the right sign.
    """

    is_proved = convex = True
    exp_concavity = 1.0
    mixability = math.sqrt(2)
    span = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        ones, zeros = _root(action) - _root(outcome), _root(1 - action) - _root(1 - outcome)
        defined = self.admits_action(action) & self.admits_outcome(outcome)
        return jnp.where(defined, (ones**2 + zeros**2) / 2, jnp.nan)

    def admits_action(self, action: ArrayLike) -> Array:
        return in_interval(action, 0.0, 1.0)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        return in_interval(outcome, 0.0, 1.0)

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        require_scalar_advice(self, advice)
        losses = vmap(self, (0, None))
        d = mix_loss(log_weights, losses(advice, 0.0), eta)
        d -= mix_loss(log_weights, losses(advice, 1.0), eta)
        # The same formula as a square, which keeps its digits near 0, where the loss is steep.
        return jnp.minimum((d + jnp.sqrt(2 - d**2)) ** 2 / 4, 1)


def _root(value: Array) -> Array:
    """The square root, made linear where it is below rounding error so that its slope is finite."""
    eps = float(jnp.finfo(value.dtype).eps)
    value -= lax.stop_gradient(jnp.minimum(value, 0))
    return jnp.where(value < eps**2, value / eps, jnp.sqrt(jnp.maximum(value, eps**2 / 2)))
