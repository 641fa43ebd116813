"""Prediction with expert advice: three ways to turn weights into an action."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.bound import Assumptions, Bound
from olearn_jax._core.logspace import log_sum_exp, may_underflow, mix_loss, safe_log, weighted_mean
from olearn_jax._core.proofs import OnlyProof
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.score import Score, dot_score, paid_score
from olearn_jax._learners.reductions.dot_loss import awake_levels, dot_scored
from olearn_jax._learners.reductions.with_loss import HoldsLoss, if_anyone, nan_if_any_nan
from olearn_jax._protocol import Assumption, Game, Learner, Move, Scalar, field
from olearn_jax._protocol.defaults import open_fields, with_default
from olearn_jax.losses import Absolute, Hinge, Logistic, Loss, Pinball, Square
from olearn_jax.losses._base import is_proved

# A learning rate typed as the constant, or rounded to float32, counts as the constant.
_RATE_ROUNDING = 1 + 1e-6
# A round's margin is of no use against an expert who slept in it, but a little absorbs rounding.
_LEAST_CREDIT = 1e-3
# A loss that is not proved is held to its promise only in total.
_AS_THE_LOSS_IS_PROVED = property(lambda self: is_proved(self.loss) or "in total")


class AdviceGame(Game):
    """The learner and each expert pay a loss L(action, outcome) for an action of their own."""

    loss: Loss = field()

    outcomes = "outcome"

    def score(self, move: Move, outcome: Array, /) -> Score:
        paid = if_anyone(move, self._learners_loss(move, outcome), 0)
        return paid_score(paid, self._experts_losses(move, outcome), move.context.awake)

    def _learners_loss(self, move: Move, outcome: Array) -> Array:
        # Where nobody is awake the action is NaN, which must not reach the gradient.
        direct = self._pay(if_anyone(move, move.action, 0), outcome)
        return self._refined(direct, move.log_action, outcome)

    def _experts_losses(self, move: Move, outcome: Array) -> Array:
        def pay(action: Array, log_action: Array | None) -> Array:
            direct = nan_if_any_nan(self._pay(action, outcome), action)
            return self._refined(direct, log_action, outcome)

        return jax.vmap(pay)(move.context.needed("advice"), move.context.log_advice)

    def _refined(self, direct: Array, log_action: Array | None, outcome: Array) -> Array:
        """A loss from the action's logarithm, which advice outside the loss's domain lacks."""
        if log_action is None or not self.loss._takes_logarithms:
            return direct
        exact = self.loss._of_logarithms(log_action, outcome)
        return jnp.where(jnp.isnan(exact + direct), direct, exact)

    def _pay(self, action: Array, outcome: Array) -> Array:
        loss = jnp.asarray(self.loss(action, outcome))
        if loss.ndim:
            raise ValueError(
                f"the loss of an action of shape {action.shape} on an outcome of shape "
                f"{outcome.shape} must be one number, not of shape {loss.shape}"
            )
        return nan_if_any_nan(loss.astype(action.dtype), outcome)


class Promise(NamedTuple):
    """What the proof needs of the rounds so far."""

    in_domain: Array
    margin: Array | None
    """For a loss that nobody has proved: what the inner learner paid beyond the actions' losses."""

    @property
    def was_kept(self) -> Assumptions:
        is_kept = self.margin is None or ~(self.margin < 0)
        return {Assumption.IN_DOMAIN: self.in_domain, Assumption.KEPT_PROMISE: is_kept}


class AdviceReduction(HoldsLoss):
    """Runs the inner learner on the experts' own losses, l_k = L(advice_k, outcome).

    If the action never loses more than the inner learner pays, the inner bound carries over. The
    action is the weighted mean of the advice, unless a subclass has a better one.
    """

    loss: Loss

    def init_own(self, size: int, key: Array | None) -> OnlyProof[Promise]:
        return OnlyProof(Promise(jnp.array(True), None if is_proved(self.loss) else jnp.zeros(())))

    def act(self, move: Move) -> Move:
        move = super().act(move)
        if not self.loss._takes_logarithms:
            return move
        log_weights, logs = if_anyone(move, move.log_weights, 0), move.context.log_advice
        logs = safe_log(move.context.needed("advice")) if logs is None else logs
        log_mean = jax.vmap(log_sum_exp, 1)(log_weights[:, None] + logs) - log_sum_exp(log_weights)
        return move.replace(log_action=log_mean)

    def translate(
        self, own: OnlyProof[Promise], move: Move, outcome: Array, /
    ) -> tuple[Array, OnlyProof[Promise]]:
        in_domain, margin = own.proof
        holds = self.loss.admits_outcome(outcome) & self._admits(move.context.needed("advice"))
        if margin is not None:
            margin += self._margin(*jax.lax.stop_gradient((move, outcome)))
        promise = Promise(in_domain & if_anyone(move, holds, True), margin)
        return self.game._experts_losses(move, outcome), OnlyProof(promise)

    def _admits(self, advice: Array) -> Array:
        return jax.vmap(self.loss.admits_action)(advice).all()

    def _margin(self, move: Move, outcome: Array) -> Array:
        """What the inner learner paid beyond the action's loss, give or take their rounding."""
        game, advice = jax.lax.stop_gradient(self.game), move.context.needed("advice")
        losses = game._experts_losses(move, outcome)
        eta, eps = self.inner_learner().mix_rate, jnp.finfo(losses.dtype).eps
        if eta is None:
            paid = dot_score(move.weights, losses).loss
        else:
            paid = mix_loss(move.log_weights, losses, jax.lax.stop_gradient(eta))
        step = 8 * eps * (abs(move.action) + weighted_mean(move.weights, abs(advice)))
        near = jnp.stack([game._pay(move.action + x, outcome) for x in (-step, 0, step)])
        own = game._learners_loss(move, outcome)
        least = jnp.fmin(jnp.nanmin(near), own)
        margin = jnp.where(paid == jnp.inf, 0, paid - least + (8 * eps + 1e-9) * abs(paid))
        credit = jnp.maximum(awake_levels(move).min(), _LEAST_CREDIT)
        margin = jnp.nan_to_num(jnp.where(margin > 0, credit * margin, margin))
        # A user's loss takes no logarithms, so a weight that underflows can make it infinite.
        is_lost = may_underflow(move.weights) & (move.log_weights > -jnp.inf) & (losses < jnp.inf)
        return if_anyone(move, jnp.where((own == jnp.inf) & is_lost.any(), jnp.nan, margin), 0)

    @property
    def reads(self) -> tuple[str, ...]:
        return ("advice", *self.learner.reads)

    @property
    def game(self) -> AdviceGame:
        return AdviceGame(self.loss, covers_mixtures=False)


class Convex(AdviceReduction):
    """For a convex loss: play the weighted mean of the advice, which loses at most the dot loss.

    The inner learner's bound carries over; for tuned `Hedge` it is span sqrt(T ln K / 2), and a
    `Hedge` without `eta` takes that span from the loss. A mix-loss learner's bound grows by
    eta s^2 / 8 for each round whose losses span s.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`, or a function of (action, outcome).

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Convex(ol.Hedge(), ol.losses.Absolute(0, 1))
        >>> adversary = ol.adversaries.NoisyAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret -12.2, bound 17.7

    References:
        - Cesa-Bianchi and Lugosi (2006). Prediction, Learning, and Games.
          <https://doi.org/10.1017/CBO9780511546921>
    """

    lifts_every_bound: ClassVar = _AS_THE_LOSS_IS_PROVED

    def inner_learner(self, own: object = None) -> Learner:
        span = jnp.where(jnp.isfinite(self.loss.span), self.loss.span, 1.0)
        return dot_scored(with_default(self.learner, "span", span))

    def lift_bound(self, own: OnlyProof[Promise], bound: Bound) -> Bound:
        return bound.provided(own.proof.was_kept).provided({Assumption.CONVEX: self.loss.convex})

    def _admits(self, advice: Array) -> Array:
        is_convex_everywhere = type(self.loss) in (Square, Absolute, Pinball, Hinge, Logistic)
        return jnp.isfinite(advice).all() if is_convex_everywhere else super()._admits(advice)


class ExpConcave(AdviceReduction):
    """For an eta-exp-concave loss: play the weighted mean, which loses at most the mix loss.

    Around `AggregatingAlgorithm`, R <= ln K / eta. A learner without a learning rate gets the
    loss's `exp_concavity`. A higher learning rate, or advice or an outcome outside the loss's
    domain, still runs, but the bound is then not valid.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.ExpConcave(ol.AggregatingAlgorithm(), ol.losses.Square(0, 1))
        >>> adversary = ol.adversaries.NoisyAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret -2.09, bound 3.22

    References:
        - Kivinen and Warmuth (1999). Averaging Expert Predictions.
          <https://link.springer.com/chapter/10.1007/3-540-49097-3_13>
    """

    lifts_every_bound: ClassVar = _AS_THE_LOSS_IS_PROVED

    def check(self) -> None:
        super().check()
        if open_fields(self.learner, "learning_rate"):
            _require_curvature(self.loss, self.loss.exp_concavity, "exp-concave")

    def inner_learner(self, own: object = None) -> Learner:
        return with_default(self.learner, "learning_rate", self.loss.exp_concavity)

    def lift_bound(self, own: OnlyProof[Promise], bound: Bound) -> Bound:
        eta = _mix_rate(self.inner_learner(), self.loss.exp_concavity)
        fits = eta <= self.loss.exp_concavity * _RATE_ROUNDING
        holds = {Assumption.RATE_FITS_LOSS: fits, Assumption.CONVEX: self.loss.convex}
        return bound.provided(own.proof.was_kept).provided(holds)


class Mixable(AdviceReduction):
    """For an eta-mixable loss: play the substitution, which loses at most the mix loss.

    Around `AggregatingAlgorithm`, R <= ln K / eta. A learner without a learning rate gets the
    loss's `mixability`, which for the square loss is four times its `exp_concavity`. A higher
    learning rate, or data outside the loss's domain, still runs, but the bound is then not valid.
    Under the square loss only the outcomes must be in the interval.

    Args:
        learner: An expert learner.
        loss: A loss from `ol.losses`.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Mixable(ol.AggregatingAlgorithm(), ol.losses.Square(0, 1))
        >>> adversary = ol.adversaries.NoisyAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret -0.5, bound 0.8

    References:
        - Vovk (1990). Aggregating Strategies.
    """

    lifts_every_bound: ClassVar = _AS_THE_LOSS_IS_PROVED

    def check(self) -> None:
        super().check()
        _require_curvature(self.loss, self.loss.mixability, "mixable")

    def inner_learner(self, own: object = None) -> Learner:
        return with_default(self.learner, "learning_rate", self.loss.mixability)

    def _forecast(self, move: Move, advice: Array) -> Array:
        eta = _mix_rate(self.inner_learner(), self.loss.mixability)
        return self.loss.substitute_log(if_anyone(move, move.log_weights, 0), advice, eta)

    def lift_bound(self, own: OnlyProof[Promise], bound: Bound) -> Bound:
        eta = _mix_rate(self.inner_learner(), self.loss.mixability)
        fits = eta <= self.loss.mixability * _RATE_ROUNDING
        return bound.provided(own.proof.was_kept).provided({Assumption.RATE_FITS_LOSS: fits})

    def _admits(self, advice: Array) -> Array:
        """Vovk's substitution needs only the outcomes to be in the interval."""
        return jnp.isfinite(advice).all() if type(self.loss) is Square else super()._admits(advice)


def _mix_rate(learner: Learner, constant: Scalar) -> Scalar:
    """A dot-loss learner pays at least the mix loss at any learning rate, so at the loss's own."""
    return constant if learner.mix_rate is None else learner.mix_rate


def _require_curvature(loss: Loss, constant: Scalar, quality: str) -> None:
    if is_concrete(constant) and not np.all(np.asarray(constant) > 0):
        raise ValueError(
            f"{loss!r} is not {quality}, so it has no learning rate. Give it a bounded "
            "domain if it takes one, or use ol.Convex or ol.GradientTrick"
        )
