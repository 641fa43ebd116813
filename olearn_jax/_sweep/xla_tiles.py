"""A sweep's tiles on XLA: `vmap` over settings and sequences, of one run's `scan`."""

import functools
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.bound import Movement
from olearn_jax._core.module import Path, with_leaves
from olearn_jax._core.score import Block
from olearn_jax._core.tracing import trace
from olearn_jax._engine import checks
from olearn_jax._engine.match import Carry, Draws, Match, begin
from olearn_jax._sweep import tile_sizes
from olearn_jax._sweep.arguments import Request
from olearn_jax._sweep.axes import Job
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.workers import Report

Swept = dict[Path, Array]
Progress = tuple[Array, Carry, Block]


class Inputs(NamedTuple):
    """What all of a job's tiles share. The two pytrees have None in place of each grid."""

    learner: Any
    adversary: Any
    report_rounds: Any
    movement: Movement | None

    @classmethod
    def of(cls, job: Job, request: Request) -> "Inputs":
        report_rounds = request.report_rounds.astype(np.int32)
        return cls(job.settings.shared(), job.sequences.shared(), report_rounds, request.movement)

    def begin(self, run: tuple, dtype: Any) -> tuple:
        setting, sequence = run
        sides = with_leaves(self.learner, setting), with_leaves(self.adversary, sequence[0])
        return begin(*sides, sequence[1], dtype)


def swept(job: Job, settings: np.ndarray, sequences: np.ndarray) -> tuple:
    return job.settings.swept(settings), (job.sequences.swept(sequences), job.seed_at(sequences))


def first_run(job: Job) -> tuple:
    return jax.tree.map(lambda x: x[0], swept(job, np.zeros(1, int), np.zeros(1, int)))


class XlaTiles:
    """Plays tiles of one job, from any thread."""

    def __init__(self, job: Job, request: Request) -> None:
        self.job, self.inputs = job, Inputs.of(job, request)
        self.static: dict[str, Any] = {"names": request.names, "dtype": request.dtype}
        outline = trace(_outline, self.inputs, *first_run(job), **self.static).shapes
        self.state_bytes, self.round_bytes = (max(checks.bytes_in(x), 1) for x in outline[:2])
        self.report_shapes = outline[2]
        self._on_device: dict[Any, Inputs] = {}
        self._lock = threading.Lock()

    def choose_tile(self, workers: int) -> Tile:
        sizes = Tile(len(self.job.settings), len(self.job.sequences))
        return tile_sizes.for_xla(sizes, self.state_bytes, self.round_bytes, workers)

    def prepare(self, tile: Tile) -> None:
        report_rounds = self.inputs.report_rounds
        block = tile_sizes.xla_block(
            tile, self.round_bytes, -(-int(report_rounds[-1]) // len(report_rounds))
        )
        first = swept(self.job, *(np.zeros(size, int) for size in tile))
        self.tile = tile
        self.program = trace(_play_tile, self.inputs, *first, block=block, **self.static).compiled()

    def play(self, settings: np.ndarray, sequences: np.ndarray, device: Any) -> Report:
        # A ragged tile repeats its last run, so that every tile has one shape.
        sides = zip((settings, sequences), self.tile, strict=True)
        given = swept(self.job, *(np.pad(x, (0, size - len(x)), "edge") for x, size in sides))
        with (
            self._lock
        ):  # The first call on a device compiles, which other threads must not repeat.
            if device not in self._on_device:
                self._on_device[device] = jax.device_put(self.inputs, device)
            report = self.program(self._on_device[device], *given)
        return jax.device_get(report)


def _outline(inputs: Inputs, *run: Any, names: tuple[str, ...], dtype: Any) -> tuple:
    draws, match, carry = inputs.begin(run, dtype)
    drawn = draws.at(jnp.int32(0))
    return carry.state, drawn, match.report(carry, drawn, inputs.movement, names)


def _play_tile(
    inputs: Inputs, settings: Swept, sequences: tuple, **static: Any
) -> dict[str, Array]:
    """Reports with the leading axes (settings, sequences, report_rounds)."""
    play = jax.vmap(functools.partial(_play_run, inputs, **static), (None, 0))
    if not settings:
        return jax.tree.map(lambda x: x[None], play(settings, sequences))
    return jax.vmap(play, (0, None))(settings, sequences)


def _play_run(
    inputs: Inputs, *run: Any, block: int, names: tuple[str, ...], dtype: Any
) -> dict[str, Array]:
    draws, match, start = inputs.begin(run, dtype)

    def play_to(progress: Progress, end: Array) -> tuple[Progress, dict[str, Array]]:
        def play_block(progress: Progress) -> Progress:
            return _play_block(draws, match, progress, jnp.minimum(block, end - progress[0]), block)

        progress = lax.while_loop(lambda progress: progress[0] < end, play_block, progress)
        done, carry, _ = progress
        return progress, match.report(carry, draws.at(done), inputs.movement, names)

    first = jnp.int32(0), start, Block.like(start.totals.high)
    return lax.scan(play_to, first, inputs.report_rounds)[1]


def _play_block(
    draws: Draws, match: Match, progress: Progress, count: Array, block: int
) -> Progress:
    first, carry, sums = progress
    drawn = draws.block(first, block)

    def play(index: Array, before: tuple) -> tuple:
        row = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), drawn)
        round, score, memory = match.play(first + index, before[0], before[1], row)
        return round.next_state, memory, before[2].add(score)

    state, memory, sums = lax.fori_loop(0, count, play, (carry.state, carry.memory, sums))
    totals, sums = sums.empty_into(carry.totals)
    return first + count, Carry(state, memory, totals), sums
