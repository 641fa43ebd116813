"""A sweep's tiles on the kernel: the runs in each group of lanes, and the rounds in each call."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from olearn_jax._core.module import fill_grids
from olearn_jax._engine import kernel_stages
from olearn_jax._engine.records import of_rounds
from olearn_jax._kernel import cpu
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.lowering import to_memory
from olearn_jax._kernel.memory import Layout
from olearn_jax._kernel.program import Launch
from olearn_jax._sweep import tile_sizes
from olearn_jax._sweep.arguments import Request
from olearn_jax._sweep.axes import Batch, Job
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.workers import Report

# A call lasts well under a second, and its list of blocks and its reports take little memory.
_WORK_IN_A_CALL, _BLOCKS_IN_A_CALL, _REPORT_BYTES = 2**27, 4096, 2**22
# A swept value of more bytes than this is read where it lies.
_LARGEST_PACKED = 1024


@dataclass(frozen=True, eq=False)
class _Swept:
    """A leaf with a value for each point of an axis."""

    values: np.ndarray
    axis: str


class KernelTiles:
    """Plays tiles of one job, from any thread.

    Raises:
        Unsupported: If the kernel lacks something that the job needs or, unless it `is_forced`, if
            XLA would do the job better.
    """

    def __init__(self, job: Job, request: Request, is_forced: bool) -> None:
        report_rounds, movement, names, dtype = request
        self.job, self.report_rounds, self.has_moves = job, report_rounds, bool(of_rounds(names))
        self.size = Tile(len(job.settings), len(job.sequences))
        seed = _Swept(job.seeds, "seed") if "seed" in job.sequences.sizes else job.seeds[0]
        given = _marked(job.settings), _marked(job.sequences), seed, movement
        first = jax.tree.map(lambda x: x.values[0] if isinstance(x, _Swept) else x, given)
        self.source = kernel_stages.Source.of(first[0], first[1], dtype)
        program = kernel_stages.program_or_lack(
            kernel_stages.sweep_program, first, self.source, names=names
        )
        if isinstance(program, str):
            raise Unsupported(program)
        if not is_forced and kernel_stages.is_slower_than_xla(program):
            raise Unsupported("the speed of XLA")
        self.report_shapes = {name: slot.aval for name, slot in program.results.items()}
        self.last_row = first[1].rounds - 1 if self.source.is_table else 0
        self.round_size = kernel_stages.round_size(program)

        width = program.target.lanes(dtype)
        axes = bool(job.settings.sizes), bool(job.sequences.sizes)
        work = self.round_size, int(report_rounds[-1])
        self.shares, self.lanes = tile_sizes.lanes_for(
            self.size, axes, *work, width, dtype.itemsize
        )
        slots = jax.tree.leaves(program.arguments)
        tables = jax.tree.leaves(program.arguments[1]) if self.source.is_table else ()
        pairs = list(zip(jax.tree.leaves(given), slots, strict=True))
        self.leaves = [_on_host(leaf, slot.aval) for leaf, slot in pairs]
        self.layouts = [self._layout(x, y in tables or y.bytes > _LARGEST_PACKED) for x, y in pairs]
        if self.lanes.width > width:
            carried = program.varying_bytes("play", self.layouts)
            self.lanes = tile_sizes.within_cache(self.lanes, carried)
        self.plan = program.plan(self.layouts, self.lanes)
        cpu.compile_in_advance()

    def _layout(self, leaf: Any, is_large: bool) -> Layout:
        if not isinstance(leaf, _Swept) or self.lanes.total == 1:
            return Layout.SHARED
        if self.shares and leaf.axis in self.job.sequences.sizes:
            return Layout.SHARED
        return Layout.APART if is_large else Layout.LANES

    def choose_tile(self, workers: int) -> Tile:
        work = self.round_size * int(self.report_rounds[-1])
        return tile_sizes.for_kernel(self.size, self.lanes.width, self.shares, work, workers)

    def prepare(self, tile: Tile) -> None:
        """Short games go many groups to a call. A long one goes a slice of rounds at a time."""
        plan, work_of_a_round = self.plan, self.lanes.total * self.round_size
        rounds = _WORK_IN_A_CALL // work_of_a_round
        reports = _REPORT_BYTES // sum(plan.row_bytes[slot] for slot in plan.results)
        self.blocks = max(1, min(rounds // plan.block, reports, _BLOCKS_IN_A_CALL))
        first, *rest = itertools.islice(self._slices(), 2)
        self.short_game = None if rest else [first]
        together = min(rounds // int(self.report_rounds[-1]), reports // len(self.report_rounds))
        self.together = 1 if rest else max(together, 1)

    def play(self, settings: np.ndarray, sequences: np.ndarray, device: Any) -> Report:
        count = len(settings) * len(sequences)
        runs, is_run = _groups(count, len(settings) if self.shares else count, self.lanes.total)
        places = self.job.settings.position(settings[runs % len(settings)])
        places |= self.job.sequences.position(sequences[runs // len(settings)])
        memory = [_laid_out(*x, places) for x in zip(self.leaves, self.layouts, strict=True)]
        rows = [min(len(self.report_rounds), self.blocks)] * len(self.report_shapes)
        together = min(self.together, len(runs))
        launch = Launch(self.plan, is_run.sum(1), [x for _, x in memory], rows, together)

        kept = launch.results()
        report = [np.empty((count, len(self.report_rounds), *x.shape[2:-1]), x.dtype) for x in kept]
        for first in range(0, len(runs), together):
            groups = slice(first, first + together)
            place, lane = np.nonzero(is_run[groups])
            played = slice(runs[first, 0], runs[first, 0] + len(lane))
            for calls, reported in self.short_game or self._slices():
                launch.play(calls, groups)
                for whole, part in zip(report, kept, strict=True) if reported else ():
                    found = part[place, : len(reported), ..., lane if part.shape[-1] > 1 else 0]
                    whole[played, reported.start : reported.stop] = found
        return {
            name: x.reshape(len(sequences), len(settings), *x.shape[1:]).swapaxes(0, 1)
            for name, x in zip(sorted(self.report_shapes), report, strict=True)
        }

    def _slices(self) -> Iterator[tuple[np.ndarray, range]]:
        """The calls of one group, and the reports that they make.

        A block ends at a multiple of its length, or at a report.
        """
        plan, report_rounds, blocks, done, reported = (
            self.plan,
            self.report_rounds,
            self.blocks,
            0,
            range(0),
        )
        opening = plan.opening("remember", "start", "clear")
        while (first_report := reported.stop) < len(report_rounds):
            first = (done // plan.block + 1) * plan.block
            multiples = np.arange(
                first, min(first + blocks * plan.block, report_rounds[-1]), plan.block
            )
            ends = np.union1d(multiples, report_rounds[first_report : first_report + blocks])[
                :blocks
            ]
            firsts, rows = np.append(done, ends[:-1]), np.searchsorted(report_rounds, ends)
            counts, is_reported = ends - firsts, report_rounds[rows] == ends
            coming = plan.calls("draw", ends, 1, np.minimum(ends, self.last_row))
            steps = [
                (plan.calls("draw", firsts, counts, firsts), counts > 0),
                (plan.calls("play", firsts, counts), counts > 0),
                (plan.calls("total", firsts), counts > 0),
                (coming, is_reported & self.has_moves),
                (plan.calls("report", write=rows - first_report), is_reported),
            ]
            calls, wanted = (np.stack(x, 1) for x in zip(*steps, strict=True))
            reported = range(first_report, first_report + is_reported.sum())
            yield np.concatenate([opening, calls[wanted]]), reported
            opening, done = opening[:0], int(ends[-1])


def _marked(batch: Batch) -> Any:
    return fill_grids(
        batch.template, lambda at, x: _Swept(x.values, batch.axis_of[at]), check=False
    )


def _on_host(leaf: Any, aval: Any) -> Any:
    if isinstance(leaf, _Swept):
        return _Swept(to_memory(leaf.values, aval), leaf.axis)
    return to_memory(leaf, aval)


def _groups(count: int, together: int, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """The run in each lane of each group, and whether it is no mere repeat that fills the group.

    Each `together` runs in a row have groups of their own.
    """
    places = np.arange(-(-together // lanes) * lanes)
    runs = np.arange(0, count, together)[:, None] + np.minimum(places, together - 1)
    return runs.reshape(-1, lanes), np.tile(places < together, len(runs)).reshape(-1, lanes)


def _laid_out(leaf: Any, layout: Layout, places: dict[str, Any]) -> tuple[np.ndarray, Any]:
    """Memory that must stay alive, and each group's address in it."""
    if not isinstance(leaf, _Swept):
        return leaf, leaf.ctypes.data
    values, indices = leaf.values, places[leaf.axis]
    if layout == Layout.LANES:
        packed = np.ascontiguousarray(np.moveaxis(values[indices], 1, -1))
    else:
        packed = values.ctypes.data + values[0].nbytes * indices.astype(np.int64, order="C")
        if layout == Layout.SHARED:
            return values, packed[:, 0]
    return packed, packed.ctypes.data + packed[0].nbytes * np.arange(len(packed))
