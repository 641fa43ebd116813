"""The folder in which a long sweep saves its tiles, and from which it resumes."""

import hashlib
import os
import pathlib
import re
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.storage import (
    PARTIAL_SUFFIX,
    describe,
    library_versions,
    read_archive,
    write_archive,
)
from olearn_jax._sweep.axes import Design
from olearn_jax._sweep.tile_sizes import Tile
from olearn_jax._sweep.tiles import TiledJob, TileIndex
from olearn_jax._sweep.workers import Report
from olearn_jax._sweep.xla_tiles import Inputs, first_run
from olearn_jax.comparators import Comparator

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1
# In version 1, a plan hashed another program and had more about its tiles, which XLA played.
_PROGRESS_VERSION = 2
_PLAN, _STUDY = "plan.npz", "study.npz"


class Folder:
    """Claims a folder for one study. If it has begun there, the jobs take the tiles it had."""

    def __init__(
        self,
        path: str | os.PathLike,
        design: Design,
        tiled: list[TiledJob],
        checkpoints: np.ndarray | None,
        comparator: Comparator | None,
    ) -> None:
        self.path = pathlib.Path(path)
        settings = {
            side: [[str(k), describe(x)] for k, x in modules.items()]
            for side, modules in design.sides.items()
        }
        settings |= {
            "axes": list(design.coordinates),
            "seeds": describe(design.seeds),
            "rounds": [job.request.rounds for job in tiled],
            "checkpoints": describe(checkpoints),
            "record": sorted(tiled[0].request.names),
            "comparator": describe(comparator),
            "dtype": describe(tiled[0].request.dtype.name),
        }
        self.plan: dict[str, Any] = {
            "settings": settings,
            "libraries": library_versions(),
            "programs": [_program_hash(job) for job in tiled],
            "layouts": [job.tile._asdict() for job in tiled],
        }
        self.path.mkdir(parents=True, exist_ok=True)
        if (self.path / _PLAN).exists():
            saved, _ = read_archive(self.path / _PLAN, "study plan", _PROGRESS_VERSION)
            self._require_same(saved)
            for job, layout in zip(tiled, saved["layouts"], strict=True):
                job.tile = Tile(layout["settings"], layout["sequences"])
        elif jax.process_count() == 1 and any(self.path.glob("tile-*.npz")):
            raise ValueError(f"{self.path} has tiles but no {_PLAN}; choose another folder")
        else:
            write_archive(self.path / _PLAN, "study plan", _PROGRESS_VERSION, self.plan, {})

    def _require_same(self, saved: dict[str, Any]) -> None:
        changed = [
            k for k, value in self.plan["settings"].items() if saved["settings"].get(k) != value
        ]
        # Traces differ between library versions, so only then must the settings alone decide.
        if (
            not changed
            and saved["version"] == _PROGRESS_VERSION
            and saved["libraries"] == self.plan["libraries"]
            and saved["programs"] != self.plan["programs"]
        ):
            changed = ["code of a learner, an adversary or a function that they hold"]
        if changed:
            raise ValueError(
                f"{self.path} holds a different study: it differs in the "
                f"{' and the '.join(changed)}. Choose another folder"
            )

    def tile(self, index: int, job: TiledJob, tile_index: TileIndex, device: Any) -> Report:
        """A tile's report: the saved one, or else one that is played and saved now."""
        path = self.path / f"tile-{index}-{tile_index[0]}-{tile_index[1]}.npz"
        if not path.exists():
            write_archive(
                path, "tile", _PROGRESS_VERSION, {}, report := job.play(tile_index, device)
            )
            return report
        header, report = read_archive(path, "tile", _PROGRESS_VERSION)
        if header["version"] == 1:
            report |= _since_version_1(report)
        return job.trimmed(tile_index, report)

    def finish(self, study: "xarray.Dataset") -> None:
        if jax.process_index() > 0:
            return
        header = {key: self.plan[key] for key in ("settings", "libraries")}
        header |= {"attributes": study.attrs, "coordinates": list(study.coords)}
        header["dimensions"] = {name: x.dims for name, x in study.variables.items()}
        arrays = [
            x.values.astype(str) if x.dtype == object else x.values
            for x in study.variables.values()
        ]
        write_archive(
            self.path / _STUDY,
            "study",
            FORMAT_VERSION,
            header,
            {str(n): x for n, x in enumerate(arrays)},
        )
        for leftover in self.path.glob(f".*.npz.*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)


def _since_version_1(tile: Report) -> Report:
    """What a tile of version 1 lacks."""
    failures = np.where(tile["valid"], 0, int(Assumption.UNRECORDED)).astype(np.int32)
    added = {
        "on_kernel": np.zeros_like(tile["valid"]),
        "tightest_bound": tile["bound"],
        "failures": failures,
    }
    return added | {"magnitude": abs(tile["loss"]), "loss_rounding": np.zeros_like(tile["loss"])}


def load_study(folder: str | os.PathLike) -> "xarray.Dataset":
    """Open the finished study that `sweep` saved in a folder.

    Its attributes also hold the "settings" of the sweep and the versions of its "libraries".
    """
    import xarray

    path = pathlib.Path(folder)
    if not (path / _STUDY).exists():
        begun = (path / _PLAN).exists()
        why = "is not finished; repeat the sweep to resume it" if begun else "holds no study"
        raise FileNotFoundError(f"{path} {why}")
    header, arrays = read_archive(path / _STUDY, "study", FORMAT_VERSION)
    variables = {
        name: (dims, arrays[str(n)]) for n, (name, dims) in enumerate(header["dimensions"].items())
    }
    coordinates = {name: variables.pop(name) for name in header["coordinates"]}
    attributes = header["attributes"] | {key: header[key] for key in ("settings", "libraries")}
    return xarray.Dataset(variables, coordinates, attributes)


def _program_hash(job: TiledJob) -> str:
    """A hash of one traced round, which tells apart functions and code that share a name."""

    def one_round(inputs: Inputs, run: tuple[Any, Any], t: jax.Array) -> Any:
        draws, match, carry = inputs.begin(run, job.request.dtype)
        return match.summary(match.step(t, carry, draws.at(t))[0], inputs.movement)

    lowered = (
        jax.jit(one_round)
        .trace(Inputs.of(job.job, job.request), first_run(job.job), np.int32(0))
        .lower(lowering_platforms=("cpu",))
    )
    # The numbers in the names of inner functions depend on what else the process has traced.
    return hashlib.sha256(re.sub(r"@\w+", "@", lowered.as_text()).encode()).hexdigest()
