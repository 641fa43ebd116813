"""A learner under attack: the compiled steps that a search over tables of losses needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.context import EMPTY
from olearn_jax._core.learner import Learner
from olearn_jax._core.module import Record, field
from olearn_jax._core.tracing import compiled
from olearn_jax._engine.match import Carry, Match, begin, is_bad
from olearn_jax.adversaries import Table

# How far regret must pass a bound for that to be more than rounding.
TOLERANCE = 1e-9


class RunSoFar(NamedTuple):
    """What a claimed bound may depend on.

    Attributes:
        rounds: T, as a float.
        experts: K.
        best_loss: L*, the best expert's total loss.
        state: The learner's state.
    """

    rounds: Array
    experts: int
    best_loss: Array
    state: Any


class Position(NamedTuple):
    carry: Carry
    totals: Array
    rounds: Array


class Reading(NamedTuple):
    """JAX arrays on the device, and NumPy arrays once fetched."""

    merit: Any
    regret: Any
    bound: Any


class Attack(Record):
    """The merit of a position is its regret or, in an audit, the ratio of that to a bound."""

    learner: Learner
    experts: int = field(static=True)
    by_ratio: bool = field(default=False, static=True)
    anytime: bool = field(default=False, static=True)
    claim: Callable[[RunSoFar], Any] | None = field(default=None, static=True)

    @property
    def _match(self) -> Match:
        return Match.of(self.learner, None, jnp.result_type(float))

    def _start(self) -> Position:
        zeros = jnp.zeros(self.experts)
        _, _, carry = begin(self.learner, Table(zeros[None]), jnp.uint32(0), zeros.dtype)
        return Position(carry, zeros, jnp.zeros(()))

    def _step(self, before: Position, losses: Array) -> tuple[Position, Reading]:
        carry, _ = self._match.step(before.carry, (losses, EMPTY))
        after = Position(carry, before.totals + losses, before.rounds + 1)
        reading = self._read(after)
        # A NaN is the worst that can happen, and replaying the table then reports it.
        return after, reading._replace(merit=jnp.where(is_bad(carry), jnp.inf, reading.merit))

    def _read(self, position: Position) -> Reading:
        standing = self._match.standing(position.carry)
        regrets, own = standing.expected_regret[None], standing.bound
        bounds = jnp.where(own.valid, own.value, jnp.inf)[None]
        if self.claim is not None:
            run = RunSoFar(position.rounds, self.experts, position.totals.min(), position.carry[0])
            bounds = jnp.asarray(self.claim(run), regrets.dtype).reshape(1)
        elif self.by_ratio and not own.in_expectation:
            regrets = jnp.append(regrets, standing.expert_regret)  # type: ignore[arg-type]
            bounds = jnp.append(bounds, jnp.where(own.valid, own.per_expert, jnp.inf))
        merits = _ratio(regrets, bounds) if self.by_ratio else regrets
        return Reading(*(x[merits.argmax()] for x in (merits, regrets, bounds)))

    @compiled
    def start(self) -> tuple[Position, Array]:
        """The position before round 1, and the learner's weights in it."""
        position = self._start()
        return position, self.learner.weights(position.carry.state)

    @compiled
    def branch(self, positions: Position, moves: Array) -> tuple[Position, Array, Array]:
        """Play each position's own moves. Returns the positions, their weights and merits."""
        after, reading = jax.vmap(jax.vmap(self._step, (None, 0)))(positions, moves)
        weights = jax.vmap(jax.vmap(self.learner.weights))(after.carry.state)
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (after, weights, reading.merit))

    def _readings(self, table: Array) -> Reading:
        return lax.scan(self._step, self._start(), table)[1]

    def _merit(self, table: Array) -> Array:
        merits = self._readings(table).merit
        return merits.max() if self.anytime else merits[-1]

    @compiled
    def replay(self, tables: Array) -> Reading:
        """The reading after each round of each table."""
        return jax.vmap(self._readings)(tables)

    @compiled
    def slopes(self, tables: Array) -> Array:
        return jax.vmap(jax.grad(self._merit))(tables)


def _ratio(regret: Array, bound: Array) -> Array:
    """Above 1 only if the regret passes the bound. A claim that is NaN has no merit to offer."""
    is_positive = (bound > TOLERANCE) & (bound < jnp.inf)
    broken = jnp.where(regret > bound + TOLERANCE, jnp.inf, 0)
    return jnp.where(is_positive, regret / jnp.where(is_positive, bound, 1), broken)
