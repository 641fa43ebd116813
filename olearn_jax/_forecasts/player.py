"""Playing a schedule: the events of one series after another, in chunks, on each core."""

import contextlib
import itertools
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
_MOST_STEPS, _MOST_LANES = 4096, 128
_BANK_BYTES = 2**20


class Start(NamedTuple):
    saved: dict[str, np.ndarray]  # The leaves of an earlier call's `Played.states`.
    firsts: np.ndarray  # Each series' place among those, or NONE to start afresh.
    seed: int = 0
    new_experts: int = 0


class Played(NamedTuple):
    predictions: np.ndarray  # For each row. NaN unless this call forecast it.
    weights: np.ndarray  # For each row. 0 unless this call forecast it.
    next_weights: np.ndarray  # For each series.
    was_late: np.ndarray  # For each series, whether it learnt between a forecast and its outcome.
    states: np.ndarray  # Packed: each series' saved state, and then the held ones.
    held: np.ndarray  # For each row that goes on waiting, which of those forecast it, or NONE.
    packing: Packing

    def named_states(self) -> dict[str, np.ndarray]:
        return named_leaves(self.packing.unpack(self.states))


class _Events(NamedTuple):
    """By series, and then in the order of play."""

    series: np.ndarray
    row: np.ndarray  # Or NONE for the series' coming row.
    learns: np.ndarray
    begins: np.ndarray  # A series' first event only takes up its state.
    source: np.ndarray  # The event that left the state which forecasts the row,
    earlier: np.ndarray  # unless this has that state's place among those of the earlier call.


class Player:
    """One call's work. `rules` is a rule, and whether it is a stack with one for each series."""

    def __init__(
        self,
        rules: tuple[Rule, bool],
        rows: Rows,
        schedule: Schedule,
        name_row: Callable[[int], str],
    ) -> None:
        self.rules, self.is_stacked = rules
        self.rows, self.schedule, self.name_row = rows, schedule, name_row

    def play(self, start: Start, coming: Row, forecasts: bool = True) -> Played:
        """`coming` has each series' row for the next weights. Saving needs no `forecasts`."""
        size = coming.awake.size
        with jax.enable_x64(True), one_call(), devices.placed(lambda: size, self.rules):
            self._restore(start)
            return self._play(coming, forecasts)

    def _restore(self, start: Start) -> None:
        """The saved states, packed, and last a fresh one."""
        rule, experts, saved = self._rules_of(0), self.rows.levels.shape[1], start.saved
        packing = self.packing = Packing.of(rule, experts)
        fresh = steps.start(rule, np.uint32(start.seed), experts=experts)
        self.states, self.firsts = packing.pack(jax.device_get(fresh))[None], start.firsts
        if saved:
            like = jax.tree.unflatten(packing.structure, packing.leaves)
            # Earlier releases also kept what only theorems read.
            leaves, wanted = migrated(saved, like, lambda _: fresh), named_leaves(like)
            old = from_named_leaves(like, {k: leaves[k] for k in leaves.keys() & wanted}, EARLIER)
            if count := start.new_experts:
                old = jax.device_get(steps.admit(rule, old, count=count, packing=packing))
            packed = packing.pack(old, next(iter(saved.values())).shape[:1])
            self.states = np.vstack([packed, self.states])

    def _play(self, coming: Row, forecasts: bool) -> Played:
        was_late, count = self._was_late(), len(self.schedule.last)
        if was_late.any():
            self._rules_of(0).require_late_outcomes()
        self.coming, self.forecasts = coming, forecasts
        self.events, event_after = self._events()
        held, carried, *kept = self._to_keep()
        self.kept = event_after(*kept)

        # The size is part of the program, so it does not depend on the number of rows.
        fitting = max(_BANK_BYTES // self.states[0].nbytes, 1)
        self.width, self.size = 1, min(fitting, _MOST_STEPS)
        if (scan := self._scan()).plan is None:
            self.width = min(1 << (count - 1).bit_length(), _MOST_LANES, fitting)
            self.size = min(fitting // self.width, _MOST_STEPS // 4 or 1)
            scan = self._scan()
        # One blank chunk compiles here, where JAX's settings are the caller's.
        _, (action, weights, *_) = scan(*self._blank(), 1 if scan.plan else self.size)
        self.found = Played(
            np.full((len(self.rows.series) * forecasts, *action.shape[2:]), np.nan),
            np.zeros((len(self.rows.series), *weights.shape[2:])),
            np.empty((count, *weights.shape[2:])),
            was_late,
            np.vstack([np.empty((len(self.kept), self.states.shape[1])), self.states[carried]]),
            held,
            self.packing,
        )
        firsts = np.append(np.flatnonzero(self.events.begins), len(self.events.series))
        ends = np.unique(
            firsts[firsts.searchsorted(np.linspace(0, firsts[-1], machine.cores() + 1))]
        )
        with _threads(len(ends) - 1) as (pool, self.is_over):
            list(pool.map(lambda ends: self._play_part(scan, *ends), itertools.pairwise(ends)))
        return self.found

    def _events(self) -> tuple[_Events, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
        """Also returns the function from series and the numbers of their states to those events."""
        schedule, everyone = self.schedule, np.arange(len(self.schedule.last))
        learnt, is_asked = schedule.learnt, (schedule.sources != NONE) & self.forecasts
        is_asked[learnt] = False
        asked, nones = np.flatnonzero(is_asked), np.full(len(everyone), NONE)
        # The beginnings, the rows that are learnt, those that are only forecast, and the coming.
        makers = len(everyone) + len(learnt)
        row = np.concatenate([nones, learnt, asked, nones])
        series = np.concatenate(
            [everyone, *(self.rows.series[x] for x in (learnt, asked)), everyone]
        )
        source = np.concatenate(
            [0 * everyone, schedule.sources[learnt], schedule.sources[asked], schedule.last]
        )
        leaves = np.concatenate([0 * everyone, schedule.steps + 1, source[makers:]])
        earlier = np.concatenate([self.firsts % len(self.states), schedule.held[learnt]])
        starts = np.append(0, (schedule.last + 1).cumsum())
        order = np.argsort(starts[series] + leaves, kind="stable")
        made = np.flatnonzero(order < makers)

        def event_after(series: np.ndarray, steps: np.ndarray) -> np.ndarray:
            return made[starts[series] + steps]

        sources = event_after(series, np.maximum(source, 0))
        parts = series, row, None, None, sources, padded(earlier, NONE, len(order))
        events = _Events(*(order if x is None else x[order] for x in parts))
        begins = order < len(everyone)
        return events._replace(learns=(order < makers) & ~begins, begins=begins), event_after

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

    def _rules_of(self, series: np.ndarray | int) -> Rule:
        """What all series share is passed once."""
        return jax.tree.map(lambda x: x[series], self.rules) if self.is_stacked else self.rules

    def _blank(self) -> tuple[Rule | None, tuple[np.ndarray, np.ndarray], Event]:
        shape, length = (self.width, self.size), self.states.shape[1]
        carry = np.zeros((self.width, length)), np.zeros((*shape, length))
        first = np.zeros(shape, int)
        event = Event(
            self._rules_of(first) if self.is_stacked else None,
            self.coming.advice[first],
            self.coming.awake[first],
            np.full(shape, np.nan),
            first.astype(np.int32),
            first == 0,
        )
        return None if self.is_stacked else self.rules, carry, event

    def _scan(self) -> Scan:
        return Scan(EVENTS, *self._blank(), packing=self.packing)

    def _play_part(self, scan: Scan, first: int, end: int) -> None:
        """Another thread reads each chunk's results while the next chunk is played."""
        with ThreadPoolExecutor(1) as reader:
            last = None
            for chunk in self._chunks(scan, first, end):
                if last is not None:
                    last.result()
                last = reader.submit(self._read, *chunk)
            if last is not None:
                last.result()

    def _chunks(self, scan: Scan, first: int, end: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Some whole series. Each lane has a stretch of their events, and repeats its last."""
        events, found, size = self.events, self.found, self.size
        begins = first + np.flatnonzero(events.begins[first:end])
        lanes = begins[
            np.minimum(
                begins.searchsorted(np.linspace(first, end, self.width + 1)[:-1]), len(begins) - 1
            )
        ]
        lengths = np.diff(lanes, append=end)
        kept = np.flatnonzero((self.kept >= first) & (self.kept < end))
        kept_lane = lanes.searchsorted(self.kept[kept], "right") - 1
        kept_chunk, kept_slot = np.divmod(self.kept[kept] - lanes[kept_lane], size)
        last_needed = np.zeros(-(-lengths.max() // size), int)
        lane_starts = lanes.repeat(lengths)
        np.maximum.at(
            last_needed,
            (events.source[first:end] - lane_starts) // size,
            (np.arange(first, end) - lane_starts) // size,
        )

        (shared, (now, bank), _), banks = self._blank(), dict[int, np.ndarray]()
        for chunk, done in enumerate(range(0, lengths.max(), size)):
            if self.is_over.is_set():
                return
            turns = np.arange(size if scan.plan is None else min(size, lengths.max() - done))
            is_real = done + turns < lengths[:, None]
            at = np.minimum(lanes[:, None] + done + turns, end - 1)
            series, row, learns, starts, source, earlier = (x[at] for x in events)
            # A state from outside this chunk is put in the slot that its reader will fill.
            homes, slots = np.divmod(source - lanes[:, None], size)
            is_earlier = is_real & (earlier != NONE)
            is_older = is_real & ~is_earlier & (homes < chunk)
            bank[np.nonzero(is_earlier)] = self.states[earlier[is_earlier]]
            for home in np.unique(homes[is_older]):
                lane, turn = np.nonzero(is_older & (homes == home))
                bank[lane, turn] = banks[home][lane, slots[lane, turn]]
            slots = np.where(is_earlier | is_older, turns, slots).astype(np.int32)

            given = self._rows(series, row, learns & is_real)
            rules = self._rules_of(series) if self.is_stacked else None
            made = scan(shared, (now, bank), Event(rules, *given, slots, starts), len(turns))
            after, written = made if scan.plan else jax.device_get(made)
            banks = {n: x for n, x in (banks | {chunk: after}).items() if last_needed[n] > chunk}
            now, is_kept = after[:, turns[-1]], kept_chunk == chunk
            found.states[kept[is_kept]] = after[kept_lane[is_kept], kept_slot[is_kept]]
            yield series, row, is_real & ~starts, is_earlier, *written

    def _rows(
        self, series: np.ndarray, row: np.ndarray, learns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's advice, levels and outcome."""
        rows, is_coming = self.rows, row == NONE
        tables = rows.advice, rows.levels, rows.outcomes
        advice, levels, outcomes = ((x if len(x) else padded(x, 0, 1))[row] for x in tables)
        advice[is_coming], levels[is_coming] = (x[series[is_coming]] for x in self.coming)
        return advice, levels, np.where(learns, outcomes, np.nan)

    def _read(
        self,
        series: np.ndarray,
        row: np.ndarray,
        counts: np.ndarray,
        was_issued: np.ndarray,
        *written: np.ndarray,
    ) -> None:
        (forecasts, weights, is_state_nan, are_weights_nan), found = written, self.found
        is_coming, is_asked = (
            counts & (row == NONE),
            counts & (row != NONE) & ~was_issued & self.forecasts,
        )
        for bad in row[is_state_nan & counts][:1]:
            raise ValueError(self._cause_of_nan(bad))
        if (are_weights_nan & (is_coming | is_asked)).any():
            raise ValueError(self._cause_of_nan(NONE))
        found.next_weights[series[is_coming]] = weights[is_coming]
        asked = row[is_asked]
        found.predictions[asked], found.weights[asked] = forecasts[is_asked], weights[is_asked]

    def _cause_of_nan(self, row: int) -> str:
        what = "'s weights are NaN" if row == NONE else f" reached NaN on {self.name_row(row)}"
        return (
            f"the learner{what}: a forecast or the outcome is outside the loss's domain, a "
            "number overflowed, or your own learner's weights are negative or do not sum to 1"
        )


@contextlib.contextmanager
def _threads(count: int) -> Iterator[tuple[ThreadPoolExecutor, threading.Event]]:
    """JAX's settings are local to a thread, so each takes those that running a program needs."""

    def take_settings() -> None:
        jax.enable_x64(True).__enter__()
        jax.default_device(device).__enter__()

    device = option("default_device")
    pool = ThreadPoolExecutor(count, initializer=take_settings)
    is_over = threading.Event()
    try:
        yield pool, is_over
    finally:
        is_over.set()
        pool.shutdown()
