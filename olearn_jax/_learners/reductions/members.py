"""The two kinds of `Pool`: of learners that take losses, and of learners that forecast."""

import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, theorem
from olearn_jax._core.context import EMPTY, Context, present
from olearn_jax._core.logspace import log_sum_exp, may_underflow, safe_log
from olearn_jax._learners.reductions.base import InnerGame, Nested
from olearn_jax._learners.reductions.dot_loss import (
    SleepingGame,
    above_least_awake,
    awake_dot,
    awake_levels,
    awake_range,
    dot_bound,
)
from olearn_jax._protocol import Assumption, Game, Learner, Move, PyTree, Score, field

if TYPE_CHECKING:
    from olearn_jax._learners.reductions.pool import Pool

_ROUNDING_STEPS = 16
_MOST_ROUNDING = 0.01  # As a share of the bound.


class Members:
    """Runs a pool's members. Neighbours that differ only in their numbers are one batch."""

    def __init__(self, pool: "Pool") -> None:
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

    reduction: "Pool" = field(kw_only=True)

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
