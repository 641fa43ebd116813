"""Losses of a vector of weights, whose outcome holds one number for each weight."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, log_sum_exp, mix_loss, safe_log, weighted_mean
from olearn_jax._core.module import Scalar, field
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_simplex, vectors


class _OfWeights(Loss):
    def admits_action(self, action: ArrayLike) -> Array:
        return in_simplex(action)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        return (as_float(outcome) > -jnp.inf).all()


class Dot(_OfWeights):
    """sum_k w_k l_k, to which a weight of 0 adds nothing even if its loss is +inf.

    It is linear, so convex but not exp-concave or mixable.
    """

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        return weighted_mean(*vectors(self, action, outcome))


class Mix(_OfWeights):
    """-(1/eta) ln sum_k w_k exp(-eta l_k), for losses l in (-inf, +inf].

    It is eta-exp-concave and eta-mixable, with the mean as its substitution. The weights are
    scaled to sum to 1, so the gradient in w_k is (1 - exp(eta (mix - l_k))) / eta.
    """

    eta: Scalar = field(default=1.0, within="(0, inf)")

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        weights, losses = vectors(self, action, outcome)
        mixed = mix_loss(safe_log(weights), losses, self.eta)
        # The logarithm hides the slope in a weight of 0. This term is 0, and has that slope.
        slopes = lax.stop_gradient(
            jnp.nan_to_num(-jnp.expm1(self.eta * (mixed - losses)) / self.eta)
        )
        mixed += (jnp.where(weights == 0, weights, 0) * slopes).sum()
        return jnp.where((weights >= 0).all(), mixed, jnp.nan)

    def _of_logarithms(self, log_weights: Array, losses: Array) -> Array:
        return mix_loss(log_weights, losses, self.eta)

    @property
    def exp_concavity(self) -> Scalar:
        return self.eta


class LogWealth(_OfWeights):
    """-ln sum_k w_k x_k, for a portfolio w and price relatives x. A negative x_k gives NaN.

    It is unbounded, 1-exp-concave and 1-mixable, with the mean as its substitution.
    """

    is_proved = convex = True
    exp_concavity = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        weights, relatives = vectors(self, action, outcome)
        loss = -safe_log(weighted_mean(weights, relatives))
        return jnp.where((relatives < 0).any(), jnp.nan, loss)

    def _of_logarithms(self, log_weights: Array, relatives: Array) -> Array:
        return -log_sum_exp(log_weights + safe_log(relatives))

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        outcome = as_float(outcome)
        return (jnp.isfinite(outcome) & (outcome >= 0)).all()
