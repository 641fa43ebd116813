"""The dot loss among the awake experts, and the reduction from the mix loss to it."""

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import Bound
from olearn_jax._core.logspace import product, weighted_mean
from olearn_jax._core.score import Score, dot_score, paid_score
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner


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


def dot_score_among(weights: Array, losses: Array, awake: Array | None) -> Score:
    if awake is None:
        return dot_score(weights, losses)
    return paid_score(awake_dot(weights, losses, awake), losses, awake)


class DotScored(Reduction):
    """Charges a mix-loss learner the dot loss, which is at most eta s^2 / 8 more in a round whose
    losses span s. So the bound on R_k grows by that much for each of k's own rounds.
    """

    mix_rate = None
    game = SleepingGame()
    _LIFTS_TRACKING = True

    def init_own(self, size: int, key: Array | None) -> Array:
        return jnp.zeros(size if "awake" in self.reads else ())

    def translate(self, squares: Array, move: Move, losses: Array, /) -> tuple[Array, Array]:
        awake = awake_levels(move)
        least, most = awake_range(losses, awake)
        span = jnp.where(most == jnp.inf, jnp.inf, most - least)
        return losses, squares + (product(awake, span**2) if squares.ndim else span**2)

    def lift_bound(self, squares: Array, bound: Bound) -> Bound:
        extra = product(jnp.asarray(self.learner.mix_rate), squares) / 8
        return bound.plus(extra).provided(jnp.isfinite(squares).all())

    def admit(self, state: Nested, count: int) -> Nested:
        squares = jnp.pad(state.own, (0, count)) if state.own.ndim else state.own
        return super().admit(state, count)._replace(own=squares)


def dot_scored(learner: Learner) -> Learner:
    return learner if learner.mix_rate is None else DotScored(learner)
