"""Kernels that hand arrays to one another, and their calls on groups of lanes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import trace
from olearn_jax._kernel import cpu
from olearn_jax._kernel.kernel import Body, Kernel, body_of
from olearn_jax._kernel.lowering import dtype_of, from_memory
from olearn_jax._kernel.memory import ALIGNMENT, Layout, padded

_TURN = jax.ShapeDtypeStruct((), np.int32)


class Slot:
    """An array of one run, in memory between the calls of kernels. It is a leaf of pytrees."""

    def __init__(self, aval: Any) -> None:
        self.aval = jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
        self.dtype = dtype_of(aval)
        self.bytes = math.prod(aval.shape) * self.dtype.itemsize


class Stage(NamedTuple):
    body: Body
    inputs: list[Slot]
    carried: list[Slot]
    written: list[Slot]


class Program:
    """Stages, each a loop over turns, which read and write slots."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = jax.tree.map(Slot, arguments)
        self.stages: dict[str, Stage] = {}
        self.results: Any = None  # The slots that its caller reads, in any pytree.
        self._plans: dict[tuple, Plan] = {}

    def add(
        self,
        name: str,
        function: Callable,
        fixed: Any = (),
        carried: Any = (),
        rows: Any = (),
        **static: Hashable,
    ) -> Any:
        """Add function(fixed, carried, rows, turn) -> (carried, written), on pytrees of slots.

        Each turn reads the next row of `rows`, and writes the next row of the slots returned here.
        """
        given = fixed, carried, rows
        traced = trace(function, *jax.tree.map(lambda x: x.aval, given), _TURN, **static)
        if not is_concrete(traced.jaxpr.consts):
            raise Unsupported("a value that an outer transformation traces")
        inputs, kept = jax.tree.leaves(given), jax.tree.leaves(carried)
        _require_same_types(jax.tree.map(lambda x: x.aval, carried), traced.shapes[0])
        body = body_of(traced, len(jax.tree.leaves(fixed)), len(kept))
        written = jax.tree.map(Slot, traced.shapes[1])
        self.stages[name] = Stage(body, inputs, kept, jax.tree.leaves(written))
        return written

    @property
    def largest(self) -> int:
        """The number of elements in the largest array of a turn."""
        return max(stage.body.largest for stage in self.stages.values())

    @property
    def caveat(self) -> str | None:
        return next(filter(None, (x.body.graph.caveat for x in self.stages.values())), None)

    def plan(self, layouts: Sequence[Layout], lanes: int) -> "Plan":
        """The program for its arguments' layouts, which are in the order of their leaves."""
        if (key := (*layouts, lanes, cpu.host())) not in self._plans:
            given = zip(jax.tree.leaves(self.arguments), layouts, strict=True)
            self._plans[key] = Plan(self.stages, dict(given), lanes)
        return self._plans[key]


def _require_same_types(before: Any, after: Any) -> None:
    old, new = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", y) for y in (before, after))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise TypeError(
            f"a round must keep the structure, shapes and dtypes of the state: {old} became {new}"
        )


class Plan:
    """A program's kernels, for one layout of each slot."""

    def __init__(self, stages: Mapping[str, Stage], given: dict[Slot, Layout], lanes: int) -> None:
        self.stages, self.lanes = stages, lanes
        self.layouts = layouts = given | {
            x: Layout.SHARED for s in stages.values() for x in s.written
        }
        before = None
        while before != (before := list(layouts.values())):  # What varies spreads among stages.
            for body, inputs, carried, written in stages.values():
                found = body.output_layouts([layouts[x] for x in inputs])
                layouts |= {
                    x: max(layouts[x], y) for x, y in zip(carried + written, found, strict=True)
                }
        self.kernels: dict[str, Kernel] = {
            name: x.body.kernel(
                *([layouts[s] for s in part] for part in (x.inputs, x.written)), lanes
            )
            for name, x in stages.items()
            if x.carried or x.written
        }

    def bytes_of(self, slot: Slot) -> int:
        return slot.bytes * (self.lanes if self.layouts[slot] == Layout.LANES else 1)


class Launch:
    """The memory in which a plan plays some groups of lanes, one group after another.

    Args:
        plan: The plan.
        groups: The number of groups.
        given: For each argument's slot, its address, or an array of one for each group. The caller
            keeps that memory alive.
        windows: The number of rows in each slot that has more than one, and serves all groups.
        results: The number of rows in each slot that is kept for every group.
    """

    def __init__(
        self,
        plan: Plan,
        groups: int,
        given: Mapping[Slot, Any],
        windows: Mapping[Slot, int],
        results: Mapping[Slot, int],
    ) -> None:
        self.plan, self._results = plan, {}
        sizes: dict[Any, int] = {name: x.scratch_bytes for name, x in plan.kernels.items()}
        for slot in plan.layouts:
            if slot not in given and slot not in results:
                sizes[slot] = padded(windows.get(slot, 1) * plan.bytes_of(slot))
        self._memory = _aligned(sum(sizes.values()))
        addresses, free = dict(given), self._memory.ctypes.data
        for owner, size in sizes.items():
            addresses[owner], free = free, free + size
        for slot, rows in results.items():
            size = rows * plan.bytes_of(slot)
            self._results[slot] = rows, (memory := _aligned(groups * size))
            addresses[slot] = memory.ctypes.data + (size * np.arange(groups) if groups > 1 else 0)

        columns: list[Any] = []
        self._entries = {}
        for name, kernel in plan.kernels.items():
            self._entries[name], stage = (kernel.function.address, len(columns)), plan.stages[name]
            columns += [addresses[owner] for owner in (name, *stage.inputs, *stage.written)]
            columns += [table.ctypes.data for table in kernel.tables]
        self._addresses = np.empty((groups, len(columns)), np.int64)
        for index, column in enumerate(columns):
            self._addresses[:, index] = column

    def calls(
        self, name: str, first: Any = 0, count: Any = 1, read: Any = 0, write: Any = 0
    ) -> Any:
        """Rows for `play`: `count` turns from `first`, which read and write from the given rows."""
        columns = *self._entries[name], first, count, read, write
        rows = np.empty((max(map(np.size, columns)), len(columns)), np.int64)
        for index, column in enumerate(columns):
            rows[:, index] = column
        return rows

    def opening(self, *names: str) -> np.ndarray:
        """The calls that begin a group: every kernel's set-up, and a turn of each of these."""
        setups = [(*entry, 0, 0, 0, 0) for entry in self._entries.values()]
        return np.array(
            setups + [(*self._entries[x], 0, 1, 0, 0) for x in names if x in self._entries]
        )

    def play(self, calls: np.ndarray, groups: slice = slice(None)) -> None:
        cpu.drive(calls, self._addresses[groups])

    def result(self, slot: Slot) -> Any:
        """A view of a kept slot, with the axes (groups, lanes, rows, ...)."""
        rows, memory = self._results[slot]
        lanes, groups = self.plan.lanes, len(self._addresses)
        width = lanes if self.plan.layouts[slot] == Layout.LANES else 1
        values = memory.view(slot.dtype).reshape(groups, rows, *slot.aval.shape, width)
        values = values.transpose(0, -1, *range(1, values.ndim - 1))
        if width < lanes:
            values = np.broadcast_to(values, (groups, lanes, *values.shape[2:]))
        return from_memory(values, slot.aval)


def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[(start := -memory.ctypes.data % ALIGNMENT) : start + size]
