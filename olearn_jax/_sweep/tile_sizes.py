"""How a job's runs are laid in tiles and lanes. That changes results only by rounding.

Work is counted in elements: the runs, times the rounds, times the size of a round's largest array.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._kernel.memory import Lanes

# Below this, a second kernel that shares work among settings would not repay its compilation.
_WORK_TO_SHARE = 2**26
# A long array fills vectors by itself. Lanes of it must then be full, and fit the cache.
_SHORT_ARRAY, _LONG_ARRAY, _MOST_LANE_BYTES = 32, 256, 2**19
_MOST_CARRIED_BYTES = 20_000
# A tile is what is saved, shown as progress and handed to a thread.
_MOST_WORK, _MOST_GROUPS = 2**28, 2048

# On a CPU, a tile's arrays should stay in the second-level cache, and yet be large enough for the
# work in one of XLA's operations to outweigh its dispatch.
_CPU_STATE_BYTES, _CPU_DRAWN_BYTES, _CPU_MOST_RUNS = 2**18, 2**19, 2048
_LONGEST_BLOCK = 128
_ASSUMED_DEVICE_BYTES = 8 * 2**30
# How many arrays of a state's size a round may hold at once, with room to spare.
_COPIES = 32


class Tile(NamedTuple):
    """So many of a learner's settings, by so many of an adversary's settings and seeds."""

    settings: int
    sequences: int


def lanes_for(
    job: Tile, has_axes: tuple[bool, bool], size: int, rounds: int, width: int, itemsize: int
) -> tuple[bool, Lanes]:
    """Whether the runs of a group share a sequence, with all that follows from it, and the lanes.

    Each answer has its own kernel. So the numbers of settings, seeds and rounds have a say only in
    a large sweep, or where a round's arrays, of `size` elements, are long.
    """
    runs = job.settings * job.sequences
    suits_lanes = size < _LONG_ARRAY or (
        runs >= width and size * width * itemsize <= _MOST_LANE_BYTES
    )
    if not (any(has_axes) and suits_lanes):
        return False, Lanes(1, 1)
    is_large = runs * rounds * size >= _WORK_TO_SHARE
    if is_large and job.settings >= 2 * width:
        # Where arrays are short, what the runs share would otherwise be much of the work.
        return True, Lanes(width * (8 if size <= _SHORT_ARRAY else 2), 2 * width)
    return not has_axes[1] or (is_large and 2 * job.settings >= width), Lanes(width, width)


def within_cache(lanes: Lanes, carried_bytes: int) -> Lanes:
    """Half or a quarter of the vector, if its runs' states would crowd the first-level cache."""
    for _ in range(2):
        if carried_bytes * lanes.width > _MOST_CARRIED_BYTES:
            lanes = Lanes(lanes.width // 2, lanes.width // 2)
    return lanes


def for_kernel(job: Tile, lanes: int, shares: bool, work_of_a_run: int, workers: int) -> Tile:
    """A tile that wastes few lanes. With `shares`, each sequence has groups of lanes of its own."""
    each = lanes * work_of_a_run
    total = -(-job.settings // lanes) * job.sequences if shares else -(-math.prod(job) // lanes)
    # As few tiles as can be, and as many for one worker as for another.
    most = max(1, min(_MOST_WORK // each, _MOST_GROUPS))
    groups = -(-total // (workers * -(-total // (workers * most))))
    if shares:
        along = _even_share(-(-job.settings // lanes), groups)
        return Tile(min(job.settings, along * lanes), _even_share(job.sequences, groups // along))
    settings = np.arange(min(job.settings, groups * lanes), 0, -1)
    sequences = np.minimum(groups * lanes // settings, job.sequences)
    best = (-(-job.settings // settings) * -(-job.sequences // sequences)).argmin()
    return Tile(int(settings[best]), int(sequences[best]))


def for_xla(job: Tile, state_bytes: int, round_bytes: int, workers: int) -> Tile:
    """A tile for each worker, if there are runs enough. Settings go first: they share losses."""
    if (room := _accelerator_room()) is None:
        most = min(_CPU_MOST_RUNS, _CPU_STATE_BYTES // state_bytes)
    else:
        most = room // (state_bytes + round_bytes)
    most = max(1, min(most, -(-job.settings * job.sequences // workers)))
    settings = _even_share(job.settings, most)
    return Tile(settings, _even_share(job.sequences, most // settings))


def xla_block(tile: Tile, round_bytes: int, between_reports: int) -> int:
    """How many rounds to draw at once. What is drawn beyond a report is wasted."""
    most = (_accelerator_room() or _CPU_DRAWN_BYTES) // (tile.sequences * round_bytes)
    return _even_share(between_reports, max(1, min(_LONGEST_BLOCK, most)))


def _accelerator_room() -> int | None:
    if (device := jax.local_devices()[0]).platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_DEVICE_BYTES) // _COPIES


def _even_share(total: int, most: int) -> int:
    parts = -(-total // most)
    return -(-total // parts)
