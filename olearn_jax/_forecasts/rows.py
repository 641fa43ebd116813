"""The rows of all series in one flat table, which every layout of the input is turned into."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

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

    def awake(self, rows: np.ndarray | list[int] | slice = slice(None)) -> np.ndarray:
        return np.where(self._is_missing(rows), 0, self.levels[rows])

    def anyone_awake(self) -> np.ndarray:
        return (~self._is_missing(slice(None)) & (self.levels > 0)).any(1)

    def _is_missing(self, rows: np.ndarray | list[int] | slice) -> np.ndarray:
        return np.isnan(self.advice[rows] if self.advice.ndim == 2 else self.advice[rows, :, 0])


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
    """For each pair of arrays (series, time), integers that sort by series and then by time."""
    series, times = map(np.concatenate, zip(*pairs, strict=True))
    distinct, ranks = np.unique(times, return_inverse=True)
    ends = np.cumsum([len(time) for _, time in pairs])
    return np.split(series.astype(np.int64) * len(distinct) + ranks, ends[:-1])


def later_in_series(series: np.ndarray, counts: np.ndarray | bool = True) -> np.ndarray:
    """For each row, how many of the rows that count come after it in its series."""
    order = np.argsort(series, kind="stable")
    running = np.broadcast_to(counts, series.shape)[order].cumsum()
    later = np.empty(len(series), int)
    later[order] = running[np.searchsorted(series[order], series[order], "right") - 1] - running
    return later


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
