"""A game in slices of rounds. Between two, it can show its progress, be saved or stop.

Where the slices end changes no bit of the results.
"""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

_SECONDS_IN_A_SLICE, _MOST_GROWTH = 0.1, 8
Slices = Generator[Callable[[], None], None, None]


class Pace:
    """How many rounds fit in a slice. It is measured, since a round may cost anything."""

    def __init__(self, rounds: int) -> None:
        self.rounds = max(rounds, 1)

    @contextlib.contextmanager
    def timing(self, rounds: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        fitting = rounds * _SECONDS_IN_A_SLICE / max(time.perf_counter() - start, 1e-9)
        if rounds:
            self.rounds = max(int(min(fitting, _MOST_GROWTH * self.rounds)), 1)


class Standing(NamedTuple):
    """The rounds that a run has played, and the reports that it has made."""

    done: int
    reported: int

    @classmethod
    def after(cls, done: int, report_rounds: np.ndarray) -> "Standing":
        return cls(int(done), int(np.searchsorted(report_rounds, done, "right")) if done else 0)


class Blocks(NamedTuple):
    """Blocks of rounds, each with the row of the slice's reports that follows it, or -1."""

    firsts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray
    standing: Standing


def next_blocks(report_rounds: np.ndarray, length: int, start: Standing, count: int) -> Blocks:
    """Up to `count` blocks. One ends at a multiple of `length`, or at a report."""
    first = (start.done // length + 1) * length
    multiples = np.arange(first, min(first + count * length, report_rounds[-1]), length)
    ends = np.union1d(multiples, report_rounds[start.reported : start.reported + count])[:count]
    reports = np.searchsorted(report_rounds, ends)
    rows = np.where(report_rounds[reports] == ends, reports - start.reported, -1)
    standing = Standing(int(ends[-1]), start.reported + int(rows.max()) + 1)
    return Blocks(np.append(start.done, ends[:-1]), ends, rows, standing)
