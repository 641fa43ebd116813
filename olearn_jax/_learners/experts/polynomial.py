"""Rules that weigh each expert by the positive part of the regret against it."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, or_no_theorem, squares_fit, theorem
from olearn_jax._core.module import Scalar, field
from olearn_jax._core.sums import add_to
from olearn_jax._learners.experts.regret_rule import RegretRule, RegretState


class RegretMatching(RegretRule):
    """Weighs each expert by the regret against it, and needs no learning rate, range or horizon.

        w ~ max(R, 0), with R_k the regret against expert k

    For finite losses, R <= sqrt(sum_k V_k), with V_k the sum of the squares of the rounds' regrets.

    Args:
        plus: Forget negative regret after every round: R <- max(R + r, 0). The bound is the same.
        predictive: Count the last round's regrets r twice, as a guess of the next:
            w ~ max(R + r, 0). V then sums the squares of the changes in r.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.RegretMatching()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.4, bound 31.1

    References:
        - Hart and Mas-Colell (2000). A Simple Adaptive Procedure Leading to Correlated Equilibrium.
          <https://doi.org/10.1111/1468-0262.00153>
        - Tammelin, Burch, Johanson and Bowling (2015). Solving Heads-Up Limit Texas Hold'em.
        - Farina, Kroer and Sandholm (2021). Faster Game Solving via Predictive Blackwell
          Approachability. <https://arxiv.org/abs/2007.14358>
    """

    plus: bool = field(default=False, static=True, kw_only=True)
    predictive: bool = field(default=False, static=True, kw_only=True)

    assumes_unit_losses = False

    def _score(self, state: RegretState) -> Array:
        return jnp.maximum(state.regret if state.last is None else state.regret + state.last, 0)

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        if state.last is not None:
            state = add_to(state, regret=r, spread=(r - state.last) ** 2)._replace(last=r)
        else:
            state = super()._accumulate(state, r)
        return state._replace(regret=jnp.maximum(state.regret, 0)) if self.plus else state

    @property
    def never_worsens(self) -> bool:
        """Whether the next weights lose no more on a round's losses than those that it played."""
        return not self.predictive

    @property
    def bounds_weighted_regret(self) -> bool:
        """Whether its bound, times the last of rising weights, holds for the weighted regret."""
        return self.plus

    def bound(self, state: RegretState) -> Bound:
        holds = state.proof.were_finite | squares_fit(state.proof.widest_span)
        return theorem(jnp.sqrt(state.spread.sum()), holds)


class MLPoly(RegretRule):
    """Polynomial weights, with a learning rate for each expert.

        w ~ max(R, 0) / (1 + V), with R_k and V_k the sums of the regrets and of their squares.

    If the losses of each round are at most 1 apart, R_k <= sqrt(K (1 + ln(1 + T)) (1 + V_k)).
    Neither option below has a theorem.

    Args:
        scale_free: Put the largest squared regret so far in place of the 1, so that the units of
            the losses do not matter. This is the default of R's opera.
        discount: Multiplies R in every round, and its square the squares, to forget the past.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.MLPoly()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.3, bound 97.3

    References:
        - Gaillard, Stoltz and van Erven (2014). A Second-order Bound with Excess Losses.
          <https://proceedings.mlr.press/v35/gaillard14.html>
    """

    scale_free: bool = field(default=False, static=True, kw_only=True)
    discount: Scalar = field(default=1.0, within="(0, 1]", kw_only=True)

    @property
    def assumes_unit_losses(self) -> bool:  # type: ignore[override]
        return not self.scale_free

    def _score(self, state: RegretState) -> Array:
        scale = state.spread + (state.largest if self.scale_free else 1)
        return jnp.maximum(state.regret, 0) / jnp.where(scale == 0, 1, scale)

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        largest = state.largest
        if self.scale_free:
            largest = jnp.maximum(self.discount**2 * largest, (r**2).max())
        faded = state._replace(
            regret=self.discount * state.regret,
            spread=self.discount**2 * state.spread,
            largest=jnp.where(largest == jnp.inf, jnp.nan, largest),  # It would erase every score.
        )
        return add_to(faded, regret=r, spread=r**2)

    def bound(self, state: RegretState) -> Bound:
        if self.scale_free:
            return NO_THEOREM
        each = jnp.sqrt(state.spread.size * (1 + jnp.log1p(state.proof.t)) * (1 + state.spread))
        return or_no_theorem(self.discount == 1, state.proof.if_unit_span(each))
