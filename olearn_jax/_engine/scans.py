"""Any loop over rounds that is no single game: on the kernel where it can be, and else on XLA."""

import functools
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from olearn_jax._core import machine
from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import compiled, is_tracing, remembered
from olearn_jax._engine import checks, devices, kernel_stages
from olearn_jax._kernel import costs, cpu
from olearn_jax._kernel.lowering import to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Counts, Launch, Plan, Program

_CYCLES_IN_A_CALL = 10**8  # Between two calls, Python can take Ctrl-C.


class Loop(NamedTuple):
    """One run. `given` has what all runs share, and what is this run's own.

    Attributes:
        start: From `given` to the first carry.
        step: From (given, carry, row, t) to the next carry and what the turn writes.
        finish: From (given, carry) to the result.
    """

    start: Callable[[tuple], PyTree]
    step: Callable[..., tuple[PyTree, PyTree]]
    finish: Callable[[tuple, PyTree], PyTree]


class Scan:
    """A loop that is ready for arguments like these, with any number of turns.

    `own` has a leading axis of runs, and `rows` has those of runs and of turns. The `static`
    arguments are passed to `step`.
    """

    def __init__(
        self, loop: Loop, shared: PyTree, own: PyTree, rows: PyTree = (), **static: Hashable
    ) -> None:
        self.static, self.runs = {"loop": loop, **static}, len(jax.tree.leaves(own)[0])
        self.plan: Plan | None = None
        if is_tracing() or kernel_stages.is_debugging() or devices.platform() != "cpu":
            return
        shapes = _shapes(shared, 0), _shapes(own, 1), _shapes(rows, 2)
        program = remembered(
            kernel_stages.attempt, *shapes, build=_build, target=cpu.host(), **self.static
        )
        if isinstance(program, Program) and not kernel_stages.is_slower_than_xla(program):
            self.program, parts = program, list(map(jax.tree.leaves, program.arguments))
            self.slots = [slot for part in parts for slot in part]
            self.are_own = [n > 0 for n, part in enumerate(parts) for _ in part]
            self.plan, self.turns_in_a_call = self._fastest(program)
            carry = [slot.aval for slot in program.stages["step"].carried]
            at_once = min(self.runs, machine.cores()) * self.plan.lanes.total
            checks.require_room_for_runs(at_once, at_once * checks.bytes_in(carry))

    def __call__(
        self, shared: PyTree, own: PyTree, rows: PyTree, count: int
    ) -> tuple[PyTree, PyTree]:
        """Each run's result, and all that it wrote. On the kernel they are NumPy's arrays."""
        if self.plan is None:
            return _on_xla(shared, own, rows, count=count, **self.static)
        pairs = zip(jax.tree.leaves((shared, own, rows)), self.slots, strict=True)
        leaves = [to_memory(leaf, slot.aval) for leaf, slot in pairs]
        total, stop = self.plan.lanes.total, threading.Event()
        groups = np.arange(-(-self.runs // total) * total).reshape(-1, total)
        first, *others = np.array_split(groups, min(machine.cores(), len(groups)))
        play = functools.partial(self._play, self.plan, leaves, count, stop)
        with ThreadPoolExecutor(len(others) or 1) as pool:
            try:
                later = pool.map(play, others)
                parts = zip(play(first), *later, strict=True)
            finally:
                stop.set()
        found = [np.concatenate(x)[: self.runs] if others else x[0][: self.runs] for x in parts]
        result, written = jax.tree.unflatten(jax.tree.structure(self.program.results), found)
        return jax.tree.map(lambda x: x[:, 0], result), written

    def _fastest(self, program: Program) -> tuple[Plan, int]:
        """A run at a time or one in each lane, and how many turns a call may then take."""

        def layouts(width: int) -> list[Layout]:
            return [Layout(is_own and width > 1) for is_own in self.are_own]

        lanes = min(cpu.host().lanes(x.dtype) for x in jax.tree.leaves(program.arguments[1]))
        widths = (1, lanes) if self.runs > costs.CORES else (1,)
        cycles = {n: program.cycles(layouts(n), Lanes(n, n), n) for n in widths}
        width = min(widths, key=lambda n: cycles[n] * -(-self.runs // (n * costs.CORES)))
        plan = program.plan(layouts(width), Lanes(width, width))
        return plan, max(int(_CYCLES_IN_A_CALL / cycles[width]), 1)

    def _play(
        self,
        plan: Plan,
        leaves: list[np.ndarray],
        count: int,
        stop: threading.Event,
        groups: np.ndarray,
    ) -> list[np.ndarray]:
        """For the runs in each of some groups of lanes, with the axes (runs, turns or 1, ...)."""
        runs, size = np.minimum(groups, self.runs - 1), len(groups)
        at = runs if runs.shape[1] > 1 else (slice(runs[0, 0], runs[-1, 0] + 1), None)  # No copy.
        pairs = list(zip(leaves, self.are_own, strict=True))
        memory = [np.ascontiguousarray(_lanes_last(x[at])) if own else x for x, own in pairs]
        addresses: list[Counts] = [
            x.ctypes.data + (x.nbytes // size * np.arange(size) if own and size > 1 else 0)
            for x, (_, own) in zip(memory, pairs, strict=True)
        ]
        results, written = map(jax.tree.leaves, self.program.results)
        launch = Launch(
            plan,
            [groups.shape[1]] * size,
            addresses,
            [1] * len(results) + [count] * len(written),
            size,
        )

        firsts = np.arange(0, count, turns := self.turns_in_a_call)
        steps = plan.calls("step", firsts, np.minimum(turns, count - firsts), firsts, firsts)
        last = [plan.calls("finish")] if results else []
        calls = [plan.opening("start"), *steps[:, None], *last]
        together = max(turns // count, 1)
        for group in range(0, size, together):
            for part in calls if count > turns else [np.concatenate(calls)]:
                if not stop.is_set():
                    launch.play(part, slice(group, group + together))
        if groups.shape[1] == 1:
            return [x[..., 0] for x in launch.results()]
        by_lane = (np.broadcast_to(x, (*x.shape[:-1], groups.shape[1])) for x in launch.results())
        return [np.moveaxis(x, -1, 1).reshape(groups.size, *x.shape[1:-1]) for x in by_lane]


def _lanes_last(values: np.ndarray) -> np.ndarray:
    return values.transpose(0, *range(2, values.ndim), 1)


def _shapes(tree: PyTree, axes: int) -> PyTree:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(np.shape(x)[axes:], jax.typeof(x).dtype), tree
    )


def _build(program: Program, loop: Loop, **static: Hashable) -> Program:
    given, row = program.arguments[:2], program.arguments[2]
    carry = kernel_stages.add_once(program, "start", loop.start, given)
    written = program.add("step", loop.step, given, carry, row, is_hot=True, **static)
    program.results = kernel_stages.add_once(program, "finish", loop.finish, given, carry), written
    return program


@compiled
def _on_xla(
    shared: PyTree, own: PyTree, rows: PyTree, loop: Loop, count: int, **static: Hashable
) -> tuple[PyTree, PyTree]:
    def one(own: PyTree, first: PyTree, rows: PyTree) -> tuple[PyTree, PyTree]:
        given, turns = (shared, own), (rows, jnp.arange(count, dtype=jnp.int32))
        carry, written = lax.scan(
            lambda x, turn: loop.step(given, x, *turn, **static), first, turns
        )
        return loop.finish(given, carry), written

    firsts = jax.vmap(lambda own: loop.start((shared, own)))(own)
    checks.require_room_for_runs(len(jax.tree.leaves(own)[0]), checks.bytes_in(firsts))
    return jax.vmap(one)(own, firsts, rows)
