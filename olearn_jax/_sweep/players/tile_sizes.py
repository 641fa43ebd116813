"""How a job's runs are cut into tiles. That changes results at most by rounding.

Work is counted in elements: the runs, times the rounds, times the size of a round's largest array.
"""

from typing import NamedTuple

import numpy as np

from olearn_jax._engine import devices
from olearn_jax._kernel.memory import Lanes
from olearn_jax._sweep.plan.axes import Job

# A tile is what is saved, shown as progress and handed to a thread.
_MOST_WORK, _MOST_GROUPS = 2**28, 2048

# On a CPU, a tile's arrays should stay in the second-level cache, and yet be large enough for the
# work in one of XLA's operations to outweigh its dispatch.
_CPU_STATE_BYTES, _CPU_DRAWN_BYTES, _CPU_MOST_RUNS = 2**18, 2**19, 2048
_LONGEST_BLOCK, _MOST_SEGMENTS, _SLICE_REPORT_BYTES = 128, 64, 2**26

# So many runs fill the largest card, and so many bytes fit beside JAX's share of a small one.
_CARD_RUNS, _CARD_KERNEL_BYTES = 2**18, 2**30
# A tile's reports wait in the host's memory, and are written whenever it is saved.
_TILE_REPORT_BYTES = 2**28
_ASSUMED_DEVICE_BYTES = 8 * 2**30
# How many arrays of a state's size a round may hold at once, with room to spare.
_COPIES = 32
# A slice of fixed length passes about so many bytes of states.
_FIXED_SLICE_BYTES = 2**32


class Tile(NamedTuple):
    """So many of a learner's settings, by so many of an adversary's settings and seeds."""

    settings: int
    sequences: int

    @property
    def runs(self) -> int:
        return self.settings * self.sequences


class RunBytes(NamedTuple):
    """What a tile holds on a card for each run, setting and sequence, and one run's reports."""

    run: int
    setting: int
    sequence: int
    reports: int

    @classmethod
    def of(cls, job: Job, run: int, reports: int) -> "RunBytes":
        """A swept value may be a whole table."""
        first = (side.swept(np.zeros(1, int)).values() for side in (job.settings, job.sequences))
        setting, sequence = (sum(x.nbytes for x in values) for values in first)
        return cls(run, setting, sequence, reports)


class SliceShape(NamedTuple):
    """The rounds that XLA draws at once, and the segments of a slice.

    If it `is_fixed`, a segment is one block, and every loop has a fixed length.
    """

    block: int
    segments: int
    is_fixed: bool


def for_kernel(job: Tile, group: Lanes, shares: bool, work_of_a_run: int, workers: int) -> Tile:
    """A tile that wastes few lanes. With `shares`, each sequence has groups of lanes of its own."""
    lanes = group.width
    each, least = lanes * work_of_a_run, group.total if lanes == 1 else 1
    total = -(-job.settings // lanes) * job.sequences if shares else -(-job.runs // lanes)
    # As few tiles as can be, and as many for one worker as for another.
    most = max(least, min(_MOST_WORK // each, _MOST_GROUPS))
    groups = -(-total // (workers * -(-total // (workers * most))))
    if shares:
        along = _even_share(-(-job.settings // lanes), groups)
        return Tile(min(job.settings, along * lanes), _even_share(job.sequences, groups // along))
    settings = np.arange(min(job.settings, groups * lanes), 0, -1)
    sequences = np.minimum(groups * lanes // settings, job.sequences)
    best = (-(-job.settings // settings) * -(-job.sequences // sequences)).argmin()
    return Tile(int(settings[best]), int(sequences[best]))


def for_xla_on_cpu(job: Tile, state_bytes: int, workers: int) -> Tile:
    return _within(job, min(_CPU_MOST_RUNS, _CPU_STATE_BYTES // state_bytes), workers)


def for_gpu_kernel(job: Tile, held: RunBytes, workers: int) -> Tile:
    return _on_card(job, held, _CARD_KERNEL_BYTES, workers)


def for_xla_on_accelerator(job: Tile, held: RunBytes, workers: int) -> Tile:
    held = held._replace(run=_COPIES * held.run, sequence=2 * held.sequence)
    return _on_card(job, held, _accelerator_bytes() // 2, workers)


def _on_card(job: Tile, held: RunBytes, room: int, workers: int) -> Tile:
    """The runs, the settings and the sequences have a third of the room each."""
    most = min(_CARD_RUNS, room // (3 * held.run), _TILE_REPORT_BYTES // held.reports)
    tile = _within(job, most, workers)
    sides = zip(job, tile, (held.setting, held.sequence), strict=True)
    return Tile(*(_even_share(x, max(1, min(n, room // (3 * size + 1)))) for x, n, size in sides))


def _within(job: Tile, most: int, workers: int) -> Tile:
    """A tile for each worker, if there are runs enough. Settings go first: they share losses."""
    most = max(1, min(most, -(-job.runs // workers)))
    settings = _even_share(job.settings, most)
    return Tile(settings, _even_share(job.sequences, most // settings))


def xla_slice(
    tile: Tile, state_bytes: int, round_bytes: int, report_bytes: int, report_rounds: np.ndarray
) -> SliceShape:
    """What is drawn beyond a report is wasted, and so is a segment beyond the last."""
    is_fixed = devices.platform() != "cpu"
    room = _accelerator_bytes() // _COPIES if is_fixed else _CPU_DRAWN_BYTES
    longest = max(1, min(_LONGEST_BLOCK, room // (tile.sequences * round_bytes)))
    gaps = np.diff(report_rounds, prepend=0)
    block = _even_share(-(-int(report_rounds[-1]) // len(gaps)), longest)
    needed, most = len(gaps), min(_MOST_SEGMENTS, _SLICE_REPORT_BYTES // (tile.runs * report_bytes))
    if is_fixed:
        needed = int(np.maximum(-(-gaps // block), 1).sum())
        most = min(most, _FIXED_SLICE_BYTES // (tile.runs * state_bytes * block))
    return SliceShape(block, _even_share(needed, max(most, 1)), is_fixed)


def _accelerator_bytes() -> int:
    limits = (x.memory_stats() or {} for x in devices.local())
    return min(x.get("bytes_limit", _ASSUMED_DEVICE_BYTES) for x in limits)


def _even_share(total: int, most: int) -> int:
    parts = -(-total // most)
    return -(-total // parts)
