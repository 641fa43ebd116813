"""A job on the engine that suits it, cut into tiles and put together again."""

import itertools
from typing import Any

import jax
import numpy as np

from olearn_jax._engine.axes import Job
from olearn_jax._engine.kernel_tiles import KernelTiles
from olearn_jax._engine.layouts import Tile
from olearn_jax._engine.requests import Request
from olearn_jax._engine.stages import prefers_kernel
from olearn_jax._engine.workers import Report
from olearn_jax._engine.xla_tiles import XlaTiles
from olearn_jax._kernel.graph import Unsupported

Corner = tuple[int, int]


class TiledJob:
    """Plays a job's tiles, from any thread. A tile is named by its first setting and sequence."""

    tile: Tile

    def __init__(self, job: Job, request: Request, engine: str) -> None:
        self.job, self.request = job, request
        self.size = Tile(len(job.settings), len(job.sequences))
        self.player = _player(job, request, engine)

    def corners(self) -> list[Corner]:
        settings, sequences = map(range, (0, 0), self.size, self.tile)
        return list(itertools.product(settings, sequences))

    def _part(self, corner: Corner) -> tuple[slice, ...]:
        sides = zip(corner, self.tile, self.size, strict=True)
        return tuple(slice(first, min(first + count, size)) for first, count, size in sides)

    def shapes(self, settings: int, sequences: int) -> dict[str, jax.ShapeDtypeStruct]:
        leading = settings, sequences, len(self.request.stops)
        each = self.player.report_shapes | {"on_kernel": jax.ShapeDtypeStruct((), bool)}
        return {
            name: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype) for name, x in each.items()
        }

    def shapes_at(self, corner: Corner) -> dict[str, jax.ShapeDtypeStruct]:
        return self.shapes(*(x.stop - x.start for x in self._part(corner)))

    def play(self, corner: Corner, device: Any) -> Report:
        settings, sequences = (np.arange(x.start, x.stop) for x in self._part(corner))
        report = self.player.play(settings, sequences, device)
        on_kernel = np.full(report["loss"].shape, isinstance(self.player, KernelTiles))
        return self.trimmed(corner, report | {"on_kernel": on_kernel})

    def trimmed(self, corner: Corner, report: Report) -> Report:
        """Without the runs that only filled a ragged tile."""
        settings, sequences = (x.stop - x.start for x in self._part(corner))
        return {name: values[:settings, :sequences] for name, values in report.items()}

    def assemble(self, reports: list[Report]) -> Report:
        whole = {name: np.empty(x.shape, x.dtype) for name, x in self.shapes(*self.size).items()}
        for corner, report in zip(self.corners(), reports, strict=True):
            part = self._part(corner)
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
