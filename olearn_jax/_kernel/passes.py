"""The code of one pass: its loops, and the elements that it computes, reduces and stores.

A pass has the lanes in its vectors if it varies among them, and otherwise one of its own axes.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from olearn_jax._kernel import nests
from olearn_jax._kernel.assembly import Value, counting, literal
from olearn_jax._kernel.graph import identity
from olearn_jax._kernel.memory import Memory, Position
from olearn_jax._kernel.nodes import (
    BOOL,
    Axis,
    Call,
    Indices,
    Literal,
    Node,
    Op,
    Part,
    Read,
    Reduce,
)
from olearn_jax._kernel.schedule import Pass, Turns

Index: TypeAlias = Sequence[Position]
Values: TypeAlias = Sequence[Value]
Turn: TypeAlias = Callable[[int | Value, Values], Values]
_FLOAT64 = np.dtype(np.float64)


class _Spot(NamedTuple):
    """Where a visit is along one axis. A short vector has a known `length`, or else a mask."""

    position: Position = Position()
    length: int | None = None
    mask: Value | None = None


class PassWriter:
    """Writes passes, for registers of `register_bytes`.

    Attributes:
        unrolled: A pass of up to so many elements is written out, without loops.
        least_fast: One of at least so many is written for speed, and a smaller one for brevity.
        scalars: The values of the scalar nodes that have been computed.
        masks: For a node that a loop carries, the lanes that are still in that loop.
    """

    def __init__(
        self, memory: Memory, register_bytes: int, unrolled: int = 0, least_fast: float = math.inf
    ) -> None:
        self.memory, self.code, self.register_bytes = memory, memory.code, register_bytes
        self.unrolled, self.least_fast = unrolled, least_fast
        self.scalars: dict[Node, Value] = {}
        self.masks: dict[Node, Value] = {}
        self._elements: dict[Node, Value] = {}  # Those at the current position.
        self._of_row: dict[Node, Value] = {}  # Those that all the positions in its row have.
        self._spots: dict[int, list[_Spot]] = {}  # For each axis, those of the current turn.

    def write(self, work: Pass) -> None:
        code, memory, count = self.code, self.memory, len(work.reductions)
        lanes = memory.lanes.width if work.varies else 1
        if work.turns:
            nest = nests.in_tiles(work, self.register_bytes)
        elif lanes > 1:
            nest = nests.in_lanes(work, lanes, self.register_bytes)
        elif math.prod(work.extent) >= self.least_fast:
            nest = nests.fast(work, self.register_bytes, work.extent not in memory.pitches)
        else:
            nest = nests.compact(work, self.register_bytes)
        memory.width, memory.is_flat = nest.width, len(nest.extent) == 1
        partials = math.prod(nest.together[axis] for axis in nest.reduced)

        def in_turn(before: Values) -> Values:
            """The totals are in the order (kept spot, reduced spot, reduction)."""
            totals, kept = list(before), list(self._spots_along(nest.kept))
            for partial, inner in enumerate(self._spots_along(nest.reduced)):
                for result, outer in enumerate(kept):
                    own = slice(start := (result * partials + partial) * count, start + count)
                    following = self._visit(work, self._go_to(nest, outer | inner), totals[own])
                    if nest.axis in nest.reduced and (mask := memory.mask):
                        pairs = zip(following, totals[own], strict=True)
                        following = [code.apply(Op.SELECT, mask, *x) for x in pairs]
                    totals[own] = following
            return totals

        def reduce(_: Values) -> Values:
            kept = list(self._spots_along(nest.kept))
            nodes = work.reductions * partials * len(kept)
            empty = [literal(identity(x.combine, x.dtype), nest.accumulator(x)) for x in nodes]
            first = [code.widen(x, max(lanes, nest.width)) for x in empty]
            totals = self._nest(nest, nest.reduced, first, in_turn, nodes)
            for place, node in enumerate(work.reductions):
                self._conclude(node, totals[place::count], nest, kept)
            return ()

        def along_row(_: Values) -> Values:
            """LLVM would load in every turn what stays the same along a row."""
            self._spots[last], self._elements = [_Spot()], {}
            index = self._go_to(nest, next(self._spots_along(nest.kept)))
            for node in (x for x in work.inputs if _repeats(x, last)):
                value = self._element(node, index)
                self._of_row[node] = code.widen(value, nest.width if value.dtype == BOOL else 1)
            return self._nest(nest, [last], (), reduce)

        if turns := work.turns:
            self._nest(nest, nest.kept, (), lambda _: self._in_turns(work, nest, turns))
        elif nest.is_fast and not nest.reduced and nest.axis == (last := len(nest.extent) - 1) > 0:
            self._nest(nest, nest.kept[:-1], (), along_row)
        else:
            self._nest(nest, nest.kept, (), reduce)
        memory.buffers |= {value: memory.target(home) for value, home in work.homes.items()}
        self._of_row = {}
        memory.width, memory.length, memory.mask, self._elements = 1, None, None, {}

    def _in_turns(self, work: Pass, nest: nests.Nest, turns: Turns) -> Values:
        """A tile of the pass's whole arrays stays in registers through all its turns."""
        arrays, results = work.whole_arrays, {target: value for value, target in work.stores}

        def places() -> Iterator[Index]:
            for spots in self._spots_along(nest.kept):
                self._elements = {}
                yield self._go_to(nest, spots)

        def take(number: Value, before: Values) -> Values:
            self.scalars[turns.number], values, after = number, iter(before), []
            for index in places():
                self._elements |= zip(arrays, values, strict=False)
                for node in work.nodes:
                    self._elements[node] = self.compute(node, index)
                following = (self._elements[results.get(x, x)] for x in arrays)
                after += [self.code.widen(x, nest.width) for x in following]
            return after

        first = [self._element(x, index) for index in places() for x in arrays]
        last = iter(self.code.count(self.scalars[turns.total], 1, first, take))
        for index in places():
            for array, value in zip(arrays, last, strict=False):
                if array in results:
                    self._store(array, index, value)
        return ()

    def _spots_along(self, axes: Sequence[int]) -> Iterator[dict[int, _Spot]]:
        for spots in itertools.product(*(self._spots[axis] for axis in axes)):
            yield dict(zip(axes, spots, strict=True))

    def _go_to(self, nest: nests.Nest, spots: dict[int, _Spot]) -> Index:
        _, length, mask = next((x for axis, x in spots.items() if axis == nest.axis), _Spot())
        if length:
            mask = self.code.apply(Op.LT, counting(nest.width), literal(length))
        self.memory.length, self.memory.mask = length, mask
        return [spots[axis].position for axis in sorted(spots)]

    def _conclude(self, node: Reduce, partials: Values, nest: nests.Nest, kept: list[dict]) -> None:
        code, totals, each = self.code, [], len(partials) // len(kept)
        for start in range(0, len(partials), each):
            total, *rest = partials[start : start + each]
            while rest:  # In pairs, and then in pairs of pairs.
                total, *rest = *rest[1:], code.apply(node.combine, total, rest[0])
            totals.append(total)
        totals = code.each_across(node.combine, totals) if nest.axis in nest.reduced else totals
        for spots, total in zip(kept, totals, strict=True):
            total = total if total.dtype == node.dtype else code.cast(total, node.dtype)
            if node.extent:
                self._store(node, self._go_to(nest, spots), total)
            else:
                self.scalars[node] = total

    def _nest(
        self,
        nest: nests.Nest,
        axes: Sequence[int],
        values: Values,
        body: Callable[[Values], Values],
        owners: Sequence[Reduce] = (),
    ) -> Values:
        """values = body(values), in each turn of the loops along some axes."""
        if not axes:
            return body(values)
        code, memory, axis = self.code, self.memory, axes[0]
        size, step = nest.extent[axis], nest.step(axis)
        stride = step * nest.together[axis]
        end = size - size % stride if nest.is_fast or step == 1 else size

        def spot(start: int | Value, offset: int, left: int) -> _Spot:
            position = memory.added(Position.at(start, int(step > 1)), Position.at(offset))
            if nest.is_fast or not size % step:
                return _Spot(position, left if left < step else None)
            rest = memory.added(Position.at(size), memory.scaled(Position.at(start), -1))
            return _Spot(position, mask=code.apply(Op.LT, counting(step), memory.value(rest)))

        def turn(start: int | Value, values: Values, length: int = stride) -> Values:
            self._spots[axis] = [spot(start, n, length - n) for n in range(0, length, step)]
            return self._nest(nest, axes[1:], values, body, owners)

        if end <= stride or math.prod(nest.extent) <= self.unrolled:
            for start in range(0, end, stride):
                values = turn(start, values)
        elif (chunk := nest.chunk(axis)) and any(x.is_float32_sum for x in owners):
            values = self._in_chunks(end, stride, chunk, values, turn, owners)
        else:
            values = code.count(literal(end), stride, values, turn)
        return turn(end, values, size - end) if end < size else values

    def _in_chunks(
        self, end: int, step: int, chunk: int, first: Values, turn: Turn, owners: Sequence[Reduce]
    ) -> Values:
        """A loop whose float32 sums are emptied into float64 after each `chunk` of turns."""
        code = self.code

        def for_sums(change: Callable[..., Value], *groups: Values) -> Values:
            rows = zip(owners, *groups, strict=True)
            return [change(*row) if owner.is_float32_sum else row[0] for owner, *row in rows]

        def in_chunk(start: Value, totals: Values) -> Values:
            stop = code.apply(
                Op.MIN, code.apply(Op.ADD, start, literal(chunk * step)), literal(end)
            )
            zeros = for_sums(lambda _, x: code.widen(literal(0, x.dtype), x.width), totals, first)
            sums = code.count(stop, step, zeros, turn, start)
            return for_sums(lambda x, y: code.apply(Op.ADD, y, code.cast(x, y.dtype)), sums, totals)

        wide = for_sums(lambda x: code.cast(x, _FLOAT64), first)
        totals = code.count(literal(end), chunk * step, wide, in_chunk)
        return for_sums(lambda x, y: code.cast(x, y.dtype), totals, first)

    def _visit(self, work: Pass, index: Index, totals: Values) -> Values:
        """All is read before anything is stored, so a pass may overwrite what it reads."""
        self._elements = dict(self._of_row)
        for node in work.nodes:
            self._elements[node] = self.compute(node, index)
        pairs = zip(work.reductions, totals, strict=True)
        totals = [self._accumulate(node, total, index, work.nodes) for node, total in pairs]
        values = [self._element(value, index) for value, _ in work.stores]
        for value, (_, target) in zip(values, work.stores, strict=True):
            self._store(target, index, value)
        if work.write:
            self._write_part(*work.write, index)
        return totals

    def _accumulate(self, node: Reduce, total: Value, index: Index, computed: list[Node]) -> Value:
        """A sum takes a product in one step."""
        code, op, term = self.code, node.combine, node.operands[0]
        if total.dtype != term.dtype:
            return code.apply(op, total, code.cast(self._element(term, index), total.dtype))
        fuses = op is Op.ADD and term.dtype.kind == "f" and term in computed
        if fuses and (pair := term.as_weighted()) and term.operands[2] in computed:
            weight, value = (self._element(x, index) for x in pair)
            return code.add_weighted(weight, value, total)
        if fuses and term.op is Op.MUL:
            return code.apply(Op.FMA, *(self._element(x, index) for x in term.operands), total)
        return code.apply(op, total, self._element(term, index))

    def compute(self, node: Node, index: Index = ()) -> Value:
        if isinstance(node, Read):
            return self._look_up(node.operands[0], self._accessed(node.access, index))
        values = [self._element(x, index) for x in node.operands]
        if isinstance(node, Call):
            return self.code.from_c(node.function, values)
        if node.op in (Op.CAST, Op.BITCAST, Op.COPY):
            return self.code.cast(values[0], node.dtype, same_bits=node.op is Op.BITCAST)
        return self.code.apply(node.op, *values)

    def _element(self, node: Node, index: Index) -> Value:
        if isinstance(node, Literal):
            return literal(node.value, node.dtype)
        if not node.extent:
            return self.scalars[node]
        if node not in self._elements:
            self._elements[node] = self._look_up(node, index)
        return self._elements[node]

    def _look_up(self, node: Node, index: Index) -> Value:
        """An element of a view, or of an array in memory."""
        if isinstance(node, Indices):
            return self.memory.value(index[node.axis])
        if node.op is Op.READ and node.is_view:
            return self.compute(node, index)
        buffer = self.memory.source(node.operands[0] if node.op is Op.RESHAPE else node)
        pitch = 0 if node.op is Op.RESHAPE else buffer.pitch
        return self.memory.load(buffer, self.memory.flat(index, node.extent, pitch))

    def _accessed(self, access: Sequence[Axis[Node]], index: Index) -> Index:
        memory, found = self.memory, []
        for along, stride, offset, start in access:
            position = Position.at(offset)
            if along is not None:
                position = memory.added(memory.scaled(index[along], stride), position)
            if start is not None:
                position = memory.added(position, Position(self._element(start, index)))
            found.append(position)
        return found

    def _store(self, target: Node, index: Index, value: Value) -> None:
        buffer = self.memory.target(target)
        at = self.memory.flat(index, target.extent, buffer.pitch)
        if mask := self.masks.get(target):
            value = self.code.apply(Op.SELECT, mask, value, self.memory.load(buffer, at))
        ends_row = buffer.pitch > 0 and at.ramp == 1 and buffer.pitch % self.memory.width == 0
        self.memory.store(buffer, at, value, ends_array=len(index) == 1 or ends_row)

    def _write_part(self, part: Part[Node], target: Node, index: Index) -> None:
        buffer, value = self.memory.target(target), self._element(part.values, index)
        at = self.memory.flat(self._accessed(part.access, index), target.extent, buffer.pitch)
        tests = [self.masks.get(target), self._element(part.keep, index) if part.keep else None]
        if part.combine or any(tests):
            old = self.memory.load(buffer, at)
            value = self.code.apply(part.combine, old, value) if part.combine else value
            for test in filter(None, tests):
                value = self.code.apply(Op.SELECT, test, value, old)
        self.memory.store(buffer, at, value)


def _repeats(node: Node, along: int) -> bool:
    """Whether it is a view whose elements are the same all along an axis."""
    return isinstance(node, Read) and node.is_view and all(x.along != along for x in node.access)
