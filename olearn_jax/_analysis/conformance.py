"""The checks that every learner here passes, for users to run on their own."""

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import chex
import jax
import numpy as np
from numpy.typing import ArrayLike

from olearn_jax._core.context import Context, with_sleepers
from olearn_jax._core.grid import Grid
from olearn_jax._core.module import PyTree, unchecked_replace
from olearn_jax._core.proofs import with_blank_proofs, without_proofs
from olearn_jax._core.random import as_key, split_seed
from olearn_jax._core.tracing import (
    collector_paused,
    compiled,
    option,
    quick_jit,
    with_these_settings,
)
from olearn_jax._engine.checks import require_learner
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.result import Result
from olearn_jax._engine.run import run
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import cause_of_nan
from olearn_jax._sweep.sweep import sweep
from olearn_jax.adversaries._table import Table, as_adversary
from olearn_jax.comparators import Surrogate

_ROUNDS, _SIZE = 24, 3
_COVER_ROUNDS = 6
_TOLERANCE = 1e-8
# A theorem is about the regret that is summed online, and only that can be had under `jit`.
_ONLINE = Surrogate()
# Which of two settings and sequences each run has. They fill more than one group of lanes.
_SETTINGS, _SEQUENCES = np.array([0, 1, 1]), np.arange(37) % 3 % 2


def check_learner(
    learner: Learner,
    table: Any = None,
    *,
    reference: Callable[[Table], Mapping[str, ArrayLike]] | None = None,
    differentiable: bool = True,
) -> None:
    """Raise an AssertionError that names the first check that a learner fails. Call it in a test.

    It checks stable dtypes, one trace for new settings, the reference, the bound, no look-ahead,
    step by step against `run`, both engines of `sweep` against `jit(vmap(run))`, and `grad`
    against finite differences. For a learner on a table of losses it also checks the weights,
    one expert, and Cover's identity. All but the dtypes and the last two are in float64.
    The kernel is left out only for a learner that it cannot compile, which always runs on XLA.
    No single run can check a bandit's bound, so there it checks `observe`, and that the other
    arms' losses change nothing.

    Args:
        learner: The learner, with no grids.
        table: A short table or `adversaries.Table` to play. By default 24 random rounds of three
            losses in [0, 1], or of gradients in the unit ball, all exact in binary. A learner that
            needs advice or features needs a table.
        reference: An independent implementation, best a plain NumPy loop. It gets the
            `adversaries.Table`, and returns a dict with any of "actions", "loss", "regret",
            "surrogate_regret" and "bound".
        differentiable: False skips the check of gradients.
    """
    require_learner(learner)
    table = _default_table(learner) if table is None else as_adversary(table)
    for x64 in (False, True):
        with jax.enable_x64(x64):
            _check_types(learner, table)
    quietly = warnings.catch_warnings(action="ignore", category=RuntimeWarning)  # This asserts.
    with jax.enable_x64(True), quietly, collector_paused(), ThreadPoolExecutor(1) as compiler:
        table = jax.tree.map(lambda x: np.asarray(x, np.float64), table)
        _check_one_trace(learner, table)
        settings, sequences = _variants(learner, table)
        runs = jax.tree.map(lambda x: x[[0, 1, 0, 1]], settings), sequences[[0, 0, 1, 1]]
        play = _compiling(compiler, jax.vmap(functools.partial(_played, table)), *runs)
        start = _compiling(compiler, lambda: _first_state(learner, table))
        first = jax.eval_shape(lambda: _first_state(learner, table))
        step = _compiling(compiler, functools.partial(_step, learner), first, *_round_of(table, 0))
        loss_at = _loss_along_a_line(learner, table) if differentiable else None
        slope_at = loss_at and _compiling(compiler, jax.value_and_grad(loss_at), 0.0)

        results = jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), jax.device_get(play(*runs)))
        if bad := results.bad_round.max():
            cause = cause_of_nan(learner, *_round_of(table, bad - 1))
            _require(False, f"it gives a NaN in round {bad}: {cause}")
        check_sweep = functools.partial(_check_sweep, settings, table, results)
        many = Grid(sequences[_SEQUENCES], "sequence"), _SEQUENCES
        on_xla = compiler.submit(with_these_settings(check_sweep), "xla", *many)
        if jax.process_count() > 1:  # All must then make their sweeps in one order.
            on_xla.result()
        with contextlib.suppress(NotImplementedError):  # It then always runs on XLA.
            check_sweep("kernel", *many)
            check_sweep("kernel", table.outcomes, np.zeros(1, int))
            _check_alone(settings, table, results)
        result, changed = (jax.tree.map(lambda x, i=i: x[i, 0], results) for i in (0, 1))
        if reference is not None:
            _check_reference(learner, table, result, reference(table))
        if learner.game.is_partial:
            _check_feedback(learner, table, result, start())
        else:
            _check_bound(results)
        early = (x.history["actions"][: table.rounds // 2 + 1] for x in (changed, result))
        _require_close("it looks ahead: changing later outcomes changed an earlier action", *early)
        _check_steps(step, start(), table, result)
        if learner.feedback == "losses" and table._context().given() == ():
            _check_weights(result.history["actions"])
            if all(np.ndim(leaf) == 0 for leaf in jax.tree.leaves(learner)):  # No prior fixes K.
                with jax.enable_x64(False):
                    _check_one_expert(learner)
                    _check_covers_identity(learner)
        on_xla.result()
        if slope_at:
            _check_gradient(slope_at)


def _compiling(compiler: Executor, function: Callable, *like: PyTree) -> Callable:
    """The function, which compiles on another core while this thread traces the next."""
    with contextlib.suppress(ValueError):  # The function raises it again, in its check's turn.
        if not option("disable_jit"):
            program = compiler.submit(quick_jit(function).lower(*like).compile)
            return lambda *given: program.result()(*given)
    return function


def _default_table(learner: Learner) -> Table:
    if learner.feedback == "outcome":
        raise ValueError(f"{type(learner).__name__} holds its own loss, so give it a table")
    losses = np.random.default_rng(0).integers(0, 65, (_ROUNDS, _SIZE)) / 64
    return Table(losses if learner.feedback == "losses" else losses - 0.5)


def _round_of(table: Table, t: int) -> tuple[jax.Array, Context]:
    return jax.tree.map(lambda x: x[t], (table.outcomes, table._context()))


def _first_state(learner: Learner, table: Table) -> PyTree:
    size = table.size or learner.game.size_of(*_round_of(table, 0))
    return learner.init(size, as_key(split_seed(0)[1]))


def _require(holds: ArrayLike, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def _require_close(
    fault: str, actual: ArrayLike, expected: ArrayLike, tolerance: float = _TOLERANCE
) -> None:
    actual = np.asarray(actual, float)
    expected = np.array(expected, float) if np.ndim(expected) else np.full_like(actual, expected)
    chex.assert_equal_shape([actual, expected], custom_message=fault)
    chex.assert_trees_all_close(
        actual, expected, rtol=tolerance, atol=tolerance, custom_message=fault
    )


def _check_types(learner: Learner, table: Table) -> None:
    outcome, context = _round_of(table, 0)
    first = jax.eval_shape(lambda: _first_state(learner, table))
    for kind in (float, np.int32, bool):
        given = np.zeros_like(outcome, kind)
        after = jax.eval_shape(type(learner).update, learner, first, given, context)
        fault = f"update changes the shapes or dtypes of the state, given {np.dtype(kind)} outcomes"
        chex.assert_trees_all_equal_structs(after, first, custom_message=fault)
        chex.assert_trees_all_equal_shapes_and_dtypes(after, first, custom_message=fault)
        weak = ([x.weak_type for x in jax.tree.leaves(state)] for state in (after, first))
        chex.assert_equal(*weak, custom_message=f"{fault}: a weak type differs")


def _nudged(learner: Learner) -> Learner:
    """The learner with other numbers in it. Few ranges refuse a value that is slightly smaller."""
    return jax.tree.map(lambda x: x * (63 / 64) if np.ndim(x) == 0 else x, learner)


def _check_one_trace(learner: Learner, table: Table) -> None:
    """Two rounds at each of three settings are one program."""
    traces = []

    @jax.jit
    def step(learner: Learner, state: PyTree, outcome: jax.Array, context: Context) -> PyTree:
        traces.append(learner.predict(state, context))
        return learner.update(state, outcome, context)

    for variant in (learner, learner.replace(), _nudged(learner)):
        state = jax.eval_shape(lambda variant: _first_state(variant, table), variant)
        for t in range(2):
            state = step.eval_shape(variant, state, *_round_of(table, t % table.rounds))
    fault = "a later round, an equal learner, or one with new numbers, is traced anew"
    chex.assert_equal(len(traces), 1, custom_message=fault)


def _variants(learner: Learner, table: Table) -> tuple[Learner, np.ndarray]:
    """Two settings and two sequences, stacked. The second sequence changes from half-way on."""
    half = table.rounds // 2
    later = np.roll(table.outcomes[half:], 1, axis=0)
    if "awake" in learner.reads and table.advice is None and table.outcomes.ndim == 2:
        later = np.where(np.isnan(table.outcomes[half:]), np.nan, np.nan_to_num(later, nan=0.5))
    sequences = np.stack([table.outcomes, np.concatenate([table.outcomes[:half], later])])
    return jax.tree.map(lambda *x: np.stack(x), learner, _nudged(learner)), sequences


def _played(table: Table, learner: Learner, outcomes: ArrayLike) -> Result:
    game = learner, unchecked_replace(table, outcomes=outcomes)
    return run(*game, record="actions", comparator=_ONLINE)


def _check_sweep(
    settings: Learner,
    table: Table,
    results: Result,
    engine: str,
    outcomes: ArrayLike | Grid,
    rows: np.ndarray,
) -> None:
    """A sweep against `vmap` of `run`, whose results have its sequences in these rows."""
    study = sweep(
        jax.tree.map(lambda x: Grid(x[_SETTINGS], "setting"), settings),
        table.replace(outcomes=outcomes),
        checkpoints=table.rounds,
        dtype=np.float64,
        engine=engine,
        comparator=_ONLINE,
    )
    found = results.loss, results.regret, results.bound.value, results.bound.valid
    for name, values in zip(("loss", "regret", "bound", "valid"), found, strict=True):
        by_setting = study[name].transpose(..., "setting", missing_dims="ignore")
        swept = by_setting.values.reshape(len(rows), -1)
        wanted = np.asarray(values)[rows][:, _SETTINGS[: swept.shape[1]]]
        _require_close(f"sweep on {engine} and vmap(run) differ in the {name}", swept, wanted)
    if results.bound.kind == "sure":
        kept = study["regret_curve"] <= study["tightest_bound_curve"] + _TOLERANCE
        _require(kept | ~study["valid_curve"], "it exceeds its bound in some round")


def _check_alone(settings: Learner, table: Table, results: Result) -> None:
    alone = _played(table, jax.tree.map(lambda x: x[0], settings), table.outcomes)
    fault = "run and vmap(run) differ in the"
    for name in ("loss", "regret"):
        _require_close(f"{fault} {name}", getattr(alone, name), getattr(results, name)[0, 0])
    _require_close(f"{fault} actions", alone.history["actions"], results.history["actions"][0, 0])


def _check_reference(
    learner: Learner, table: Table, result: Result, expected: Mapping[str, ArrayLike]
) -> None:
    found: dict[str, ArrayLike] = {
        "actions": result.history["actions"],
        "loss": result.loss,
        "regret": result.regret,
        "surrogate_regret": result.surrogate_regret,
        "bound": result.bound.value,
    }
    if not expected or not found.keys() >= expected.keys():
        raise ValueError(f"the reference must return a dict with any of {', '.join(found)}")
    if "regret" in expected and Measure(learner, None).has_surrogate:
        found["regret"] = run(learner, table).regret
    for name, values in expected.items():
        _require_close(f"it differs from the reference in the {name}", found[name], values)


def _check_bound(results: Result) -> None:
    bound, void = results.bound, ~results.bound.valid
    kept = results.expected_regret <= bound.tightest + _TOLERANCE
    _require(void | kept, "it exceeds its bound")
    if results.expert_regret is not None and not bound.in_expectation:
        kept = results.expert_regret <= np.asarray(bound.per_expert) + _TOLERANCE
        _require(void | kept.all(-1), "it exceeds its bound against some expert")


def _check_feedback(learner: Any, table: Table, result: Result, state: PyTree) -> None:
    """A bandit reaches the same state whatever the other arms lose, and through `observe`."""
    played = result.history["actions"] == 1
    hidden = np.where(played, table.outcomes, 1 - table.outcomes)
    for t, arm in enumerate(played.argmax(1)):
        outcome, context = _round_of(table, t)
        state = learner.observe(state, arm, outcome[arm], context)
    found = {
        "the other arms' losses change": _played(table, learner, hidden).state,
        "observe and run differ in": state,
    }
    for cause, other in found.items():
        for ours, theirs in zip(*map(jax.tree.leaves, (other, result.state)), strict=True):
            if not jax.dtypes.issubdtype(ours.dtype, jax.dtypes.prng_key):
                _require_close(f"{cause} its state", ours, theirs)


@compiled
def _step(
    learner: Learner, state: PyTree, outcome: jax.Array, context: Context
) -> tuple[PyTree, jax.Array]:
    if "awake" in learner.reads and context.given() == ():
        context = with_sleepers(context, outcome)
    state = with_blank_proofs(without_proofs(state))
    return learner.update(state, outcome, context), learner.predict(state, context)


def _check_steps(step: Callable, state: PyTree, table: Table, result: Result) -> None:
    actions = []
    for t in range(table.rounds):
        state, action = step(state, *_round_of(table, t))
        actions.append(action)
    fault = "step by step and without its state's `proof`, it plays otherwise than in run"
    _require_close(fault, np.array(actions), result.history["actions"])


def _loss_along_a_line(learner: Learner, table: Table) -> Callable | None:
    """In the settings or, if there are none, in the outcomes, unless those may be labels."""
    has_settings = any(np.ndim(leaf) == 0 for leaf in jax.tree.leaves(learner))
    direction = np.random.default_rng(0).random(table.outcomes.shape)

    def loss_at(step: jax.Array) -> jax.Array:
        if has_settings:
            moved = jax.tree.map(lambda x: x * (1 - step) if np.ndim(x) == 0 else x, learner)
            return _played(table, moved, table.outcomes).loss
        return _played(table, learner, table.outcomes * (1 - step * direction)).loss

    return loss_at if has_settings or table.outcomes.ndim > 1 else None


def _check_gradient(slope_at: Callable) -> None:
    # Away from 0, where the ties of a table that is exact in binary are kinks.
    centre, reach = 1e-3, 1e-7
    found = [slope_at(centre + x) for x in (-reach, 0, reach)]
    (below, _), (_, slope), (above, _) = jax.device_get(found)
    _require(np.isfinite(slope), "the gradient of its total loss is not finite")
    difference = (above - below) / (2 * reach)
    _require_close("its gradient differs from finite differences", slope, difference, 1e-5)


def _check_weights(weights: np.ndarray) -> None:
    _require(weights >= 0, "it plays a negative weight")
    _require_close("its weights do not sum to 1", weights.sum(1), 1)


def _check_one_expert(learner: Learner) -> None:
    result = run(learner, np.array([[0.25], [1], [0]], np.float32), record="actions")
    _require_close("with one expert, its weight is not 1", result.history["actions"], 1, 1e-6)
    _require_close("with one expert, its regret is not 0", result.regret, 0, 1e-6)
    _require(np.asarray(result.bound.value) >= 0, "with one expert, its bound is NaN or negative")


def _check_covers_identity(learner: Learner) -> None:
    """Over all sequences of (0, 1) and (1, 0), every dot-loss rule has the same mean regret."""
    if learner.mix_rate is not None:
        return
    rounds = _COVER_ROUNDS
    tables = np.eye(2)[list(itertools.product((0, 1), repeat=rounds))]
    study = sweep(learner, Table(Grid(tables, "sequence")))
    regrets = study.get("expected_regret", study["regret"])
    value = rounds * math.comb(rounds - 1, (rounds - 1) // 2) / 2**rounds
    _require_close("it fails Cover's identity", np.mean(np.asarray(regrets)), value, 1e-5)
