"""Outcomes that arrive late."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound
from olearn_jax._core.context import EMPTY
from olearn_jax._core.module import field, select
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.rounds import learn, make_move


class Queue(NamedTuple):
    """The last rounds, oldest first."""

    played: Any
    feedback: Array
    is_filled: Array


class Delayed(Reduction):
    """Tells the inner learner each round's losses, or gradient, `delay` rounds later than usual.

    Put it inside the other reductions, as in `GradientTrick(Delayed(Hedge(0.1), 2), loss)`: they
    then score each round, and take its gradient, at the action that was really played. The inner
    learner's theorem does not cover a delay, so there is no bound.
    """

    delay: int = field(within="[0, 100000]", static=True)

    reads = ()
    _LIFTS_TRACKING = True

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", "gradient")
        if "awake" in self.learner.reads:
            raise TypeError("put Delayed inside Specialists, not around it")

    def init_own(self, size: int, key: Array | None) -> Queue:
        first = Queue(self.learner.init(size, key), jnp.zeros(size), jnp.array(False))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.delay, *jnp.shape(x))), first)

    def _tell(self, state: Nested, queue: Queue, move: Move, feedback: Array) -> Nested:
        if self.delay == 0:
            return super()._tell(state, queue, move, feedback)
        due = jax.tree.map(lambda x: x[0], queue)
        late = make_move(self.learner, due.played, EMPTY)._delayed("certain")
        learnt = learn(self.learner, state.inner, late, due.feedback)
        newest = Queue(move.inner.state, feedback, jnp.array(True))
        return Nested(
            select(due.is_filled, learnt, state.inner),
            jax.tree.map(lambda x, last: jnp.concatenate([x[1:], last[None]]), queue, newest),
        )

    def lift_bound(self, own: Queue, bound: Bound) -> Bound:
        return NO_THEOREM if self.delay else bound

    def admit(self, state: Nested, count: int) -> Nested:
        raise ValueError("Delayed cannot admit new experts: its queue has no losses for them")
