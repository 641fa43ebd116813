"""A sweep's tiles on XLA: `vmap` over settings and sequences, of a slice of one run's `scan`.

On the CPU its loops run as long as they need to. An accelerator would then wait for the host in
every turn, so there each loop has a fixed length, and the turns beyond a block's end are masked.
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.module import Path, PyTree, Tree, select, with_leaves
from olearn_jax._core.score import Block
from olearn_jax._core.tracing import quick_jit, trace
from olearn_jax._engine import checks, devices
from olearn_jax._engine.draws import Draws
from olearn_jax._engine.match import Carry, Match, begin
from olearn_jax._engine.records import Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Job
from olearn_jax._sweep.players import tile_sizes
from olearn_jax._sweep.players.runs import Runs, packed, unpacked
from olearn_jax._sweep.players.slices import Pace, Slices, Standing
from olearn_jax._sweep.players.tile_sizes import SliceShape, Tile
from olearn_jax.adversaries import Adversary

Swept = dict[Path, Array]
_BYTES_IN_FIRST_SLICE = 2**22
# A job whose rounds pass fewer bytes in all takes milliseconds, even if it is not optimised.
_BYTES_TO_OPTIMISE = 2**20


class Inputs(NamedTuple):
    """What all of a job's tiles share. The two pytrees have None in place of each grid."""

    learner: Learner
    adversary: Adversary
    records: Records

    def begin(self, setting: Swept, sequence: tuple, dtype: np.dtype) -> tuple[Draws, Match, Carry]:
        sides = with_leaves(self.learner, setting), with_leaves(self.adversary, sequence[0])
        return begin(*sides, sequence[1], dtype, self.records)


class Segments(NamedTuple):
    """The stretches of a slice, each of which ends with a report, though not all are wanted.

    A block's sums join the totals when it is full, and at a report that is wanted. `begun` is the
    round at which the segment's first block began, which may be in an earlier slice.
    """

    begun: Array
    first: Array
    end: Array
    is_wanted: Array


class XlaTiles:
    """Plays tiles of one job, from any thread."""

    def __init__(self, job: Job, request: Request) -> None:
        self.job, self.request, self.report_rounds = job, request, request.report_rounds
        self.inputs = Inputs(job.settings.shared(), job.sequences.shared(), request.records)
        first = jax.tree.map(lambda x: x[0], self._swept(np.zeros(1, int), np.zeros(1, int)))
        outline = trace(_outline, self.inputs, *first, dtype=request.dtype).shapes
        self.carry_shapes, self.leaves, drawn, self.report_shapes = outline
        self.state_bytes, self.round_bytes, self.report_bytes = (
            max(checks.bytes_in(x), 1) for x in (outline[0][0].state, drawn, self.report_shapes)
        )
        turns = len(job.settings) * len(job.sequences) * request.rounds
        is_small = turns * (self.state_bytes + self.round_bytes) < _BYTES_TO_OPTIMISE
        self._jit: Callable = quick_jit if is_small and devices.platform() == "cpu" else jax.jit
        self._programs: dict[Tile, tuple[Callable, SliceShape, Pace]] = {}
        self._on_device: dict[jax.Device, Inputs] = {}
        self._compiled: set[tuple] = set()
        self._lock = threading.Lock()

    def _swept(self, settings: np.ndarray, sequences: np.ndarray) -> tuple:
        job, movements = self.job, self.request.movements_of(sequences)
        of_sequences = job.sequences.swept(sequences), job.seed_at(sequences), movements
        return job.settings.swept(settings), of_sequences

    def choose_tile(self, size: Tile, workers: int) -> Tile:
        if devices.platform() == "cpu":
            return tile_sizes.for_xla_on_cpu(size, self.state_bytes, workers)
        working = checks.bytes_in(self.leaves) + self.round_bytes
        reported = len(self.report_rounds) * self.report_bytes
        held = tile_sizes.RunBytes.of(self.job, working, reported)
        return tile_sizes.for_xla_on_accelerator(size, held, workers)

    def prepare(self, tile: Tile) -> None:
        if tile not in self._programs:
            sizes = self.state_bytes, self.round_bytes, self.report_bytes
            shape = tile_sizes.xla_slice(tile, *sizes, self.report_rounds)
            given = self._swept(*(np.zeros(size, int) for size in tile))
            carry = [jax.ShapeDtypeStruct((*tile, *x.shape), x.dtype) for x in self.leaves]
            segments, _ = self._segments(shape, Standing(0, 0), 1)
            arguments = self.inputs, segments, *given, carry
            traced = trace(_play_tile, *arguments, shape=shape, dtype=self.request.dtype)
            pace = Pace(_BYTES_IN_FIRST_SLICE // (tile.runs * self.state_bytes))
            self._programs[tile] = traced.compiled(self._jit), shape, pace

    def play(self, runs: Runs, tile: Tile, device: jax.Device) -> Slices:
        program, shape, pace = self._programs[tile]
        # A ragged tile repeats its last run, so that every tile has one shape.
        size, now = runs.done.shape, Standing.after(runs.done[0, 0], self.report_rounds)
        rows, columns = (np.minimum(np.arange(x), n - 1) for x, n in zip(tile, size, strict=True))
        given = self._swept(runs.settings[rows], runs.sequences[columns])
        carry = [np.zeros((*tile, *x.shape), x.dtype) for x in self.leaves]
        if runs.carry is not None and now.done:
            carry = unpacked(runs.carry[np.ix_(rows, columns)], self.leaves)
        given, carry = jax.device_put((given, carry), device)
        with self._lock:  # The first call on a device compiles, which no other thread must repeat.
            if device not in self._on_device:
                self._on_device[device] = jax.device_put(self.inputs, device)
            inputs = self._on_device[device]
            if (tile, device) not in self._compiled and not shape.is_fixed:
                program(inputs, self._segments(shape, now, 0)[0], *given, carry)
                self._compiled.add((tile, device))

        def fetch_carry() -> None:
            runs.carry = packed(jax.device_get(carry), axes=2)[: size[0], : size[1]]

        while now.reported < len(self.report_rounds):
            segments, end = self._segments(shape, now, pace.rounds)
            with pace.timing(end.done - now.done):
                carry, reports = jax.block_until_ready(program(inputs, segments, *given, carry))
            if end.reported > now.reported:
                for name, made in jax.device_get(reports).items():
                    made = np.moveaxis(made[segments.is_wanted, : size[0], : size[1]], 0, 2)
                    runs.report[name][:, :, now.reported : end.reported] = made
            runs.done[...], now = end.done, end
            yield fetch_carry

    def _segments(self, shape: SliceShape, now: Standing, rounds: int) -> tuple[Segments, Standing]:
        """The next slice, of about so many rounds, and where the runs then stand."""
        (done, reported), found = now, []
        for _ in range(shape.segments):
            last = self.report_rounds[reported - 1] if reported else 0
            begun = done - (done - last) % shape.block
            coming = self.report_rounds[min(reported, len(self.report_rounds) - 1)]
            end = min(coming, begun + shape.block if shape.is_fixed else now.done + rounds)
            is_wanted = end == coming and reported < len(self.report_rounds)
            found.append((begun, done, end, is_wanted))
            done, reported = end, reported + is_wanted
        segments = Segments(*np.array(found, np.int32).T)
        standing = Standing(int(done), int(reported))
        return segments._replace(is_wanted=segments.is_wanted > 0), standing


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain_leaves(tree: PyTree) -> list[Array]:
    return [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(tree)]


def _from_plain_leaves(like: Tree, leaves: list[Array]) -> Tree:
    def restored(old: Array, leaf: Array) -> Array:
        if not _is_key(old):
            return leaf
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(old))

    return jax.tree.map(restored, like, jax.tree.unflatten(jax.tree.structure(like), leaves))


def _outline(inputs: Inputs, setting: Swept, sequence: tuple, dtype: np.dtype) -> tuple:
    draws, match, carry = inputs.begin(setting, sequence, dtype)
    drawn, carried = draws.first_round(), (carry, Block.like(carry.totals.high))
    report = match.report(jnp.int32(0), carry, drawn, sequence[2], inputs.records)
    return carried, _plain_leaves(carried), drawn, report


def _play_tile(
    inputs: Inputs, segments: Segments, *runs: PyTree, shape: SliceShape, dtype: np.dtype
) -> tuple[list[Array], dict[str, Array]]:
    """The carry and each segment's reports, with the leading axes (settings, sequences)."""
    play = functools.partial(_play_run, inputs, segments, shape=shape, dtype=dtype)
    return jax.vmap(jax.vmap(play, (None, 0, 0), (0, 1)), (0, None, 0), (0, 1))(*runs)


def _play_run(
    inputs: Inputs,
    segments: Segments,
    setting: Swept,
    sequence: tuple,
    leaves: list[Array],
    shape: SliceShape,
    dtype: np.dtype,
) -> tuple[list[Array], dict[str, Array]]:
    draws, match, carry = inputs.begin(setting, sequence, dtype)
    fresh = carry, Block.like(carry.totals.high)
    start = _from_plain_leaves(fresh, select(segments.first[0] == 0, _plain_leaves(fresh), leaves))

    def play_segment(carried: tuple, segment: Segments) -> tuple[tuple, dict[str, Array]]:
        def play_block(index: Array, carried: tuple) -> tuple:
            begun = segment.begun + index * shape.block
            first, end = jnp.maximum(begun, segment.first), begun + shape.block
            count = jnp.minimum(end, segment.end) - first
            closes = (count > 0) & (segment.is_wanted | (end <= segment.end))
            return _play_block(draws, match, carried, first, count, closes, shape)

        if shape.is_fixed:
            carried = play_block(jnp.int32(0), carried)
        else:
            blocks = -((segment.begun - segment.end) // shape.block)
            carried = lax.fori_loop(0, blocks, play_block, carried)
        coming, _ = draws.step(segment.end, carried[0].process)
        return carried, match.report(segment.end, carried[0], coming, sequence[2], inputs.records)

    carried, reports = lax.scan(play_segment, start, segments)
    return _plain_leaves(carried), reports


def _play_block(
    draws: Draws,
    match: Match,
    carried: tuple[Carry, Block],
    first: Array,
    count: Array,
    closes: Array,
    shape: SliceShape,
) -> tuple[Carry, Block]:
    carry, sums = carried
    drawn, process = draws.block(first, shape.block, carry.process, count)

    def play(index: Array, before: Carry) -> Carry:
        row = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), drawn)
        after, _ = match.step(first + index, before, row)
        return select(index < count, after, before) if shape.is_fixed else after

    turns = np.int32(shape.block) if shape.is_fixed else count
    after = lax.fori_loop(np.int32(0), turns, play, carry._replace(totals=sums, process=()))
    sums = after.totals
    totals, sums = select(closes, sums.empty_into(carry.totals), (carry.totals, sums))
    return after._replace(totals=totals, process=process), sums
