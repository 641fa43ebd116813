"""A learner under attack: the compiled steps that a search over tables of losses needs."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.module import PyTree, Record, field
from olearn_jax._core.tracing import compiled
from olearn_jax._engine.match import Carry, Match, begin, is_bad, total_loss
from olearn_jax._engine.point_bounds import at_point, follows_point
from olearn_jax._engine.records import Records
from olearn_jax._engine.scans import Loop, Scan
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Table
from olearn_jax.sets import Simplex
from olearn_jax.sets._geometry import unit

# How far regret must pass a bound for that to be more than rounding.
TOLERANCE = 1e-9
_COPIES = 32
# How far from the first point a bound that depends on the comparator is tried.
_DISTANCES = np.r_[0, 2.0 ** np.arange(-6, 24)]
Values = TypeVar("Values", Array, np.ndarray)


class RunSoFar(NamedTuple):
    """What a claimed bound may depend on.

    Attributes:
        rounds: T, as a float.
        experts: K, or the dimension.
        best_loss: L*, the total loss of the best expert or point.
        state: The learner's state.
        point: On a convex set, the comparator u. A claim is tried at many.
    """

    rounds: Array
    experts: int
    best_loss: Array
    state: PyTree
    point: Array | None = None

    @property
    def dimension(self) -> int:
        return self.experts


class Position(NamedTuple):
    carry: Carry
    totals: Array
    rounds: Array


class Evaluation(NamedTuple, Generic[Values]):
    """JAX arrays on the device, and NumPy arrays once fetched."""

    objective: Values
    regret: Values
    bound: Values
    point: Values | None = None


class Attack(Record):
    """The objective of a position is its regret or, in an audit, the ratio of that to a bound."""

    learner: Learner
    experts: int = field(static=True)
    by_ratio: bool = field(default=False, static=True)
    anytime: bool = field(default=False, static=True)
    claim: Callable[[RunSoFar], ArrayLike] | None = field(default=None, static=True)

    @property
    def _match(self) -> Match:
        return Match.of(self.learner, None, jnp.result_type(float))

    def _start(self) -> Position:
        zeros = jnp.zeros(self.experts)

        def first(seed: Array) -> Carry:
            return begin(self.learner, Table(zeros[None]), seed, zeros.dtype, Records())[2]

        seeds = jnp.arange(self.copies, dtype=jnp.uint32)
        carry = self._each(first)(seeds if self.copies > 1 else seeds[0])
        return Position(carry, zeros, jnp.zeros(()))

    def _step(self, before: Position, losses: Array) -> tuple[Position, Evaluation]:
        def step(carry: Carry) -> Carry:
            context = EMPTY if carry.hidden is None else Context(_truth=carry.hidden.truth)
            return self._match.step(before.rounds.astype(int), carry, (losses, context))[0]

        after = Position(self._each(step)(before.carry), before.totals + losses, before.rounds + 1)
        if self.is_on_points:
            evaluation = self._read_points(after)
        elif self.copies > 1:
            evaluation = self._read_copies(after)
        else:
            evaluation = self._read(after, after.totals.min())
        # A NaN is the worst that can happen, and replaying the table then reports it.
        objective = jnp.where(self._each(is_bad)(after.carry).any(), jnp.inf, evaluation.objective)
        return after, evaluation._replace(objective=objective)

    @property
    def copies(self) -> int:
        """A bandit's play depends on its draws, so a position has a run for each of some seeds."""
        return _COPIES if self.learner.game.is_partial else 1

    @property
    def is_on_points(self) -> bool:
        return self.learner.feedback == "gradient"

    def _each(self, function: Callable) -> Callable:
        return function if self.copies == 1 else jax.vmap(function)

    def _weights(self, position: Position) -> Array:
        weights = self._each(self.learner.weights)(position.carry.state)
        return weights if self.copies == 1 else weights.mean(0)

    def claimed(
        self, rounds: Array, best_loss: Array, state: PyTree, point: Array | None = None
    ) -> Array:
        run = RunSoFar(rounds, self.experts, best_loss, state, point)
        return jnp.asarray(self.claim(run), best_loss.dtype).reshape(())  # type: ignore[misc]

    def _read_copies(self, position: Position) -> Evaluation:
        """The mean regret or, against a bound that is likely, the quantile that it is about."""
        found = jax.vmap(self._match.regrets)(position.carry)
        regret, own = found.expected_regret.mean(), found.bound
        bound = jnp.where(own.valid, own.value, jnp.inf).mean()
        if self.claim is not None:
            bound = jax.vmap(self.claimed, (None, None, 0))(
                position.rounds, position.totals.min(), position.carry.state
            ).mean()
        elif self.by_ratio and own.delta is not None:
            regret = bound + jnp.quantile(found.regret - own.value, 1 - jnp.max(own.delta))
        return Evaluation(_ratio(regret, bound) if self.by_ratio else regret, regret, bound)

    def _read(self, position: Position, best_loss: Array) -> Evaluation:
        found = self._match.regrets(position.carry)
        regrets, own = found.expected_regret[None], found.bound
        bounds = jnp.where(own.valid, own.value, jnp.inf)[None]
        if self.claim is not None:
            bounds = self.claimed(position.rounds, best_loss, position.carry.state)[None]
        elif self.by_ratio and not own.in_expectation and found.expert_regret is not None:
            regrets = jnp.append(regrets, found.expert_regret)
            bounds = jnp.append(bounds, jnp.where(own.valid, own.each, jnp.inf))
        objectives = _ratio(regrets, bounds) if self.by_ratio else regrets
        return Evaluation(*(x[objectives.argmax()] for x in (objectives, regrets, bounds)))

    def _read_points(self, position: Position) -> Evaluation:
        """Against the best point or, in an audit, the one at which the bound is nearest to failing.

        On an unbounded set there is no best point, but the worst at each distance lies downhill.
        """
        (carry, total, rounds), learner = position, self.learner
        domain = learner.game.domain or Simplex()
        if not self.by_ratio or (best := learner.game.best_point(carry.totals)) is None:
            return self._read(position, -domain.support(-total))
        start, own = domain.first_point(total), learner.bound(carry.state)
        points = jnp.where(jnp.isfinite(best).all(), best, start)[None]
        if (follows := follows_point(learner, self.experts)) or self.claim is not None:
            downhill = start - _DISTANCES.astype(total.dtype)[:, None] * unit(total)
            points = jnp.concatenate([points, jax.vmap(domain.project)(downhill)])

        def bound_at(point: Array) -> Array:
            if self.claim is not None:
                return self.claimed(rounds, -domain.support(-total), carry.state, point)
            # A bound for the whole domain may be inf, which has no slope.
            bound = (
                at_point(learner, carry.state, point, lax.stop_gradient(own)) if follows else own
            )
            return jnp.where(bound.valid, bound.value, jnp.inf)

        regrets = total_loss(carry.totals) - (points * total).sum(1)
        ratios = _ratio(regrets, bounds := jax.vmap(bound_at)(points))
        return Evaluation(*(x[ratios.argmax()] for x in (ratios, regrets, bounds, points)))

    @compiled
    def start(self) -> tuple[Position, Array]:
        """The position before round 1, and the learner's weights in it."""
        position = self._start()
        return position, self._weights(position)

    @compiled
    def branch(self, positions: Position, moves: Array) -> tuple[Position, Array, Array]:
        """Play each position's own moves. Returns the positions, their weights and objectives.

        It is one round, so moving the states into the kernel's lanes would cost more than the play.
        """
        after, evaluation = jax.vmap(jax.vmap(self._step, (None, 0)))(positions, moves)
        weights = jax.vmap(jax.vmap(self._weights))(after)
        return jax.tree.map(lambda x: lax.collapse(x, 0, 2), (after, weights, evaluation.objective))

    def replaying(self, tables: np.ndarray) -> Callable[[np.ndarray], Evaluation[np.ndarray]]:
        """Gives the evaluation after each round of each table, for tables like these."""
        scan = Scan(_REPLAY, self, own := np.zeros(len(tables), np.int32), tables)
        return lambda tables: jax.tree.map(np.asarray, scan(self, own, tables, len(tables[0]))[1])

    def _objective(self, table: Array) -> Array:
        objectives = lax.scan(self._step, self._start(), table)[1].objective
        return objectives.max() if self.anytime else objectives[-1]

    @compiled
    def _slopes(self, tables: Array) -> Array:
        return jax.vmap(jax.grad(self._objective))(tables)

    def slopes_at(self, tables: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.asarray(self._slopes(tables), float), posinf=0, neginf=0)


_REPLAY = Loop(
    lambda given: given[0]._start(),
    lambda given, position, losses, t: given[0]._step(position, losses),
    lambda *_: (),
)


def _ratio(regret: Array, bound: Array) -> Array:
    """Above 1 only if the regret passes the bound. A claim that is NaN gives 0."""
    is_positive = (bound > TOLERANCE) & (bound < jnp.inf)
    broken = jnp.where(regret > bound + TOLERANCE, jnp.inf, 0)
    return jnp.where(is_positive, regret / jnp.where(is_positive, bound, 1), broken)
