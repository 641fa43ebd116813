"""Regret against a comparator that is solved after the game."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context
from olearn_jax._core.module import is_stated
from olearn_jax._core.outcomes import rows_in
from olearn_jax._core.ranges import arrays_for, is_concrete
from olearn_jax._core.tracing import compiled
from olearn_jax._engine.devices import round_shapes, size_in
from olearn_jax._engine.match import Carry, Match
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.point_bounds import follows_point
from olearn_jax._engine.result import Regrets, Result
from olearn_jax._engine.result_checks import as_report
from olearn_jax._engine.sequences import Sequence
from olearn_jax._engine.solving import Solved, Solver, require_solvable, within_domain
from olearn_jax._protocol.games import Game
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary
from olearn_jax.against import Movement, Point
from olearn_jax.comparators import BestMixture, BestPoint, Comparator
from olearn_jax.comparators._base import Prefixes
from olearn_jax.comparators._best_points import require_convex
from olearn_jax.comparators._hindsight import is_linear
from olearn_jax.comparators._linear_models import TWO_PIECES
from olearn_jax.comparators._rules import rules_of
from olearn_jax.losses._base import is_untested

# What is solved without being asked for.
_MOST_NUMBERS, _MOST_COORDINATES = 10**8, 1000


def against_solution(
    comparator: Comparator,
    game: Game,
    movement: Movement | Point | None,
    solved: Solved,
    kept: dict,
) -> dict:
    """What a comparator changes in runs' results, which have the names of a sweep's report.

    The arrays of all three arguments broadcast.
    """
    xp = arrays_for(kept)
    loss, own = total_loss(kept), kept["regret"]
    with np.errstate(invalid="ignore"):
        regret, rounding = _regret(loss, own, solved)
        expected = regret + xp.where(
            kept["expected_regret"] == own, 0, kept["expected_regret"] - own
        )
        is_covered = regret <= own + rounding
    may_move = comparator.moves and (
        not isinstance(movement, Movement) or np.asarray(movement.switches) > 0
    )
    holds = {
        Assumption.EXPERTS_ONLY: game.covers_mixtures or not comparator.mixes,
        # A theorem bounds the learner's own regret, and reaches the true one through the loss's
        # convexity or curvature. If the true one is larger, the theorem does not cover it.
        Assumption.SURROGATE: is_covered | may_move | (not game.is_surrogate),
        Assumption.OWN_DOMAIN: is_covered | (solved.is_in_domain == 1),
    }
    failures = sum(xp.where(is_met, 0, int(assumption)) for assumption, is_met in holds.items())
    failures = kept["failures"] | xp.asarray(failures, np.int32)
    if is_untested(game.loss) and type(comparator) is BestPoint:  # Its solver has made the test.
        failures &= ~int(Assumption.CONVEX)
        kept = kept | {"valid": kept["valid"] | (kept["failures"] == Assumption.CONVEX)}
    # Where a mixture can beat the learner's own comparator, only the main theorem covers it.
    is_main = comparator.mixes and not game.is_surrogate
    return {
        "tightest_bound": kept["bound" if is_main else "tightest_bound"],
        "regret": regret.astype(own.dtype),
        "expected_regret": expected.astype(own.dtype),
        "valid": kept["valid"] & (failures == 0),
        "failures": failures,
    }


def total_loss(kept: dict) -> np.ndarray:
    return kept["loss"].astype(float) + arrays_for(kept).nan_to_num(kept["loss_rounding"])


def excess(paid: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """What was paid beyond the rivals' losses. inf - inf is no regret."""
    with np.errstate(invalid="ignore"):
        return arrays_for(paid).where((paid == np.inf) & (rivals == np.inf), 0, paid - rivals)


def _regret(loss: np.ndarray, own: np.ndarray, solved: Solved) -> tuple[np.ndarray, np.ndarray]:
    """The regret, and how far a difference of two total losses may be from the exact one."""
    rounding = 64 * np.finfo(own.dtype).eps * (1 + abs(loss) + abs(own))
    direct, exact = loss - solved.loss, own + (solved.own_loss - solved.loss)
    return arrays_for(loss).where(abs(exact - direct) <= rounding, exact, direct), rounding


def regret_history(solved: Solved, history: dict) -> Array:
    """The regret after each round, from a history of the learner's own regret and its losses."""
    xp = arrays_for(history)
    own, totals = xp.asarray(history["regret"]), xp.asarray(history["losses"], float).cumsum()
    with np.errstate(invalid="ignore"):
        return jnp.asarray(_regret(totals, own, solved)[0], own.dtype)


def require_affordable(comparator: Comparator, game: Game, context: Context, ends: int) -> None:
    """Refuse to solve more of a game's prefixes than the comparator can in reasonable time."""
    most = np.inf if is_stated(comparator, "_solve_prefixes", "solve") else 2000
    if isinstance(comparator, BestPoint | BestMixture) and not is_linear(rules_of(game), context):
        most = min(most, 2000 if isinstance(game.loss, TWO_PIECES) else 20_000)
    if ends > most:
        raise ValueError(
            f"the {comparator.name} is solved after at most {most:,} of a game's rounds, and "
            f"{ends:,} were asked for; use ol.sweep with checkpoints=50, say"
        )


def every_prefix(
    comparator: Comparator, game: Game, sequence: Sequence, dtype: DTypeLike
) -> tuple[Solved, Prefixes]:
    require_affordable(comparator, game, sequence.context, rounds := rows_in(sequence.outcomes))
    try:
        return Solver(np.arange(rounds) + 1, dtype).solve(comparator, game, [sequence])[0]
    except (ValueError, TypeError, IndexError) as error:
        if is_stated(comparator, "_solve_prefixes", "solve"):
            raise
        raise ValueError(
            f"a recorded regret is against the best of the rounds so far, but the comparator "
            f"{comparator.name!r} cannot be solved for a part of the game ({error}). Let its "
            '`solve` take any number of rounds, or record "losses"'
        ) from error


def require_attainable(
    measure: Measure,
    learner: Learner,
    adversary: Adversary,
    rounds: int,
    dtype: DTypeLike,
    ends: int = 1,
) -> None:
    """Refuse quickly a true regret that does not exist, or that nobody asked to wait for."""
    require_experts(learner)
    if measure.online is not None and measure.online._NEEDS_WEIGHTS:
        raise ValueError(
            "a swap of experts has a regret only under a linear loss, which "
            "ol.comparators.Surrogate(ol.comparators.BestSwap()) gives"
        )
    require_solvable(adversary, rounds, dtype)
    if measure.solved is None or not measure.is_default:
        return
    game, context = measure.solved_game(learner), round_shapes(adversary, dtype)[1]
    require_convex(loss := game.loss)
    size = size_in(learner.game, adversary, dtype)
    most = _MOST_NUMBERS // size // (10 if isinstance(loss, TWO_PIECES) else 1)
    is_too_wide = size > _MOST_COORDINATES and loss is not None and not measure.is_pooled
    if rounds > most or is_too_wide:
        raise ValueError(
            f"{rounds:,} rounds with {size:,} experts or coordinates would take long to solve. The "
            f"limits are {most:,} such rounds and {_MOST_COORDINATES:,} coordinates, and "
            f"comparator=ol.comparators.{type(measure.solved).__name__}() lifts them"
        )
    require_affordable(measure.solved, game, context, ends)


def require_experts(learner: Learner) -> None:
    if learner.game.why_no_comparator:
        raise ValueError(f"the experts of {type(learner).__name__} are not kept after the game")


def require_best_point(measure: Measure, best: ArrayLike, kept: dict) -> None:
    """Refuse runs whose loss, by the tests of the gradient trick or by the solver, has no least."""
    if type(measure.solved) not in (BestPoint, BestMixture) or not is_concrete(kept):
        return
    is_bent = (kept["failures"] & Assumption.ABOVE_TANGENTS != 0) & np.isfinite(kept["loss"])
    if (is_bent & ~kept.get("is_bad", np.False_)).any():
        raise ValueError(
            "a test found the loss below its tangents, so it is not convex and its best point "
            "cannot be found; if it is convex, say so with ol.losses.Custom(fn, convex=True)"
        )
    if measure.is_default and np.any(best == -np.inf):
        raise ValueError("there is no best point, since the loss has no least value on the domain")


def has_bound_at_point(learner: Learner, measure: Measure, size: int) -> bool:
    comparator = measure.solved
    is_one_point = comparator is not None and comparator.mixes and not comparator.moves
    return is_one_point and not measure.is_pooled and follows_point(learner, size)


def points_for_bound(learner: Learner, measure: Measure, best: Prefixes) -> np.ndarray | None:
    """The comparator's point after each end, if the bound needs it; NaN outside the domain."""
    if best.points is None or not has_bound_at_point(learner, measure, best.points.shape[1]):
        return None
    with jax.core.eval_context():
        return within_domain(learner.game, best.points)


@compiled
def _bound_at(learner: Learner, carry: Carry, point: Array) -> Bound:
    return Match.of(learner, None, point.dtype).regrets(carry, Point(point)).bound


def compared(
    played: Result, learner: Learner, measure: Measure, comparator: Comparator, sequence: Sequence
) -> Regrets:
    """One run's regrets against a comparator."""
    game, kept, rounds = measure.solved_game(learner), as_report(played), rows_in(sequence.outcomes)
    require_best_point(measure, 0, kept)
    solver = Solver(np.array([rounds]), played.loss.dtype, keeps_paths=True)
    solved, best = solver.solve(comparator, game, [sequence])[0]
    require_best_point(measure, solved.loss, kept)
    if (points := points_for_bound(learner, measure, best)) is not None:
        carry = played._rest.carry._replace(state=played.state)
        there = _bound_at(learner, carry, points[0].astype(played.loss.dtype))
        kept = as_report(played := played.replace(_regrets=played._regrets._replace(bound=there)))
    given = comparator.movement(rounds), Solved(*(x[0] for x in solved)), kept
    found = jax.tree.map(jnp.asarray, against_solution(comparator, game, *given))
    bound = played.bound.replace(
        valid=found["valid"], _failed=found["failures"], _tighter=found["tightest_bound"]
    )
    regrets = found["regret"], found["expected_regret"], played.expert_regret
    return Regrets(*regrets, bound, best.whole)
