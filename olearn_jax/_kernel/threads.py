"""A whole program as the function of one GPU thread, which plays a slice of one run.

    void thread(ptr directory, i32 run, i32 segments, i32 is_fresh)

The directory holds the number of runs, and then the address and the bytes of each of the plan's
`owners`. A segment is four integers: its first turn, the turn after its last, the row of the
results that it then writes or -1, and the row of the arguments that is read for those results.

The stages are inlined, and their arrays are the thread's own variables. What a run carries lies in
device memory between launches, and so do its results, with the run as their last axis.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._kernel.assembly import BYTE, WORD, ThreadAssembly, Value, literal
from olearn_jax._kernel.cpu import Target
from olearn_jax._kernel.emit import NAME, Emitter
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.memory import Layout, ThreadMemory
from olearn_jax._kernel.nodes import BOOL, INDEX, Node, Op, Table
from olearn_jax._kernel.passes import PassWriter
from olearn_jax._kernel.program import Program, Slot

TARGET = Target("nvptx64-nvidia-cuda", "", "", register_bytes=4)
FAULT, SEGMENTS = "fault", "segments"
# An array stays in registers only if all its indices are constants. A thread has 255 registers.
UNROLLED = 64
# The driver sets this much aside for each thread that the card can hold, beside JAX's share.
_MOST_THREAD_BYTES = 2**14
_BYTES_IN_THE_WIDEST_LOAD = 16
_PARAMETERS = "ptr %directory, i32 %run, i32 %segments, i32 %is_fresh"


class Script(NamedTuple):
    """The stages that begin a run, play each turn, end a segment, and write the results."""

    opening: tuple[str, ...]
    turn: tuple[str, ...]
    closing: tuple[str, ...]
    reporting: tuple[str, ...]


class FirstRows(NamedTuple):
    """The owner of each run's first row, as a 64-bit index into an argument that varies."""

    argument: Slot


class ThreadPlan:
    """The text of a thread, and the device memory that it needs.

    Args:
        program: A program for `TARGET`.
        script: The order of its stages.
        varying: The arguments that differ among the runs.
        tables: The arguments with a row for each turn.

    Attributes:
        carried: The slots that pass from launch to launch.
        constants: The tables of constants, by their owners.
        owners: The places of all that lies in device memory.
        digest: A hash of its text.
        turn_bytes: How much a thread carries from turn to turn.

    Raises:
        Unsupported: If a run's arrays are too large for a thread.
    """

    def __init__(
        self, program: Program, script: Script, varying: Sequence[Slot], tables: Sequence[Slot]
    ) -> None:
        writer = _ThreadWriter(program, varying, tables)
        self.carried = [x for name in script.opening for x in program.stages[name].written]
        self.results: list[Slot] = jax.tree.leaves(program.results)
        in_turns = [x for x in self.carried if x in program.inputs_of(script.turn)]
        self.text = writer.thread(script, self.carried, in_turns, self.results)
        self.digest = hashlib.sha256(self.text.encode()).digest()
        self.turn_bytes = sum(slot.bytes for slot in in_turns)
        self.declarations = list(writer.code.declarations)
        self.owners, self.constants = writer.owners, writer.constants


class _ThreadWriter:
    def __init__(self, program: Program, varying: Sequence[Slot], tables: Sequence[Slot]) -> None:
        self.program, self.varying, self.tables = program, varying, tables
        self.code = ThreadAssembly()
        self.arguments: list[Slot] = jax.tree.leaves(program.arguments)
        self.owners: dict[Hashable, int] = {FAULT: 0, SEGMENTS: 1}
        self.constants: dict[Hashable, np.ndarray] = {}
        self._entry: list[str] = []
        self._variables: dict[Hashable, str] = {}
        self._bytes = 0
        self._stages: dict[str, tuple[str, list[Node]]] = {}

    def thread(
        self, script: Script, carried: list[Slot], in_turns: list[Slot], results: list[Slot]
    ) -> str:
        code = self.code
        # What the turns do not need stays in device memory, and leaves them the registers.
        apart = [x for x in carried if x not in in_turns]
        self._run = code.cast(Value("%run", INDEX), WORD)
        has_erred = self._variable(FAULT, 1, BYTE)
        code.store(has_erred, literal(False, BOOL))

        def begin() -> None:
            self._call(script.opening)
            self._copy(carried, outward=True)

        def play_segment(index: Value) -> None:
            words = self._device(SEGMENTS, code.cast(index, WORD), 4 * INDEX.itemsize)
            first, end, row, coming = (
                code.load(code.offset(words, INDEX, literal(n)), INDEX, 1) for n in range(4)
            )

            def play() -> None:
                self._play_turns(script.turn, first, end)
                self._copy(apart)
                self._call(script.closing)
                self._copy(apart, outward=True)

            def report() -> None:
                self._copy(apart)
                self._call(script.reporting, end, self._rows(script.reporting, coming))
                self._copy(results, outward=True, row=code.cast(row, WORD))

            self._if(code.apply(Op.LT, first, end), play)
            self._if(code.apply(Op.LE, literal(0), row), report)

        self._if(code.apply(Op.NE, Value("%is_fresh", INDEX), literal(0)), begin)
        self._copy(in_turns)
        self._call(script.turn, plays=False)
        self._repeat(Value("%segments", INDEX), play_segment)
        self._copy(in_turns, outward=True)
        self._require(code.apply(Op.EQ, code.load(has_erred, BYTE, 1), literal(0, BYTE)))
        code.begin("fault", "ret void")
        code.store(self._place(FAULT)[0], literal(True, BOOL))

        head = f"define internal void @thread({_PARAMETERS}) alwaysinline #0 {{", "entry:"
        functions = [text for text, _ in self._stages.values()]
        return "\n".join([*functions, *head, *self._entry, *code.lines, "ret void }"])

    def _play_turns(self, names: Sequence[str], first: Value, end: Value) -> None:
        """The first row and the last are checked, so that those between need no check."""
        code, rows = self.code, self._rows(names, first)
        self._rows(names, code.apply(Op.SUB, end, literal(1)))

        def play_turn(done: Value) -> None:
            now = dict(rows)
            for slot in (x for x in rows if x in self.tables):
                start = code.apply(Op.MUL, code.cast(done, WORD), literal(slot.bytes, WORD))
                now[slot] = code.offset(rows[slot], BYTE, start)
                code.align(now[slot], math.gcd(slot.bytes, _BYTES_IN_THE_WIDEST_LOAD))
            self._call(names, code.apply(Op.ADD, first, done), now, is_set_up=True)

        self._repeat(code.apply(Op.SUB, end, first), play_turn)

    def _if(self, test: Value, body: Callable[[], None]) -> None:
        then, after = self.code.fresh(), self.code.fresh()
        self.code.begin(then, f"br {test.typed}, label %{then}, label %{after}")
        body()
        self.code.begin(after, f"br label %{after}")

    def _repeat(self, count: Value, body: Callable[[Value], tuple[()] | None]) -> None:
        self.code.count(count, 1, (), lambda index, _: body(index) or ())

    def _require(self, test: Value) -> None:
        self.code.begin(
            after := self.code.fresh(), f"br {test.typed}, label %{after}, label %fault"
        )

    def _variable(self, owner: Hashable, size: int, dtype: np.dtype) -> str:
        if owner not in self._variables:
            name = f"%{self.code.fresh()}"
            kind = Value("", BYTE if dtype == BOOL else dtype).type
            self._entry.append(f"{name} = alloca [{size} x {kind}], align 8")
            self._variables[owner] = f"ptr {name}"
            self._bytes += size * dtype.itemsize
            if self._bytes > _MOST_THREAD_BYTES:
                raise Unsupported(f"room in a GPU's thread for over {_MOST_THREAD_BYTES:,} bytes")
        return self._variables[owner]

    def _word(self, index: int) -> Value:
        """Read where it is needed, or LLVM would keep every address in registers for ever."""
        address = self.code.offset("ptr %directory", WORD, literal(index))
        return Value(self.code.effect(f"load volatile i64, {address}, align 8"), WORD)

    def _place(self, owner: Hashable) -> tuple[str, Value]:
        """The address and the bytes of an owner's device memory."""
        place = self.owners.setdefault(owner, len(self.owners))
        start = self.code.pure(f"inttoptr {self._word(1 + 2 * place).typed} to ptr addrspace(1)")
        address = self.code.pure(f"addrspacecast ptr addrspace(1) {start} to ptr")
        return f"ptr {address}", self._word(2 + 2 * place)

    def _row(self, place: tuple[str, Value], row: Value, size: Value) -> str:
        """The address of a row of `size` bytes. The thread ends if it is not all there."""
        code, start = self.code, self.code.apply(Op.MUL, row, size)
        self._require(code.apply(Op.LE, literal(0, WORD), row))
        self._require(code.apply(Op.LE, code.apply(Op.ADD, start, size), place[1]))
        return code.offset(place[0], BYTE, start)

    def _device(self, owner: Hashable, row: Value, size: int) -> str:
        return self._row(self._place(owner), row, literal(size, WORD))

    def _rows(self, names: Sequence[str], t: Value) -> dict[Slot, str]:
        """The addresses of the arguments that some stages read in turn t."""
        code, inputs = self.code, self.program.inputs_of(names)

        def address(slot: Slot) -> str:
            row = code.cast(t, WORD) if slot in self.tables else literal(0, WORD)
            if slot in self.varying:
                first = self._device(FirstRows(slot), self._run, WORD.itemsize)
                row = code.apply(Op.ADD, code.load(first, WORD, 1), row)
            return self._device(slot, row, slot.bytes)

        return {x: address(x) for x in self.arguments if x in inputs}

    def _own(self, slot: Slot) -> str:
        return self._variable(slot, math.prod(slot.aval.shape), slot.dtype)

    def _copy(
        self, slots: Iterable[Slot], outward: bool = False, row: Value = literal(0, WORD)
    ) -> None:
        for slot in slots:
            self._copy_slot(slot, outward, row)

    def _copy_slot(self, slot: Slot, outward: bool, row: Value) -> None:
        code, size, runs = self.code, math.prod(slot.aval.shape), self._word(0)
        self._require(code.apply(Op.LT, self._run, runs))
        start = self._row(
            self._place(slot), row, code.apply(Op.MUL, runs, literal(slot.bytes, WORD))
        )

        def copy(index: Value) -> None:
            far = code.apply(Op.ADD, code.apply(Op.MUL, code.cast(index, WORD), runs), self._run)
            ends = code.offset(start, slot.dtype, far), code.offset(own, slot.dtype, index)
            source, target = ends[::-1] if outward else ends
            code.store(target, code.load(source, slot.dtype, 1))

        own = self._own(slot)
        if size > UNROLLED:
            self._repeat(literal(size), copy)
        for index in range(size) if size <= UNROLLED else ():
            copy(literal(index))

    def _stage(self, name: str) -> list[Node]:
        """Write a stage's function. Returns the nodes that need further addresses."""
        if name not in self._stages:
            nodes, memory = self.program.stages[name].body.nodes, ThreadMemory(ThreadAssembly())
            given = [*nodes.fixed, *nodes.carried, *nodes.rows, *nodes.written]
            emitter = Emitter(PassWriter(memory, TARGET.register_bytes, UNROLLED))
            source = emitter.source(
                nodes, nodes.schedule(memory.varying), dict.fromkeys(given, Layout.SHARED)
            )
            self.code.declarations |= dict.fromkeys(source.declarations)
            text = source.text.replace(f"i1 @{NAME}(", f"internal i1 @stage.{name}(", 1)
            self._stages[name] = text.replace(") #0 {", ") alwaysinline #0 {", 1), memory.further
        return self._stages[name][1]

    def _call(
        self,
        names: Sequence[str],
        t: Value = literal(0),
        rows: dict[Slot, str] | None = None,
        is_set_up: bool = False,
        plays: bool = True,
    ) -> None:
        """Set up each stage and play one turn of it, as emit.py describes."""
        code, rows = self.code, self._rows(names, t) if rows is None else rows
        for name in names:
            _, inputs, carried, written, _ = self.program.stages[name]
            if not (carried or written):
                continue
            addresses = ["ptr null", self._variables[FAULT]]
            addresses += [rows.get(x) or self._own(x) for x in inputs]
            addresses += map(self._own, written)
            addresses += [self._further(name, *x) for x in enumerate(self._stage(name))]
            self._entry.append(f"%{(table := code.fresh())} = alloca [{len(addresses)} x ptr]")
            for index, address in enumerate(addresses):
                place = code.offset(f"ptr %{table}", WORD, literal(index))
                code.lines.append(f"store {address}, {place}")
            for count in [0] * (not is_set_up) + [1] * plays:
                given = f"ptr %{table}, {t.typed}, i32 {count}, i64 0, i64 0"
                code.lines.append(f"call i1 @stage.{name}({given})")

    def _further(self, stage: str, index: int, node: Node) -> str:
        if not isinstance(node, Table):
            return self._variable((stage, index), math.prod(node.extent), node.dtype)
        self.constants[stage, index] = node.values
        return self._device((stage, index), literal(0, WORD), node.values.nbytes)
