"""Several learners in a game, which a sweep plays as one learner against one adversary."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound
from olearn_jax._core.context import EMPTY
from olearn_jax._core.module import PyTree, cast_floats, field
from olearn_jax._core.random import Seed
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.stakes import Stakes
from olearn_jax._engine import game_bounds
from olearn_jax._engine.draws import Drawn
from olearn_jax._engine.joint_round import first_states, play_jointly, require_player
from olearn_jax._engine.match import Carry, Match, Movements, Regrets, is_bad, metrics_in
from olearn_jax._engine.records import OWN, Records, by_leaf
from olearn_jax._protocol.games import Game
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import Round
from olearn_jax.payoffs import Payoffs

# Round t has the weight t to this power in the average play.
POWERS = {"uniform": 0, "linear": 1, "quadratic": 2}


class JointGame(Game):
    comparator = "best action"


class Players(Learner):
    """The learners of `self_play`, and how they take turns. A single learner plays every part."""

    players: tuple[Learner, ...]
    alternate: bool = field(static=True)
    average: str = field(static=True)

    game = JointGame(why_no_comparator="in a game, regret is against each player's best action")

    def check(self) -> None:
        if self.average not in POWERS:
            raise ValueError(f"unknown average {self.average!r}; choose from {', '.join(POWERS)}")
        for player in self.players:
            require_player(player)

    def match_against(self, payoffs: Payoffs, dtype: DTypeLike) -> "JointMatch":
        """`Match.of` calls this, with the payoffs of one seed."""
        stakes = cast_floats(payoffs._stakes(), dtype)
        each = self.players * (len(stakes.actions) // len(self.players))
        given = cast_floats(each, dtype), stakes, self.alternate, POWERS[self.average]
        return JointMatch(self, None, dtype, *given)


class JointState(NamedTuple):
    players: tuple[PyTree, ...]
    last: tuple[Array, ...]
    """The strategies of the last round."""
    constant_bound: Array


class Account(NamedTuple):
    """A player's side of a round, or the sum of those. A regret has an entry for each action.

    Attributes:
        loss: Above its least in the game.
        expected: If it samples, the regret that is expected over its own draw.
        weighted: Its regret in the play that is averaged, if that is not `regret`.
        strategy: Its part in that play, times the round's weight.
    """

    loss: Array
    regret: Array
    expected: Array | None
    weighted: Array | None
    strategy: Array


class JointMatch(Match):
    """The `rivals` of its scores are the round's weight and the players' accounts."""

    players: tuple[Learner, ...]
    stakes: Stakes
    alternate: bool = field(static=True)
    power: int = field(static=True)

    def start(self, seed: Seed, drawn: Drawn, size: int | None, records: Records) -> Carry:
        states = first_states(self.players, self.stakes, seed)
        blanks = tuple(jnp.zeros(count, self.dtype) for count in self.stakes.actions)
        constant = jnp.full((), jnp.inf, self.dtype)
        if not self.alternate and not self.power:
            constant = game_bounds.constant_bound(self.players, states, self.stakes)
        totals = Sum.zeros_like(jax.eval_shape(self._score, 0, *[blanks] * 4))
        state = JointState(states, blanks, constant)
        bad_round = jnp.int32(0) if records.finds_nan else None
        return Carry(state, (), totals, (), bad_round, tallies=self._tallies(records, state, drawn))

    def play(
        self, t: Array | int, state: JointState, memory: PyTree, drawn: Drawn
    ) -> tuple[Round, Score, PyTree]:
        joint = play_jointly(self.players, state.players, self.stakes, self.alternate)
        weights, actions = zip(*((x.weights, x.action) for x in joint.moves), strict=True)
        last, averaged = zip(*((x.weights, x.action) for x in joint.faced), strict=True)
        score = self._score(t, weights, actions, joint.losses, averaged)
        after = state._replace(players=joint.next_states, last=last)
        outcomes = tuple(map(jnp.add, self.stakes.least, joint.losses))
        paid = jnp.stack(self.stakes.least) + jnp.stack([x.loss for x in score.rivals[1]])
        return Round(t, state, EMPTY, weights, actions, outcomes, paid, after), score, memory

    def _score(
        self,
        t: Array | int,
        weights: Sequence[Array],
        actions: Sequence[Array],
        losses: Sequence[Array],
        averaged: Sequence[Array],
    ) -> Score:
        weight, accounts = jnp.asarray(t + 1, self.dtype) ** self.power, []
        for index, (player, own) in enumerate(zip(self.players, losses, strict=True)):
            loss = (actions[index] * own).sum()
            expected = _regret(weights[index], own) if player.game.samples else None
            weighted = weight * (loss - own) if self.power else None
            if self.alternate:
                weighted = weight * _regret(averaged[index], self.stakes.losses(index, averaged))
            accounts.append(Account(loss, loss - own, expected, weighted, weight * averaged[index]))
        total = functools.reduce(jnp.add, [x.loss for x in accounts])
        return Score(total, total, (weight, tuple(accounts)))

    def report(
        self,
        t: Array | int,
        carry: Carry,
        coming: Drawn,
        movement: Movements | None,
        records: Records,
    ) -> dict[str, Array]:
        """As that of one learner, with a first axis of players, and with the gaps."""
        stakes, state, (mass, accounts) = self.stakes, carry.state, carry.totals.value.rivals
        rounds, mass, has_nan = jnp.asarray(t, self.dtype), jnp.maximum(mass, 1), is_bad(carry)
        bounds = [self._bound_of(n, x, has_nan) for n, x in enumerate(state.players)]
        rows = [self._row(n, rounds, *x) for n, x in enumerate(zip(accounts, bounds, strict=True))]
        report = {name: jnp.stack([row[name] for row in rows]) for name in rows[0]}
        if all(x.delta is None for x in bounds):
            del report["bound_delta"]

        averaged = [x.regret if x.weighted is None else x.weighted for x in accounts]
        last = [_regret(x, stakes.losses(n, state.last)) for n, x in enumerate(state.last)]
        gap_bound = self._gap_bound(bounds, state.constant_bound) * (rounds**self.power / mass)
        report |= {
            "gap": self._gap(averaged) / mass,
            "last_gap": self._gap(last),
            "gap_bound": gap_bound,
            "gap_valid": (gap_bound < jnp.inf) & ~has_nan,
            "average": _padded([x.strategy / mass for x in accounts]),
            "is_bad": has_nan,
        }
        report |= {"bad_round": carry.bad_round} if carry.bad_round is not None else {}
        each = _padded([x.regret for x in accounts])
        regrets = Regrets(report["regret"], report["expected_regret"], each, bounds[0], None)
        round = functools.cache(lambda: self.play(t, state, (), coming)[0])
        found = records.read(round, lambda: regrets, OWN) | metrics_in(carry, t)
        found |= {k: _padded(found[k]) for k in records.names if isinstance(found[k], tuple)}
        return report | by_leaf(found)

    def _bound_of(self, index: int, state: PyTree, has_nan: Array) -> Bound:
        given = self.players[index], state, self.stakes, index, self.alternate
        bound = game_bounds.regret_bound(*given)
        return bound.provided({Assumption.NO_NAN: ~jnp.isnan(bound.value) & ~has_nan})

    def _row(self, index: int, rounds: Array, account: Account, bound: Bound) -> dict[str, Array]:
        """One player's part of a report."""
        expected = account.regret if account.expected is None else account.expected
        numbers = {
            "loss": rounds * self.stakes.least[index] + account.loss,
            "regret": account.regret.max(),
            "expected_regret": expected.max(),
            "bound": bound.value,
            "tightest_bound": bound.tightest,
            "bound_delta": jnp.nan if bound.delta is None else bound.delta,
            "magnitude": rounds * self.stakes.span[index],
        }
        return {name: jnp.asarray(x, self.dtype) for name, x in numbers.items()} | {
            "valid": jnp.asarray(bound.valid),
            "failures": bound._failures.astype(jnp.int32),
            "in_expectation": jnp.array(bound.in_expectation),
            # The others react, so the mean of the largest regret is not the largest mean.
            "covers_regret": jnp.array(not bound.in_expectation),
        }

    def _gap(self, regrets: Sequence[Array]) -> Array:
        """The duality gap is the sum of the regrets, and the coarse correlated gap the largest."""
        combine = jnp.add if self.stakes.is_zero_sum else jnp.maximum
        return functools.reduce(combine, [jnp.max(x) for x in regrets])

    def _gap_bound(self, bounds: Sequence[Bound], constant: Array) -> Array:
        """In units of the last round's share of the average. It is inf if no theorem applies."""
        is_covered = game_bounds.covers_gap(
            self.players, self.stakes, self.alternate, self.power > 0
        )
        if not is_covered or any(x.kind != "sure" for x in bounds):
            return constant
        values = [jnp.where(x.valid, x.value, jnp.inf).astype(self.dtype) for x in bounds]
        return jnp.minimum(self._gap(values), constant)


def _regret(strategy: Array, losses: Array) -> Array:
    return (strategy * losses).sum() - losses


def _padded(rows: Sequence[Array]) -> Array:
    """A row for each player, with NaN for the actions that it lacks."""
    most = max(map(len, rows))
    return jnp.stack([jnp.pad(x, (0, most - len(x)), constant_values=jnp.nan) for x in rows])
