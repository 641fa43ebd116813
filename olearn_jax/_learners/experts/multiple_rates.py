"""Rules that give each expert a rate of its own, tuned to the regrets against it."""

import math

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.sums import add_to
from olearn_jax._learners.experts.regret_rule import ExponentialRegretRule, RegretState
from olearn_jax._learners.experts.tally import surprisal
from olearn_jax._protocol import Bound, Scalar, field


class AdaptMLProd(ExponentialRegretRule):
    """The product rule, with learning rates eta_k = min(1/2, sqrt(ln K / (1 + V_k))).

        w ~ eta p,    p <- (p (1 + eta r))^(eta' / eta),    from p = 1 / K

    r_k is the round's regret against expert k, V_k the sum of its squares, and eta' the next
    learning rate. If the losses of each round are at most 1 apart, with c = 3 ln K + ln(1 + K (1 +
    ln(T + 1)) / 2e):

        R_k <= c sqrt((1 + V_k) / ln K) + 2 c

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.AdaptMLProd()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 5, bound 99

    References:
        - Gaillard, Stoltz and van Erven (2014). A Second-order Bound with Excess Losses.
          <https://proceedings.mlr.press/v35/gaillard14.html>
    """

    # A new rate leaves ln(p) / eta as it is. The state's `regret` is how much that has grown.
    def _log_score(self, state: RegretState) -> Array:
        eta = _rates(1 + state.spread)
        return jnp.log(eta) + eta * (state.regret - _first_cost(state))

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        eta = _rates(1 + state.spread)
        gain = jnp.log1p(eta * r) / eta
        return add_to(state, regret=gain, spread=r**2)

    def bound(self, state: RegretState) -> Bound:
        size, log_size = state.spread.size, _log_size(state.spread)
        c = 3 * log_size + jnp.log1p(size * (1 + jnp.log1p(state.proof.t)) / (2 * math.e))
        each = c * jnp.sqrt((1 + state.spread) / log_size) + 2 * c
        return state.proof.if_unit_span(each)


class BOA(ExponentialRegretRule):
    """Bernstein Online Aggregation, with learning rates eta_k = min(1/2, sqrt(ln K / V_k)).

        w ~ eta exp(eta Z),    Z <- Z + r - eta r^2

    r_k is the round's regret against expert k, and V_k the sum of its squares. If the losses of
    each round are at most 1 apart, with B = 1 + max(0, ln(T / (4 ln K))) / 2:

        R_k <= 2 sqrt(V_k ln K) + 1/2 + ln(K B) max(2, sqrt(V_k / ln K))

    Published variants differ in the learning rates and in the leading factor eta, which this bound
    needs.

    Args:
        eta: One fixed learning rate instead, for R_k <= eta V_k + ln(1 / prior_k) / eta.
        prior: With a fixed learning rate, the first round's weights; uniform by default.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.BOA()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 3.4, bound 76.0

    References:
        - Wintenberger (2017). Optimal Learning with Bernstein Online Aggregation.
          <https://arxiv.org/abs/1404.1356>
    """

    eta: Scalar | None = field(default=None, within="(0, 0.5]")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    def check(self) -> None:
        if self.eta is None and self.prior is not None:
            raise ValueError(
                "BOA's default learning rates are for the uniform prior; with a prior, give eta"
            )

    def _rates(self, state: RegretState) -> Scalar:
        return _rates(state.spread) if self.eta is None else self.eta

    def _log_score(self, state: RegretState) -> Array:
        eta = self._rates(state)
        return jnp.log(eta) + eta * state.regret

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        gain = r - self._rates(state) * r**2
        return add_to(state, regret=gain, spread=r**2)

    def bound(self, state: RegretState) -> Bound:
        v, log_size = state.spread, _log_size(state.spread)
        if self.eta is None:
            b = 1 + jnp.log(jnp.maximum(state.proof.t / (4 * log_size), 1)) / 2
            each = 2 * jnp.sqrt(v * log_size) + 0.5 + (log_size + jnp.log(b)) / _rates(v)
        else:
            each = self.eta * v + surprisal(self.prior, v) / self.eta
        return state.proof.if_unit_span(each)


def _log_size(like: Array) -> float:
    """ln K. One expert gets all the weight at any rate, so it takes the rate of two, not 0 / 0."""
    return math.log(max(like.size, 2))


def _rates(variances: Array) -> Array:
    log_size = _log_size(variances)
    return jnp.sqrt(log_size / jnp.maximum(variances, 4 * log_size))


def _first_cost(state: RegretState) -> Array:
    """-ln p / eta before round 1."""
    return _log_size(state.spread) / _rates(jnp.ones_like(state.spread))
