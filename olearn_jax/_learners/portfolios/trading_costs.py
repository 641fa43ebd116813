"""Proportional trading costs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import normalise
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.reductions.base import InnerGame, Nested, Reduction
from olearn_jax._protocol import Bound, Game, Move, Scalar, Score, Sum, field
from olearn_jax.losses import LogWealth


class Account(NamedTuple):
    holdings: Array
    """The last portfolio as the prices left it. All 0 before round 1."""
    turnover: Sum
    costs: Sum


class TradingCosts(Reduction):
    """Charges a portfolio learner for rebalancing. The learner plays as it would for free.

    Prices move a portfolio w to the holdings h = w x / (w.x). Going from there to the next one, w',
    has turnover |w' - h|_1, and multiplies the wealth by 1 - rate * turnover. The first purchase is
    free. The comparator trades for free, so the regret and the bound both grow by the costs paid.

    Args:
        learner: A portfolio learner, such as `GradientTrick(Hedge(0.05), LogWealth())`.
        rate: The share of each sale and of each purchase that is lost.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.TradingCosts(ol.SoftBayes(horizon=500), rate=0.01)
        >>> adversary = ol.adversaries.RandomMarket(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.2, bound 82.6

    References:
        - Blum and Kalai (1999). Universal Portfolios With and Without Transaction Costs.
          <https://link.springer.com/article/10.1023/A:1007530728748>
    """

    rate: Scalar = field(within="[0, 0.5)")

    lifts_every_bound = True
    passes_on = ()  # A restart would forget the holdings, so `Doubling` goes inside.

    def check(self) -> None:
        super().check()
        if not isinstance(self.learner.game.loss, LogWealth):
            raise TypeError(
                "TradingCosts wraps a portfolio learner, such as ol.SoftBayes(0.1) or "
                f"ol.GradientTrick(ol.Hedge(0.05), ol.losses.LogWealth()), not {self.learner!r}"
            )

    def turnover(self, state: Nested) -> Array:
        """The total turnover of the rounds so far."""
        return state.own.turnover.value

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.learner.reads if name not in ("advice", "features"))

    def init_own(self, size: int, key: Array | None) -> Account:
        return Account(jnp.zeros(size), empty_sum(), empty_sum())

    def translate(self, own: Account, move: Move, relatives: Array, /) -> tuple[Array, Account]:
        turnover, cost = self._trade(own, move.action)
        holdings = normalise(move.action * jnp.where(move.action == 0, 0, relatives), fallback=0)
        return relatives, Account(holdings, own.turnover.add(turnover), own.costs.add(cost))

    def _trade(self, account: Account, weights: Array) -> tuple[Array, Array]:
        """The turnover of moving to these weights, and the loss that it costs."""
        turnover = jnp.where(account.holdings.any(), abs(weights - account.holdings).sum(), 0)
        return turnover, -jnp.log1p(-self.rate * turnover)

    def lift_bound(self, own: Account, bound: Bound) -> Bound:
        return bound.plus(own.costs.value)

    def admit(self, state: Nested, count: int) -> Nested:
        account = state.own._replace(holdings=jnp.pad(state.own.holdings, (0, count)))
        return Nested(self.learner.admit(state.inner, count), account)

    @property
    def game(self) -> Game:
        return CostlyGame.like(self.learner.game, reduction=self)


class CostlyGame(InnerGame):
    reduction: TradingCosts = field(kw_only=True)

    def score(self, move: Move, relatives: Array, /) -> Score:
        _, cost = self.reduction._trade(move.state.own, move.action)
        return _charged(super().score(move, relatives), cost)


def _charged(score: Score, cost: Array) -> Score:
    expected = None if score.expected is None else _charged(score.expected, cost)
    return Score(score.loss + cost, score.charge + cost, score.rivals, expected)
