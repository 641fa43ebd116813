"""A schedule as one function in LLVM's text.

    void kernel(ptr addresses, i32 first, i32 count, i64 row_to_read, i64 row_to_write)

It plays `count` turns of the body, numbered from `first`. With a count of 0 it computes what is the
same in every turn, which must be done before the others. The addresses are those of its scratch
memory, of the body's inputs, of the arrays that it writes, and of its tables of constants. Before
them all stands the number of lanes that hold a run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.assembly import BYTE, Assembly, Value, counting, literal
from olearn_jax._kernel.graph import BOOL, INDEX, Access, Node, Part, Shape, identity
from olearn_jax._kernel.memory import Buffer, Lanes, Layout, Memory, Position, padded
from olearn_jax._kernel.schedule import Pass, Repeat, Schedule, Step

NAME = "kernel"
_ROW = np.dtype(np.int64)
Index = Sequence[Position]


class Signature(NamedTuple):
    """A body's nodes. Each turn reads a row of `rows`, and stores `results` in carried + written."""

    fixed: list[Node]
    carried: list[Node]
    rows: list[Node]
    turn: Node
    written: list[Node]
    results: list[Node]


class Source(NamedTuple):
    text: str
    declarations: list[str]
    scratch_bytes: int
    tables: list[np.ndarray]


class Emitter:
    """Writes one kernel. A register holds `vector` elements of a shared array."""

    def __init__(self, varying: set[Node], lanes: Lanes, vector: int) -> None:
        self.varying, self.lanes, self.vector = varying, lanes, vector
        self.code = Assembly()
        self.memory = Memory(self.code, lanes)
        self.entry: list[str] = []
        self.buffers: dict[Node, Buffer] = {}
        self.scalars: dict[Node, Value] = {}
        self.elements: dict[Node, Value] = {}  # Those at the current position of a pass.
        self.tables: list[np.ndarray] = []
        self.scratch_bytes = self.addresses = 0
        self.is_playing = False
        # The lanes that are still in the innermost loop that lanes leave at different times.
        self.active: Value | None = None
        self.masks: dict[Node, Value] = {}

    def source(self, nodes: Signature, layouts: Mapping[Node, Layout]) -> Source:
        code, memory = self.code, self.memory
        used = self._at_entry("i32", f"ptrtoint {self._next_address()} to i32").split()[1]
        self.used_lanes, self.scratch = Value(used, INDEX), self._next_address()
        for node in [*nodes.fixed, *nodes.carried, *nodes.rows, *nodes.written]:
            is_padded = node in nodes.carried
            self.buffers[node] = Buffer(self._next_address(), node.dtype, layouts[node], is_padded)
        moves = zip(nodes.results, [*nodes.carried, *nodes.written], strict=True)
        body = Schedule(1, self.varying, list(moves))
        scalars = [x for x in body.outside if not x.extent and x.op != "literal"]
        saved = {node: self._allocate(node) for node in scalars}

        def save(varies: bool) -> None:
            for node in (x for x in saved if (x in self.varying) == varies):
                memory.store(saved[node], Position(), self.scalars[node])

        def restore(varies: bool) -> None:
            for node in (x for x in saved if (x in self.varying) == varies):
                self.scalars[node] = memory.load(saved[node], Position())

        starts = code.pure("icmp eq i32 %count, 0")
        code.begin("setup", f"br i1 {starts}, label %setup, label %play")
        self._in_vectors(Schedule(0, self.varying, [], body.outside).steps, after=save)
        save(False)
        code.begin("play", "ret void")
        restore(False)
        self.is_playing = True

        def turn(count: Value, _: Sequence[Value]) -> Sequence[Value]:
            self.scalars[nodes.turn] = code.apply("add", Value("%first", INDEX), count)
            for first, group in (("%read", nodes.rows), ("%write", nodes.written)):
                row = code.apply("add", Value(first, _ROW), code.cast(count, _ROW))
                self.buffers |= {node: self._row(node, row) for node in group}
            self._in_vectors([x for x in body.steps if x is not nodes.turn], before=restore)
            return ()

        code.count(Value("%count", INDEX), 1, (), turn)
        parameters = "ptr %addresses, i32 %first, i32 %count, i64 %read, i64 %write"
        head = [f"define void @{NAME}({parameters}) #0 {{", "entry:"]
        text = "\n".join([*head, *self.entry, *code.lines, "ret void }"])
        return Source(text, list(code.declarations), self.scratch_bytes, self.tables)

    def _at_entry(self, kind: str, instruction: str) -> str:
        name = f"%{self.code.fresh()}"
        self.entry.append(f"{name} = {instruction}")
        return f"{kind} {name}"

    def _next_address(self) -> str:
        place = self._at_entry("ptr", f"getelementptr i64, ptr %addresses, i32 {self.addresses}")
        self.addresses += 1
        return self._at_entry("ptr", f"load ptr, {place}")

    def _bytes(self, node: Node, buffer: Buffer) -> int:
        lanes = self.lanes[buffer.is_local] if buffer.layout == Layout.LANES else 1
        return math.prod(node.extent) * node.dtype.itemsize * lanes

    def _row(self, node: Node, row: Value) -> Buffer:
        buffer = self.buffers[node]
        start = self.code.apply("mul", row, literal(self._bytes(node, buffer), _ROW))
        if buffer.layout == Layout.APART:
            return buffer._replace(skip=start)
        return buffer._replace(pointer=self.code.offset(buffer.pointer, BYTE, start))

    def _allocate(self, node: Node) -> Buffer:
        """What a turn computes is used up before the next vector of lanes needs the room."""
        start = self._at_entry("ptr", f"getelementptr i8, {self.scratch}, i64 {self.scratch_bytes}")
        buffer = Buffer(start, node.dtype, Layout(node in self.varying), True, self.is_playing)
        self.scratch_bytes += padded(self._bytes(node, buffer))
        return buffer

    def _buffer(self, node: Node) -> Buffer:
        node = node.params if node.op == "result" else node
        if node not in self.buffers and node.op == "table":
            self.tables.append(node.params)
            self.buffers[node] = Buffer(self._next_address(), node.dtype, Layout.SHARED, False)
        return self.buffers[node]

    def _target(self, node: Node) -> Buffer:
        if node not in self.buffers:
            self.buffers[node] = self._allocate(node)
        return self.buffers[node]

    def _in_vectors(
        self, steps: Sequence[Step], before: Callable = bool, after: Callable = bool
    ) -> None:
        """The steps from the first that varies to the last are taken for each vector of lanes."""
        places = [index for index, step in enumerate(steps) if self._varies(step)]
        start, end = (places[0], places[-1] + 1) if places else (0, 0)

        def for_vector(first_lane: Value | int, _: Sequence[Value]) -> Sequence[Value]:
            self.memory.first_lane = Position(first_lane)
            before(True)
            self._steps(steps[start:end])
            after(True)
            return ()

        self._steps(steps[:start])
        if places and self.lanes.count > self.lanes.width:
            self.code.count(self.used_lanes, self.lanes.width, (), for_vector)
        elif places:
            for_vector(0, ())
        self._steps(steps[end:])

    def _varies(self, step: Step) -> bool:
        if isinstance(step, Repeat):
            return any(map(self._varies, step.steps))
        return step.varies if isinstance(step, Pass) else step in self.varying

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Pass):
                self._pass(step)
            elif isinstance(step, Repeat):
                self._repeat(step)
            elif step.op in ("argument", "result", "write"):
                self.scalars[step] = self.memory.load(self._buffer(step), Position())
            else:
                self.scalars[step] = value = self._compute(step, ())
                if step.dtype == BOOL and value.width > 1:
                    # LLVM would repeat a bare comparison inside every loop that reads it.
                    self.scalars[step] = self.code.apply("and", value, value)

    def _repeat(self, loop: Repeat) -> None:
        code, outer = self.code, self.active
        test, body, end = code.fresh(), code.fresh(), code.fresh()
        code.begin(test, f"br label %{test}")
        goes = self.memory.load(self.buffers[loop.carried[0]], Position())
        if goes.width > 1:
            self.active = goes = goes if outer is None else code.apply("and", goes, outer)
            self.masks |= dict.fromkeys(loop.carried, goes)
        code.begin(body, f"br {code.across('or', goes).typed}, label %{body}, label %{end}")
        self._steps(loop.steps)
        code.begin(end, f"br label %{test}")
        self.active = outer

    def _pass(self, work: Pass) -> None:
        code, memory, extent = self.code, self.memory, work.extent
        if extent and not work.varies and not (work.write and _may_collide(work.write[0])):
            widest = self.vector * (2 if extent[-1] >= 4 * self.vector else 1)
            memory.width = min(widest, 1 << (extent[-1] - 1).bit_length())
        width = self.lanes.width if work.varies else memory.width
        kept = [axis for axis in range(len(extent)) if axis not in work.reduced]
        index = [Position()] * len(extent)
        empty = [literal(identity(x.params[0], x.dtype), x.dtype) for x in work.reductions]

        def at_position(totals: Sequence[Value]) -> Sequence[Value]:
            self.elements = {}
            for node in work.nodes:
                self.elements[node] = self._compute(node, index)
            is_ragged = memory.mask is not None and len(extent) - 1 in work.reduced
            pairs = list(zip(work.reductions, totals, strict=True))
            following = [self._accumulate(node, total, index, work.nodes) for node, total in pairs]
            values = [self._element(value, index) for value, _ in work.stores]
            for value, (_, target) in zip(values, work.stores, strict=True):
                self._store(target, index, value)
            if work.write:
                self._write(*work.write, index)
            if is_ragged:
                return [
                    code.apply("select", memory.mask, *x)
                    for x in zip(following, totals, strict=True)
                ]
            return following

        def at_kept_position(_: Sequence[Value]) -> Sequence[Value]:
            first = [code.widen(x, width) for x in empty]
            totals = self._nest(extent, work.reduced, index, first, at_position)
            for node, total in zip(work.reductions, totals, strict=True):
                if not work.varies and len(extent) - 1 in work.reduced:
                    total = code.across(node.params[0], total)
                if node.extent:
                    self._store(node, [index[axis] for axis in kept], total)
                else:
                    self.scalars[node] = total
            return ()

        self._nest(extent, kept, index, (), at_kept_position)
        memory.width, self.elements = 1, {}

    def _accumulate(self, node: Node, total: Value, index: Index, computed: list[Node]) -> Value:
        """A sum takes a product in one step, and leaves out a term that is selected to be 0."""
        code, op, term, kept = self.code, node.params[0], node.operands[0], None
        fuses = op == "add" and term.dtype.kind == "f" and term in computed
        if fuses and term.op == "select" and term.operands[1].is_zero:
            test, _, otherwise = term.operands
            if test.op == "eq" and test in computed:
                term = otherwise
                kept = code.apply("ne", *(self._element(x, index) for x in test.operands))
        if fuses and term.op == "mul" and term in computed:
            added = code.apply("fma", *(self._element(x, index) for x in term.operands), total)
        else:
            added = code.apply(op, total, self._element(term, index))
        return added if kept is None else code.apply("select", kept, added, total)

    def _nest(
        self,
        extent: Shape,
        axes: Sequence[int],
        index: list[Position],
        values: Sequence[Value],
        body: Callable[[Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        """values = body(values), with `index` at each position along some axes."""
        if not axes:
            return body(values)
        memory, size = self.memory, extent[axes[0]]
        step = memory.width if axes[0] == len(extent) - 1 else 1

        def turn(start: Value | int, values: Sequence[Value]) -> Sequence[Value]:
            index[axes[0]], outer = Position(start, int(step > 1)), memory.mask
            if size % step:
                left = memory.added(Position(size), memory.scaled(Position(start), -1))
                memory.mask = self.code.apply("lt", counting(step), memory.value(left))
            values = self._nest(extent, axes[1:], index, values, body)
            memory.mask = outer
            return values

        return (
            turn(0, values) if size <= step else self.code.count(literal(size), step, values, turn)
        )

    def _element(self, node: Node, index: Index) -> Value:
        if node.op == "literal":
            return literal(node.params, node.dtype)
        if not node.extent:
            return self.scalars[node]
        if node not in self.elements:
            self.elements[node] = self._look_up(node, index)
        return self.elements[node]

    def _look_up(self, node: Node, index: Index) -> Value:
        """An element of a view, or of an array in memory."""
        if node.op == "index":
            return self.memory.value(index[node.params])
        if node.op == "read" and node.is_view:
            return self._compute(node, index)
        source = node.operands[0] if node.op == "reshape" else node
        return self.memory.load(self._buffer(source), self.memory.flat(index, node.extent))

    def _compute(self, node: Node, index: Index) -> Value:
        if node.op == "read":
            return self._look_up(node.operands[0], self._accessed(node.params, index))
        values = [self._element(x, index) for x in node.operands]
        if node.op in ("cast", "bitcast", "copy"):
            return self.code.cast(values[0], node.dtype, same_bits=node.op == "bitcast")
        return self.code.apply(node.op, *values)

    def _accessed(self, access: Access, index: Index) -> Index:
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
        buffer, at = self._target(target), self.memory.flat(index, target.extent)
        if target in self.masks:
            value = self.code.apply(
                "select", self.masks[target], value, self.memory.load(buffer, at)
            )
        self.memory.store(buffer, at, value, ends_array=len(index) == 1)

    def _write(self, part: Part, target: Node, index: Index) -> None:
        buffer, value = self._target(target), self._element(part.values, index)
        at = self.memory.flat(self._accessed(part.access, index), target.extent)
        tests = [self.masks.get(target), part.keep and self._element(part.keep, index)]
        if part.combine or any(tests):
            old = self.memory.load(buffer, at)
            value = self.code.apply(part.combine, old, value) if part.combine else value
            for test in filter(None, tests):
                value = self.code.apply("select", test, value, old)
        self.memory.store(buffer, at, value)


def _may_collide(part: Part) -> bool:
    """Whether a scatter may write one element twice, so that it must take its updates in turn."""
    is_scattered = any(axis.start and axis.start.extent for axis in part.access)
    return is_scattered or all(axis.along != len(part.extent) - 1 for axis in part.access)
