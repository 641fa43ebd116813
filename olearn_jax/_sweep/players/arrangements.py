"""How a job's runs lie in a core's vectors: a run in each lane, or one run's arrays along them.

Work is counted in elements: the runs, times the rounds, times the size of a round's largest array.
"""

from collections.abc import Callable
from typing import NamedTuple

from olearn_jax._kernel import costs
from olearn_jax._kernel.memory import Lanes
from olearn_jax._sweep.players.tile_sizes import Tile

_SHORT_ARRAY, _MOST_LANE_BYTES = 32, 2**19
# The states of a vector of runs should fit the first-level cache, and better still the registers.
_MOST_CARRIED_BYTES, _MOST_RUN_BYTES_IN_REGISTERS = 20_000, 100


class Arrangement(NamedTuple):
    """Whether a group's runs share a sequence, with all that follows from it, and their lanes."""

    shares: bool
    lanes: Lanes


ALONE = Arrangement(False, Lanes(1, 1))


class Demands(NamedTuple):
    """What the choice knows of a job.

    Attributes:
        has_axes: Whether its settings are swept, and whether its sequences are.
        size, itemsize: The elements in a round's largest array, and the bytes of one.
        width: The lanes of a full vector.
        carried_bytes: How much each run carries, given whether a group shares its sequence.
        cycles: Those of a round of so many runs in one group.
    """

    job: Tile
    has_axes: tuple[bool, bool]
    rounds: int
    size: int
    itemsize: int
    width: int
    carried_bytes: Callable[[bool], int]
    cycles: Callable[[Arrangement, int], float]


def arranged(demands: Demands, cores: int) -> Arrangement:
    """The fastest. This machine's `cores` choose only the number of lanes, which changes no bit."""
    if not any(demands.has_axes):
        return ALONE
    if demands.job.runs * demands.rounds * demands.size < costs.WORK_TO_FIT:
        full, cores = demands.width * costs.CORES, costs.CORES
        demands = demands._replace(job=Tile(1, full) if demands.has_axes[1] else Tile(full, 1))
        demands = demands._replace(rounds=0)
    best = _fastest(demands, [*_in_lanes(demands, costs.CORES), *_along(demands)], costs.CORES)
    return best if best.lanes.width == 1 else _fastest(demands, _in_lanes(demands, cores), cores)


def _in_lanes(demands: Demands, cores: int) -> list[Arrangement]:
    """The widest that suits the job, and narrower ones if that leaves lanes or cores idle."""
    job, width = demands.job, demands.width
    if demands.size * width * demands.itemsize > _MOST_LANE_BYTES:
        return []
    is_large = job.runs * demands.rounds * demands.size >= costs.WORK_TO_SHARE
    shares = not demands.has_axes[1] or (is_large and 2 * job.settings >= width)
    lanes = Lanes(width, width)
    if is_large and job.settings >= 2 * width:
        # Where arrays are short, what the runs share would otherwise be much of the work.
        lanes = Lanes(width * (8 if demands.size <= _SHORT_ARRAY else 2), 2 * width)
        lanes = within_cache(lanes, demands.carried_bytes(shares))
    is_few = job.runs < 4 * cores * lanes.width
    narrower = [Lanes(n, n) for n in (width, width // 2) if is_few and n < lanes.width]
    return [Arrangement(shares, x) for x in (lanes, *narrower)]


def within_cache(lanes: Lanes, carried_bytes: int) -> Lanes:
    """Half or a quarter of the vector, if its runs' states would crowd the registers or cache."""
    if _MOST_RUN_BYTES_IN_REGISTERS < carried_bytes <= _MOST_CARRIED_BYTES // lanes.width:
        return lanes._replace(width=lanes.width // 2)
    for _ in range(2):
        if carried_bytes * lanes.width > _MOST_CARRIED_BYTES:
            lanes = Lanes(lanes.width // 2, lanes.width // 2)
    return lanes


def _along(demands: Demands) -> list[Arrangement]:
    """A run at a time, or the settings of one sequence by turns, so that it is drawn only once."""
    total = min(demands.job.settings, -(-demands.job.runs // costs.CORES), costs.MOST_IN_TURN)
    if total > 1:
        total = min(total, costs.MOST_BYTES_IN_TURN // max(demands.carried_bytes(True), 1))
    return [Arrangement(True, Lanes(total, 1)), ALONE] if total > 1 else [ALONE]


def _fastest(demands: Demands, choices: list[Arrangement], cores: int) -> Arrangement:
    def cycles(choice: Arrangement) -> float:
        """Those of a round on the busiest core."""
        job, (total, width) = demands.job, choice.lanes
        runs, sequences = (job.settings, job.sequences) if choice.shares else (job.runs, 1)
        vectors = -(-runs // width)
        of_a_core = -(-vectors * sequences // cores)
        together = min(total // width, vectors, of_a_core)
        return demands.cycles(choice, together * width) * of_a_core / together

    best = choices[0]
    for choice in choices[1:]:
        best = choice if costs.MARGIN * cycles(choice) < cycles(best) else best
    return best
