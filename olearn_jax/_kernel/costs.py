"""A rough count of the cycles that a turn takes, by which a sweep chooses its layout.

Every constant of that choice is here. Only their ratios matter.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from olearn_jax._kernel import backlog, nests
from olearn_jax._kernel.memory import Lanes
from olearn_jax._kernel.nodes import Node
from olearn_jax._kernel.schedule import Pass, Repeat, Schedule, Step

# The cycles of an operation on a register in a pass, and of one on scalars, which mostly waits for
# the one before it.
_IN_A_PASS, _ON_SCALARS = 0.35, 1.5
# Those of an addition to an accumulator, and of beginning and ending a pass.
_LATENCY, _PASS = 4, 12
# The further operations of a term that is added in float64.
_WIDENING = 6
# The cycles of loading or storing a byte, if a turn's arrays fit in so many.
_CACHES = (2**15, 1 / 64), (2**19, 1 / 24), (2**23, 1 / 12), (math.inf, 1 / 4)
# How often a loop's body is taken to run, and a branch.
_TURNS_OF_A_LOOP, _TURNS_OF_A_BRANCH = 8, 1 / 16

# A layout that comes later in the list of choices must be faster by this factor.
MARGIN = 1.15
# The choices that change the order of sums are made for so many cores, on any machine.
CORES = 2
# In elements, the work below which a sweep's size has no say in its layout, so that it compiles
# nothing new; and that below which sharing among settings would not repay a kernel of its own.
WORK_TO_FIT, WORK_TO_SHARE = 2**20, 2**26
# The work that repays optimising a stage outside the rounds, and `Effort.HOPEFUL` in them.
WORK_TO_OPTIMISE, WORK_TO_HOPE = WORK_TO_FIT, 2**25
# A core plays up to so many runs by turns, if they carry no more than so many bytes.
MOST_IN_TURN, MOST_BYTES_IN_TURN = 8, 2**21


class Core(NamedTuple):
    """A core that plays `runs` at once, in vectors of `lanes.width`."""

    register_bytes: int
    lanes: Lanes
    runs: int

    def cycles(self, turn: Schedule, streamed: Sequence[Node]) -> float:
        """Those of one turn of all the runs, whose `streamed` arrays are in no cache."""
        flat, varying = list(_flattened(turn.steps, 1)), turn.varying
        passes = [x for x, turns in flat if isinstance(x, Pass) and (turns >= 1 or x.turns)]
        arrays = {y for x in passes for y in x.inputs if not y.is_view}

        def size(nodes: Iterable[Node], runs: int) -> int:
            return sum(x.bytes * (runs if x in varying else 1) for x in nodes)

        # The passes of one vector find its arrays in a nearer cache than its first pass does.
        held, of_a_byte = size(arrays, self.runs), _of_a_byte(size(arrays, self.lanes.width))
        total = held * (_of_a_byte(held) - of_a_byte) + size(streamed, self.runs) * _CACHES[-1][1]
        for step, turns in flat:
            varies = step.varies if isinstance(step, Pass) else step in varying
            width = self.lanes.width if varies else 1
            if isinstance(step, Pass) and step.extent:
                each = self._of_a_pass(step, width, of_a_byte)
            else:
                each = max(_ON_SCALARS, _IN_A_PASS * 4 * width / self.register_bytes)
            total += turns * each * (-(-self.runs // width) if varies else 1)
        return total

    def _of_a_pass(self, work: Pass, width: int, of_a_byte: float) -> float:
        arrays = [*work.inputs, *(target for _, target in work.stores)]
        elements, itemsize = math.prod(work.extent), max([4, *(x.dtype.itemsize for x in arrays)])
        moving = width * sum(x.bytes for x in arrays if not x.is_view) * of_a_byte
        if width == 1:
            computing = _IN_A_PASS * nests.operations(work, nests.fast(work, self.register_bytes))
            computing *= backlog.TURNS if work.turns else 1
        else:
            registers = max(1, width * itemsize // self.register_bytes)
            nest = nests.in_lanes(work, width, self.register_bytes)
            widened = sum(nest.accumulator(x) != x.dtype for x in work.reductions)
            each = _IN_A_PASS * (work.operations + _WIDENING * widened) * registers
            computing = elements * max(each, _LATENCY * bool(work.reductions) / max(nest.together))
        return _PASS + max(moving, computing)


def _of_a_byte(held: int) -> float:
    return next(cycles for room, cycles in _CACHES if held <= room)


def _flattened(steps: Sequence[Step], turns: float) -> Iterator[tuple[Step, float]]:
    """Each pass and scalar, and how often it is computed."""
    for step in steps:
        if isinstance(step, Repeat):
            inside = _TURNS_OF_A_BRANCH if step.is_branch else _TURNS_OF_A_LOOP
            yield from _flattened(step.opening, turns)
            yield from _flattened(step.steps, turns * inside)
        else:
            yield step.shortcut.work if isinstance(step, Pass) and step.shortcut else step, turns
