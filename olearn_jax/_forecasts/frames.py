"""The caller's tables: checked, and matched by label."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from olearn_jax._core.masks import unmasked
from olearn_jax._forecasts.rows import extremes

# The square of a square loss must fit in float64.
LARGEST = 1e60
Table: TypeAlias = pd.DataFrame | pd.Series | Mapping | ArrayLike


def as_forecasts(table: pd.DataFrame) -> pd.DataFrame:
    """A column for each expert or, in a batch, for each pair (series, expert)."""
    if table.columns.nlevels > 2 or table.columns.empty:
        raise ValueError("forecasts needs a column for each expert, or for each (series, expert)")
    # Saved runs know names as text, so 1 and "1" are one name.
    for at in np.flatnonzero(table.columns.to_frame().map(str).duplicated())[:1]:
        raise ValueError(f"forecasts repeats the column {shown(table.columns[at])}")
    return as_numbers("forecasts", table, "a missing forecast")


def as_outcomes(outcomes: Table, index: pd.Index, series: pd.Index | None) -> pd.DataFrame:
    """A column for each series, in the forecasts' order, under the outcomes' own row labels."""
    if isinstance(outcomes, Mapping) and series is not None:
        outcomes = pd.DataFrame(outcomes)
    if not isinstance(outcomes, pd.Series | pd.DataFrame):
        array, count = np.asarray(unmasked(outcomes)), 1 if series is None else len(series)
        if array.shape not in ((len(index),), (len(index), count)):
            raise ValueError(
                f"forecasts has {len(index)} rows, but outcomes has shape {array.shape}; "
                "give a Series with an outcome, or NaN, for each row"
            )
        is_one = array.ndim == 1
        outcomes = pd.Series(array, index) if is_one else pd.DataFrame(array, index, series)
    frame = as_numbers("outcomes", pd.DataFrame(outcomes), "an unknown outcome")
    if series is None:
        if frame.shape[1] != 1:
            raise ValueError(f"outcomes must be one column, not {frame.shape[1]}")
        return frame
    if isinstance(outcomes, pd.Series):
        return frame.iloc[:, [0] * len(series)].set_axis(series, axis=1)
    return frame.iloc[:, matched("outcomes", "column", frame.columns, series, allows_more=True)]


def as_numbers(
    name: str, frame: pd.DataFrame, gap: str, low: float = -LARGEST, high: float = LARGEST
) -> pd.DataFrame:
    """The table in float64 and in one block, which is no copy if it is so already."""
    frame = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            column = frame.iloc[:, [at]].astype(object)
            is_number = column.map(pd.api.types.is_number) & ~column.map(pd.api.types.is_complex)
            wrong = (column.notna() & ~is_number.astype(bool)).to_numpy()
            fix = "dates belong in the index, and times of issue in issued="
            _refuse_cell(name, column, wrong, f", which is not a number; {fix}")
            frame.isetitem(at, column.iloc[:, 0].astype("Float64"))
    is_plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
    values = frame.to_numpy(float) if is_plain else frame.to_numpy(float, na_value=np.nan)
    least, most = extremes(values)
    if least < low or most > high:
        why = f", which is not in [{low:g}, {high:g}]" + f"; {gap} is NaN" * bool(gap)
        _refuse_cell(name, frame, (values < low) | (values > high), why)
    if np.shares_memory(values[:1], frame.iloc[:1, :1].to_numpy()):
        # From version 3, pandas keeps the caller's later edits out of a shallow copy.
        return frame.copy(deep=pd.__version__.startswith("2."))
    return pd.DataFrame(values, frame.index, frame.columns, copy=False)


def require_columns(name: str, table: pd.DataFrame, **needed: Sequence) -> pd.DataFrame:
    """A long table, with its index as columns. They are `needed` by an argument, or `fixed`."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{name} must be a pandas DataFrame, not {type(table).__name__}")
    if levels := [x for x in table.index.names if x is not None and x not in table]:
        table = table.reset_index(levels).set_axis(table.index)
    for argument, column in ((x, y) for x in needed for y in needed[x] if y not in table):
        fix = f"; name the right one with {argument}=" * (argument != "fixed")
        names = ", ".join(map(shown, table.columns[:20]))
        raise ValueError(f"{name} has no column {shown(column)}, but {names}{fix}")
    return table.rename_axis([None] * table.index.nlevels)


def matched(
    name: str, kind: str, given: pd.Index, wanted: pd.Index, *, allows_more: bool = False
) -> np.ndarray | slice:
    """Where each of the forecasts' labels is among another table's."""
    if given.equals(wanted):
        return slice(None)
    for owner, labels in (name, given), ("forecasts", wanted):
        if labels.has_duplicates:
            raise ValueError(
                f"{name} cannot be matched to forecasts: their {kind}s differ, and {owner} "
                f"repeats the {kind} {shown(labels[labels.duplicated()][0])}"
            )
    places = given.get_indexer(wanted) if given.nlevels == wanted.nlevels else np.array([-1])
    if (places < 0).any():
        fix = "; give it NaN if it is not known" if (name, kind) == ("outcomes", "row") else ""
        raise ValueError(
            f"{name} lacks the {kind} {shown(wanted[places.argmin()])} of forecasts{fix}. "
            f"{kind.capitalize()}s are matched by label"
        )
    if len(given) > len(wanted) and not allows_more:
        extra = given.delete(places)[0]
        raise ValueError(f"{name} has the {kind} {shown(extra)}, which forecasts lacks")
    return places


def shown(label: object, *, quotes: bool = True) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(shown(x, quotes=quotes) for x in label)})"
    is_quoted = quotes and isinstance(label, str)
    return repr(str(label)) if is_quoted else str(label).removesuffix(" 00:00:00")


def named(row: pd.Series) -> str:
    return ", ".join(f"{name} {shown(value)}" for name, value in row.items())


def as_frame(name: str, table: Table) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, Mapping) and table:
        if not all(isinstance(part, pd.DataFrame) for part in table.values()):
            return pd.DataFrame(table)
        first = next(iter(table.values())).index
        rows = {key: matched(f"{name}[{key!r}]", "row", table[key].index, first) for key in table}
        return pd.concat({key: table[key].iloc[rows[key]] for key in table}, axis=1)
    if np.ndim(cells := unmasked(table)) != 2:
        raise TypeError(f"{name} must be a table, with a row per round and a column per expert")
    return pd.DataFrame(np.array(cells), copy=False)


def as_levels(awake: Table, values: pd.DataFrame) -> pd.DataFrame:
    levels = as_frame("awake", awake)
    if not isinstance(awake, pd.DataFrame | Mapping):
        if levels.shape != values.shape:
            raise ValueError(f"awake must have shape {values.shape}, not {levels.shape}")
        levels = levels.set_axis(values.index).set_axis(values.columns, axis=1)
    if levels.columns.nlevels < values.columns.nlevels:
        levels = pd.concat(dict.fromkeys(values.columns.unique(0), levels), axis=1)
    levels = levels.iloc[matched("awake", "row", levels.index, values.index)]
    levels = levels.iloc[:, matched("awake", "column", levels.columns, values.columns)]
    levels = as_numbers("awake", levels, "", 0, 1)
    unknown = levels.isna().to_numpy() & values.notna().to_numpy()
    _refuse_cell("awake", levels, unknown, "; a forecast needs a level in [0, 1]")
    return levels.fillna(0.0)


def _refuse_cell(name: str, frame: pd.DataFrame, wrong: np.ndarray, why: str) -> None:
    if wrong.any():
        row = wrong.any(1).argmax()
        column = wrong[row].argmax()
        raise ValueError(
            f"{name} has {shown(frame.iat[row, column])} in row {shown(frame.index[row])}, "
            f"column {shown(frame.columns[column])}{why}"
        )
