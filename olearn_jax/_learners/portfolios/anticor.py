"""Anticor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.logspace import ratio, safe_sqrt, softmax, weighted_mean
from olearn_jax._learners.portfolios.base import PortfolioLearner, positive
from olearn_jax._learners.portfolios.buy_and_hold import Holdings
from olearn_jax._protocol import EMPTY, Context, field
from olearn_jax.sets._geometry import dot


class AnticorState(NamedTuple):
    portfolios: Array
    """A row for each window."""
    holdings: Holdings
    """Of those portfolios."""
    growth: Array
    """ln of the last rounds' relatives, the newest first."""
    rounds: Array


class Anticor(PortfolioLearner[AnticorState]):
    """Moves weight from assets that have risen to those that seem to follow them a window later.

    C_ij is the correlation of asset i's log relatives in one window with j's in the next, which is
    the latest, or 0 if either is constant. If C_ij > 0, and i has grown at least as much as j in
    the latest window, then j has a claim on i, even if it is i:

        claim_ij = C_ij + max(0, -C_ii) + max(0, -C_jj)

    Each asset shares out all its weight in proportion to the claims on it, if there are any. It
    starts after two windows, and takes O(window K^2) time a round. It has no bound, and a price
    that falls to 0 is an error.

    Args:
        window: The number of rounds in a window.
        shortest: Give equal wealth to each window from this one to `window`, and let each keep its
            own. The Anticor of published tables is `Anticor(30, shortest=2)`.
        drifted: Whether it shares out the weights as prices have left them, and not as it chose.

    Example:
        >>> import olearn_jax as ol
        >>> market = ol.adversaries.Market(relatives=[[1, 2], [1, 0.5]] * 10)
        >>> print(f"log wealth {-ol.run(ol.Anticor(2), market).loss:.2f}")
        log wealth 1.18

    References:
        - Borodin, El-Yaniv and Gogan (2004). Can We Learn to Beat the Best Stock.
          <https://arxiv.org/abs/1107.0036>
    """

    window: int = field(within="[2, inf)", static=True)
    shortest: int | None = field(default=None, within="[2, inf)", static=True, kw_only=True)
    drifted: bool = field(default=False, static=True, kw_only=True)

    sums_to_one = True

    def check(self) -> None:
        if not self._windows.size:
            raise ValueError(f"Anticor's shortest must be at most its window, {self.window}")

    @property
    def _windows(self) -> np.ndarray:
        return np.arange(self.shortest or self.window, self.window + 1, dtype=np.int32)

    def init(self, size: int, key: Array | None = None) -> AnticorState:
        count, growth = self._windows.size, jnp.zeros((2 * self.window, size))
        portfolios = jnp.zeros((count, size)) + 1 / size
        return AnticorState(portfolios, Holdings.equal(count), growth, jnp.int32(0))

    def predict(self, state: AnticorState, context: Context = EMPTY) -> Array:
        return weighted_mean(softmax(state.holdings.log_weights), state.portfolios)

    def update(
        self, state: AnticorState, relatives: Array, /, context: Context = EMPTY
    ) -> AnticorState:
        x, rounds = positive(relatives, state.growth[0]), state.rounds + 1
        growth = jnp.concatenate([jnp.log(x)[None], state.growth[:-1]])
        returns = (state.portfolios * x).sum(1)
        before = state.portfolios * x / returns[:, None] if self.drifted else state.portfolios

        def transferred(own: tuple[Array, Array]) -> Array:
            weights, window = own
            claims = jnp.where(rounds >= 2 * window, _claims(growth, window), 0)
            totals = claims.sum(1)
            shares = jnp.where(totals == 0, 0, weights) / jnp.where(totals == 0, 1, totals)
            after = jnp.where(totals == 0, weights, 0) + dot(shares, claims)
            return after / after.sum()

        portfolios = jax.lax.map(transferred, (before, self._windows))
        return AnticorState(portfolios, state.holdings.times(returns), growth, rounds)


def _claims(growth: Array, window: Array) -> Array:
    """`growth` has two of the longest windows. A shorter one is padded with zeros."""
    longest, size = len(growth) // 2, growth.shape[1]
    is_inside = (jnp.arange(longest) < window)[:, None]

    def standardised(rows: Array) -> Array:
        spread = jnp.where(is_inside, rows - rows[0], 0)  # A constant must give exactly 0.
        centred = jnp.where(is_inside, spread - spread.sum(0) / window, 0)
        return ratio(centred, safe_sqrt((centred**2).sum(0)))

    newer, older = growth[:longest], jax.lax.dynamic_slice_in_dim(growth, window, longest)
    correlations = dot(standardised(older).T, standardised(newer))
    reverts = jnp.maximum(-correlations.diagonal(), 0)
    gains = jnp.where(is_inside, newer, 0).sum(0)
    leads = (gains[:, None] >= gains) | np.eye(size, dtype=bool)
    return jnp.where(leads & (correlations > 0), correlations + reverts[:, None] + reverts, 0)
