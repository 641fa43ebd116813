"""The portfolio game."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import require_vector
from olearn_jax._core.logspace import log_sum_exp, safe_log
from olearn_jax._core.score import Score, paid_score
from olearn_jax._protocol import Game, Learner, Move, State
from olearn_jax.losses import LogWealth


class PortfolioLearner(Learner[State]):
    """A learner that plays a portfolio w, sees price relatives x, and pays -ln(w.x).

    Its wealth is exp(-loss). Its `regret` is against the best single asset; ask for
    `comparators.BestMixture` to get that against the best portfolio rebalanced in every round.

    A subclass writes `init`, `predict` and `update(state, relatives)`, and can then go inside
    `TradingCosts`. Weights that are negative or do not sum to 1 are an error.

    Example:
        >>> import jax.numpy as jnp
        >>> import olearn_jax as ol
        >>> class Momentum(ol.PortfolioLearner):
        ...     def init(self, size, key=None):
        ...         return jnp.ones(size)
        ...     def predict(self, last):
        ...         return last / last.sum()
        ...     def update(self, last, relatives):
        ...         return relatives
        >>> result = ol.run(Momentum(), ol.adversaries.Market(prices=[[1, 1], [1, 3], [1, 6]]))
        >>> print(f"wealth {jnp.exp(-result.loss):.1f}")
        wealth 3.5
    """

    @property
    def game(self) -> Game:
        return PortfolioGame(LogWealth(), is_surrogate=False)


class PortfolioGame(Game):
    outcomes = "outcome"
    needs_distribution = True

    def score(self, move: Move, relatives: Array, /) -> Score:
        log_weights, growth = move.log_weights, safe_log(checked(relatives, move.weights))
        return paid_score(log_sum_exp(log_weights) - log_sum_exp(log_weights + growth), -growth)


def checked(relatives: Array, like: Array) -> Array:
    """The price relatives, or NaN unless they are finite, not negative and not all 0."""
    require_vector("the price relatives", relatives, like)
    is_market = ((relatives >= 0) & (relatives < jnp.inf)).all() & (relatives > 0).any()
    return jnp.where(is_market, relatives, jnp.nan)


def positive(relatives: Array, like: Array) -> Array:
    """Likewise, for a rule that divides by prices or takes their logarithms."""
    return jnp.where(relatives > 0, checked(relatives, like), jnp.nan)
