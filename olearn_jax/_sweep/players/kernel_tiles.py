"""A sweep's tiles on the CPU's kernel: the runs in each group of lanes, and the calls for each."""

import functools
from typing import Any

import jax
import numpy as np

from olearn_jax._core import machine
from olearn_jax._core.score import Block
from olearn_jax._engine.kernel_stages import fits_in_memory
from olearn_jax._kernel import cpu
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import LONGEST_BLOCK, Launch, Plan, Slot
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Job
from olearn_jax._sweep.players import tile_sizes
from olearn_jax._sweep.players.arrangements import Arrangement, Demands, arranged
from olearn_jax._sweep.players.kernel_job import SEQUENCES, KernelJob, Swept
from olearn_jax._sweep.players.runs import Runs, packed, unpacked
from olearn_jax._sweep.players.slices import Pace, Slices, Standing, next_blocks
from olearn_jax._sweep.players.tile_sizes import Tile

# The first slice is short for any learner. A slice's list of blocks and its reports stay small.
_WORK_IN_FIRST_SLICE, _BLOCKS_IN_A_SLICE, _REPORT_BYTES = 2**23, 4096, 2**22
# A swept value of more bytes than this is read where it lies.
_LARGEST_PACKED = 1024


class KernelTiles(KernelJob):
    """Plays tiles of one job, from any thread."""

    def __init__(self, job: Job, request: Request, is_forced: bool) -> None:
        super().__init__(job, request, cpu.host(), is_forced)
        self.plan = plan = self._planned()
        at_once = min(machine.cores(), len(job.settings) * len(job.sequences))
        if not is_forced and not fits_in_memory(plan, at_once):
            raise Unsupported("the memory for a round's arrays")

        self.pace = Pace(_WORK_IN_FIRST_SLICE // (self.lanes.total * self.round_size))
        reports = _REPORT_BYTES // sum(plan.row_bytes[slot] for slot in plan.results)
        self.most_blocks = max(1, min(reports, _BLOCKS_IN_A_SLICE))
        self.most_groups = max(1, reports // len(self.report_rounds))

    def compile_rounds(self) -> None:
        self._planned()

    def _planned(self) -> Plan:
        self.shares, self.lanes = self._arrangement
        self.layouts = self._layouts(self._arrangement)
        runs = len(self.job.settings) * len(self.job.sequences)
        turns = dict.fromkeys(self.program.stages, runs) | {
            "play": runs * self.rounds,
            "total": runs * self.rounds * 2 / LONGEST_BLOCK,  # It is twice the work of a round.
            "report": runs * len(self.report_rounds),
        }
        plan = self.program.plan(self.layouts, self.lanes, **turns)
        cpu.compile_in_advance()
        return plan

    @functools.cached_property
    def _arrangement(self) -> Arrangement:
        def carried_bytes(shares: bool) -> int:
            return program.varying_bytes(self._layouts(Arrangement(shares, Lanes(2, 2))))

        def cycles(choice: Arrangement, runs: int) -> float:
            return program.cycles(self._layouts(choice), choice.lanes, runs)

        program, sides = self.program, (self.job.settings, self.job.sequences)
        demands = Demands(
            job=Tile(len(sides[0]), len(sides[1])),
            has_axes=(bool(sides[0].sizes), bool(sides[1].sizes)),
            rounds=self.rounds,
            size=self.round_size,
            itemsize=self.dtype.itemsize,
            width=cpu.host().lanes(self.dtype),
            carried_bytes=carried_bytes,
            cycles=cycles,
        )
        return arranged(demands, machine.cores())

    def _layouts(self, arrangement: Arrangement) -> list[Layout]:
        def layout(leaf: object, slot: Slot) -> Layout:
            if not isinstance(leaf, Swept) or lanes.total == 1:
                return Layout.SHARED
            if shares and leaf.axis in (SEQUENCES, *self.job.sequences.sizes):
                return Layout.SHARED
            is_large = slot in self.tables or slot.bytes > _LARGEST_PACKED
            return Layout.APART if is_large or lanes.width == 1 else Layout.LANES

        shares, lanes = arrangement
        return list(map(layout, self.leaves, self.slots))

    def choose_tile(self, size: Tile, workers: int) -> Tile:
        work = self.round_size * self.rounds
        return tile_sizes.for_kernel(size, self.lanes, self.shares, work, workers)

    def prepare(self, tile: Tile) -> None:
        self.opening = self.plan.opening("remember", "start", "clear")
        calls, standing = self._calls(Standing(0, 0), self.most_blocks)
        is_short = standing.done == self.rounds
        self.whole_game = np.concatenate([self.opening, calls]) if is_short else None

    def play(self, runs: Runs, tile: Tile, device: Any) -> Slices:
        """Short games go many groups to a call. A long one goes a slice of rounds at a time."""
        count, settings = runs.done.size, len(runs.settings)
        lanes, is_run = _groups(count, settings if self.shares else count, self.lanes.total)
        columns, rows = np.divmod(lanes, settings)
        points = self.points(runs.settings[rows], runs.sequences[columns])
        memory = [_laid_out(*x, points) for x in zip(self.leaves, self.layouts, strict=True)]
        report_rows = [min(len(self.report_rounds), self.most_blocks)] * len(self.reports)
        together = min(self.most_groups, len(lanes))
        launch = Launch(self.plan, is_run.sum(1), [x for _, x in memory], report_rows, together)
        results = dict(zip(sorted(self.reports), launch.results(), strict=True))

        def play_slice(calls: np.ndarray, groups: slice, start: Standing, end: Standing) -> None:
            group, lane = np.nonzero(is_run[groups])
            with self.pace.timing((end.done - start.done) * len(lanes[groups])):
                launch.play(calls, groups)
            at = rows[groups][group, lane], columns[groups][group, lane]
            runs.done[at], places = end.done, (groups.start + group) % together
            for name, kept in results.items() if end.reported > start.reported else ():
                made = kept[places, : end.reported - start.reported, ..., lane % kept.shape[-1]]
                runs.report[name][(*at, slice(start.reported, end.reported))] = made

        def fetch_carry(group: int) -> None:
            used = np.flatnonzero(is_run[group])
            slots = map(launch.carried, self.carried)
            carry = packed([np.moveaxis(x, -1, 0)[used % x.shape[-1]] for x in slots])
            if runs.carry is None:
                runs.carry = np.zeros((*runs.done.shape, carry.shape[1]), np.uint8)
            runs.carry[rows[group, used], columns[group, used]] = carry

        first, start = 0, Standing.after(runs.done[0, 0], self.report_rounds)
        while first < len(lanes):
            fitting = min(self.pace.rounds // self.rounds, together)
            groups = slice(first, first := first + 1)
            if fitting and self.whole_game is not None and not start.done:
                groups = slice(groups.start, first := groups.start + fitting)
                end = Standing(self.rounds, len(self.report_rounds))
                play_slice(self.whole_game, groups, start, end)
                yield lambda: None
                continue
            launch.play(self.opening, groups)
            if runs.carry is not None and start.done:
                self._restore(launch, runs.carry[rows[groups.start], columns[groups.start]])
            now = start
            while now.done < self.rounds:
                blocks = max(1, min(self.pace.rounds // self.plan.block, self.most_blocks))
                calls, end = self._calls(now, blocks)
                play_slice(calls, groups, now, now := end)
                yield functools.partial(fetch_carry, groups.start)

    def _restore(self, launch: Launch, saved: np.ndarray) -> None:
        """A slot that the lanes share has room for the first lane's array only."""
        leaves = unpacked(saved, self.carried)
        carry, block = jax.tree.unflatten(jax.tree.structure(self.carry_shapes), leaves)
        # The lanes share the count, but other engines and processors end blocks at other rounds.
        if block.count is not None and np.ptp(block.count):
            totals, block = jax.device_get(jax.vmap(Block.empty_into)(block, carry.totals))
            leaves = jax.tree.leaves((carry._replace(totals=totals), block))
        for slot, leaf in zip(self.carried, leaves, strict=True):
            memory = launch.carried(slot)
            memory[...] = np.moveaxis(leaf[: memory.shape[-1]], 0, -1)

    def _calls(self, start: Standing, blocks: int) -> tuple[np.ndarray, Standing]:
        """The calls of one group's next slice, and where it then stands."""
        plan = self.plan
        firsts, ends, rows, standing = next_blocks(self.report_rounds, plan.block, start, blocks)
        counts = ends - firsts
        # With many experts blocks are short, and a total after each would cost as much as a round.
        is_due = (ends % LONGEST_BLOCK == 0) | (rows >= 0)
        steps = [
            (plan.calls("draw", firsts, counts, firsts), counts > 0),
            (plan.calls("play", firsts, counts), counts > 0),
            (plan.calls("total", firsts), (counts > 0) & is_due),
            (
                plan.calls("draw", ends, 1, np.minimum(ends, self.last_row)),
                (rows >= 0) & self.draws_ahead,
            ),
            (plan.calls("report", ends, write=rows), rows >= 0),
        ]
        calls, wanted = (np.stack(x, 1) for x in zip(*steps, strict=True))
        return calls[wanted], standing


def _groups(count: int, together: int, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """The run in each lane of each group, and whether it is no mere repeat that fills the group.

    Each `together` runs in a row have groups of their own.
    """
    places = np.arange(-(-together // lanes) * lanes)
    runs = np.arange(0, count, together)[:, None] + np.minimum(places, together - 1)
    return runs.reshape(-1, lanes), np.tile(places < together, len(runs)).reshape(-1, lanes)


def _laid_out(leaf: Any, layout: Layout, points: dict[str, Any]) -> tuple[np.ndarray, Any]:
    """Memory that must stay alive, and each group's address in it."""
    if not isinstance(leaf, Swept):
        return leaf, leaf.ctypes.data
    values, indices = leaf.values, points[leaf.axis]
    if layout == Layout.LANES:
        memory = np.ascontiguousarray(np.moveaxis(values[indices], 1, -1))
    else:
        memory = values.ctypes.data + values[0].nbytes * indices.astype(np.int64, order="C")
        if layout == Layout.SHARED:
            return values, memory[:, 0]
    return memory, memory.ctypes.data + memory[0].nbytes * np.arange(len(memory))
