"""Playing a schedule: the events of one series after another, in chunks, on each core."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._core import machine
from olearn_jax._core.tracing import one_call, option
from olearn_jax._engine import devices
from olearn_jax._engine.saving import from_named_leaves, migrated, named_leaves
from olearn_jax._engine.scans import Scan
from olearn_jax._forecasts import steps
from olearn_jax._forecasts.rows import NONE, Rows, padded
from olearn_jax._forecasts.saved_run import EARLIER
from olearn_jax._forecasts.schedule import Schedule
from olearn_jax._forecasts.steps import EVENTS, Event, Packing, Row, Rule

# XLA needs many series side by side to repay its steps. The kernel plays them one after another.
_MOST_STEPS, _MOST_LANES = 8192, 128
_BANK_BYTES = 2**21


class Played(NamedTuple):
    predictions: np.ndarray  # For each row. NaN unless this call forecast it.
    weights: np.ndarray  # For each row. 0 unless this call forecast it.
    next_weights: np.ndarray  # For each series.
    was_late: np.ndarray  # For each series, whether it learnt between a forecast and its outcome.
    states: dict[str, np.ndarray]  # Each leaf, over the series and then over the held states.
    held: np.ndarray  # For each row that goes on waiting, which of those forecast it, or NONE.


class _Events(NamedTuple):
    """By series, and then in the order of play."""

    series: np.ndarray
    row: np.ndarray  # Or NONE for the series' coming row.
    learns: np.ndarray
    begins: np.ndarray  # A series' first event only takes up its state.
    source: np.ndarray  # The event that left the state which forecasts the row,
    earlier: np.ndarray  # unless this has that state's place among those of the earlier call.


@dataclasses.dataclass
class Player:
    """One call's work."""

    rules: Rule | list[Rule]  # One for all series, or one for each.
    rows: Rows
    schedule: Schedule
    coming: Row  # Each series' row for the next weights.
    saved: dict[str, np.ndarray]  # An earlier call's `Played.states`.
    firsts: np.ndarray  # Each series' place among those, or NONE to start afresh.
    name_row: Callable[[int], str]
    forecasts: bool = True  # Saving needs none.

    def play(self, seed: int = 0, new_experts: int = 0) -> Played:
        each = self.rules if isinstance(self.rules, list) else None
        self.rule = self.rules[0] if isinstance(self.rules, list) else self.rules
        self.stack = each and jax.tree.map(lambda *x: np.stack(x), *each)
        size = self.coming.awake.size
        with jax.enable_x64(True), one_call(), devices.placed(lambda: size, self.rules):
            self._restore(seed, new_experts)
            return self._play()

    def _restore(self, seed: int, new_experts: int) -> None:
        """The saved states, packed, and last a fresh one."""
        experts = self.rows.levels.shape[1]
        packing = self.packing = Packing.of(self.rule, experts)
        fresh = steps.start(self.rule, np.uint32(seed), experts=experts)
        self.states = packing.pack(jax.device_get(fresh))[None]
        if self.saved:
            # Earlier releases also kept what only theorems read.
            leaves, wanted = migrated(self.saved, fresh, lambda _: fresh), named_leaves(fresh)
            old = from_named_leaves(fresh, {k: leaves[k] for k in leaves.keys() & wanted}, EARLIER)
            if new_experts:
                old = steps.admit(self.rule, old, count=new_experts, packing=packing)
            packed = packing.pack(jax.device_get(old), next(iter(self.saved.values())).shape[:1])
            self.states = np.vstack([packed, self.states])

    def _play(self) -> Played:
        held, carried, *kept = self._to_keep()
        (self.events, self.kept), count = self._events(*kept), len(self.schedule.last)
        self.to_save = np.pad(self.states[carried], [(len(self.kept), 0), (0, 0)])

        # The size is part of the program, so it does not depend on the number of rows.
        fitting = max(_BANK_BYTES // self.states[0].nbytes, 1)
        self.width, self.size = 1, min(fitting, _MOST_STEPS)
        if (scan := Scan(EVENTS, *self._blank(), packing=self.packing)).plan is None:
            self.width = min(1 << (count - 1).bit_length(), _MOST_LANES, fitting)
            self.size = min(fitting // self.width, _MOST_STEPS // 8 or 1)
            scan = Scan(EVENTS, *self._blank(), packing=self.packing)
        # One blank chunk compiles here, where JAX's settings are the caller's.
        _, (action, weights, *_) = scan(*self._blank(), 1 if scan.plan else self.size)
        rows, experts = len(self.rows.series), weights.shape[2:]
        self.predictions = np.full((rows * self.forecasts + 1, *action.shape[2:]), np.nan)
        self.weights = np.zeros((rows + 1, *experts))  # The spare row takes what nobody asked for.
        self.next_weights = np.empty((count, *experts))
        self._on_each_core(scan)
        states = named_leaves(self.packing.unpack(self.to_save))
        found = self.predictions[:-1], self.weights[:-1], self.next_weights
        return Played(*found, self._was_late(), states, held)

    def _on_each_core(self, scan: Scan) -> None:
        """For each part, another thread reads a chunk's results while the next chunk is played."""

        def play(first: int, end: int) -> None:  # JAX's settings are local to a thread.
            with jax.enable_x64(True), jax.default_device(device), ThreadPoolExecutor(1) as reader:
                list(reader.map(lambda x: self._read(*x), self._chunks(scan, first, end)))

        device, self.is_over = option("default_device"), threading.Event()
        ends = np.unique(self._cuts(0, len(self.events.series), machine.cores()))
        with ThreadPoolExecutor(len(ends) - 1) as pool:
            try:
                others = pool.map(play, ends[1:-1], ends[2:])
                play(*ends[:2])  # A new thread would have to fetch all its memory from the system.
                list(others)
            finally:
                self.is_over.set()

    def _cuts(self, first: int, end: int, parts: int) -> np.ndarray:
        """The ends of so many stretches of events, each of whole series, or else empty."""
        begins = np.append(first + np.flatnonzero(self.events.begins[first:end]), end)
        return begins[begins.searchsorted(np.linspace(first, end, parts + 1))]

    def _events(self, kept_series: np.ndarray, kept: np.ndarray) -> tuple[_Events, np.ndarray]:
        """Also returns the events that leave the states which are kept, given by their numbers."""
        schedule, everyone = self.schedule, np.arange(len(self.schedule.last))
        learnt, is_asked = schedule.learnt, (schedule.sources != NONE) & self.forecasts
        is_asked[learnt] = False
        played, nones = np.append(learnt, np.flatnonzero(is_asked)), np.full(len(everyone), NONE)
        # The beginnings, the rows that are learnt, those that are only forecast, and the coming.
        makers = len(everyone) + len(learnt)
        row = np.concatenate([nones, played, nones])
        series = np.concatenate([everyone, self.rows.series[played], everyone])
        source = np.concatenate([0 * everyone, schedule.sources[played], schedule.last])
        leaves = np.concatenate([0 * everyone, schedule.steps + 1, source[makers:]])
        earlier = np.concatenate([self.firsts % len(self.states), schedule.held[learnt]])
        starts = np.append(0, (schedule.last + 1).cumsum())
        order = np.argsort(starts[series] + leaves, kind="stable")
        made, begins = np.flatnonzero(order < makers), order < len(everyone)
        source, earlier = made[starts[series] + source.clip(0)], padded(earlier, NONE, len(order))
        series, row, source, earlier = (x[order] for x in (series, row, source, earlier))
        events = _Events(series, row, (order < makers) & ~begins, begins, source, earlier)
        return events, made[starts[kept_series] + kept]

    def _was_late(self) -> np.ndarray:
        schedule, series = self.schedule, self.rows.series[self.schedule.learnt]
        held = schedule.held[schedule.learnt]
        is_late = schedule.sources[schedule.learnt] != schedule.steps
        first = np.flatnonzero((held != NONE) & (schedule.steps == 0))
        then, now = self.states[held[first]], self.states[self.firsts[series[first]]]
        is_late[first] = (then != now).any(1)
        return np.bincount(series[is_late], minlength=len(schedule.last)) > 0

    def _to_keep(self) -> tuple[np.ndarray, ...]:
        """`Played.held`, the earlier states that are kept, and the series and number of the new."""
        schedule, count = self.schedule, len(self.schedule.last)
        waits = schedule.is_open & schedule.is_issued
        new, old = waits & (schedule.held == NONE), waits & (schedule.held != NONE)
        span = schedule.last.max() + 1
        wanted = self.rows.series[new].astype(int) * span + schedule.sources[new]
        keys, places = np.unique(wanted, return_inverse=True)
        carried, others = np.unique(schedule.held[old], return_inverse=True)
        held = np.full(len(waits), NONE, np.int32)
        held[new], held[old] = count + places, count + len(keys) + others
        series, states = np.divmod(keys, span)
        return held, carried, np.append(np.arange(count), series), np.append(schedule.saved, states)

    def _blank(self) -> tuple[Rule | None, tuple[np.ndarray, np.ndarray], Event]:
        """What all series share, the carry, and a chunk of events that do nothing."""
        first, length = np.zeros((self.width, self.size), np.int32), self.states.shape[1]
        carry = np.zeros((self.width, length)), np.zeros((*first.shape, length))
        event = Event._make([*self._given(first, first + NONE, first != 0), first, first == 0])
        return self.rule if self.stack is None else None, carry, event

    def _chunks(self, scan: Scan, first: int, end: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Some whole series. Each lane has a stretch of their events, and repeats its last."""
        cuts, size = self._cuts(first, end, self.width), self.size
        lanes, lengths = cuts[:-1], np.diff(cuts)
        kept = np.flatnonzero((self.kept >= first) & (self.kept < end))
        kept_lane = lanes.searchsorted(self.kept[kept], "right") - 1
        kept_chunk, kept_slot = np.divmod(self.kept[kept] - lanes[kept_lane], size)
        last_needed = np.zeros(-(-lengths.max() // size), int)
        readers = np.array([self.events.source[first:end], np.arange(first, end)])
        np.maximum.at(last_needed, *(readers - lanes.repeat(lengths)) // size)

        (shared, (now, bank), _), banks = self._blank(), dict[int, np.ndarray]()
        for chunk, done in enumerate(range(0, lengths.max(), size)):
            if self.is_over.is_set():
                return
            turns = np.arange(size if scan.plan is None else min(size, lengths.max() - done))
            is_real = done + turns < lengths[:, None]
            at = np.minimum(lanes[:, None] + done + turns, end - 1)
            series, row, learns, starts, source, earlier = (x[at] for x in self.events)
            # A state from outside this chunk is put in the slot that its reader will fill.
            homes, slots = np.divmod(source - lanes[:, None], size)
            is_earlier = is_real & (earlier != NONE)
            is_older = is_real & ~is_earlier & (homes < chunk)
            bank[np.nonzero(is_earlier)] = self.states[earlier[is_earlier]]
            for home in np.unique(homes[is_older]):
                lane, turn = np.nonzero(is_older & (homes == home))
                bank[lane, turn] = banks[home][lane, slots[lane, turn]]
            slots = np.where(is_earlier | is_older, turns, slots).astype(np.int32)

            event = Event._make([*self._given(series, row, learns & is_real), slots, starts])
            made = scan(shared, (now, bank), event, len(turns))
            after, written = made if scan.plan else jax.device_get(made)
            banks = {n: x for n, x in (banks | {chunk: after}).items() if last_needed[n] > chunk}
            now, is_kept = after[:, turns[-1]], kept_chunk == chunk
            self.to_save[kept[is_kept]] = after[kept_lane[is_kept], kept_slot[is_kept]]
            yield at, is_real & ~starts, *written

    def _given(self, series: np.ndarray, row: np.ndarray, learns: np.ndarray) -> tuple:
        """Each event's own rule, if it has one, and its advice, levels and outcome."""
        rows, is_coming = self.rows, row == NONE
        tables = rows.advice, rows.levels, rows.outcomes
        advice, levels, outcomes = ((x if len(x) else padded(x, 0, 1))[row] for x in tables)
        advice[is_coming], levels[is_coming] = (x[series[is_coming]] for x in self.coming)
        rules = jax.tree.map(lambda x: x[series], self.stack)
        return rules, advice, levels, np.where(learns, outcomes, np.nan)

    def _read(self, at: np.ndarray, counts: np.ndarray, *written: np.ndarray) -> None:
        """What a chunk's events wrote. One that only fills a lane or begins a series has no say."""
        forecasts, weights, is_state_nan, are_weights_nan = written
        row, is_new = self.events.row[at], self.events.earlier[at] == NONE
        is_coming, is_asked = counts & (row == NONE), counts & (row != NONE) & is_new
        is_asked &= self.forecasts
        for bad in row[(is_state_nan & counts) | (are_weights_nan & (is_coming | is_asked))][:1]:
            what = "'s weights are NaN" if bad == NONE else f" reached NaN on {self.name_row(bad)}"
            raise ValueError(
                f"the learner{what}: a forecast or the outcome is outside the loss's domain, a "
                "number overflowed, or your own learner's weights are negative or do not sum to 1"
            )
        self.next_weights[self.events.series[at[is_coming]]] = weights[is_coming]
        asked = np.where(is_asked, row, -1)
        self.predictions[asked], self.weights[asked] = forecasts, weights
