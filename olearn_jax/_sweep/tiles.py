"""A job on the engine that suits it, cut into tiles and put together again."""

import itertools
from typing import Any

import jax
import numpy as np

from olearn_jax._engine.kernel_stages import prefers_kernel
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._sweep.arguments import Request
from olearn_jax._sweep.axes import Job
from olearn_jax._sweep.kernel_tiles import KernelTiles
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.workers import Report
from olearn_jax._sweep.xla_tiles import XlaTiles

TileIndex = tuple[int, int]


class TiledJob:
    """Plays a job's tiles, from any thread. A tile is named by its first setting and sequence."""

    tile: Tile

    def __init__(self, job: Job, request: Request, engine: str) -> None:
        self.job, self.request = job, request
        self.size = Tile(len(job.settings), len(job.sequences))
        self.player = _player(job, request, engine)

    def tile_indices(self) -> list[TileIndex]:
        settings, sequences = map(range, (0, 0), self.size, self.tile)
        return list(itertools.product(settings, sequences))

    def _part(self, tile_index: TileIndex) -> tuple[slice, ...]:
        sides = zip(tile_index, self.tile, self.size, strict=True)
        return tuple(slice(first, min(first + count, size)) for first, count, size in sides)

    def shapes(self, settings: int, sequences: int) -> dict[str, jax.ShapeDtypeStruct]:
        leading = settings, sequences, len(self.request.report_rounds)
        each = self.player.report_shapes | {"on_kernel": jax.ShapeDtypeStruct((), bool)}
        return {
            name: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype) for name, x in each.items()
        }

    def shapes_at(self, tile_index: TileIndex) -> dict[str, jax.ShapeDtypeStruct]:
        return self.shapes(*(x.stop - x.start for x in self._part(tile_index)))

    def play(self, tile_index: TileIndex, device: Any) -> Report:
        settings, sequences = (np.arange(x.start, x.stop) for x in self._part(tile_index))
        report = self.player.play(settings, sequences, device)
        on_kernel = np.full(report["loss"].shape, isinstance(self.player, KernelTiles))
        return self.trimmed(tile_index, report | {"on_kernel": on_kernel})

    def trimmed(self, tile_index: TileIndex, report: Report) -> Report:
        """Without the runs that only filled a ragged tile."""
        settings, sequences = (x.stop - x.start for x in self._part(tile_index))
        return {name: values[:settings, :sequences] for name, values in report.items()}

    def assemble(self, reports: list[Report]) -> Report:
        whole = {name: np.empty(x.shape, x.dtype) for name, x in self.shapes(*self.size).items()}
        for tile_index, report in zip(self.tile_indices(), reports, strict=True):
            part = self._part(tile_index)
            for name, values in whole.items():
                values[part] = report[name]
        return whole


def _player(job: Job, request: Request, engine: str) -> KernelTiles | XlaTiles:
    try:
        if engine == "kernel" or (engine == "auto" and prefers_kernel()):
            return KernelTiles(job, request, is_forced=engine == "kernel")
    except Unsupported as lack:
        if engine == "kernel":
            learner, adversary = (type(x.template).__name__ for x in (job.settings, job.sequences))
            raise NotImplementedError(
                f"the kernel lacks {lack}, which {learner} against {adversary} needs; "
                'use the engine "auto" or "xla"'
            ) from None
    return XlaTiles(job, request)
