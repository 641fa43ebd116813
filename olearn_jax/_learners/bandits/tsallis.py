"""Tsallis-INF."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import Bound, or_no_theorem
from olearn_jax._core.logspace import ratio
from olearn_jax._learners.bandits.base import Bandit, BanditState, in_range, over_gaps
from olearn_jax._learners.experts.cumulative import CumulativeState, add_losses
from olearn_jax._protocol import Context, Move, field


class Totals(NamedTuple):
    estimates: CumulativeState
    rounds: Array


class TsallisINF(Bandit):
    """Is near the best both on independent and on hostile losses, without being told which.

        p_k = 1 / (z + (eta_t / 2) (E_k - min E))^2,    eta_t = 2 / sqrt(t)

    Here E sums the importance-weighted estimates, and z makes p sum to 1. The mean regret is at
    most 4 sqrt(K T) + 1. On independent losses with one best arm and gaps D_k, `bound.tightest`
    also uses, for the pseudo-regret,

        sum_k (4 ln T + 12) / D_k + 4 ln T + 2 / min D + 1.5 sqrt(K) + 8

    Args:
        reduced_variance: Estimate l - 1/2 for each arm with p_k >= eta_t^2, at eta_t = 4 / sqrt(t).
            The bounds are then 2 sqrt(K T) + 14 K ln T + 16, and sum_k (ln T + 3) / D_k + 28 K ln T
            + 2 / min D + 1.5 sqrt(K) + 32.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.TsallisINF()
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.08 0.46 0.46

    References:
        - Zimmert and Seldin (2021). Tsallis-INF: An Optimal Algorithm for Stochastic and
          Adversarial Bandits. <https://arxiv.org/abs/1807.07623>
    """

    reduced_variance: bool = field(default=False, static=True, kw_only=True)

    sums_to_one = True

    def init_own(self, size: int, key: Array | None) -> Totals:
        return Totals(CumulativeState.start(size), jnp.zeros((), jnp.int32))

    def _learning_rate(self, own: Totals) -> Array:
        t = (own.rounds + 1).astype(own.estimates.behind.dtype)
        return (4 if self.reduced_variance else 2) / jnp.sqrt(t)

    def choose(self, own: Totals, context: Context) -> Array:
        offsets = self._learning_rate(own) / 2 * own.estimates.behind

        def newton(_: Array, z: Array) -> Array:
            # sum(p)^(-1/2) is concave and nearly linear in z, so this rises quickly to the root.
            roots = 1 / (z + offsets)
            total = (roots**2).sum()
            return z + total * (jnp.sqrt(total) - 1) / (roots**3).sum()

        steps = 4 + (offsets.size > 16) + 2 * (offsets.dtype == jnp.float64)
        weights = (lax.fori_loop(0, steps, newton, jnp.ones((), offsets.dtype)) + offsets) ** -2
        return weights / weights.sum()

    def learn(self, own: Totals, move: Move, arm: Array, loss: Array) -> Totals:
        is_likely = self.reduced_variance & (move.weights >= self._learning_rate(own) ** 2)
        guess = jnp.where(is_likely, 0.5, 0.0)
        losses = guess + jnp.where(move.action == 1, ratio(loss - guess, move.weights), 0)
        return Totals(add_losses(own.estimates, losses)[0], own.rounds + 1)

    def bound(self, state: BanditState) -> Bound:
        size, t = state.own.estimates.behind.size, jnp.maximum(state.t, 1)
        root = jnp.sqrt(size * t)
        value = 2 * root + 14 * size * jnp.log(t) + 16 if self.reduced_variance else 4 * root + 1
        return in_range(state, value, "mean")

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        log_t, size, gaps = jnp.log(jnp.maximum(state.t, 1)), means.size, means - means.min()
        if self.reduced_variance:
            value = over_gaps(log_t + 3, gaps) + 28 * size * log_t + 32
        else:
            value = over_gaps(4 * log_t + 12, gaps) + 4 * log_t + 8
        value += 2 / jnp.where(gaps > 0, gaps, jnp.inf).min() + 1.5 * size**0.5
        return or_no_theorem((gaps == 0).sum() == 1, in_range(state, value, "iid"))
