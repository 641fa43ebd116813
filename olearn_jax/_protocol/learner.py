"""The base class of every learner."""

from collections.abc import Callable
from typing import Generic

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, or_no_theorem
from olearn_jax._core.context import EMPTY, Context, played_state, with_sleepers
from olearn_jax._core.logspace import safe_log
from olearn_jax._core.module import Module, Scalar
from olearn_jax._protocol import guards, inheritance
from olearn_jax._protocol.games import Game, MixGame, Move, State
from olearn_jax.against import Movement, Point, Rival


class Learner(Module, Generic[State]):
    """An online learner: a frozen pytree of settings, with pure methods over a state pytree.

    A subclass declares its settings as dataclass fields and writes `init`, `predict` and `update`,
    and `bound` if it has a theorem. It may leave out the `context` argument. Unless it has another
    `game`, it plays weights on experts and pays their dot product with the losses. A subclass or a
    mixin that changes another learner's rule does not inherit its bound.

    Engines and reductions play a round with `move` and `learn_from`. A class may write those in
    place of `predict` and `update`, which then follow from them.

    The methods of the rule are wrapped with checks of their arguments. Called by hand, those of
    your own class run as they are written, and those of a built-in learner are compiled.

    Besides the members below, a class may have these. A subclass that changes the rule inherits
    only the last.

    - `sums_to_one = True` skips the check, in every round, that its weights are a distribution.
    - `delayed_bound(state, delay, pending)` gives it a bound inside `Delayed`.
    - `dot_bound(state)`, under the dot loss, gives a mix-loss learner a bound inside `Pool`.
      `check_learner` tests it if it is given such a pool.
    - `second_order_bound` and `current_rate` give it a better one inside `ImportanceWeighted`.
    - `horizon_may_vary = True` lets `Doubling` and `StronglyAdaptive` set a static field `horizon`.
      The rule then gets a traced number there, from which no shape can follow.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inheritance.settle(cls, Learner, guards.GUARDS)

    # The rule.

    def init(self, size: int, key: Array | None = None) -> State:
        """The state before round 1, for `size` experts or dimensions. Sampling needs a key."""
        raise NotImplementedError(f"{type(self).__name__} must define init(size, key=None)")

    @guards.of_predict
    def predict(self, state: State, context: Context = EMPTY) -> Array:
        """The action for the coming round."""
        if not _writes(self, "move"):
            raise NotImplementedError(f"{type(self).__name__} must define predict(state)")
        return self.move(state, context).action

    @guards.of_update
    def update(self, state: State, outcome: Array, /, context: Context = EMPTY) -> State:
        """The state after a round."""
        if not _writes(self, "learn_from"):
            raise NotImplementedError(f"{type(self).__name__} must define update(state, losses)")
        known = with_sleepers(context, outcome) if "awake" in self.reads else context
        move = self.move(played_state(state, context), known.replace(played=None, paid=None))
        move = move if context.played is None else move.late()
        return self.learn_from(state, move.replace(paid=context.paid), outcome)

    @guards.of_predict
    def weights(self, state: State, context: Context = EMPTY) -> Array:
        """The weights, or the point, behind the action: all that an adversary may see."""
        if _writes(self, "move"):
            return self.move(state, context).weights
        return self.predict(state, context)

    @guards.of_predict
    def log_weights(self, state: State, context: Context = EMPTY) -> Array:
        """ln of the weights, up to a constant. Override it where weights can underflow."""
        if _writes(self, "move"):
            return self.move(state, context).log_weights
        return safe_log(self.weights(state, context))

    def admit(self, state: State, count: int) -> State:
        """The state with `count` new experts after the old ones. No bound covers that."""
        raise ValueError(f"{type(self).__name__} cannot admit new experts")

    # A round, as engines and reductions play it.

    @guards.of_move
    def move(self, state: State, context: Context = EMPTY) -> Move[State]:
        """All that the learner decides for the coming round."""
        action = jax.tree.map(jnp.asarray, guards.unchecked(self, "predict")(self, state, context))
        weights = self.weights(state, context) if _writes(self, "weights") else action
        logs = self.log_weights(state, context) if _writes(self, "log_weights") else None
        return Move(state, context, weights, action, exact_log_weights=logs)

    @guards.of_learn_from
    def learn_from(self, state: State, move: Move[State], outcome: Array, /) -> State:
        """The state after the outcome of a move. If that is late, `move.state` is an older one."""
        context = move.context.replace(played=move.state if move.is_late else None, paid=move.paid)
        return guards.unchecked(self, "update")(self, state, outcome, context)

    # Its theorems.

    def bound(self, state: State) -> Bound:
        """The guarantee for the rounds so far, against the best fixed expert or point."""
        return NO_THEOREM

    @guards.of_bound_against
    def bound_against(self, state: State, rival: Rival) -> Bound:
        """The guarantee against a comparator from `ol.against`, or against a point as an array.

        By default it is what follows from `bound`. An override returns `super().bound_against` for
        each comparator that it has no theorem about.
        """
        bound, game = self.bound(state), self.game
        if isinstance(rival, Point | Movement) and not game.is_surrogate:
            bound = bound.replace(value=bound.value)  # Its `tightest` may be for single experts.
        if isinstance(rival, Point):
            has_points = game.covers_points and game.why_no_comparator is None
            bound = or_no_theorem(has_points, bound).provided(game.covers(rival.point))
        return rival.implied_by(bound)

    # What it declares.

    @property
    def game(self) -> Game:
        """What it pays, what it is told, and what its regret is measured against."""
        return Game() if self.mix_rate is None else MixGame.at(self.mix_rate)

    @property
    def mix_rate(self) -> Scalar | None:
        """The learning rate of the mix loss, if that is what the learner pays."""
        return None

    @property
    def feedback(self) -> str:
        """What `update` takes: the experts' "losses", a "gradient", or a loss's "outcome"."""
        return self.game.outcomes

    @property
    def reads(self) -> tuple[str, ...]:
        """Which of a context's advice, awake, hint and features it uses. The rest are refused."""
        return ()

    @property
    def assumes_unit_losses(self) -> bool:
        """Whether its rule needs losses in [0, 1]."""
        return False

    @property
    def ignores_shifts(self) -> bool:
        """Whether a constant that is added to a round's losses changes nothing that it does.

        A reduction then takes off a large offset first, which would cost digits.
        """
        return False

    @property
    def takes_late_outcomes(self) -> bool:
        """Whether `update` is right for an outcome that arrives after other weights were played.

        Set it if `update` needs no weights, or takes them from `context.played`. Otherwise a late
        outcome is refused.
        """
        return _writes(self, "learn_from")


def against_movements(bound: Callable[..., Bound]) -> Callable[..., Bound]:
    """The `bound_against` of a class whose `bound` takes a `Movement` after the state."""

    def bound_against(self: Learner[State], state: State, rival: Rival) -> Bound:
        if isinstance(rival, Movement):
            return bound(self, state, rival)
        base: type[Learner] = inheritance.base_with_hooks(type(self)) or Learner
        return base.bound_against(self, state, rival)

    return bound_against


def _writes(learner: Learner, name: str) -> bool:
    return getattr(type(learner), name) is not getattr(Learner, name)
