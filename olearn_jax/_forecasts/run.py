"""One call, in any layout: the new rows join those of an earlier run, and are played."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from olearn_jax._core.tracing import one_call
from olearn_jax._engine import devices
from olearn_jax._engine.saving import from_named_leaves, migrated, named_leaves
from olearn_jax._forecasts import steps
from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.intervals import SAVED_LEVELS, Coverage
from olearn_jax._forecasts.labels import time_of
from olearn_jax._forecasts.player import Played, Player
from olearn_jax._forecasts.rows import EARLIEST, NONE, Outcomes, Rows, later_in_series, with_experts
from olearn_jax._forecasts.saved_run import Kept, SavedRun
from olearn_jax._forecasts.schedule import Horizons, Schedule
from olearn_jax._forecasts.scores import Totals, totals_of
from olearn_jax._forecasts.settings import EARLIER, Settings, agreed
from olearn_jax._forecasts.steps import Packing, Row, Rule
from olearn_jax.losses import Percentage

# How many rows a saved run keeps whole, and of how many more the outcome: in all, and by series.
_KEPT_ROWS, _LEAST_KEPT = 2000, 10
_PAST_OUTCOMES, _MOST_PAST = 10**6, 10_000


class Call(NamedTuple):
    """What a layout makes of the caller's tables. The names begin with the earlier run's."""

    series: list[str]
    experts: list[str]
    present: np.ndarray
    """For each series and expert, whether this call's table has it."""
    rows: Rows
    labels: Any
    """The labels of the table's rows, as a pandas index."""
    places: np.ndarray
    """For each of `rows`, its row of the table."""
    outcomes: Any
    """The `Outcomes` for the rows of an earlier run."""
    horizons: Horizons
    settings: dict[str, Any]
    clock: dict[str, Any] | str
    """Or why the run cannot be saved."""


class Run:
    """The earlier run's rows come first in `rows`, and `old` counts them."""

    def __init__(self, call: Call, settings: Settings, earlier: SavedRun | None) -> None:
        self.call, self.settings, self.earlier = call, settings, earlier
        self.is_present = np.asarray(call.present.any(1))
        rescales_pools = earlier is None or earlier.settings["rescales_pools"]
        self.forecasters = settings.forecasters(call.experts, rescales_pools)
        self.described = call.settings | settings.described(self.forecasters)
        self.described["rescales_pools"] = rescales_pools
        self.rows, self.old, held = call.rows, 0, np.full(len(call.rows.series), NONE, np.int32)
        is_open = call.rows.anyone_awake()
        if earlier is not None:
            present = [call.series[n] for n in np.flatnonzero(self.is_present)]
            self.described = agreed(earlier.settings, self.described, present)
            self.old = len(earlier.rows.series)
            self.rows = Rows(
                *map(np.concatenate, zip(self._old_rows(earlier), call.rows, strict=True))
            )
            moved = earlier.kept.held + len(call.series) - len(earlier.series)
            held = np.append(np.where(earlier.kept.held == NONE, NONE, moved), held)
            is_open = np.append(earlier.kept.is_open, is_open)
        self._require_playable()
        horizons = Horizons(*(np.where(self.is_present, x, EARLIEST) for x in call.horizons))
        self.schedule = Schedule.of(self.rows, is_open, held, horizons, settings.revisable)

        rules = settings.rules(self.forecasters, call.series)
        self.played, self.packing = self._play(rules, self.rows, earlier.states if earlier else {})
        self.predictions = self.played.predictions
        self.predictions.clip(*settings.bounds, out=self.predictions)
        self.weights, self.was_late = self.played.weights, self.played.was_late
        if earlier is not None:  # What was issued stays, even if its row is played again.
            self.predictions[: self.old] = earlier.kept.predictions
            self.weights[: self.old] = with_experts(earlier.kept.weights, len(call.experts), 0)
            self.was_late[: len(earlier.series)] |= earlier.was_late | self._has_new_experts

    def loss_of(self, series: int) -> Any:
        """None for an absent series with a loss of its own."""
        found = self.forecasters.get(None) or self.forecasters.get(self.call.series[series])
        return found and found.loss

    def labels(self, rows: np.ndarray) -> list[str]:
        """For rows in rising order."""
        old = [] if self.earlier is None else self.earlier.kept.labels[rows[rows < self.old]]
        new = self.call.labels[self.call.places[rows[rows >= self.old] - self.old]]
        return [x.decode() for x in old] + [shown(x, quotes=False) for x in new]

    def scores(self, rows: np.ndarray) -> Totals:
        """The totals of some rows, with those of the rows that the earlier run no longer kept."""
        call, count = self.call, len(self.call.series)
        groups = [(self.loss_of(0), rows)]
        if None not in self.forecasters:
            groups = [(self.loss_of(n), rows[self.rows.series[rows] == n]) for n in range(count)]
        parts = [Totals.of(self.earlier.totals if self.earlier else {}, count, len(call.experts))]
        parts += [
            totals_of(loss, self.rows, self.predictions, own, count) for loss, own in groups if loss
        ]
        return Totals(*(np.sum(x, 0) for x in zip(*parts, strict=True)))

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
        return self._cover(levels, own)[0].predictions[:, 0]

    @functools.cached_property
    def saved(self) -> SavedRun:
        call, rows, schedule = self.call, self.rows, self.schedule
        if isinstance(call.clock, str):
            raise ValueError(call.clock)
        most = max(_KEPT_ROWS // len(call.series), _LEAST_KEPT)
        is_kept = schedule.is_open | (later_in_series(rows.series) < most)
        if None not in self.forecasters:
            is_kept |= ~self.is_present[rows.series]
        kept, left = np.flatnonzero(is_kept), np.flatnonzero(~is_kept & ~np.isnan(rows.outcomes))
        past = Outcomes(rows.series[left], rows.time[left], rows.outcomes[left])
        if self.earlier is not None:
            past = Outcomes(*map(np.concatenate, zip(self._past, past, strict=True)))
        is_recent = later_in_series(past.series) < min(
            _PAST_OUTCOMES // len(call.series), _MOST_PAST
        )
        coverage: dict[str, np.ndarray] = {}
        if not self.settings.is_on_probabilities:
            earlier = self.earlier.coverage if self.earlier else {}
            played, packing = self._cover(SAVED_LEVELS, earlier, forecasts=False)
            coverage = named_leaves(packing.unpack(played.states))
        labels = np.array([x.encode() for x in self.labels(kept)], bytes)
        more = self.predictions, self.weights, schedule.is_open, self.played.held
        return SavedRun(
            self.described,
            call.series,
            call.experts,
            call.clock,
            rows.take(kept),
            Kept(labels, *(x[kept] for x in more)),
            named_leaves(self.packing.unpack(self.played.states)),
            coverage,
            self.scores(left)._asdict(),
            Outcomes(*(x[is_recent] for x in past)),
            self.was_late,
        )

    @property
    def _has_new_experts(self) -> bool:
        return self.earlier is not None and len(self.call.experts) > len(self.earlier.experts)

    def _old_rows(self, earlier: SavedRun) -> Rows:
        """With the outcomes that have arrived or changed, and with new experts asleep."""
        rows, past, experts = earlier.rows, earlier.past, len(self.call.experts)
        series, time = np.append(rows.series, past.series), np.append(rows.time, past.time)
        before, given = np.append(rows.outcomes, past.values), self.call.outcomes.at(series, time)
        # Another file format may round an outcome differently.
        is_revised = abs(given - before) > 2e-7 * abs(before)
        is_final = np.append(
            ~earlier.kept.is_open & rows.anyone_awake(), np.ones(len(past.series), bool)
        )
        if len(too_late := np.flatnonzero(is_revised & is_final)):
            row = too_late[0]
            label, count = time[row], len(set(zip(series[too_late], time[too_late], strict=True)))
            if row < len(rows.time):
                label = earlier.kept.labels[row].decode()
            elif earlier.settings["layout"] == "long":
                label = shown(time_of(earlier.clock["label_kind"], label), quotes=False)
            warnings.warn(
                f"outcomes were revised too late to be learnt: {count:,}, such as "
                f"{given[row]:g} in place of {before[row]:g} in row {label}"
                f"{self._of_series(series[row])}. Start afresh to learn them; revisable=N, or "
                "--revisable N, keeps each series' latest N outcomes open to revision",
                stacklevel=6,
            )
        outcomes = np.where(is_revised | np.isnan(before), given, before)
        self._past = past._replace(values=outcomes[len(rows.time) :])
        return rows._replace(
            advice=with_experts(rows.advice, experts, np.nan),
            levels=with_experts(rows.levels, experts, 0),
            outcomes=outcomes[: len(rows.time)],
        )

    def _of_series(self, series: int) -> str:
        return f" of series {name!r}" if (name := self.call.series[series]) else ""

    def _name_row(self, row: int) -> str:
        number = (self.rows.series[: row + 1] == self.rows.series[row]).sum()
        label = f"row {self.labels(np.array([row]))[0]}{self._of_series(self.rows.series[row])}"
        return f"round {number} ({label})" if self.earlier is None else label

    def _require_playable(self) -> None:
        rows, (first, *_) = self.rows, self.forecasters.values()
        if isinstance(first.loss, Percentage) and (rows.outcomes == 0).any():
            row = (rows.outcomes == 0).argmax()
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
        if "awake" not in first.learner.reads and (self.call.rows.awake() != 1).any():
            raise ValueError(
                "some experts are asleep or missing, which this learner cannot handle; give an "
                "expert learner, or one with ol.Specialists inside it"
            )

    def _cover(
        self, levels: np.ndarray, saved: dict, forecasts: bool = True
    ) -> tuple[Played, Packing]:
        advice = self.predictions[:, None]
        outcomes = np.where(np.isnan(self.predictions), np.nan, self.rows.outcomes)
        rows = self.rows._replace(advice=advice, levels=np.ones_like(advice), outcomes=outcomes)
        return self._play((Coverage.at(levels), False), rows, saved, forecasts)

    def _play(
        self, rules: tuple[Rule, bool], rows: Rows, saved: dict, forecasts: bool = True
    ) -> tuple[Played, Packing]:
        experts, count = rows.levels.shape[1], len(self.call.series)
        with jax.enable_x64(True), one_call(), devices.placed(lambda: count * experts, rules[0]):
            rule = jax.tree.map(lambda x: x[0], rules[0]) if rules[1] else rules[0]
            packing = Packing.of(rule, experts)
            fresh = steps.start(rule, np.uint32(self.settings.seed), experts=experts)
            total = max(self.schedule.held.max(initial=0) + 1, count)
            first = packing.pack(jax.device_get(fresh))
            states = np.broadcast_to(first, (total, first.size))
            if saved and self.earlier is not None:
                states = states.copy()
                old, known = self._restored(rule, packing, saved, fresh), len(self.earlier.series)
                states[:known], states[count:] = old[:known], old[known:][: total - count]
            levels = (self.call.present | ~self.is_present[:, None])[:, :experts] | (experts == 1)
            advice = np.where(levels, 0.0, np.nan)
            if (classes := rows.advice.shape[2:]) or self.settings.is_on_probabilities:
                advice = np.add.outer(advice, np.full(classes, 1 / max((*classes, 2))))
            player = Player(rules, packing, states, rows, self.schedule, self._name_row)
            return player.play(Row(advice, 1.0 * levels), forecasts), packing

    def _restored(self, rule: Rule, packing: Packing, saved: dict, fresh: object) -> np.ndarray:
        like = jax.tree.unflatten(packing.structure, packing.leaves)
        states = from_named_leaves(like, migrated(saved, like, lambda _: fresh), EARLIER)
        if self._has_new_experts and self.earlier is not None:
            count = len(self.call.experts) - len(self.earlier.experts)
            states = jax.device_get(steps.admit(rule, states, count=count, packing=packing))
        return packing.pack(states, (len(next(iter(saved.values()))),))
