"""A comparator in a sweep: how far it moves, and the regrets against it."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound
from olearn_jax._core.module import cast_floats, select, with_leaves
from olearn_jax._core.sums import in_precision
from olearn_jax._engine import comparing, solving
from olearn_jax._engine.devices import numbers_drawn, round_shapes
from olearn_jax._engine.labels import experts_of, matched_by_label
from olearn_jax._engine.match import Movements
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.point_bounds import PROOF, at_point, with_proof
from olearn_jax._engine.records import Records
from olearn_jax._engine.result_checks import as_report
from olearn_jax._engine.review import Review, Setup
from olearn_jax._engine.scans import Loop, Scan
from olearn_jax._engine.sequences import Sequence, sequences_of
from olearn_jax._engine.solving import Solved, Solver
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Job
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.workers.threads import play_here
from olearn_jax.against import Point
from olearn_jax.comparators import Comparator
from olearn_jax.comparators._hindsight import require_complete, specialists_losses

_OF_THE_BOUND = "bound", "tightest_bound", "valid", "failures"
_OF_THE_LOSS = "loss", "loss_rounding"
_NUMBERS_AT_ONCE = 2**20  # In the sequences that are drawn and solved together.


def movements_in(job: Job, measure: Measure, ends: np.ndarray, dtype: np.dtype) -> Movements | None:
    """Those of a comparator that was given, as `Request` holds them."""
    if (comparator := measure.solved) is None or measure.is_default:
        return None
    count = len(job.sequences) if solving.follows_adversary(comparator) else 1
    games = ((job.sequences.at(index), job.seed_at(index)) for index in range(count))
    rivals = (solving.for_seed(comparator, *game, int(ends[-1]), dtype) for game in games)
    each = [solving.movements_of(rival, ends, dtype) for rival in rivals]
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *each)
    return stacked and stacked._replace(rounds=stacked.rounds[:1])


def require_attainable(job: Job, measure: Measure, ends: np.ndarray, dtype: np.dtype) -> None:
    """Refuse before the play a true regret that could not be had after it."""
    if not (measure.corrects or measure.solved):
        return
    learner, adversary, rounds = job.settings.first, job.sequences.first, int(ends[-1])
    with measure.if_attainable():
        if measure.corrects:
            comparing.require_attainable(measure, learner, adversary, rounds, dtype, len(ends))
        if measure.is_default and "awake" in learner.reads:
            require_complete(*sequences_of(adversary, job.seeds[:1], rounds, dtype)[0][:2])
    if measure.solved and not measure.is_default:
        solving.require_solvable(adversary, rounds, dtype)
        game, context = measure.solved_game(learner), round_shapes(adversary, dtype)[1]
        comparing.require_affordable(measure.solved, game, context, len(ends))


def compare(measured: list[tuple[TiledJob, Measure]], solver: Solver) -> None:
    """For jobs with one opponent, put the true regrets after the solver's ends in their reports."""
    job, request = measured[0][0].job, measured[0][0].request
    comparisons = [_Comparison(*x, solver) for x in measured]
    numbers = request.rounds * numbers_drawn(job.sequences.first, request.dtype)
    follows = any(solving.follows_adversary(x.comparator) for x in comparisons if x.comparator)
    count = 1 if follows else max(_NUMBERS_AT_ONCE // numbers, 1)
    for first in range(0, len(job.sequences), count):
        indices = range(len(job.sequences))[first : first + count]
        sequences = functools.cache(functools.partial(_drawn, measured[0][0], indices))
        for comparison in (x for x in comparisons if not x.measure.lack):
            with comparison.measure.if_attainable():
                comparison.solve(indices, sequences)
    for comparison in comparisons:
        if not comparison.measure.lack:
            with comparison.measure.if_attainable():
                comparison.apply()
    for tiled, measure in (x for x in measured if x[1].lack):
        tiled.why_no_regret = measure.lack
        tiled.runs.report["regret"][...] = tiled.runs.report["expected_regret"][...] = np.nan


def _drawn(tiled: TiledJob, indices: range) -> list[Sequence]:
    job, request, found = tiled.job, tiled.request, []
    how = request.rounds, request.dtype, bool(tiled.runs.report["on_kernel"].any())
    for _, (*alike,) in itertools.groupby(indices, lambda index: index // len(job.seeds)):
        found += sequences_of(job.sequences.at(alike[0]), job.seed_at(np.array(alike)), *how)
    return found


def _bound_from_proof(given: tuple, carry: tuple, report: tuple, index: Array) -> tuple:
    """For one setting. Its reports, of every sequence and end, are the turns of a loop."""
    ((shared, points), (setting, _)), (own, proof) = given, report
    learner, point = cast_floats(with_leaves(shared, setting), points.dtype), points[index]
    first = in_precision(learner.init(point.size, jax.random.key(0)), point.dtype)
    online = Bound(own[0], _tighter=own[1], valid=own[2], _failed=own[3])
    bound = at_point(learner, with_proof(first, proof), point, online)
    is_bad = (own[3] & int(Assumption.NO_NAN) != 0) | jnp.isnan(bound.value)
    return carry, select(is_bad, own, (bound.value, bound.tightest, bound.valid, bound._failed))


_FROM_PROOFS = Loop(lambda given: (), _bound_from_proof, lambda *_: ())


class _Comparison:
    """One job's solutions, which are gathered batch by batch."""

    def __init__(self, tiled: TiledJob, measure: Measure, solver: Solver) -> None:
        self.job, self.request, self.report = tiled.job, tiled.request, tiled.runs.report
        self.measure, self.solver = measure, solver
        experts = experts_of(self.job.sequences.template)
        self.comparator = measure.solved and matched_by_label(measure.solved, experts)
        self.rows = np.searchsorted(self.request.report_rounds, solver.ends)
        self.learners = [self.job.settings.at(index) for index in range(len(self.job.settings))]
        self.games = [measure.solved_game(learner) for learner in self.learners]
        self.alike: dict[tuple, list[int]] = {}
        for setting, game in enumerate(self.games):
            self.alike.setdefault(solving.key_of_rules(game), []).append(setting)
        self.is_bad = self.report["is_bad"].max(-1)
        self.solved = np.full((len(Solved._fields), *self.is_bad.shape, len(self.rows)), np.nan)
        self.has_experts = measure.corrects and "expert_regret" in self.report
        # For some settings that share them, the points at which the bounds are wanted.
        self.points: dict[tuple[int, ...], np.ndarray] = {}
        self.report["surrogate_regret"] = self.report["regret"].copy()
        with measure.if_attainable():
            comparing.require_best_point(measure, 0, self.report)

    def solve(self, indices: range, shared: Callable[[], list[Sequence]]) -> None:
        adversary, given = self.job.sequences.template, (self.request.rounds, self.request.dtype)
        first = self.job.sequences.at(indices[0]), self.job.seed_at(indices[0])
        rival = self.comparator and solving.for_seed(self.comparator, *first, *given)
        # A comparator that was given needs no members' forecasts.
        is_plain = rival and not (self.measure.is_default or self.has_experts or adversary.reacts)
        if self.measure.needs_play(adversary) and not is_plain:
            for index, setting in itertools.product(indices, range(len(self.learners))):
                self._solve_replay(rival, setting, index)
            return
        sequences = dict(zip(indices, shared(), strict=True))
        for index, sequence in sequences.items() if "checksum" in self.report else ():
            solving.require_same_process(adversary, sequence, self.report["checksum"][:, index, -1])
        for settings in self.alike.values():
            solved = self._solve(rival, settings, sequences) if rival else []
            for index in solved if self.has_experts else ():
                game = solving.sized(self.games[settings[0]], sequence := sequences[index])
                totals = specialists_losses(game, *sequence[:2])[0].cumsum(0)[self.solver.ends - 1]
                at = np.array(settings)[:, None], index, self.rows
                paid = comparing.total_loss({x: self.report[x][at] for x in _OF_THE_LOSS})
                self.report["expert_regret"][at] = comparing.excess(paid[..., None], totals)

    def _solve_replay(self, rival: Comparator | None, setting: int, index: int) -> None:
        """For a run that has a sequence of its own, or whose every round is needed."""
        setup, at, ends = self._setup(setting, index), (setting, index, self.rows), self.solver.ends
        if self.is_bad[setting, index]:  # Its rounds before the NaN have no sequence to be solved.
            self.report["regret"][at] = self.report["expected_regret"][at] = np.nan
            if self.has_experts:
                self.report["expert_regret"][at] = np.nan
            return
        has_curves = setup.adversary.reacts and len(ends) > 1
        result = setup.play(self.measure.keeping_play(Records(reports=has_curves), *setup[:2]))
        if setup.adversary.reacts:  # Rounding can change the reactions, so this replay counts.
            found = jax.tree.map(lambda x: np.asarray(x)[ends - 1], result.history)
            for name, values in (found if has_curves else as_report(result)).items():
                if name in self.report and name not in ("outcomes", "losses"):
                    self.report[name][at] = values
            self.report["surrogate_regret"][at] = self.report["regret"][at]
        review = Review(setup, self.measure, result)
        if self.has_experts:
            self.report["expert_regret"][at] = review.regrets_by_round.cumsum(0)[ends - 1]
        if rival is None:
            curve = np.asarray(review.regrets(None)[1]["regret"])[ends - 1]
            self.report["regret"][at] = self.report["expected_regret"][at] = curve
        else:
            self._solve(rival, [setting], {index: review.solved_sequence})

    def apply(self) -> None:
        if self.comparator is None:
            return
        for settings, points in self.points.items():
            self._bound_at(np.array(settings), points.astype(self.request.dtype))
        movement = self.request.movements and self.request.movements.so_far
        kept = {name: values[:, :, self.rows] for name, values in self.report.items()}
        solved = Solved(*self.solved)
        comparing.require_best_point(self.measure, solved.loss, kept)
        found = comparing.against_solution(self.comparator, self.games[0], movement, solved, kept)
        for name, values in found.items():
            self.report[name][:, :, self.rows] = values

    def _bound_at(self, settings: np.ndarray, points: np.ndarray) -> None:
        at = np.ix_(settings, np.arange(len(points)), self.rows)
        own = tuple(self.report[name][at] for name in _OF_THE_BOUND)
        if proofs := {name: x[at] for name, x in self.report.items() if name.startswith(PROOF)}:
            shared = self.job.settings.shared(), points.reshape(-1, points.shape[2])
            rows = jax.tree.map(lambda x: x.reshape(len(x), -1, *x.shape[3:]), (own, proofs))
            given = shared, (self.job.settings.swept(settings), settings), rows
            _, found = Scan(_FROM_PROOFS, *given)(*given, len(shared[1]))
        else:
            found = self._bounds_from_replay(settings, points, at)
        for name, values in zip(_OF_THE_BOUND, found, strict=True):
            self.report[name][at] = np.reshape(values, own[0].shape)

    def _bounds_from_replay(self, settings: np.ndarray, points: np.ndarray, at: tuple) -> list:
        """A large proof is not kept, so the runs are played again, now against their points."""
        ends = self.solver.ends
        movements = Movements(ends[None].astype(np.int32), Point._make([points]))
        request = Request(ends, movements, Records(), self.request.dtype)
        again = TiledJob(self.job, request, "auto" if self.report["on_kernel"].any() else "xla")
        again.begin()
        again.runs.done[:], again.runs.done[settings], again.added_in[settings] = ends[-1], 0, 1
        play_here(again)
        found = {name: values[settings] for name, values in again.runs.report.items()}
        # Rounding can send a run another way, and that one's bound says nothing of the first.
        is_same = np.isclose(
            found["loss"], self.report["loss"][at], 1e-3, 1e-3 * found["magnitude"]
        )
        return [np.where(is_same, found[x], self.report[x][at]) for x in _OF_THE_BOUND]

    def _solve(
        self, rival: Comparator, settings: list[int], sequences: dict[int, Sequence]
    ) -> list[int]:
        """Returns the indices of those that have a solution."""
        indices = list(sequences)
        try:
            found = self.solver.solve(rival, self.games[settings[0]], list(sequences.values()))
        except ValueError:
            if len(indices) > 1:
                return [n for n in indices if self._solve(rival, settings, {n: sequences[n]})]
            if not self.is_bad[settings, indices].all():
                raise
            if self.has_experts:  # The data that stopped the runs stops the comparator too.
                self.report["expert_regret"][settings, indices] = np.nan
            return []
        for index, (solved, best) in zip(indices, found, strict=True):
            self.solved[:, settings, index] = np.array(solved)[:, None]
            points = comparing.points_for_bound(self.learners[settings[0]], self.measure, best)
            if points is not None:
                if (key := tuple(settings)) not in self.points:
                    self.points[key] = np.full((len(self.job.sequences), *points.shape), np.nan)
                self.points[key][index] = points
        return indices

    def _setup(self, setting: int, index: int) -> Setup:
        request, seed = self.request, self.job.seed_at(index)
        sides = cast_floats((self.learners[setting], self.job.sequences.at(index)), request.dtype)
        return Setup(*sides, seed, request.rounds, request.dtype, request.movements_of(index))
