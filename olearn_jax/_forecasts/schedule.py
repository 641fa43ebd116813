"""The order of events: which outcomes each series learns, and how many before each forecast."""

import numpy as np

from olearn_jax._forecasts.rows import NONE, Rows, joint_keys, later_in_series

MOST_WAITING = 10_000


class Schedule:
    """A step learns one row. State s of a series is the one after its first s steps in this call.

    The run is saved at an earlier state than the last if outcomes may yet be revised, or may come
    too late for a later call's rows. That call takes the remaining steps again.
    """

    learnt: np.ndarray  # The rows, by series and then by step.
    steps: np.ndarray  # The step of each of those, from 0.
    last: np.ndarray  # (B,): each series' last state.
    saved: np.ndarray  # (B,): the state at which it is saved.
    sources: np.ndarray  # (N,): the state from which a row is forecast, or NONE.
    held: np.ndarray  # (N,): for a row that an earlier call forecast, its held state, or NONE.
    is_open: np.ndarray  # (N,): whether a later call may learn the row.
    is_issued: np.ndarray  # (N,): whether the row was forecast by the saved state.
    deadlines: np.ndarray  # (2, B): as given, but with room for revisions.

    def __init__(
        self, rows: Rows, is_open: np.ndarray, held: np.ndarray, given: np.ndarray, revisable: int
    ) -> None:
        """Each series is `given` two deadlines. No later call has a row issued before `settled`, so
        what is known by then is learnt for good. The next weights are those at `coming`.
        """
        settled, coming = self.deadlines = given.copy()
        series, count, is_known = rows.series, len(settled), ~np.isnan(rows.outcomes)
        learnt = np.flatnonzero(is_open & is_known & (rows.known <= coming[series]))
        learnt = learnt[np.lexsort((rows.known[learnt], series[learnt]))]
        asked = np.flatnonzero(is_open & (held == NONE))

        if revisable:  # Several rows may forecast one outcome, which counts once.
            is_last = np.append(np.diff(rows.known[learnt]) != 0, True)[: len(learnt)]
            distinct = learnt[is_last | (np.diff(series[learnt], append=NONE) != 0)]
            recent = distinct[later_in_series(series[distinct]) < revisable]
            np.minimum.at(settled, series[recent], rows.known[recent] - 1)
        known, issued, ends = joint_keys(
            (series[learnt], rows.known[learnt]),
            (series[asked], rows.issued[asked]),
            (np.arange(count), settled),
        )
        firsts = np.searchsorted(series[learnt], np.arange(count + 1))
        self.learnt, self.last, self.held = learnt.astype(np.int32), np.diff(firsts), held
        self.steps = (np.arange(len(learnt)) - firsts[series[learnt]]).astype(np.int32)
        self.saved = np.searchsorted(known, ends, "right") - firsts[:-1]
        self.sources = np.full(len(series), NONE, np.int32)
        self.sources[asked] = np.searchsorted(known, issued, "right") - firsts[series[asked]]

        is_due = rows.known <= settled[series]
        self.is_open, overdue = is_open & ~is_due, np.flatnonzero(is_open & is_due & ~is_known)
        self.is_open[overdue] = later_in_series(series[overdue]) < MOST_WAITING
        self.is_issued = (held != NONE) | (rows.issued <= settled[series])
