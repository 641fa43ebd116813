"""All that a run needs in order to continue, and its file."""

import functools
import os
from typing import Any, NamedTuple

import numpy as np

from olearn_jax._core.storage import describe, read_archive, write_archive
from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.forecaster import forecaster
from olearn_jax._forecasts.rows import Outcomes, Rows
from olearn_jax._forecasts.run_migrations import migrated

_KIND, _VERSION = "forecast combination", 4


class Kept(NamedTuple):
    """What a saved run knows of its rows, beside their `Rows`."""

    labels: np.ndarray  # As UTF-8, for figures and messages.
    predictions: np.ndarray
    weights: np.ndarray
    is_open: np.ndarray  # Whether the saved state has yet to learn it.
    held: np.ndarray  # Which state forecast it, or NONE if that is after the saved state.


class SavedRun(NamedTuple):
    settings: dict[str, Any]
    series: list[str]
    experts: list[str]
    clock: dict[str, Any]
    """What the layout needs to place new rows in time."""
    rows: Rows
    """Those that are open, and the latest others."""
    kept: Kept
    states: dict[str, np.ndarray]
    """Each leaf, with a first axis over the series and then over the held states."""
    coverage: dict[str, np.ndarray]
    """The same for the intervals. It is empty if they begin afresh."""
    totals: dict[str, np.ndarray]
    """For each series, the scores of the rows that are no longer kept."""
    past: Outcomes
    """Their outcomes, by which a revision is noticed."""
    was_late: np.ndarray


_IN_HEADER = "settings", "series", "experts", "clock"
_TUPLES: dict[str, Any] = {"rows": Rows, "kept": Kept, "past": Outcomes}
_DICTS = "states", "coverage", "totals"


def write_run(path: str | os.PathLike, saved: SavedRun) -> None:
    parts = {name: getattr(saved, name)._asdict() for name in _TUPLES}
    parts |= {name: getattr(saved, name) for name in _DICTS}
    arrays = {f"{part}/{name}": x for part, found in parts.items() for name, x in found.items()}
    header = {name: getattr(saved, name) for name in _IN_HEADER}
    header["default learner"] = _default_learner()
    write_archive(path, _KIND, _VERSION, header, arrays | {"was_late": saved.was_late})


def read_run(path: str | os.PathLike) -> SavedRun:
    def part(name: str) -> Any:
        return {at.partition("/")[2]: x for at, x in arrays.items() if at.startswith(f"{name}/")}

    header, arrays = read_archive(path, _KIND, _VERSION)
    try:
        if header["version"] < _VERSION:
            header, arrays = migrated(header, arrays)
        if header["settings"]["learner"] == "default":
            require_same(path, "learner", header["default learner"], _default_learner())
        return SavedRun(
            **{name: header[name] for name in _IN_HEADER},
            **{
                name: kind(*map(part(name).__getitem__, kind._fields))
                for name, kind in _TUPLES.items()
            },
            **{name: part(name) for name in _DICTS},
            was_late=arrays["was_late"],
        )
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None


@functools.cache
def _default_learner() -> Any:
    """The settings call it only "default"."""
    return describe(forecaster(None, None, gradient=True, rescales_pools=True))
