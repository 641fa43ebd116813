"""The base class of reductions: learners that pass each round on to an inner learner."""

from typing import Any, ClassVar, NamedTuple

from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, Movement, Rival
from olearn_jax._core.context import EMPTY, Context, played_state, with_sleepers
from olearn_jax._core.logspace import softmax
from olearn_jax._core.module import Path, Scalar, field
from olearn_jax._core.score import Score, Sum
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.guards import checked, refuse_bandit
from olearn_jax._protocol.inheritance import precedes
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import act, game_of, learn, make_move

INSIDE_IMPORTANCE_WEIGHTED = "wrap an expert learner, and put ol.bandits.ImportanceWeighted outside"


class Nested(NamedTuple):
    inner: Any
    own: Any = ()


class InnerGame(Game):
    """The inner learner's game, in which the reduction's move is scored."""

    reduction: Any = field(kw_only=True)

    @property
    def inner(self) -> Game:
        return game_of(self.reduction._inner())

    def score(self, move: Move, outcome: Array, /) -> Score:
        inner = game_of(self.reduction._inner(move.state.own))
        return inner.score(move.inner._playing(move), outcome)

    def _log_action(self, move: Move) -> Array | None:
        return self.inner._log_action(move.inner._playing(move))

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        return self.inner.regret(totals)

    outcomes = property(lambda self: self.inner.outcomes)
    comparator = property(lambda self: self.inner.comparator)
    _pays_dot_or_mix = property(lambda self: self.inner._pays_dot_or_mix)
    _curvature = property(lambda self: self.inner._curvature)
    _samples = property(lambda self: self.inner._samples)
    _scores_any_weights = property(lambda self: self.inner._scores_any_weights)


class Reduction(Learner[Nested]):
    """A learner around a learner, which turns the inner learner's bound into its own.

    A subclass writes any of `init_own`, `reweigh`, `translate` and `lift_bound`. Its state has two
    parts, `inner` and `own`. Its moves are scored in the inner learner's game, on the outcomes as
    they were before `translate`.

    Args:
        learner: The inner learner.
    """

    learner: Learner

    _RULE: ClassVar = (*Learner._RULE, "init_own", "reweigh", "translate")
    _PROOF: ClassVar = ("lift_bound",)
    _LIFTS_TRACKING: ClassVar = False  # Whether `lift_bound` holds for moving comparators too.
    _TAKES_BANDITS: ClassVar = False

    def init_own(self, size: int, key: Array | None) -> Any:
        """The reduction's own part of the first state."""
        return ()

    def reweigh(self, own: Any, weights: Array, context: Context) -> Array:
        """The weights to play, given the inner learner's."""
        return weights

    def translate(self, own: Any, move: Move, outcome: Array, /) -> tuple[Array, Any]:
        """What to tell the inner learner of a round, and the reduction's own next state."""
        return outcome, own

    def lift_bound(self, own: Any, bound: Bound) -> Bound:
        """The reduction's bound, given the inner learner's. By default it has none."""
        return NO_THEOREM

    # A round, in terms of those four.

    def _inner(self, own: Any = None) -> Learner:
        """The inner learner as it is run."""
        return self.learner

    def _inner_context(self, context: Context) -> Context:
        return context

    def _inner_weights(self, state: Nested, context: Context) -> Move:
        inner = make_move(self._inner(state.own), state.inner, self._inner_context(context))
        return Move(state, context, inner.weights, inner.action, inner, inner._log_weights)

    def _weigh(self, state: Nested, context: Context) -> Move:
        move = self._inner_weights(state, context.replace(played=None, paid=None))
        weights = self.reweigh(state.own, move.weights, move.context)
        return move if weights is move.weights else move._with_weights(weights)

    def _with_action(self, move: Move) -> Move:
        if move.weights is move.inner.weights:
            return move
        return move._playing(act(self._inner(move.state.own), move.inner._playing(move)))

    def _make_move(self, state: Nested, context: Context) -> Move:
        return self._with_action(self._weigh(state, context))

    def _learn_from_move(self, state: Nested, move: Move, feedback: Array) -> Nested:
        if not isinstance(translated := self.translate(state.own, move, feedback), tuple):
            raise TypeError(f"{type(self).__name__}.translate must return (outcome, own)")
        outcome, own = translated
        is_as_paid = outcome is feedback and move.weights is move.inner.weights
        return self._tell(state, own, move if is_as_paid else move.replace(_paid=None), outcome)

    def _tell(self, state: Nested, own: Any, move: Move, outcome: Array) -> Nested:
        """The state once the inner learner is told a translated outcome."""
        inner = move.inner.replace(_paid=move._paid)
        return Nested(learn(self._inner(own), state.inner, inner, outcome), own)

    # The public protocol, in terms of that.

    def check(self) -> None:
        if not isinstance(self.learner, Learner):
            raise TypeError(
                f"{type(self).__name__} wraps a learner, such as ol.Hedge(eta=0.1), "
                f"not {self.learner!r}"
            )
        if not self._TAKES_BANDITS:
            refuse_bandit(self.learner, type(self).__name__, INSIDE_IMPORTANCE_WEIGHTED)
        if self._writes("reweigh") and not game_of(self.learner)._scores_any_weights:
            raise TypeError(
                f"{type(self).__name__} changes the weights, but {type(self.learner).__name__} "
                "scores its own moves; wrap the learner that takes the losses or the gradients"
            )

    def init(self, size: int, key: Array | None = None) -> Nested:
        own = self.init_own(size, key)
        return Nested(self._inner(own).init(size, key), own)

    def predict(self, state: Nested, context: Context = EMPTY) -> Array:
        return self._with_action(self._as_written("predict", state, context)).action

    def update(self, state: Nested, outcome: Array, /, context: Context = EMPTY) -> Nested:
        move = self._played("update", state, outcome, context).replace(_paid=context.paid)
        move = move if context.played is None else move._delayed(context._delay)
        return self._learn_from_move(state, move, self.game._feedback(move, outcome))

    @checked
    def score(self, state: Nested, outcome: Array, /, context: Context = EMPTY) -> Score:
        return self.game.score(self._played("score", state, outcome, context), outcome)

    @checked
    def weights(self, state: Nested, context: Context = EMPTY) -> Array:
        return self._as_written("weights", state, context).weights

    @checked
    def log_weights(self, state: Nested, context: Context = EMPTY) -> Array:
        return self._weigh(state, context).log_weights

    def bound(self, state: Nested) -> Bound:
        return self._lifted(state, self._inner(state.own).bound(state.inner))

    def tracking_bound(self, state: Nested, movement: Movement) -> Bound:
        if not self._LIFTS_TRACKING:
            return super().tracking_bound(state, movement)
        return self._lifted(state, self._inner(state.own).tracking_bound(state.inner, movement))

    def _bound_at(self, state: Nested, point: Array) -> Bound:
        if not self._LIFTS_TRACKING:
            return self.bound(state)
        return self._lifted(state, self._inner(state.own)._bound_at(state.inner, point))

    def _bound_against(self, state: Nested, rival: Rival) -> Bound:
        # Among sleepers other weights are played, and they have other swaps.
        if not self._LIFTS_TRACKING or (rival.swaps and "awake" in self.reads):
            return super()._bound_against(state, rival)
        return self._lifted(state, self._inner(state.own)._bound_against(state.inner, rival))

    def admit(self, state: Nested, count: int) -> Nested:
        return state._replace(inner=self._inner(state.own).admit(state.inner, count))

    @property
    def reads(self) -> tuple[str, ...]:
        return self.learner.reads

    @property
    def assumes_unit_losses(self) -> bool:
        return self.learner.assumes_unit_losses

    @property
    def mix_rate(self) -> Scalar | None:
        return self._inner().mix_rate

    @property
    def game(self) -> Game:
        return InnerGame._like(self._inner().game, reduction=self)

    def _fields_for(self, source: str) -> list[Path]:
        inner = [("learner", *path) for path in self.learner._fields_for(source)]
        return super()._fields_for(source) + inner

    def _lifted(self, state: Nested, inner: Bound) -> Bound:
        """Unless `lift_bound` says otherwise, what the inner bound assumes is assumed still."""
        if not (isinstance(self.game, InnerGame) or game_of(self.learner)._pays_dot_or_mix):
            return NO_THEOREM
        bound = self.lift_bound(state.own, inner)
        if not isinstance(bound, Bound):
            raise TypeError(f"{type(self).__name__}.lift_bound must return an ol.Bound")
        if bound.value is not inner.value and bound.per_expert is inner.per_expert:
            bound = bound.replace(per_expert=None)
        in_expectation = bound.in_expectation or inner.in_expectation
        bound = bound._along_with(inner)
        return (
            bound.replace(in_expectation=in_expectation) if inner.kind != "likely" else NO_THEOREM
        )

    def _require_feedback(self, *kinds: str, or_draws: bool = False) -> None:
        outer, inner = type(self).__name__, type(self.learner).__name__
        fix = f"; put {outer} inside {inner}" if isinstance(self.learner, Reduction) else ""
        if self.learner.feedback not in kinds:
            kind = " or ".join(kinds)
            raise TypeError(
                f"{outer} wraps a learner that takes {kind}, which {inner} does not{fix}"
            )
        if self.learner.game._samples and not or_draws:
            raise TypeError(f"{outer} would ignore the draws of {inner}; put Randomised outermost")

    # A subclass may override `weights`, `log_weights` or `predict`. The public methods that it
    # inherits then use what those return, in place of that part of the move.

    def _writes(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Reduction, name)

    def _defers(self, caller: str, name: str) -> bool:
        """A subclass with a state of its own gives `super()` a state that it cannot read itself."""
        is_foreign = self._writes(caller) and precedes(
            type(self), ["init"], ["lift_bound", "_tell"]
        )
        return name != caller and self._writes(name) and not is_foreign

    def _as_written(self, caller: str, state: Nested, context: Context) -> Move:
        move, log_weights = self._weigh(state, context), None
        if self._defers(caller, "log_weights"):
            log_weights = self.log_weights(state, context)
            move = move._with_weights(softmax(log_weights, fallback=0), log_weights)
        if self._defers(caller, "weights"):
            move = move._with_weights(self.weights(state, context), log_weights)
        return move

    def _played(self, caller: str, state: Nested, outcome: Array, context: Context) -> Move:
        state = played_state(state, context)
        context = with_sleepers(context, outcome) if "awake" in self.reads else context
        move = self._with_action(self._as_written(caller, state, context))
        if not self._defers(caller, "predict"):
            return move
        action = self.predict(state, context)
        is_weights = caller == "score" and self._predicts_weights
        return move._with_weights(action) if is_weights else move.replace(action=action)

    @property
    def _predicts_weights(self) -> bool:
        is_unstated = self._writes("predict") and not self._writes("weights")
        return is_unstated and self.feedback != "outcome" and not self.game._samples

    @property
    def _has_log_weights(self) -> bool:
        return self._writes("log_weights") or not (
            self._predicts_weights or self._writes("weights")
        )
