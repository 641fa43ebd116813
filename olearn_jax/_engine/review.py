"""One finished game in hindsight: its regret against a comparator, or under the real loss."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from olearn_jax._core.context import EMPTY
from olearn_jax._core.module import cast_floats
from olearn_jax._core.random import Seed
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import holds_users_code, is_tracing
from olearn_jax._engine import comparing, devices, loops, solving
from olearn_jax._engine.draws import checksum
from olearn_jax._engine.match import Movements, is_large_matrix
from olearn_jax._engine.measure import MEMBERS, Measure
from olearn_jax._engine.records import Records
from olearn_jax._engine.result import Regrets, Result
from olearn_jax._engine.result_checks import as_report
from olearn_jax._engine.sequences import Sequence, require_concrete, sequences_of
from olearn_jax._engine.xla_loops import Inputs
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary
from olearn_jax.against import Point
from olearn_jax.comparators import Comparator, Solution
from olearn_jax.comparators._hindsight import specialists_losses


class Setup(NamedTuple):
    """All that one game is played from."""

    learner: Learner
    adversary: Adversary
    seed: Seed
    rounds: int
    dtype: DTypeLike
    movements: Movements | None = None

    def play(self, records: Records, start: Result | None = None) -> Result:
        """A search of large matrices for NaN takes up to 40% of a round. In the library's learners
        a NaN stays there or spreads, so only a game that has met one is played again to date it.
        """
        if is_tracing() or holds_users_code(self.learner):
            return self._play(records, start)
        played = self._play(records.replace(skips_matrices=True), start)
        matrices = filter(is_large_matrix, jax.tree.leaves(played.state))
        if any(played.bad_round or np.isnan(x).any() for x in matrices):
            return self._play(records, start)
        return played

    def _play(self, records: Records, start: Result | None) -> Result:
        start = start and start._bare()
        given = Inputs(*self[:3], start, self.movements, records.replace(finds_nan=True))
        with devices.placed(lambda: devices.numbers_drawn(self.adversary, self.dtype), given):
            return loops.play(given, self.rounds, self.dtype)


class Review:
    """Each part is worked out when it is first needed. `played` has the online regrets."""

    def __init__(self, setup: Setup, measure: Measure, played: Result) -> None:
        self.setup, self.measure, self.played = setup, measure, played

    def regrets(
        self, comparator: Comparator | None, curves: bool = False
    ) -> tuple[Regrets, dict[str, Array]]:
        """The regrets against the comparator, or else the online one, and if asked their curves."""
        measure, played, learner = self.measure, self.played, self.setup.learner
        if comparator is None:
            values, point = measure.online._along(self.regrets_by_round)  # type: ignore[union-attr]
            regret, values = (jnp.asarray(x, self.setup.dtype) for x in (values[-1], values))
            solution = Solution(played.loss - regret, point, jnp.zeros_like(regret))
            found: dict = {"regret": regret, "expected_regret": regret, "solution": solution}
            return played._regrets._replace(**found), {"regret": values}
        game, sequence = measure.solved_game(learner), self.solved_sequence
        regrets = comparing.compared(played, learner, measure, comparator, sequence)
        if not curves:
            return regrets, {}
        solved, best = comparing.every_prefix(comparator, game, sequence, self.setup.dtype)
        history = {"regret": comparing.regret_history(solved, played.history)}
        if "bound" in played.history:
            history["bound"] = self._bounds_at(comparing.points_for_bound(learner, measure, best))
        return regrets, history

    def _bounds_at(self, points: np.ndarray | None) -> Array:
        """Each round's bound needs that round's state, so the game is played again."""
        if points is None:
            return self.played.history["bound"]
        ends = np.arange(len(points), dtype=np.int32) + 1
        rivals = jnp.asarray(points, self.setup.dtype)
        setup = self.setup._replace(movements=Movements(ends, Point(rivals)))
        return setup.play(Records(names=("bound",))).history["bound"]

    def expert_regret(self) -> Array:
        losses, awake = self._experts_losses
        if awake is not None:
            return jnp.asarray(self.regrets_by_round.sum(0), self.setup.dtype)
        total = comparing.total_loss(as_report(self.played))
        return jnp.asarray(comparing.excess(total, losses.sum(0)), self.setup.dtype)

    @functools.cached_property
    def regrets_by_round(self) -> np.ndarray:
        """Against each expert, under the real loss. A sleeper's is 0."""
        losses, awake = self._experts_losses
        regrets = comparing.excess(self._kept("losses").astype(float)[:, None], losses)
        return regrets if awake is None else awake * np.where(awake == 0, 0, regrets)

    @property
    def solved_sequence(self) -> Sequence:
        return self._experts_sequence if self.measure.is_default else self._sequence

    @functools.cached_property
    def _experts_losses(self) -> tuple[np.ndarray, np.ndarray | None]:
        game, sequence = self.measure.experts_game(self.setup.learner), self._experts_sequence
        return specialists_losses(solving.sized(game, sequence), *sequence[:2])

    @property
    def _experts_sequence(self) -> Sequence:
        if not self.measure.is_pooled:
            return self._sequence
        return Sequence(self._sequence.outcomes, EMPTY.replace(advice=self._kept(MEMBERS)))

    @functools.cached_property
    def _sequence(self) -> Sequence:
        _, adversary, seed, rounds, dtype, _ = self.setup
        solving.require_solvable(adversary, rounds, dtype)
        (sequence,) = sequences_of(adversary, [seed], rounds, dtype)
        process = self.played._rest.carry.process
        if is_concrete(process) and (played := checksum(process)) is not None:
            solving.require_same_process(adversary, sequence, played)
        return sequence._replace(outcomes=self._kept("outcomes")) if adversary.reacts else sequence

    def _kept(self, name: str) -> np.ndarray:
        require_concrete(self.played.loss)
        history = self.played.history if name in self.played.history else self._replayed
        return jax.tree.map(np.asarray, history[name])

    @functools.cached_property
    def _replayed(self) -> dict[str, Array]:
        """Another program may round differently, and an adversary may react to that."""
        learner, adversary = cast_floats(self.setup[:2], self.setup.dtype)
        again = self.setup.play(self.measure.keeping_play(Records(), learner, adversary))
        losses, first = jax.device_get((again.history["losses"], self.played.loss))
        tolerance = 64 * np.finfo(losses.dtype).eps * abs(losses).sum(dtype=float)
        if not np.isclose(again.loss, first, 0, tolerance):
            raise ValueError(
                "the game went differently when it was played again to keep its rounds; give a "
                "comparator= such as ol.comparators.BestPoint(), which keeps them the first time"
            )
        return again.history
