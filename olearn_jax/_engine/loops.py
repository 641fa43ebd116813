"""The two loops of one game: a `lax.scan`, and the kernel where the data is concrete."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.bound import Movement
from olearn_jax._core.module import unchecked_replace
from olearn_jax._core.tracing import compiled, is_tracing
from olearn_jax._engine import checks, devices, kernel_stages
from olearn_jax._engine.draws import Drawn
from olearn_jax._engine.match import Match, Movements, begin
from olearn_jax._engine.records import Records
from olearn_jax._engine.result import Progress, Result, advance, concluded, resumed
from olearn_jax._kernel import cpu
from olearn_jax._kernel.lowering import from_memory, to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Program
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import Adversary

_LONGEST_BLOCK, _BLOCK_BYTES = 1024, 2**20
_ELEMENTS_IN_A_CALL, _BLOCKS_IN_A_CALL = 2**24, 4096


def play(
    learner: Learner,
    adversary: Adversary,
    seed: Array,
    start: Result | None,
    movement: Movement | Movements | None,
    records: Records,
    *,
    rounds: int,
    dtype: Any,
) -> Result:
    start = start and start._bare()
    given = learner, adversary, seed, start, movement, records.replace(finds_nan=True)
    if devices.platform() == "cpu" and not (is_tracing() or kernel_stages.is_debugging()):
        source = kernel_stages.Source.of(learner, adversary, dtype)
        program = kernel_stages.program_or_lack(_program, given, source, cpu.host())
        if isinstance(program, Program) and not kernel_stages.is_slower_than_xla(program):
            return _on_kernel(program, given, rounds, dtype)
    return _scan(*given, rounds=rounds, dtype=dtype)


def first_index(adversary: Adversary, done: Any) -> Any:
    """A generated game goes on where it stopped; a table starts at its own first row."""
    return done if adversary.rounds is None else 0 * done


def _require_room(rounds: int, row: dict[str, Any]) -> None:
    checks.require_room(
        f"recording {' and '.join(row)} for {rounds:,} rounds",
        rounds * checks.bytes_in(row),
        "record less, or use the checkpoints of ol.sweep",
    )


@compiled
def _scan(
    learner: Learner,
    adversary: Adversary,
    seed: Array,
    start: Result | None,
    movement: Movement | Movements | None,
    records: Records,
    rounds: int,
    dtype: Any,
) -> Result:
    draws, match, fresh = begin(learner, adversary, seed, dtype, records)
    progress, step = resumed(fresh, start), functools.partial(advance, match, records, movement)
    first = first_index(adversary, progress.done)

    # A gradient keeps one carry for each block, and plays the block again on the way back.
    @functools.partial(jax.checkpoint, static_argnums=2, prevent_cse=False)
    def play_block(progress: Progress, t: Array, count: int) -> tuple[Progress, dict[str, Array]]:
        drawn, process = draws.block(t, count, progress.carry.process)
        return lax.scan(step, _with_process(progress, process), drawn)

    drawn = jax.eval_shape(draws.first_round)
    if records.names or records.functions:
        _require_room(rounds, jax.eval_shape(step, progress, drawn)[1])
    block = _block_length(rounds, checks.bytes_in(drawn))
    starts = first + block * jnp.arange(rounds // block, dtype=jnp.int32)
    progress, history = lax.scan(lambda now, t: play_block(now, t, block), progress, starts)
    history = {name: rows.reshape(-1, *rows.shape[2:]) for name, rows in history.items()}
    if rest := rounds % block:
        progress, tail = play_block(progress, first + rounds - rest, rest)
        history = {name: jnp.concatenate([history[name], tail[name]]) for name in tail}
    return concluded(match, progress, seed, start, movement).replace(history=history)


def _with_process(progress: Progress, process: Any) -> Progress:
    return progress._replace(carry=progress.carry._replace(process=process))


def _block_length(rounds: int, bytes_a_round: int) -> int:
    """How many rounds to draw at once. A divisor of the rounds saves compiling a last block."""
    most = max(1, min(_LONGEST_BLOCK, _BLOCK_BYTES // bytes_a_round, rounds))
    return next((n for n in range(most, most // 8, -1) if rounds % n == 0), most)


def _program(program: Program, source: kernel_stages.Source) -> Program:
    learner, _, seed, start, movement, records = program.arguments
    players, drawn, fresh = kernel_stages.add_opening(program, source, records.for_play, start)
    progress = program.add("resume", _resume, rows=(fresh._replace(process=()), start))
    history = program.add(
        "play", _advance, (players, records, movement), progress, drawn, dtype=source.dtype
    )
    given = learner, _with_process(progress, fresh.process), seed, start, movement
    program.results = history, program.add("conclude", _conclude, rows=given, dtype=source.dtype)
    return program


def _resume(_: tuple, carried: tuple, given: tuple, t: Array) -> tuple[tuple, Progress]:
    return (), resumed(*given)


def _advance(
    fixed: Any, progress: Progress, drawn: Drawn, t: Array, dtype: Any
) -> tuple[Progress, dict[str, Array]]:
    players, records, movement = fixed
    return advance(kernel_stages.match_of(players, dtype), records, movement, progress, drawn)


def _conclude(_: tuple, carried: tuple, given: tuple, t: Array, dtype: Any) -> tuple[tuple, Result]:
    return (), concluded(Match.of(given[0], None, dtype), *given[1:])


def _on_kernel(program: Program, given: tuple, rounds: int, dtype: Any) -> Result:
    if history := program.results[0]:
        _require_room(rounds, {name: slot.aval for name, slot in history.items()})
    slots = jax.tree.leaves(program.arguments)
    pairs = zip(jax.tree.leaves(given), slots, strict=True)
    leaves = [to_memory(leaf, slot.aval) for leaf, slot in pairs]
    plan = program.plan([Layout.SHARED] * len(leaves), Lanes(1, 1))
    rows = [rounds if index < len(history) else 1 for index in range(len(plan.results))]
    launch = Launch(plan, [1], [x.ctypes.data for x in leaves], rows)

    _, adversary, _, start, *_ = given
    first = first_index(adversary, 0 if start is None else int(start.rounds))
    most = _ELEMENTS_IN_A_CALL // (plan.block * kernel_stages.round_size(program))
    blocks = max(1, min(most, _BLOCKS_IN_A_CALL))
    launch.play(plan.opening("remember", "start", "resume"))
    for done in range(0, rounds, plan.block * blocks):  # Between calls, Python can take Ctrl-C.
        starts = np.arange(done, min(done + plan.block * blocks, rounds), plan.block)
        turns = first + starts, np.minimum(plan.block, rounds - starts)
        calls = plan.calls("draw", *turns, read=starts), plan.calls("play", *turns, write=starts)
        launch.play(np.concatenate(calls, 1))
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
