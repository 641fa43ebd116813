"""Coin betting."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import product
from olearn_jax._learners.convex.base import PointLearner, against_points
from olearn_jax._learners.convex.geometry import distance_of
from olearn_jax._learners.convex.tally import Seen, empty_sum
from olearn_jax._protocol import EMPTY, Assumption, Bound, Context, Scalar, Sum, field, theorem
from olearn_jax.sets._geometry import norm


class BettingState(NamedTuple):
    wealth: Array
    coins: Sum
    rounds: Array
    proof: Seen
    """With how far rounding may have moved the total loss, in units of G."""


class CoinBetting(PointLearner[BettingState]):
    """Krichevsky-Trofimov betting on the coins c = -g / G. It needs no learning rate or radius.

        x_t = x_1 + W (c_1 + ... + c_{t-1}) / t,    W <- W + c_t.(x_t - x_1)

    With wealth W starting at eps and every |g_t| <= G, against a point at any distance r from x_1:

        R <= G (r sqrt(T ln(1 + 24 T^2 r^2 / eps^2)) + eps)

    Gradients with a steady drift make the wealth grow exponentially, until the run stops with an
    error: in float32, after as few as 130 rounds. If a fortune is won and lost again, rounding can
    swamp the total of g.x. That is an error too, except under `GradientTrick`, where the loss is
    summed directly and only the bound is not valid.

    Args:
        domain: The points that `regret` and `bound` are measured against. It starts at the one
            nearest to 0, but unlike the other learners it may play outside them. `Projected`
            prevents that.
        lipschitz: G. A longer gradient is shortened to it, and makes the bound not valid.
        wealth: eps.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.CoinBetting(ol.sets.Ball(1.0), lipschitz=4)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 19, bound 173

    References:
        - Orabona and Pal (2016). Coin Betting and Parameter-Free Online Learning.
          <https://arxiv.org/abs/1602.04128>
    """

    lipschitz: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)
    wealth: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)

    takes_late_outcomes = True

    def init(self, size: int, key: Array | None = None) -> BettingState:
        wealth = jnp.zeros(()) + self.wealth
        return BettingState(wealth, empty_sum(size), jnp.int32(0), Seen.start("rounding"))

    def predict(self, state: BettingState, context: Context = EMPTY) -> Array:
        return self.domain.first_point(state.coins.high) + state.wealth * _fraction(state)

    def update(
        self, state: BettingState, gradient: Array, /, context: Context = EMPTY
    ) -> BettingState:
        coin = -gradient / jnp.maximum(self.lipschitz, norm(gradient))
        wealth = state.wealth * (1 + (coin * _fraction(state)).sum())
        wealth = jnp.where(wealth < jnp.inf, wealth, jnp.nan)
        rounding = 4 * jnp.finfo(wealth.dtype).eps * state.wealth
        proof = state.proof.add(gradient, context, rounding=rounding)
        return BettingState(wealth, state.coins.add(coin), state.rounds + 1, proof)

    def bound(self, state: BettingState, point: Array | None = None) -> Bound:
        r, t = distance_of(self.domain, state.coins.high, point), state.proof.t

        def excess(r: Array) -> Array:
            growth = jnp.logaddexp(0, jnp.log(24.0) + 2 * jnp.log(product(t, r) / self.wealth))
            return product(r, jnp.sqrt(t * growth))

        # The regret is at most eps - W + r |sum c|, which must leave room for the rounding. Without
        # a radius it is infinite, and the loss is judged as on the unit ball.
        near, rounding = jnp.where(r == jnp.inf, 1, r), state.proof.sums.value["rounding"]
        has_room = near * norm(state.coins.value) + rounding <= excess(near) + state.wealth
        holds = state.proof.were_within(self.lipschitz) | {Assumption.FORTUNE: has_room}
        return theorem(self.lipschitz * (excess(r) + self.wealth), holds)

    bound_against = against_points(bound)


def _fraction(state: BettingState) -> Array:
    return state.coins.value / (state.rounds + 1).astype(state.wealth.dtype)
