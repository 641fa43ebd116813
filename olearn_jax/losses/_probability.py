"""Losses of a probability vector, whose outcome is a class index or another probability vector."""

import jax.numpy as jnp
from jax import Array, vmap
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, mix_loss, product, safe_log
from olearn_jax._core.module import Scalar
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_simplex
from olearn_jax.sets import Simplex


class _OnClasses(Loss):
    def admits_action(self, action: ArrayLike) -> Array:
        return in_simplex(action)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        """An index past the last class cannot be told from here; its loss is NaN."""
        outcome = as_float(outcome)
        return in_simplex(outcome) if outcome.ndim else (outcome >= 0) & (outcome % 1 == 0)

    def _distributions(self, action: ArrayLike, outcome: ArrayLike) -> tuple[Array, Array]:
        """Both as vectors. An index that is not a class becomes NaN."""
        action, outcome = as_float(action), as_float(outcome)
        if action.ndim != 1 or action.size < 2 or outcome.shape not in ((), action.shape):
            raise ValueError(
                f"{type(self).__name__} takes the probabilities of two or more classes, such as "
                "(1 - p, p), and as its outcome a class index or a vector of the same length, not "
                f"shapes {action.shape} and {outcome.shape}"
            )
        if outcome.ndim:
            return action, outcome
        matches = jnp.arange(action.size) == outcome
        return action, jnp.where(matches.any(), matches.astype(action.dtype), jnp.nan)


class Brier(_OnClasses):
    """sum_i (a_i - x_i)^2, where x is a class index or a probability vector.

    It is 1/4-exp-concave and 1-mixable. With m_i the mix loss of the advice at class i, the
    substitution of Vovk and Zhdanov is the projection of -m/2 on the simplex.
    """

    is_proved = convex = True
    exp_concavity = 0.25
    mixability = 1.0
    span = 2.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = self._distributions(action, outcome)
        return ((action - outcome) ** 2).sum()

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        if advice.ndim != 2:
            raise ValueError(f"Brier takes advice of shape (K, classes), not {advice.shape}")
        losses = (advice**2).sum(1, keepdims=True) - 2 * advice + 1
        mixed = vmap(mix_loss, (None, 1, None))(log_weights, losses, eta)
        return Simplex().project(-mixed / 2)


class Log(_OnClasses):
    """-ln a_x for a class index x, or -sum_i x_i ln a_i for a probability vector.

    It is unbounded, 1-exp-concave and 1-mixable. The substitution is the mean, which makes the
    Aggregating Algorithm Bayes' rule.
    """

    is_proved = convex = True
    exp_concavity = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = self._distributions(action, outcome)
        return -product(outcome, safe_log(action)).sum()

    def _of_logarithms(self, log_action: Array, outcome: Array) -> Array:
        return -product(self._distributions(log_action, outcome)[1], log_action).sum()


class Entropic(_OnClasses):
    """KL(x || a) = sum_i x_i ln(x_i / a_i), with 0 ln 0 = 0. For a class index it is `Log`.

    It is unbounded, 1-exp-concave and 1-mixable, with the mean as its substitution.
    """

    is_proved = convex = True
    exp_concavity = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = self._distributions(action, outcome)
        return (product(outcome, safe_log(outcome)) - product(outcome, safe_log(action))).sum()

    def _of_logarithms(self, log_action: Array, outcome: Array) -> Array:
        _, outcome = self._distributions(log_action, outcome)
        return (product(outcome, safe_log(outcome)) - product(outcome, log_action)).sum()
