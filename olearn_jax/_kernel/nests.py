"""The loops of a pass: the axis along which its vectors lie, and how much one turn takes.

They fix the order of every sum, and depend on nothing but the pass and the size of a register.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.nodes import Indices, Node, Op, Part, Read, Reduce, Shape
from olearn_jax._kernel.schedule import Pass

# A turn has about so many operations, so that an accumulator's last addition has ended by the next.
_OPERATIONS_IN_A_TURN, _MOST_ACCUMULATORS, _MOST_PARTIAL_SUMS = 32, 8, 4
# The operations that add up a vector's elements.
_ACROSS = 8
_LONG_COPY, _LARGE_PRODUCT, _LONG_SUM, _OPERATIONS_IN_LANES = 1024, 64, 32, 24
# A larger matrix is not worth a second copy with gaps between its rows.
_MOST_SPACED = 2**17
# A float32 sum is kept in float64 beyond so many terms, or else emptied into one after so many.
MOST_FLOAT32_TERMS, _TERMS_IN_A_CHUNK = 256, 64


class Nest(NamedTuple):
    """A loop for each axis, with those that are `reduced` innermost.

    Attributes:
        axis, width: The axis along which a vector lies, if any does, and its elements.
        together: For each axis, how many positions or vectors one turn takes. Each has its own
            accumulators.
        is_fast: Whether the last, short vector has code of its own. Otherwise each has a mask.
    """

    extent: Shape
    reduced: tuple[int, ...]
    axis: int | None
    width: int
    together: tuple[int, ...]
    is_fast: bool = False

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.extent)) if axis not in self.reduced)

    def step(self, axis: int) -> int:
        return self.width if axis == self.axis else 1

    def steps(self, axis: int) -> int:
        return -(-self.extent[axis] // self.step(axis))

    def chunk(self, axis: int) -> int | None:
        """After how many turns of a loop its float32 sums are emptied, if they are."""
        terms = 1
        for inner in reversed(self.reduced if self.is_fast else ()):
            turns = -(-self.steps(inner) // self.together[inner])
            is_long = terms * turns > _TERMS_IN_A_CHUNK
            if inner == axis:
                return _TERMS_IN_A_CHUNK // terms if is_long else None
            terms = 1 if is_long else terms * turns
        return None

    def accumulator(self, total: Reduce) -> np.dtype:
        terms = math.prod(self.extent[axis] for axis in self.reduced)
        is_long = total.is_float32_sum and terms > MOST_FLOAT32_TERMS and not self.is_fast
        return np.dtype(np.float64) if is_long else total.dtype


def plain(work: Pass) -> Nest:
    """One position at a time."""
    return Nest(work.extent, work.reduced, None, 1, (1,) * len(work.extent))


def in_lanes(work: Pass, lanes: int, register_bytes: int) -> Nest:
    """One position at a time, except that a matrix product sums several results together.

    A long sum of cheap terms has partial sums, as many for any number of lanes.
    """
    nest = plain(work)
    if len(nest.extent) == len(nest.reduced) == 1 and nest.extent[0] >= _LONG_SUM:
        partials = min(_OPERATIONS_IN_LANES // work.operations, _MOST_PARTIAL_SUMS)
        return nest._replace(together=(max(partials, 1),))
    if not (nest.reduced and nest.kept) or math.prod(nest.extent) < _LARGE_PRODUCT:
        return nest
    registers = sum(
        max(1, lanes * nest.accumulator(x).itemsize // register_bytes) for x in work.reductions
    )
    copies = min(_OPERATIONS_IN_A_TURN // work.operations, _MOST_ACCUMULATORS // registers)
    together, axis = list(nest.together), nest.kept[-1]
    together[axis] = _even(nest.extent[axis], max(copies, 1))
    return nest._replace(together=tuple(together))


def compact(work: Pass, register_bytes: int) -> Nest:
    """Vectors along the last axis, in the least code."""
    if not work.extent or (work.write and _may_collide(work.write[0])):
        return plain(work)
    size, vector = work.extent[-1], register_bytes // 4
    widest = vector * (2 if size >= 4 * vector > 4 else 1)
    return plain(work)._replace(axis=len(work.extent) - 1, width=_fitted(size, widest))


def fast(work: Pass, register_bytes: int, is_dense: bool = True) -> Nest:
    """Vectors along the axis that takes the fewest operations, and several accumulators.

    Unless it `is_dense`, its arrays have gaps between their rows.
    """
    if not work.extent or (work.write and _may_collide(work.write[0])):
        return plain(work)
    extent, reduced, last = work.extent, work.reduced, len(work.extent) - 1
    is_ordered = work.write or any(x.op is Op.READ for x in work.nodes)
    has_views = is_ordered or any(isinstance(x, Read | Indices) for x in work.inputs)
    if is_dense and not has_views and len(reduced) in (0, len(extent)):  # All axes are then as one.
        extent, reduced = (math.prod(extent),), (0,) * bool(reduced)
    widest = _widest(work, register_bytes)
    choices = [
        Nest(extent, reduced, axis, _fitted(extent[axis], widest), (1,) * len(extent), True)
        for axis in ([last] if is_ordered else reversed(range(len(extent))))
    ]
    nest = min(choices, key=lambda x: operations(work, x))
    return _unrolled(nest, min(_OPERATIONS_IN_A_TURN // work.operations, _MOST_ACCUMULATORS))


def in_tiles(work: Pass, register_bytes: int) -> Nest:
    """A vector from each of several rows, so that one row's turn need not wait for its last."""
    width, together = (
        _fitted(work.extent[-1], _widest(work, register_bytes)),
        [1] * len(work.extent),
    )
    if work.turns and not work.turns.are_few:
        registers = 16 if register_bytes == 64 else 10
        together[-2] = _even(work.extent[-2], min(max(registers // len(work.whole_arrays), 1), 8))
    return Nest(work.extent, (), len(together) - 1, width, tuple(together), True)


def pitches(passes: Iterable[Pass], reshaped: set[Shape], register_bytes: int) -> dict[Shape, int]:
    """For the matrices that these passes take row by row, the elements from one row to the next.

    A row that ends within a vector needs more code, and makes the next one straddle cache lines.
    """
    found = {}
    for work in (x for x in passes if len(x.extent) > 1 and x.extent not in reshaped):
        size, width = work.extent[-1], _fitted(work.extent[-1], register_bytes // 4)
        is_by_rows = not work.write and fast(work, register_bytes).axis == len(work.extent) - 1
        if is_by_rows and size % width and math.prod(work.extent) <= _MOST_SPACED:
            found[work.extent] = size + -size % width
    return found


def operations(work: Pass, nest: Nest) -> int:
    """In the whole pass. Elements that are not neighbours are loaded or stored one by one."""
    each, results = work.operations, math.prod(map(nest.steps, nest.kept)) * len(work.reductions)
    if nest.axis is not None and len(nest.extent) > 1:
        strides = [_strides(x)[nest.axis] for x in [*work.inputs, *(x for _, x in work.stores)]]
        each += 2 * nest.width * sum(stride not in (0, 1) for stride in strides)
    if nest.axis in nest.reduced:
        results *= _ACROSS
    elif nest.axis is not None and nest.axis != nest.kept[-1]:
        results *= 2 * nest.width
    return math.prod(map(nest.steps, range(len(nest.extent)))) * each + results


def _unrolled(nest: Nest, copies: int) -> Nest:
    """Neighbouring results go first, since they share their loads. Then come partial sums."""
    together = list(nest.together)
    others = [axis for axis in reversed(nest.kept) if axis != nest.axis]
    if not nest.reduced:  # With nothing to wait for, two vectors only save on the loop's own work.
        is_long = math.prod(nest.extent) >= _LONG_COPY and nest.axis == len(together) - 1
        together[-1] = min(copies, 2) if is_long and copies else 1
        return nest._replace(together=tuple(together))
    if nest.axis in nest.kept:
        together[nest.axis] = _even(nest.steps(nest.axis), min(copies, 2) if others else copies)
    if others:
        together[others[0]] = _even(nest.extent[others[0]], min(copies // max(together), 4))
    inner, left = nest.reduced[-1], copies // math.prod(together)
    together[inner] = max(1, min(left, _MOST_PARTIAL_SUMS, nest.steps(inner) // 4))
    return nest._replace(together=tuple(together))


def _even(steps: int, most: int) -> int:
    """Steps that are left over need more code, so prefer a number that leaves none."""
    divisors = [n for n in range(most + 1, (most + 1) // 2, -1) if steps % n == 0 and most > 1]
    return divisors[0] if divisors else max(1, min(steps, most))


def _widest(work: Pass, register_bytes: int) -> int:
    """How many of a pass's largest elements a register holds."""
    nodes = [*work.nodes, *work.inputs, *work.reductions]
    return register_bytes // max([4, *(x.dtype.itemsize for x in nodes)])


def _fitted(size: int, widest: int) -> int:
    return min(widest, 1 << (size - 1).bit_length())


def _strides(node: Node) -> list[int]:
    """How far apart in memory an array's neighbours lie, along each axis."""
    found = [0] * len(node.extent)
    if isinstance(node, Read) and node.is_view:
        for axis, stride in zip(node.access, _strides(node.operands[0]), strict=True):
            if axis.along is not None:
                found[axis.along] += axis.stride * stride
    elif not isinstance(node, Indices):
        found = [math.prod(node.extent[axis + 1 :]) for axis in range(len(found))]
    return found


def _may_collide(part: Part[Node]) -> bool:
    """Whether a scatter may write one element twice, so that it must take its updates in turn."""
    is_scattered = any(axis.start and axis.start.extent for axis in part.access)
    return is_scattered or all(axis.along != len(part.extent) - 1 for axis in part.access)
