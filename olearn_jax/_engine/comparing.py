"""Regret against a comparator that is solved after the game."""

import contextlib
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import Movement
from olearn_jax._core.context import Context
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import compiled, is_tracing
from olearn_jax._engine import checks
from olearn_jax._engine.devices import round_shapes
from olearn_jax._engine.match import Drawn, Draws, loss_rounding
from olearn_jax._engine.result import Result
from olearn_jax._protocol.games import Game
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import BestExpert, BestMixture, BestPoint, Comparator, Solution
from olearn_jax.comparators._hindsight import Hindsight, in_float64, project
from olearn_jax.sets import Simplex


def sequence_of(
    adversary: Adversary, seed: Any, rounds: int, dtype: Any, outcomes: Array | None = None
) -> tuple[np.ndarray, Context]:
    """Every round of a game, on the host. `outcomes` are those that a reacting adversary chose."""
    if not is_concrete(adversary, seed, outcomes):
        raise ValueError(
            "a comparator is solved on the host, so the data cannot be traced: "
            "call ol.run outside jit and vmap, or use ol.sweep"
        )
    with jax.core.eval_context():
        drawn, context = jax.device_get(_draw_all(adversary, seed, rounds=rounds, dtype=dtype))
    return drawn if outcomes is None else np.asarray(outcomes), context


@compiled
def _draw_all(adversary: Adversary, seed: Any, rounds: int, dtype: Any) -> Drawn:
    return Draws.of(adversary, seed, dtype).block(0, rounds)


def require_solvable(adversary: Adversary, rounds: int, dtype: Any) -> None:
    """Refuse before the game a sequence that a comparator could not hold after it."""
    checks.require_room(
        f"the {rounds:,} rounds that a comparator needs",
        rounds * checks.bytes_in(round_shapes(adversary, dtype)),
        "play fewer rounds, or keep the default regret",
    )


class Solved(NamedTuple):
    """A comparator's best on one sequence, and what the learner's own regret is against."""

    solution: Solution
    own_loss: float
    """The total loss of the best expert or point, or NaN where that is not needed."""
    is_in_domain: bool

    @property
    def numbers(self) -> tuple:
        return self.solution.loss, self.own_loss, self.is_in_domain


def _own_comparator(game: Game, dtype: Any) -> Comparator | None:
    """In float32 a regret is far more exact than the difference of two large totals."""
    if dtype != np.float32:
        return None
    if game.comparator == "best expert" and game.domain is None:
        return BestExpert()
    return BestPoint() if game.comparator == "best point" and game.loss is None else None


def solve(comparator: Comparator, game: Game, sequence: tuple, dtype: Any) -> Solved:
    with jax.ensure_compile_time_eval() if is_tracing() else contextlib.nullcontext():
        solution = comparator.solve(game, *sequence)
        own = _own_comparator(game, dtype)
        own_loss = np.nan if own is None else own.solve(game, *sequence).loss
    is_covered = game.is_surrogate or comparator.moves or not comparator.mixes
    return Solved(solution, own_loss, is_covered or _is_in_domain(game, solution.point))


def _is_in_domain(game: Game, point: Any) -> bool:
    if np.ndim(point) != 1:
        return False
    point, domain = np.asarray(point, float), in_float64(game.domain or Simplex())
    return bool(np.linalg.norm(project(domain, point) - point) <= 1e-6 * np.linalg.norm(point))


def against_solution(
    comparator: Comparator,
    game: Game,
    movement: Movement | None,
    solved: tuple,
    kept: dict,
    xp: Any = np,
) -> dict[str, Any]:
    """What a comparator changes in runs' results, which have the names of a sweep's report.

    `solved` has the `numbers` of a `Solved`. `xp` is `jax.numpy` where the learner is traced.
    """
    (best, own_loss, is_in_domain), own = solved, kept["regret"]
    with np.errstate(invalid="ignore"):
        loss = kept["loss"].astype(float) + xp.nan_to_num(kept["loss_rounding"])
        rounding = _rounding(loss, own)
        direct, exact = loss - best, own + (own_loss - np.asarray(best, float))
        regret = xp.where(abs(exact - direct) <= rounding, exact, direct)
        expected = regret + (kept["expected_regret"] - own)
        is_covered = regret <= own + rounding
    is_fixed = not comparator.moves or (movement is not None and movement.switches == 0)
    holds = {
        Assumption.EXPERTS_ONLY: game.covers_mixtures or not comparator.mixes,
        # A theorem bounds the learner's own regret, and reaches the true one through the loss's
        # convexity or curvature. If the true one is larger, the theorem does not cover it.
        Assumption.SURROGATE: is_covered | (not (is_fixed and game.is_surrogate)),
        Assumption.OWN_DOMAIN: is_covered | (is_in_domain == 1),
    }
    failures = sum(xp.where(is_met, 0, int(assumption)) for assumption, is_met in holds.items())
    return {
        "regret": regret.astype(own.dtype),
        "expected_regret": expected.astype(own.dtype),
        "valid": kept["valid"] & (failures == 0),
        "failures": kept["failures"] | xp.asarray(failures, np.int32),
    }


def _rounding(loss: Any, regret: Any) -> Any:
    """How far the regret that is a difference of two total losses may be from the exact one."""
    return 64 * np.finfo(regret.dtype).eps * (1 + abs(loss) + abs(regret))


def regret_history(
    comparator: Comparator, game: Game, sequence: tuple, solved: Solved, history: dict, xp: Any
) -> Any:
    """The regret after each round, from a history of the learner's own regret and its losses."""
    past, own = Hindsight(game, *sequence), xp.asarray(history["regret"])
    if (best := comparator._running_losses(past, solved.solution)) is None:
        warnings.warn(
            f"the point of {comparator.name} is neither weights nor experts' numbers, so the "
            f"recorded regret is against the {game.comparator}",
            RuntimeWarning,
            stacklevel=5,
        )
        return own
    totals = xp.asarray(history["losses"], float).cumsum()
    if (own_comparator := _own_comparator(game, own.dtype)) is None:
        return (totals - best).astype(own.dtype)
    with np.errstate(invalid="ignore"):
        exact = own + (own_comparator._running_losses(past, solved.solution) - best)
        agrees = abs(exact - (totals - best)) <= _rounding(totals, own)
    return xp.where(agrees, exact, totals - best).astype(own.dtype)


def solve_all(
    comparator: Comparator, games: list[Game], sequences: Iterable, dtype: Any
) -> list[list[Solved]]:
    """For each sequence and game. Equal games share a solution."""
    leaves = (jax.tree.leaves(Game._like(game)) for game in games)
    keys = [tuple(np.asarray(x).tobytes() for x in each) for each in leaves]
    distinct, rows = dict(zip(keys, games, strict=True)), []
    for sequence in sequences:
        solved = {key: solve(comparator, game, sequence, dtype) for key, game in distinct.items()}
        if comparator.moves:  # A point for each round of each sequence may not fit in memory.
            solved = {
                k: x._replace(solution=x.solution.replace(point=None)) for k, x in solved.items()
            }
        rows.append([solved[key] for key in keys])
    return rows


def has_bound_at_point(learner: Learner, comparator: Comparator) -> bool:
    """Whether the learner, or the one inside it, has a tighter bound at the comparator's point."""
    is_fixed = type(comparator) in (BestPoint, BestMixture)
    if not is_fixed or type(learner)._bound_at is Learner._bound_at:
        return False
    inner = getattr(learner, "learner", None)
    return not isinstance(inner, Learner) or has_bound_at_point(inner, comparator)


def tightest_at(learner: Learner, result: Result, point: np.ndarray) -> Array:
    if not _is_in_domain(learner.game, point):
        return result.bound.tightest
    at_point = learner._bound_at(result.state, jnp.asarray(point, result.loss.dtype))
    return jnp.fmin(result.bound.tightest, at_point.value)


def compared(
    result: Result, learner: Learner, comparator: Comparator, movement: Any, sequence: tuple
) -> Result:
    """One run's result, with its regret against a comparator."""
    game, bound, history = learner.game, result.bound, dict(result.history)
    solved = solve(comparator, game, sequence, result.loss.dtype)
    kept = {name: getattr(result, name) for name in ("loss", "regret", "expected_regret")}
    kept |= {"loss_rounding": loss_rounding(result._rest.totals)}
    kept |= {"valid": bound.valid, "failures": bound._failed}
    xp: Any = np if is_concrete(kept) else jnp
    kept = {name: xp.asarray(x) for name, x in kept.items()}
    found = against_solution(comparator, game, movement, solved.numbers, kept, xp)
    if "regret" in history:
        history["regret"] = jnp.asarray(
            regret_history(comparator, game, sequence, solved, history, xp)
        )
    if has_bound_at_point(learner, comparator):
        bound = bound.replace(_tighter=tightest_at(learner, result, solved.solution.point))
    return result.replace(
        regret=jnp.asarray(found["regret"]),
        expected_regret=jnp.asarray(found["expected_regret"]),
        bound=bound.replace(
            valid=jnp.asarray(found["valid"]), _failed=jnp.asarray(found["failures"])
        ),
        comparator=comparator.name,
        solution=solved.solution,
        history=history,
    )
