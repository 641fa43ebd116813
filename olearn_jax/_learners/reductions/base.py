"""The base class of reductions: learners that pass each round on to an inner learner."""

from typing import ClassVar, Literal, NamedTuple

from jax import Array

from olearn_jax._core.module import PyTree, Scalar, field
from olearn_jax._protocol import EMPTY, NO_THEOREM, Bound, Context, Game, Learner, Move, Score, Sum
from olearn_jax._protocol.defaults import SOURCES
from olearn_jax._protocol.inheritance import is_stale, overrides, states, writers
from olearn_jax._protocol.refusals import refuse_bandit
from olearn_jax.against import Interval, Point, Rival, Swap

INSIDE_IMPORTANCE_WEIGHTED = "wrap an expert learner, and put ol.bandits.ImportanceWeighted outside"


class Nested(NamedTuple):
    inner: PyTree
    own: PyTree = ()


class Reduction(Learner[Nested]):
    """A learner around a learner, which turns the inner learner's bound into its own.

    Its state has two parts, `inner` and `own`. Most subclasses write only some of `init_own`,
    `reweigh`, `translate` and `lift_bound`. A round goes through these steps:

        move:        propose, then reweigh, then act
        learn_from:  translate, then tell

    Its moves are scored in the inner learner's game, on the outcomes before `translate`.

    Args:
        learner: The inner learner.

    Attributes:
        passes_on: Which of a loss's "span" and "learning_rate", and of a "horizon", reach the inner
            learner from a reduction outside this one.
        takes_bandits: Whether the inner learner may be a bandit learner.
        lifts_every_bound: True if the proof of `lift_bound` holds round by round, and so against
            every comparator. "in total" leaves out intervals. Without it, `bound_against` gives
            only what follows from `bound`, unless the class overrides none of the steps.
    """

    learner: Learner

    passes_on: ClassVar[tuple[str, ...]] = SOURCES
    takes_bandits: ClassVar[bool] = False
    lifts_every_bound: ClassVar[bool | Literal["in total"]] = False
    _HOOKS: ClassVar = (
        *("init_own", "inner_learner", "inner_context"),
        *("propose", "reweigh", "act", "translate", "tell"),
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if min(writers(cls, "lift_bound")) < min(bounds := writers(cls, "bound")) < max(bounds):
            raise TypeError(f"{cls.__name__}.lift_bound would never be called; override bound")

    def init_own(self, size: int, key: Array | None) -> PyTree:
        """The reduction's own part of the first state."""
        return ()

    def inner_learner(self, own: PyTree = None) -> Learner:
        """The inner learner as it is run. `own` is None where there is no state yet."""
        return self.learner

    def inner_context(self, context: Context) -> Context:
        """What the inner learner knows before it moves."""
        return context

    def propose(self, state: Nested, context: Context) -> Move:
        """A move with the inner learner's weights, which has that learner's move as `inner`."""
        inner = self.inner_learner(state.own).move(state.inner, self.inner_context(context))
        return Move(state, context, inner.weights, inner.action, inner).playing(inner)

    def reweigh(self, own: PyTree, weights: Array, context: Context) -> Array:
        """The weights to play, given those that were proposed."""
        return weights

    def act(self, move: Move) -> Move:
        """The move with the action that follows from its weights."""
        inner = self.inner_learner(move.state.own)
        if move.weights is move.inner.weights or not isinstance(inner, Reduction):
            return move
        return move.playing(inner.act(move.inner.playing(move)))

    def translate(self, own: PyTree, move: Move, outcome: Array, /) -> tuple[Array, PyTree]:
        """What to tell the inner learner of a round, and the reduction's own next state."""
        return outcome, own

    def tell(self, state: Nested, move: Move, outcome: Array, /) -> Nested:
        """The state once the inner learner is told that. Its `own` is the next one already."""
        inner = move.inner.replace(paid=move.paid)
        after = self.inner_learner(state.own).learn_from(state.inner, inner, outcome)
        return Nested(after, state.own)

    def lift_bound(self, own: PyTree, bound: Bound) -> Bound:
        """The reduction's bound, given the inner learner's. By default it has none."""
        return NO_THEOREM

    # The learner's protocol, in terms of those.

    def init(self, size: int, key: Array | None = None) -> Nested:
        own = self.init_own(size, key)
        return Nested(self.inner_learner(own).init(size, key), own)

    def move(self, state: Nested, context: Context = EMPTY) -> Move:
        move = self.propose(state, context)
        weights = self.reweigh(state.own, move.weights, move.context)
        return self.act(move if weights is move.weights else move.with_weights(weights))

    def learn_from(self, state: Nested, move: Move, outcome: Array, /) -> Nested:
        if not isinstance(translated := self.translate(state.own, move, outcome), tuple):
            raise TypeError(f"{type(self).__name__}.translate must return (outcome, own)")
        told, own = translated
        is_as_paid = told is outcome and move.weights is move.inner.weights
        move = move if is_as_paid else move.replace(paid=None)
        return self.tell(Nested(state.inner, own), move, told)

    def bound(self, state: Nested) -> Bound:
        # A class that changes the rule vouches for an inherited `lift_bound` by writing `bound`.
        if not states(self, "lift_bound") and type(self).bound is Reduction.bound:
            return NO_THEOREM
        return self._lifted(state.own, self.inner_learner(state.own).bound(state.inner))

    def bound_against(self, state: Nested, rival: Rival) -> Bound:
        if not self._lifts(rival):
            return super().bound_against(state, rival)
        inner = self.inner_learner(state.own).bound_against(state.inner, rival)
        return self._lifted(state.own, inner)

    def _lifts(self, rival: Rival) -> bool:
        """Whether `lift_bound` holds against this comparator too."""
        kind = type(self)
        if kind.bound is not Reduction.bound or not states(self, "lift_bound"):
            return False
        if not overrides(kind, "game", "move", "learn_from", *self._HOOKS):
            return True  # It plays as the inner learner does.
        if not self.lifts_every_bound or is_stale(kind, "lifts_every_bound", ["lift_bound"]):
            return False
        if isinstance(rival, Swap):  # Other weights have other swaps.
            return not overrides(kind, "reweigh") and "awake" not in self.reads
        if isinstance(rival, Point):
            return self.game.covers_mixtures and self.inner_learner().game.covers_mixtures
        return not (isinstance(rival, Interval) and self.lifts_every_bound == "in total")

    def _lifted(self, own: PyTree, inner: Bound) -> Bound:
        """Whatever `lift_bound` says, what the inner bound assumes is assumed still."""
        if not (isinstance(self.game, InnerGame) or self.learner.game.pays_dot_or_mix):
            return NO_THEOREM
        if not isinstance(bound := self.lift_bound(own, inner), Bound):
            raise TypeError(f"{type(self).__name__}.lift_bound must return an ol.Bound")
        if bound.value is not inner.value and bound.per_expert is inner.per_expert:
            bound = bound.replace(per_expert=None)
        if inner.kind == "likely":  # A change of units keeps it, and a proof on means does not.
            return bound.along_with(inner) if self.game.is_partial else NO_THEOREM
        return bound.along_with(inner).replace(
            in_expectation=bound.in_expectation or inner.in_expectation
        )

    def admit(self, state: Nested, count: int) -> Nested:
        return state._replace(inner=self.inner_learner(state.own).admit(state.inner, count))

    def check(self) -> None:
        name = type(self).__name__
        if not isinstance(self.learner, Learner):
            raise TypeError(
                f"{name} wraps a learner, such as ol.Hedge(eta=0.1), not {self.learner!r}"
            )
        if not self.takes_bandits:
            refuse_bandit(self.learner, name, INSIDE_IMPORTANCE_WEIGHTED)
        if overrides(type(self), "reweigh") and self.learner.feedback == "outcome":
            raise TypeError(
                f"{name} changes the weights, but {type(self.learner).__name__} "
                "scores its own moves; wrap the learner that takes the losses or the gradients"
            )

    def _require_feedback(self, *kinds: str, or_draws: bool = False) -> None:
        outer, inner = type(self).__name__, type(self.learner).__name__
        if self.learner.feedback not in kinds:
            fix = f"; put {outer} inside {inner}" if isinstance(self.learner, Reduction) else ""
            raise TypeError(
                f"{outer} wraps a learner that takes {' or '.join(kinds)}, "
                f"which {inner} does not{fix}"
            )
        if self.learner.game.samples and not or_draws:
            raise TypeError(f"{outer} would ignore the draws of {inner}; put Randomised outermost")

    def _refuse_sleepers(self) -> None:
        if "awake" in self.learner.reads:
            raise TypeError(f"put {type(self).__name__} inside Specialists, not around it")

    @property
    def game(self) -> Game:
        return InnerGame.like(self.inner_learner().game, reduction=self)

    @property
    def mix_rate(self) -> Scalar | None:
        return self.inner_learner().mix_rate

    @property
    def reads(self) -> tuple[str, ...]:
        return self.learner.reads

    @property
    def assumes_unit_losses(self) -> bool:
        return self.learner.assumes_unit_losses

    @property
    def takes_late_outcomes(self) -> bool:
        return self.learner.takes_late_outcomes


class InnerGame(Game):
    """The inner learner's game, in which the reduction's move is scored."""

    reduction: Reduction = field(kw_only=True)

    @property
    def inner(self) -> Game:
        return self.reduction.inner_learner().game

    def score(self, move: Move, outcome: Array, /) -> Score:
        inner = self.reduction.inner_learner(move.state.own).game
        return inner.score(move.inner.playing(move), outcome)

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        return self.inner.regret(totals)

    def best_point(self, totals: Sum) -> Array | None:
        return self.inner.best_point(totals)

    def size_of(self, outcome: Array, context: Context) -> int:
        return self.inner.size_of(outcome, context)

    outcomes = property(lambda self: self.inner.outcomes)
    comparator = property(lambda self: self.inner.comparator)
    samples = property(lambda self: self.inner.samples)
    is_partial = property(lambda self: self.inner.is_partial)
    curvature = property(lambda self: self.inner.curvature)
    pays_dot_or_mix = property(lambda self: self.inner.pays_dot_or_mix)


# A reduction that leaves the losses in their units ignores shifts if the learner inside it does.
IF_INNER_DOES = property(lambda self: self.learner.ignores_shifts)
