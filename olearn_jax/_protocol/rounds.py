"""One round: the move is made once, and is then passed as a value to the game and the update."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar, runtime_checkable

from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree, Record, with_integers_of
from olearn_jax._core.score import Score
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner, State

Memory = TypeVar("Memory")


@runtime_checkable
class Averages(Protocol):
    """A learner that turns its points into one, as `OnlineToBatch` does."""

    def average(self, state: PyTree) -> PyTree: ...

    def excess_bound(self, state: PyTree, point: PyTree = None) -> Bound: ...


def as_averaging(learner: Learner | None) -> Averages:
    if not isinstance(learner, Averages):
        raise TypeError(
            f"{type(learner).__name__} keeps no average; "
            "write ol.GradientTrick(ol.OnlineToBatch(rule), loss)"
        )
    return learner


class Round(Record, Generic[State]):
    """All that happened in one round. A function in `record=` gets one.

    Attributes:
        t: The round's index, from 0.
        state: The learner's state before the round.
        context: What it knew before it moved.
        weights: The weights, or the point, behind its action.
        action: What it played. For a model it is the parameters, in their own structure.
        outcome: The experts' losses, the gradient or the outcome that followed.
        loss: What it paid.
        next_state: Its state after the round.
        learner: The learner, at this run's settings.
    """

    t: Array | int
    state: State
    context: Context
    weights: PyTree
    action: PyTree
    outcome: PyTree
    loss: Array
    next_state: State
    learner: Learner[State] | None = None

    @property
    def average(self) -> PyTree:
        """Under `OnlineToBatch`, the average of the points up to this round's."""
        return as_averaging(self.learner).average(self.next_state)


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
    score = (game := learner.game).score(move, outcome)
    action = game.structured(move.action)
    round = Round(t, state, context, move.weights, action, outcome, score.loss, after, learner)
    return round, score, memory
