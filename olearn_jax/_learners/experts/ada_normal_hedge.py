"""AdaNormalHedge."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import product, safe_log
from olearn_jax._core.sums import add_to
from olearn_jax._learners.experts.regret_rule import ExponentialRegretRule, RegretState
from olearn_jax._learners.experts.tally import prior_or_uniform
from olearn_jax._protocol import Bound, field
from olearn_jax.against import Rank, Rival


class AdaNormalHedge(ExponentialRegretRule):
    """A rule with no learning rate, whose regret is small if an expert stands out.

        w ~ prior * (Phi(R + 1, C + 1) - Phi(R - 1, C + 1)), with Phi(R, C) = exp(max(R, 0)^2 / 3C).

    R_k and C_k are the sums of the regrets against expert k and of their sizes. If the losses of
    each round are at most 1 apart, with B = 1 + (3/2) sum_j prior_j (1 + ln(1 + C_j)):

        R_k <= sqrt(3 C_k ln(B / prior_k))

    Args:
        prior: The first round's weights; uniform by default.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.AdaNormalHedge()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.7, bound 55.0

    References:
        - Luo and Schapire (2015). Achieving All with No Parameters: AdaNormalHedge, Lemma 6.
          <https://arxiv.org/abs/1502.05934>
    """

    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    def _log_score(self, state: RegretState) -> Array:
        above, below = jnp.maximum(state.regret + 1, 0), jnp.maximum(state.regret - 1, 0)
        scale = 1 / (3 * (state.spread + 1))
        return above**2 * scale + safe_log(-jnp.expm1((below - above) * (below + above) * scale))

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        return add_to(state, regret=r, spread=abs(r))

    def bound(self, state: RegretState) -> Bound:
        return self._bound(state, state.spread, prior_or_uniform(self.prior, state.regret))

    def bound_against(self, state: RegretState, rival: Rival) -> Bound:
        if isinstance(rival, Rank):
            return self._bound(state, *self._mean_of_best(state, rival.rank))
        return super().bound_against(state, rival)

    def _bound(self, state: RegretState, spread: Array, mass: Array) -> Bound:
        prior = prior_or_uniform(self.prior, state.regret)
        b = 1 + 1.5 * (prior * (1 + jnp.log1p(state.spread))).sum()
        return state.proof.if_unit_span(jnp.sqrt(product(3 * spread, jnp.log(b / mass))))
