"""The bandit's game, and the base class that draws an arm and shows a rule only that arm's loss."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.bound import NO_THEOREM, Assumptions, Bound, theorem
from olearn_jax._core.context import EMPTY, Context, as_arrays
from olearn_jax._core.logspace import as_float
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.score import Score, dot_score
from olearn_jax._core.tracing import call_method, is_tracing
from olearn_jax._core.truth import Truth
from olearn_jax._learners.reductions.randomised import RandomStream, draw_one
from olearn_jax._protocol import Assumption, Game, Learner, Move, PyTree, Scalar
from olearn_jax._protocol.inheritance import overrides, states, writers
from olearn_jax._protocol.refusals import refuse_nan, require_read
from olearn_jax.against import Means, Rival

_LOSS_ROUNDING = 1e-6
_NEEDS_MEANS = Bound(jnp.inf, valid=False, kind="iid", _failed=int(Assumption.INDEPENDENT))


class BanditGame(Game):
    """The action is 1 at an arm, and the learner is told only that arm's loss."""

    samples = is_partial = pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        return dot_score(move.action, losses)._replace(expected=dot_score(move.weights, losses))

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        return {Assumption.BANDIT_RANGE: (losses.min() >= 0) & (losses.max() <= 1)}


class BanditState(NamedTuple):
    own: PyTree
    rounds: Array
    stream: RandomStream
    proof: Array
    """How far a loss that it was told has been from 1/2."""

    @property
    def t(self) -> Array:
        """The number of rounds played, as a float."""
        return self.rounds.astype(self.proof.dtype)


class Pull(NamedTuple):
    """An arm that was drawn, with all that is needed to learn from its loss later."""

    arm: Array
    """Its index."""
    weights: Array
    """The probabilities from which it was drawn."""
    context: Context
    roll: Array
    """Its place in the learner's stream of random numbers."""


class Bandit(Learner[BanditState]):
    """A learner that plays one arm in each round, and is told only that arm's loss.

    A subclass writes `init_own`, `choose` and `learn`, and `bound` or `iid_bound` if it has a
    theorem. Its state has the subclass's `own` part, and `t`, the number of rounds played.
    `weights` is the distribution, and `predict` is 1 at the arm that is drawn from it.

    Attributes:
        needs_key: False lets a rule that draws only among tied arms make do with a fixed key.
        refuses_other_losses: Whether a loss outside [0, 1] is an error, and not only voids a bound.
    """

    needs_key: ClassVar = True
    refuses_other_losses: ClassVar = False
    assumes_unit_losses = True
    takes_late_outcomes = False
    _HOOKS: ClassVar = "init_own", "choose", "learn"

    def __init_subclass__(cls) -> None:
        for name in "init", "predict", "weights", "update", "learn_from", "observe":
            if overrides(cls, name):
                raise TypeError(
                    f"{cls.__name__} cannot override {name}, which keeps the other arms' losses "
                    "from it; a bandit learner writes init_own, choose and learn"
                )
        if len(writers(cls, "indices")) > 1:
            raise TypeError(f"{cls.__name__}.indices would never be called; override choose")
        super().__init_subclass__()

    def init_own(self, size: int, key: Array | None) -> PyTree:
        """The rule's own state before round 1, for `size` arms."""
        raise NotImplementedError(f"{type(self).__name__} must define init_own(size, key)")

    def choose(self, own: PyTree, context: Context) -> Array:
        """Each arm's probability, up to a factor. An adversary may see it, so it is not a draw."""
        raise NotImplementedError(f"{type(self).__name__} must define choose(own, context)")

    def learn(self, own: PyTree, move: Move, arm: Array, loss: Array) -> PyTree:
        """The next own state. `move.weights` has the probabilities, and `arm` is an index."""
        raise NotImplementedError(f"{type(self).__name__} must define learn(own, move, arm, loss)")

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        """A bound on the mean pseudo-regret, for independent losses with these means.

        The engine calls it against an adversary such as `Arms`, whose means it knows.
        """
        return NO_THEOREM

    def draw(self, state: BanditState, context: Context | None = None) -> tuple[Pull, BanditState]:
        """An arm to play, and a state that draws afresh although this arm's loss has not come.

        Give the `Pull` to `observe` when it does, in any order. No bound covers a late loss.
        """
        require_read(self, context := as_arrays(context))
        return call_method(_drawn, self, state, context)

    def observe(
        self,
        state: BanditState,
        arm: ArrayLike | Pull,
        loss: ArrayLike,
        context: Context | None = None,
    ) -> BanditState:
        """The state after an arm's loss. The arm is an index, or a `Pull` from `draw`.

        An index is that of `predict(state).argmax()`. A log may have another arm, which the rule
        then treats as its own choice; its bound does not cover that.
        """
        pull = None
        if isinstance(arm, Pull):
            if context is not None:
                raise ValueError("a Pull holds its own context, so give observe no other")
            pull = arm
            arm, context = pull.arm, pull.context
        context, loss = as_arrays(context), as_float(loss)
        require_read(self, context)
        if loss.ndim or np.ndim(arm):
            raise ValueError("observe takes one arm's index and its loss; update takes a whole row")
        if not is_tracing() and is_concrete(arm, loss):
            arms = self.weights(state, context).size
            arm = require_count("arm", np.asarray(arm).item(), f"[0, {arms - 1}]")
            if not np.isfinite(loss):
                raise ValueError(f"the loss of arm {arm} is {loss}")
        state = call_method(_observed, self, state, arm, loss, context, pull)
        refuse_nan(self, state, loss, context)
        return state

    # The learner protocol, in terms of those.

    def init(self, size: int, key: Array | None = None) -> BanditState:
        if key is None and self.needs_key:
            raise ValueError(
                f"{type(self).__name__} samples, so it needs a key: init(size, jax.random.key(0))"
            )
        words = jnp.zeros(2, jnp.uint32) if key is None else jax.random.key_data(key)[:2]
        own = self.init_own(size, None if key is None else jax.random.fold_in(key, 1))
        stream = RandomStream(words, jnp.zeros((), jnp.uint32))
        return BanditState(own, jnp.zeros((), jnp.int32), stream, jnp.zeros(()))

    @property
    def game(self) -> Game:
        return BanditGame()

    def move(self, state: BanditState, context: Context = EMPTY) -> Move:
        weights = as_float(self.choose(state.own, context))
        if weights.ndim != 1:
            raise TypeError(f"{type(self).__name__}.choose must return a probability for each arm")
        if not states(self, "sums_to_one"):
            weights = jnp.where((weights >= 0).all(), weights / weights.sum(), jnp.nan)
        # A NaN would draw no arm, which must not pass for a round without loss.
        action = jnp.where(weights.sum() > 0, draw_one(weights, state.stream), jnp.nan)
        return Move(state, context, weights, action)

    def learn_from(self, state: BanditState, move: Move, losses: Array, /) -> BanditState:
        loss = jnp.where(move.action == 1, losses, 0).sum()
        own = self.learn(state.own, move, move.action.argmax(), loss)
        stream = state.stream._replace(rolls=state.stream.rolls + 1)
        distance = jax.lax.stop_gradient(abs(loss - 0.5))
        if self.refuses_other_losses:
            distance = jnp.where(distance > 0.5 + _LOSS_ROUNDING, jnp.nan, distance)
        return BanditState(own, state.rounds + 1, stream, jnp.maximum(state.proof, distance))

    def bound(self, state: BanditState) -> Bound:
        return _NEEDS_MEANS if self._has_iid_bound else NO_THEOREM

    def bound_against(self, state: BanditState, rival: Rival) -> Bound:
        if not (isinstance(rival, Means) and self._has_iid_bound):
            return super().bound_against(state, rival)
        if not isinstance(by_gaps := self.iid_bound(state, rival.means), Bound):
            raise TypeError(f"{type(self).__name__}.iid_bound must return ol.Bound(value)")
        by_gaps = by_gaps.replace(kind="iid", delta=None)
        by_gaps = by_gaps.provided({Assumption.INDEPENDENT: rival.is_steady})
        if (bound := self.bound(state)) is _NEEDS_MEANS or bound is NO_THEOREM:
            return by_gaps
        tighter = jnp.where(by_gaps.valid, by_gaps.tightest, jnp.inf)
        return bound.or_tighter(tighter) if bound.kind == "mean" else bound

    @property
    def _has_iid_bound(self) -> bool:
        return overrides(type(self), "iid_bound") and states(self, "iid_bound")


def _drawn(bandit: Bandit, state: BanditState, context: Context) -> tuple[Pull, BanditState]:
    move, roll = bandit.move(state, context), state.stream.rolls
    return Pull(move.action.argmax(), move.weights, context, roll), _at_roll(state, roll + 1)


def _observed(
    bandit: Bandit,
    state: BanditState,
    arm: ArrayLike,
    loss: Array,
    context: Context,
    pull: Pull | None,
) -> BanditState:
    if pull is None:
        move = bandit.move(state, context)
    else:
        move = bandit.move(_at_roll(state, pull.roll), context).replace(weights=pull.weights)
        # A loss that is on time takes no second roll, so rolls outrun rounds only if one was late.
        rolls, rounds = state.stream.rolls, state.rounds.astype(pull.roll.dtype)
        is_on_time = (pull.roll == rounds) & (rolls == rounds + 1)
        state = _at_roll(state, jnp.where(is_on_time, rounds, rolls))
    action = jax.nn.one_hot(arm, move.action.size, dtype=move.action.dtype)
    losses = jnp.where(action == 1, loss.astype(state.proof.dtype), 0)
    after = bandit.learn_from(state, move.replace(action=action), losses)
    return after._replace(proof=jnp.where(action.any(), after.proof, jnp.nan))


def _at_roll(state: BanditState, roll: Array) -> BanditState:
    return state._replace(stream=state.stream._replace(rolls=roll))


def were_timely(state: BanditState) -> dict[Assumption, Array]:
    """That each arm's loss came before the next draw."""
    rolls = state.stream.rolls
    return {Assumption.ON_TIME: rolls <= state.rounds.astype(rolls.dtype)}


def in_range(state: BanditState, value: Scalar, kind: str, delta: Scalar | None = None) -> Bound:
    """A theorem for losses in [0, 1]."""
    bound = theorem(value, {Assumption.BANDIT_RANGE: state.proof <= 0.5} | were_timely(state))
    return bound.replace(kind=kind, delta=delta)


def over_gaps(numerator: Scalar, gaps: Array) -> Array:
    """The sum of numerator / gap, over the arms that are not the best."""
    return jnp.where(gaps > 0, numerator / jnp.where(gaps > 0, gaps, 1), 0).sum()


def at_least(indices: Array) -> Array:
    """Equal probabilities on the arms with the least index. A NaN gives NaN."""
    least = indices.min()
    # XLA may round an index otherwise in the comparison than in the minimum.
    is_least = (indices <= least) | (jnp.arange(indices.size) == indices.argmin())
    shares = is_least.astype(indices.dtype)
    return jnp.where(jnp.isnan(least), jnp.nan, shares / shares.sum())
