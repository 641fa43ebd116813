"""Choosing among learners, or among the settings of one, as the rounds go by."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context, present
from olearn_jax._core.logspace import log_sum_exp, may_underflow, safe_log, weighted_mean
from olearn_jax._core.module import PyTree, field, select
from olearn_jax._learners.reductions.base import (
    INSIDE_IMPORTANCE_WEIGHTED,
    InnerGame,
    Nested,
    Reduction,
)
from olearn_jax._learners.reductions.dot_loss import (
    SleepingGame,
    above_least_awake,
    awake_dot,
    awake_levels,
    awake_range,
    dot_bound,
)
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Game, Learner, Move, Score, theorem
from olearn_jax._protocol.refusals import refuse_bandit

_ROUNDING_STEPS = 16
_MOST_ROUNDING = 0.01  # As a share of the bound.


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
    def _members(self) -> "ExpertMembers | ForecastMembers":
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


class Members:
    """Runs a pool's members. Neighbours that differ only in their numbers are one batch."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self.learners, self.chooser = pool, pool.learners, pool.inner_learner()
        self.sleep = "awake" in pool.reads

    def _batches(self) -> list[list[Learner]]:
        def form(learner: Learner) -> tuple:
            leaves, structure = jax.tree.flatten(learner)
            return structure, [jnp.shape(leaf) for leaf in leaves]

        return [list(batch) for _, batch in itertools.groupby(self.learners, form)]

    def each(self, function: Callable, *arguments: Iterable) -> tuple:
        """function(member, ...), whose arguments and result have an entry for each batch."""
        return tuple(
            jax.vmap(function, axis_size=len(batch))(
                jax.tree.map(lambda *x: jnp.stack(x), *batch), *given
            )
            for batch, *given in zip(self._batches(), *arguments, strict=True)
        )

    def init(self, size: int, key: Array | None) -> tuple:
        def start(learner: Learner, index: Array) -> PyTree:
            return learner.init(size, None if key is None else jax.random.fold_in(key, index))

        ends = [0, *itertools.accumulate(map(len, self._batches()))]
        return self.each(start, itertools.starmap(jnp.arange, itertools.pairwise(ends)))


class ExpertMembers(Members):
    """The pool plays the mean of the members' weights. The chooser is told their dot losses."""

    game = SleepingGame()

    def advice(self, moves: tuple[Move, ...], context: Context) -> Context:
        return EMPTY

    def log_weights(self, chosen: Move, moves: tuple[Move, ...]) -> Array:
        def normalised(logs: Array) -> Array:
            return logs - jnp.maximum(log_sum_exp(logs), jnp.finfo(logs.dtype).min)

        each = jax.vmap(normalised)(stacked(move.log_weights for move in moves))
        return jax.vmap(log_sum_exp, 1)(normalised(chosen.log_weights)[:, None] + each)

    def act(self, move: Move) -> Move:
        return move

    def outcome(self, move: Move, losses: Array) -> tuple[Array, Array | None]:
        """The members' losses and, if they keep the round's offset, how much that blurs them."""
        weights, awake = stacked(each.weights for each in move.own), awake_levels(move)
        least, excess = above_least_awake(losses, awake)
        paid = jax.vmap(awake_dot, (0, None, None))(weights, excess, awake)
        widest = jnp.nan_to_num(awake_range(excess, awake)[1], posinf=0)
        paid = _tied(paid, jnp.maximum(abs(paid[0]), widest))
        if not self.keeps_offsets:
            return paid, None
        told = jnp.minimum(least + paid, awake_range(losses, awake)[1])
        errors = jax.lax.stop_gradient(jnp.where(told < jnp.inf, told - least - paid, 0))
        return told, errors.max() - errors.min()

    @property
    def keeps_offsets(self) -> bool:
        return not self.chooser.ignores_shifts

    def anyone(self, context: Context) -> Array:
        return jnp.array(True) if context.awake is None else context.awake.any()

    def bound(self, state: Nested) -> Bound:
        if self.sleep:
            return NO_THEOREM

        def limits(learner: Learner, own: PyTree) -> Array:
            bound = dot_bound(learner, own)
            no_regret = jnp.zeros_like(jax.eval_shape(lambda: learner.weights(own)))
            return jnp.where(bound.valid, bound.each, jnp.inf) + no_regret

        chosen = dot_bound(self.chooser, state.inner)
        of_members = self.each(limits, state.own.members)
        each = (jnp.reshape(chosen.each, (-1, 1)) + stacked(of_members)).min(0)
        holds = {Assumption.ANY_MEMBER: (each < jnp.inf).any()}
        if state.own.proof is not None:
            holds[Assumption.PRECISION] = ~(state.own.proof > _MOST_ROUNDING * each.max())
        return theorem(each, holds).along_with(chosen)


class ForecastMembers(Members):
    """The members' forecasts are the chooser's advice, and the pool plays what the chooser does."""

    keeps_offsets = False

    def advice(self, moves: tuple[Move, ...], context: Context) -> Context:
        forecasts = jnp.where(self.anyone(context), stacked(move.action for move in moves), 0)
        advice = _tied(forecasts, abs(forecasts[0]))
        exact = [move.log_action for move in moves]
        if all(x is None for x in exact):
            return Context(advice=advice)
        pairs = zip(exact, moves, strict=True)
        logs = stacked(safe_log(move.action) if x is None else x for x, move in pairs)
        is_needed = may_underflow(advice) & self.anyone(context)
        return Context(advice=advice, log_advice=jnp.where(is_needed, logs, safe_log(advice)))

    def log_weights(self, chosen: Move, moves: tuple[Move, ...]) -> None:
        return None

    def act(self, move: Move) -> Move:
        action = jnp.where(self.anyone(move.context), move.inner.action, jnp.nan)
        return move.replace(action=action, log_action=move.inner.log_action)

    def outcome(self, move: Move, outcome: Array) -> tuple[Array, None]:
        return outcome, None

    def anyone(self, context: Context) -> Array:
        if not self.sleep or context.advice is None:
            return jnp.array(True)
        return (present(context.advice) * (1 if context.awake is None else context.awake)).any()

    def bound(self, state: Nested) -> Bound:
        return self.chooser.bound(state.inner)

    @property
    def game(self) -> Game:
        game = self.learners[0].game
        return ChoosersGame.like(game, covers_points=False, is_surrogate=True, reduction=self.pool)


class ChoosersGame(InnerGame):
    """The chooser's game, in which the experts are the members."""

    reduction: Pool = field(kw_only=True)

    def score(self, move: Move, outcome: Array, /) -> Score:
        anyone = self.reduction._members.anyone(move.context)
        action = jnp.where(anyone, move.action, move.inner.action)
        chosen = move.inner.replace(action=action, log_action=move.log_action)
        return jax.tree.map(lambda x: jnp.where(anyone, x, 0), self.inner.score(chosen, outcome))

    @property
    def comparator(self) -> str:
        name = self.inner.comparator
        return name.replace("expert", "member").replace("mixture", "mixture of members")


def stacked(batches: Iterable[Array]) -> Array:
    """A row for each member."""
    return jnp.concatenate(list(batches))


def _tied(rows: Array, size: Array) -> Array:
    """Rows that differ only by rounding, made equal: a scale-free chooser would act on noise."""
    first = jax.lax.stop_gradient(rows[0])
    noise = jax.lax.stop_gradient(rows - first)
    is_tie = (abs(noise) <= _ROUNDING_STEPS * jnp.finfo(rows.dtype).eps * size).all()
    return rows - jnp.where(is_tie & jnp.isfinite(first).all(), noise, 0)
