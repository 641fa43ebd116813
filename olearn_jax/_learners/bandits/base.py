"""The bandit's game, and the base class that draws an arm and shows a rule only that arm's loss."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.bound import NO_THEOREM, Bound, theorem
from olearn_jax._core.context import EMPTY, Context, as_arrays
from olearn_jax._core.logspace import as_float
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.score import Score, dot_score
from olearn_jax._core.tracing import call_method, holds_users_code, is_tracing
from olearn_jax._core.truth import Truth
from olearn_jax._learners.reductions.randomised import RandomStream, draw_one
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.guards import cause_of_nan, checked, has_nan, require_read
from olearn_jax._protocol.inheritance import precedes
from olearn_jax._protocol.learner import Learner

_HOOKS = "init_own", "choose", "learn"
_LOSS_ROUNDING = 1e-6
_NEEDS_MEANS = Bound(jnp.inf, valid=False, kind="iid", _failed=int(Assumption.INDEPENDENT))


class BanditGame(Game):
    """The action is 1 at an arm, and the learner is told only that arm's loss."""

    _samples = _is_partial = True

    def score(self, move: Move, losses: Array, /) -> Score:
        return dot_score(move.action, losses)._replace(expected=dot_score(move.weights, losses))

    def _feedback(self, move: Move, losses: Array, /) -> Array:
        return jnp.where(move.action == 1, losses, 0).sum()

    def _assumes(self, losses: Array, context: Context, truth: Truth) -> dict[Assumption, Any]:
        return {Assumption.BANDIT_RANGE: (losses.min() >= 0) & (losses.max() <= 1)}


class BanditState(NamedTuple):
    own: Any
    rounds: Array
    stream: RandomStream
    farthest: Array
    """How far a loss that it was told has been from 1/2."""

    @property
    def t(self) -> Array:
        """The number of rounds played, as a float."""
        return self.rounds.astype(self.farthest.dtype)


class Bandit(Learner[BanditState]):
    """A learner that plays one arm in each round, and is told only that arm's loss.

    A subclass writes `init_own`, `choose` and `learn`, and `bound` or `iid_bound` if it has a
    theorem. Its state has the subclass's `own` part, and `t`, the number of rounds played.
    `weights` is the distribution, and `predict` is 1 at the arm that is drawn from it.
    """

    _RULE: ClassVar = (*Learner._RULE, *_HOOKS)
    _NEEDS_KEY: ClassVar = True  # One that draws only among tied arms makes do with a fixed key.
    _REFUSES_OTHER_LOSSES: ClassVar = False  # Whether its rule means nothing outside [0, 1].

    def __init_subclass__(cls) -> None:
        for name in {"init", "predict", "weights", "update", "observe"} & vars(cls).keys():
            raise TypeError(
                f"{cls.__name__} cannot override {name}, which keeps the other arms' losses from "
                "it; a bandit learner writes init_own, choose and learn"
            )
        super().__init_subclass__()

    def init_own(self, size: int, key: Array | None) -> Any:
        """The rule's own state before round 1, for `size` arms."""
        raise NotImplementedError(f"{type(self).__name__} must define init_own(size, key)")

    def choose(self, own: Any, context: Context) -> Array:
        """Each arm's probability, up to a factor. An adversary may see it, so it is not a draw."""
        raise NotImplementedError(f"{type(self).__name__} must define choose(own, context)")

    def learn(self, own: Any, move: Move, arm: Array, loss: Array) -> Any:
        """The next own state. `move.weights` has the probabilities, and `arm` is an index."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(own, move, arm, loss)")

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        """A bound on the mean pseudo-regret, for independent losses with these means.

        The engine calls it against an adversary such as `Arms`, whose means it knows.
        """
        return NO_THEOREM

    def observe(
        self, state: BanditState, arm: Any, loss: Any, context: Context | None = None
    ) -> BanditState:
        """The state after a round in which an arm, given by its index, was played.

        In a live system that is `predict(state).argmax()`. A log may have another arm, which the
        rule then treats as its own choice; its bound does not cover that.
        """
        context, loss = as_arrays(context), as_float(loss)
        require_read(self, context)
        if loss.ndim or np.ndim(arm):
            raise ValueError("observe takes one arm's index and its loss; update takes a whole row")
        if not is_tracing() and is_concrete(arm, loss):
            arms = self.weights(state, context).size
            arm = require_count("arm", np.asarray(arm).item(), f"[0, {arms - 1}]")
            if not np.isfinite(loss):
                raise ValueError(f"the loss of arm {arm} is {loss}")
        state = call_method(_observed, self, state, arm, loss, context)
        if not is_tracing() and has_nan(state):
            raise ValueError(cause_of_nan(self, loss, context))
        return state

    # The learner protocol, in terms of those.

    def init(self, size: int, key: Array | None = None) -> BanditState:
        if key is None and self._NEEDS_KEY:
            raise ValueError(
                f"{type(self).__name__} samples, so it needs a key: init(size, jax.random.key(0))"
            )
        words = jnp.zeros(2, jnp.uint32) if key is None else jax.random.key_data(key)[:2]
        own = self.init_own(size, None if key is None else jax.random.fold_in(key, 1))
        stream = RandomStream(words, jnp.zeros((), jnp.uint32))
        return BanditState(own, jnp.zeros((), jnp.int32), stream, jnp.zeros(()))

    def predict(self, state: BanditState, context: Context = EMPTY) -> Array:
        return self._make_move(state, context).action

    @checked
    def weights(self, state: BanditState, context: Context = EMPTY) -> Array:
        return self._make_move(state, context).weights

    def update(self, state: BanditState, losses: Array, /, context: Context = EMPTY) -> BanditState:
        move = self._make_move(state, context)
        return self._learn_from_move(state, move, self.game._feedback(move, losses))

    @property
    def game(self) -> Game:
        return BanditGame()

    @property
    def assumes_unit_losses(self) -> bool:
        return True

    def _make_move(self, state: BanditState, context: Context) -> Move:
        weights = as_float(self.choose(state.own, context))
        if weights.ndim != 1:
            raise TypeError(f"{type(self).__name__}.choose must return a probability for each arm")
        if holds_users_code(self):
            weights = jnp.where((weights >= 0).all(), weights / weights.sum(), jnp.nan)
        # A NaN would draw no arm, which must not pass for a round without loss.
        action = jnp.where(weights.sum() > 0, draw_one(weights, state.stream), jnp.nan)
        return Move(state, context, weights, action)

    def _learn_from_move(self, state: BanditState, move: Move, loss: Array) -> BanditState:
        if move._delay or move.context.played is not None:
            raise ValueError(f"{type(self).__name__} cannot learn from an outcome that is late")
        own = self.learn(state.own, move, move.action.argmax(), loss)
        stream = state.stream._replace(rolls=state.stream.rolls + 1)
        distance = jax.lax.stop_gradient(abs(loss - 0.5))
        if self._REFUSES_OTHER_LOSSES:
            distance = jnp.where(distance > 0.5 + _LOSS_ROUNDING, jnp.nan, distance)
        return BanditState(own, state.rounds + 1, stream, jnp.maximum(state.farthest, distance))

    def _theorem(self, state: BanditState, value: Any, kind: str, **more: Any) -> Bound:
        bound = theorem(value, {Assumption.BANDIT_RANGE: state.farthest <= 0.5})
        return bound.replace(kind=kind, **more)

    def _own_bound(self, state: BanditState) -> Bound:
        bound = self.bound(state)
        return _NEEDS_MEANS if bound is NO_THEOREM and self._has_iid_bound else bound

    def _with_means(self, state: BanditState, bound: Bound, means: Array, is_steady: Any) -> Bound:
        if not self._has_iid_bound:
            return bound
        if not isinstance(by_gaps := self.iid_bound(state, means), Bound):
            raise TypeError(f"{type(self).__name__}.iid_bound must return ol.Bound(value)")
        by_gaps = by_gaps.replace(kind="iid", delta=None)
        by_gaps = by_gaps._assuming({Assumption.INDEPENDENT: is_steady})
        if bound is _NEEDS_MEANS:
            return by_gaps
        if bound.kind != "mean":
            return bound
        tighter = jnp.where(by_gaps.valid, by_gaps.tightest, jnp.inf)
        return bound.replace(_tighter=jnp.minimum(bound.tightest, tighter))

    @property
    def _has_iid_bound(self) -> bool:
        kind = type(self)
        return kind.iid_bound is not Bandit.iid_bound and not precedes(kind, _HOOKS, ["iid_bound"])


def _observed(bandit: Bandit, state: BanditState, arm: Any, loss: Array, context: Context) -> Any:
    move = bandit._make_move(state, context)
    action = jax.nn.one_hot(arm, move.action.size, dtype=move.action.dtype)
    loss = jnp.where(action.any(), loss.astype(state.farthest.dtype), jnp.nan)
    return bandit._learn_from_move(state, move.replace(action=action), loss)


def over_gaps(numerator: Any, gaps: Array) -> Array:
    """The sum of numerator / gap, over the arms that are not the best."""
    return jnp.where(gaps > 0, numerator / jnp.where(gaps > 0, gaps, 1), 0).sum()


def at_least(indices: Array) -> Array:
    """Equal probabilities on the arms with the least index. A NaN gives NaN."""
    least = indices.min()
    # XLA may round an index otherwise in the comparison than in the minimum.
    is_least = (indices <= least) | (jnp.arange(indices.size) == indices.argmin())
    shares = is_least.astype(indices.dtype)
    return jnp.where(jnp.isnan(least), jnp.nan, shares / shares.sum())
