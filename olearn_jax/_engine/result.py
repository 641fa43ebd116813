"""What one game returns, and the steps that make it, on either engine."""

import functools
import pickle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound
from olearn_jax._core.module import PyTree, Record, cast_floats, field, unchecked_replace
from olearn_jax._core.parameters import Parameters
from olearn_jax._core.printing import shown
from olearn_jax._core.random import Seed
from olearn_jax._core.score import Score, Sum
from olearn_jax._engine.draws import Drawn, has_state
from olearn_jax._engine.match import Carry, Match, Movements, Regrets, movement_by, total_loss
from olearn_jax._engine.measure import cannot_be_had
from olearn_jax._engine.records import Records, Tally
from olearn_jax._engine.saving import from_named_leaves, named_leaves
from olearn_jax._protocol.learner import Learner
from olearn_jax.comparators import Solution

WITHOUT_ROUNDS = cannot_be_had(
    "it is solved on the host from the whole sequence, which a result lacks after start=, jit, "
    "vmap or jax.tree.map; play the game in one plain call of ol.run, or use ol.sweep"
)


class _Rest(NamedTuple):
    """What else a game needs to go on."""

    seed: Seed
    carry: Carry[Sum[Score]]  # Without `state` and `bad_round`, which the result itself holds.
    learner: Learner | None
    is_unchanged: Array


class Result(Record):
    """The result of one game. It is a pytree, so it can pass through `jit` and `vmap`.

    Under `GradientTrick` the true regret needs the whole sequence, and is solved when it is first
    read. Where it cannot be had, reading it raises a `ValueError` that says why. That is so in a
    copy that `jit`, `vmap` or `jax.tree.map` has made, unless a comparator was given.

    Attributes:
        loss: The learner's total loss.
        surrogate_regret: The regret that is summed during the game, which the learner's theorem is
            about. Under `GradientTrick` it is that of the losses' tangents, or of quadratics for a
            learner that assumes curvature. For other learners it is their true regret.
        pseudo_regret: The sum of the gaps in mean loss between what was played and the best arm.
            It is None unless the means are known, as they are for `adversaries.Arms`.
        comparator: The name of what `regret` is measured against.
        state: The learner's state after the last round.
        rounds: The number of rounds, those of earlier results included.
        history: For each name in `record`, an array or a pytree of them, with a row for each round
            of this call.
        bad_round: The first round, counted from 1, that gave a NaN, or 0 if none did. Only a
            traced run returns with one; otherwise it raises.
    """

    loss: Array
    surrogate_regret: Array
    comparator: str = field(static=True)
    state: PyTree
    rounds: Array
    history: dict[str, PyTree]
    bad_round: Array
    _regrets: Regrets
    _rest: _Rest
    pseudo_regret: Array | None = None
    _columns: tuple | None = field(default=None, static=True)
    _params: Parameters | None = None
    # For these `_regrets` has only the surrogate. `_deferred`, which is no field, solves them.
    _unsolved: tuple[str, ...] = field(default=(), static=True)

    @property
    def regret(self) -> Array:
        """The learner's total loss minus the comparator's. It can be negative."""
        return self._read("regret")

    @property
    def expected_regret(self) -> Array:
        """For a learner that samples, the regret with each round's loss averaged over its draw.

        For any other, it is the same as `regret`.
        """
        return self._read("expected_regret")

    @property
    def expert_regret(self) -> Array | None:
        """The regret against each expert, over the rounds in which it was awake.

        It is None for a learner on a convex set.
        """
        return self._read("expert_regret")

    @property
    def solution(self) -> Solution | None:
        """The comparator's `Solution`, with its best point and its loss, or None if it has none.

        For a model, the point has the structure of its parameters.
        """
        best = self._read("solution")
        return best.replace(point=self._params.at(best.point)) if best and self._params else best

    @property
    def bound(self) -> Bound:
        """The learner's guarantee for this run."""
        try:  # Whether the losses had the curvature that a learner assumes shows in hindsight.
            return self._read("bound")
        except ValueError:
            return self._regrets.bound

    def _read(self, name: str) -> Any:
        if name not in self._unsolved:
            return getattr(self._regrets, name)
        if (deferred := vars(self).get("_deferred")) is None:
            raise ValueError(WITHOUT_ROUNDS)
        return deferred.read(name)

    def _bare(self) -> "Result":
        """For `start=`. No program should depend on an earlier history or comparator."""
        regrets = self._regrets._replace(solution=None)
        return self.replace(history={}, _regrets=regrets, _unsolved=(), _params=None)

    def __getstate__(self) -> dict[str, object]:
        """The learner only tells whether a game goes on unchanged, and may hold a lambda."""
        try:
            pickle.dumps(self._rest.learner)
        except (pickle.PicklingError, AttributeError, TypeError):
            return vars(self) | {"_rest": self._rest._replace(learner=None)}
        return vars(self)

    def __copy__(self) -> "Result":
        return unchecked_replace(self)

    def __deepcopy__(self, memo: dict) -> "Result":
        return unchecked_replace(self, history=dict(self.history))

    def __repr__(self) -> str:
        parts: dict[str, object] = {"loss": self.loss}
        try:
            parts |= {"regret": self.regret, "comparator": self.comparator}
            parts |= {"expected_regret": self.expected_regret} if self.bound.in_expectation else {}
        except ValueError:
            parts["surrogate_regret"] = self.surrogate_regret
        parts |= {"pseudo_regret": self.pseudo_regret, "rounds": self.rounds, "bound": self.bound}
        return shown("Result", parts | {"history": list(self.history) or None})


class Progress(NamedTuple):
    carry: Carry[Sum[Score]]
    done: Array


def resumed(fresh: Carry, start: Result | None) -> Progress:
    if start is None:
        return Progress(fresh, jnp.int32(0))
    rest, process = start._rest.carry, resumed_process(fresh.process, start)
    hidden = None if fresh.hidden is None else fresh.hidden.continued(rest.hidden)
    if fresh.trackers and len({*map(jax.tree.structure, (fresh.trackers, rest.trackers))}) > 1:
        raise ValueError("start= was not played with this comparator, which must see every round")
    trackers = rest.trackers if fresh.trackers else ()
    carry = Carry(start.state, rest.memory, rest.totals, process, start.bad_round, hidden, trackers)
    ours, theirs = map(named_leaves, (fresh, carry._replace(tallies=_tallies(fresh, rest))))
    # Only float32 keeps what rounding has lost, and a game may go on in the other precision.
    shapes = [
        {k: jnp.shape(x) for k, x in each.items() if ".lost[" not in k} for each in (ours, theirs)
    ]
    if shapes[0] != shapes[1]:
        raise ValueError("start= comes from another kind of learner, or another number of experts")
    carry = from_named_leaves(fresh, {k: theirs.get(k, x) for k, x in ours.items()}, "start=")
    return Progress(carry, start.rounds)


def _tallies(fresh: Carry, earlier: Carry) -> dict[str, Tally]:
    for name in fresh.tallies.keys() - earlier.tallies.keys():
        raise ValueError(f"start= did not record the metric {name!r}, which must see every round")
    return {name: earlier.tallies[name] for name in fresh.tallies}


def resumed_process(fresh: PyTree, start: Result | None) -> PyTree:
    if start is None or not has_state(fresh):
        return fresh
    if jax.tree.map(jnp.shape, fresh) != jax.tree.map(jnp.shape, start._rest.carry.process):
        raise ValueError(
            "start= was played against another adversary, so this Process has no state"
        )
    return start._rest.carry.process


def advance(
    match: Match, records: Records, movement: Movements | None, progress: Progress, drawn: Drawn
) -> tuple[Progress, dict[str, Array]]:
    """Play a round, and return what `records` asks to know about it."""
    after, round = match.step(progress.done, progress.carry, drawn, records.skips_matrices)
    done = progress.done + 1
    regrets = functools.cache(lambda: match.regrets(after, movement_by(done, movement)))
    found = records.read(lambda: round, regrets)
    found |= {name: tally.value(done) for name, tally in after.tallies.items()}
    if records.reports:
        found |= match.report(done, after._replace(process=()), drawn, movement, Records())
    return Progress(after, done), found


def concluded(
    learner: Learner,
    progress: Progress,
    seed: Seed,
    start: Result | None,
    movement: Movements | None,
    dtype: DTypeLike,
) -> Result:
    """The result, without its history."""
    match = Match.of(learner, None, dtype)
    (carry, done), is_unchanged = progress, _is_unchanged(match.learner, start)
    regrets = match.regrets(carry, movement_by(done, movement))
    bound = regrets.bound.provided({Assumption.SAME_SETTINGS: is_unchanged})
    # Without their functions, which could not be pickled.
    tallies = {name: unchecked_replace(x, metric=None) for name, x in carry.tallies.items()}
    rest = carry._replace(state=(), bad_round=None, tallies=tallies)
    return Result(
        loss=total_loss(carry.totals),
        surrogate_regret=regrets.regret,
        pseudo_regret=None if carry.hidden is None else carry.hidden.pseudo_regret,
        _regrets=regrets._replace(bound=bound),
        comparator=match.learner.game.comparator,
        state=carry.state,
        rounds=done,
        history={},
        bad_round=jnp.asarray(carry.bad_round),
        _rest=_Rest(seed, rest, match.learner, is_unchanged),
    )


def _is_unchanged(learner: Learner, start: Result | None) -> Array:
    if start is None:
        return jnp.array(True)
    (now, kind), (then, earlier_kind) = map(jax.tree.flatten, (learner, start._rest.learner))
    if [kind] != [earlier_kind]:
        return jnp.array(False)
    # A float32 game may go on in float64, and has kept its settings only as it rounded them.
    triples = zip(then, now, cast_floats(now, jnp.float32), strict=True)
    are_kept = [
        jnp.array_equal(x, new) | jnp.array_equal(x, rounded) for x, new, rounded in triples
    ]
    return jnp.array([start._rest.is_unchanged, *are_kept]).all()
