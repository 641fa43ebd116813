"""One learner against one adversary: how a round is played, and how the accounts are read."""

import functools
from types import ModuleType
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import NO_THEOREM, Bound
from olearn_jax._core.module import (
    PyTree,
    Record,
    cast_floats,
    field,
    unchecked_replace,
    with_integers_of,
)
from olearn_jax._core.outcomes import as_outcome
from olearn_jax._core.random import Seed, as_key, split_seed
from olearn_jax._core.score import Block, Score, Sum
from olearn_jax._core.sums import in_precision
from olearn_jax._core.tracing import may_change
from olearn_jax._engine.checks import require_room_to_play
from olearn_jax._engine.draws import Drawn, Draws, checksum, has_state, marks_for
from olearn_jax._engine.hidden_losses import HiddenLosses, against_best_arm
from olearn_jax._engine.host_randomness import keyed_shapes
from olearn_jax._engine.point_bounds import at_point, follows_point, proof_in
from olearn_jax._engine.records import OWN, Records, Tally, arrays_of, by_leaf
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import has_nan
from olearn_jax._protocol.rounds import Round, play_round
from olearn_jax.adversaries._base import Adversary
from olearn_jax.against import Movement, Point, Rank
from olearn_jax.comparators import Solution
from olearn_jax.comparators._online import Online, Tracker

# A sweep adds a few rounds' scores to a `Block`, and empties that into the `Sum`.
Totals = TypeVar("Totals", Sum[Score], Block)


class Carry(NamedTuple, Generic[Totals]):
    """All that passes from round to round. `process` is for `Draws`, and may run a block ahead."""

    state: PyTree
    memory: PyTree
    totals: Totals
    process: PyTree = ()
    bad_round: Array | None = None  # The first that gave a NaN, if that is watched for.
    hidden: HiddenLosses | None = None
    # An online comparator's, for the regret and perhaps for the expected one.
    trackers: tuple[Tracker, ...] = ()
    tallies: dict[str, Tally] = {}  # noqa: RUF012


class Regrets(NamedTuple):
    """What depends on the comparator."""

    regret: Array
    expected_regret: Array
    expert_regret: Array | None
    bound: Bound
    solution: Solution | None


class Movements(NamedTuple):
    """How far a comparator has moved by each of some rounds or, if it is fixed, its best point."""

    rounds: Array | np.ndarray
    so_far: Movement | Point


def movement_by(t: Array | int, movement: Movements | None) -> Movement | Point | None:
    if movement is None:
        return None
    index = jnp.searchsorted(movement.rounds[:-1], t) if len(movement.rounds) > 1 else 0
    return jax.tree.map(lambda x: jnp.asarray(x)[index], movement.so_far)


class Match(Record):
    """A learner, and the prepared adversary if that reacts. The rounds are drawn elsewhere."""

    learner: Learner
    reacting: Adversary | None
    dtype: DTypeLike = field(static=True)

    @classmethod
    def of(cls, learner: Learner, draws: Draws | None, dtype: DTypeLike) -> "Match":
        if draws is not None and hasattr(learner, "match_against"):  # Those of `self_play`.
            return learner.match_against(draws.adversary, dtype)
        reacting = draws.adversary if draws is not None and draws.adversary.reacts else None
        return cls(cast_floats(learner, dtype), reacting, dtype)

    def start(self, seed: Seed, drawn: Drawn, size: int | None, records: Records) -> Carry:
        """The learner's side of the carry before round 1. It reads only the shapes of `drawn`."""
        key, size = as_key(split_seed(seed)[1]), size or self.learner.game.size_of(*drawn)
        if may_change(self.learner):
            keyed_shapes(lambda learner, key: [learner.init(size, key)], self.learner, key)
        state = in_precision(self.learner.init(size, key), self.dtype)
        require_room_to_play(self.learner, state, drawn)

        def alone(learner: Learner, *given: PyTree) -> tuple[Score, PyTree]:
            round, score, _ = Match(learner, None, self.dtype).play(0, *given)
            return score, round.next_state

        def scored(learner: Learner, state: PyTree, drawn: Drawn) -> Score:
            move = learner.move(state, drawn[1].replace(_truth=None))
            return cast_floats(learner.game.score(move, drawn[0]), self.dtype)

        if may_change(self.learner):
            score, _ = keyed_shapes(alone, self.learner, state, (), drawn)
        else:
            score = jax.eval_shape(scored, self.learner, state, drawn)
        totals, truth = Sum.zeros_like(score), drawn[1]._truth
        hidden = None if truth is None else HiddenLosses.start(truth, self.dtype)
        bad_round = jnp.int32(0) if records.finds_nan else None
        if trackers := self._trackers(records.rival, totals):
            require_room_to_play(records.rival, trackers, drawn)
        tallies = self._tallies(records, state, drawn)
        return Carry(state, (), totals, (), bad_round, hidden, trackers, tallies)

    def _tallies(self, records: Records, state: PyTree, drawn: Drawn) -> dict[str, Tally]:
        if not (metrics := dict(records.metrics)):
            return {}

        def terms(match: Match, *given: PyTree) -> dict[str, PyTree]:
            round = match.play(jnp.int32(0), *given)[0]
            return {name: arrays_of(name, x.function(round)) for name, x in metrics.items()}

        shapes = jax.eval_shape(terms, unchecked_replace(self, reacting=None), state, (), drawn)
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, self.dtype), shapes)
        return {name: Tally(x, Sum(zeros[name], zeros[name])) for name, x in metrics.items()}

    def _trackers(self, rival: Online | None, totals: Sum[Score]) -> tuple[Tracker, ...]:
        if rival is None:
            return ()
        learner, each = self.learner, self.learner.game.regret(totals)[1]
        is_advised = learner.game.is_partial and "advice" in learner.reads
        is_pooled = "member" in learner.game.comparator
        if each is None or (rival._NEEDS_WEIGHTS and (is_advised or is_pooled)):
            raise ValueError(
                f"{type(rival).__name__} needs a learner that plays weights on its experts, which "
                f"{type(learner).__name__} does not; on a convex set, use Moving or BestPoint"
            )
        return (rival._tracker(jnp.zeros_like(each)),) * (1 + (totals.high.expected is not None))

    def play(
        self, t: Array | int, state: PyTree, memory: PyTree, drawn: Drawn
    ) -> tuple[Round, Score, PyTree]:
        """A round, its score, and what the adversary then remembers."""
        outcome, context = drawn[0], drawn[1].replace(_truth=None)

        def reveal(move: Move) -> tuple[Array, PyTree]:
            if self.reacting is None:
                return outcome, memory
            chosen, kept = self.reacting.react(outcome, move.weights, context, memory)
            return cast_floats((as_outcome(chosen), with_integers_of(memory, kept)), self.dtype)

        round, score, memory = play_round(self.learner, t, state, context, reveal)
        score = against_best_arm(self.learner.game, score, round.outcome, drawn[1]._truth)
        after, score = cast_floats((round.next_state, score), self.dtype)
        return round.replace(next_state=after, loss=score.loss), score, memory

    def step(
        self, t: Array | int, carry: Carry[Totals], drawn: Drawn, skips_matrices: bool = False
    ) -> tuple[Carry[Totals], Round]:
        round, score, memory = self.play(t, carry.state, carry.memory, drawn)
        totals = carry.totals.add(score)
        after = carry._replace(state=round.next_state, memory=memory, totals=totals)
        if carry.hidden is not None and (truth := drawn[1]._truth) is not None:
            after = after._replace(hidden=carry.hidden.after(self.learner.game, round, truth))
        if carry.trackers:
            after = after._replace(trackers=self._tracked(carry.trackers, round, score))
        if carry.tallies:
            after = after._replace(tallies={k: x.after(k, round) for k, x in carry.tallies.items()})
        if carry.bad_round is None:
            return after, round
        leaves = jax.tree.leaves(after.state)
        watched = [x for x in leaves if not (skips_matrices and is_large_matrix(x))]
        is_first = (carry.bad_round == 0) & is_bad(after._replace(state=watched))
        return after._replace(bad_round=jnp.where(is_first, t + 1, carry.bad_round)), round

    def _tracked(self, trackers: tuple, round: Round, score: Score) -> tuple[Tracker, ...]:
        game = self.learner.game
        played = round.action if game.outcomes == "losses" else round.weights
        sides = zip(trackers, (score, score.expected), (played, round.weights), strict=False)
        return tuple(
            tracker.after(round.t, game.regret(Sum(own, Sum.zeros_like(own).high))[1], weights)
            for tracker, own, weights in sides
        )

    def regrets(
        self, carry: Carry[Sum[Score]], movement: Movement | Point | None = None
    ) -> Regrets:
        game, (high, low), solution = self.learner.game, carry.totals, None
        regret, expert_regret = expected, expected_each = game.regret(carry.totals)
        if high.expected is not None:
            expected, expected_each = game.regret(Sum(high.expected, low.expected))
        loss, bound = total_loss(carry.totals), self._bound(carry, movement)
        if carry.trackers and expert_regret is not None and expected_each is not None:
            regret, point = carry.trackers[0].best(expert_regret)
            expected, _ = carry.trackers[-1].best(expected_each)
            solution = Solution(loss - regret, point, jnp.zeros_like(loss))
        value, each = jnp.asarray(bound.value, self.dtype), None
        if value.ndim:
            raise ValueError(f"a bound's value must be one number, not of shape {value.shape}")
        if expert_regret is not None and movement is None and not carry.trackers:
            each = jnp.broadcast_to(bound.each, expert_regret.shape).astype(self.dtype)
        tightest = jnp.asarray(bound.tightest, self.dtype)
        bound = bound.provided({Assumption.NO_NAN: ~jnp.isnan(value) & ~is_bad(carry)})
        bound = bound.replace(
            value=value,
            per_expert=each,
            _tighter=tightest,
            _failed=bound._failures.astype(jnp.int32),
        )
        return Regrets(regret, expected, expert_regret, bound, solution)

    def _bound(self, carry: Carry, movement: Movement | Point | None) -> Bound:
        learner, state = self.learner, carry.state
        if carry.trackers:
            # The worst interval or swap is chosen after the draws, so no bound on a mean covers it.
            rival = carry.trackers[0].rival
            is_covered = isinstance(rival, Rank) or not learner.game.samples
            bound = learner.bound_against(state, rival) if is_covered else NO_THEOREM
        elif isinstance(movement, Movement):
            bound = learner.bound_against(state, movement)
        else:
            bound = learner.bound(state)
        if not isinstance(bound, Bound):
            raise TypeError(f"{type(learner).__name__}'s bound must be returned as ol.Bound(value)")
        if not carry.trackers and not isinstance(movement, Movement):
            # No point has more regret than the game's best, so the bound there covers them all.
            for point in (learner.game.best_point(carry.totals), *(movement or ())):
                if point is not None and follows_point(learner, point.size):
                    bound = at_point(learner, state, point, bound)
        if carry.hidden is None:
            return bound
        return carry.hidden.judged(learner, state, bound, movement is None and not carry.trackers)

    def report(
        self,
        t: Array | int,
        carry: Carry,
        coming: Drawn,
        movement: Movements | None,
        records: Records,
    ) -> dict[str, Array]:
        """What a sweep keeps of a run after t rounds. It records the round that is `coming`."""
        regrets = self.regrets(carry, movement_by(t, movement))
        report: dict[str, PyTree] = {
            "loss": total_loss(carry.totals),
            "regret": regrets.regret,
            "expected_regret": regrets.expected_regret,
            "bound": regrets.bound.value,
            "tightest_bound": regrets.bound.tightest,
            "failures": regrets.bound._failed,
            "magnitude": magnitude_of(carry.totals),
            "loss_rounding": loss_rounding(carry.totals),
            "valid": regrets.bound.valid,
            "in_expectation": jnp.array(regrets.bound.in_expectation),
            "is_bad": is_bad(carry),
        }
        if (hidden := carry.hidden) is not None:
            is_own = movement is None and not carry.trackers
            report |= hidden.report(self.learner, regrets.bound, regrets.expert_regret, is_own)
        if self.learner.game.is_surrogate and self.reacting is None:
            point = self.learner.game.best_point(carry.totals)
            if point is not None and follows_point(self.learner, point.size):
                report |= proof_in(self.learner, carry.state, point)
        report |= {"bad_round": carry.bad_round} if records.finds_nan else {}
        report |= {"checksum": checksum(carry.process)} if has_state(carry.process) else {}
        round = functools.cache(lambda: self.play(t, carry.state, carry.memory, coming)[0])
        return report | by_leaf(records.read(round, lambda: regrets, OWN) | metrics_in(carry, t))


def begin(
    learner: Learner, adversary: Adversary, seed: Seed, dtype: DTypeLike, records: Records
) -> tuple[Draws, Match, Carry]:
    """All that a game needs, for a loop that draws its own rounds."""
    draws = Draws.of(adversary, seed, dtype, marks_for(learner, adversary))
    match, drawn = Match.of(learner, draws, dtype), jax.eval_shape(draws.first_round)
    carry = match.start(seed, drawn, draws.adversary.size, records)
    return draws, match, carry._replace(memory=draws.first_memory(), process=draws.first_process())


def metrics_in(carry: Carry, t: Array | int) -> dict[str, PyTree]:
    """After t rounds, by their names in a sweep's report."""
    return {OWN + name: tally.value(t) for name, tally in carry.tallies.items()}


def magnitude_of(totals: Sum[Score], xp: ModuleType = jnp) -> Array:
    """The size of the totals behind a regret, by which its rounding error is judged.

    The learner's term holds no offset and no distant expert. A game without one subtracts its loss.
    """
    charge = xp.max(abs(xp.asarray(totals.high.charge)))
    size = xp.where(charge == 0, abs(xp.asarray(totals.high.loss)), charge)
    return xp.where(size < xp.inf, size, 0)


def total_loss(totals: Sum[Score]) -> Array:
    return totals.high.loss + totals.low.loss


def loss_rounding(totals: Sum[Score], xp: ModuleType = jnp) -> Array:
    """What the total loss lost when it was rounded to one float."""
    high, low = xp.asarray(totals.high.loss), xp.asarray(totals.low.loss)
    return low - ((high + low) - high)


def is_large_matrix(leaf: Array) -> bool:
    return jnp.ndim(leaf) > 1 and leaf.size > 256 and jnp.issubdtype(leaf.dtype, jnp.floating)


def is_bad(carry: Carry) -> Array:
    return has_nan(carry.state) | jnp.isnan(carry.totals[0].loss)
