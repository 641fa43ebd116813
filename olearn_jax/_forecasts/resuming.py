"""How a run continues an earlier one. Labels are in order, so the last tells what it has seen."""

import zlib
from typing import Any

import numpy as np
import pandas as pd

from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.saved_run import SavedRun, Waiting
from olearn_jax._forecasts.tables import Forecasts, matched, shown

EARLIER = "the earlier run"


def require_same_settings(earlier: SavedRun, settings: dict[str, Any]) -> None:
    require_same(EARLIER, "series", sorted(earlier.series), sorted(settings["loss"]))
    for name in "learner", "gradient", "delay", "seed":
        require_same(EARLIER, name, earlier.settings[name], settings[name])
    for name, loss in settings["loss"].items():
        require_same(EARLIER, "loss", earlier.settings["loss"][name], loss)


def _keys_like(earlier: SavedRun, index: pd.Index, *, rising: bool = True) -> np.ndarray:
    if index.empty:
        return earlier.labels[:0]
    kind, keys = (_rising_keys if rising else _keys_of)(index)
    require_same(EARLIER, "kind of row labels", earlier.label_kind, kind)
    return keys


def count_repeated(earlier: SavedRun, table: Forecasts) -> int:
    keys = _keys_like(earlier, table.values.index)
    if earlier.label_kind == "numbers":
        for row in np.flatnonzero(keys == earlier.labels[0]):
            _require_same_start(earlier.first_row, table.rows(int(row)))
    return int((keys <= earlier.labels[-1]).sum())


def split_outcomes(
    earlier: SavedRun, truth: pd.DataFrame, new_rows: pd.Index
) -> tuple[pd.DataFrame, np.ndarray]:
    """The outcomes of the new rows, and those of the waiting rows."""
    keys = _keys_like(earlier, truth.index, rising=False)
    if (repeats := pd.Index(keys).duplicated()).any():
        raise ValueError(f"outcomes repeats the row {shown(truth.index[repeats.argmax()])}")
    late = truth.set_axis(keys).reindex(earlier.labels[1:-1]).to_numpy()
    # Outcomes may stop short of the newest rows, but may have no hole and no row of their own.
    reached = int((_keys_like(earlier, new_rows) <= np.sort(keys)[-1]).sum()) if len(keys) else 0
    truth = truth.iloc[~(keys <= earlier.labels[-1])]
    if len(truth):
        truth = truth.iloc[matched("outcomes", "row", truth.index, new_rows[:reached])]
    return truth.set_axis(new_rows[:reached]).reindex(new_rows), late


def with_late_outcomes(waiting: Waiting, late: np.ndarray, experts: int) -> Waiting:
    """With the outcomes that have arrived, and with new experts asleep."""
    padding = (0, 0), (0, 0), (0, experts - waiting.advice.shape[2])
    return waiting._replace(
        advice=np.pad(waiting.advice, padding, constant_values=np.nan),
        awake=np.pad(waiting.awake, padding),
        outcomes=np.where(np.isnan(late), waiting.outcomes, late),
    )


def saved_labels(
    earlier: SavedRun | None, table: Forecasts, kept: np.ndarray
) -> tuple[str, dict[str, int], np.ndarray]:
    if earlier is None:
        kind, keys = _rising_keys(table.values.index)
        first_row = _checksums(table) if kind == "numbers" else {}
        return kind, first_row, np.concatenate([keys[:1], keys[kept], keys[-1:]])
    old, new = earlier.labels, _keys_like(earlier, table.values.index)
    waiting, last = np.concatenate([old[1:-1], new])[kept], np.concatenate([old, new])[-1:]
    return earlier.label_kind, earlier.first_row, np.concatenate([old[:1], waiting, last])


def _keys_of(index: pd.Index) -> tuple[str, np.ndarray]:
    """The kind of the labels, and the labels as an array that sorts by time."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    elif index.inferred_type == "string" and index.str.match(r"\d{4}\D").all():
        try:
            index = pd.to_datetime(index, format="ISO8601")
        except ValueError:  # Such as 2024-W07. With one width, these sort as text.
            if len(widths := index.str.len().unique()) == 1:
                return f"text of {widths[0]} characters", index.to_numpy(str)
    if isinstance(index, pd.DatetimeIndex):
        if index.tz is not None:
            return "dates with a time zone", index.tz_convert(None).to_numpy()
        return "dates", index.to_numpy()
    if index.dtype.kind in "iufm":
        return "durations" if index.dtype.kind == "m" else "numbers", np.asarray(index)
    raise ValueError(
        f"a run that is saved or continued needs dates or numbers as row labels, not "
        f"{shown(index[0])}; convert them, as with pd.to_datetime, or choose another index"
    )


def _rising_keys(index: pd.Index) -> tuple[str, np.ndarray]:
    kind, keys = _keys_of(index)
    wrong = np.append(False, ~(keys[1:] > keys[:-1])) | (keys != keys)
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            "a run that is saved or continued needs row labels that rise, to tell new rows from "
            f"old, and row {row + 1} has {shown(index[row])}"
            + (f" after {shown(index[row - 1])}" if row else "")
        )
    return kind, keys


def _checksums(forecasts: Forecasts) -> dict[str, int]:
    """A checksum of each forecast in the first row, to six digits, by its column."""
    first = forecasts.values.iloc[0].dropna()
    return {shown(name): zlib.crc32(f"{value:.5e}".encode()) for name, value in first.items()}


def _require_same_start(saved: dict[str, int], forecasts: Forecasts) -> None:
    """Rows that are only numbered must not be taken for old ones when the numbers start again."""
    given = _checksums(forecasts)
    common = saved.keys() & given.keys()
    if (not common and (saved or given)) or any(saved[name] != given[name] for name in common):
        raise ValueError(
            f"row {shown(forecasts.values.index[0])} is not the row that the run began with under "
            "that number, so new rows cannot be told from old. Label the rows with dates or "
            "running numbers, or give the whole table each time"
        )
