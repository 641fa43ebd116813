"""All that a run needs in order to continue, and its file."""

import functools
import os
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np

from olearn_jax._core.storage import describe, read_archive, write_archive
from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.forecaster import forecaster
from olearn_jax._forecasts.rows import NONE, Outcomes, Rows
from olearn_jax._forecasts.run_migrations import migrated

EARLIER = "the earlier run"
_KIND, _VERSION = "forecast combination", 4


class Clock(TypedDict, total=False):
    """What a layout needs to place new rows in time."""

    label_kind: str
    rounds: int  # The rows of a wide table so far.
    issued: int  # Its last row's.
    block: str  # And that row's block.
    ids: list[list[str]]  # The cells that name each series of a long table.
    target: str  # And its column of outcomes.
    scores_from: int  # How many rounds came before the scores began.


class Kept(NamedTuple):
    """What a saved run knows of its rows, beside their `Rows`."""

    labels: np.ndarray  # As UTF-8, for figures and messages.
    predictions: np.ndarray
    weights: np.ndarray
    is_open: np.ndarray  # Whether the saved state has yet to learn it.
    held: np.ndarray  # Which state forecast it, or NONE if that is after the saved state.
    horizons: np.ndarray
    held_interval: np.ndarray  # As `held`, for its interval.


class SavedRun(NamedTuple):
    settings: dict[str, Any]
    series: list[str]
    experts: list[str]
    clock: Clock
    rows: Rows  # Those that are open, and the latest others.
    kept: Kept
    states: dict[str, np.ndarray]  # Each leaf, over the series and then over the held states.
    coverage: dict[str, np.ndarray]  # The same for the intervals, or none if they begin afresh.
    trackers: np.ndarray  # For each series and horizon, its place in `coverage`.
    totals: dict[str, np.ndarray]  # For each series, the scores of the rows that are not kept.
    past: Outcomes  # The latest of their outcomes, by which a revision is noticed.
    forgotten: np.ndarray  # For each series, how many rows are in neither `rows` nor `past`.
    was_late: np.ndarray

    def are_new(self, series: np.ndarray, **keys: np.ndarray) -> np.ndarray:
        """Whether rows come after their series' last, by these fields of `Rows` in turn."""
        lasts = np.full(max(series.max(initial=0) + 1, len(self.series)), NONE)
        np.maximum.at(lasts, self.rows.series, np.arange(len(self.rows.series)))
        last, is_later = lasts[series], np.False_
        for name, key in reversed(keys.items()) if len(self.rows.series) else ():
            theirs = getattr(self.rows, name)[last]
            is_later = (key > theirs) | ((key == theirs) & is_later)
        return is_later | (last == NONE)


_IN_HEADER = "settings", "series", "experts", "clock"
_TUPLES: dict[str, Any] = {"rows": Rows, "kept": Kept, "past": Outcomes}


def write_run(path: str | os.PathLike, saved: SavedRun) -> None:
    parts = saved._asdict()
    header, leaves = {x: parts.pop(x) for x in _IN_HEADER}, jax.tree.leaves_with_path(parts)
    arrays = {jax.tree_util.keystr(at, simple=True, separator="/"): x for at, x in leaves}
    write_archive(path, _KIND, _VERSION, header | {"default learner": _default_learner()}, arrays)


def read_run(path: str | os.PathLike) -> SavedRun:
    header, arrays = read_archive(path, _KIND, _VERSION)
    try:
        if header["version"] < _VERSION:
            header, arrays = migrated(header, arrays)
        if header["settings"]["learner"] == "default":
            require_same(path, "learner", header["default learner"], _default_learner())
        found = {name: header[name] for name in _IN_HEADER}
        found |= {name: arrays[name] for name in ("trackers", "forgotten", "was_late")}
        for name, kind in _TUPLES.items():
            found[name] = kind(*(arrays[f"{name}/{field}"] for field in kind._fields))
        for name in "states", "coverage", "totals":
            own = (at for at in arrays if at.startswith(f"{name}/"))
            found[name] = {at.partition("/")[2]: arrays[at] for at in own}
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None
    return SavedRun(**found)


@functools.cache
def _default_learner() -> object:
    """The settings call it only "default"."""
    return describe(forecaster(None, None, gradient=True, rescales_pools=True))
