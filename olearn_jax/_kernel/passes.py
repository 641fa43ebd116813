"""The code of one pass: its loops, and the elements that it computes, reduces and stores.

A varying pass has the lanes in its vectors. A shared pass has its last axis in them.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from olearn_jax._kernel.assembly import Value, counting, literal
from olearn_jax._kernel.graph import identity
from olearn_jax._kernel.memory import Memory, Position
from olearn_jax._kernel.nodes import (
    Axis,
    Call,
    Indices,
    Literal,
    Node,
    Op,
    Part,
    Read,
    Reduce,
    Shape,
)
from olearn_jax._kernel.schedule import Pass

Index: TypeAlias = Sequence[Position]
Values: TypeAlias = Sequence[Value]


class PassWriter:
    """Writes passes. A register holds `vector` elements of a shared array.

    A pass of up to `unrolled` elements is written out, without loops.

    Attributes:
        scalars: The values of the scalar nodes that have been computed.
        masks: For a node that a loop carries, the lanes that are still in that loop.
    """

    def __init__(self, memory: Memory, vector: int, unrolled: int = 0) -> None:
        self.memory, self.code, self.vector, self.unrolled = memory, memory.code, vector, unrolled
        self.scalars: dict[Node, Value] = {}
        self.masks: dict[Node, Value] = {}
        self._elements: dict[Node, Value] = {}  # Those at the current position.

    def write(self, work: Pass) -> None:
        code, memory, extent = self.code, self.memory, work.extent
        if extent and not work.varies and not (work.write and _may_collide(work.write[0])):
            widest = self.vector * (2 if extent[-1] >= 4 * self.vector > 4 else 1)
            memory.width = min(widest, 1 << (extent[-1] - 1).bit_length())
        width = memory.lanes.width if work.varies else memory.width
        kept = [axis for axis in range(len(extent)) if axis not in work.reduced]
        reduces_vectors = not work.varies and len(extent) - 1 in work.reduced
        index = [Position()] * len(extent)

        def at_position(totals: Values) -> Values:
            following = self._visit(work, index, totals)
            if not reduces_vectors or (mask := memory.mask) is None:
                return following
            return [code.apply(Op.SELECT, mask, *x) for x in zip(following, totals, strict=True)]

        def at_kept_position(_: Values) -> Values:
            empty = [literal(identity(x.combine, x.dtype), x.dtype) for x in work.reductions]
            first = [code.widen(x, width) for x in empty]
            totals = self._nest(extent, work.reduced, index, first, at_position)
            for node, total in zip(work.reductions, totals, strict=True):
                total = code.across(node.combine, total) if reduces_vectors else total
                if node.extent:
                    self._store(node, [index[axis] for axis in kept], total)
                else:
                    self.scalars[node] = total
            return ()

        self._nest(extent, kept, index, (), at_kept_position)
        memory.width, self._elements = 1, {}

    def _nest(
        self,
        extent: Shape,
        axes: Sequence[int],
        index: list[Position],
        values: Values,
        body: Callable[[Values], Values],
    ) -> Values:
        """values = body(values), with `index` at each position along some axes."""
        if not axes:
            return body(values)
        memory, size = self.memory, extent[axes[0]]
        step = memory.width if axes[0] == len(extent) - 1 else 1

        def turn(start: Value | int, values: Values) -> Values:
            index[axes[0]], outer = Position(start, int(step > 1)), memory.mask
            if size % step:
                left = memory.added(Position(size), memory.scaled(Position(start), -1))
                memory.mask = self.code.apply(Op.LT, counting(step), memory.value(left))
            values = self._nest(extent, axes[1:], index, values, body)
            memory.mask = outer
            return values

        if size > step and math.prod(extent) > self.unrolled:
            return self.code.count(literal(size), step, values, turn)
        for start in range(0, max(size, 1), step):
            values = turn(start, values)
        return values

    def _visit(self, work: Pass, index: Index, totals: Values) -> Values:
        """All is read before anything is stored, so a pass may overwrite what it reads."""
        self._elements = {}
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
        """A sum takes a product in one step, and leaves out a term that is selected to be 0."""
        code, op, term, kept = self.code, node.combine, node.operands[0], None
        fuses = op is Op.ADD and term.dtype.kind == "f" and term in computed
        if fuses and term.op is Op.SELECT and term.operands[1].is_zero:
            test, _, otherwise = term.operands
            if test.op is Op.EQ and test in computed:
                term, (weight, zero) = otherwise, test.operands
                is_product = term.op is Op.MUL and term in computed
                if is_product and zero.is_zero and weight in term.operands:
                    left, right = term.operands
                    value = right if left is weight else left
                    return code.add_weighted(
                        self._element(weight, index), self._element(value, index), total
                    )
                kept = code.apply(Op.NE, *(self._element(x, index) for x in test.operands))
        if fuses and term.op is Op.MUL and term in computed:
            added = code.apply(Op.FMA, *(self._element(x, index) for x in term.operands), total)
        else:
            added = code.apply(op, total, self._element(term, index))
        return added if kept is None else code.apply(Op.SELECT, kept, added, total)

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
        return self.memory.load(buffer, self.memory.flat(index, node.extent))

    def _accessed(self, access: Sequence[Axis[Node]], index: Index) -> Index:
        memory, found = self.memory, []
        for along, stride, offset, start in access:
            position = Position(offset)
            if along is not None:
                position = memory.added(memory.scaled(index[along], stride), position)
            if start is not None:
                position = memory.added(position, Position(self._element(start, index)))
            found.append(position)
        return found

    def _store(self, target: Node, index: Index, value: Value) -> None:
        buffer, at = self.memory.target(target), self.memory.flat(index, target.extent)
        if mask := self.masks.get(target):
            value = self.code.apply(Op.SELECT, mask, value, self.memory.load(buffer, at))
        self.memory.store(buffer, at, value, ends_array=len(index) == 1)

    def _write_part(self, part: Part[Node], target: Node, index: Index) -> None:
        buffer, value = self.memory.target(target), self._element(part.values, index)
        at = self.memory.flat(self._accessed(part.access, index), target.extent)
        tests = [self.masks.get(target), self._element(part.keep, index) if part.keep else None]
        if part.combine or any(tests):
            old = self.memory.load(buffer, at)
            value = self.code.apply(part.combine, old, value) if part.combine else value
            for test in filter(None, tests):
                value = self.code.apply(Op.SELECT, test, value, old)
        self.memory.store(buffer, at, value)


def _may_collide(part: Part[Node]) -> bool:
    """Whether a scatter may write one element twice, so that it must take its updates in turn."""
    is_scattered = any(axis.start and axis.start.extent for axis in part.access)
    return is_scattered or all(axis.along != len(part.extent) - 1 for axis in part.access)
