"""Sleeping experts."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context, require_vector
from olearn_jax._core.logspace import mix_loss, normalise, safe_log, softmax, weighted_mean
from olearn_jax._core.module import Scalar, select
from olearn_jax._core.random import as_key
from olearn_jax._core.score import Score, paid_score
from olearn_jax._learners.reductions.base import IF_INNER_DOES, Nested, Reduction
from olearn_jax._learners.reductions.dot_loss import (
    SleepingGame,
    above_least_awake,
    awake_dot,
    awake_levels,
    awake_range,
)
from olearn_jax._learners.reductions.randomised import SampledGame
from olearn_jax._protocol.games import Game, MixGame, Move


class Specialists(Reduction):
    """Lets experts sleep: plays the inner learner's weights on the awake ones, renormalised.

    With awake levels a in [0, 1], it plays w ~ a u, pays c in the inner learner's own game (mix or
    dot loss), and passes on the completed losses a l + (1 - a) c. A sleeper so has no regret, and
    the inner bound on R_k holds for sum_t a_k (c - l_k), the regret over k's own rounds. Around
    `AggregatingAlgorithm` this is the Specialist Aggregating Algorithm, with R_k <= ln K / eta.

    The levels come from `Context(awake=...)`; without them, a NaN loss means asleep. If no awake
    expert has weight, it plays the prior on them. A round with nobody awake has zero weights, no
    loss and no update.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Specialists(ol.AggregatingAlgorithm())
        >>> adversary = ol.adversaries.Sleepy(ol.adversaries.Bernoulli(5), awake=0.5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret 1.26, bound 1.61

    References:
        - Freund, Schapire, Singer and Warmuth (1997). Using and Combining Predictors That
          Specialize. <https://doi.org/10.1145/258533.258616>
        - Blum and Mansour (2007). From External to Internal Regret.
          <https://jmlr.org/papers/v8/blum07a.html>
    """

    ignores_shifts = IF_INNER_DOES
    lifts_every_bound = sums_to_one = True

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", or_draws=True)
        if "awake" in self.learner.reads:
            raise TypeError("the inner learner already lets experts sleep; use Specialists once")

    def propose(self, state: Nested, context: Context) -> Move:
        move = super().propose(state, context)
        if context.awake is None:
            return move.with_weights(softmax(move.log_weights, fallback=0), move.log_weights)
        require_vector("awake", context.awake, move.weights)
        awake = context.awake.astype(move.weights.dtype)
        choices = self._prior(move.inner), move
        if move.exact_log_weights is None:
            chosen = awake
            for masses in (awake * x.weights.astype(awake.dtype) for x in choices):
                chosen = jnp.where((masses != 0).any(), masses, chosen)
            return move.with_weights(normalise(chosen, fallback=0))
        chosen = level = safe_log(awake)
        for logits in (level + x.log_weights.astype(level.dtype) for x in choices):
            chosen = jnp.where((logits != -jnp.inf).any(), logits, chosen)
        return move.with_weights(softmax(chosen, fallback=0), chosen)

    def _prior(self, inner: Move) -> Move:
        """The bound holds whatever is played here, so a learner that samples gets a fixed key."""
        learner = self.inner_learner()
        first = learner.init(inner.weights.size, as_key(jnp.zeros(2, jnp.uint32)))
        return learner.move(first, inner.context)

    def tell(self, state: Nested, move: Move, losses: Array, /) -> Nested:
        awake, eta = awake_levels(move), self.mix_rate
        losses = above_least_awake(losses, awake)[1] if self.ignores_shifts else losses
        paid = awake_dot(move.weights, losses, awake) if eta is None else _mixed(move, losses, eta)
        move = move.replace(paid=paid if eta is None else None)
        after = super().tell(state, move, _completed(losses, paid, awake))
        return select((awake != 0).any(), after, state)

    def lift_bound(self, own: tuple, bound: Bound) -> Bound:
        return bound

    def inner_context(self, context: Context) -> Context:
        if context.hint is None or context.awake is None:
            return context.replace(awake=None)
        awake = context.awake
        typical = weighted_mean(awake, context.hint) / jnp.where(awake.any(), awake.sum(), 1)
        return context.replace(awake=None, hint=jnp.where(awake != 0, context.hint, typical))

    @property
    def reads(self) -> tuple[str, ...]:
        return ("awake", *self.learner.reads)

    @property
    def game(self) -> Game:
        inner = self.learner.game
        if self.mix_rate is not None:
            return SleepingMixGame.like(inner, eta=self.mix_rate)
        return (SampledGame if inner.samples else SleepingGame).like(inner)


class SleepingMixGame(MixGame):
    pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        least, excess = above_least_awake(losses, awake_levels(move))
        score = paid_score(_mixed(move, excess, self.eta), excess, awake_levels(move))
        return score._replace(loss=least + score.loss)


def _mixed(move: Move, losses: Array, eta: Scalar) -> Array:
    is_awake = awake_levels(move) != 0
    log_weights = jnp.where(is_awake.any(), move.log_weights, 0)
    return mix_loss(log_weights, jnp.where(is_awake, losses, 0), eta)


def _completed(losses: Array, paid: Array, awake: Array) -> Array:
    is_partial = (awake > 0) & (awake < 1)
    own, shared = jnp.where(is_partial, losses, 0), jnp.where(is_partial, paid, 0)
    # A blend of equal numbers must be that number, and no blend may round past the range.
    blend = jnp.where(own == shared, own, awake * own + (1 - awake) * shared)
    most = jnp.maximum(awake_range(losses, awake)[1], paid)
    blend = jnp.where(is_partial, jnp.where(blend > most, most, blend), jnp.nan)
    return jnp.where(awake == 1, losses, jnp.where(awake == 0, paid, blend))
