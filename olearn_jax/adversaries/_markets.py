"""Price relatives, for portfolios."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import Scalar, field
from olearn_jax._core.random import normal
from olearn_jax._core.ranges import is_concrete
from olearn_jax.adversaries._base import Adversary

if TYPE_CHECKING:
    import pandas

_DATES_TO_READ = 50


class Market(Adversary):
    """A market's history, with a column for each asset. Give one of the two, by name.

    A NaN is a missing price, as before an asset is listed. The asset then sleeps in the rounds that
    lack either of its two prices, which `GradientTrick(Specialists(...), LogWealth())` allows for.

    Args:
        prices: Positive prices. T + 1 rows make T rounds.
        relatives: Each round's closing price over the one before. It may be 0.
    """

    prices: Array | None = field(default=None, kw_only=True)
    relatives: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        labels = getattr(self._table, "index", None)
        if labels is not None and hasattr(labels, "dtype") and _run_backwards(labels):
            raise ValueError(
                "the market's dates have the newest first. Sort the rows or, to play them "
                "backwards, give a plain array"
            )
        super().__post_init__()

    def check(self) -> None:
        if (self.prices is None) == (self.relatives is None):
            raise ValueError("Market takes prices= or relatives=: give exactly one")
        name, table = "relatives" if self.prices is None else "prices", self._table
        if np.ndim(table) != 2 or self.rounds < 1 or not np.size(table):
            raise ValueError(
                f"Market's {name} must have a column for each asset and "
                f"{'a row' if self.prices is None else 'two rows'} or more, "
                f"not shape {np.shape(table)}"
            )
        if not is_concrete(table):
            return
        cells = np.asarray(table)
        if (bad := np.isinf(cells) | (cells < 0 if self.prices is None else cells <= 0)).any():
            row, column = np.argwhere(bad)[0] + 1
            raise ValueError(
                f"Market's {name} must be finite and "
                f"{'not negative' if self.prices is None else 'positive'}, "
                f"but row {row}, column {column} holds {cells[bad][0]}"
            )

    def draw(self, t: Array, key: Array) -> Array:
        if self.prices is None:
            return jnp.take(self._table, t, axis=0, mode="clip")
        before, after = (jnp.take(self.prices, day, axis=0, mode="clip") for day in (t, t + 1))
        return after / before

    @property
    def rounds(self) -> int:
        return len(self._table) - (self.prices is not None)

    @property
    def _table(self) -> Array:
        return getattr(self, "relatives" if self.prices is None else "prices")


def _run_backwards(labels: "pandas.Index") -> bool:
    """Whether they are dates that fall. Text may have the day or the month first."""
    import pandas as pd

    if labels.dtype.kind not in "MO":
        return False
    some = labels[:: len(labels) // _DATES_TO_READ + 1].map(str)
    readings = [
        pd.to_datetime(some, errors="coerce", format="mixed", dayfirst=x, utc=True)
        for x in (False, True)
    ]
    rises = any(x.is_monotonic_increasing for x in readings)
    return not rises and any(x.is_monotonic_decreasing for x in readings)


class RandomMarket(Adversary):
    """Independent log-normal price relatives. Rebalancing gains from their volatility.

    Args:
        assets: The number of assets.
        volatility: The standard deviation of each ln x.
        edge: The mean of ln x for the first asset. For the others it is 0.
    """

    assets: int = field(within="[1, inf)", static=True)
    volatility: Scalar = field(default=0.1, within="[0, inf)", kw_only=True)
    edge: Scalar = field(default=0.0, within="(-inf, inf)", kw_only=True)

    def draw(self, t: Array, key: Array) -> Array:
        shocks = normal(key, self.assets)
        return jnp.exp(self.volatility * shocks + self.edge * (jnp.arange(self.assets) == 0))
