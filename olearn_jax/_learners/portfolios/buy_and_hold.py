"""The market itself."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import safe_log, softmax
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.portfolios.base import PortfolioLearner, checked
from olearn_jax._protocol import EMPTY, Context


class Holdings(NamedTuple):
    """How wealth is spread over some investments that are never rebalanced."""

    log_weights: Array
    lost: Lost

    @classmethod
    def equal(cls, count: int) -> "Holdings":
        return cls(jnp.zeros(count), nothing_lost(log_weights=jnp.zeros(count)))

    def times(self, relatives: Array) -> "Holdings":
        growth = safe_log(relatives)
        return add_to(self, log_weights=growth - (self.log_weights + growth).max())


class BuyAndHold(PortfolioLearner[Holdings]):
    """Buys equal shares of the assets, and never trades again. Papers call it the market.

    It is a baseline, and reports no bound. `UniversalPortfolio(resolution=1)` plays the same, and
    reports ln K against the best single asset.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.BuyAndHold()
        >>> state = learner.update(learner.init(2), [1.0, 3.0])
        >>> print(*(f"{x:.2f}" for x in learner.predict(state)))
        0.25 0.75

    References:
        - Li and Hoi (2014). Online Portfolio Selection: A Survey. <https://arxiv.org/abs/1212.2129>
    """

    takes_late_outcomes = sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> Holdings:
        return Holdings.equal(size)

    def predict(self, state: Holdings, context: Context = EMPTY) -> Array:
        return softmax(state.log_weights)

    def log_weights(self, state: Holdings, context: Context = EMPTY) -> Array:
        return state.log_weights

    def update(self, state: Holdings, relatives: Array, /, context: Context = EMPTY) -> Holdings:
        return state.times(checked(relatives, state.log_weights))
