"""Two learners against each other in a zero-sum matrix game."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.context import EMPTY
from olearn_jax._core.logspace import as_float
from olearn_jax._core.masks import unmasked
from olearn_jax._core.module import PyTree, Record, cast_floats, with_integers_of
from olearn_jax._core.proofs import with_blank_proofs, without_proofs
from olearn_jax._core.random import as_key, split_seed
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.score import Sum
from olearn_jax._core.sums import in_precision
from olearn_jax._core.tracing import holds_users_code, one_call
from olearn_jax._engine import checks, precision
from olearn_jax._engine.host_randomness import keyed_shapes
from olearn_jax._engine.scans import Loop, Scan
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_grids, unproved_weigher
from olearn_jax._protocol.rounds import Round, play_round
from olearn_jax.sets import Simplex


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
    As in `run`, a float64 matrix is played in float64.

    Args:
        row: The learner that picks a row, and pays the entry.
        column: The learner that picks a column, and receives it.
        matrix: The game, of shape (M, N), or several, of shape (..., M, N).
        rounds: How many rounds to play.
        seed: For learners that sample.
    """
    for learner in (row, column):
        checks.require_learner(learner)
        if learner.feedback != "losses" and not isinstance(getattr(learner, "domain", 0), Simplex):
            raise TypeError(f"{type(learner).__name__} does not play weights against losses")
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
    for player, size in zip(players, matrices.shape[1:], strict=True):
        if holds_users_code(player):
            keyed_shapes(_first_round, player, jax.ShapeDtypeStruct((size,), matrices.dtype))
    # From its least entry, so that a large offset costs no digits.
    least = matrices.min((1, 2))
    games = _Game(matrices - least[:, None, None], least, matrices.max((1, 2)) - least)
    shared = players, np.uint32(seed) if is_concrete(seed) else jnp.uint32(seed)
    (x, y, value), gaps = Scan(_LOOP, shared, games)(shared, games, (), rounds)
    if is_concrete(gaps) and np.isnan(gaps[:, -1]).any():
        suspect = unproved_weigher(*players)
        cause = f", or else {suspect}'s are negative or do not sum to 1" if suspect else ""
        raise ValueError(
            f"a learner's weights are NaN in round {np.isnan(gaps).any(0).argmax() + 1}{cause}"
        )
    return Equilibrium(x, y, value, gaps[:, -1], gaps)


def _first_round(player: Learner, losses: Array) -> Round:
    state = player.init(losses.size, jax.random.key(0))
    return play_round(player, 0, state, EMPTY, lambda _: (losses, ()))[0]


class _Game(NamedTuple):
    excess: Array | np.ndarray
    least: Array | np.ndarray
    span: Array | np.ndarray


class _Play(NamedTuple):
    """A player's strategy, its mass, and its product with the game's excess. Or their sums."""

    strategy: Array
    mass: Array
    product: Array


def _start(given: tuple) -> tuple[PyTree, Sum]:
    (players, seed), game = given
    (m, n), dtype = game.excess.shape, game.excess.dtype
    sides = zip(cast_floats(players, dtype), (m, n), split_seed(seed), strict=True)
    states = [in_precision(x.init(size, as_key(key_data)), dtype) for x, size, key_data in sides]
    for player, state in zip(players, states, strict=True):
        checks.require_room_to_play(player, state, game)
    zeros = [
        _Play(*(jnp.zeros(x, dtype) for x in (own, (), other))) for own, other in ((m, n), (n, m))
    ]
    return without_proofs(states), Sum.zeros_like(zeros)


def _step(given: tuple, carry: tuple[PyTree, Sum], row: tuple, t: Array) -> tuple[tuple, Array]:
    (players, _), (excess, least, span) = given
    players, states = cast_floats(players, excess.dtype), with_blank_proofs(carry[0])
    moves = [player.move(state) for player, state in zip(players, states, strict=True)]
    x, y = (move.action.astype(excess.dtype) for move in moves)
    plays = [
        _Play(x, x.sum(), (excess * x[:, None]).sum(0)),
        _Play(y, y.sum(), (excess * y).sum(1)),
    ]

    def learnt(side: int) -> PyTree:
        player, other, sign = players[side], plays[1 - side], 1 - 2 * side
        if player.assumes_unit_losses:
            losses = (side * span + sign * other.product) / jnp.where(span > 0, span, 1)
        else:
            losses = sign * (
                other.product if player.ignores_shifts else other.product + least * other.mass
            )
        after = player.learn_from(states[side], moves[side], losses)
        return cast_floats(with_integers_of(states[side], after), excess.dtype)

    lower, upper = _interval(totals := carry[1].add(plays))
    return (without_proofs([learnt(0), learnt(1)]), totals), upper - lower


def _interval(totals: Sum) -> tuple[Array, Array]:
    """What each player's average guarantees, beyond the game's least entry."""
    row, column = totals.high
    return column.product.min() / column.mass, row.product.max() / row.mass


def _finish(given: tuple, carry: tuple[PyTree, Sum]) -> tuple[Array, Array, Array]:
    (row, column), (lower, upper) = carry[1].value, _interval(carry[1])
    return (
        row.strategy / row.mass,
        column.strategy / column.mass,
        given[1].least + (lower + upper) / 2,
    )


_LOOP = Loop(_start, _step, _finish)
