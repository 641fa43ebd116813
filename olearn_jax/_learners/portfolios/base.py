"""The portfolio game."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import require_vector
from olearn_jax._core.logspace import log_sum_exp, safe_log
from olearn_jax._core.score import Score, paid_score
from olearn_jax._protocol import Game, Learner, Move, State
from olearn_jax.losses import LogWealth


class Portfolio(Learner[State]):
    """A learner that plays a portfolio w, sees price relatives x, and pays -ln(w.x).

    Its wealth is exp(-loss). Its `regret` is against the best single asset; ask for
    `comparators.BestMixture` to get that against the best portfolio rebalanced in every round.
    """

    @property
    def game(self) -> Game:
        return PortfolioGame(LogWealth(), is_surrogate=False)


class PortfolioGame(Game):
    outcomes = "outcome"

    def score(self, move: Move, relatives: Array, /) -> Score:
        log_weights, growth = move.log_weights, safe_log(checked(relatives, move.weights))
        return paid_score(log_sum_exp(log_weights) - log_sum_exp(log_weights + growth), -growth)


def checked(relatives: Array, like: Array) -> Array:
    """The price relatives, or NaN unless they are finite, not negative and not all 0."""
    require_vector("the price relatives", relatives, like)
    is_market = ((relatives >= 0) & (relatives < jnp.inf)).all() & (relatives > 0).any()
    return jnp.where(is_market, relatives, jnp.nan)
