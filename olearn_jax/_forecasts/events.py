"""A schedule as one list of events, with the address of each state that they read or write."""

import numpy as np

from olearn_jax._forecasts.rows import LATEST, NONE
from olearn_jax._forecasts.schedule import Schedule

NOWHERE = 0


class Events:
    """Each forecasts a row, and may learn it. They are by series, and then in the order of play.

    A state that is soon done with goes into a ring, which is as short as the delays allow and so
    stays in the cache. The addresses after the ring are those of the states in `store`.
    """

    series: np.ndarray
    row: np.ndarray  # Or NONE for the series' coming row.
    is_asked: np.ndarray  # Whether this call gives the row's forecast.
    addresses: np.ndarray  # (N, 3): the state now, the one that forecasts, and the next or NOWHERE.
    ring: int  # Its addresses are 1 to this.
    store: np.ndarray  # The given states, and then room for those that are needed much later.
    kept: np.ndarray  # The places in the store of the states that the caller wants.

    def __init__(
        self,
        schedule: Schedule,
        series: np.ndarray,
        states: np.ndarray,
        firsts: np.ndarray,
        kept: tuple[np.ndarray, np.ndarray],
        forecasts: bool,
    ) -> None:
        """`firsts` has each series' place in `states`, and `kept` some series and their steps."""
        learnt, everyone, given = schedule.learnt, np.arange(len(firsts)), len(states)
        is_asked, steps = (schedule.sources != NONE) & forecasts, np.arange(len(learnt))
        is_only_asked = is_asked.copy()
        is_only_asked[learnt] = False
        played, before = np.append(learnt, np.flatnonzero(is_only_asked)), schedule.last.cumsum()
        before -= schedule.last

        def state_after(series: np.ndarray, count: np.ndarray) -> np.ndarray:
            """The given states are numbered first, and then those that the steps leave."""
            return np.where(count > 0, given - 1 + before[series] + count, firsts[series])

        # The rows that are learnt, those that are only forecast, and the coming.
        series, row = np.append(series[played], everyone), np.append(played, 0 * everyone + NONE)
        counts = np.append(schedule.sources[played], schedule.last)
        then, held = state_after(series, counts), schedule.held[learnt]
        then[: len(learnt)][held != NONE] = held[held != NONE]
        counts[: len(learnt)] = schedule.steps
        now, wanted = state_after(series, counts), state_after(*kept)

        waits = np.ones(given + len(learnt), int)  # The steps from each state to its last use.
        np.maximum.at(waits, then[: len(learnt)], given + steps - then[: len(learnt)])
        waits[:given] = waits[wanted] = 0
        rings = np.bincount(waits, minlength=2)[1:]
        self.ring = 1 + int(np.argmin(np.arange(len(rings)) - rings.cumsum()))  # The least memory.
        stored = np.flatnonzero((waits == 0) | (waits > self.ring))
        address = 1 + np.arange(len(waits), dtype=np.int32) % self.ring
        address[stored] = 1 + self.ring + np.arange(len(stored))
        self.store = np.pad(states, [(0, len(stored) - given), (0, 0)])
        self.kept = stored.searchsorted(wanted)

        addresses = np.stack([address[now], address[then], np.full_like(now, NOWHERE, np.int32)], 1)
        addresses[: len(learnt), 2] = address[given:]
        counts[: len(learnt)] += 1  # A step comes before the rows that its state forecasts.
        order = np.argsort((before + everyone)[series] + counts, kind="stable")
        self.is_asked = np.append(is_asked, False)[row[order]]
        self.series, self.row, self.addresses = series[order], row[order], addresses.take(order, 0)
        cells = np.flatnonzero(self.addresses > self.ring)
        is_another = np.diff(self.addresses.flat[cells], prepend=NOWHERE) != 0
        self._fetches = np.append(cells[is_another] // 3, LATEST)  # An event for each.

    def cuts(self, first: int, end: int, parts: int) -> np.ndarray:
        """The ends of so many stretches of events, each of whole series, or else empty."""
        last = self.series[np.linspace(first, end, parts + 1)[1:].astype(int).clip(first + 1) - 1]
        return np.append(first, self.series.searchsorted(last, "right"))

    def within(self, firsts: np.ndarray, room: int) -> np.ndarray:
        """How many events, from each of some on, use at most so many of the store's states."""
        beyond = self._fetches.searchsorted(firsts, "right") + room - 3
        return self._fetches.take(beyond, mode="clip") - firsts
