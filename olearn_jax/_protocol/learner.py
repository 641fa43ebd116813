"""The base class of every learner."""

from dataclasses import Field
from typing import Any, ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import NO_THEOREM, Bound, Movement, Rival, or_no_theorem
from olearn_jax._core.context import EMPTY, Context, played_state, size_of
from olearn_jax._core.logspace import safe_log
from olearn_jax._core.module import (
    Module,
    Path,
    Scalar,
    fields,
    unchecked_replace,
    value_at,
    with_leaves,
)
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.tracing import is_users
from olearn_jax._protocol import guards, inheritance
from olearn_jax._protocol.games import Game, MixGame, Move

State = TypeVar("State")
_VIEWS = "weights", "log_weights", "score", "regret", "game", "mix_rate"


class Learner(Module, Generic[State]):
    """An online learner: a frozen pytree of settings, with pure methods over a state pytree.

    A subclass declares its settings as dataclass fields and writes `init`, `predict` and `update`,
    and `bound` if it has a theorem. It may leave out the `context` argument. Unless it has another
    `game`, it plays weights on experts and pays their dot product with the losses. A subclass or a
    mixin that changes another learner's rule does not inherit its bound.

    `init`, `predict` and `update` are wrapped with checks of their arguments. Called by hand, those
    of your own class run as they are written, and those of a built-in learner are compiled.
    """

    _RULE: ClassVar[tuple[str, ...]] = (*guards.GUARDS, *_VIEWS)
    _PROOF: ClassVar[tuple[str, ...]] = ()  # What else a class may write to state its theorem.
    _IGNORES_SHIFTS: ClassVar[Any] = False  # Whether a constant added to a round changes nothing.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inheritance.settle(cls, Learner)

    # The rule and its theorem.

    def init(self, size: int, key: Array | None = None) -> State:
        """The state before round 1, for `size` experts or dimensions. Sampling needs a key."""
        raise NotImplementedError(f"{type(self).__name__} must define init(size, key=None)")

    def predict(self, state: State, context: Context = EMPTY) -> Array:
        """The action for the coming round."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(state)")

    def update(self, state: State, outcome: Array, /, context: Context = EMPTY) -> State:
        """The state after a round."""
        raise NotImplementedError(f"{type(self).__name__} must define update(state, losses)")

    def bound(self, state: State) -> Bound:
        """The guarantee for the rounds so far."""
        return NO_THEOREM

    # What a learner may add.

    def tracking_bound(self, state: State, movement: Movement) -> Bound:
        """The guarantee against a comparator with `movement.switches` and `.path_length`."""
        return or_no_theorem(movement.switches == 0, self.bound(state))

    def weights(self, state: State, context: Context = EMPTY) -> Array:
        """The weights, or the point, behind the action: all that an adversary may see."""
        return self.predict(state, context)

    def log_weights(self, state: State, context: Context = EMPTY) -> Array:
        """ln of the weights, up to a constant. Override it where weights can underflow."""
        return safe_log(self.weights(state, context))

    def admit(self, state: State, count: int) -> State:
        """The state with `count` new experts after the old ones. No bound covers that."""
        raise ValueError(f"{type(self).__name__} cannot admit new experts")

    @property
    def reads(self) -> tuple[str, ...]:
        """Which of a context's advice, awake, hint and features it uses. The rest are refused."""
        return ()

    @property
    def assumes_unit_losses(self) -> bool:
        """Whether its rule needs losses in [0, 1]."""
        return False

    @property
    def takes_late_outcomes(self) -> bool:
        """Whether `update` is right for an outcome that arrives after other weights were played.

        Set it in a class whose `update` does not use its own weights. One that takes them from
        `context.played` need not. For any other, a late outcome is refused.
        """
        return not is_users(type(self).update)

    @property
    def mix_rate(self) -> Scalar | None:
        """The learning rate of the mix loss, if that is what the learner pays."""
        return None

    @property
    def game(self) -> Game:
        """What it pays, what it is told, and what its regret is measured against."""
        return Game() if self.mix_rate is None else MixGame.at(self.mix_rate)

    # What follows from the above.

    @property
    def feedback(self) -> str:
        """What `update` takes: the experts' "losses", a "gradient", or a loss's "outcome"."""
        return self.game.outcomes

    @property
    def comparator(self) -> str:
        """The name of what `regret` is measured against."""
        return self.game.comparator

    @guards.checked
    def score(self, state: State, outcome: Array, /, context: Context = EMPTY) -> Score:
        """The `Score` of a round that is played from this state."""
        return self.game.score(
            Learner._make_move(self, played_state(state, context), context), outcome
        )

    def regret(self, totals: Sum) -> tuple[Array, Array | None]:
        """The regret, and that against each expert if there are experts, from summed scores."""
        return self.game.regret(totals)

    @property
    def additive(self) -> bool:
        """Whether its state is a running sum over the rounds. No engine reads it."""
        return False

    def states_along(self, state: State, outcomes: Array, /, context: Context = EMPTY) -> State:
        """The states before, between and after n rounds, stacked."""

        def step(before: State, row: tuple[Array, Context]) -> tuple[State, State]:
            return self.update(before, *row), before

        last, earlier = lax.scan(step, state, (outcomes, context))
        return jax.tree.map(lambda rest, end: jnp.concatenate([rest, end[None]]), earlier, last)

    # What `rounds.py` calls. These adapt the public methods. A class whose public methods would
    # each work out the move again writes its own.

    def _make_move(self, state: State, context: Context) -> Move:
        predict = guards.unchecked(self, "predict")
        action = jax.tree.map(jnp.asarray, predict(self, state, context))
        weights = action if self._predicts_weights else self.weights(state, context)
        logs = self.log_weights(state, context) if self._has_log_weights else None
        return Move(state, context, weights, action, _log_weights=logs)

    @property
    def _predicts_weights(self) -> bool:
        return type(self).weights is Learner.weights

    @property
    def _has_log_weights(self) -> bool:
        return type(self).log_weights is not Learner.log_weights

    def _with_action(self, move: Move) -> Move:
        return move.replace(action=move.weights)

    def _learn_from_move(self, state: State, move: Move, feedback: Array) -> State:
        update = guards.unchecked(self, "update")
        return update(self, state, feedback, move._update_context)

    def _size_in(self, outcome: Any, context: Context) -> int:
        """The size for `init` that a round implies."""
        return size_of(outcome, context)

    # Theorems that only some learners have.

    def _bound_against(self, state: State, rival: Rival) -> Bound:
        """The guarantee against a comparator that is computed online."""
        if rival.rank is None:
            return NO_THEOREM
        bound = self._own_bound(state)
        if bound.per_expert is None or bound.kind != "sure":
            return bound
        ranked = jnp.sort(bound.per_expert)[-rival.rank]
        return bound.replace(value=ranked, per_expert=None, _tighter=bound.tightest)

    def _second_order_bound(
        self, state: State, squares: Array, weighted: Array, movement: Movement | None
    ) -> Bound:
        """For losses that are not negative, from the sums of q = w.l^2 and of eta_t q."""
        return NO_THEOREM

    @property
    def _has_second_order(self) -> bool:
        return type(self)._second_order_bound is not Learner._second_order_bound

    def _own_bound(self, state: State) -> Bound:
        """What the engine reports, which for a bandit may say that it needs the arms' means."""
        return self.bound(state)

    def _with_means(self, state: State, bound: Bound, means: Array, is_steady: Any) -> Bound:
        """That bound on independent losses with these means."""
        return bound

    def _bound_at(self, state: State, point: Array) -> Bound:
        """The guarantee against one fixed point."""
        return self.bound(state)

    def _delayed_bound(self, state: State, delay: int, pending: Array) -> Bound:
        """The guarantee if every outcome came `delay` rounds late, and these are still to come."""
        return NO_THEOREM

    def _fields_for(self, source: str) -> list[Path]:
        """The fields that can take a loss's "learning_rate" or "span", or an epoch's "horizon"."""

        def source_of(spec: Field) -> str | None:
            is_horizon = spec.name == "horizon" and spec.name not in vars(self)["_static"]
            return "horizon" if is_horizon else spec.metadata.get("from_loss")

        return [
            (x.name,)
            for x in fields(self)
            if source_of(x) == source and self._accepts_default(x.name)
        ]

    def _accepts_default(self, name: str) -> bool:
        """Not if the other settings rule it out, as Hedge's `eta` does its `span`."""
        try:
            unchecked_replace(self, **{name: 1.0}).check()
        except ValueError:
            return False
        return True


def open_fields(learner: Learner, source: str) -> list[Path]:
    """The fields that wait for a loss's "learning_rate" or "span", in inner learners too."""
    return [path for path in learner._fields_for(source) if value_at(learner, path) is None]


def with_default(learner: Learner, source: str, value: Scalar) -> Learner:
    return with_leaves(learner, dict.fromkeys(open_fields(learner, source), value))
