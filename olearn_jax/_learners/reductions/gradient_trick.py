"""The gradient trick."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context, combined, inputs
from olearn_jax._core.score import Score
from olearn_jax._learners.reductions.base import InnerGame, Reduction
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
from olearn_jax._protocol.learner import Learner
from olearn_jax.losses import Loss


class GradientTrick(Reduction):
    """Feeds the inner learner the gradient, by `jax.grad`, of a convex loss at its own weights.

    Then sum_t f_t(w_t) - f_t(u) <= sum_t g_t.(w_t - u), so the inner bound holds against every
    fixed mixture u, or every point of a convex learner's domain. `regret` is the right-hand side,
    the linearised regret; ask for a comparator to get the left. The price is the loss's curvature:
    Hedge's bound is of order sqrt(T) even for a mixable loss.

    With `Context(advice=...)` or `Context(features=...)` the action is the weighted sum of these,
    and f_t(w) = L(action, outcome). With neither, the action is w itself, as in a portfolio.

    Args:
        learner: An expert learner, or a learner on a convex set.
        loss: A loss from `ol.losses`, or a convex function of (action, outcome).
    """

    loss: Loss

    mix_rate = None
    _LIFTS_TRACKING = True

    def __post_init__(self) -> None:
        store_loss(self)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", "gradient")

    def _with_action(self, move: Move) -> Move:
        if move.context.advice is None:
            return move.replace(action=combined(move.weights, move.context))
        move = with_advice(move, self)
        return with_forecast(move, combined(move.weights, move.context))

    def translate(self, own: tuple, move: Move, outcome: Array, /) -> tuple[Array, tuple]:
        _, gradient = _loss_and_gradient(self.loss, move, outcome)
        return gradient, own

    def lift_bound(self, own: tuple, bound: Bound) -> Bound:
        return bound.provided(self.loss.convex)

    def _inner(self, own: Any = None) -> Learner:
        return dot_scored(self.learner)

    def _inner_context(self, context: Context) -> Context:
        return experts_context(self.learner, context)

    @property
    def reads(self) -> tuple[str, ...]:
        return ("advice", "features", *self.learner.reads)

    @property
    def game(self) -> Game:
        return LinearisedGame._like(self._inner().game, loss=self.loss, reduction=self)


class LinearisedGame(InnerGame):
    """The learner pays the convex loss, and its regret is the inner game's on the gradients."""

    outcomes = "outcome"
    _scores_any_weights = False

    def score(self, move: Move, outcome: Array, /) -> Score:
        loss, gradient = _loss_and_gradient(self.loss, move, outcome)
        linear = super().score(move.replace(action=move.weights), gradient)
        return linear._replace(loss=jnp.where(jnp.isnan(linear.loss), jnp.nan, loss))

    @property
    def comparator(self) -> str:
        is_on_experts = self.inner.outcomes == "losses"
        return f"{'best mixture' if is_on_experts else self.inner.comparator} (linearised)"


def _loss_and_gradient(loss: Any, move: Move, outcome: Array) -> tuple[Array, Array]:
    weights, context = move.weights, move.context
    if context.advice is None and context.awake is not None and outcome.shape == weights.shape:
        outcome = jnp.where(context.awake == 0, 0, outcome)
    value, pull_back = jax.vjp(lambda weights: loss(combined(weights, context), outcome), weights)
    value = if_anyone(move, value, 0)
    (gradient,) = pull_back(jnp.where(jnp.isfinite(value), jnp.ones_like(value), jnp.nan))
    data = [values for values in (outcome, inputs(context)) if values is not None]
    return value, nan_if_any_nan(gradient, *data)
