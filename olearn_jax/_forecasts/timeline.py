"""The order of events: when each row is forecast, and when its outcome is learnt."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olearn_jax._forecasts.saved_run import Waiting
from olearn_jax._forecasts.steps import Packing, Rows, play_chunk, require_late_outcomes
from olearn_jax._forecasts.tables import Forecasts, shown
from olearn_jax._protocol.learner import Learner

MOST_WAITING = 10_000
_MOST_STEPS = 1024
_BANK_BYTES = 2**22
_NONE = -1


class Ledger(NamedTuple):
    """The rows that are still waiting, and then the new ones, under one numbering."""

    waiting: Waiting
    forecasts: Forecasts
    places: np.ndarray  # (B, K): each one's column in `forecasts`, or -1.
    outcomes: np.ndarray  # (new rows, B)
    first_round: int

    def rounds(self) -> np.ndarray:
        return np.append(self.waiting.rounds, self.first_round + np.arange(len(self.outcomes)))

    def take(self, rows: np.ndarray) -> Rows:
        """The advice and the levels of some rows. Row -1 has the table's experts, all saying 0."""
        old = len(self.waiting.rounds)
        is_old, is_new = (rows >= 0) & (rows < old), rows >= old

        def gather(waiting: np.ndarray, table: np.ndarray | None, blank: float) -> np.ndarray:
            taken = np.full((len(rows), *self.places.shape), blank)
            if table is not None:
                taken[is_new] = table[rows[is_new] - old][:, self.places]
            taken[:, self.places < 0] = np.nan
            taken[is_old] = waiting[rows[is_old]]
            return taken

        values, levels = (None if x is None else x.to_numpy() for x in self.forecasts)
        advice = gather(self.waiting.advice, values, 0.0)
        awake = gather(self.waiting.awake, levels, 1.0)
        return Rows(advice, np.where(np.isnan(advice), 0, awake))

    def anyone_awake(self) -> np.ndarray:
        """For each row and series."""
        is_awake = self.forecasts.levels() > 0
        new = [is_awake[:, places[places >= 0]].any(1) for places in self.places]
        return np.vstack([self.waiting.awake.any(2), np.column_stack(new)])


class Played(NamedTuple):
    predictions: np.ndarray  # (new rows + 1, B). The last row is no round's.
    weights: np.ndarray  # (new rows + 1, columns). The last row is for the next round.
    kept: np.ndarray  # The ledger's rows that go on waiting.
    waiting: Waiting
    states: np.ndarray  # As in `SavedRun`, but packed.


class Schedule(NamedTuple):
    """What happens in each step: it may learn a ledger's row, and then may forecast one.

    Overdue outcomes take a step each. Each later step forecasts a new row, but the last one gives
    the next weights.
    """

    learnt_rows: np.ndarray  # For each step, or -1.
    forecast_rows: np.ndarray  # For each step, or -1.
    outcomes: np.ndarray  # (rows + 1, B). NaN where this call learns nothing, as for row -1.
    forecast_steps: np.ndarray  # For each row and -1. It is -1 unless this call forecasts it.
    needed_until: np.ndarray  # For each row and -1, the last step that needs its forecast's state.
    overdue: int
    waiting_rows: np.ndarray  # Those that go on waiting.
    waiting: Waiting

    @classmethod
    def of(cls, ledger: Ledger, delay: int) -> "Schedule":
        """Learn each known outcome as soon as `delay` allows."""
        old, new, rounds = len(ledger.waiting.rounds), len(ledger.outcomes), ledger.rounds()
        outcomes, is_open = (
            np.vstack([ledger.waiting.outcomes, ledger.outcomes]),
            ledger.anyone_awake(),
        )
        due = rounds + delay + 1 - ledger.first_round  # The new row before which it may be learnt.
        is_learnt = is_open & ~np.isnan(outcomes) & (due <= new)[:, None]
        rows = np.flatnonzero(is_learnt.any(1))
        overdue, timely = rows[due[rows] <= 0], rows[due[rows] > 0]

        learnt_rows = np.append(overdue, np.full(new + 1, _NONE))
        learnt_rows[len(overdue) + due[timely]] = timely
        forecast_rows = np.concatenate(
            [np.full(len(overdue), _NONE), old + np.arange(new), [_NONE]]
        )
        waiting_rows, waiting = _still_waiting(ledger, outcomes, is_open & ~is_learnt, delay)
        needed_until = np.zeros(old + new + 1, int)
        needed_until[timely], needed_until[waiting_rows] = (
            len(overdue) + due[timely],
            len(learnt_rows),
        )
        return cls(
            learnt_rows,
            forecast_rows,
            np.pad(np.where(is_learnt, outcomes, np.nan), [(0, 1), (0, 0)], constant_values=np.nan),
            np.concatenate([np.full(old, _NONE), len(overdue) + np.arange(new), [_NONE]]),
            needed_until,
            len(overdue),
            waiting_rows,
            waiting,
        )


def _still_waiting(
    ledger: Ledger, outcomes: np.ndarray, is_left: np.ndarray, delay: int
) -> tuple[np.ndarray, Waiting]:
    rows = np.flatnonzero(is_left.any(1))[-(MOST_WAITING + delay) :]
    advice, awake = ledger.take(rows)
    known = np.where(is_left[rows], outcomes[rows], np.nan)
    return rows, Waiting(ledger.rounds()[rows], advice, awake * is_left[rows, :, None], known)


class Timeline:
    """Plays a schedule in chunks, and holds the state behind each forecast until it is learnt."""

    def __init__(self, ledger: Ledger, schedule: Schedule, states: np.ndarray) -> None:
        self.ledger, self.schedule = ledger, schedule
        self.held, self.state = dict(enumerate(states[:-1])), states[-1]
        self.size = int(np.clip(_BANK_BYTES // self.state.nbytes, 1, _MOST_STEPS))
        self.bank = np.zeros((self.size, *self.state.shape))

    def play_from(self, first: int, play: Callable) -> tuple[np.ndarray, np.ndarray]:
        """The forecasts and the weights of one chunk of steps."""
        schedule, ledger = self.schedule, self.ledger
        count = min(self.size, len(schedule.learnt_rows) - first)
        learnt, forecast = (
            np.pad(rows[first : first + count], (0, self.size - count), constant_values=_NONE)
            for rows in (schedule.learnt_rows, schedule.forecast_rows)
        )
        rows = ledger.take(learnt), schedule.outcomes[learnt], ledger.take(forecast)
        sources = self._fill_bank(learnt, first)
        found = play(self.state, count, self.bank, sources, *rows)
        states, actions, weights = (np.asarray(x)[:count] for x in found)
        self.state = states[-1].copy()
        if np.isnan(self.state).any() or np.isnan(weights).any():
            is_bad = np.isnan(states).any((1, 2)) | np.isnan(weights).any((1, 2))
            raise ValueError(_cause_of_nan(ledger, learnt[is_bad.argmax()]))
        for step in np.flatnonzero(schedule.needed_until[forecast] >= first + count):
            self.held[forecast[step]] = states[step].copy()
        return actions, weights

    def _fill_bank(self, learnt: np.ndarray, first: int) -> np.ndarray:
        """Where each step finds its row's state. An earlier chunk's goes in the step's place."""
        schedule = self.schedule
        sources = schedule.forecast_steps[learnt] - first
        for step in np.flatnonzero((sources < 0) & (learnt != _NONE)):
            row = learnt[step]
            goes_on_waiting = schedule.needed_until[row] == len(schedule.learnt_rows)
            self.bank[step] = self.held[row] if goes_on_waiting else self.held.pop(row)
        return np.where(sources < 0, np.arange(self.size), sources)


def play(
    learners: Learner, packing: Packing, states: np.ndarray, ledger: Ledger, delay: int
) -> Played:
    """Forecast the new rows in turn, and learn each known outcome as soon as `delay` allows."""
    schedule = Schedule.of(ledger, delay)
    if delay or _is_out_of_order(schedule, states):
        require_late_outcomes(learners, packing, Rows(*(x[0] for x in ledger.take(np.array([-1])))))
    timeline, steps = Timeline(ledger, schedule, states), len(schedule.learnt_rows)
    has_column = ledger.places >= 0
    columns = np.flatnonzero(has_column)[np.argsort(ledger.places[has_column])]
    predictions, weights = np.empty((steps, len(ledger.places))), np.empty((steps, len(columns)))
    for first in range(0, steps, timeline.size):
        chunk = slice(first, first + timeline.size)
        predictions[chunk], shares = timeline.play_from(
            first, functools.partial(play_chunk, learners, packing=packing)
        )
        weights[chunk] = shares.reshape(len(shares), -1)[:, columns]
    states = np.stack([*(timeline.held[row] for row in schedule.waiting_rows), timeline.state])
    new = slice(schedule.overdue, None)
    return Played(predictions[new], weights[new], schedule.waiting_rows, schedule.waiting, states)


def _is_out_of_order(schedule: Schedule, states: np.ndarray) -> bool:
    """With no delay: whether something was learnt between a row's forecast and its outcome."""
    rows = schedule.learnt_rows[: schedule.overdue]
    learns = ~np.isnan(schedule.outcomes[rows])
    has_moved_on = (states[rows] != states[-1]).any(2)
    return bool((learns.sum(0) > 1).any() or (learns & has_moved_on).any())


def _cause_of_nan(ledger: Ledger, row: int) -> str:
    if row == _NONE:
        return "the learner's weights are NaN before it has learnt anything"
    new = row - len(ledger.waiting.rounds)
    label = f" (row {shown(ledger.forecasts.values.index[new])})" if new >= 0 else ""
    number = ledger.rounds()[row] + 1
    return (
        f"the learner reached NaN on round {number}{label}: a forecast or the outcome "
        "is outside the loss's domain, or a number overflowed"
    )
