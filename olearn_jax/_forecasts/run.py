"""One call, in any layout: the new rows join those of an earlier run, and are played."""

import functools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._forecasts.columns import require_forecasts
from olearn_jax._forecasts.continuing import of_series, require_seen, with_outcomes
from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.gap_marks import refuse_gap_marks
from olearn_jax._forecasts.intervals import SAVED_LEVELS, Coverage, horizons_of
from olearn_jax._forecasts.player import Played, Player
from olearn_jax._forecasts.probabilities import LossFunction
from olearn_jax._forecasts.rows import EARLIEST, NONE, Outcomes, Rows, later_in_series, padded
from olearn_jax._forecasts.saved_run import Clock, Kept, SavedRun
from olearn_jax._forecasts.schedule import Schedule
from olearn_jax._forecasts.scores import Totals
from olearn_jax._forecasts.settings import Settings, agreed
from olearn_jax._forecasts.steps import Row
from olearn_jax._protocol.refusals import require_late_outcomes
from olearn_jax.losses import Percentage

# How many rows a saved run keeps whole, and of how many more the outcome: in all, and by series.
_KEPT_ROWS, _LEAST_KEPT = 2000, 10
_PAST_OUTCOMES, _MOST_PAST = 10**6, 10_000


class Call(NamedTuple):
    """What a layout makes of the caller's tables. The names begin with the earlier run's."""

    series: list[str]
    experts: list[str]
    present: np.ndarray  # For each series and expert, whether this call's table has it.
    rows: Rows
    is_new: np.ndarray  # For each of those, whether it comes after the earlier run's.
    labels: pd.Index  # And its label in the table.
    targets: list[Hashable]  # The names that the outcomes may have among the forecasts.
    sure: list[str]  # The experts that the caller listed, or else those of the earlier run.
    outcomes: Outcomes | None  # For the rows of an earlier run.
    deadlines: np.ndarray  # For `Schedule`. All series may share them.
    settings: dict[str, object]
    clock: Clock
    unsaved: str = ""  # Why the run cannot be saved.

    def numbers_after(self, earlier: SavedRun | None) -> np.ndarray:
        """Each row's number in the run, or NONE if it is not new."""
        old = len(earlier.rows.series) if earlier else 0
        return np.where(self.is_new, old + self.is_new.cumsum() - 1, NONE)


class Run:
    """The earlier run's rows come first in `rows`, and `old` counts them."""

    def __init__(self, call: Call, settings: Settings, earlier: SavedRun | None) -> None:
        self.call, self.settings, self.earlier = call, settings, earlier
        self.is_present, count = np.asarray(call.present.any(1)), len(call.series)
        rescales_pools = earlier is None or earlier.settings["rescales_pools"]
        self.forecasters = settings.forecasters(call.experts, rescales_pools)
        self.described = call.settings | settings.described(self.forecasters)
        self.described["rescales_pools"] = rescales_pools
        self.rows, self.old = call.rows, 0
        if earlier is not None:
            self._join(earlier)
        self._require_playable()
        self._is_open = self._after("is_open", self.call.rows.anyone_awake())
        deadlines = np.where(self.is_present, call.deadlines, EARLIEST)
        held, is_issued = self._after("held", NONE), self.described["timing"] == "issued"
        self._timed = self.rows.known_after_last_forecast() if is_issued else self.rows
        self.schedule = Schedule(self._timed, self._is_open, held, deadlines, settings.revisable)

        firsts = padded(np.arange(len(earlier.series) if earlier else 0), NONE, count)
        rules, coming = settings.rules(self.forecasters, call.series), self._coming()
        saved, known = (earlier.states, earlier.experts) if earlier else ({}, call.experts)
        player = Player(rules, self.rows, self.schedule, coming, saved, firsts, self._name_row)
        self.played = player.play(settings.seed, len(call.experts) - len(known))
        if self.played.was_late.any():
            require_late_outcomes(next(iter(self.forecasters.values())).learner)
        self.predictions = self.played.predictions.clip(*settings.limits)
        self.weights, self.was_late = self.played.weights, self.played.was_late
        if earlier is not None:  # What was issued stays, even if its row is played again.
            self.predictions[: self.old] = earlier.kept.predictions
            self.weights[: self.old] = padded(earlier.kept.weights, 0, self.old, len(call.experts))
            self.was_late[: len(earlier.series)] |= earlier.was_late | (known != call.experts)

    def _join(self, earlier: SavedRun) -> None:
        call, is_new = self.call, self.call.is_new
        self.described["shares_intervals"] = earlier.settings["shares_intervals"]
        present = [call.series[n] for n in np.flatnonzero(self.is_present)]
        self.described = agreed(earlier.settings, self.described, present)
        require_seen(earlier, call.rows, is_new, call.labels)
        self.call = call._replace(rows=call.rows.take(is_new), labels=call.labels[is_new])
        old, self._past = with_outcomes(earlier, call.outcomes, len(call.experts))
        self.rows = Rows(*map(np.concatenate, zip(old, self.call.rows, strict=True)))
        self.old = len(old.series)

    def _coming(self) -> Row:
        """Each series' row for the next weights, in which its experts are awake and agree."""
        present = self.call.present | ~self.is_present[:, None]
        classes: tuple = self.rows.advice.shape[2:]
        even = np.full(classes, self.settings.is_on_probabilities / max((*classes, 2)))
        return Row(np.add.outer(np.where(present, 0, np.nan), even), 1.0 * present)

    def loss_of(self, series: int) -> LossFunction | None:
        """None for an absent series with a loss of its own."""
        found = self.forecasters.get(None) or self.forecasters.get(self.call.series[series])
        return found.loss if found else None

    def by_loss(self, rows: np.ndarray) -> Iterator[tuple[LossFunction, np.ndarray]]:
        """Some rows, in groups that share a loss."""
        owners = self.rows.series[rows] * (None not in self.forecasters)
        return ((loss, rows[owners == n]) for n in pd.unique(owners) if (loss := self.loss_of(n)))

    def labels(self, rows: np.ndarray) -> list[str]:
        """For rows in rising order."""
        old = [] if self.earlier is None else self.earlier.kept.labels[rows[rows < self.old]]
        new = self.call.labels[rows[rows >= self.old] - self.old]
        return [x.decode() for x in old] + [shown(x, quotes=False) for x in new]

    def scores(self, rows: np.ndarray) -> Totals:
        """The totals of some rows, with those of the rows that the earlier run no longer kept."""
        totals = Totals.of(self.earlier.totals if self.earlier else {}, *self.call.present.shape)
        for loss, own in self.by_loss(rows):
            totals.add(loss, self.rows, self.predictions, own)
        return totals

    def half_widths(self, level: float) -> np.ndarray:
        """Of each row's interval."""
        saved = self.earlier.coverage if self.earlier else {}
        (places,) = np.nonzero(np.isclose(SAVED_LEVELS, level, 0, 1e-9))
        if saved and not len(places):
            raise ValueError(
                "a saved run has the intervals of whole percentages, 0.975, 0.995 and 0.999, and "
                f"not those of {level}"
            )
        own = {name: x[:, places] if x.ndim == 2 else x for name, x in saved.items()}
        levels = SAVED_LEVELS[places] if len(places) else np.array([level])
        return self._cover(levels, own, forecasts=True).predictions[:, 0]

    @functools.cached_property
    def saved(self) -> SavedRun:
        call, rows, earlier, count = self.call, self.rows, self.earlier, len(self.call.series)
        if call.unsaved:
            raise ValueError(call.unsaved)
        is_latest = later_in_series(rows.series) < max(_KEPT_ROWS // count, _LEAST_KEPT)
        is_kept, is_known = self.schedule.is_open | is_latest, ~np.isnan(rows.outcomes)
        if None not in self.forecasters:
            is_kept |= ~self.is_present[rows.series]
        kept, left = np.flatnonzero(is_kept), np.flatnonzero(~is_kept & is_known)
        past = Outcomes(rows.series[left], rows.time[left], rows.outcomes[left])
        if earlier is not None:
            past = Outcomes(*map(np.concatenate, zip(self._past, past, strict=True)))
        is_recent = later_in_series(past.series) < min(_PAST_OUTCOMES // count, _MOST_PAST)
        lost = np.append(past.series[~is_recent], rows.series[~is_kept & ~is_known & self._is_open])
        forgotten = padded(earlier.forgotten, 0, count) if earlier else 0
        coverage, held = {}, self.played.held
        if not self.settings.is_on_probabilities:
            covered = self._cover(SAVED_LEVELS, earlier.coverage if earlier else {}, False)
            coverage, held = covered.states, covered.held
        labels = np.array([x.encode() for x in self.labels(kept)], bytes)
        more = self.predictions, self.weights, self.schedule.is_open, self.played.held
        return SavedRun(
            settings=self.described,
            series=call.series,
            experts=call.experts,
            clock=call.clock,
            rows=rows.take(kept),
            kept=Kept(labels, *(x[kept] for x in (*more, self._horizons, held))),
            states=self.played.states,
            coverage=coverage,
            trackers=self._trackers,
            totals=self.scores(left)._asdict(),
            past=Outcomes(*(x[is_recent] for x in past)),
            forgotten=forgotten + np.bincount(lost, minlength=count),
            was_late=self.was_late,
        )

    def _after(self, name: str, new: np.ndarray | int) -> np.ndarray:
        """One of the earlier run's `Kept` arrays, and then the values of the new rows."""
        values = np.broadcast_to(new, self.call.rows.series.shape)
        return np.append(getattr(self.earlier.kept, name), values) if self.earlier else values

    @functools.cached_property
    def _horizons(self) -> np.ndarray:
        if self.described["shares_intervals"]:
            return np.zeros(len(self.rows.series), int)
        return horizons_of(self.rows, self._after("horizons", NONE))

    @property
    def _trackers(self) -> np.ndarray:
        """The number of each series' and horizon's intervals."""
        before = self.earlier.trackers.shape[1] if self.earlier else 1
        shape = len(self.call.series), max(before, self._horizons.max(initial=0) + 1)
        return np.arange(np.prod(shape)).reshape(shape)

    def _cover(self, levels: np.ndarray, saved: dict[str, np.ndarray], forecasts: bool) -> Played:
        """Each horizon of a series is played as a series of its own, on the forecasts' errors."""
        trackers, advice = self._trackers, self.predictions[:, None]
        rows = self._timed._replace(
            series=trackers[self.rows.series, self._horizons],
            advice=advice,
            levels=np.ones_like(advice),
            outcomes=np.where(np.isnan(self.predictions), np.nan, self.rows.outcomes),
        )
        deadlines = self.schedule.deadlines.repeat(trackers.shape[1], 1)
        held, coming = self._after("held_interval", NONE), Row(*np.ones((2, trackers.size, 1)))
        schedule = Schedule(rows, self._is_open, held, deadlines, 0)
        old = self.earlier.trackers if self.earlier and saved else trackers[:0]
        rule, firsts = Coverage.at(levels), padded(old, NONE, *trackers.shape).ravel()
        return Player(rule, rows, schedule, coming, saved, firsts, self._name_row, forecasts).play()

    def _name_row(self, row: int) -> str:
        series = self.rows.series[row]
        label = f"row {self.labels(np.array([row]))[0]}{of_series(self.call.series[series])}"
        number = (self.rows.series[: row + 1] == series).sum()
        return f"round {number} ({label})" if self.earlier is None else label

    def _require_playable(self) -> None:
        rows, (first, *_) = self.rows, self.forecasters.values()
        for row in np.flatnonzero(rows.outcomes == 0) if isinstance(first.loss, Percentage) else ():
            raise ValueError(
                f"the outcome in row {self.labels(np.array([row]))[0]} is 0, where the "
                "percentage loss is not defined; use another loss, or leave that outcome out"
            )
        if self.settings.is_on_probabilities:
            is_wrong = ((rows.advice < 0) | (rows.advice > 1)).reshape(len(rows.series), -1).any(1)
            is_wrong |= (rows.advice.ndim == 2) & ((rows.outcomes < 0) | (rows.outcomes > 1))
            if is_wrong.any():
                raise ValueError(
                    f"{self._name_row(int(is_wrong.argmax()))} has a forecast or an outcome "
                    "outside [0, 1]; this loss takes probabilities, and outcomes of 0 and 1"
                )
        elif self.settings.check_gap_marks:
            earlier = self.earlier.rows if self.earlier else None
            refuse_gap_marks(rows, earlier, self.call.experts, self._name_row)
        require_forecasts(rows, self.call.experts, self.call.targets, self.call.sure)
        if "awake" not in first.learner.reads and (self.call.rows.awake() != 1).any():
            raise ValueError(
                "some experts are asleep or missing, which this learner cannot handle; give an "
                "expert learner, or one with ol.Specialists inside it"
            )
