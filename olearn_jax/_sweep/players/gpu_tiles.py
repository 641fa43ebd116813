"""A sweep's tiles on a GPU's kernel: a run in each thread, and a slice of rounds in each launch."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from olearn_jax._engine import devices
from olearn_jax._kernel import cuda, threads
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Job, rows_at
from olearn_jax._sweep.players import tile_sizes
from olearn_jax._sweep.players.kernel_job import KernelJob, Swept
from olearn_jax._sweep.players.runs import Runs, packed, unpacked
from olearn_jax._sweep.players.slices import Pace, Slices, Standing, next_blocks
from olearn_jax._sweep.players.tile_sizes import Tile

_BLOCK, _BLOCKS_IN_A_SLICE, _REPORT_BYTES = 128, 4096, 2**27
# The elements that a thread passes in its first slice, which is short for any learner.
_WORK_IN_FIRST_SLICE = 2**18
_MOST_BYTES_SENT_WHOLE = 2**22
# The elements that one thread may pass at a checkpoint, as in the product of a test loss.
_LARGEST_REPORT = 2**17


class GpuTiles(KernelJob):
    """Plays tiles of one job, from any thread, on any card."""

    def __init__(self, job: Job, request: Request, is_forced: bool) -> None:
        card = cuda.card(devices.local()[0])
        super().__init__(job, request, threads.TARGET, is_forced)
        largest = max(stage.body.turn_size for stage in self.program.stages.values())
        if not is_forced and (self.round_size > threads.UNROLLED or largest > _LARGEST_REPORT):
            raise Unsupported("the speed of XLA, since a run's arrays would leave the registers")
        pairs = zip(self.slots, self.leaves, strict=True)
        varying = tuple(slot for slot, leaf in pairs if isinstance(leaf, Swept))
        if varying not in self.program.plans:
            reporting = ("draw", "report") if self.draws_ahead else ("report",)
            opening = "remember", "start", "clear"
            script = threads.Script(opening, ("draw", "play"), ("total",), reporting)
            plan = threads.ThreadPlan(self.program, script, varying, self.tables)
            self.program.plans[varying] = plan
        self.plan = self.program.plans[varying]
        card.module(self.plan)  # It may find that a function is lacking.
        self.report_bytes = sum(slot.bytes for slot in self.plan.results)
        self.pace = Pace(_WORK_IN_FIRST_SLICE // self.round_size)

    def in_memory(self, values: Any, aval: Any) -> Any:
        is_ready = devices.is_on_a_card(values) and values.dtype == aval.dtype
        return values if is_ready and values.dtype.kind == "f" else super().in_memory(values, aval)

    def choose_tile(self, size: Tile, workers: int) -> Tile:
        of_a_run = sum(slot.bytes for slot in self.carried) + self.report_bytes
        sent = [x for x in self.leaves if isinstance(x, Swept) and isinstance(x.values, np.ndarray)]
        setting, sequence = (
            sum(
                x.values[0].nbytes
                for x in sent
                if (x.axis in self.job.settings.sizes) == is_setting
            )
            for is_setting in (True, False)
        )
        reports = len(self.report_rounds) * self.report_bytes
        held = tile_sizes.RunBytes(of_a_run, setting, sequence, reports)
        return tile_sizes.for_gpu_kernel(size, held, workers)

    def prepare(self, tile: Tile) -> None:
        pass

    def play(self, runs: Runs, tile: Tile, device: Any) -> Slices:
        """Neighbouring threads have neighbouring settings, and so mostly read one table."""
        count, size = runs.done.size, runs.done.shape[::-1]
        most_rows = min(
            max(_REPORT_BYTES // (count * self.report_bytes), 1), len(self.report_rounds)
        )
        most_blocks = _BLOCKS_IN_A_SLICE
        if most_rows < len(self.report_rounds):
            most_blocks = min(most_blocks, most_rows)

        def by_run(values: np.ndarray) -> np.ndarray:
            return np.moveaxis(values.reshape(*values.shape[:-1], *size), (-1, -2), (0, 1))

        def fetch_carry() -> None:
            runs.carry = packed([by_run(launch.read(slot)[0]) for slot in self.carried], axes=2)

        given = self._arguments(runs)
        with cuda.ThreadLaunch(device, self.plan, count, given, most_blocks, most_rows) as launch:
            now = Standing.after(runs.done[0, 0], self.report_rounds)
            if runs.carry is not None and now.done:
                for slot, leaf in zip(
                    self.carried, unpacked(runs.carry, self.carried), strict=True
                ):
                    launch.write(slot, np.moveaxis(leaf, (0, 1), (-1, -2)))
            while now.done < self.rounds:
                blocks = max(1, min(self.pace.rounds // _BLOCK, most_blocks))
                firsts, ends, rows, end = next_blocks(self.report_rounds, _BLOCK, now, blocks)
                segments = np.stack([firsts, ends, rows, np.minimum(ends, self.last_row)], 1)
                with self.pace.timing(end.done - now.done):
                    launch.play(segments, is_fresh=not now.done)
                for name, slot in self.reports.items():
                    made = by_run(launch.read(slot, end.reported - now.reported))
                    runs.report[name][:, :, now.reported : end.reported] = made
                runs.done[...], now = end.done, end
                yield fetch_carry

    def _arguments(self, runs: Runs) -> dict[Hashable, Any]:
        """Of a large swept leaf on the host, the card gets only the values that these runs use."""
        points, size = self.points(runs.settings, runs.sequences[:, None]), runs.done.shape[::-1]
        given: dict[Hashable, Any] = {}
        for slot, leaf in zip(self.slots, self.leaves, strict=True):
            if isinstance(leaf, Swept):
                leaf, places = leaf.values, points[leaf.axis]
                if isinstance(leaf, np.ndarray) and leaf.nbytes > _MOST_BYTES_SENT_WHOLE:
                    used, places = np.unique(places, return_inverse=True)
                    leaf = rows_at(leaf, used)
                length = leaf.shape[1] if slot in self.tables else 1
                given[threads.FirstRows(slot)] = np.broadcast_to(length * places.astype("i8"), size)
            given[slot] = leaf
        return given
