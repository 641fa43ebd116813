"""One round of several learners against one another, for `self_play` and `zero_sum` alike."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY
from olearn_jax._core.module import PyTree, cast_floats, with_integers_of
from olearn_jax._core.random import Seed, as_key, split_seed
from olearn_jax._core.stakes import Stakes
from olearn_jax._core.sums import in_precision
from olearn_jax._core.tracing import holds_users_code
from olearn_jax._engine import checks
from olearn_jax._engine.host_randomness import keyed_shapes
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.guards import nan_unless_distribution
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import unproved_weigher
from olearn_jax._protocol.rounds import Round, play_round
from olearn_jax.sets import Simplex
from olearn_jax.sets._base import is_a


class JointRound(NamedTuple):
    """Each field has an entry for each player.

    Attributes:
        losses: Those of its actions, above its least in the game.
        faced: The moves as the last player found them. If updates alternate, the others have by
            then made their next ones.
    """

    moves: tuple[Move, ...]
    losses: tuple[Array, ...]
    next_states: tuple[PyTree, ...]
    faced: tuple[Move, ...]


def require_player(learner: Learner) -> None:
    is_on_simplex = learner.feedback == "gradient" and is_a(learner.game.domain, Simplex)
    if learner.feedback != "losses" and not is_on_simplex:
        raise TypeError(
            f"{type(learner).__name__} does not play weights against losses; a player is an expert "
            "learner, a bandit learner, or a point learner on ol.sets.Simplex()"
        )


def first_states(players: Sequence[Learner], stakes: Stakes, seed: Seed) -> tuple[PyTree, ...]:
    states, dtype, keys = [], stakes.excess.dtype, split_seed(seed, len(players))
    for player, size, key_data in zip(players, stakes.actions, keys, strict=True):
        if holds_users_code(player):
            keyed_shapes(_first_round, player, jax.ShapeDtypeStruct((size,), dtype))
        states.append(in_precision(player.init(size, as_key(key_data)), dtype))
        checks.require_room_to_play(player, states[-1], stakes)
    return tuple(states)


def _first_round(player: Learner, losses: Array) -> Round:
    state = player.init(losses.size, jax.random.key(0))
    return play_round(player, 0, state, EMPTY, lambda _: (losses, ()))[0]


def play_jointly(
    players: Sequence[Learner], states: Sequence[PyTree], stakes: Stakes, alternate: bool = False
) -> JointRound:
    """Each learns the losses of its actions against what the others play, or draw."""

    def move_of(player: Learner, state: PyTree) -> Move:
        move = player.move(state)
        move = nan_unless_distribution(move) if player.feedback == "gradient" else move
        return cast_floats(move, stakes.excess.dtype)

    moves = tuple(map(move_of, players, states))
    faced, losses, next_states = list(moves), [], []
    for index, (player, state) in enumerate(zip(players, states, strict=True)):
        losses.append(stakes.losses(index, [move.action for move in faced]))
        after = player.learn_from(state, moves[index], as_told(player, losses[-1], stakes, index))
        next_states.append(cast_floats(with_integers_of(state, after), stakes.excess.dtype))
        if alternate and index < len(players) - 1:
            faced[index] = move_of(player, next_states[-1])
    return JointRound(moves, tuple(losses), tuple(next_states), tuple(faced))


def nan_weights(players: Sequence[Learner], round: int) -> str:
    """The message for a game that gave a NaN."""
    suspect = unproved_weigher(*players)
    cure = "" if suspect else "; ol.Projected keeps a point learner on the simplex"
    return (
        f"a learner's weights are NaN in round {round}, or else {suspect or 'a point learner'}'s "
        f"are negative or do not sum to 1{cure}"
    )


def unit_of(player: Learner, stakes: Stakes, index: int) -> Array | float:
    """The loss in the game that a player is told as 1."""
    span = stakes.span[index]
    return jnp.where(span > 0, span, 1) if player.assumes_unit_losses else 1.0


def as_told(player: Learner, excess: Array, stakes: Stakes, index: int) -> Array:
    """A learner that assumes losses in [0, 1] sees the game moved there."""
    if player.assumes_unit_losses:  # Rounding must not take a loss outside.
        return jnp.clip(excess / unit_of(player, stakes, index), 0, 1)
    return excess if player.ignores_shifts else stakes.least[index] + excess
