"""What every loss offers: its values, its domain, its constants and a substitution function."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, safe_log, softmax, weighted_mean
from olearn_jax._core.module import Module, PyTree, Record, Scalar, is_stated
from olearn_jax._core.parameters import Parameters
from olearn_jax._core.ranges import is_concrete, require_within


class Loss(Module):
    """The cost L(a, x) of an action a when the outcome is x.

    A subclass defines `__call__` and overrides whatever else it can promise. By default a loss is
    convex, unbounded, neither exp-concave nor mixable, and defined on all finite numbers.

    Nothing is taken on trust from a parent class. Unless the class that defines `__call__` also
    sets `convex = True`, `GradientTrick` tests convexity in every round. The other reductions check
    in every round that a loss keeps its promise, unless its own class sets `is_proved = True`.
    """

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        """The loss of one action. Use `jax.vmap` for several."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(action, outcome)")

    def admits_action(self, action: ArrayLike) -> Array:
        """Whether the action is in the domain on which the constants hold."""
        return jnp.isfinite(as_float(action)).all()

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        """Whether the outcome is in the domain on which the constants hold."""
        return jnp.isfinite(as_float(outcome)).all()

    @property
    def convex(self) -> bool:
        """Whether L(a, x) is convex in a for every x."""
        return True

    @property
    def exp_concavity(self) -> Scalar:
        """The largest eta for which exp(-eta L(a, x)) is concave in a for every x, or 0."""
        return 0.0

    @property
    def mixability(self) -> Scalar:
        """The largest eta at which `substitute` keeps its promise, or 0."""
        return self.exp_concavity

    @property
    def span(self) -> Scalar:
        """The largest loss on the domain minus the smallest."""
        return math.inf

    @property
    def _is_known_convex(self) -> bool:
        return is_stated(self, "convex", "__call__")

    @property
    def _takes_logarithms(self) -> bool:
        """Whether underflow in an action could change its loss, which `_of_logarithms` keeps."""
        return is_stated(self, "_of_logarithms", "__call__")

    def _of_logarithms(self, log_action: Array, outcome: Array) -> Array:
        raise NotImplementedError

    def substitute(self, weights: ArrayLike, advice: ArrayLike, eta: Scalar | None = None) -> Array:
        """An action a that is as good as the mix of the advice, whatever the outcome x:

            L(a, x) <= -(1/eta) ln sum_k weights[k] exp(-eta L(advice[k], x))

        Args:
            weights: A distribution on the experts, of shape (K,).
            advice: Their actions, of shape (K, ...). Those of weight 0 may be NaN.
            eta: The learning rate, by default `mixability`. Above that, the inequality can fail.

        Raises:
            ValueError: If the loss is not mixable.
        """
        require_within("weights", weights, "[0, inf)")
        return self.substitute_log(safe_log(as_float(weights)), advice, eta)

    def substitute_log(
        self, log_weights: ArrayLike, advice: ArrayLike, eta: Scalar | None = None
    ) -> Array:
        """`substitute` for the weights softmax(log_weights), keeping those that would underflow."""
        log_weights, advice = as_float(log_weights), as_float(advice)
        if log_weights.ndim != 1 or advice.shape[:1] != log_weights.shape:
            raise ValueError(
                "weights must have shape (K,) and advice (K, ...), "
                f"not {log_weights.shape} and {advice.shape}"
            )
        if is_concrete(self.mixability) and not np.all(np.asarray(self.mixability) > 0):
            raise ValueError(
                f"{self!r} is not mixable, so it has no substitution function. "
                "For a convex loss, play the weighted mean with ol.Convex"
            )
        eta = self.mixability if eta is None else eta
        require_within("eta", eta, "[0, inf]")

        # An expert of weight 0 may hold NaN, which would reach the gradient.
        counts = jnp.expand_dims(log_weights != -jnp.inf, range(1, advice.ndim))
        mean = weighted_mean(softmax(log_weights), advice)
        return self._substitute(log_weights, jnp.where(counts, advice, mean), eta)

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        """The mean, which is a substitution for every eta up to `exp_concavity`."""
        constants = self.mixability, self.exp_concavity
        if is_concrete(constants) and np.any(np.greater(*constants)):
            raise NotImplementedError(
                f"{type(self).__name__} is mixable beyond its exp-concavity, where the mean does "
                "not serve, so it must define substitute_log"
            )
        return weighted_mean(softmax(log_weights), advice)


def is_proved(loss: object) -> bool:
    """Whether a loss's own class vouches for its constants. No subclass inherits that."""
    return vars(type(loss)).get("is_proved", False)


class ModelLoss(Record):
    """loss(start + point, outcome), where the sum has the structure of the model's parameters."""

    loss: Loss
    params: Parameters

    def __call__(self, point: ArrayLike, outcome: PyTree) -> Array:
        return self.loss(self.params.at(jnp.asarray(point)), outcome)

    @property
    def convex(self) -> bool:
        return self.loss.convex


def is_untested(loss: object) -> bool:
    """Whether it is a model's loss whose convexity only a comparator's test can show."""
    return isinstance(loss, ModelLoss) and not loss.loss._is_known_convex
