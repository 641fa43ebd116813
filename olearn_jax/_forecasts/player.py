"""Playing a schedule: the events of one series after another, in chunks, on each core."""

import dataclasses
import functools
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
from olearn_jax._forecasts.events import NOWHERE, Events
from olearn_jax._forecasts.rows import NONE, Rows, padded
from olearn_jax._forecasts.saved_run import EARLIER
from olearn_jax._forecasts.schedule import Schedule
from olearn_jax._forecasts.steps import EVENTS, Event, Packing, Row, Rule

_MOST_STEPS, _CHUNK_BYTES, _BANK_BYTES = 2**15, 2**22, 2**20
# XLA needs many series side by side to repay its steps, and chunks of one length.
_MOST_LANES, _PADDED_STEPS = 128, 1024


class Played(NamedTuple):
    predictions: np.ndarray  # For each row. NaN unless this call forecast it.
    weights: np.ndarray  # For each row. 0 unless this call forecast it.
    next_weights: np.ndarray  # For each series.
    was_late: np.ndarray  # For each series, whether it learnt between a forecast and its outcome.
    states: dict[str, np.ndarray]  # Each leaf, over the series and then over the held states.
    held: np.ndarray  # For each row that goes on waiting, which of those forecast it, or NONE.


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
        (held, carried, series, counts), count = self._to_keep(), len(self.schedule.last)
        given = self.rows.series, self.states, self.firsts % len(self.states), (series, counts)
        self.events = Events(self.schedule, *given, self.forecasts)
        scan = self._scan()
        # One blank chunk compiles here, where JAX's settings are the caller's.
        turns = 1 if scan.plan else self.size
        _, (action, weights, *_) = scan(*self._blank(turns), turns)
        rows, experts = len(self.rows.series), weights.shape[2:]
        self.predictions = np.full((rows * self.forecasts + 1, *action.shape[2:]), np.nan)
        self.weights = np.zeros((rows + 1, *experts))  # The spare row takes what nobody asked for.
        self.next_weights = np.empty((count, *experts))
        self._on_each_core(scan)
        to_save = self.events.store[np.append(self.events.kept, carried)]
        found = self.predictions[:-1], self.weights[:-1], self.next_weights
        return Played(*found, self._was_late(), named_leaves(self.packing.unpack(to_save)), held)

    def _scan(self) -> Scan:
        """Sets the sizes of a chunk. Those in its program do not depend on the number of rows."""
        least = 2 << max(self.events.ring, 4).bit_length()  # Half of these slots hold the ring.
        self.width, self.slots = 1, max(_BANK_BYTES // self.states[0].nbytes, least)
        self.size = min(_CHUNK_BYTES // self.coming.advice[0].nbytes + 1, _MOST_STEPS)
        if (scan := Scan(EVENTS, *self._blank(1), packing=self.packing)).plan is not None:
            return scan
        lanes = min(1 << (len(self.firsts) - 1).bit_length(), _MOST_LANES)
        self.width = min(lanes, 2 * self.slots // least)
        self.slots = max(2 * self.slots // self.width, least)
        turns = min(self.slots // 2, _PADDED_STEPS) if lanes > 1 else _PADDED_STEPS
        self.size = min(self.size, max(turns, least // 2))  # Each chunk copies the bank.
        return Scan(EVENTS, *self._blank(self.size), packing=self.packing)

    def _on_each_core(self, scan: Scan) -> None:
        """For each part, another thread reads a chunk's results while the next chunk is played."""

        def play(first: int, end: int) -> None:  # JAX's settings are local to a thread.
            with jax.enable_x64(True), jax.default_device(device), ThreadPoolExecutor(1) as reader:
                list(reader.map(lambda x: self._read(*x), self._chunks(scan, first, end)))

        device, self.is_over = option("default_device"), threading.Event()
        ends = np.unique(self.events.cuts(0, len(self.events.series), machine.cores()))
        with ThreadPoolExecutor(len(ends) - 1) as pool:
            try:
                others = pool.map(play, ends[1:-1], ends[2:])
                play(*ends[:2])  # A new thread would have to fetch all its memory from the system.
                list(others)
            finally:
                self.is_over.set()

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

    def _blank(self, turns: int) -> tuple[Rule | None, np.ndarray, Event]:
        """What all series share, the bank, and a chunk of events that do nothing."""
        first = np.zeros((self.width, turns), np.int32)
        event = self._given(first, first + NONE, np.zeros((*first.shape, 3), np.int32))
        bank = np.zeros((self.width, self.slots, self.states.shape[1]))
        return self.rule if self.stack is None else None, bank, event

    def _chunks(self, scan: Scan, first: int, end: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Some whole series. Each lane has a stretch of their events, and then ones that idle."""
        events, (shared, bank, _), done = self.events, self._blank(1), 0
        cuts, ring, store = events.cuts(first, end, self.width), events.ring, events.store
        while done < (lengths := np.diff(cuts)).max() and not self.is_over.is_set():
            fitting = events.within(cuts[:-1] + done, self.slots - 1 - ring).min()
            stop = done + min(fitting, self.size, lengths.max() - done)
            turns = np.arange(done, stop if scan.plan else done + self.size)
            is_real = turns < np.minimum(lengths, stop)[:, None]
            at = np.minimum(cuts[:-1, None] + turns, end - 1)
            slots = events.addresses.take(at, 0)
            slots[~is_real] = 1, 1, NOWHERE
            # The states from the store are lent to the bank, in the slots after the ring.
            cells = np.flatnonzero(slots > ring)
            keys = cells // slots[0].size * len(store) + slots.flat[cells] - ring - 1
            keys, which = np.unique(keys, return_inverse=True)
            lane, place = np.divmod(keys, len(store))
            lent = ring + 1 + np.arange(len(keys)) - lane.searchsorted(lane)
            slots.flat[cells], bank[lane, lent] = lent[which], store[place]

            event = self._given(events.series[at], events.row[at], slots)
            made = scan(shared, bank, event, len(turns))
            bank, written = made if scan.plan else jax.tree.map(np.array, made)
            store[place], done = bank[lane, lent], stop
            yield at, is_real, *written

    def _given(self, series: np.ndarray, row: np.ndarray, slots: np.ndarray) -> Event:
        rows, is_coming = self.rows, row == NONE
        tables = rows.advice, rows.levels, rows.outcomes
        is_stretch = len(row) == 1 and row[0, 0] != NONE and (np.diff(row) == 1).all()
        at = (None, slice(row[0, 0], row[0, -1] + 1)) if is_stretch else row  # A view is no copy.
        advice, levels, outcomes = ((x if len(x) else padded(x, 0, 1))[at] for x in tables)
        if is_stretch and not any(levels.strides):  # It would be written out for every chunk.
            levels = self._constant_levels[:, : row.size]
        if not is_stretch:
            advice[is_coming], levels[is_coming] = (x[series[is_coming]] for x in self.coming)
        rules = jax.tree.map(lambda x: x[series], self.stack)
        return Event(rules, advice, levels, np.where(slots[..., 2] == NOWHERE, 0, outcomes), slots)

    @functools.cached_property
    def _constant_levels(self) -> np.ndarray:
        return np.array(self.rows.levels[None, : self.size])

    def _read(self, at: np.ndarray, counts: np.ndarray, *written: np.ndarray) -> None:
        """What a chunk's events wrote. One that only fills a lane has no say."""
        forecasts, weights, is_state_nan, are_weights_nan = written
        row, is_asked = self.events.row[at], counts & self.events.is_asked[at]
        is_coming = counts & (row == NONE)
        for bad in row[(is_state_nan & counts) | (are_weights_nan & (is_coming | is_asked))][:1]:
            what = "'s weights are NaN" if bad == NONE else f" reached NaN on {self.name_row(bad)}"
            raise ValueError(
                f"the learner{what}: a forecast or the outcome is outside the loss's domain, a "
                "number overflowed, or your own learner's weights are negative or do not sum to 1"
            )
        self.next_weights[self.events.series[at[is_coming]]] = weights[is_coming]
        asked = np.where(is_asked, row, -1)
        self.predictions[asked], self.weights[asked] = forecasts, weights
