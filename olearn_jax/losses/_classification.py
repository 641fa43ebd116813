"""Losses of a predicted label, or of a score whose sign predicts one."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, mix_loss
from olearn_jax._core.module import Scalar, field
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_interval, require_scalar_advice, scalars


class _OfMargin(Loss):
    radius: Scalar = field(default=math.inf, within="(0, inf]")

    def admits_action(self, action: ArrayLike) -> Array:
        return in_interval(action, -self.radius, self.radius)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        outcome = as_float(outcome)
        return ((abs(outcome) == 1) | (outcome == 0)).all()

    def _margin(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        score, label = scalars(self, action, outcome)
        margin = jnp.where(label == 1, score, -score)
        return jnp.where(self.admits_outcome(label), margin, jnp.nan)


class Hinge(_OfMargin):
    """max(0, 1 - x a) for a score a in [-radius, radius] and a label x of +1 or -1.

    The label 0 is read as -1, and any other gives NaN. Convex, but not exp-concave or mixable.
    """

    is_proved = convex = True

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        return jax.nn.relu(1 - self._margin(action, outcome))

    @property
    def span(self) -> Scalar:
        radius = self.radius
        return radius + (min(radius, 1.0) if isinstance(radius, float) else jnp.minimum(radius, 1))


class Logistic(_OfMargin):
    """ln(1 + exp(-x a)) for a score a in [-radius, radius] and a label x of +1 or -1.

    The label 0 is read as -1, and any other gives NaN. It is only exp(-radius)-exp-concave, but it
    is log loss in other coordinates, and so 1-mixable at any radius. With m(x) the mix loss of the
    advice at x, the substitution is a = m(-1) - m(+1): at eta = 1, the log-odds of the mean
    probability.
    """

    is_proved = convex = True
    mixability = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        return jax.nn.softplus(-self._margin(action, outcome))

    @property
    def exp_concavity(self) -> Scalar:
        return math.exp(-self.radius) if isinstance(self.radius, float) else jnp.exp(-self.radius)

    @property
    def span(self) -> Scalar:
        return self.radius

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        require_scalar_advice(self, advice)
        if_negative = mix_loss(log_weights, jax.nn.softplus(advice), eta)
        return if_negative - mix_loss(log_weights, jax.nn.softplus(-advice), eta)


class ZeroOne(Loss):
    """1 if the predicted label is not the outcome, and 0 if it is. Not convex, and not mixable."""

    is_proved = True
    convex = False
    span = 1.0

    def __call__(self, action: ArrayLike, outcome: ArrayLike) -> Array:
        action, outcome = scalars(self, action, outcome)
        mistake = (action != outcome).astype(jnp.result_type(action, outcome))
        return jnp.where(jnp.isnan(action) | jnp.isnan(outcome), jnp.nan, mistake)
