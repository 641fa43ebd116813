"""Soft-Bayes."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import log_sum_exp, ratio, safe_log, softmax
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.convex.tally import Seen
from olearn_jax._learners.portfolios.base import PortfolioLearner, checked
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, field, theorem


class SoftBayesState(NamedTuple):
    log_weights: Array
    """Weights themselves would underflow, and never recover."""
    proof: Seen
    lost: Lost


class SoftBayes(PortfolioLearner[SoftBayesState]):
    """A portfolio that moves a share eta of its weight as Bayes' rule would.

        w_k <- w_k (1 - eta + eta x_k / (w.x)), from equal weights, in O(K) time a round.

    For any price relatives, even 0, against every portfolio that is rebalanced in each round:

        R <= ln K / eta + K T eta / (1 - eta)

    `regret` is against the best asset unless `comparators.BestMixture` is asked for. Against that
    asset the first term is enough, which `bound.tightest` uses.

    Args:
        eta: The learning rate.
        horizon: Tunes eta / (1 - eta) = sqrt(ln K / (K horizon)), for R <= 2 sqrt(K horizon ln K) +
            ln K. Inside `Doubling`, leave out both.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.SoftBayes(horizon=500)
        >>> adversary = ol.adversaries.RandomMarket(3)
        >>> best = ol.comparators.BestMixture()
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.3, bound 82.3

    References:
        - Orseau, Lattimore and Legg (2017). Soft-Bayes: Prod for Mixtures of Experts with Log-Loss.
          <https://arxiv.org/abs/1901.02230>
    """

    eta: Scalar | None = field(default=None, within="[0, 1)")
    horizon: Scalar | None = field(default=None, within="[1, inf)", kw_only=True)

    takes_late_outcomes = sums_to_one = True

    def check(self) -> None:
        if self.eta is not None and self.horizon is not None:
            raise ValueError("SoftBayes takes eta, or horizon to tune it: give exactly one")

    def _learning_rate(self, size: int) -> Scalar:
        if self.eta is not None:
            return self.eta
        odds = math.sqrt(math.log(size) / size) / jnp.sqrt(jnp.asarray(self.horizon))
        return odds / (1 + odds)

    def init(self, size: int, key: Array | None = None) -> SoftBayesState:
        if self.eta is None and self.horizon is None:
            raise ValueError("SoftBayes needs exactly one of eta and horizon, or ol.Doubling")
        first = jnp.zeros(size) - math.log(size)
        return SoftBayesState(first, Seen.start(), nothing_lost(log_weights=first))

    def predict(self, state: SoftBayesState, context: Context = EMPTY) -> Array:
        return softmax(state.log_weights)

    def log_weights(self, state: SoftBayesState, context: Context = EMPTY) -> Array:
        return state.log_weights

    def update(
        self, state: SoftBayesState, relatives: Array, /, context: Context = EMPTY
    ) -> SoftBayesState:
        eta, before = self._learning_rate(relatives.size), state.log_weights
        growth = safe_log(checked(relatives, before))
        gain = growth - log_sum_exp(before + growth)  # ln(x_k / (w.x))
        step = jnp.where(
            gain < 1,
            jnp.log1p(eta * jnp.expm1(jnp.minimum(gain, 2))),
            jnp.logaddexp(jnp.log1p(-eta), safe_log(eta) + jnp.maximum(gain, 0)),
        )
        after = add_to(state, log_weights=step - log_sum_exp(before + step))
        return after._replace(proof=state.proof.add(relatives, context))

    def bound(self, state: SoftBayesState) -> Bound:
        size = state.log_weights.size
        eta = self._learning_rate(size)
        to_assets = ratio(math.log(size), eta)
        to_portfolios = to_assets + size * state.proof.t * eta / (1 - eta)
        return theorem(to_portfolios, state.proof.were_timely).or_tighter(to_assets)
