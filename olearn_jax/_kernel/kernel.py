"""A traced function as the body of a native loop, and the cache of such loops."""

import copy
import enum
import functools
import hashlib
import itertools
import logging
import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from olearn_jax._core.tracing import Cache, Trace
from olearn_jax._kernel import costs, cpu, finite, nests
from olearn_jax._kernel.assembly import Assembly
from olearn_jax._kernel.backlog import put_off_updates
from olearn_jax._kernel.emit import Emitter, Signature, Source
from olearn_jax._kernel.graph import Graph, Unsupported
from olearn_jax._kernel.lowering import Lowering, dtype_of
from olearn_jax._kernel.masks import WideMasks
from olearn_jax._kernel.memory import Lanes, Layout, Memory
from olearn_jax._kernel.nodes import INDEX, Node, Op
from olearn_jax._kernel.passes import PassWriter
from olearn_jax._kernel.schedule import Pass, Schedule, contract, spread
from olearn_jax._kernel.shortcuts import with_shortcut

# So many elements repay the longer code of a fast pass, even outside the rounds.
_LONG_PASS = 2**14
_bodies: Cache["Body"] = Cache(512)
# Different functions often come to the same text. An entry lasts as long as a body uses it.
_functions: weakref.WeakValueDictionary[tuple, cpu.Function] = weakref.WeakValueDictionary()


class Effort(enum.IntEnum):
    """How much compiling a body is worth."""

    QUICK, OPTIMISED = 0, 1
    FAST = 2
    """Even short passes get the longer code of fast ones."""
    HOPEFUL = 3
    """It also leaves out guards, and has backlogs and shortcuts."""


class Kernel(NamedTuple):
    """See emit.py for how it is called."""

    function: cpu.Function
    scratch_bytes: int
    tables: list[np.ndarray]
    has_alarm: bool


class Body:
    """One turn of a loop: f(fixed, carried, rows, turn) -> (carried, written), as flat lists.

    Attributes:
        turn_size: The number of elements in the largest array of a turn.
    """

    def __init__(self, graph: Graph, nodes: Signature, target: cpu.Target) -> None:
        self.graph, self.nodes, self.target = graph, nodes, target
        self._given = [*nodes.fixed, *nodes.carried, *nodes.rows]
        self._targets = [*nodes.carried, *nodes.written]
        logging.getLogger(__name__).debug("The graph:\n%s", graph)
        arrays = [x for x in graph.nodes if not x.is_view and (x.operands or x.op is Op.ARGUMENT)]
        self.turn_size = max(math.prod(x.extent) for x in arrays if x.depth)
        self._varying: dict[tuple, set[Node]] = {}
        self._schedules: dict[tuple, Schedule] = {}
        self._cycles: dict[tuple, float] = {}
        self._kernels: dict[tuple, Kernel] = {}

    @functools.cached_property
    def hopeful(self) -> "Body | None":
        """The body that finite.py describes, if there is one."""
        found = finite.hopeful(self.graph, self.nodes)
        return found and Body(*found, self.target)

    def _spread(self, varies: tuple[bool, ...]) -> set[Node]:
        if varies not in self._varying:
            sources = [node for node, flag in zip(self._given, varies, strict=True) if flag]
            feedback = zip(self.nodes.results, self._targets, strict=True)
            self._varying[varies] = spread(self.graph, sources, feedback)
        return self._varying[varies]

    def output_layouts(self, inputs: Sequence[Layout]) -> list[Layout]:
        varying = self._spread(tuple(map(bool, inputs)))
        return [Layout(node in varying) for node in self._targets]

    def schedule(self, layouts: Sequence[Layout]) -> Schedule:
        """That of a turn, for the layouts of its inputs and then of what it writes."""
        if (varies := tuple(map(bool, layouts))) not in self._schedules:
            written = itertools.compress(self.nodes.written, varies[len(self._given) :])
            varying = self._spread(varies[: len(self._given)]) | set(written)
            self._schedules[varies] = self.nodes.schedule(varying)
        return self._schedules[varies]

    def _hot_schedule(self, layouts: Sequence[Layout], lanes: Lanes) -> Schedule:
        """Faster turns from more code."""
        schedule = copy.copy(self.schedule(layouts))
        schedule.varying = set(schedule.varying)
        if lanes.width == 1:
            put_off_updates(schedule, self.nodes.carried)
        schedule.steps = list(map(with_shortcut, schedule.steps))
        return schedule

    def cycles(self, layouts: Sequence[Layout], core: costs.Core) -> float:
        """A stage that carries nothing reads its rows from a table."""
        if (key := (*layouts, core)) not in self._cycles:
            streamed = [] if self.nodes.carried else self.nodes.rows
            self._cycles[key] = core.cycles(self._hot_schedule(layouts, core.lanes), streamed)
        return self._cycles[key]

    def source(self, layouts: Sequence[Layout], lanes: Lanes, effort: Effort) -> Source:
        """Lanes spread the cost of what they share, so only a run by itself needs fast passes."""
        is_hot, is_alone, schedule = effort >= Effort.FAST, lanes.width == 1, self.schedule(layouts)
        if effort is Effort.HOPEFUL:
            schedule = self._hot_schedule(layouts, lanes)
        layout_of = dict(zip([*self._given, *self.nodes.written], layouts, strict=True))
        if any(x in schedule.varying and not layout_of[x] for x in self._targets):
            raise AssertionError("an array that varies among the lanes has no room for them")
        memory = Memory(self._assembly(), lanes, schedule.varying)
        if is_hot and is_alone:
            live = finite.needed(self.nodes.results)
            reshaped = {x.operands[0].extent for x in live if x.op is Op.RESHAPE}
            work = (x for x in schedule.steps if isinstance(x, Pass))
            memory.pitches = nests.pitches(work, reshaped, self.target.register_bytes)
        least_fast = _LONG_PASS if is_alone else math.inf
        passes = PassWriter(memory, self.target.register_bytes, least_fast=least_fast)
        return Emitter(passes).source(self.nodes, schedule, layout_of, is_hot and is_alone)

    def _assembly(self) -> Assembly:
        if self.target.has_mask_registers:
            return Assembly()
        # Either width is correct. A mask as wide as the numbers needs no conversion.
        return WideMasks(8 if any(x.dtype == np.float64 for x in self._given) else 4)

    def kernel(self, layouts: Sequence[Layout], lanes: Lanes, effort: Effort) -> Kernel:
        if (key := (*layouts, lanes, effort)) not in self._kernels:
            body = (effort is Effort.HOPEFUL and self.hopeful) or self
            text, declarations, scratch_bytes, tables = body.source(layouts, lanes, effort)
            target = self.target._replace(is_optimised=effort is not Effort.QUICK)
            name = hashlib.sha256(text.encode()).digest(), target
            function = _functions.get(name) or cpu.Function(text, declarations, target)
            _functions[name] = function
            self._kernels[key] = Kernel(function, scratch_bytes, tables, bool(body.nodes.alarm))
        return self._kernels[key]


def _lowered(jaxpr: ClosedJaxpr, fixed: int, carried: int, target: cpu.Target) -> Body:
    graph, avals = Graph(target.has_scale, target.has_estimates), jaxpr.in_avals[:-1]
    arguments = [graph.argument(x.shape, dtype_of(x)) for x in avals[:fixed]]
    graph.depth = 1
    arguments += [graph.argument(x.shape, dtype_of(x)) for x in avals[fixed:]]
    turn = graph.argument((), INDEX)
    # An empty array has no memory to read or write.
    given = [x if x.size else graph.full(x.shape, 0, x.dtype) for x in arguments]
    results, nodes = Lowering(graph).call(jaxpr, [*given, turn]), [x.node for x in arguments]
    written = [graph.argument(x.shape, x.dtype).node for x in results[carried:]]
    inputs = nodes[:fixed], nodes[fixed : fixed + carried], nodes[fixed + carried :]
    values = [x.node if x.size else y for x, y in zip(results, inputs[1] + written, strict=True)]
    return Body(graph, Signature(*inputs, turn.node, written, contract(graph, values)), target)


def body_of(trace: Trace, fixed: int, carried: int, target: cpu.Target) -> Body:
    """It raises `Unsupported` if the trace needs something that the kernel lacks."""
    key = trace.key, fixed, carried, target
    try:
        return _bodies.get(key, lambda: _lowered(trace.jaxpr, fixed, carried, target))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # A jaxpr is no stable interface, and any release of JAX may outgrow a rule.
        raise Unsupported(f"support for JAX {jax.__version__} ({error!r})") from error
