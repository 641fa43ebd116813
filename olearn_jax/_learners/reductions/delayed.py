"""Outcomes that arrive late."""

from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import PyTree, field, select
from olearn_jax._learners.reductions.base import IF_INNER_DOES, Nested, Reduction
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Move, Rival
from olearn_jax._protocol.inheritance import states


class ToleratesDelay(Protocol):
    """A learner with a theorem for late outcomes."""

    def delayed_bound(self, state: PyTree, delay: int, pending: Array) -> Bound:
        """Its guarantee if every outcome came `delay` rounds late, and these are still to come."""


class Queue(NamedTuple):
    """The last rounds, in a ring, so that a round moves only its own entry."""

    played: PyTree
    feedback: Array
    is_filled: Array
    proof: Array
    """Whether all outcomes up to this one were late by no more than the delay."""
    oldest: PyTree = None
    """The place of the oldest entry."""


class Delayed(Reduction):
    """Tells the inner learner each round's losses, or gradient, `delay` rounds later than usual.

    Put it inside the other reductions, as in `GradientTrick(Delayed(Hedge(0.1), 2), loss)`: they
    then score each round, and take its gradient, at the action that was really played.

    Two learners have a bound with a delay d. For `Hedge`, the term in S^2 grows by the factor
    1 + 2 d, and for `GradientDescent` the bound grows by d G^2 sum_t eta_t, with G the longest
    gradient. Each of the last d rounds adds the most regret that it can have. Your own
    learner gets a bound here from a method `delayed_bound(state, delay, pending)`.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Delayed(ol.Hedge(eta=0.1), delay=3)
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 16, bound 63

    References:
        - Weinberger and Ordentlich (2002). On Delayed Prediction of Individual Sequences.
          <https://doi.org/10.1109/TIT.2002.1013136>
        - Joulani, Gyorgy and Szepesvari (2013). Online Learning under Delayed Feedback.
          <https://proceedings.mlr.press/v28/joulani13.html>
    """

    delay: int = field(within="[0, 100000]", static=True)

    reads = ()
    ignores_shifts = IF_INNER_DOES

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", "gradient")
        self._refuse_sleepers()

    def init_own(self, size: int, key: Array | None) -> Queue:
        played = self.inner_learner().init(size, key)
        first = Queue(played, jnp.zeros(size), jnp.array(False), jnp.array(True))
        ring = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.delay, *jnp.shape(x))), first)
        return ring._replace(oldest=jnp.zeros((), jnp.int32))

    def tell(self, state: Nested, move: Move, feedback: Array, /) -> Nested:
        if self.delay == 0:
            return super().tell(state, move, feedback)
        ring, oldest = state.own._replace(oldest=None), state.own.oldest
        due = jax.tree.map(lambda x: x[oldest], ring)
        learner = self.inner_learner(state.own)
        learnt = learner.learn_from(state.inner, learner.move(due.played).late(), due.feedback)
        is_timely = ring.proof[oldest - 1] & (not move.is_late)
        newest = Queue(move.inner.state, feedback, jnp.array(True), is_timely)
        ring = jax.tree.map(lambda x, last: x.at[oldest].set(last), ring, newest)
        inner = select(due.is_filled, learnt, state.inner)
        return Nested(inner, ring._replace(oldest=(oldest + 1) % self.delay))

    def bound(self, state: Nested) -> Bound:
        if not self.delay:
            return self.learner.bound(state.inner)
        if not states(self.learner, "delayed_bound"):
            return NO_THEOREM
        learner = cast(ToleratesDelay, self.learner)
        bound = learner.delayed_bound(state.inner, self.delay, state.own.feedback)
        return bound.provided({Assumption.ON_TIME: state.own.proof.all()})

    def bound_against(self, state: Nested, rival: Rival) -> Bound:
        if self.delay:
            return super().bound_against(state, rival)
        return self.learner.bound_against(state.inner, rival)

    def admit(self, state: Nested, count: int) -> Nested:
        raise ValueError("Delayed cannot admit new experts: its queue has no losses for them")
