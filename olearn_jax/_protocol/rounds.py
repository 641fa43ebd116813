"""One round: the move is made once, and is then passed as a value to the game and the update."""

from collections.abc import Callable
from typing import Any, TypeVar

from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import Record, field, with_integers_of
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.tracing import holds_users_code, is_users
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.guards import nan_unless_distribution, require_fit, require_read
from olearn_jax._protocol.inheritance import precedes
from olearn_jax._protocol.learner import Learner, State

Memory = TypeVar("Memory")
_OF_THE_GAME = "score", "regret", "feedback", "comparator"
_PUBLIC = "predict", "update", "weights", "log_weights", *_OF_THE_GAME


class Round(Record):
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

    t: Array
    state: Any
    context: Context
    weights: Array
    action: Array
    outcome: Array
    loss: Array
    next_state: Any


def play_round(
    learner: Learner[State],
    t: Any,
    state: State,
    context: Context,
    reveal: Callable[[Move], tuple[Array, Memory]],
    *,
    played: tuple[State] | None = None,
) -> tuple[Round, Score, Memory]:
    """Every loop plays its rounds with this.

    Args:
        learner: The learner.
        t: The round's index.
        state: The learner's state.
        context: What it knows before it moves.
        reveal: The opponent, who sees the move, and returns the outcome and whatever it keeps.
        played: For an outcome that may be late, the state from which the move was made.
    """
    require_read(learner, context)
    move = make_move(learner, state if played is None else played[0], context)
    outcome, memory = reveal(move)
    after = learn(learner, state, move if played is None else move._delayed("possible"), outcome)
    after = with_integers_of(state, after) if holds_users_code(learner) else after
    score = game_of(learner).score(move, outcome)
    round = Round(t, state, context, move.weights, move.action, outcome, score.loss, after)
    return round, score, memory


def make_move(learner: Learner[State], state: State, context: Context) -> Move:
    move = _rule_of(learner)._make_move(learner, state, context)
    is_passed_on = isinstance(move.inner, Move) and move.weights is move.inner.weights
    if is_users(type(learner)) and not is_passed_on and game_of(learner)._needs_distribution:
        return nan_unless_distribution(move)
    return move


def act(learner: Learner, move: Move) -> Move:
    """The move with the action that follows from its weights, if a reduction has changed those."""
    return _rule_of(learner)._with_action(learner, move)


def learn(learner: Learner[State], state: State, move: Move, outcome: Array) -> State:
    require_fit(learner, move.weights, outcome)
    feedback = game_of(learner)._feedback(move, outcome)
    return _rule_of(learner)._learn_from_move(learner, state, move, feedback)


def game_of(learner: Learner) -> Game:
    """The learner's game, or one that calls what its class has written in place of that."""
    kind = type(learner)
    is_written = any(getattr(kind, name) is not getattr(Learner, name) for name in _OF_THE_GAME)
    if is_written and _rule_of(learner) is Learner:
        return WrittenGame._like(learner.game, learner=learner)
    return learner.game


def _rule_of(learner: Learner) -> type[Learner]:
    """A class that overrides a public method is driven through those, as `Learner` does it."""
    kind = type(learner)
    return Learner if precedes(kind, _PUBLIC, ["_make_move", "_learn_from_move"]) else kind


class WrittenGame(Game):
    """The game as a learner's own public methods state it."""

    learner: Learner = field(kw_only=True)

    _scores_any_weights = False

    def score(self, move: Move, outcome: Array, /) -> Score:
        return self.learner.score(move.state, outcome, move.context)

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        return self.learner.regret(totals)

    @property
    def outcomes(self) -> str:
        return self.learner.feedback

    @property
    def comparator(self) -> str:
        return self.learner.comparator

    @property
    def _pays_dot_or_mix(self) -> bool:
        is_native = not precedes(type(self.learner), ["score", "regret"], ["_make_move"])
        return is_native and self.learner.game._pays_dot_or_mix

    @property
    def _curvature(self) -> Any:
        return self.learner.game._curvature

    @property
    def _samples(self) -> bool:
        return self.learner.game._samples
