"""Choosing among learners, or among the settings of one, as the rounds go by."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.module import select
from olearn_jax._learners.reductions.base import INSIDE_IMPORTANCE_WEIGHTED, Nested, Reduction
from olearn_jax._learners.reductions.members import ExpertMembers, ForecastMembers, stacked
from olearn_jax._protocol import Bound, Context, Game, Learner, Move
from olearn_jax._protocol.refusals import refuse_bandit


class Pooled(NamedTuple):
    """A pool's own state."""

    members: tuple
    """For each run of neighbours that differ only in their numbers, their states, stacked."""
    proof: Array | None
    """For a chooser that is told the losses' offset, what that has blurred of their differences."""


class Pool(Reduction):
    """Runs several learners side by side, as the experts of one more learner, the chooser.

    With p the chooser's weights and w_i those of member i, the pool's weights are sum_i p_i w_i.

    Members that take losses need a chooser that does. It is told their dot losses, and with C_i
    its bound against member i and B_ik that member's against expert k, R_k <= min_i C_i + B_ik.
    A built-in member or chooser that pays the mix loss adds eta T S^2 / 8, for losses that span S.
    One of your own gets a bound inside `Rescaled`. There is no bound if the members let experts
    sleep; put `Specialists` around the pool.

    Members that hold a loss, such as `GradientTrick` and `Convex`, need a chooser that holds it
    too. Their actions are its advice, and `regret` and `bound` are its own: against the members.

    Args:
        learners: The members. Neighbours that differ only in their numbers run as one batch.
        chooser: The learner that weighs them.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Pool([ol.Hedge(eta) for eta in (0.01, 0.1, 1)], ol.AdaHedge())
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 3.4, bound 25.7

    References:
        - Cesa-Bianchi and Lugosi (2006). Prediction, Learning, and Games.
          <https://doi.org/10.1017/CBO9780511546921>
    """

    learners: Sequence[Learner]
    chooser: Learner

    learner: ClassVar = property(lambda self: self.chooser)  # type: ignore[misc]  # No field.
    mix_rate = None
    sums_to_one = True
    ignores_shifts = property(
        lambda self: all(x.ignores_shifts for x in (*self.learners, self.chooser))
    )

    def check(self) -> None:
        everyone = (*self.learners, self.chooser) if isinstance(self.learners, tuple) else ()
        if not everyone or not all(isinstance(learner, Learner) for learner in everyone):
            raise TypeError("Pool takes a list of one or more learners, and a learner to choose")
        for learner in everyone:
            refuse_bandit(learner, "Pool", INSIDE_IMPORTANCE_WEIGHTED)
            if learner.game.params is not None:
                raise TypeError("Pool combines forecasts, and cannot hold a model with params=")
        kinds = {"outcome" if x.game.samples else x.feedback for x in everyone}
        if "gradient" in kinds:
            raise TypeError("wrap each of Pool's learners, and its chooser, in ol.GradientTrick")
        if kinds != {self.chooser.feedback}:
            raise TypeError(
                "Pool's learners and its chooser must all take losses, or all hold a loss, "
                "as ol.GradientTrick and ol.Convex do; put Randomised around the pool"
            )
        if len({"awake" in learner.reads for learner in self.learners}) > 1:
            raise TypeError("either all of Pool's learners let experts sleep, or none does")

    def init_own(self, size: int, key: Array | None) -> Pooled:
        blurred = jnp.zeros(()) if self._members.keeps_offsets else None
        return Pooled(self._members.init(size, key), blurred)

    def init(self, size: int, key: Array | None = None) -> Nested:
        count = len(self.learners)
        last_key = None if key is None else jax.random.fold_in(key, count)
        return Nested(self.inner_learner().init(count, last_key), self.init_own(size, key))

    def propose(self, state: Nested, context: Context) -> Move:
        members, known = self._members, self.inner_context(context)
        moves = members.each(lambda member, own: member.move(own, known), state.own.members)
        chosen = members.chooser.move(state.inner, members.advice(moves, context))
        weights = weighted_mean(chosen.weights, stacked(move.weights for move in moves))
        logs = members.log_weights(chosen, moves)
        return Move(state, context, weights, weights, chosen, own=moves, exact_log_weights=logs)

    def act(self, move: Move) -> Move:
        return self._members.act(move)

    def tell(self, state: Nested, move: Move, outcome: Array, /) -> Nested:
        members, (states, blurred) = self._members, state.own
        states = members.each(
            lambda x, own, made: x.learn_from(own, made, outcome), states, move.own
        )
        told, blur = members.outcome(move, outcome)
        chooser = members.chooser.learn_from(state.inner, move.inner, told)
        chooser = select(members.anyone(move.context), chooser, state.inner)
        return Nested(chooser, Pooled(states, None if blur is None else blurred + blur))

    def bound(self, state: Nested) -> Bound:
        return self._members.bound(state)

    def admit(self, state: Nested, count: int) -> Nested:
        members = self._members.each(lambda x, own: x.admit(own, count), state.own.members)
        return Nested(state.inner, state.own._replace(members=members))

    @property
    def _members(self) -> ExpertMembers | ForecastMembers:
        kind = ExpertMembers if self.chooser.feedback == "losses" else ForecastMembers
        return kind(self)

    @property
    def reads(self) -> tuple[str, ...]:
        first, *rest = self.learners
        return tuple(name for name in first.reads if all(name in x.reads for x in rest))

    @property
    def assumes_unit_losses(self) -> bool:
        return any(learner.assumes_unit_losses for learner in (*self.learners, self.chooser))

    @property
    def takes_late_outcomes(self) -> bool:
        return all(learner.takes_late_outcomes for learner in (*self.learners, self.chooser))

    @property
    def game(self) -> Game:
        return self._members.game
