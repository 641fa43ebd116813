"""A job on the engine that suits it, and the tiles in which its unfinished runs are played."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from olearn_jax._core import machine
from olearn_jax._core.module import PyTree
from olearn_jax._engine import devices
from olearn_jax._engine.kernel_stages import is_debugging
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._sweep.plan.arguments import Request
from olearn_jax._sweep.plan.axes import Job
from olearn_jax._sweep.players.gpu_tiles import GpuTiles
from olearn_jax._sweep.players.kernel_tiles import KernelTiles
from olearn_jax._sweep.players.runs import Rectangle, Runs, rectangles
from olearn_jax._sweep.players.slices import Slices, Standing
from olearn_jax._sweep.players.tile_sizes import Tile
from olearn_jax._sweep.players.xla_tiles import XlaTiles

# How many numbers the kernel passes on one core while a GPU plays a round, and while it compiles.
_NUMBERS_IN_A_ROUND, _NUMBERS_IN_A_COMPILATION = 2**11, 2**28


class Player(Protocol):
    """An engine, for one job. The shapes are those of one run."""

    report_shapes: dict[str, jax.ShapeDtypeStruct]
    carry_shapes: PyTree

    def choose_tile(self, size: Tile, workers: int) -> Tile:
        """How to cut so many runs."""

    def prepare(self, tile: Tile) -> None:
        """Do in the caller's thread all that traces."""

    def play(self, runs: Runs, tile: Tile, device: jax.Device) -> Slices:
        """Go on with runs that stand at one round, and fill in their `done` and their `report`.

        After each slice, it yields a function that brings their `carry` up to date.
        """


class TiledJob:
    """A job, its player, and how far its runs have got.

    Attributes:
        runs: All its runs, once `begin` has made room for them.
        added_in: For each run, the first extension of a saved study that has it.
        why_no_regret: For a model whose regret is NaN, the reason.
    """

    why_no_regret = ""

    def __init__(self, job: Job, request: Request, engine: str) -> None:
        self.job, self.request, self.player = job, request, _player(job, request, engine)
        each = self.player.report_shapes | {"on_kernel": jax.ShapeDtypeStruct((), bool)}
        self.report_shapes = {
            name: jax.ShapeDtypeStruct((len(request.report_rounds), *x.shape), x.dtype)
            for name, x in each.items()
        }

    def begin(self) -> None:
        sides = np.arange(len(self.job.settings)), np.arange(len(self.job.sequences))
        self.runs = Runs.unplayed(*sides, self.report_shapes)
        self.added_in = np.zeros(self.runs.done.shape, np.int32)

    def _parts(self) -> list[Rectangle]:
        return [part for _, part in rectangles(self.added_in)]

    def choose_tiles(self, workers: int) -> list[Tile]:
        """A shape for each part of the job. It does not depend on what has been played."""
        return [self.player.choose_tile(Tile(*map(len, part)), workers) for part in self._parts()]

    def tasks(self, tiles: Sequence[Tile]) -> Iterator["Task"]:
        for part, tile in zip(self._parts(), tiles, strict=True):
            for done, (rows, columns) in rectangles(self.runs.done[np.ix_(*part)]):
                if done < self.request.rounds:
                    self.player.prepare(tile)
                    sides = zip((part[0][rows], part[1][columns]), tile, strict=True)
                    pieces = (np.split(x, range(size, len(x), size)) for x, size in sides)
                    yield from (Task(self, tile, *x) for x in itertools.product(*pieces))


def placed_jobs(
    jobs: Sequence[Job], requests: Sequence[Request], engine: str, inputs: PyTree
) -> tuple[list[TiledJob], bool]:
    """The jobs with their players, and whether they must leave a GPU for the CPU."""
    pairs, cores = list(zip(jobs, requests, strict=True)), machine.cores()
    if engine == "auto" and devices.may_leave_accelerator(inputs):
        drawn = np.array([devices.numbers_drawn(x.sequences.first, y.dtype) for x, y in pairs])
        in_a_round = drawn * [float(len(x.settings) * len(x.sequences)) for x in jobs]
        is_narrow = in_a_round.max() < cores * _NUMBERS_IN_A_ROUND
        in_all = in_a_round @ [x.rounds for x in requests]
        if is_narrow or in_all < len(jobs) * cores * _NUMBERS_IN_A_COMPILATION:
            with jax.default_device("cpu"):
                tiled = [TiledJob(*pair, engine) for pair in pairs]
            if is_narrow or all(isinstance(x.player, KernelTiles) for x in tiled):
                return tiled, True
    return [TiledJob(*pair, engine) for pair in pairs], False


class Task(NamedTuple):
    """Runs that stand at one round, and fit in a tile."""

    job: TiledJob
    tile: Tile
    settings: np.ndarray
    sequences: np.ndarray

    def runs(self) -> Runs:
        job, done = self.job, self.job.runs.done[self.settings[0], self.sequences[0]]
        sides = self.settings, self.sequences
        runs = job.runs.part(*sides) if done else Runs.unplayed(*sides, job.report_shapes)
        reported = Standing.after(done, job.request.report_rounds).reported
        runs.report["on_kernel"][:, :, reported:] = not isinstance(job.player, XlaTiles)
        return runs


def _player(job: Job, request: Request, engine: str) -> Player:
    platform, is_forced = devices.platform(), engine == "kernel"
    try:
        if is_forced or (engine == "auto" and not is_debugging()):
            return (KernelTiles if platform == "cpu" else GpuTiles)(job, request, is_forced)
    except Unsupported as lack:
        if is_forced:
            learner, adversary = (type(x.template).__name__ for x in (job.settings, job.sequences))
            raise NotImplementedError(
                f"the kernel lacks {lack}, which {learner} against {adversary} needs; "
                'use the engine "auto" or "xla"'
            ) from None
    return XlaTiles(job, request)
