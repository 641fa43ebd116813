"""One learner against one adversary: how a round is played, and how the accounts are read."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound, Movement
from olearn_jax._core.context import EMPTY, Context, as_arrays, inputs, present
from olearn_jax._core.guards import has_nan
from olearn_jax._core.learner import Learner, size_of
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import Record, cast_floats, field
from olearn_jax._core.random import as_key, round_words, split_seed
from olearn_jax._core.score import Score, Sum
from olearn_jax.adversaries._base import Adversary

Round = tuple[Array, Context]


class Carry(NamedTuple):
    """All that passes from round to round."""

    state: Any
    memory: Any
    totals: Sum


class Standing(NamedTuple):
    loss: Array
    regret: Array
    expected_regret: Array
    expert_regret: Array | None
    bound: Bound


class Draws(Record):
    """An adversary that is prepared for one seed. It knows the learner only by `marks_sleepers`."""

    adversary: Adversary
    words: Array
    dtype: Any = field(static=True)
    marks_sleepers: bool = field(default=False, static=True)

    @classmethod
    def of(
        cls, adversary: Adversary, seed: Any, dtype: Any, marks_sleepers: bool = False
    ) -> "Draws":
        words, _ = split_seed(seed)
        # Index -1 is no round's, so what is drawn once is independent of the rounds.
        prepared = cast_floats(adversary, dtype).prepare(as_key(round_words(words, jnp.array(-1))))
        return cls(prepared, words, dtype, marks_sleepers)

    def at(self, t: Array) -> Round:
        drawn = self.adversary.draw(t, as_key(round_words(self.words, t)))
        outcome, context = drawn if isinstance(drawn, tuple) else (drawn, EMPTY)
        outcome, context = cast_floats((as_float(outcome), as_arrays(context)), self.dtype)
        if self.marks_sleepers and context.awake is None and inputs(context) is None:
            context = context.replace(awake=present(outcome))
        return outcome, context

    def block(self, first: Array | int, count: int) -> Round:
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

    def start(self, seed: Any, drawn: Round, size: int | None, memory: Any) -> Carry:
        """The carry before round 1. It reads only the shapes of `drawn`."""
        key = as_key(split_seed(seed)[1])
        state = cast_floats(self.learner.init(size or size_of(*drawn), key), self.dtype)
        # `update` goes first, because it has the checks that explain a wrong shape.
        jax.eval_shape(self.update, state, *drawn)
        return Carry(state, memory, Sum.zeros_like(jax.eval_shape(self.score, state, *drawn)))

    def score(self, state: Any, outcome: Array, context: Context) -> Score:
        return cast_floats(self.learner.score(state, outcome, context), self.dtype)

    def reveal(self, state: Any, memory: Any, drawn: Round) -> tuple[Array, Any]:
        """The round's outcome, and what the adversary then remembers."""
        outcome, context = drawn
        if self.reacting is not None:
            weights = self.learner.weights(state, context)
            outcome, memory = self.reacting.react(outcome, weights, context, memory)
        return cast_floats((as_float(outcome), memory), self.dtype)

    def update(self, state: Any, outcome: Array, context: Context) -> Any:
        return cast_floats(self.learner.update(state, outcome, context), self.dtype)

    def play(self, state: Any, memory: Any, drawn: Round) -> tuple[Any, Any, Score, Array]:
        """The state and the memory after a round, its score and its outcome."""
        outcome, memory = self.reveal(state, memory, drawn)
        score = self.score(state, outcome, drawn[1])
        return self.update(state, outcome, drawn[1]), memory, score, outcome

    def step(self, carry: Carry, drawn: Round) -> tuple[Carry, Array]:
        state, memory, score, outcome = self.play(carry.state, carry.memory, drawn)
        return Carry(state, memory, carry.totals.add(score)), outcome

    def standing(self, carry: Carry, movement: Movement | None = None) -> Standing:
        learner, (high, low) = self.learner, carry.totals
        regret, expert_regret = learner.regret(carry.totals)
        expected = regret
        if high.expected is not None:
            expected, _ = learner.regret(Sum(high.expected, low.expected))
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
        valid = jnp.asarray(bound.valid, bool) & ~jnp.isnan(value) & ~is_bad(carry)
        bound = bound.replace(value=value, valid=valid, per_expert=each)
        return Standing(high.loss + low.loss, regret, expected, expert_regret, bound)

    def report(
        self, carry: Carry, coming: Round | None, movement: Movement | None, names: tuple[str, ...]
    ) -> dict[str, Array]:
        """What a sweep keeps of a run at a stop. Moves are those of the round that is `coming`."""
        standing = self.standing(carry, movement)
        report = {
            "loss": standing.loss,
            "regret": standing.regret,
            "expected_regret": standing.expected_regret,
            "bound": standing.bound.value,
            "valid": standing.bound.valid,
            "in_expectation": jnp.array(standing.bound.in_expectation),
            "is_bad": is_bad(carry),
        }
        if "expert_regret" in names:
            if standing.expert_regret is None:
                raise ValueError(
                    f"{type(self.learner).__name__} has no experts, so no expert_regret"
                )
            report["expert_regret"] = standing.expert_regret
        moves = [name for name in names if name != "expert_regret"]
        return report | (self.observe(moves, carry, *coming, carry) if moves and coming else {})

    def observe(
        self, names: Iterable[str], before: Carry, outcome: Array, context: Context, after: Carry
    ) -> dict[str, Any]:
        """What `record=` asks to know about a round."""
        readers = {
            "actions": lambda: self.learner.predict(before.state, context),
            "weights": lambda: self.learner.weights(before.state, context),
            "outcomes": lambda: outcome,
            "losses": lambda: self.score(before.state, outcome, context).loss,
            "regret": lambda: self.standing(after).regret,
            "bound": lambda: self.standing(after).bound.value,
        }
        return {name: readers[name]() for name in names}


def begin(
    learner: Learner, adversary: Adversary, seed: Any, dtype: Any
) -> tuple[Draws, Match, Carry]:
    """All that a game needs, for a loop that draws its own rounds."""
    draws = Draws.of(adversary, seed, dtype, "awake" in learner.reads)
    match, drawn = Match.of(learner, draws, dtype), jax.eval_shape(draws.at, jnp.int32(0))
    return draws, match, match.start(seed, drawn, draws.adversary.size, draws.first_memory())


def is_bad(carry: Carry) -> Array:
    return has_nan(carry.state) | jnp.isnan(carry.totals.high.loss)
