"""One learner against one adversary: how a round is played, and how the accounts are read."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound, Movement
from olearn_jax._core.context import EMPTY, Context, as_arrays, size_of, with_sleepers
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import Record, cast_floats, field
from olearn_jax._core.random import as_key, round_key_data, split_seed
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.sums import in_precision
from olearn_jax._engine.records import Records
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.guards import has_nan
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import Round, game_of, play_round
from olearn_jax.adversaries._base import Adversary

Drawn = tuple[Array, Context]


class Carry(NamedTuple):
    """All that passes from round to round."""

    state: Any
    memory: Any
    totals: Sum


class Summary(NamedTuple):
    loss: Array
    regret: Array
    expected_regret: Array
    expert_regret: Array | None
    bound: Bound


class Draws(Record):
    """An adversary that is prepared for one seed. It knows the learner only by `marks_sleepers`."""

    adversary: Adversary
    key_data: Array
    dtype: Any = field(static=True)
    marks_sleepers: bool = field(default=False, static=True)

    @classmethod
    def of(
        cls, adversary: Adversary, seed: Any, dtype: Any, marks_sleepers: bool = False
    ) -> "Draws":
        key_data, _ = split_seed(seed)
        # Index -1 is no round's, so what is drawn once is independent of the rounds.
        prepared = cast_floats(adversary, dtype).prepare(
            as_key(round_key_data(key_data, jnp.array(-1)))
        )
        return cls(prepared, key_data, dtype, marks_sleepers)

    def at(self, t: Array) -> Drawn:
        drawn = self.adversary.draw(t, as_key(round_key_data(self.key_data, t)))
        outcome, context = drawn if isinstance(drawn, tuple) else (drawn, EMPTY)
        outcome, context = cast_floats((as_float(outcome), as_arrays(context)), self.dtype)
        return outcome, with_sleepers(context, outcome) if self.marks_sleepers else context

    def block(self, first: Array | int, count: int) -> Drawn:
        return jax.vmap(self.at)(first + jnp.arange(count, dtype=jnp.int32))

    def first_memory(self) -> Any:
        return cast_floats(self.adversary.first_memory(), self.dtype)


class Match(Record):
    """A learner, and the prepared adversary if that reacts. The rounds are drawn elsewhere."""

    learner: Learner
    reacting: Adversary | None
    dtype: Any = field(static=True)

    @classmethod
    def of(cls, learner: Learner, draws: Draws | None, dtype: Any) -> "Match":
        reacting = draws.adversary if draws is not None and draws.adversary.reacts else None
        return cls(cast_floats(learner, dtype), reacting, dtype)

    def start(self, seed: Any, drawn: Drawn, size: int | None, memory: Any) -> Carry:
        """The carry before round 1. It reads only the shapes of `drawn`."""
        key = as_key(split_seed(seed)[1])
        state = in_precision(self.learner.init(size or size_of(*drawn), key), self.dtype)
        alone = self.replace(reacting=None)
        score = jax.eval_shape(lambda *given: alone.play(0, *given)[1], state, (), drawn)
        return Carry(state, memory, Sum.zeros_like(score))

    def play(self, t: Any, state: Any, memory: Any, drawn: Drawn) -> tuple[Round, Score, Any]:
        """A round, its score, and what the adversary then remembers."""
        outcome, context = drawn

        def reveal(move: Move) -> tuple[Array, Any]:
            if self.reacting is None:
                return outcome, memory
            chosen, kept = self.reacting.react(outcome, move.weights, context, memory)
            return cast_floats((as_float(chosen), kept), self.dtype)

        round, score, memory = play_round(self.learner, t, state, context, reveal)
        after, score = cast_floats((round.next_state, score), self.dtype)
        return round.replace(next_state=after, loss=score.loss), score, memory

    def step(self, t: Any, carry: Carry, drawn: Drawn) -> tuple[Carry, Round]:
        round, score, memory = self.play(t, carry.state, carry.memory, drawn)
        return Carry(round.next_state, memory, carry.totals.add(score)), round

    def summary(self, carry: Carry, movement: Movement | None = None) -> Summary:
        learner, (high, low) = self.learner, carry.totals
        game = game_of(learner)
        regret, expert_regret = game.regret(carry.totals)
        expected = regret
        if high.expected is not None:
            expected, _ = game.regret(Sum(high.expected, low.expected))
        state = carry.state
        bound = (
            learner.bound(state) if movement is None else learner.tracking_bound(state, movement)
        )
        if not isinstance(bound, Bound):
            raise TypeError(f"{type(learner).__name__}'s bound must be returned as ol.Bound(value)")
        value, each = jnp.asarray(bound.value, self.dtype), None
        if value.ndim:
            raise ValueError(f"a bound's value must be one number, not of shape {value.shape}")
        if expert_regret is not None and movement is None:
            each = value if bound.per_expert is None else bound.per_expert
            each = jnp.broadcast_to(each, expert_regret.shape).astype(self.dtype)
        tightest = jnp.asarray(bound.tightest, self.dtype)
        bound = bound._assuming({Assumption.NO_NAN: ~jnp.isnan(value) & ~is_bad(carry)})
        bound = bound.replace(
            value=value,
            per_expert=each,
            _tighter=tightest,
            _extended=None,
            _failed=bound._failures.astype(jnp.int32),
        )
        return Summary(high.loss + low.loss, regret, expected, expert_regret, bound)

    def report(
        self, carry: Carry, coming: Any, movement: Movement | None, names: tuple[str, ...]
    ) -> dict[str, Array]:
        """What a sweep keeps of a run. Moves are those of the round that is `coming`."""
        summary = self.summary(carry, movement)
        report = {
            "loss": summary.loss,
            "regret": summary.regret,
            "expected_regret": summary.expected_regret,
            "bound": summary.bound.value,
            "tightest_bound": summary.bound.tightest,
            "failures": summary.bound._failed,
            "magnitude": magnitude_of(carry.totals),
            "loss_rounding": loss_rounding(carry.totals),
            "valid": summary.bound.valid,
            "in_expectation": jnp.array(summary.bound.in_expectation),
            "is_bad": is_bad(carry),
        }
        # Only the move is read from that round, so the adversary need not react to it.
        alone = self.replace(reacting=None)
        round = functools.cache(lambda: alone.play(0, carry.state, (), coming)[0])
        return report | Records(names).read(round, lambda: summary)


def begin(
    learner: Learner, adversary: Adversary, seed: Any, dtype: Any
) -> tuple[Draws, Match, Carry]:
    """All that a game needs, for a loop that draws its own rounds."""
    draws = Draws.of(adversary, seed, dtype, "awake" in learner.reads)
    match, drawn = Match.of(learner, draws, dtype), jax.eval_shape(draws.at, jnp.int32(0))
    return draws, match, match.start(seed, drawn, draws.adversary.size, draws.first_memory())


def magnitude_of(totals: Sum, xp: Any = jnp) -> Any:
    """The size of the totals behind a regret, by which its rounding error is judged.

    The learner's term holds no offset and no distant expert. A game without one subtracts its loss.
    """
    charge = xp.max(abs(xp.asarray(totals.high.charge)))
    size = xp.where(charge == 0, abs(xp.asarray(totals.high.loss)), charge)
    return xp.where(size < xp.inf, size, 0)


def loss_rounding(totals: Sum) -> Any:
    """What the total loss lost when it was rounded to one float."""
    high, low = totals.high.loss, totals.low.loss
    return low - ((high + low) - high)


def is_bad(carry: Carry) -> Array:
    return has_nan(carry.state) | jnp.isnan(carry.totals.high.loss)
