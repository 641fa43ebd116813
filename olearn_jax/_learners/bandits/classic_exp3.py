"""Exp3 and Exp3.S as they were first published, on gains."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import Bound, or_no_theorem
from olearn_jax._core.logspace import log_sum_exp, safe_log
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.bandits.base import Bandit, BanditState, in_range
from olearn_jax._learners.bandits.importance_weighted import estimates
from olearn_jax._protocol import FIXED, Context, Move, Movement, Scalar, against_movements, field


class LogWeights(NamedTuple):
    logs: Array
    lost: Lost


class ClassicExp3(Bandit):
    """The Exp3 and Exp3.S of river and SMPyBandits, which mix in the uniform distribution.

        p = (1 - gamma) w / sum(w) + gamma / K
        w_k <- w_k exp(1{k = I} gamma (1 - l_I) / (K p_I)) + e alpha sum(w) / K

    With alpha = 0, the mean regret is at most (e - 1) gamma T + K ln K / gamma. Otherwise, against
    m switches, it is at most (e - 1) gamma T + K ((m + 1) ln(K / alpha) + e alpha T) / gamma.

    Args:
        gamma: The share of uniform exploration.
        alpha: The share that is spread over all arms after each round.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.ClassicExp3(gamma=0.3)
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=0.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.38 0.31 0.31

    References:
        - Auer, Cesa-Bianchi, Freund and Schapire (2002). The Nonstochastic Multiarmed Bandit
          Problem. <https://doi.org/10.1137/S0097539701398375>
    """

    gamma: Scalar = field(within="(0, 1]")
    alpha: Scalar = field(default=0.0, within="[0, 1]")

    sums_to_one = True

    def init_own(self, size: int, key: Array | None) -> LogWeights:
        return LogWeights(jnp.zeros(size), nothing_lost(logs=jnp.zeros(size)))

    def choose(self, own: LogWeights, context: Context) -> Array:
        w = jnp.exp(own.logs - own.logs.max())
        return (1 - self.gamma) * (w * (1 / w.sum())) + self.gamma / w.size

    def learn(self, own: LogWeights, move: Move, arm: Array, loss: Array) -> LogWeights:
        size = own.logs.size
        step = self.gamma / size * estimates(move, 1 - loss, 0.0)

        def with_share() -> Array:
            share = safe_log(math.e * self.alpha / size) + log_sum_exp(own.logs) - own.logs
            return jnp.logaddexp(step, share)

        growth = lax.cond(self.alpha > 0, with_share, lambda: step)
        return add_to(own, logs=growth - own.logs.max())

    def bound(self, state: BanditState, movement: Movement = FIXED) -> Bound:
        size, t, stretches = state.own.logs.size, state.t, movement.switches + 1
        sharing = stretches * (math.log(size) - safe_log(self.alpha)) + math.e * self.alpha * t
        cost = size * jnp.where(self.alpha > 0, sharing, math.log(size)) / self.gamma
        bound = in_range(state, cost + (math.e - 1) * self.gamma * t, "mean")
        return or_no_theorem((self.alpha > 0) | (stretches == 1), bound)

    bound_against = against_movements(bound)
