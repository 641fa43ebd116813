"""One game on the engine that suits it, and its loop on the kernel."""

from typing import Any

import jax
import numpy as np
from jax import Array

from olearn_jax._core.module import unchecked_replace
from olearn_jax._core.tracing import compiled, is_tracing
from olearn_jax._engine import devices, kernel_stages, xla_loops
from olearn_jax._engine.draws import Drawn
from olearn_jax._engine.kernel_stages import add_once
from olearn_jax._engine.result import Progress, Result, advance, concluded, resumed
from olearn_jax._kernel import cpu
from olearn_jax._kernel.lowering import from_memory, to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Plan, Program

_ELEMENTS_IN_A_CALL, _BLOCKS_IN_A_CALL = 2**24, 4096


def play(given: xla_loops.Inputs, rounds: int, dtype: Any) -> Result:
    if is_tracing() or kernel_stages.is_debugging():
        return xla_loops.scan(given, rounds=rounds, dtype=dtype)
    if devices.platform() == "cpu":
        source = kernel_stages.Source.of(given.learner, given.adversary, dtype)
        program = kernel_stages.program_or_lack(_program, given, source, cpu.host())
        if isinstance(program, Program) and not kernel_stages.is_slower_than_xla(program):
            shared = [Layout.SHARED] * len(jax.tree.leaves(program.arguments))
            plan = program.plan(shared, Lanes(1, 1), play=rounds)
            if kernel_stages.fits_in_memory(plan, 1):
                return _on_kernel(program, plan, given, rounds)
    return xla_loops.in_slices(given, rounds, dtype)


def _program(program: Program, source: kernel_stages.Source) -> Program:
    learner, _, seed, start, movement, records = program.arguments
    players, drawn, fresh = kernel_stages.add_opening(program, source, records.for_play, start)
    progress = add_once(program, "resume", resumed, fresh._replace(process=()), start)
    fixed = players, records, movement
    history = program.add("play", _advance, fixed, progress, drawn, is_hot=True, dtype=source.dtype)
    given = learner, xla_loops.with_process(progress, fresh.process), seed, start, movement
    program.results = history, add_once(program, "conclude", concluded, *given, dtype=source.dtype)
    return program


def _advance(
    fixed: Any, progress: Progress, drawn: Drawn, t: Array, dtype: Any
) -> tuple[Progress, dict[str, Array]]:
    players, records, movement = fixed
    return advance(kernel_stages.match_of(players, dtype), records, movement, progress, drawn)


def _on_kernel(program: Program, plan: Plan, given: tuple, rounds: int) -> Result:
    if history := jax.tree.leaves(program.results[0]):
        xla_loops.require_room(rounds, jax.tree.map(lambda slot: slot.aval, program.results[0]))
    slots = jax.tree.leaves(program.arguments)
    pairs = zip(jax.tree.leaves(given), slots, strict=True)
    leaves = [to_memory(leaf, slot.aval) for leaf, slot in pairs]
    rows = [rounds if index < len(history) else 1 for index in range(len(plan.results))]
    launch = Launch(plan, [1], [x.ctypes.data for x in leaves], rows)

    _, adversary, _, start, *_ = given
    first = xla_loops.first_index(adversary, 0 if start is None else int(start.rounds))
    most = _ELEMENTS_IN_A_CALL // (plan.block * kernel_stages.round_size(program))
    blocks = max(1, min(most, _BLOCKS_IN_A_CALL))
    launch.play(plan.opening("remember", "start", "resume"))
    for done in range(0, rounds, plan.block * blocks):  # Between calls, Python can take Ctrl-C.
        starts = np.arange(done, min(done + plan.block * blocks, rounds), plan.block)
        turns = first + starts, np.minimum(plan.block, rounds - starts)
        calls = plan.calls("draw", *turns, read=starts), plan.calls("play", *turns, write=starts)
        launch.play(np.stack(calls, 1))
    launch.play(plan.calls("conclude"))

    found = [
        from_memory(values[0, ..., 0] if index < len(history) else values[0, 0, ..., 0], slot.aval)
        for index, (slot, values) in enumerate(zip(plan.results, launch.results(), strict=True))
    ]
    found = [*jax.device_put(found[: len(history)]), *_on_device(*found[len(history) :])]
    history, result = jax.tree.unflatten(jax.tree.structure(program.results), found)
    return unchecked_replace(result, history=history)


@compiled
def _on_device(*arrays: Any) -> tuple:
    """For many small arrays, this takes a third of the time of `jax.device_put`."""
    return arrays
