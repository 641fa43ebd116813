"""From the mix loss to the dot loss, by Hoeffding's lemma."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.logspace import product
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._learners.reductions.sleep import SleepingGame, awake_levels, awake_range
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner


class DotScored(Reduction):
    """Charges a mix-loss learner the dot loss, which is at most eta s^2 / 8 more in a round whose
    losses span s. So the bound on R_k grows by that much for each of k's own rounds.
    """

    mix_rate = None
    game = SleepingGame()
    _LIFTS_TRACKING = True

    def init_own(self, size: int, key: Array | None) -> Array:
        return jnp.zeros(size if "awake" in self.reads else ())

    def translate(self, squares: Array, move: Move, losses: Array, /) -> tuple[Array, Array]:
        awake = awake_levels(move)
        least, most = awake_range(losses, awake)
        span = jnp.where(most == jnp.inf, jnp.inf, most - least)
        return losses, squares + (product(awake, span**2) if squares.ndim else span**2)

    def lift_bound(self, squares: Array, bound: Bound) -> Bound:
        extra = product(jnp.asarray(self.learner.mix_rate), squares) / 8
        return bound.plus(extra).provided(jnp.isfinite(squares).all())

    def admit(self, state: Nested, count: int) -> Nested:
        squares = jnp.pad(state.own, (0, count)) if state.own.ndim else state.own
        return super().admit(state, count)._replace(own=squares)


def dot_scored(learner: Learner) -> Learner:
    return learner if learner.mix_rate is None else DotScored(learner)
