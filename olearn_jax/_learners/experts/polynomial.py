"""Rules that weigh each expert by the positive part of the regret against it."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, or_no_theorem, squares_fit, theorem
from olearn_jax._core.module import Scalar, field
from olearn_jax._core.sums import add_to
from olearn_jax._learners.experts.regret_rule import RegretRule, RegretState


class RegretMatching(RegretRule):
    """w ~ max(R, 0), with R_k the regret against expert k. It needs no rate, range or horizon.

    For finite losses, R <= sqrt(sum_k V_k), with V_k the sum of the squares of the rounds'
    regrets. Hart and Mas-Colell 2000; Tammelin, Burch, Johanson and Bowling 2015.

    Args:
        plus: Forget negative regret after every round: R <- max(R + r, 0). The bound is the same.
    """

    plus: bool = field(default=False, static=True, kw_only=True)

    assumes_unit_losses = False

    def _score(self, state: RegretState) -> Array:
        return jnp.maximum(state.regret, 0)

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        state = super()._accumulate(state, r)
        return state._replace(regret=self._score(state)) if self.plus else state

    def bound(self, state: RegretState) -> Bound:
        holds = state.seen.were_finite | squares_fit(state.seen.widest_span)
        return theorem(jnp.sqrt(state.spread.sum()), holds)


class MLPoly(RegretRule):
    """w ~ max(R, 0) / (1 + V), with R_k and V_k the sums of the regrets and of their squares.

    If the losses of each round are at most 1 apart, R_k <= sqrt(K (1 + ln(1 + T)) (1 + V_k)).
    Neither option below has a theorem. Gaillard, Stoltz and van Erven 2014.

    Args:
        scale_free: Put the largest squared regret so far in place of the 1, so that the units of
            the losses do not matter. This is the default of R's opera.
        discount: Multiplies R in every round, and its square the squares, to forget the past.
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
        each = jnp.sqrt(state.spread.size * (1 + jnp.log1p(state.seen.t)) * (1 + state.spread))
        return or_no_theorem(self.discount == 1, state.seen.if_unit_span(each))
