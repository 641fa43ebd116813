"""All that a run needs in order to continue, and its file."""

import os
from typing import Any, NamedTuple

import numpy as np

from olearn_jax._core.storage import read_archive, write_archive

_KIND, _VERSION = "forecast combination", 2
# Version 1 had no seed, and did not look inside a Pool for a learner that needs rescaled losses.
_SETTINGS_OF_VERSION_1 = {"seed": 0, "rescales_pools": False}


class Waiting(NamedTuple):
    """The rows whose outcomes are not yet learnt, oldest first, for B series and K experts."""

    rounds: np.ndarray  # (n,), counted from 0.
    advice: np.ndarray  # (n, B, K)
    awake: np.ndarray  # (n, B, K). All 0 for a series that has learnt this row.
    outcomes: np.ndarray  # (n, B). NaN until it arrives.

    @classmethod
    def none(cls, series: int, experts: int) -> "Waiting":
        empty = np.zeros((0, series, experts))
        return cls(np.zeros(0, np.int64), empty, empty, np.zeros((0, series)))


class SavedRun(NamedTuple):
    settings: dict[str, Any]
    series: list[str]
    experts: list[str]
    rounds: int
    label_kind: str
    first_row: dict[str, int]
    """Checksums of the first row's forecasts, if the labels are numbers."""
    labels: np.ndarray
    """Those of the first row, the waiting rows and the last row."""
    waiting: Waiting
    states: dict[str, np.ndarray]
    """Each leaf, of shape (n + 1, B, ...): as each waiting row was forecast, and then as of now."""


_IN_HEADER = ("settings", "series", "experts", "rounds", "label_kind", "first_row")


def write_run(path: str | os.PathLike, saved: SavedRun) -> None:
    header = {name: getattr(saved, name) for name in _IN_HEADER}
    waiting = {f"waiting.{name}": x for name, x in saved.waiting._asdict().items()}
    write_archive(path, _KIND, _VERSION, header, {"labels": saved.labels} | waiting | saved.states)


def read_run(path: str | os.PathLike) -> SavedRun:
    header, arrays = read_archive(path, _KIND, _VERSION)
    try:
        if header["version"] == 1:
            header["settings"] |= _SETTINGS_OF_VERSION_1
        return SavedRun(
            **{name: header[name] for name in _IN_HEADER},
            labels=arrays.pop("labels"),
            waiting=Waiting(*(arrays.pop(f"waiting.{name}") for name in Waiting._fields)),
            states=arrays,
        )
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from None
