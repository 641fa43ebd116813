"""Losses of a forecast of a number."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, vmap
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, mix_loss, softmax, weighted_mean
from olearn_jax._core.module import Scalar, field
from olearn_jax._core.ranges import is_concrete
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_interval, require_scalar_advice, scalars


class _OnInterval(Loss):
    """A loss whose actions and outcomes lie in [low, high]."""

    # Not annotated as fields here, so that each subclass chooses the order of its arguments.
    @property
    def _ends(self) -> tuple[Scalar, Scalar]:
        return vars(self)["low"], vars(self)["high"]

    def check(self) -> None:
        low, high = self._ends
        if is_concrete(low, high) and not np.all(low < high):
            raise ValueError(f"{type(self).__name__} needs low < high, not {low} and {high}")

    def admits_action(self, action: ArrayLike) -> Array:
        return in_interval(action, *self._ends)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        return in_interval(outcome, *self._ends)


class Square(_OnInterval):
    """(a - x)^2 on [low, high].

    With D = high - low it is 1/(2 D^2)-exp-concave and 2/D^2-mixable, and on an unbounded interval
    it is neither. With m(x) the mix loss of the advice at x, Vovk's substitution is

        a = (low + high)/2 + (m(low) - m(high)) / (2 D)
    """

    low: Scalar = field(default=-math.inf, within="[-inf, inf)")
    high: Scalar = field(default=math.inf, within="(-inf, inf]")

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        return (action - outcome) ** 2

    @property
    def exp_concavity(self) -> Scalar:
        return 0.5 / self.span

    @property
    def mixability(self) -> Scalar:
        return 2 / self.span

    @property
    def span(self) -> Scalar:
        return (self.high - self.low) * (self.high - self.low)

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        require_scalar_advice(self, advice)
        mean = weighted_mean(softmax(log_weights), advice)

        # Losses are taken relative to the mean's, or a wide interval would swamp their differences.
        def mixed(outcome: Scalar) -> Array:
            return mix_loss(log_weights, (advice - mean) * (advice + mean - 2 * outcome), eta)

        action = mean + (mixed(self.low) - mixed(self.high)) / (2 * (self.high - self.low))
        low, high = jnp.minimum(self.low, mean), jnp.maximum(self.high, mean)
        return jnp.where(action < low, low, jnp.where(action > high, high, action))


class Absolute(_OnInterval):
    """|a - x| on [low, high], with slope 0 at a = x. Convex, but not exp-concave or mixable."""

    low: Scalar = field(default=-math.inf, within="[-inf, inf)")
    high: Scalar = field(default=math.inf, within="(-inf, inf]")

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        return _magnitude(action - outcome)

    @property
    def span(self) -> Scalar:
        return self.high - self.low


class Pinball(_OnInterval):
    """The loss of the tau-quantile on [low, high]: tau (x - a) up to x, (1 - tau) (a - x) above.

    Its slope at a = x is -tau. Convex, but not exp-concave or mixable.
    """

    tau: Scalar = field(within="(0, 1)")
    low: Scalar = field(default=-math.inf, within="[-inf, inf)")
    high: Scalar = field(default=math.inf, within="(-inf, inf]")

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        return jnp.where(action > outcome, self.tau - 1, self.tau) * (outcome - action)

    @property
    def span(self) -> Scalar:
        larger = max if isinstance(self.tau, float) else jnp.maximum
        return larger(self.tau, 1 - self.tau) * (self.high - self.low)


class Percentage(Loss):
    """|a - x| / |x|, which is not finite at x = 0. Convex, but not exp-concave or mixable."""

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        return _magnitude(action - outcome) / abs(outcome)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        return super().admits_outcome(outcome) & (as_float(outcome) != 0).all()


def _magnitude(error: Array) -> Array:
    """|error|, with slope 0 at 0, where that of `jnp.abs` is 1."""
    return jnp.sign(error) * error


class Hellinger(_OnInterval):
    """1 - sqrt(a x) - sqrt((1 - a)(1 - x)) on [0, 1], and NaN outside.

    It is 1-exp-concave and sqrt(2)-mixable. With m(x) the mix loss of the advice at x and
    d = m(0) - m(1), the substitution is

        a = 1/2 + (d/2) sqrt(2 - d^2)

    That is proved for the outcomes 0 and 1, and checked numerically in between. The slope in a is
    unbounded near 0 and 1; autodiff gives a large finite one there, of the right sign.
    """

    _ends = 0.0, 1.0
    is_proved = convex = True
    exp_concavity = 1.0
    mixability = math.sqrt(2)
    span = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        ones, zeros = _root(action) - _root(outcome), _root(1 - action) - _root(1 - outcome)
        defined = self.admits_action(action) & self.admits_outcome(outcome)
        return jnp.where(defined, (ones**2 + zeros**2) / 2, jnp.nan)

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
