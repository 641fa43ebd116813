"""One round: the move is made once, and is then passed as a value to the game and the update."""

from collections.abc import Callable
from typing import Generic, TypeVar

from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree, Record, with_integers_of
from olearn_jax._core.score import Score
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner, State

Memory = TypeVar("Memory")


class Round(Record, Generic[State]):
    """All that happened in one round. A function in `record=` gets one.

    Attributes:
        t: The round's index, from 0.
        state: The learner's state before the round.
        context: What it knew before it moved.
        weights: The weights, or the point, behind its action.
        action: What it played.
        outcome: The experts' losses, the gradient or the outcome that followed.
        loss: What it paid.
        next_state: Its state after the round.
    """

    t: Array | int
    state: State
    context: Context
    weights: PyTree
    action: PyTree
    outcome: PyTree
    loss: Array
    next_state: State


def play_round(
    learner: Learner[State],
    t: Array | int,
    state: State,
    context: Context,
    reveal: Callable[[Move[State]], tuple[Array, Memory]],
) -> tuple[Round[State], Score, Memory]:
    """`reveal` is the opponent, who sees the move, and returns the outcome and what it keeps."""
    move = learner.move(state, context)
    outcome, memory = reveal(move)
    after = with_integers_of(state, learner.learn_from(state, move, outcome))
    score = learner.game.score(move, outcome)
    round = Round(t, state, context, move.weights, move.action, outcome, score.loss, after)
    return round, score, memory
