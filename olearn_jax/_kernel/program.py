"""Kernels that hand arrays to one another, and their calls on groups of lanes."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import collector_paused, trace
from olearn_jax._kernel import costs, cpu
from olearn_jax._kernel.kernel import Body, Effort, Kernel, body_of
from olearn_jax._kernel.lowering import dtype_of
from olearn_jax._kernel.memory import ALIGNMENT, Lanes, Layout, padded

# Long enough to repay a kernel's call, and short enough for plain float32 sums and for the cache.
# Any shorter block divides it.
LONGEST_BLOCK, _BLOCK_BYTES = 128, 2**17
_TURN = jax.ShapeDtypeStruct((), np.int32)
_completing = threading.RLock()
Counts: TypeAlias = int | np.ndarray


class Slot:
    """An array of one run, in memory between the calls of kernels. It is a leaf of pytrees."""

    def __init__(self, aval: jax.ShapeDtypeStruct) -> None:
        self.aval = jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
        self.dtype = dtype_of(aval)
        self.shape = aval.shape
        self.bytes = math.prod(aval.shape) * self.dtype.itemsize


class Stage(NamedTuple):
    body: Body
    inputs: list[Slot]
    carried: list[Slot]
    written: list[Slot]
    is_hot: bool

    def layouts(self, layout_of: Mapping[Slot, Layout]) -> list[Layout]:
        return [layout_of[slot] for slot in self.inputs + self.written]

    def effort(self, turns: float) -> Effort:
        work = turns * self.body.turn_size
        if self.is_hot:
            return Effort.HOPEFUL if work >= costs.WORK_TO_HOPE else Effort.FAST
        return Effort.OPTIMISED if work >= costs.WORK_TO_OPTIMISE else Effort.QUICK


class Program:
    """Stages, each a loop over turns, which read and write slots."""

    def __init__(self, target: cpu.Target, *arguments: PyTree) -> None:
        self.target = target
        self.arguments = jax.tree.map(Slot, arguments)
        self.stages: dict[str, Stage] = {}
        self.results: PyTree = None  # The slots that its caller reads, in any pytree.
        self.carried: PyTree = None  # The slots that its caller may save, and restore later.
        self.window: PyTree = None  # The slots that hold a row for each turn of a block.
        self.last_stage: Callable[[], PyTree] | None = None  # See `complete`.
        self.plans: dict = {}  # What has been compiled from it, for a CPU or a GPU.
        self._layouts: dict[tuple, dict[Slot, Layout]] = {}

    def add(
        self,
        name: str,
        function: Callable,
        fixed: PyTree = (),
        carried: PyTree = (),
        rows: PyTree = (),
        is_hot: bool = False,
        **static: Hashable,
    ) -> PyTree:
        """Add function(fixed, carried, rows, turn) -> (carried, written), on pytrees of slots.

        Each turn reads the next row of `rows`, and writes the next row of the slots returned here.
        A stage that takes a turn in every round `is_hot`, and gets faster but longer code.
        """
        given = fixed, carried, rows
        traced = trace(function, *jax.tree.map(lambda x: x.aval, given), _TURN, **static)
        inputs, kept = jax.tree.leaves(given), jax.tree.leaves(carried)
        _require_same_types(jax.tree.map(lambda x: x.aval, carried), traced.shapes[0])
        body = body_of(traced, len(jax.tree.leaves(fixed)), len(kept), self.target)
        written = jax.tree.map(Slot, traced.shapes[1])
        self.stages[name] = Stage(body, inputs, kept, jax.tree.leaves(written), is_hot)
        return written

    def complete(self, before: Callable[[], object]) -> None:
        """Add the stage that writes the results. `before` can set LLVM to work on the others."""
        with _completing:
            if self.last_stage is not None:
                before()
                self.results, self.last_stage = self.last_stage(), None
                self._layouts.clear()

    def inputs_of(self, names: Sequence[str]) -> set[Slot]:
        return {slot for name in names for slot in self.stages[name].inputs}

    def layouts(self, given: Sequence[Layout]) -> dict[Slot, Layout]:
        """Every slot's, from the arguments' leaves'. What varies in one stage does so in all."""
        if (key := tuple(given)) in self._layouts:
            return self._layouts[key]
        layouts = dict(zip(jax.tree.leaves(self.arguments), given, strict=True))
        layouts |= {slot: Layout.SHARED for x in self.stages.values() for slot in x.written}
        while True:
            before = dict(layouts)
            for body, inputs, carried, written, _ in self.stages.values():
                found = body.output_layouts([layouts[x] for x in inputs])
                pairs = zip(carried + written, found, strict=True)
                layouts |= {x: max(layouts[x], y) for x, y in pairs}
            if layouts == before:
                return self._layouts.setdefault(key, layouts)

    @property
    def _hot_stages(self) -> list[Stage]:
        return [stage for stage in self.stages.values() if stage.is_hot]

    def varying_bytes(self, given: Sequence[Layout]) -> int:
        """How much a round carries for each lane."""
        layouts = self.layouts(given)
        return sum(slot.bytes for slot in self._hot_stages[-1].carried if layouts[slot])

    def cycles(self, given: Sequence[Layout], lanes: Lanes, runs: int) -> float:
        """An estimate for one round of a group with so many runs."""
        layouts, core = self.layouts(given), costs.Core(self.target.register_bytes, lanes, runs)
        return sum(x.body.cycles(x.layouts(layouts), core) for x in self._hot_stages)

    def plan(self, layouts: Sequence[Layout], lanes: Lanes, **turns: float) -> "Plan":
        """The program for its arguments' layouts, which are in the order of their leaves.

        `turns` says how many each stage takes in all the runs together, if that is more than one.
        """
        efforts = tuple(x.effort(turns.get(name, 1)) for name, x in self.stages.items())
        if (key := (*layouts, lanes, efforts)) not in self.plans:
            with collector_paused():
                self.plans[key] = Plan(self, layouts, lanes, efforts)
        return self.plans[key]


def _require_same_types(before: PyTree, after: PyTree) -> None:
    def types_in(tree: PyTree) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(at): f"{x.dtype}{list(x.shape)}" for at, x in leaves}

    if jax.tree.flatten(before) == jax.tree.flatten(after):
        return
    old, new = types_in(before), types_in(after)
    changes = [
        f"{at.removeprefix('.carry')[1:]} from {old.get(at, 'none')} to {new.get(at, 'none')}"
        for at in old | new
        if old.get(at) != new.get(at)
    ]
    if changes or [jax.tree.structure(before)] != [jax.tree.structure(after)]:
        raise TypeError(
            "a round must keep the shapes, dtypes and containers that it carries, but it changes "
            + (", and ".join(changes) or "the kind of a container, as from a list to a tuple")
        )


class Plan:
    """A program's kernels and the map of its memory, for one layout of its arguments.

    Attributes:
        has_alarm: Whether it has hopeful kernels, which may fail.
        careful: Gives the plan without such kernels. Its slots lie in the same places.
    """

    def __init__(
        self, program: Program, given: Sequence[Layout], lanes: Lanes, efforts: Sequence[Effort]
    ) -> None:
        self.lanes, stages = lanes, program.stages
        lesser = [min(effort, Effort.FAST) for effort in efforts]
        self.careful = functools.partial(Plan, program, given, lanes, lesser)
        arguments, self.results = map(jax.tree.leaves, (program.arguments, program.results))
        self.layouts = layouts = program.layouts(given)
        self.kernels: dict[str, Kernel] = {
            name: x.body.kernel(x.layouts(layouts), lanes, effort)
            for (name, x), effort in zip(stages.items(), efforts, strict=True)
            if x.carried or x.written
        }
        self.row_bytes = {x: self._room(x) * self.width(x) for x in layouts}
        window = jax.tree.leaves(program.window)
        most = _BLOCK_BYTES // max(sum(self.row_bytes[x] for x in window), 1)
        self.block = min(1 << max(most.bit_length() - 1, 0), LONGEST_BLOCK)

        # An owner of memory is a slot, a kernel's name for its scratch, or a table's address.
        # None stands for the number of lanes in use.
        sizes: dict[Slot | str, int] = {}
        for slot in layouts:
            if slot not in (*arguments, *self.results):
                sizes[slot] = padded(self.row_bytes[slot] * (self.block if slot in window else 1))
        self.slot_bytes = sum(sizes.values())
        sizes |= {name: x.scratch_bytes for name, x in self.kernels.items()}
        self.offsets = np.cumsum([0, *sizes.values()])
        self.offset_of = dict(zip(sizes, self.offsets, strict=False))
        self.has_alarm = any(x.has_alarm for x in self.kernels.values())
        self.tables = [x.ctypes.data for kernel in self.kernels.values() for x in kernel.tables]
        owners = {
            x: n for n, x in enumerate([None, *arguments, *self.results, *sizes, *self.tables])
        }
        self._first_columns, columns = {}, list[int]()
        for name, kernel in self.kernels.items():
            self._first_columns[name] = len(columns)
            tables = [table.ctypes.data for table in kernel.tables]
            columns += [
                owners[x]
                for x in (None, name, *stages[name].inputs, *stages[name].written, *tables)
            ]
        self.columns = np.array(columns)

    def width(self, slot: Slot) -> int:
        return self.lanes.total if self.layouts[slot] == Layout.LANES else 1

    def _room(self, slot: Slot) -> int:
        is_in_lanes = self.layouts[slot] == Layout.LANES
        return self.lanes.room(math.prod(slot.shape), slot.dtype) if is_in_lanes else slot.bytes

    def view(self, slot: Slot, memory: np.ndarray, start: int, *rows: int) -> np.ndarray:
        """A slot's arrays in some memory, with the axes (*rows, ..., lanes or 1)."""
        if self.lanes.width > 1:
            return np.ndarray((*rows, *slot.shape, self.width(slot)), slot.dtype, memory, start)
        shape = *rows, self.width(slot), self._room(slot) // slot.dtype.itemsize
        runs = np.ndarray(shape, slot.dtype, memory, start)[..., : math.prod(slot.shape)]
        runs, lanes = runs.reshape(*shape[:-1], *slot.shape), len(rows)
        return runs.transpose(*range(lanes), *range(lanes + 1, runs.ndim), lanes)

    @functools.cached_property
    def _entries(self) -> dict[str, tuple[int, int]]:
        return {x: (self.kernels[x].function.address, n) for x, n in self._first_columns.items()}

    def calls(
        self, name: str, first: Counts = 0, count: Counts = 1, read: Counts = 0, write: Counts = 0
    ) -> np.ndarray:
        """Calls that play `count` turns from `first`, and read and write from the given rows."""
        columns = *self._entries[name], first, count, read, write
        rows = np.empty((max(getattr(x, "size", 1) for x in columns), len(columns)), np.int64)
        for index, column in enumerate(columns):
            rows[:, index] = column
        return rows

    def translated(self, calls: np.ndarray, other: "Plan") -> np.ndarray:
        """The same calls as another plan's of this program."""
        calls, columns = calls.copy(), calls[..., 1]
        for name, column in other._first_columns.items():
            calls[columns == column, :2] = self._entries[name]
        return calls

    def opening(self, *names: str) -> np.ndarray:
        """The calls that begin a group: every kernel's set-up, and a turn of each of these."""
        setups = [(*entry, 0, 0, 0, 0) for entry in self._entries.values()]
        turns = [(*self._entries[name], 0, 1, 0, 0) for name in names if name in self._entries]
        return np.array(setups + turns, np.int64)


class Launch:
    """The memory in which a plan plays groups of lanes, one group after another.

    Args:
        plan: The plan.
        used: For each group, how many of its lanes hold a run. The others must hold valid input.
        given: The address of each of the arguments' leaves, or an array of one for each group. The
            caller keeps that memory alive.
        rows: The number of rows in each of the results' leaves.
        together: For how many groups there is room for results. Group g uses place g % together.
    """

    def __init__(
        self,
        plan: Plan,
        used: Sequence[int],
        given: list[Counts],
        rows: list[int],
        together: int = 1,
    ) -> None:
        self.plan, self.rows, self.together = plan, rows, together
        sizes = [count * plan.row_bytes[x] for count, x in zip(rows, plan.results, strict=True)]
        self._starts = np.cumsum([0, *(padded(together * size) for size in sizes)])
        self._kept = _aligned(self._starts[-1])  # Apart, or a result would keep the scratch alive.
        places = np.outer(np.arange(len(used)) % together, sizes)
        self._outer = np.empty((len(used), 1 + len(given) + len(rows)), np.int64)
        for index, addresses in enumerate([used, *given]):
            self._outer[:, index] = addresses
        self._outer[:, 1 + len(given) :] = self._kept.ctypes.data + self._starts[:-1] + places
        self._slots_before = np.empty(plan.slot_bytes * plan.has_alarm, np.uint8)
        self._adopt(plan)

    def _adopt(self, plan: Plan) -> None:
        self._current, self._work = plan, _aligned(plan.offsets[-1])
        inner = np.array([*(self._work.ctypes.data + plan.offsets[:-1]), *plan.tables], np.int64)
        owners = np.hstack([self._outer, np.broadcast_to(inner, (len(self._outer), len(inner)))])
        self._addresses = np.ascontiguousarray(owners[:, plan.columns])

    def play(self, calls: np.ndarray, groups: slice = slice(None)) -> None:
        """Each call lies along the last axis. Those for several groups begin with an opening."""
        if self._current.has_alarm:
            (slots := self._slots_before)[:] = self._work[: self.plan.slot_bytes]
            if not cpu.drive(calls, self._addresses[groups]):
                return
            self._adopt(self.plan.careful())
            self._work[: slots.size] = slots
            cpu.drive(self._current.opening(), self._addresses[groups][:1])
        if self._current is not self.plan:
            calls = self._current.translated(calls, self.plan)
        cpu.drive(calls, self._addresses[groups])

    def carried(self, slot: Slot) -> np.ndarray:
        """A view of what the last group left in a slot, with the axes (..., lanes or 1)."""
        return self.plan.view(slot, self._work, self.plan.offset_of[slot])

    def results(self) -> list[np.ndarray]:
        """Views of the results' leaves in memory, with the axes (places, rows, ..., lanes or 1)."""
        places = zip(self.plan.results, self._starts, self.rows, strict=False)
        return [self.plan.view(x, self._kept, at, self.together, rows) for x, at, rows in places]


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[(start := -memory.ctypes.data % ALIGNMENT) : start + size]
