"""Policies that explore on a fixed plan, and otherwise play the least mean loss."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._learners.bandits.base import BanditState, at_least, in_range
from olearn_jax._learners.bandits.indices import Counting, Counts
from olearn_jax._learners.learning_rates import Schedule, scheduled
from olearn_jax._protocol import Bound, Context, Move, Scalar, Sum, field

_ROUNDS_AT_ONCE = 16


class ExploreThenCommit(Counting):
    """Plays each arm m times, in turn, and then for ever the one whose mean loss was then least.

    The order of each turn is drawn, and so is the choice among arms that tie. On independent losses
    whose means have the gaps D_k, the mean pseudo-regret is at most

        m sum_k D_k + (T - m K) sum_k D_k exp(-m D_k^2)

    Args:
        each: m, which is rounded to a whole number.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.ExploreThenCommit(each=1)
        >>> state = learner.init(3)
        >>> for arm, loss in [(0, 1.0), (1, 0.0), (2, 0.5)]:
        ...     state = learner.observe(state, arm, loss)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.00 1.00 0.00

    References:
        - Lattimore and Szepesvari (2020). Bandit Algorithms.
          <https://doi.org/10.1017/9781108571401>
    """

    each: Scalar = field(within="[1, 2e9]")

    needs_key = False
    sums_to_one = True

    def choose(self, own: Counts, context: Context) -> Array:
        explores = own.plays.min() < jnp.round(self.each)
        return at_least(jnp.where(explores, own.plays.astype(own.totals.dtype), own.means))

    def learn(self, own: Counts, move: Move, arm: Array, loss: Array) -> Counts:
        explores, is_played = own.plays.min() < jnp.round(self.each), move.action == 1
        # Once it has committed, an arm that only tied with its choice is out for good.
        is_least = self.choose(own, move.context) > 0  # A late move has the weights of its day.
        is_out = ~explores & ~is_played & is_least & (is_played & is_least).any()
        own = own.add(is_played & explores, loss)
        return own._replace(totals=jnp.where(is_out, jnp.inf, own.totals))

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        each, gaps = jnp.round(self.each), means - means.min()
        committed = jnp.maximum(state.t - each * gaps.size, 0)
        return in_range(state, (gaps * (each + committed * jnp.exp(-each * gaps**2))).sum(), "iid")


class EpsilonGreedy(Counting):
    """With probability epsilon_t plays a uniform arm, and otherwise the least mean loss.

    An arm that has not been played counts as least, and it draws among arms that tie. On
    independent losses whose means have the gaps D_k, and with x_t = (epsilon_1 + ... +
    epsilon_{t-1}) / (2 K), the mean pseudo-regret is at most

        sum_t sum_k D_k [epsilon_t / K + (1 - epsilon_t) min(1, 2 e^(-x_t/4) + 2 e^(-x_t D_k^2/2))]

    Args:
        epsilon: A probability, or a schedule such as `ol.schedules.Power(50, 1)`, which is cut off
            at 1. A constant has linear regret.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.EpsilonGreedy(epsilon=0.3)
        >>> state = learner.init(3, jax.random.key(0))
        >>> for arm, loss in [(0, 1.0), (1, 0.0), (2, 0.5), (1, 0.5)]:
        ...     state = learner.observe(state, arm, loss)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.10 0.80 0.10

    References:
        - Auer, Cesa-Bianchi and Fischer (2002). Finite-time Analysis of the Multiarmed Bandit
          Problem. <https://doi.org/10.1023/A:1013689704352>
    """

    epsilon: "Scalar | Schedule" = field(within="[0, 1]")

    sums_to_one = True

    def _epsilon(self, played: Array) -> Array:
        return jnp.minimum(scheduled(self.epsilon, played), 1) + 0 * played

    def choose(self, own: Counts, context: Context) -> Array:
        epsilon = self._epsilon(own.rounds)
        return epsilon / own.plays.size + (1 - epsilon) * own.least(own.means)

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        gaps = means - means.min()

        def add_stretch(index: Array, sums: tuple[Sum, Sum]) -> tuple[Sum, Sum]:
            played = index * _ROUNDS_AT_ONCE + jnp.arange(_ROUNDS_AT_ONCE)
            epsilon = jax.vmap(self._epsilon)(played.astype(gaps.dtype))
            x = (sums[0].value + epsilon.cumsum() - epsilon)[:, None] / (2 * gaps.size)
            errs = jnp.minimum(1, 2 * jnp.exp(-x / 4) + 2 * jnp.exp(-x * gaps**2 / 2))
            each = epsilon * gaps.mean() + (1 - epsilon) * (gaps * errs).sum(1)
            regret = jnp.where(played < state.rounds, each, 0).sum()
            return sums[0].add(epsilon.sum()), sums[1].add(regret)

        zero = Sum.zeros_like(state.t)
        _, total = lax.fori_loop(0, -(-state.rounds // _ROUNDS_AT_ONCE), add_stretch, (zero, zero))
        return in_range(state, total.value, "iid")
