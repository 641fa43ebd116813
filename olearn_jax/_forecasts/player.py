"""Playing a schedule: the series in groups of lanes, and each group's steps in chunks."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._core import machine
from olearn_jax._core.tracing import one_call, option, trace
from olearn_jax._engine import devices
from olearn_jax._engine.saving import from_named_leaves, migrated, named_leaves
from olearn_jax._forecasts import steps
from olearn_jax._forecasts.rows import NONE, Rows
from olearn_jax._forecasts.saved_run import EARLIER
from olearn_jax._forecasts.schedule import Schedule
from olearn_jax._forecasts.steps import Packing, Row, Rule

_MOST_STEPS, _MOST_LANES = 1024, 128
_BANK_BYTES = 2**21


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


class _Uses(NamedTuple):
    """Things that each need one state, sorted by the chunk that makes it."""

    which: np.ndarray
    slots: np.ndarray
    lanes: np.ndarray
    starts: np.ndarray

    def of_chunk(self, chunk: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        part = slice(self.starts[chunk], self.starts[chunk + 1])
        return self.which[part], self.slots[part], self.lanes[part]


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
            self._group()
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

    def _group(self) -> None:
        """These sizes are part of the programs, so they depend little on the data."""
        last = self.schedule.last
        count, fitting = len(last), max(_BANK_BYTES // self.states[0].nbytes, 1)
        self.width = min(1 << (count - 1).bit_length(), _MOST_LANES, fitting)
        self.size = min(fitting // self.width, _MOST_STEPS)
        order = np.argsort(-last, kind="stable")
        self.groups = np.pad(order, (0, -count % self.width), "edge").reshape(-1, self.width)
        self.group_of, self.lane_of = np.divmod(order.argsort(), self.width)
        chunks = np.maximum(-(-last[self.groups[:, 0]] // self.size), 1)
        self.first_chunks = np.append(0, chunks.cumsum())

    def _play(self, coming: Row, forecasts: bool) -> Played:
        rows, schedule, everyone = self.rows, self.schedule, np.arange(len(self.schedule.last))
        was_late = self._was_late()
        if was_late.any():
            self._rules_of(0).require_late_outcomes()
        asked = np.flatnonzero((schedule.sources != NONE) & forecasts).astype(np.int32)
        held, carried, kept_series, kept_states = self._to_keep()
        learnt = schedule.learnt
        self._learning = self._uses(learnt, rows.series[learnt], schedule.steps + 1)
        self._asking = self._uses(asked, rows.series[asked], schedule.sources[asked])
        self._keeping = self._uses(np.arange(len(kept_series)), kept_series, kept_states)
        self._compile(coming)

        action, weights = self._shapes
        self._coming = coming
        self._found = found = Played(
            np.full((len(rows.series) * forecasts, *action.shape[1:]), np.nan),
            np.zeros((len(rows.series), *weights.shape[1:])),
            np.empty((len(everyone), *weights.shape[1:])),
            was_late,
            np.empty((len(kept_series) + len(carried), self.states.shape[1])),
            held,
            self.packing,
        )
        found.states[len(kept_series) :] = self.states[carried]
        with _threads(machine.cores()) as pool:
            if len(self.groups) == 1:
                self._play_group(0, pool)
            else:
                list(pool.map(self._play_group, range(len(self.groups))))
        return found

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

    def _place(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In which of its group's chunks each state is made, and its slot in that bank."""
        chunks = np.maximum(states - 1, 0) // self.size
        return chunks, states - chunks * self.size

    def _uses(self, which: np.ndarray, series: np.ndarray, states: np.ndarray) -> _Uses:
        chunks, slots = self._place(states)
        chunks += self.first_chunks[self.group_of[series]]
        order = np.argsort(chunks, kind="stable")
        starts = np.searchsorted(chunks[order], np.arange(self.first_chunks[-1] + 1))
        slots, lanes = (x.astype(np.int16) for x in (slots[order], self.lane_of[series[order]]))
        return _Uses(which[order].astype(np.int32), slots, lanes, starts)

    def _rules_of(self, series: np.ndarray | int) -> Rule:
        """What all series share is passed once."""
        return jax.tree.map(lambda x: x[series], self.rules) if self.is_stacked else self.rules

    def _compile(self, like: Row) -> None:
        """Trace here, where JAX's settings are the caller's."""

        def blank(*shape: int) -> Row:
            return Row(*(np.zeros((*shape, *x.shape[1:])) for x in like))

        shape, length = (self.size, self.width), self.states.shape[1]
        bank, pairs = np.zeros((self.size + 1, self.width, length)), self.size * self.width
        given = np.int64(0), bank, np.zeros(shape, int), blank(*shape), np.zeros(shape)
        learning = self._rules_of(self.groups[0]), *given
        asking = self._rules_of(np.zeros(pairs, int)), bank[1:].reshape(pairs, -1), blank(pairs)
        static: dict = {"packing": self.packing, "axis": 0 if self.is_stacked else None}
        learn = trace(steps.learn_chunk, *learning, **static)
        forecast = trace(steps.forecast, *asking, **static)
        self._learn_chunk, self._forecast_pairs = learn.compiled(), forecast.compiled()
        self._shapes = forecast.shapes
        # A program compiles at its first call. Side by side saves a second, but costs 70 MB.
        calls = (self._learn_chunk, learning), (self._forecast_pairs, asking)
        with _threads(2 if len(self.groups) == 1 else 1) as pool:
            list(pool.map(lambda call: call[0](*call[1]), calls))

    def _play_group(self, group: int, reader: ThreadPoolExecutor | None = None) -> None:
        """A `reader` makes one chunk's forecasts while this thread learns the next."""
        chunks = range(*self.first_chunks[group : group + 2])
        series = self.groups[group]
        rules, state = self._rules_of(series), self.states[self.firsts[series]]
        sources = [self.schedule.sources[self._learning.of_chunk(x)[0]] for x in chunks]
        needed = [self._place(x[x != NONE])[0].min(initial=len(chunks)) for x in sources]
        oldest = np.minimum.accumulate([*needed, len(chunks)][::-1])[::-1]
        banks: dict[int, np.ndarray] = {}
        reading = None
        for number, chunk in enumerate(chunks):
            bank = banks[number] = self._learn(rules, state, chunk, number, banks)
            banks = {n: x for n, x in banks.items() if n >= oldest[number + 1]}
            state = bank[self._learning.of_chunk(chunk)[1].max(initial=0)]
            if reading is not None:
                reading.result()
            if reader is None or chunk == chunks[-1]:
                self._read(chunk, bank)
            else:
                reading = reader.submit(self._read, chunk, bank)
        own = self.lane_of[series] == np.arange(self.width)  # The last group ends in repeats.
        coming = self._coming.take(series)
        self._found.next_weights[series[own]] = self._forecast(series, state, coming)[1][own]

    def _read(self, chunk: int, bank: np.ndarray) -> None:
        rows, found, (asked, *at) = self.rows, self._found, self._asking.of_chunk(chunk)
        given = rows.series[asked], bank[*at], Row(rows.advice[asked], rows.awake(asked))
        found.predictions[asked], found.weights[asked] = self._forecast(*given)
        kept, *at = self._keeping.of_chunk(chunk)
        found.states[kept] = bank[*at]

    def _learn(
        self, rules: Rule, state: np.ndarray, chunk: int, number: int, banks: dict
    ) -> np.ndarray:
        """The bank of one chunk. A state from before it is put in the slot that the step fills."""
        rows, schedule, shape = self.rows, self.schedule, (self.size, self.width)
        learnt, slots, lanes = self._learning.of_chunk(chunk)
        bank = np.zeros((self.size + 1, *state.shape))
        bank[0], held, sources = state, schedule.held[learnt], schedule.sources[learnt]
        is_before = sources < number * self.size
        homes, places = self._place(sources)
        for home in np.unique(homes[is_before & (held == NONE)]):
            at = is_before & (held == NONE) & (homes == home)
            bank[slots[at], lanes[at]] = banks[home][places[at], lanes[at]]
        bank[slots[held != NONE], lanes[held != NONE]] = self.states[held[held != NONE]]

        def laid_out(values: np.ndarray, blank: float) -> np.ndarray:
            whole = np.full((*shape, *values.shape[1:]), blank, values.dtype)
            whole[slots - 1, lanes] = values
            return whole

        found = self._learn_chunk(
            rules,
            np.int64(slots.max(initial=0)),
            bank,
            laid_out(np.where(is_before, slots, sources - number * self.size).astype(int), 0),
            Row(laid_out(rows.advice[learnt], 0), laid_out(rows.awake(learnt), 1)),
            laid_out(rows.outcomes[learnt], np.nan),
        )
        bank = np.asarray(found)
        if np.isnan(bank[slots.max(initial=0)]).any():
            row = learnt[np.isnan(bank[slots, lanes]).any(1).argmax()] if len(learnt) else NONE
            raise ValueError(self._cause_of_nan(row))
        return bank

    def _forecast(self, series: np.ndarray, states: np.ndarray, rows: Row) -> list[np.ndarray]:
        size, count = self.size * self.width, len(series)
        found = [np.empty((count, *x.shape[1:])) for x in self._shapes]
        for first in range(0, count, size):
            at = np.minimum(first + np.arange(size), count - 1)
            given = self._rules_of(series[at]), states[at], rows.take(at)
            for whole, part in zip(found, self._forecast_pairs(*given), strict=True):
                whole[first : first + size] = np.asarray(part)[: count - first]
        if np.isnan(found[1]).any():
            raise ValueError(self._cause_of_nan(NONE))
        return found

    def _cause_of_nan(self, row: int) -> str:
        what = "'s weights are NaN" if row == NONE else f" reached NaN on {self.name_row(row)}"
        return (
            f"the learner{what}: a forecast or the outcome is outside the loss's domain, a "
            "number overflowed, or your own learner's weights are negative or do not sum to 1"
        )


@contextlib.contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """JAX's settings are local to a thread, so each takes those that running a program needs."""

    def take_settings() -> None:
        jax.enable_x64(True).__enter__()
        jax.default_device(device).__enter__()

    device = option("default_device")
    pool = ThreadPoolExecutor(count, initializer=take_settings)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
