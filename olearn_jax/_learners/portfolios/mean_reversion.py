"""Portfolios that bet on prices going back: PAMR, OLMAR and RMR."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import ratio
from olearn_jax._learners.portfolios.base import PortfolioLearner, checked, positive
from olearn_jax._protocol import EMPTY, Context, Scalar, field
from olearn_jax.sets import Simplex

_DEFAULT_WINDOW = 5
_MEDIAN_TOLERANCE, _MOST_MEDIAN_STEPS = 1e-9, 200


def towards(weights: Array, forecast: Array, target: Scalar) -> Array:
    """The shortest step after which weights.forecast >= target, projected on the simplex."""
    spread = forecast - forecast[0]  # Equal forecasts must give exactly 0.
    centred = spread - spread.mean()
    shortfall, squares = jnp.maximum(target - (weights * forecast).sum(), 0), (centred**2).sum()
    step = shortfall / jnp.where(squares == 0, 1, squares)
    return Simplex().project(weights + step * centred)


class PAMR(PortfolioLearner[Array]):
    """Passive aggressive mean reversion: it sells what rose in the last round.

    With c = x - mean(x), it moves to a portfolio that would have returned at most epsilon:

        w <- Proj(w - max(0, w.x - epsilon) c / |c|^2)

    It has no bound.

    Args:
        epsilon: The return below which it leaves the portfolio as it is.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.PAMR(epsilon=0.98)
        >>> state = learner.update(learner.init(2), [1.1, 0.9])
        >>> print(*(f"{x:.2f}" for x in learner.predict(state)))
        0.40 0.60

    References:
        - Li, Zhao, Hoi and Gopalkrishnan (2012). PAMR: Passive Aggressive Mean Reversion Strategy
          for Portfolio Selection. <https://doi.org/10.1007/s10994-012-5281-z>
    """

    epsilon: Scalar = field(default=0.5, within="[0, inf)")

    sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> Array:
        return jnp.zeros(size) + 1 / size

    def predict(self, weights: Array, context: Context = EMPTY) -> Array:
        return weights

    def update(self, weights: Array, relatives: Array, /, context: Context = EMPTY) -> Array:
        return towards(weights, -checked(relatives, weights), -self.epsilon)


class AverageState(NamedTuple):
    weights: Array
    prices: Array
    """Each over today's: a row for each day of the window, or one for the exponential average."""
    rounds: Array


class OLMAR(PortfolioLearner[AverageState]):
    """Online moving average reversion: it expects each price to go back to its recent mean.

    The forecast f of the next relatives is the mean of the last `window` prices, today's included,
    over today's. With c = f - mean(f):

        w <- Proj(w + max(0, epsilon - w.f) c / |c|^2)

    As in its authors' code, it keeps w after round 1, and takes f = x until round `window`. It has
    no bound, and a price that falls to 0 is an error.

    Args:
        window: The number of prices in the mean, by default 5.
        epsilon: The return that it asks of the forecast.
        alpha: In place of a window, the exponential average of OLMAR-2, which from f = 1 takes
            f <- alpha + (1 - alpha) f / x.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.OLMAR(alpha=0.5, epsilon=1.3)
        >>> state = learner.update(learner.init(2), [0.5, 1.0])
        >>> print(*(f"{x:.2f}" for x in learner.predict(state)))
        0.60 0.40

    References:
        - Li and Hoi (2012). On-Line Portfolio Selection with Moving Average Reversion.
          <https://arxiv.org/abs/1206.4626>
    """

    window: int | None = field(default=None, within="[2, inf)", static=True)
    epsilon: Scalar = field(default=10.0, within="[0, inf)")
    alpha: Scalar | None = field(default=None, within="(0, 1)", kw_only=True)

    sums_to_one = True

    def check(self) -> None:
        if self.window is not None and self.alpha is not None:
            raise ValueError("OLMAR takes a window, or alpha for an exponential average: not both")

    def init(self, size: int, key: Array | None = None) -> AverageState:
        days = (self.window or _DEFAULT_WINDOW) if self.alpha is None else 1
        return AverageState(jnp.zeros(size) + 1 / size, jnp.ones((days, size)), jnp.int32(0))

    def predict(self, state: AverageState, context: Context = EMPTY) -> Array:
        return state.weights

    def update(
        self, state: AverageState, relatives: Array, /, context: Context = EMPTY
    ) -> AverageState:
        x, rounds = positive(relatives, state.weights), state.rounds + 1
        if self.alpha is None:
            prices = _moved_on(state.prices, x)
            forecast = jnp.where(rounds > len(prices), prices.mean(0), jnp.where(rounds > 1, x, 1))
        else:
            prices = self.alpha + (1 - self.alpha) * state.prices / x
            forecast = prices[0]
        return AverageState(towards(state.weights, forecast, self.epsilon), prices, rounds)


class MedianState(NamedTuple):
    weights: Array
    prices: Array
    """A row for each day of the window, each over today's price."""
    log_levels: Array
    """ln of today's prices, less the greatest. Prices themselves would overflow."""
    rounds: Array


class RMR(PortfolioLearner[MedianState]):
    """Robust median reversion: `OLMAR`, with the geometric median of the prices for their mean.

    That is the point with the least total distance to the window's vectors of prices. It depends on
    their scales: as in its authors' code, every price is 1 after round 1, and f = x until round
    `window`. It has no bound, and a price that falls to 0 is an error.

    Args:
        window: The number of prices in the median.
        epsilon: The return that it asks of the forecast.

    Example:
        >>> import olearn_jax as ol
        >>> market = ol.adversaries.Market(prices=[[1, 1], [1, 2]] * 10)
        >>> print(f"log wealth {-ol.run(ol.RMR(window=2), market).loss:.2f}")
        log wealth 5.26

    References:
        - Huang, Zhou, Li, Hoi and Zhou (2013). Robust Median Reversion Strategy for On-Line
          Portfolio Selection. <https://www.ijcai.org/Proceedings/13/Papers/296.pdf>
        - Vardi and Zhang (2000). The Multivariate L1-Median and Associated Data Depth.
          <https://doi.org/10.1073/pnas.97.4.1423>
    """

    window: int = field(default=_DEFAULT_WINDOW, within="[2, inf)", static=True)
    epsilon: Scalar = field(default=5.0, within="[0, inf)")

    sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> MedianState:
        prices = jnp.ones((self.window, size))
        return MedianState(jnp.zeros(size) + 1 / size, prices, jnp.zeros(size), jnp.int32(0))

    def predict(self, state: MedianState, context: Context = EMPTY) -> Array:
        return state.weights

    def update(
        self, state: MedianState, relatives: Array, /, context: Context = EMPTY
    ) -> MedianState:
        x, rounds = positive(relatives, state.weights), state.rounds + 1
        prices = _moved_on(state.prices, x)
        log_levels = state.log_levels + jnp.where(rounds > 1, jnp.log(x), 0)
        log_levels -= log_levels.max()
        median = _geometric_median(prices, jnp.exp(log_levels))
        weights = towards(state.weights, jnp.where(rounds > self.window, median, x), self.epsilon)
        return MedianState(weights, prices, log_levels, rounds)


def _moved_on(prices: Array, relatives: Array) -> Array:
    """The window a day later, in units of the new prices."""
    return jnp.concatenate([prices[1:] / relatives, jnp.ones_like(prices[:1])])


def _geometric_median(points: Array, units: Array) -> Array:
    """Weiszfeld's iteration, for distances in which each coordinate is multiplied by its unit."""
    tolerance = max(_MEDIAN_TOLERANCE, float(jnp.finfo(points.dtype).eps))

    def length(vectors: Array) -> Array:
        return jnp.sqrt(((units * vectors) ** 2).sum(-1))

    def improve(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        median, steps, _ = search
        distances = length(points - median)
        pulls = jnp.where(distances == 0, 0, 1 / distances)
        force = (pulls[:, None] * (points - median)).sum(0)
        # Vardi and Zhang: each point on which the median lies holds it back with a force of 1.
        held = ratio((distances == 0).astype(points.dtype).sum(), length(force))
        step = ratio(jnp.maximum(1 - held, 0) * force, pulls.sum())
        has_moved = abs(units * step).sum() > tolerance * (units * median).sum()
        return median + step, steps + 1, has_moved & (steps + 1 < _MOST_MEDIAN_STEPS)

    ordered, count = jnp.sort(points, axis=0), len(points)
    first = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    return lax.while_loop(lambda x: x[2], improve, (first, jnp.int32(0), jnp.array(True)))[0]
