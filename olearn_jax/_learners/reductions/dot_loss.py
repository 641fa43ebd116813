"""The dot loss among the awake experts, and the reduction from the mix loss to it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import NO_THEOREM, Bound, Tally
from olearn_jax._core.logspace import product, weighted_mean
from olearn_jax._core.score import Score, dot_score, paid_score
from olearn_jax._core.sums import Lost, add_to, grown, nothing_lost
from olearn_jax._learners.reductions.base import Reduction
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import game_of


class SleepingGame(Game):
    """The dot loss, with the regret against each expert counted in the rounds that it is awake."""

    _pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        return dot_score_among(move.action, losses, move.context.awake)


def awake_levels(move: Move) -> Array:
    return jnp.ones_like(move.weights) if move.context.awake is None else move.context.awake


def awake_range(losses: Array, awake: Array) -> tuple[Array, Array]:
    """The least and the greatest loss of the awake experts; both 0 if there are none."""
    losses, anyone = lax.stop_gradient(losses), (awake != 0).any()
    least = jnp.where(awake != 0, losses, jnp.inf).min()
    most = jnp.where(awake != 0, losses, -jnp.inf).max()
    return jnp.where(anyone, least, 0), jnp.where(anyone, most, 0)


def awake_dot(weights: Array, losses: Array, awake: Array) -> Array:
    """w.l, which rounding cannot take outside the range of the awake experts' losses."""
    least, most = awake_range(losses, awake)
    base = jnp.where(least == jnp.inf, 0, least)
    dot = base + weighted_mean(weights, jnp.where(awake != 0, losses, base) - base)
    return jnp.where(dot > most, most, dot)


def above_least_awake(losses: Array, awake: Array) -> tuple[Array, Array]:
    """The least finite loss of the awake, and the losses less that, which no offset can blur."""
    least, _ = awake_range(losses, awake)
    least = jnp.where(jnp.isfinite(least), least, 0)
    return least, losses - least


def dot_score_among(weights: Array, losses: Array, awake: Array | None) -> Score:
    if awake is None:
        return dot_score(weights, losses)
    least, excess = above_least_awake(losses, awake)
    score = paid_score(awake_dot(weights, excess, awake), excess, awake)
    return score._replace(loss=least + score.loss)


class Squares(NamedTuple):
    """The inner state, and the sum of the squared spans: if experts sleep, one for each."""

    inner: Any
    own: Array
    lost: Lost


class DotScored(Reduction):
    """Charges a mix-loss learner the dot loss, which is at most eta s^2 / 8 more in a round whose
    losses span s. So the bound on R_k grows by that much for each of k's own rounds.
    """

    mix_rate = None
    game = SleepingGame()
    _LIFTS_TRACKING = True
    _IGNORES_SHIFTS = property(lambda self: self.learner._IGNORES_SHIFTS)

    def init(self, size: int, key: Array | None = None) -> Any:
        zeros = jnp.zeros(size if "awake" in self.reads else ())
        return Squares(self.learner.init(size, key), zeros, nothing_lost(own=zeros))

    def _tell(self, state: Any, own: Array, move: Move, losses: Array) -> Any:
        awake = awake_levels(move)
        least, most = awake_range(losses, awake)
        span = jnp.where(most == jnp.inf, jnp.inf, most - least)
        # A square that would underflow counts as the least number that does not.
        square = jnp.where(span > 0, jnp.maximum(span**2, jnp.finfo(span.dtype).tiny), span)
        state = add_to(state, own=product(awake, square) if own.ndim else square)
        return state._replace(inner=super()._tell(state, own, move, losses).inner)

    def lift_bound(self, squares: Array, bound: Bound) -> Bound:
        extra = product(jnp.asarray(self.learner.mix_rate), squares) / 8
        return bound.plus(extra)._assuming({Assumption.FINITE: jnp.isfinite(squares).all()})

    def admit(self, state: Any, count: int) -> Any:
        squares = jnp.pad(state.own, (0, count)) if state.own.ndim else state.own
        return grown(state, own=squares)._replace(inner=self.learner.admit(state.inner, count))


def dot_bound(learner: Learner, state: Any) -> Bound:
    """The same lemma from the widest span alone, for a learner that was not wrapped."""
    seen = getattr(state, "seen", None)
    if not game_of(learner)._pays_dot_or_mix or not (
        learner.mix_rate is None or type(seen) is Tally
    ):
        return NO_THEOREM
    if learner.mix_rate is None or seen is None:
        return learner.bound(state)
    gaps = product(product(learner.mix_rate, seen.widest_span), product(seen.t, seen.widest_span))
    return learner.bound(state).plus(gaps / 8)._assuming(seen.were_finite).replace(_extended=True)


def dot_scored(learner: Learner) -> Learner:
    return learner if learner.mix_rate is None else DotScored(learner)
