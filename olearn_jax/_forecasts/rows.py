"""The rows of all series in one flat table, which every layout of the input is turned into."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

NONE = -1
EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Rows(NamedTuple):
    """N rows of K experts. The rows of one series are in the order in which they were given.

    The one rule for time is that a row's forecast may use the outcome of another row of its series
    if that row's `known` is at most its own `issued`. A row's `known` is after its `issued`.
    """

    series: np.ndarray  # (N,): the number of each row's series.
    time: np.ndarray  # (N,): a key that sorts, under which its outcome is given.
    issued: np.ndarray  # (N,) int64
    known: np.ndarray  # (N,) int64
    advice: np.ndarray  # (N, K), or (N, K, classes). NaN for an expert with no forecast.
    levels: np.ndarray  # (N, K): how awake an expert is if it has a forecast.
    outcomes: np.ndarray  # (N,). NaN until it arrives.

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(x[rows] for x in self))

    def known_after_last_forecast(self) -> "Rows":
        """An outcome that an issue still forecasts, as a nowcast does, is not yet known at it."""
        if not (self.known == self.issued + 1).any():  # Every row looks ahead.
            return self
        latest = pd.Series(self.known).groupby([self.series, self.time]).transform("max")
        return self._replace(known=latest.to_numpy())

    def awake(self, rows: np.ndarray | list[int] | slice = slice(None)) -> np.ndarray:
        return np.where(np.isnan(np.atleast_3d(self.advice)[rows, :, 0]), 0, self.levels[rows])

    def anyone_awake(self) -> np.ndarray:
        """The first expert settles most rows."""
        found = ~np.isnan(np.atleast_3d(self.advice)[:, 0, 0]) & (self.levels[:, 0] > 0)
        found[~found] = self.awake(~found).any(1)
        return found


class Outcomes(NamedTuple):
    """Known outcomes, with at most one for each series and time."""

    series: np.ndarray
    time: np.ndarray
    values: np.ndarray

    def at(self, series: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The outcomes at other places, or NaN."""
        if not (len(series) and len(self.series)):
            return np.full(len(series), np.nan)
        ours, theirs = joint_keys((self.series, self.time), (series, time))
        order = ours.argsort()
        places = order[np.searchsorted(ours, theirs, sorter=order).clip(max=len(ours) - 1)]
        return np.where(ours[places] == theirs, self.values[places], np.nan)


def joint_keys(*pairs: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """For each pair of arrays (series, time), keys that sort by series and then by time."""
    if not any(series.any() for series, _ in pairs):
        return [time for _, time in pairs]
    series, times = map(np.concatenate, zip(*pairs, strict=True))
    distinct, ranks = np.unique(times, return_inverse=True)
    ends = np.cumsum([len(time) for _, time in pairs])
    return np.split(series.astype(np.int64) * len(distinct) + ranks, ends[:-1])


def later_in_series(series: np.ndarray) -> np.ndarray:
    """For each row, how many come after it in its series."""
    return np.bincount(series).cumsum()[series] - 1 - series.argsort(stable=True).argsort()


def extremes(values: np.ndarray) -> list[float]:
    """The least and the greatest, but for NaN. Both are sought while a piece is in the cache."""
    pieces, picks = np.array_split(values.ravel("K"), values.size // 2**16 + 1), (np.fmin, np.fmax)
    ends = [[pick.reduce(x, initial=np.nan) for pick in picks] for x in pieces]
    return [pick.reduce(ends, None) for pick in picks]


def padded(values: np.ndarray, blank: float, *sizes: int) -> np.ndarray:
    """With blanks for new series, experts or horizons, up to these sizes of its first axes."""
    found = np.full((*sizes, *values.shape[len(sizes) :]), blank, values.dtype)
    found[tuple(map(slice, values.shape))] = values
    return found


def joined(known: list[str], own: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """An earlier run's names and then the new ones, and the number of each of this call's."""
    numbers = {name: at for at, name in enumerate(known)}
    found = np.array([numbers.setdefault(name, len(numbers)) for name in own], np.int32)
    return list(numbers), found
