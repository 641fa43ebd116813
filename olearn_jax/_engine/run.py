"""One game."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.module import PyTree, unchecked_replace
from olearn_jax._core.random import Seed
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import is_tracing, one_call
from olearn_jax._engine import checks, comparing, precision, solving
from olearn_jax._engine.deferring import Deferred
from olearn_jax._engine.devices import size_in
from olearn_jax._engine.draws import Draws, has_state, marks_for
from olearn_jax._engine.labels import experts_of, matched_by_label
from olearn_jax._engine.markets import refuse_prices
from olearn_jax._engine.measure import UNSOLVABLE, Measure, as_played
from olearn_jax._engine.records import Asked, Records
from olearn_jax._engine.result import WITHOUT_ROUNDS, Result, resumed_process
from olearn_jax._engine.result_checks import as_report, warn_of_results
from olearn_jax._engine.review import Review, Setup
from olearn_jax._engine.xla_loops import first_index
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import cause_of_nan, refuse_grids
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import as_adversary
from olearn_jax.comparators import Comparator
from olearn_jax.losses._base import is_untested


@one_call()
def run(
    learner: Learner,
    adversary: Adversary | ArrayLike,
    *,
    rounds: int | None = None,
    seed: int | Array | None = None,
    record: Asked = None,
    comparator: Comparator | None = None,
    start: Result | None = None,
) -> Result:
    """Play one game. This is an ordinary JAX function: jit it, map it or differentiate it.

    Called on concrete data, it plays in the native kernel of `sweep` wherever that is faster.
    Memory does not grow with the rounds unless something is recorded.

    A float64 table is played in float64, as in `sweep`. If JAX's 64 bits are not enabled, the
    result then holds NumPy arrays. Inside `jit`, `vmap` or `grad`, the precision is JAX's.

    Args:
        learner: The learner.
        adversary: A table of shape (T, K), or an adversary.
        rounds: How many rounds to play; by default, all of a table.
        seed: An integer or a JAX key, for both sides' draws. By default 0, or that of `start`.
        record: What to keep of every round: any of "actions", "weights", "outcomes", "losses"
            (the learner's), and the "regret", "surrogate_regret", "bound" and "expert_regret"
            after it. Or a dict, by name, of `ol.metrics` and your own functions of an `ol.Round`,
            which may be an entry of the list. A recorded "regret" is against the best of the rounds
            so far, and so is a "bound" that depends on the point, wherever that can be solved.
        comparator: One from `ol.comparators`, to measure regret against in place of the default,
            which is the best expert or, under `GradientTrick`, the best mixture or point. If it is
            solved on the host, the data cannot be traced. A recorded "bound" allows for its whole
            path.
        start: An earlier result to continue from. A table then holds only the new rounds. If the
            learner's settings have changed, the bound is not valid.

    Raises:
        ValueError: If a round gives a NaN. Under `jit` or `vmap`, see `Result.bad_round` instead.
    """
    checks.require_learner(learner)
    if not isinstance(start, Result | None):
        raise TypeError(
            f"start= takes the whole result of an earlier ol.run, not a {type(start).__name__}: "
            "write start=result. From a bare state, go on with the learner's predict and update"
        )
    columns, adversary = _columns_of(adversary, start), as_adversary(adversary)
    refuse_grids(learner, adversary)
    checks.require_comparator(as_played(comparator), learner)
    rounds, records = checks.rounds_to_play(adversary, rounds), Records.asked(record)
    experts = experts_of(adversary) or (columns and tuple(map(str, columns)))
    learner = matched_by_label(learner, experts)
    measure = Measure(learner, comparator and matched_by_label(comparator, experts))

    data = precision.tables_in([adversary]) + ([start.loss] if start else [])
    with precision.widened(is_wide := precision.must_widen(data)):
        dtype = _dtype_of(np.zeros(()) if is_wide else data if start else (learner, adversary))
        refuse_prices(learner, adversary)
        setup = Setup(learner, adversary, _seed_of(seed, start), rounds, dtype)
        result, played = _played(setup, measure, records, start)
        result = result.replace(
            comparator=measure.name, _columns=columns, _params=learner.game.params
        )
        result = precision.in_numpy(result) if is_wide else result
        if not result._unsolved or start is not None:
            return result
        deferred = Deferred(setup, measure, played, result._unsolved, is_wide)
        return unchecked_replace(result, _deferred=deferred)


def _played(
    setup: Setup, measure: Measure, records: Records, start: Result | None
) -> tuple[Result, Result]:
    """The result, with those of its true regrets that are wanted at once, and without."""
    learner, adversary, seed, rounds, dtype, _ = setup
    is_given = measure.solved is not None and not measure.is_default
    curves = {"regret"} if is_given or measure.corrects else set()
    curves = (curves | ({"expert_regret"} if measure.corrects else set())) & {*records.names}
    is_solved, comparator = is_given or "regret" in curves, measure.solved
    if start is not None and is_given:
        raise ValueError("a comparator needs the whole sequence, so it cannot go with start=")
    if start is not None and curves:
        raise ValueError(WITHOUT_ROUNDS)
    if comparator is not None and is_given:
        solving.require_solvable(adversary, rounds, dtype)
        comparator = solving.for_seed(comparator, adversary, seed, rounds, dtype)
        setup = setup._replace(
            movements=solving.movements_of(comparator, np.array([rounds]), dtype)
        )
    elif is_solved:
        with measure.naming_the_cure():
            comparing.require_attainable(measure, learner, adversary, rounds, dtype, rounds)

    if start is None and _bound_needs_regrets(setup, measure, records):
        # Where no point can be solved, the bound covers the whole domain.
        with contextlib.suppress(*UNSOLVABLE):
            both = records.replace(names=(*records.names, "regret"))
            result, played = _played(setup, measure, both, None)
            history = {name: rows for name, rows in result.history.items() if name != "regret"}
            return result.replace(history=history), played

    needed = records.replace(rival=measure.online)
    if curves or (is_given and adversary.reacts):
        needed = measure.keeping_play(records, learner, adversary)
    played = setup.play(needed, start)
    if is_concrete(played.bad_round) and played.bad_round:
        raise ValueError(_explain(setup, start, int(played.bad_round)))
    if measure.solves_after(played.bound._failed):
        return _played(setup, measure, records, start)

    review, regrets = Review(setup, measure, played), played._regrets
    asked = *records.names, *records.own_names
    history = {name: rows for name, rows in played.history.items() if name in asked}
    with measure.naming_the_cure():
        if is_solved:
            regrets, solved_curves = review.regrets(comparator, "regret" in curves)
            history |= solved_curves if "regret" in curves else {}
        if "expert_regret" in curves:
            comparing.require_experts(learner)
            history["expert_regret"] = jnp.asarray(review.regrets_by_round.cumsum(0), dtype)
    if measure.is_least_squares and not is_concrete(failures := played.bound._failed):
        # Nothing can be solved or raised here. A sum keeps the gradient, which is the loss's.
        unknown = jnp.where(failures & Assumption.CONDITIONING, jnp.nan, 0)
        regrets = regrets._replace(
            regret=regrets.regret + unknown, expected_regret=regrets.expected_regret + unknown
        )
        history |= {"regret": history["regret"] + unknown} if "regret" in history else {}
    result = played.replace(_regrets=regrets, history=history)
    if is_concrete(regrets.regret, regrets.bound):
        name, is_own = f"this run of {type(learner).__name__}", not (is_given or measure.corrects)
        warn_of_results(as_report(result), lambda _: name, is_own)
    if not measure.corrects:
        return result, played
    unsolved = [] if is_solved else ["regret", "expected_regret", "solution"]
    unsolved += ["bound"] * (not is_solved and _needs_hindsight(setup, measure))
    unsolved += ["expert_regret"] * (regrets.expert_regret is not None)
    return result.replace(_unsolved=tuple(unsolved)), played


def _bound_needs_regrets(setup: Setup, measure: Measure, records: Records) -> bool:
    """Whether a recorded bound needs each round's best point, and nothing else asks for those."""
    is_alone = "bound" in records.names and "regret" not in records.names
    if not is_alone or is_tracing() or not is_concrete(setup[:3]):
        return False
    size = size_in(setup.learner.game, setup.adversary, setup.dtype)
    return comparing.has_bound_at_point(setup.learner, measure, size)


def _needs_hindsight(setup: Setup, measure: Measure) -> bool:
    """Whether the bound depends on the comparator's point, or on a curvature that shows there."""
    learner, adversary, game = setup.learner, setup.adversary, setup.learner.game
    size = size_in(game, adversary, setup.dtype)
    is_in_doubt = game.curvature is not None or is_untested(game.loss)
    return is_in_doubt or comparing.has_bound_at_point(learner, measure, size)


def _seed_of(seed: Seed | None, start: Result | None) -> Seed:
    if seed is None:
        return np.uint32(0) if start is None else start._rest.seed
    return checks.require_seed(seed)


def _dtype_of(tree: PyTree) -> np.dtype:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return jnp.promote_types(jnp.result_type(float, *floats), jnp.float32)


def _columns_of(source: object, start: Result | None) -> tuple | None:
    """A data frame's experts, which must be those of the game that it continues."""
    earlier = None if start is None else start._columns
    columns = tuple(source.columns) if hasattr(source, "columns") else earlier
    if earlier not in (None, columns):
        raise ValueError(f"start= had the columns {earlier}; give those, in that order")
    return columns


def _explain(setup: Setup, start: Result | None, bad: int) -> str:
    learner, adversary, seed, _, dtype, _ = setup
    done = 0 if start is None else int(start.rounds)
    if bad <= done or not is_concrete(learner, adversary):
        return f"round {bad} gave a NaN"
    first = first_index(adversary, jnp.int32(done))
    draws = Draws.of(adversary, seed, dtype, marks_for(learner, adversary))
    process, index = resumed_process(draws.first_process(), start), first + (bad - done - 1)
    if has_state(process):
        process = jax.lax.fori_loop(first, index, lambda t, x: draws.step(t, x)[1], process)
    (outcome, context), _ = draws.step(index, process)
    return f"round {bad}: {cause_of_nan(learner, outcome, context)}"
