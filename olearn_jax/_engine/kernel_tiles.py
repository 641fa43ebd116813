"""A sweep's tiles on the kernel: which runs share a group of lanes, and the calls that play them."""

import itertools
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
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch

# Work is counted in elements: the runs, times the rounds, times the size of a round's largest array.
# Below this, a second kernel that shares work among settings would not repay its compilation.
_WORK_TO_SHARE = 2**26
_WORK_IN_A_CALL, _BLOCKS_IN_A_CALL, _REPORT_BYTES = 2**27, 4096, 2**22
# An array this large fills vectors by itself. Lanes of it must then be full, and fit the cache.
_LARGE_ARRAY, _MOST_LANE_BYTES = 256, 2**19
_SHORT_ARRAY, _LARGEST_PACKED = 32, 1024


@dataclass(frozen=True, eq=False)
class _Swept:
    """A leaf with a value for each point of one axis, of the settings or of the sequences."""

    values: np.ndarray
    side: int
    axis: str


class KernelTiles:
    """Plays tiles of one job, from any thread.

    Raises:
        Unsupported: If the kernel lacks something that the job needs or, unless it `is_forced`, if
            XLA would do the job better.
    """

    def __init__(
        self,
        job: Job,
        stops: np.ndarray,
        movement: Movement | None,
        names: tuple[str, ...],
        dtype: np.dtype,
        is_forced: bool,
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
        if program.caveat and not is_forced:
            raise Unsupported(program.caveat)
        self.program, self.leaves = program, jax.tree.leaves(arguments)
        self.last_row = first[1].rounds - 1 if source.is_table else 0
        self.report_shapes = {name: slot.aval for name, slot in program.results.items()}
        self.has_moves = bool(set(names) - {"expert_regret"})

        self.work_of_a_run = int(stops[-1]) * program.largest
        self.shares, self.lanes = self._arrangement(dtype)
        tables = jax.tree.leaves(program.arguments[1]) if source.is_table else ()
        slots = jax.tree.leaves(program.arguments)
        self.layouts = [
            self._layout(*x, x[1] in tables) for x in zip(self.leaves, slots, strict=True)
        ]
        self.plan = program.plan(self.layouts, self.lanes)
        cpu.compile_in_advance()

    def _arrangement(self, dtype: np.dtype) -> tuple[bool, Lanes]:
        """Whether the runs of a group share a sequence, and so all that follows from it alone.

        The numbers of settings, seeds and rounds decide it only for large sweeps and large states.
        """
        (settings, sequences), largest = map(len, self.batches), self.program.largest
        width = self.program.target.lanes(dtype)
        fits = largest * width * dtype.itemsize <= _MOST_LANE_BYTES
        is_small = largest < _LARGE_ARRAY
        if not any(x.sizes for x in self.batches) or not (
            is_small or (fits and settings * sequences >= width)
        ):
            return False, Lanes(1, 1)
        is_long = settings * sequences * self.work_of_a_run >= _WORK_TO_SHARE
        if is_long and settings >= 2 * width:
            # Where arrays are short, what the runs share would otherwise be much of the work.
            return True, Lanes(width * (8 if largest <= _SHORT_ARRAY else 2), 2 * width)
        return not self.batches[1].sizes or (is_long and 2 * settings >= width), Lanes(width, width)

    def _layout(self, leaf: Any, slot: Any, is_table: bool) -> Layout:
        if (
            not isinstance(leaf, _Swept)
            or self.lanes.count == 1
            or (leaf.side == 1 and self.shares)
        ):
            return Layout.SHARED
        return Layout.APART if is_table or slot.bytes > _LARGEST_PACKED else Layout.LANES

    def choose_tile(self, workers: int) -> Tile:
        sizes = Tile(*map(len, self.batches))
        return for_kernel(sizes, self.lanes.width, self.shares, self.work_of_a_run, workers)

    def prepare(self, tile: Tile) -> None:
        plan = self.plan
        work_of_a_block = plan.block * self.lanes.count * self.program.largest
        self.report_bytes = sum(plan.row_bytes[slot] for slot in plan.results)
        most = min(_WORK_IN_A_CALL // work_of_a_block, _REPORT_BYTES // self.report_bytes)
        self.blocks = min(max(most, 1), _BLOCKS_IN_A_CALL)
        first, *rest = itertools.islice(self._slices(), 2)
        self.only_slice = None if rest else first

    def play(self, settings: np.ndarray, sequences: np.ndarray, device: Any) -> Report:
        # The runs, settings first, in rows that each fill whole groups by repeating their last.
        rows, lanes = len(sequences) if self.shares else 1, self.lanes.count
        length = len(settings) * len(sequences) // rows
        places = np.arange(-(-length // lanes) * lanes)
        runs = (length * np.arange(rows)[:, None] + np.minimum(places, length - 1)).reshape(
            -1, lanes
        )
        is_run = np.tile(places < length, rows).reshape(runs.shape)
        indices = settings[runs % len(settings)], sequences[runs // len(settings)]
        axes = [batch.position(x) for batch, x in zip(self.batches, indices, strict=True)]
        memory = [_laid_out(x, y, axes) for x, y in zip(self.leaves, self.layouts, strict=True)]

        # Short games go many groups to a call. A long one goes a slice of rounds at a time.
        together, stops = 1, min(len(self.stops), self.blocks)
        if self.only_slice:
            most = (
                _WORK_IN_A_CALL // (lanes * self.work_of_a_run),
                _REPORT_BYTES // (stops * self.report_bytes),
            )
            together = max(min(*most, len(runs)), 1)
        addresses, names = [x for _, x in memory], sorted(self.report_shapes)
        launch = Launch(self.plan, is_run.sum(1), addresses, [stops] * len(names), together)
        shape, kept = (rows * length, len(self.stops)), launch.results()
        report = [np.empty(shape + x.shape[2:-1], x.dtype) for x in kept]
        for first in range(0, len(runs), together):
            groups = slice(first, first + together)
            place, lane = np.nonzero(is_run[groups])
            done = slice(runs[first, 0], runs[first, 0] + len(lane))
            for calls, reported in [self.only_slice] if self.only_slice else self._slices():
                launch.play(calls, groups)
                for whole, part in zip(report, kept, strict=True) if reported else ():
                    found = part[place, : len(reported), ..., lane if part.shape[-1] > 1 else 0]
                    whole[done, reported.start : reported.stop] = found
        return {
            name: x.reshape(len(sequences), len(settings), *x.shape[1:]).swapaxes(0, 1)
            for name, x in zip(names, report, strict=True)
        }

    def _slices(self) -> Iterator[tuple[np.ndarray, range]]:
        """The calls of one group, and the stops that they report.

        A block ends at a multiple of its length, or at a stop.
        """
        plan, stops, blocks, done, reported = self.plan, self.stops, self.blocks, 0, range(0)
        opening = plan.opening("remember", "start", "clear")
        while (first_stop := reported.stop) < len(stops):
            first = (done // plan.block + 1) * plan.block
            multiples = np.arange(first, min(first + blocks * plan.block, stops[-1]), plan.block)
            ends = np.union1d(multiples, stops[first_stop : first_stop + blocks])[:blocks]
            firsts, rows = np.append(done, ends[:-1]), np.searchsorted(stops, ends)
            counts, is_stop = ends - firsts, stops[rows] == ends
            coming = plan.calls("draw", ends, 1, np.minimum(ends, self.last_row))
            steps = [
                (plan.calls("draw", firsts, counts, firsts), counts > 0),
                (plan.calls("play", firsts, counts), counts > 0),
                (plan.calls("total", firsts), counts > 0),
                (coming, is_stop & self.has_moves),
                (plan.calls("report", write=rows - first_stop), is_stop),
            ]
            calls, wanted = (np.stack(x, 1) for x in zip(*steps, strict=True))
            reported = range(first_stop, first_stop + is_stop.sum())
            yield np.concatenate([opening, calls[wanted]]), reported
            opening, done = opening[:0], int(ends[-1])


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
