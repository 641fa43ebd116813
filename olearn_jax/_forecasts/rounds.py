"""The order of events: when each row is forecast, and when its outcome is learnt."""

from typing import NamedTuple

import numpy as np

from olearn_jax._core.learner import Learner
from olearn_jax._forecasts.kernel import Packing, Rows, play_chunk
from olearn_jax._forecasts.progress import Waiting
from olearn_jax._forecasts.tables import Forecasts, shown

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
    states: np.ndarray  # As in `Progress`, but packed.


def play(
    learners: Learner, packing: Packing, states: np.ndarray, ledger: Ledger, delay: int
) -> Played:
    """Forecast the new rows in turn, and learn each known outcome as soon as `delay` allows."""
    old, new = len(ledger.waiting.rounds), len(ledger.outcomes)
    rounds = np.append(ledger.waiting.rounds, ledger.first_round + np.arange(new))
    outcomes, is_open = np.vstack([ledger.waiting.outcomes, ledger.outcomes]), ledger.anyone_awake()
    due = rounds + delay + 1 - ledger.first_round  # The new row before which it may be learnt.
    is_learnt = is_open & ~np.isnan(outcomes) & (due <= new)[:, None]
    is_left = is_open & ~is_learnt
    kept = np.flatnonzero(is_left.any(1))[-(MOST_WAITING + delay) :]

    # Overdue outcomes take a step each. Each later step forecasts a row, or gives the next weights.
    rows = np.flatnonzero(is_learnt.any(1))
    overdue, timely = rows[due[rows] <= 0], rows[due[rows] > 0]
    lead = len(overdue)
    learns = np.append(overdue, np.full(new + 1, _NONE))
    learns[lead + due[timely]] = timely
    asks = np.concatenate([np.full(lead, _NONE), old + np.arange(new), [_NONE]])
    needed_until = np.zeros(old + new + 1, int)
    needed_until[timely], needed_until[kept] = lead + due[timely], len(learns)

    held, state = dict(enumerate(states[:-1])), states[-1]
    size = int(np.clip(_BANK_BYTES // state.nbytes, 1, _MOST_STEPS))
    predictions = np.empty((len(learns), len(state)))
    weights = np.empty((len(learns), ledger.forecasts.values.shape[1]))
    has_column = ledger.places >= 0
    column_order = np.flatnonzero(has_column)[np.argsort(ledger.places[has_column])]
    bank = np.zeros((size, *state.shape))
    for first in range(0, len(learns), size):
        steps = min(size, len(learns) - first)
        chunk = slice(first, first + steps)
        learnt, asked = (np.append(x[chunk], np.full(size - steps, _NONE)) for x in (learns, asks))
        sources = learnt - old + lead - first
        is_outside = (learnt < old) | (sources < 0)
        for step in np.flatnonzero(is_outside & (learnt >= 0)):
            row = learnt[step]
            bank[step] = held[row] if needed_until[row] == len(learns) else held.pop(row)
        sources = np.where(is_outside, np.arange(size), sources)
        told = np.full((size, len(state)), np.nan)
        known = learnt[learnt >= 0]
        told[learnt >= 0] = np.where(is_learnt[known], outcomes[known], np.nan)

        given = bank, sources, ledger.take(learnt), told, ledger.take(asked)
        after, actions, shares = (
            np.asarray(x)[:steps]
            for x in play_chunk(learners, state, steps, *given, packing=packing)
        )
        state = after[-1].copy()
        if np.isnan(state).any() or np.isnan(shares).any():
            is_bad = np.isnan(after).any((1, 2)) | np.isnan(shares).any((1, 2))
            raise ValueError(_cause_of_nan(ledger, rounds, learnt[is_bad.argmax()]))
        predictions[chunk], weights[chunk] = actions, shares.reshape(steps, -1)[:, column_order]
        for step in np.flatnonzero(needed_until[asked] >= first + steps):
            held[asked[step]] = after[step].copy()

    advice, awake = ledger.take(kept)
    left = np.where(is_left[kept], outcomes[kept], np.nan)
    waiting = Waiting(rounds[kept], advice, awake * is_left[kept, :, None], left)
    states = np.stack([*(held[row] for row in kept), state])
    return Played(predictions[lead:], weights[lead:], kept, waiting, states)


def _cause_of_nan(ledger: Ledger, rounds: np.ndarray, row: int) -> str:
    if row == _NONE:
        return "the learner's weights are NaN before it has learnt anything"
    new = row - len(ledger.waiting.rounds)
    label = f" (row {shown(ledger.forecasts.values.index[new])})" if new >= 0 else ""
    return (
        f"the learner reached NaN on round {rounds[row] + 1}{label}: a forecast or the outcome "
        "is outside the loss's domain, or a number overflowed"
    )
