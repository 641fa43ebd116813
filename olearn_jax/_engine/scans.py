"""Any loop over rounds that is no single game: on the kernel where it can be, and else on XLA."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core import machine
from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import compiled, is_tracing, remembered
from olearn_jax._engine import devices, kernel_stages
from olearn_jax._kernel import costs, cpu
from olearn_jax._kernel.lowering import to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Plan, Program

_ELEMENTS_IN_A_CALL = 2**24  # Between two calls, Python can take Ctrl-C.


class Loop(NamedTuple):
    """One run. `given` has what all runs share, and what is this run's own.

    Attributes:
        start: From `given` to the first carry.
        step: From (given, carry, row, t) to the next carry and what the turn writes.
        finish: From (given, carry) to the result.
    """

    start: Callable[[tuple], PyTree]
    step: Callable[[tuple, PyTree, PyTree, Array], tuple[PyTree, PyTree]]
    finish: Callable[[tuple, PyTree], PyTree]


class Scan:
    """A loop that is ready for arguments like these, with any number of turns.

    `own` has a leading axis of runs, and may be () for one run. `rows` has one of turns.
    """

    def __init__(self, loop: Loop, shared: PyTree, own: PyTree, rows: PyTree = ()) -> None:
        self.loop, self.runs = loop, max(map(len, jax.tree.leaves(own)), default=1)
        self.plan: Plan | None = None
        if is_tracing() or kernel_stages.is_debugging() or devices.platform() != "cpu":
            return
        shapes = _shapes(shared, 0), _shapes(own, 1), _shapes(rows, 1)
        program = remembered(
            kernel_stages.attempt, *shapes, build=_build, target=cpu.host(), loop=loop
        )
        if isinstance(program, Program) and not kernel_stages.is_slower_than_xla(program):
            self.program, self.plan = program, self._fastest(program)

    def __call__(
        self, shared: PyTree, own: PyTree, rows: PyTree, count: int
    ) -> tuple[PyTree, PyTree]:
        """Each run's result, and all that it wrote. On the kernel they are NumPy's arrays."""
        if self.plan is None:
            return _on_xla(shared, own, rows, loop=self.loop, count=count, runs=self.runs)
        pairs = zip(
            *map(jax.tree.leaves, ((shared, own, rows), self.program.arguments)), strict=True
        )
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

    def _are_own(self, program: Program) -> list[bool]:
        return [n == 1 for n, part in enumerate(program.arguments) for _ in jax.tree.leaves(part)]

    def _fastest(self, program: Program) -> Plan:
        """A run at a time, or one in each lane."""

        def layouts(width: int) -> list[Layout]:
            return [Layout(is_own and width > 1) for is_own in self._are_own(program)]

        def cycles(width: int) -> float:
            turns = -(-self.runs // (width * costs.CORES))
            return turns * program.cycles(layouts(width), Lanes(width, width), width)

        widths = [cpu.host().lanes(x.dtype) for x in jax.tree.leaves(program.arguments[1])]
        width = min(1, min(widths), key=cycles) if self.runs > costs.CORES else 1
        return program.plan(layouts(width), Lanes(width, width))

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
        pairs = list(zip(leaves, self._are_own(self.program), strict=True))
        memory = [
            np.ascontiguousarray(np.moveaxis(x[runs], 1, -1)) if own else x for x, own in pairs
        ]
        addresses = [
            x.ctypes.data + own * (x.nbytes // size) * np.arange(size)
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

        turns = max(
            _ELEMENTS_IN_A_CALL // (self.program.stages["step"].body.turn_size * groups.shape[1]), 1
        )
        firsts = np.arange(0, count, turns)
        steps = plan.calls("step", firsts, np.minimum(turns, count - firsts), firsts, firsts)
        calls = [plan.opening("start"), *steps[:, None], plan.calls("finish")]
        together = max(turns // count, 1)
        for group in range(0, size, together):
            for part in calls if count > turns else [np.concatenate(calls)]:
                if not stop.is_set():
                    launch.play(part, slice(group, group + together))
        by_lane = (np.broadcast_to(x, (*x.shape[:-1], groups.shape[1])) for x in launch.results())
        return [np.moveaxis(x, -1, 1).reshape(groups.size, *x.shape[1:-1]) for x in by_lane]


def _shapes(tree: PyTree, axes: int) -> PyTree:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(np.shape(x)[axes:], jax.typeof(x).dtype), tree
    )


def _build(program: Program, loop: Loop) -> Program:
    *given, row = program.arguments
    carry = program.add("start", _once, rows=(tuple(given),), of=loop.start)
    written = program.add("step", loop.step, tuple(given), carry, row, is_hot=True)
    program.results = (
        program.add("finish", _once, rows=(tuple(given), carry), of=loop.finish),
        written,
    )
    return program


def _once(_: tuple, carried: tuple, given: tuple, t: Array, of: Callable) -> tuple[tuple, PyTree]:
    return (), of(*given)


@compiled
def _on_xla(
    shared: PyTree, own: PyTree, rows: PyTree, loop: Loop, count: int, runs: int
) -> tuple[PyTree, PyTree]:
    def one(own: PyTree) -> tuple[PyTree, PyTree]:
        given, turns = (shared, own), (rows, jnp.arange(count, dtype=jnp.int32))
        carry, written = lax.scan(
            lambda x, turn: loop.step(given, x, *turn), loop.start(given), turns
        )
        return loop.finish(given, carry), written

    return jax.vmap(one, axis_size=runs)(own)
