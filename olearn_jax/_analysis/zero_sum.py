"""Two learners against each other in a zero-sum matrix game."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float
from olearn_jax._core.masks import unmasked
from olearn_jax._core.module import PyTree, Record, cast_floats
from olearn_jax._core.proofs import with_blank_proofs, without_proofs
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.score import Sum
from olearn_jax._core.stakes import Stakes
from olearn_jax._core.tracing import one_call
from olearn_jax._engine import checks, precision
from olearn_jax._engine.joint_round import first_states, nan_weights, play_jointly, require_player
from olearn_jax._engine.scans import Loop, Scan
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_grids


class Equilibrium(Record):
    """The average play of a zero-sum game. Each array has the leading axes of the matrices.

    Attributes:
        row: The row player's average strategy.
        column: The column player's.
        value: The middle of the interval that these two prove the game's value to be in.
        gap: The length of that interval, which is the duality gap.
        gap_curve: The gap of the averages after each round.
    """

    row: Array
    column: Array
    value: Array
    gap: Array
    gap_curve: Array


@one_call()
def zero_sum(
    row: Learner, column: Learner, matrix: ArrayLike, *, rounds: int, seed: int = 0
) -> Equilibrium:
    """Let two learners play a matrix game. This is an ordinary JAX function.

    The gap is the sum of their average regrets. It falls like 1 / sqrt(T) for `Hedge`, and like
    1 / T for `OptimisticHedge`. A learner that assumes losses in [0, 1] sees the game moved there.
    As in `run`, a float64 matrix is played in float64. For grids, bounds and more players, use
    `self_play`.

    Args:
        row: The learner that picks a row, and pays the entry.
        column: The learner that picks a column, and receives it.
        matrix: The game, of shape (M, N), or several, of shape (..., M, N).
        rounds: How many rounds to play.
        seed: For learners that sample.
    """
    for learner in (row, column):
        checks.require_learner(learner)
        require_player(learner)
    refuse_grids(row, column)
    matrix = as_float(matrix) if not is_concrete(matrix) else np.asarray(unmasked(matrix))
    if matrix.ndim < 2 or matrix.size == 0:
        raise ValueError(f"the matrix must have shape (..., M, N), not {matrix.shape}")
    if is_concrete(matrix) and not np.isfinite(matrix).all():
        raise ValueError("the matrix has an entry that is NaN or infinite")
    rounds = require_count("rounds", rounds, f"[1, {checks.MOST_ROUNDS}]")
    with precision.widened(is_wide := precision.must_widen([matrix])):
        dtype = jax.dtypes.canonicalize_dtype(np.result_type(np.float32, matrix.dtype))
        matrices = matrix.astype(dtype).reshape(-1, *matrix.shape[-2:])
        found = _play((row, column), matrices, rounds, seed)
    found = jax.tree.map(lambda x: x.reshape((*matrix.shape[:-2], *x.shape[1:]))[()], found)
    return precision.in_numpy(found) if is_wide else jax.device_put(found)


def _play(
    players: tuple[Learner, Learner], matrices: Array | np.ndarray, rounds: int, seed: int
) -> Equilibrium:
    size = rounds * len(matrices) * matrices.dtype.itemsize
    checks.require_room(f"the gaps of {rounds:,} rounds", size, "play fewer rounds or games")
    shared = players, checks.require_seed(seed)
    stakes = Stakes.of_matrix(matrices)  # type: ignore[arg-type]
    (x, y, value), gaps = Scan(_LOOP, shared, stakes)(shared, stakes, (), rounds)
    if is_concrete(gaps) and np.isnan(gaps[:, -1]).any():
        raise ValueError(nan_weights(players, np.isnan(gaps).any(0).argmax() + 1))
    return Equilibrium(x, y, value, gaps[:, -1], gaps)


def _start(given: tuple) -> tuple[PyTree, Sum]:
    """The totals are those of the players' strategies and of their losses."""
    (players, seed), stakes = given
    states = first_states(cast_floats(players, stakes.excess.dtype), stakes, seed)
    zeros = tuple(jnp.zeros(count, stakes.excess.dtype) for count in stakes.actions)
    return without_proofs(states), Sum.zeros_like((zeros, zeros))


def _step(given: tuple, carry: tuple[PyTree, Sum], row: tuple, t: Array) -> tuple[tuple, Array]:
    (players, _), stakes = given
    players, states = cast_floats(players, stakes.excess.dtype), with_blank_proofs(carry[0])
    joint = play_jointly(players, states, stakes)
    totals = carry[1].add((tuple(move.action for move in joint.moves), joint.losses))
    lower, upper = _interval(stakes, totals, t + 1)
    return (without_proofs(joint.next_states), totals), upper - lower


def _interval(stakes: Stakes, totals: Sum, rounds: Array) -> tuple[Array, Array]:
    """What each player's average guarantees, beyond the game's least entry."""
    of_row, of_column = (losses.min() / rounds.astype(losses.dtype) for losses in totals.high[1])
    return of_row, stakes.span[1] - of_column


def _finish(given: tuple, carry: tuple[PyTree, Sum]) -> tuple[Array, Array, Array]:
    (row, column), stakes = carry[1].value[0], given[1]
    lower, upper = _interval(stakes, carry[1], row.sum())
    return row / row.sum(), column / column.sum(), stakes.least[0] + (lower + upper) / 2


_LOOP = Loop(_start, _step, _finish)
