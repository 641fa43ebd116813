"""Intervals around the forecasts, by online conformal prediction."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from olearn_jax._forecasts.rows import NONE, Rows
from olearn_jax._forecasts.steps import Row, Rule, Step

# Saved runs depend on these.
SAVED_LEVELS = np.append(np.arange(1, 100) / 100, [0.975, 0.995, 0.999])
_STEP, _LONGEST_PUSH, _MEMORY, _LEAST_BLOCKS, _MOST_SCALES = 0.1, 2.4, 50, 10, 4


class Tracked(NamedTuple):
    rows: Array
    variance: Array
    offsets: Array
    waiting: Array  # The most rows that have awaited an outcome at once.


class Coverage(Rule):
    """Quantile tracking on the errors, in units of their recent root mean square s.

    Its one expert is the forecast. See docs/combining.md; Angelopoulos, Candes and Tibshirani 2023.
    """

    levels: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def at(cls, levels: np.ndarray) -> "Coverage":
        from scipy.special import stdtrit  # It is slow to import, and most calls need no intervals.

        return cls(levels, stdtrit(np.arange(1, _MEMORY + 1)[:, None], (1 + levels) / 2))

    def init(self, experts: int, key: Array) -> Tracked:
        return Tracked(jnp.zeros((), int), jnp.zeros(()), jnp.zeros_like(self.levels), jnp.ones(()))

    def step(self, now: Tracked, then: Tracked, row: Row, outcome: Array) -> Step:
        """The forecast is each level's half-width."""
        multiples = self.quantiles[jnp.clip(then.rows, 1, _MEMORY) - 1] + then.offsets
        widths = jnp.where(then.rows == 0, jnp.inf, jnp.sqrt(then.variance) * multiples.clip(0))
        error = abs(outcome - row.advice[0])
        missed = (error > widths) | (multiples < 0)
        # One wild error must not widen the intervals for long.
        most = jnp.where(now.variance > 0, _MOST_SCALES**2 * now.variance, jnp.inf)
        # The rows of a block tend to miss together, and are no independent errors.
        waiting = jnp.maximum(now.waiting, now.rows - then.rows + 1)
        step = jnp.minimum(_STEP, _LONGEST_PUSH / waiting)
        rate = 1 / jnp.minimum(now.rows + 1, jnp.maximum(_MEMORY, _LEAST_BLOCKS * waiting))
        variance = now.variance + rate * (jnp.minimum(error**2, most) - now.variance)
        offsets = now.offsets + step * jnp.where(then.rows == 0, 0, missed - (1 - self.levels))
        return Step(widths, jnp.zeros(1), Tracked(now.rows + 1, variance, offsets, waiting))


def horizons_of(rows: Rows, saved: np.ndarray) -> np.ndarray:
    """Each row's place in time among those issued with it, from 0. `saved` is NONE for a new row.

    A count of steps serves for months and working days too, whose lengths vary.
    """
    issues = [rows.series, rows.issued]
    ranks = pd.Series(rows.known).groupby(issues).rank(method="dense") - 1
    skipped = (saved - ranks).where(saved != NONE, 0).groupby(issues).transform("max")
    return np.where(saved == NONE, ranks + skipped.clip(0), saved).astype(int)
