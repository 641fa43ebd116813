"""What a later call may say about the rows of an earlier run: their outcomes, and nothing new."""

import warnings

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.labels import time_of
from olearn_jax._forecasts.rows import NONE, Outcomes, Rows, padded
from olearn_jax._forecasts.saved_run import SavedRun


def require_seen(earlier: SavedRun, rows: Rows, is_new: np.ndarray, labels: pd.Index) -> None:
    """A row that is not forecast again must be one that the run has forecast, as it was then."""

    def refuse(row: int, what: str) -> None:
        where = f"row {shown(labels[row])}{of_series(earlier.series[rows.series[row]])}"
        raise ValueError(f"{where} {what}. Leave out its forecasts, or start afresh")

    old, is_wide = earlier.rows, earlier.settings["layout"] == "wide"
    at = np.flatnonzero(~is_new & rows.anyone_awake())
    keys = ["series", "time"] if is_wide else ["series", "time", "issued"]
    ours = pd.DataFrame({name: getattr(rows, name)[at] for name in keys})
    theirs = pd.DataFrame({name: getattr(old, name) for name in keys}).drop_duplicates()
    kept = ours.merge(theirs.reset_index(), "left")["index"].fillna(NONE).to_numpy(int)
    pairs, before = at[kept != NONE], old.take(kept[kept != NONE])
    given, issued = map(np.atleast_3d, (rows.advice[pairs, : len(earlier.experts)], before.advice))
    is_same = np.isclose(given, issued, 1e-5, 0)  # A file may keep only six digits.
    is_numbered = is_wide and earlier.clock["label_kind"] == "numbers"
    # A file of version 1 may have kept no forecast to compare with.
    can_tell = old.anyone_awake().any() or not is_new.any()
    if is_numbered and can_tell and len(at) and not is_same.any():
        raise ValueError(
            f"row {shown(labels[at[0]])} is not the row that the run had under that number, so "
            "new rows cannot be told from old. Label the rows with dates or running numbers, or "
            "give the whole table each time"
        )
    # An expert's history may be filled in, if it is new or the row is done with.
    is_waiting = np.isnan(before.outcomes) | ~before.anyone_awake()
    counts = (~np.isnan(issued).any(2) | is_waiting[:, None]) & (before.levels > 0)
    for pair, expert in np.argwhere(counts & (~is_same & ~np.isnan(given)).any(2))[:1]:
        name = earlier.experts[expert]
        refuse(pairs[pair], f"has been forecast already, and {name!r} has changed in it since")
    strays = at[(kept == NONE) & np.isnan(earlier.past.at(rows.series[at], rows.time[at]))]
    counted = np.bincount(rows.series[strays], minlength=len(earlier.series))
    for row in strays[(counted > earlier.forgotten)[rows.series[strays]]][:1]:
        refuse(row, "was never given to the earlier run, which has gone past it")


def with_outcomes(earlier: SavedRun, given: Outcomes | None, experts: int) -> tuple[Rows, Outcomes]:
    """Its rows and its past, with the outcomes that have arrived or changed. New experts sleep."""
    rows, past, count = earlier.rows, earlier.past, len(earlier.rows.series)
    series, time = np.append(rows.series, past.series), np.append(rows.time, past.time)
    before = np.append(rows.outcomes, past.values)
    now = before if given is None else given.at(series, time)
    is_revised = abs(now - before) > 2e-7 * abs(before)  # Another file format may round it.
    is_final = padded(~earlier.kept.is_open & rows.anyone_awake(), True, len(series))
    if len(too_late := np.flatnonzero(is_revised & is_final)):
        row, label = too_late[0], time[too_late[0]]
        if row < count:
            label = earlier.kept.labels[row].decode()
        elif earlier.settings["layout"] == "long":
            label = shown(time_of(earlier.clock["label_kind"], label), quotes=False)
        distinct = len(set(zip(series[too_late], time[too_late], strict=True)))
        warnings.warn(
            f"outcomes were revised too late to be learnt: {distinct:,}, such as {now[row]:g} in "
            f"place of {before[row]:g} in row {label}{of_series(earlier.series[series[row]])}. "
            "Start afresh to learn them; revisable=N, or --revisable N, keeps each series' latest "
            "N outcomes open to revision",
            stacklevel=4,
        )
    outcomes = np.where(is_revised | np.isnan(before), now, before)
    advice = padded(rows.advice, np.nan, count, experts)
    levels = padded(rows.levels, 0, count, experts)
    rows = rows._replace(advice=advice, levels=levels, outcomes=outcomes[:count])
    return rows, past._replace(values=outcomes[count:])


def of_series(name: str) -> str:
    return f" of series {name!r}" if name else ""
