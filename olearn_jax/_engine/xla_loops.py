"""One game on XLA: as one `lax.scan` where it is traced, and otherwise in slices."""

import functools
import time
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from olearn_jax._core.module import PyTree, cast_floats, select
from olearn_jax._core.random import Seed
from olearn_jax._core.tracing import compiled, trace
from olearn_jax._engine import checks, devices
from olearn_jax._engine.draws import Draws, marks_for
from olearn_jax._engine.match import Match, Movements, begin
from olearn_jax._engine.records import Records
from olearn_jax._engine.result import Progress, Result, advance, concluded, resumed
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import Adversary

Count = TypeVar("Count", int, Array)
_LONGEST_BLOCK, _BLOCK_BYTES = 1024, 2**20
_SECONDS_IN_A_SLICE, _MOST_GROWTH, _HISTORY_BYTES = 0.1, 16, 2**22


class Inputs(NamedTuple):
    """The arrays that one game is played from."""

    learner: Learner
    adversary: Adversary
    seed: Seed
    start: Result | None
    movements: Movements | None
    records: Records


def first_index(adversary: Adversary, done: Count) -> Count:
    return done if adversary._goes_on else 0 * done


def require_room(rounds: int, row: dict[str, PyTree]) -> None:
    checks.require_room(
        f"recording {' and '.join(row)} for {rounds:,} rounds",
        rounds * checks.bytes_in(row),
        "record less, or use the checkpoints of ol.sweep",
    )


def _begun(given: Inputs, dtype: DTypeLike) -> tuple[Draws, Match, Progress, dict[str, Array]]:
    """The two sides, where the game stands, and the shapes of a row of its history."""
    learner, adversary, seed, start, movements, records = given
    draws, match, fresh = begin(learner, adversary, seed, dtype, records)
    progress, row = cast_floats(resumed(fresh, start), dtype), {}
    if records.names or records.own_names:
        step = functools.partial(advance, match, records, movements)
        row = jax.eval_shape(step, progress, jax.eval_shape(draws.first_round))[1]
    return draws, match, progress, row


@compiled
def scan(given: Inputs, rounds: int, dtype: DTypeLike) -> Result:
    draws, match, progress, row = _begun(given, dtype)
    require_room(rounds, row)
    step = functools.partial(advance, match, given.records, given.movements)
    first = first_index(given.adversary, progress.done)

    def play_block(progress: Progress, t: Array, count: int) -> tuple[Progress, dict[str, Array]]:
        drawn, process = draws.block(t, count, progress.carry.process)
        return lax.scan(step, with_process(progress, process), drawn)

    block = _block_length(rounds, checks.bytes_in(jax.eval_shape(draws.first_round)))
    if block == rounds:
        progress, history = play_block(progress, first, rounds)
    else:
        # A gradient keeps one carry for each block, and plays the block again on the way back.
        whole = jax.checkpoint(functools.partial(play_block, count=block), prevent_cse=False)
        starts = first + block * jnp.arange(rounds // block, dtype=jnp.int32)
        progress, history = lax.scan(whole, progress, starts)
        history = jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), history)
    if rest := rounds % block:
        progress, tail = play_block(progress, first + rounds - rest, rest)
        history = jax.tree.map(lambda *rows: jnp.concatenate(rows), history, tail)
    result = concluded(given.learner, progress, given.seed, given.start, given.movements, dtype)
    return result.replace(history=history)


def with_process(progress: Progress, process: PyTree) -> Progress:
    return progress._replace(carry=progress.carry._replace(process=process))


def _block_length(rounds: int, bytes_a_round: int) -> int:
    """How many rounds to draw at once. A divisor of the rounds saves compiling a last block."""
    most = max(1, min(_LONGEST_BLOCK, _BLOCK_BYTES // bytes_a_round, rounds))
    return next((n for n in range(most, most // 8, -1) if rounds % n == 0), most)


def in_slices(given: Inputs, rounds: int, dtype: DTypeLike) -> Result:
    """XLA cannot be interrupted, so each call is short, and Python takes Ctrl-C between two."""
    # The slices see no `start`, so that a game that goes on shares their program.
    adversary, start = given.adversary, given.start
    given = jax.device_put(given._replace(start=None))
    progress, row = _opening(given._replace(start=start), dtype=dtype)
    require_room(rounds, row)
    block = _block_length(rounds, checks.bytes_in(devices.round_shapes(adversary, dtype)))
    room = block * max(1, min(rounds, _HISTORY_BYTES // max(checks.bytes_in(row), 1)) // block)
    # A GPU waits for the host in each turn of a loop whose length it does not know.
    is_fixed = devices.platform() != "cpu"
    shape = {"block": block, "room": room, "is_fixed": is_fixed, "dtype": dtype}
    first = first_index(adversary, 0 if start is None else int(start.rounds))
    play = trace(_slice, given, progress, row, np.zeros(2, np.int32), **shape).compiled()

    history = jax.tree.map(lambda x: np.empty((rounds, *x.shape), x.dtype), row)
    done, pace, quickest = 0, 1, np.inf
    while done < rounds:
        count = min(-(-pace // block) * block if is_fixed else pace, rounds - done)
        count, began = min(count, room) if row else count, time.perf_counter()
        span = np.array([first + done, count], np.int32)
        progress, rows = jax.block_until_ready(play(given, progress, row, span))
        for kept, values in zip(*map(jax.tree.leaves, (history, rows)), strict=True):
            kept[done : done + count] = np.asarray(values)[:count]
        if done:  # The first slice compiles. Every slice draws a block, which it must repay.
            quickest = min(quickest, seconds := time.perf_counter() - began)
            growth = min(max(_SECONDS_IN_A_SLICE, 4 * quickest) / seconds, _MOST_GROWTH)
            pace = max(int(count * growth), 1)
        done += count
    ending = given.learner, progress, given.seed, start, given.movements
    return compiled(concluded)(*ending, dtype=dtype).replace(history=jax.device_put(history))


@compiled
def _opening(given: Inputs, dtype: DTypeLike) -> tuple[Progress, dict[str, Array]]:
    """Where the game stands, and a blank row of its history."""
    _, _, progress, row = _begun(given, dtype)
    return progress, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), row)


def _slice(
    given: Inputs,
    progress: Progress,
    row: dict[str, Array],
    span: Array,
    block: int,
    room: int,
    is_fixed: bool,
    dtype: DTypeLike,
) -> tuple[Progress, dict[str, Array]]:
    """`span` has the first round's index and the number of rounds. The history has `room` rows."""
    (learner, adversary, seed, _, movements, records), (first, total) = given, span
    draws = Draws.of(adversary, seed, dtype, marks_for(learner, adversary))
    match = Match.of(learner, draws, dtype)

    def play_block(number: Array, carried: tuple) -> tuple:
        count = jnp.minimum(block, total - number * block)
        drawn, process = draws.block(first + number * block, block, carried[0].carry.process, count)

        def play(index: Array, carried: tuple) -> tuple:
            before, rows = carried
            coming = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, 0, False), drawn)
            after, found = advance(match, records, movements, before, coming)
            at = number * block + index
            rows = jax.tree.map(lambda *x: lax.dynamic_update_index_in_dim(*x, at, 0), rows, found)
            return select(index < count, after, before) if is_fixed else after, rows

        carried = with_process(carried[0], process), carried[1]
        return lax.fori_loop(np.int32(0), np.int32(block) if is_fixed else count, play, carried)

    rows = jax.tree.map(lambda x: jnp.broadcast_to(x, (room, *x.shape)), row)
    return lax.fori_loop(np.int32(0), -(-total // block), play_block, (progress, rows))
