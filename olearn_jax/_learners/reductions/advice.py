"""Prediction with expert advice: three ways to turn weights into an action."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context
from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.module import Scalar
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.score import Score, paid_score
from olearn_jax._learners.reductions.base import Reduction
from olearn_jax._learners.reductions.dot_loss import dot_scored
from olearn_jax._learners.reductions.with_loss import (
    experts_context,
    if_anyone,
    nan_if_any_nan,
    store_loss,
    with_advice,
    with_forecast,
)
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner, open_fields, with_default
from olearn_jax.losses import Loss

# A learning rate typed as the constant, or rounded to float32, counts as the constant.
_RATE_ROUNDING = 1 + 1e-6


class AdviceGame(Game):
    """The learner and each expert pay a loss L(action, outcome) for an action of their own."""

    outcomes = "outcome"

    def score(self, move: Move, outcome: Array, /) -> Score:
        # Where nobody is awake the action is NaN, which must not reach the gradient.
        paid = if_anyone(move, self._pay(if_anyone(move, move.action, 0), outcome), 0)
        return paid_score(paid, self._experts_losses(move, outcome), move.context.awake)

    def _experts_losses(self, move: Move, outcome: Array) -> Array:
        pay = jax.vmap(lambda action: nan_if_any_nan(self._pay(action, outcome), action))
        return pay(move.context.advice)

    def _pay(self, action: Array, outcome: Array) -> Array:
        loss = jnp.asarray(self.loss(action, outcome))  # type: ignore[misc]
        if loss.ndim:
            raise ValueError(
                f"the loss of an action of shape {action.shape} on an outcome of shape "
                f"{outcome.shape} must be one number, not of shape {loss.shape}"
            )
        return nan_if_any_nan(loss.astype(action.dtype), outcome)


class AdviceReduction(Reduction):
    """Runs the inner learner on the experts' own losses, l_k = L(advice_k, outcome).

    If the action never loses more than the inner learner pays, the inner bound carries over. The
    action is the weighted mean of the advice, unless a subclass has a better one. The reduction's
    own state says whether all advice and outcomes were in the loss's domain.
    """

    loss: Loss

    mix_rate = None
    _LIFTS_TRACKING = True

    def __post_init__(self) -> None:
        store_loss(self)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        self._require_feedback("losses")

    def init_own(self, size: int, key: Array | None) -> Array:
        return jnp.array(True)

    def _with_action(self, move: Move) -> Move:
        move = with_advice(move, self)
        return with_forecast(move, weighted_mean(move.weights, move.context.advice))

    def translate(self, in_domain: Array, move: Move, outcome: Array, /) -> tuple[Array, Array]:
        admitted = jax.vmap(self.loss.admits_action)(move.context.advice).all()
        in_domain &= if_anyone(move, admitted & self.loss.admits_outcome(outcome), True)
        return AdviceGame(self.loss)._experts_losses(move, outcome), in_domain

    def _inner_context(self, context: Context) -> Context:
        return experts_context(self.learner, context)

    @property
    def reads(self) -> tuple[str, ...]:
        return ("advice", *self.learner.reads)

    @property
    def game(self) -> Game:
        return AdviceGame(self.loss, covers_mixtures=False)

    @property
    def additive(self) -> bool:
        return self.learner.additive


class Convex(AdviceReduction):
    """For a convex loss: play the weighted mean of the advice, which loses at most the dot loss.

    The inner learner's bound carries over; for tuned `Hedge` it is span sqrt(T ln K / 2), and a
    `Hedge` without `eta` takes that span from the loss. A mix-loss learner's bound grows by
    eta s^2 / 8 for each round whose losses span s.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`, or a function of (action, outcome).
    """

    def _inner(self, own: Any = None) -> Learner:
        span = jnp.where(jnp.isfinite(self.loss.span), self.loss.span, 1.0)
        return dot_scored(with_default(self.learner, "span", span))

    def lift_bound(self, in_domain: Array, bound: Bound) -> Bound:
        return bound.provided(in_domain & self.loss.convex)


class ExpConcave(AdviceReduction):
    """For an eta-exp-concave loss: play the weighted mean, which loses at most the mix loss.

    Around `AggregatingAlgorithm`, R <= ln K / eta. A learner without a rate gets the loss's
    `exp_concavity`. A higher rate, or advice or an outcome outside the loss's domain, still runs,
    but the bound is then not valid. Kivinen and Warmuth 1999.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`.
    """

    def check(self) -> None:
        super().check()
        if open_fields(self.learner, "learning_rate"):
            _require_curvature(self.loss, self.loss.exp_concavity, "exp-concave")

    def _inner(self, own: Any = None) -> Learner:
        return with_default(self.learner, "learning_rate", self.loss.exp_concavity)

    def lift_bound(self, in_domain: Array, bound: Bound) -> Bound:
        eta = _mix_rate(self._inner(), self.loss.exp_concavity)
        is_curved_enough = eta <= self.loss.exp_concavity * _RATE_ROUNDING
        return bound.provided(in_domain & is_curved_enough & self.loss.convex)


class Mixable(AdviceReduction):
    """For an eta-mixable loss: play the substitution, which loses at most the mix loss.

    Around `AggregatingAlgorithm`, R <= ln K / eta. A learner without a rate gets the loss's
    `mixability`, which for the square loss is four times its `exp_concavity`. A higher rate, or
    advice or an outcome outside the loss's domain, still runs, but the bound is then not valid.
    Vovk 1990.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`.
    """

    def check(self) -> None:
        super().check()
        _require_curvature(self.loss, self.loss.mixability, "mixable")

    def _inner(self, own: Any = None) -> Learner:
        return with_default(self.learner, "learning_rate", self.loss.mixability)

    def _with_action(self, move: Move) -> Move:
        move, eta = with_advice(move, self), _mix_rate(self._inner(), self.loss.mixability)
        log_weights = if_anyone(move, move.log_weights, 0)
        return with_forecast(move, self.loss.substitute_log(log_weights, move.context.advice, eta))

    def lift_bound(self, in_domain: Array, bound: Bound) -> Bound:
        eta = _mix_rate(self._inner(), self.loss.mixability)
        return bound.provided(in_domain & (eta <= self.loss.mixability * _RATE_ROUNDING))


def _mix_rate(learner: Learner, constant: Scalar) -> Scalar:
    """A dot-loss learner pays at least the mix loss at any learning rate, so at the loss's own."""
    return constant if learner.mix_rate is None else learner.mix_rate


def _require_curvature(loss: Loss, constant: Scalar, quality: str) -> None:
    if is_concrete(constant) and not np.all(np.asarray(constant) > 0):
        raise ValueError(
            f"{loss!r} is not {quality}, so it gives no rate. Give the loss a bounded "
            "domain if it takes one, or use ol.Convex or ol.GradientTrick"
        )
