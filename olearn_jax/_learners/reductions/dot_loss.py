"""The dot loss among the awake experts, and the reduction from the mix loss to it."""

from typing import Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import product, weighted_mean
from olearn_jax._core.proofs import OnlyProof
from olearn_jax._core.score import Score, Sum, dot_score, paid_score
from olearn_jax._learners.reductions.base import IF_INNER_DOES, Nested, Reduction
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Game, Learner, Move, PyTree
from olearn_jax._protocol.inheritance import states


class SleepingGame(Game):
    """The dot loss, with the regret against each expert counted in the rounds that it is awake."""

    pays_dot_or_mix = True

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


class DotScored(Reduction):
    """Charges a mix-loss learner the dot loss, which is at most eta s^2 / 8 more in a round whose
    losses span s. So the bound on R_k grows by that much for each of k's own rounds.
    """

    mix_rate = None
    game = SleepingGame()
    lifts_every_bound = True
    ignores_shifts = IF_INNER_DOES

    def init_own(self, size: int, key: Array | None) -> OnlyProof[Sum]:
        """The sum of the squared spans: if experts sleep, one for each."""
        return OnlyProof(Sum.zeros_like(jnp.zeros(size if "awake" in self.reads else ())))

    def translate(
        self, own: OnlyProof[Sum], move: Move, losses: Array, /
    ) -> tuple[Array, OnlyProof[Sum]]:
        awake = awake_levels(move)
        least, most = awake_range(losses, awake)
        span = jnp.where(most == jnp.inf, jnp.inf, most - least)
        # A square that would underflow counts as the least number that does not.
        square = jnp.where(span > 0, jnp.maximum(span**2, jnp.finfo(span.dtype).tiny), span)
        term = product(awake, square) if own.proof.high.ndim else square
        return losses, OnlyProof(own.proof.add(term))

    def lift_bound(self, own: OnlyProof[Sum], bound: Bound) -> Bound:
        extra = product(jnp.asarray(self.learner.mix_rate), squares := own.proof.value) / 8
        return bound.plus(extra).provided({Assumption.FINITE: jnp.isfinite(squares).all()})

    def admit(self, state: Nested, count: int) -> Nested:
        own = jax.tree.map(lambda x: jnp.pad(x, (0, count)) if x.ndim else x, state.own)
        return Nested(self.learner.admit(state.inner, count), own)


class HasDotBound(Protocol):
    """A mix-loss learner with a theorem for the dot loss too."""

    def dot_bound(self, state: PyTree) -> Bound: ...


def dot_bound(learner: Learner, state: PyTree) -> Bound:
    """The guarantee under the dot loss, of a learner that was not wrapped."""
    if not learner.game.pays_dot_or_mix:
        return NO_THEOREM
    if learner.mix_rate is None:
        return learner.bound(state)
    if not states(learner, "dot_bound"):
        return NO_THEOREM
    return cast(HasDotBound, learner).dot_bound(state)


def dot_scored(learner: Learner) -> Learner:
    return learner if learner.mix_rate is None else DotScored(learner)


class UnderDotLoss(Reduction):
    """A reduction whose proof needs the inner learner's bound under the dot loss."""

    mix_rate = None

    def inner_learner(self, own: object = None) -> Learner:
        return dot_scored(self.learner)
