"""A body's schedule as one function in LLVM's text.

    i1 kernel(ptr addresses, i32 first, i32 count, i64 row_to_read, i64 row_to_write)

It plays `count` turns of the body, numbered from `first`. With a count of 0 it computes what is the
same in every turn, which must be done before the others. The addresses are those of its scratch
memory, of the body's inputs, of the arrays that it writes, and of its tables of constants. Before
them all stands the number of lanes that hold a run.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.assembly import WORD, Value, literal
from olearn_jax._kernel.memory import Layout, Position
from olearn_jax._kernel.nodes import BOOL, INDEX, Node, Op
from olearn_jax._kernel.passes import PassWriter
from olearn_jax._kernel.schedule import Pass, Repeat, Schedule, Step

NAME = "kernel"
_PARAMETERS = "ptr %addresses, i32 %first, i32 %count, i64 %read, i64 %write"


class Signature(NamedTuple):
    """A body's nodes. A turn reads a row of `rows`, and stores `results` in carried + written.

    If there is an `alarm`, it is computed from what is carried after the last turn of a call. The
    kernel returns whether it is true in any lane.
    """

    fixed: list[Node]
    carried: list[Node]
    rows: list[Node]
    turn: Node
    written: list[Node]
    results: list[Node]
    alarm: Node | None = None

    def schedule(self, varying: set[Node]) -> Schedule:
        moves = zip(self.results, [*self.carried, *self.written], strict=True)
        schedule = Schedule(1, varying, list(moves))
        schedule.store_in_place()
        return schedule


class Source(NamedTuple):
    text: str
    declarations: list[str]
    scratch_bytes: int
    tables: list[np.ndarray]


class Emitter:
    """Writes one kernel."""

    def __init__(self, passes: PassWriter) -> None:
        self.passes, self.memory, self.code = passes, passes.memory, passes.code
        self.varying = self.memory.varying
        # The lanes that are still in the innermost loop that lanes leave at different times.
        self._active: Value | None = None

    def source(
        self, nodes: Signature, body: Schedule, layouts: Mapping[Node, Layout], is_hot: bool = False
    ) -> Source:
        """If it `is_hot`, its turns are so many that even their short passes should be fast."""
        code, memory = self.code, self.memory
        for node in [*nodes.fixed, *nodes.carried, *nodes.rows, *nodes.written]:
            memory.bind(node, layouts[node], is_padded=node in nodes.carried)
        spaced = self._spaced(nodes.carried)
        logging.getLogger(__name__).debug("The schedule of a turn:\n%s", body)
        alarm = Schedule(1, self.varying, [], [nodes.alarm] if nodes.alarm else [])
        outside = list(dict.fromkeys([*body.outside, *alarm.outside]))
        # The set-up leaves its scalars in memory for the turns.
        scalars = [x for x in outside if not x.extent and x.op is not Op.LITERAL]
        self._saved = {node: memory.allocate(node) for node in scalars}
        varying, shared = ([x for x in scalars if (x in self.varying) == y] for y in (True, False))

        starts = code.pure("icmp eq i32 %count, 0")
        code.begin("setup", f"br i1 {starts}, label %setup, label %play")
        setup = Schedule(0, self.varying, [], outside).steps
        self._in_vectors(setup, after=lambda: self._save(varying))
        self._save(shared)
        self._in_vectors(body.opening)
        code.begin("play", "ret i1 0")
        self._restore(shared)
        memory.is_local = True
        self.passes.least_fast = 0 if is_hot else self.passes.least_fast

        def turn(count: Value, _: Sequence[Value]) -> Sequence[Value]:
            self.passes.scalars[nodes.turn] = code.apply(Op.ADD, Value("%first", INDEX), count)
            for first, group in (("%read", nodes.rows), ("%write", nodes.written)):
                for node in group:
                    row = code.apply(Op.ADD, Value(first, WORD), code.cast(count, WORD))
                    memory.move_to_row(node, row)
            steps = [x for x in body.steps if x is not nodes.turn]
            self._in_vectors(steps, before=lambda: self._restore(varying))
            return ()

        self._copy(spaced)
        code.count(Value("%count", INDEX), 1, (), turn)
        self._in_vectors(body.closing, before=lambda: self._restore(varying))
        self._copy([(inner, outer) for outer, inner in spaced])
        has_rung = self._sounded(nodes.alarm, alarm.steps, varying).typed if nodes.alarm else "i1 0"
        head = f"define i1 @{NAME}({_PARAMETERS}) #0 {{", "entry:", *memory.entry
        text = "\n".join([*head, *code.lines, f"ret {has_rung} }}"])
        return Source(text, list(code.declarations), memory.scratch_bytes, memory.tables)

    def _spaced(self, carried: list[Node]) -> list[tuple[Node, Node]]:
        """A matrix with a pitch is played in a copy. Each pair has the caller's and that copy."""
        memory = self.memory
        pairs = [(x.later(), x) for x in carried if x.extent in memory.pitches]
        for outer, inner in pairs:
            memory.buffers |= {outer: memory.buffers[inner], inner: memory.allocate(inner)}
        return pairs

    def _copy(self, moves: list[tuple[Node, Node]]) -> None:
        for value, target in moves:
            varies = self.memory.buffers[target].layout != Layout.SHARED
            self._in_vectors([Pass(value.extent, varies, stores=[(value, target)])])

    def _sounded(self, alarm: Node, steps: Sequence[Step], saved: list[Node]) -> Value:
        code, memory = self.code, self.memory
        has_rung = memory.allocate(Node(Op.ARGUMENT, (), (), BOOL))
        memory.store(has_rung, Position(), literal(False, BOOL))

        def ring() -> None:
            rings = code.across(Op.OR, self.passes.scalars[alarm])
            memory.store(has_rung, Position(), code.apply(Op.OR, memory.load(has_rung), rings))

        self._in_vectors(steps, before=lambda: self._restore(saved), after=ring)
        if alarm not in self.varying:
            ring()
        return memory.load(has_rung)

    def _save(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.memory.store(self._saved[node], Position(), self.passes.scalars[node])

    def _restore(self, nodes: Iterable[Node]) -> None:
        self.passes.scalars |= {node: self.memory.load(self._saved[node]) for node in nodes}

    def _in_vectors(
        self,
        steps: Sequence[Step],
        before: Callable[[], object] = tuple,
        after: Callable[[], object] = tuple,
    ) -> None:
        """The steps from the first that varies to the last are taken for each vector of lanes."""
        places = [index for index, step in enumerate(steps) if self._varies(step)]
        start, end = (places[0], places[-1] + 1) if places else (0, 0)

        def for_vector(first_lane: Value, _: Sequence[Value] = ()) -> Sequence[Value]:
            self.memory.first_lane = first_lane
            before()
            self._steps(steps[start:end])
            after()
            return ()

        self._steps(steps[:start])
        if places and (lanes := self.memory.lanes).total > lanes.width:
            self.code.count(self.memory.used_lanes, lanes.width, (), for_vector)
        elif places:
            for_vector(literal(0))
        self._steps(steps[end:])

    def _varies(self, step: Step) -> bool:
        if isinstance(step, Repeat):
            return any(map(self._varies, step.opening + step.steps))
        return step.varies if isinstance(step, Pass) else step in self.varying

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Pass):
                self._pass(step)
            elif isinstance(step, Repeat):
                self._repeat(step)
            else:
                self.passes.scalars[step] = self._scalar(step)

    def _scalar(self, node: Node) -> Value:
        if node.op in (Op.ARGUMENT, Op.RESULT, Op.WRITE):
            return self.memory.load(self.memory.source(node))
        value = self.passes.compute(node)
        # LLVM would repeat a bare comparison inside every loop that reads it.
        is_mask = value.dtype == BOOL and value.width > 1
        return self.code.apply(Op.AND, value, value) if is_mask else value

    def _pass(self, work: Pass) -> None:
        if work.shortcut is None:
            return self.passes.write(work)
        code, (whole, short, end) = self.code, (self.code.fresh() for _ in range(3))
        test = code.across(Op.OR, self.passes.scalars[work.shortcut.test])
        code.begin(short, f"br {test.typed}, label %{whole}, label %{short}")
        self.passes.write(work.shortcut.work)
        code.begin(whole, f"br label %{end}")
        self.passes.write(work)
        return code.begin(end, f"br label %{end}")

    def _repeat(self, loop: Repeat) -> None:
        code, outer = self.code, self._active
        test, body, end = code.fresh(), code.fresh(), code.fresh()
        self._steps(loop.opening)
        code.begin(test, f"br label %{test}")
        goes = self.memory.load(self.memory.source(loop.carried[0]))
        if goes.width > 1:
            self._active = goes = goes if outer is None else code.apply(Op.AND, goes, outer)
            self.passes.masks |= dict.fromkeys(loop.carried, goes)
        code.begin(body, f"br {code.across(Op.OR, goes).typed}, label %{body}, label %{end}")
        self._steps(loop.steps)
        code.begin(end, f"br label %{test}")
        self._active = outer
