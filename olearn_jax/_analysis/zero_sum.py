"""Two learners against each other in a zero-sum matrix game."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.context import EMPTY
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import Record, cast_floats
from olearn_jax._core.random import as_key, split_seed
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.score import Sum
from olearn_jax._core.tracing import compiled, holds_users_code
from olearn_jax._engine import checks, precision
from olearn_jax._engine.host_randomness import keyed_shapes
from olearn_jax._protocol.games import Move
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
    leaves = [x if isinstance(x, Array) else np.asarray(x) for x in jax.tree.leaves(matrix)]
    with precision.widened(is_wide := precision.must_widen(leaves)):
        found = _checked_play(row, column, as_float(matrix), rounds, seed)
    return precision.in_numpy(found) if is_wide else found


def _checked_play(
    row: Learner, column: Learner, matrix: Array, rounds: int, seed: int
) -> Equilibrium:
    if matrix.ndim < 2 or matrix.size == 0:
        raise ValueError(f"the matrix must have shape (..., M, N), not {matrix.shape}")
    if is_concrete(matrix) and not jnp.isfinite(matrix).all():
        raise ValueError("the matrix has an entry that is NaN or infinite")
    rounds = require_count("rounds", rounds, f"[1, {checks.MOST_ROUNDS}]")
    size = rounds * matrix[..., 0, 0].nbytes
    checks.require_room(f"the gaps of {rounds:,} rounds", size, "play fewer rounds or games")
    for player, size in zip((row, column), matrix.shape[-2:], strict=True):
        if holds_users_code(player):
            keyed_shapes(_first_round, player, jax.ShapeDtypeStruct((size,), matrix.dtype))
    found = _play_all(row, column, matrix, jnp.uint32(seed), rounds=rounds)
    if is_concrete(found) and jnp.isnan(found.gap).any():
        first = jnp.isnan(found.gap_curve).reshape(-1, rounds).any(0).argmax() + 1
        suspect = unproved_weigher(row, column)
        cause = f", or else {suspect}'s are negative or do not sum to 1" if suspect else ""
        raise ValueError(f"a learner's weights are NaN in round {first}{cause}")
    return found


def _first_round(player: Learner, losses: Array) -> Round:
    state = player.init(losses.size, jax.random.key(0))
    return play_round(player, 0, state, EMPTY, lambda _: (losses, ()))[0]


@compiled
def _play_all(
    row: Learner, column: Learner, matrix: Array, seed: Array, rounds: int
) -> Equilibrium:
    play: Callable = functools.partial(
        _play, cast_floats((row, column), matrix.dtype), seed, rounds, math.prod(matrix.shape[:-2])
    )
    for _ in range(matrix.ndim - 2):
        play = jax.vmap(play)
    return play(matrix)


def _play(
    players: tuple[Learner, Learner], seed: Array, rounds: int, count: int, matrix: Array
) -> Equilibrium:
    games = [_as_seen(*pair) for pair in zip(players, (matrix, -matrix.T), strict=True)]

    def averages(totals: Sum) -> tuple[Array, Array, Array, Array]:
        x, y = (total / total.sum() for total in totals.value)
        return x, y, (matrix * y).sum(1).min(), (matrix.T * x).sum(1).max()

    def step(carry: tuple[list, Sum], t: Array) -> tuple[tuple[list, Sum], Array]:
        states, totals = carry

        def column_replies(move: Move) -> tuple[Array, Round]:
            losses = (games[1] * move.action).sum(1)
            reply, _, _ = play_round(players[1], t, states[1], EMPTY, lambda _: (losses, ()))
            return (games[0] * reply.action).sum(1), reply

        first, _, second = play_round(players[0], t, states[0], EMPTY, column_replies)
        after = [first.next_state, second.next_state], totals.add([first.action, second.action])
        states, totals = cast_floats(after, matrix.dtype)
        _, _, lower, upper = averages(totals)
        return (states, totals), upper - lower

    sides = zip(players, matrix.shape, split_seed(seed), strict=True)
    states = [player.init(size, as_key(key_data)) for player, size, key_data in sides]
    for player, state in zip(players, states, strict=True):
        checks.require_room_to_play(player, state, matrix, count)
    start = states, Sum.zeros_like([matrix[:, 0], matrix[0]])
    (_, totals), gaps = lax.scan(step, cast_floats(start, matrix.dtype), jnp.arange(rounds))
    x, y, lower, upper = averages(totals)
    return Equilibrium(x, y, (lower + upper) / 2, gaps[-1], gaps)


def _as_seen(learner: Learner, game: Array) -> Array:
    if not learner.assumes_unit_losses:
        return game
    return (game - game.min()) / jnp.where(jnp.ptp(game) > 0, jnp.ptp(game), 1)
