"""A sweep's tiles on the kernel: which runs share a group of lanes, and the calls that play them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from olearn_jax._core.bound import Movement
from olearn_jax._core.module import fill_grids
from olearn_jax._engine import stages
from olearn_jax._engine.axes import Batch, Job
from olearn_jax._engine.layouts import Tile, for_kernel
from olearn_jax._engine.workers import Report
from olearn_jax._kernel import cpu
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.memory import Layout
from olearn_jax._kernel.program import Launch

# Work is counted in elements: the runs, times the rounds, times the size of a round's largest array.
# Below this, a second kernel that shares work among settings would not repay its compilation.
_WORK_TO_SHARE = 2**26
_WORK_IN_A_CALL = 2**25
_BLOCKS_IN_A_CALL = 4096
# An array this large fills vectors by itself. Lanes of it must then be full, and fit the cache.
_LARGE_ARRAY, _MOST_LANE_BYTES = 256, 2**19
_LARGEST_PACKED = 1024


@dataclass(frozen=True, eq=False)
class _Swept:
    """A leaf with a value for each point of one axis, of the settings or of the sequences."""

    values: np.ndarray
    side: int
    axis: str


class KernelTiles:
    """Plays tiles of one job, from any thread.

    Raises:
        Unsupported: If the kernel lacks something that the job needs.
    """

    def __init__(
        self,
        job: Job,
        stops: np.ndarray,
        movement: Movement | None,
        names: tuple[str, ...],
        dtype: np.dtype,
    ) -> None:
        self.batches, self.stops = (job.settings, job.sequences), stops
        learner, adversary = (_marked(x, side, dtype) for side, x in enumerate(self.batches))
        seed = _Swept(job.seeds, 1, "seed") if "seed" in job.sequences.sizes else job.seeds[0]
        arguments = jax.tree.map(
            lambda x: x if isinstance(x, _Swept) else stages.on_host(x, dtype),
            (learner, adversary, seed, movement),
        )
        one = jax.tree.map(lambda x: _first(x, dtype), (learner, adversary, seed, movement))
        first = jax.tree.map(lambda x: x.values[0] if isinstance(x, _Swept) else x, arguments[:2])
        source = stages.Source.of(*first, dtype)
        shapes = one[0], source.shapes(one[1]), *one[2:]
        program = stages.program_or_lack(stages.sweep_program, *shapes, source=source, names=names)
        if isinstance(program, str):
            raise Unsupported(program)
        self.program, self.leaves = program, jax.tree.leaves(arguments)
        self.last_row = first[1].rounds - 1 if source.is_table else 0
        self.report_shapes = {name: slot.aval for name, slot in program.results.items()}
        self.has_moves = bool(set(names) - {"expert_regret"})

        settings, sequences = map(len, self.batches)
        self.work_of_a_run = int(stops[-1]) * program.largest
        self.lanes = self._lanes(dtype)
        is_long = settings * sequences * self.work_of_a_run >= _WORK_TO_SHARE
        self.shares = not job.sequences.sizes or (is_long and 2 * settings >= self.lanes)
        tables = jax.tree.leaves(program.arguments[1]) if source.is_table else ()
        slots = jax.tree.leaves(program.arguments)
        self.layouts = [
            self._layout(*x, x[1] in tables) for x in zip(self.leaves, slots, strict=True)
        ]

    def _lanes(self, dtype: np.dtype) -> int:
        lanes, largest = cpu.host().lanes(dtype), self.program.largest
        if not any(batch.sizes for batch in self.batches):
            return 1
        is_full = math.prod(map(len, self.batches)) >= lanes
        fits = largest * lanes * dtype.itemsize <= _MOST_LANE_BYTES
        return lanes if largest < _LARGE_ARRAY or (is_full and fits) else 1

    def _layout(self, leaf: Any, slot: Any, is_table: bool) -> Layout:
        if not isinstance(leaf, _Swept) or self.lanes == 1 or (leaf.side == 1 and self.shares):
            return Layout.SHARED
        return Layout.APART if is_table or slot.bytes > _LARGEST_PACKED else Layout.LANES

    def choose_tile(self, workers: int) -> Tile:
        sizes = Tile(*map(len, self.batches))
        return for_kernel(sizes, self.lanes, self.shares, self.work_of_a_run, workers)

    def prepare(self, tile: Tile) -> None:
        self.plan = self.program.plan(self.layouts, self.lanes)
        slices = self._slices()
        calls = next(slices)
        self.all_calls = calls if next(slices, None) is None else None

    def play(self, settings: np.ndarray, sequences: np.ndarray, device: Any) -> Report:
        # Each row of runs is padded to whole groups, by repeating its last run.
        rows = len(sequences) if self.shares else 1
        length = len(settings) * len(sequences) // rows
        padded = np.minimum(np.arange(-(-length // self.lanes) * self.lanes), length - 1)
        runs = (length * np.arange(rows)[:, None] + padded).reshape(-1, self.lanes)
        indices = settings[runs % len(settings)], sequences[runs // len(settings)]
        places = [batch.position(x) for batch, x in zip(self.batches, indices, strict=True)]

        memory = [_laid_out(x, y, places) for x, y in zip(self.leaves, self.layouts, strict=True)]
        counts = [len(self.stops)] * len(self.report_shapes)
        launch = Launch(self.plan, len(runs), [addresses for _, addresses in memory], counts)
        # Short games go many groups to a call. A long one goes a slice of rounds at a time.
        is_long = self.all_calls is None
        together = 1 if is_long else max(1, _WORK_IN_A_CALL // (self.lanes * self.work_of_a_run))
        for first in range(0, len(runs), together):
            for calls in self._slices() if is_long else [self.all_calls]:
                launch.play(calls, slice(first, first + together))

        order = np.arange(runs.size).reshape(rows, -1)[:, :length].reshape(-1, len(settings)).T
        group, lane = np.divmod(order, self.lanes)
        found = [x[group, ..., lane if x.shape[-1] > 1 else 0 * lane] for x in launch.results()]
        return dict(zip(sorted(self.report_shapes), found, strict=True))

    def _slices(self) -> Iterator[np.ndarray]:
        """The calls of one group. A block ends at a multiple of its length, or at a stop."""
        plan, stops, done, reported = self.plan, self.stops, 0, 0
        each = plan.block * self.lanes * self.program.largest
        blocks = min(max(_WORK_IN_A_CALL // each, 1), _BLOCKS_IN_A_CALL)
        opening = plan.opening("remember", "start", "clear")
        while reported < len(stops):
            first = (done // plan.block + 1) * plan.block
            multiples = np.arange(first, min(first + blocks * plan.block, stops[-1]), plan.block)
            ends = np.union1d(multiples, stops[reported : reported + blocks])[:blocks]
            firsts, rows = np.append(done, ends[:-1]), np.searchsorted(stops, ends)
            counts, is_stop = ends - firsts, stops[rows] == ends
            coming = plan.calls("draw", ends, 1, np.minimum(ends, self.last_row))
            steps = [
                (plan.calls("draw", firsts, counts, firsts), counts > 0),
                (plan.calls("play", firsts, counts), counts > 0),
                (plan.calls("total", firsts), counts > 0),
                (coming, is_stop & self.has_moves),
                (plan.calls("report", write=rows), is_stop),
            ]
            calls, wanted = (np.stack(x, 1) for x in zip(*steps, strict=True))
            yield np.concatenate([opening, calls[wanted]])
            opening, done, reported = opening[:0], int(ends[-1]), reported + is_stop.sum()


def _marked(batch: Batch, side: int, dtype: np.dtype) -> Any:
    def swept(path: Any, grid: Any) -> _Swept:
        return _Swept(stages.on_host(grid.values, dtype), side, batch.axis_of[path])

    return fill_grids(batch.template, swept, check=False)


def _first(leaf: Any, dtype: np.dtype) -> jax.ShapeDtypeStruct:
    is_swept = isinstance(leaf, _Swept)
    return stages.shape_of(leaf.values if is_swept else leaf, dtype, without_rows=is_swept)


def _laid_out(leaf: Any, layout: Layout, places: list[dict]) -> tuple[np.ndarray, Any]:
    """Memory that must stay alive, and each group's address in it."""
    if not isinstance(leaf, _Swept):
        return leaf, leaf.ctypes.data
    values, indices = leaf.values, places[leaf.side][leaf.axis]
    if layout == Layout.LANES:
        packed = np.ascontiguousarray(np.moveaxis(values[indices], 1, -1))
    else:
        packed = values.ctypes.data + values[0].nbytes * indices.astype(np.int64)
        if layout == Layout.SHARED:
            return values, packed[:, 0]
    return packed, packed.ctypes.data + packed[0].nbytes * np.arange(len(packed))
