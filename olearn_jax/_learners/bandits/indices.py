"""Policies that play the arm with the least lower confidence bound on its mean loss."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlog1py

from olearn_jax._core.logspace import divergence
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.bandits.base import Bandit, BanditState, at_least, in_range, over_gaps
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Context, Move, Scalar, field

_SHARE = np.geomspace(0.004, 0.7, 24)
_SHARES = np.array([(a, b) for a in _SHARE for b in _SHARE if a / 2 <= b <= 4 * a and a + b < 0.95])


class Counts(NamedTuple):
    plays: Array
    totals: Array
    lost: Lost

    def add(self, is_played: Array, loss: Array) -> "Counts":
        after = add_to(self, totals=jnp.where(is_played, loss, 0))
        return after._replace(plays=self.plays + is_played)

    @property
    def n(self) -> Array:
        """N_k as floats, and at least 1."""
        return jnp.maximum(self.plays, 1).astype(self.totals.dtype)

    @property
    def rounds(self) -> Array:
        return self.plays.sum().astype(self.totals.dtype)

    @property
    def means(self) -> Array:
        return self.totals / self.n

    def least(self, indices: Array) -> Array:
        """Equal probabilities on the arms not yet played, or else on those of the least index."""
        return at_least(jnp.where(self.plays == 0, -jnp.inf, jnp.maximum(indices, -1e30)))


class Counting(Bandit):
    """Keeps each arm's plays N_k and mean loss M_k."""

    def init_own(self, size: int, key: Array | None) -> Counts:
        zeros = jnp.zeros(size)
        return Counts(zeros.astype(jnp.int32), zeros, nothing_lost(totals=zeros))

    def learn(self, own: Counts, move: Move, arm: Array, loss: Array) -> Counts:
        return own.add(move.action == 1, loss)


class IndexPolicy(Counting):
    """Plays each arm once, and then the least index, and draws among arms that tie."""

    needs_key = False
    sums_to_one = True

    def _indices(self, own: Counts) -> Array:
        raise NotImplementedError

    def _order(self, own: Counts) -> Array:
        """Any increasing function of the indices."""
        return self._indices(own)

    def indices(self, state: BanditState) -> Array:
        """Each arm's index for the coming round, or -inf if it has not been played."""
        return jnp.where(state.own.plays == 0, -jnp.inf, self._indices(state.own))

    def choose(self, own: Counts, context: Context) -> Array:
        return own.least(self._order(own))


class UCB1(IndexPolicy):
    """Plays the least M_k - sqrt(2 ln n / N_k), where arm k lost M_k on average in N_k of n rounds.

    On independent losses whose means have the gaps D_k, the mean pseudo-regret is at most

        sum_k 8 ln T / D_k + (1 + pi^2 / 3) sum_k D_k

    `bound.tightest` also uses sqrt(8 K T ln T) + 4.29 K. It draws only among arms that tie, so an
    adversary that reacts gives it linear regret.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.UCB1()
        >>> state = learner.init(3)
        >>> for arm, loss in [(0, 1.0), (1, 0.0), (2, 0.5), (1, 0.5)]:
        ...     state = learner.observe(state, arm, loss)
        >>> print(*(f"{x:.2f}" for x in learner.indices(state)))
        -0.67 -0.93 -1.17

    References:
        - Auer, Cesa-Bianchi and Fischer (2002). Finite-time Analysis of the Multiarmed Bandit
          Problem. <https://doi.org/10.1023/A:1013689704352>
    """

    def _indices(self, own: Counts) -> Array:
        return own.means - jnp.sqrt(2 * jnp.log(jnp.maximum(own.rounds, 1)) / own.n)

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        gaps = means - means.min()
        log_t, constant = jnp.log(jnp.maximum(state.t, 1)), 1 + math.pi**2 / 3
        value = over_gaps(8 * log_t, gaps) + constant * gaps.sum()
        without_gaps = jnp.sqrt(8 * gaps.size * state.t * log_t) + constant * gaps.size
        return in_range(state, value, "iid").or_tighter(without_gaps)


class MOSS(IndexPolicy):
    """Plays the least M_k - sqrt(max(ln(T / (K N_k)), 0) / N_k), which is minimax optimal.

    On independent losses, for up to T >= K rounds, the mean pseudo-regret is at most
    19.5 sqrt(K T) + sum_k D_k, where D are the gaps.

    Args:
        horizon: T. Without it, the rounds played stand in for T and the logarithm is multiplied by
            1.175, as in Degenne and Perchet 2016. That form reports no bound.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.MOSS(horizon=100)
        >>> state = learner.init(3)
        >>> for arm, loss in [(0, 1.0), (1, 0.0), (2, 0.5), (1, 0.5)]:
        ...     state = learner.observe(state, arm, loss)
        >>> print(*(f"{x:.2f}" for x in learner.indices(state)))
        -0.87 -0.94 -1.37

    References:
        - Audibert and Bubeck (2009). Minimax Policies for Adversarial and Stochastic Bandits.
        - Degenne and Perchet (2016). Anytime Optimal Algorithms in Stochastic Multi-Armed Bandits.
          <https://proceedings.mlr.press/v48/degenne16.html>
    """

    horizon: Scalar | None = field(default=None, within="[1, inf)")

    def _indices(self, own: Counts) -> Array:
        factor, rounds = (1.175, own.rounds) if self.horizon is None else (1, self.horizon)
        bonus = jnp.log(jnp.maximum(rounds / (own.n.size * own.n), 1))
        return own.means - jnp.sqrt(lax.stop_gradient(factor * bonus / own.n))

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        if self.horizon is None:
            return NO_THEOREM
        gaps = means - means.min()
        bound = in_range(state, 19.5 * jnp.sqrt(gaps.size * self.horizon) + gaps.sum(), "iid")
        fits = (state.t <= self.horizon) & (gaps.size <= self.horizon)
        return bound.provided({Assumption.HORIZON: fits})


class KLUCB(IndexPolicy):
    """Plays the least u_k in [0, M_k] with N_k kl(M_k, u_k) <= ln f, which is optimal in the limit.

    Here kl is the divergence of two coins, and f = 1 + t (ln t)^2 in round t. On independent losses
    with means m_k, the least of which is m*, and for any a + b < D_k = m_k - m*, the mean
    pseudo-regret is at most

        sum_k D_k [ln f(T) / kl(m_k - a, m* + b) + 1 / (2 a^2) + 2 / b^2]

    The bound takes the best a and b on a grid. A loss outside [0, 1] is an error; use `Rescaled`.

    Args:
        plain: Use f = t - 1, as other packages do. That does better, but reports no bound.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.KLUCB()
        >>> state = learner.init(3)
        >>> for arm, loss in [(0, 1.0), (1, 0.0), (2, 0.5)] * 20:
        ...     state = learner.observe(state, arm, loss)
        >>> print(*(f"{x:.2f}" for x in learner.indices(state)))
        0.71 0.00 0.15

    References:
        - Garivier and Cappe (2011). The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond.
          <https://proceedings.mlr.press/v19/garivier11a.html>
        - Lattimore and Szepesvari (2020). Bandit Algorithms.
          <https://doi.org/10.1017/9781108571401>
    """

    plain: bool = field(default=False, static=True, kw_only=True)

    refuses_other_losses = True

    def _level(self, t: Array) -> Array:
        return jnp.log(jnp.maximum(t - 1, 2)) if self.plain else jnp.log1p(t * jnp.log(t) ** 2)

    def _order(self, own: Counts) -> Array:
        """Logarithms keep apart the indices that would underflow."""
        means, level = lax.stop_gradient(own.means), self._level(jnp.maximum(own.rounds + 1, 2))
        logs = _log_lower_bound(jnp.clip(means, 1e-30, 1), level / own.n)
        return jnp.where(means <= 0, -jnp.inf, logs)

    def _indices(self, own: Counts) -> Array:
        return jnp.exp(self._order(own))

    def iid_bound(self, state: BanditState, means: Array) -> Bound:
        if self.plain:
            return NO_THEOREM
        best, level = means.min(), self._level(jnp.maximum(state.t, 1))
        gaps = jnp.where(means > best, means - best, jnp.nan)

        def at_shares(least: Array, shares: Array) -> tuple[Array, None]:
            a, b = shares[0] * gaps, shares[1] * gaps
            plays = level / divergence(means - a, best + b) + 1 / (2 * a**2) + 2 / b**2
            return jnp.minimum(least, plays), None

        least, _ = lax.scan(at_shares, jnp.inf + means, jnp.asarray(_SHARES, means.dtype))
        return in_range(state, jnp.where(means > best, gaps * least, 0).sum(), "iid")


def _log_lower_bound(mean: Array, level: Array) -> Array:
    """ln u for the u below the mean with kl(mean, u) = level.

    kl is convex in ln u, so Newton's method rises to the root from any point below it.
    """
    entropy = xlog1py(1 - mean, -mean)
    below = jnp.maximum(
        mean - jnp.sqrt(level * jnp.minimum(2 * mean, 0.5)),
        mean - level - jnp.sqrt(level * (level + 2 * (1 - mean))),
    )
    log_mean = jnp.log(mean)
    start = jnp.maximum(log_mean + (entropy - level) / mean, jnp.log(jnp.maximum(below, 0)))

    def newton(_: Array, log_u: Array) -> Array:
        u = jnp.exp(log_u)
        excess = mean * (log_mean - log_u) + entropy - (1 - mean) * jnp.log1p(-u) - level
        return log_u + excess * (1 - u) / (mean - u)

    return lax.fori_loop(0, 6 if mean.dtype == jnp.float64 else 3, newton, start)
