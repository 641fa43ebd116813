"""The order of the work: which values vary among the lanes, and which arrays share a pass.

An array is computed an element at a time, inside the pass that needs it. It is held in memory only
if it is read at other positions, if it enters a loop, or if a later pass would have to repeat it.
"""

import functools
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from olearn_jax._kernel.graph import Graph, trace_back
from olearn_jax._kernel.nodes import (
    BOOL,
    COMPARISONS,
    Loop,
    Node,
    Op,
    Part,
    Reduce,
    Result,
    Shape,
    Write,
)

_IN_MEMORY = {Op.ARGUMENT, Op.TABLE, Op.RESULT, Op.REDUCE, Op.WRITE}
_CHEAP = {Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.NEG, Op.ABS, Op.AND, Op.OR, Op.XOR, Op.BITCAST}
_LOOKING_UP = Op.READ, Op.RESHAPE
_OPERATIONS = {Op.DIV: 6, Op.SQRT: 8, Op.REM: 30, Op.CALL: 300, Op.READ: 16}
_LONG_ARRAY = 64
# A stage counts the rounds of varying work, and then the shared passes since the last of them.
_Stage: TypeAlias = tuple[float, float]
_LAST: _Stage = math.inf, math.inf
Move: TypeAlias = tuple[Node, Node]
_Write: TypeAlias = tuple[Part[Node], Node]


@dataclass
class Pass:
    """One loop nest over an extent. At each position it computes `nodes`, and then uses them."""

    extent: Shape
    varies: bool
    reduced: tuple[int, ...] = ()
    reductions: list[Reduce] = field(default_factory=list)
    stores: list[Move] = field(default_factory=list)  # A value, and the node to store it as.
    write: _Write | None = None
    nodes: list[Node] = field(default_factory=list)
    homes: dict[Node, Node] = field(default_factory=dict)  # Where later steps find some values.
    turns: "Turns | None" = None
    shortcut: "Shortcut | None" = None

    @property
    def outputs(self) -> list[Node]:
        """All that its stores and its write need."""
        return [value for value, _ in self.stores] + (self.write[0].operands if self.write else [])

    @functools.cached_property
    def inputs(self) -> list[Node]:
        """The arrays that it looks up and does not compute, once the schedule is complete."""
        used = [x for node in [*self.nodes, *self.reductions] for x in _aligned_operands(node)]
        computed = set(self.nodes)
        return [x for x in dict.fromkeys(used + self.outputs) if x.extent and x not in computed]

    @property
    def whole_arrays(self) -> list[Node]:
        """Those that it stores, and those that it reads other than through a view."""
        read = [x for x in self.inputs if not x.is_view]
        return list(dict.fromkeys([*(target for _, target in self.stores), *read]))

    @functools.cached_property
    def operations(self) -> int:
        """About how many a position takes."""
        computing = sum(_OPERATIONS.get(x.op, 1) for x in self.nodes) + len(self.reductions)
        return computing + len(self.inputs) + len(self.stores) + bool(self.write)

    def reading(
        self, successors: Mapping[Node, Node], simplified: Callable[[Node], Node] = lambda x: x
    ) -> "Pass":
        """The same stores, computed from the successors of some of its inputs."""
        successors, nodes = dict(successors), []
        for node in self.nodes:
            nodes.append(node.reading(successors))
            successors[node] = simplified(nodes[-1])
        stores = [(successors.get(value, value), target) for value, target in self.stores]
        return replace(self, nodes=nodes, stores=stores)

    def pruned(self) -> "Pass":
        """Without the nodes that nothing in it uses."""
        used = {*self.outputs, *(x.operands[0] for x in self.reductions)}
        for node in reversed(self.nodes):
            used.update(node.operands if node in used else ())
        homes = {value: home for value, home in self.homes.items() if (value, home) in self.stores}
        return replace(self, nodes=[x for x in self.nodes if x in used], homes=homes)

    def __str__(self) -> str:
        stores = [f"{b!r} <- {a!r}" for a, b in [*self.stores, *filter(None, [self.write])]]
        title = f"{'varying' if self.varies else 'shared'} pass over {self.extent}"
        title += f", in turns up to {self.turns.total!r}" if self.turns else ""
        shortcut = [f"unless {self.shortcut.test!r}, {self.shortcut.work}"] if self.shortcut else []
        return _listing(title, [*self.nodes, *self.reductions, *stores, *shortcut])


class Turns(NamedTuple):
    """A pass that overwrites its own inputs is made `total` times. `number` counts them from 0."""

    number: Node
    total: Node
    are_few: bool = False  # If so, its code is short rather than fast.


class Shortcut(NamedTuple):
    """What takes the place of a pass if a test is false in every lane."""

    test: Node
    work: Pass


class Repeat(NamedTuple):
    """A loop: the steps that store what it carries, and then those of its body."""

    carried: Sequence[Node]
    opening: list["Step"]
    steps: list["Step"]
    is_branch: bool  # Whether it turns at most once.

    def __str__(self) -> str:
        return "\n".join([*map(str, self.opening), _listing("repeat", self.steps)])


Step: TypeAlias = Node | Pass | Repeat  # A bare node is a scalar.


def _listing(title: str, items: Iterable[object]) -> str:
    return "\n".join([f"{title}:", *(textwrap.indent(str(x), "  ") for x in items)])


def spread(graph: Graph, sources: Iterable[Node], feedback: Iterable[Move]) -> set[Node]:
    """All that varies among the lanes if the sources do. `feedback` is what the kernel carries."""
    feeds: dict[Node, list[Node]] = defaultdict(list)
    moves = list(feedback)
    for node in graph.nodes:
        if isinstance(node, Loop):
            moves += zip(node.first + node.following, node.carried * 2, strict=True)
            # Lanes that leave a loop at different times hold different values.
            feeds[node.carried[0]] += node.carried
        else:
            for operand in [node.carried] if isinstance(node, Result) else node.operands:
                feeds[operand].append(node)
    for value, target in moves:
        feeds[value].append(target)
    varying, waiting = set(), list(sources)
    while waiting:
        if (node := waiting.pop()) not in varying:
            varying.add(node)
            waiting += feeds[node]
    return varying


def contract(graph: Graph, outputs: Sequence[Node]) -> list[Node]:
    """Make a b + c one operation, where nothing else uses a b. Returns the new outputs.

    It is done here and not left to LLVM, so a value that is computed twice is the same both times.
    """
    uses, waiting = Counter(outputs), list(set(outputs))
    while waiting:
        node = waiting.pop()
        for operand in [*node.operands, *(node.following if isinstance(node, Loop) else ())]:
            uses[operand] += 1
            waiting += [operand] * (uses[operand] == 1)
    successors: dict[Node, Node] = {}
    for node in (x for x in graph.nodes if x in uses and x.operands):
        is_sum = node.op is Op.ADD and node.dtype.kind == "f"
        for product, other in (node.operands, node.operands[::-1]) if is_sum else ():
            is_beside = (product.depth, product.extent) == (node.depth, node.extent)
            if product.op is Op.MUL and uses[product] == 1 and is_beside:
                successors[node] = replace(node, op=Op.FMA, operands=(*product.operands, other))
                break
        if isinstance(node, Loop) or not successors.keys().isdisjoint([node, *node.operands]):
            successors[node] = successors.get(node, node).reading(successors)
    graph.nodes = [successors.get(x, x) for x in graph.nodes]
    return [successors.get(x, x) for x in outputs]


def _is_computed(node: Node) -> bool:
    return bool(node.extent) and node.op not in _IN_MEMORY and not node.is_view


def _aligned_operands(node: Node) -> Sequence[Node]:
    """The operands that a node needs only at its own position."""
    return node.operands[1:] if node.op in _LOOKING_UP else node.operands


def read_by(step: Step) -> set[Node]:
    """All that a step uses, with the arrays behind its views."""
    if isinstance(step, Repeat):
        return set().union(*map(read_by, step.opening + step.steps))
    if isinstance(step, Pass):
        found = [x for node in [*step.nodes, *step.reductions] for x in node.operands]
        found += step.outputs
    else:
        found = list(step.operands)
    for node in found:
        found += node.operands if node.is_view else ()
    return set(found)


class Schedule:
    """The steps of one body, which end with `moves`. The arrays in `held` stay in memory."""

    # What a kernel does once before any turn, and after the last turn of each call.
    opening: Sequence[Step] = ()
    closing: Sequence[Step] = ()

    def __init__(
        self, depth: int, varying: set[Node], moves: Sequence[Move], held: Iterable[Node] = ()
    ) -> None:
        self.depth, self.varying = depth, varying
        self.steps: list[Step] = []
        self._computed_by: dict[Node, Pass] = {}
        self._stored: set[Node] = set()

        moves, writes = self._without_hazards([x for x in moves if x[0] is not x[1]])
        uses = moves + [(x, target) for part, target in writes for x in part.operands]
        held = list(held)
        nodes, self.outside = trace_back([*held, *(value for value, _ in uses)], depth)
        self._add_in_stages(nodes, self._to_hold(nodes, uses) | set(held))
        self._first_move = len(self.steps)
        for varies in (True, False):  # Varying passes may read what the shared ones overwrite.
            for part, target in (x for x in writes if (x[1] in varying) == varies):
                self._add(Pass(part.extent, varies, write=(part, target)))
            self._add_moves([move for move in moves if (move[1] in varying) == varies])

    def __str__(self) -> str:
        return _listing(f"depth {self.depth}", self.steps)

    def _is_lazy(self, node: Node) -> bool:
        return _is_computed(node) and node.depth >= self.depth

    def _without_hazards(self, moves: list[Move]) -> tuple[list[Move], list[_Write]]:
        """Moves overwrite what the body reads, so one that would read a changed element is copied
        first. A write to part of a carried array is made in place, before the moves.
        """
        changed = {target for _, target in moves}
        in_place = {b: a for a, b in moves if isinstance(a, Write) and a.base is b and b.extent}

        def is_exposed(value: Node) -> bool:
            seen, waiting = set(), [(value, False)]
            while waiting:
                node, is_moved = entry = waiting.pop()
                if entry in seen or not node.extent:
                    continue
                seen.add(entry)
                if node in in_place or (is_moved and node in changed):
                    return True
                if node.is_view or (
                    self._is_lazy(node) and not is_moved and node.op is not Op.COPY
                ):
                    waiting += [(x, is_moved) for x in _aligned_operands(node)]
                    if node.op in _LOOKING_UP:
                        waiting.append((node.operands[0], True))
            return False

        def safe(value: Node) -> Node:
            if not is_exposed(value):
                return value
            copy = Node(Op.COPY, (value,), value.extent, value.dtype, depth=self.depth)
            self.varying.update([copy] if value in self.varying else [])
            return copy

        def safe_part(part: Part[Node]) -> Part[Node]:
            access = [axis._replace(start=axis.start and safe(axis.start)) for axis in part.access]
            keep = part.keep and safe(part.keep)
            return part._replace(values=safe(part.values), access=access, keep=keep)

        writes = [(safe_part(x), b) for b, a in in_place.items() for x in a.parts]
        return [(safe(a), b) for a, b in moves if b not in in_place], writes

    def _to_hold(self, nodes: list[Node], uses: list[Move]) -> set[Node]:
        held, uses = set[Node](), list(uses)
        for node in nodes:
            if isinstance(node, Loop):
                held.update(node.operands[len(node.first) :])
                uses += zip(node.first, node.carried, strict=True)
                continue
            if node.op in _LOOKING_UP:
                held.add(node.operands[0])
            elif node.op is Op.COPY:
                held.add(node)
            uses += [(x, node) for x in node.operands]
        # A shared array has a pass of its own, whose vectors lie along its elements.
        held.update(x for x, user in uses if user in self.varying and x not in self.varying)
        return held

    def _stages(self, nodes: list[Node], held: set[Node]) -> tuple[dict, dict]:
        """Each pass and loop starts as early as it can, so that those that can fuse meet.

        Returns those stages, and the stage from which each node is available.
        """
        computable: dict[Node, _Stage] = defaultdict(lambda: (0, 0))
        available: dict[Node, _Stage] = defaultdict(lambda: (0, 0))
        stages = {}
        for node in nodes:
            varies, fuses = node in self.varying, node.op is Op.REDUCE or _is_computed(node)
            aligned = _aligned_operands(node) if fuses else ()
            needs = [
                computable[x] if x in aligned and (x in self.varying) == varies else available[x]
                for x in node.operands
            ]
            needs += [available[node.operands[0]]] if node.op is Op.READ else []
            stage = computable[node] = available[node] = max(needs, default=(0, 0))
            if node.op in (Op.REDUCE, Op.WRITE, Op.LOOP) or (node in held and _is_computed(node)):
                is_late = varies or node.op is Op.LOOP  # After all the shared work that is ready.
                stages[node] = (stage[0], math.inf) if is_late else stage
                available[node] = (stage[0] + 1, 0) if is_late else (stage[0], stage[1] + 1)
                computable[node] = stage if _is_computed(node) else available[node]
        return stages, available

    def _add_in_stages(self, nodes: list[Node], held: set[Node]) -> None:
        """A scalar that varies takes whole registers, so it is computed only when it is needed."""
        (stages, available), needed = self._stages(nodes, held), dict.fromkeys(nodes, _LAST)
        for node in reversed(nodes):
            for operand in (x for x in node.operands if x in needed):
                needed[operand] = min(needed[operand], needed[node], stages.get(node, _LAST))
        scalars, tasks = defaultdict(list), defaultdict(list)
        for node in nodes:
            if node in stages:
                tasks[stages[node]].append(node)
            if not node.extent and node.op not in (Op.LOOP, Op.REDUCE, Op.LITERAL):
                scalars[needed[node] if node in self.varying else available[node]].append(node)
        for stage in sorted({*scalars, *tasks}):
            self.steps += scalars[stage]
            self._add_fused([x for x in tasks[stage] if x.op not in (Op.WRITE, Op.LOOP)])
            for node in tasks[stage]:
                if isinstance(node, Write):
                    self._add_write(node)
                elif isinstance(node, Loop):
                    self._add_loop(node)

    def _add_fused(self, nodes: list[Node]) -> None:
        passes: dict[tuple, Pass] = {}
        for total in [x for x in nodes if isinstance(x, Reduce)]:
            key = total.over, total in self.varying, total.axes
            passes.setdefault(key, Pass(*key)).reductions.append(total)
        for node in [x for x in nodes if x.op is not Op.REDUCE]:
            start = node.extent, node in self.varying
            key = next((key for key in passes if key[:2] == start), (*start, ()))
            passes.setdefault(key, Pass(*key)).stores.append((node, node))
        for each in passes.values():
            self._add(each)

    def _add_write(self, node: Write) -> None:
        if node.base is not None:
            self._add_moves([(node.base, node)])
        for part in node.parts:
            self._add(Pass(part.extent, node in self.varying, write=(part, node)))

    def _add_loop(self, node: Loop) -> None:
        first, carried, following = node.first, node.carried, node.following
        before, self.steps = self.steps, []
        self._add_moves(list(zip(first, carried, strict=True)))
        body = Schedule(self.depth + 1, self.varying, list(zip(following, carried, strict=True)))
        self.steps = [*before, Repeat(carried, self.steps, body.steps, following[0].is_zero)]

    def _add_moves(self, moves: list[Move]) -> None:
        passes: dict[tuple, Pass] = {}
        for value, target in moves:
            key = target.extent, target in self.varying
            passes.setdefault(key, Pass(*key)).stores.append((value, target))
        for each in passes.values():
            self._add(each)

    def _add(self, new: Pass) -> None:
        """Find what a pass must compute. An earlier pass stores what is too costly to repeat."""
        new.stores = [(a, b) for a, b in new.stores if a is not b or a not in self._stored]
        waiting = new.outputs + [x.operands[0] for x in new.reductions]
        if not waiting:
            return
        own, found = {a for a, b in new.stores if a is b}, set()
        while waiting:
            node = waiting.pop()
            if node in found or node in self._stored or not self._is_lazy(node):
                continue
            if node in self._computed_by and node not in own and self._is_costly(node):
                self._computed_by[node].stores.append((node, node))
                self._stored.add(node)
            else:
                found.add(node)
                waiting += _aligned_operands(node)
        new.nodes = sorted(found, key=lambda node: node.order)
        self._computed_by |= dict.fromkeys(found, new)
        self._stored |= own
        self.steps.append(new)

    def store_in_place(self) -> None:
        """A pass writes over an array that no later step reads, which saves the move's copy.

        A shared pass among varying ones cannot, since it is repeated for each vector of lanes. Nor
        can a loop's: a lane that has left it would read an old value, perhaps as an address.
        """
        first_move = self._first_move
        passes = {n: x for n, x in enumerate(self.steps) if isinstance(x, Pass) and x.extent}
        makers = {a: n for n, x in passes.items() for a, b in x.stores if a is b}
        moves = [(x, *y) for n, x in passes.items() if n >= first_move for y in x.stores]
        copies = {a: (x, b) for x, a, b in moves if a in makers and a is not b}
        reads = [read_by(x) for x in self.steps if copies]
        for value, (copying, target) in copies.items():
            maker, (own, *later) = passes[makers[value]], reads[makers[value] :]
            is_once = copying.varies == maker.varies == bool(self.varying)
            is_shifted = any(x.op in _LOOKING_UP and x.operands[0] is target for x in own)
            if is_once and not is_shifted and not any(target in x for x in later):
                copying.stores.remove((value, target))
                maker.stores[maker.stores.index((value, value))] = value, target
                maker.homes[value] = target
        self.steps[first_move:] = [x for x in self.steps[first_move:] if read_by(x)]

    def _is_costly(self, node: Node) -> bool:
        """A comparison is cheaper to repeat than to store, and so is a step from memory.

        A long array would leave the first-level cache, so for that two steps are.
        """
        if node.op in COMPARISONS or (node.dtype == BOOL and node.op is Op.XOR):
            return False
        steps, waiting = 0.0, [node]
        while waiting:
            node = waiting.pop()
            is_mask = node.op is Op.SELECT and not node.operands[0].extent
            steps += 0.25 if is_mask else 1 if node.op in _CHEAP else math.inf
            if steps >= (3 if math.prod(node.extent) >= _LONG_ARRAY else 2):
                return True
            waiting += [x for x in node.operands if self._is_lazy(x) and x not in self._stored]
        return False
