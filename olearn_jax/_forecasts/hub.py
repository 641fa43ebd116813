"""`combine_quantiles`' layout: a forecast hub's tables, as the hubverse defines them."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import as_numbers, require_columns, shown
from olearn_jax._forecasts.labels import as_ids, ticks_of

MODEL, KIND, LEVEL, VALUE = "model_id", "output_type", "output_type_id", "value"


class Hub(NamedTuple):
    """A cell is one quantile level of one task. A task's cells are together, in rising order."""

    cells: pd.DataFrame  # The input's columns but the model and the value.
    tasks: np.ndarray  # The number of each cell's task.
    levels: np.ndarray
    issued: np.ndarray
    time: np.ndarray
    models: pd.Index
    values: np.ndarray  # (cells, models), with NaN for a gap.
    outcomes: np.ndarray


def read_hub(
    forecasts: Any, oracle: Any, target: Hashable, time: Hashable, issued: Hashable
) -> Hub:
    needed: dict[str, list] = {"": [MODEL, LEVEL, VALUE], "time": [time], "issued": [issued]}
    table = _quantile_rows(require_columns("model_output", forecasts, needed))
    if undated := int(table[time].isna().sum()):
        warnings.warn(f"rows with no {shown(time)} are left out: {undated:,}", stacklevel=3)
        table = table.dropna(subset=[time])
    if table.empty:
        raise ValueError("model_output has no dated rows whose output_type is 'quantile'")
    levels = pd.to_numeric(table[LEVEL].astype(object), errors="coerce").to_numpy(float).round(9)
    for row in np.flatnonzero(~((levels > 0) & (levels < 1)))[:1]:
        raise ValueError(f"{_named(table.iloc[row])} has a quantile level that is not in (0, 1)")
    for row in np.flatnonzero(table[MODEL].isna())[:1]:
        raise ValueError(f"{_named(table.iloc[row])} has no {MODEL}")
    times = {
        name: ticks_of(f"the column {shown(name)}", pd.Index(table[name]))
        for name in (issued, time)
    }
    if times[issued][0] != times[time][0]:
        raise ValueError(
            f"{shown(issued)} holds {times[issued][0]}, but {shown(time)} {times[time][0]}"
        )

    names = [x for x in table if x not in (MODEL, KIND, LEVEL, VALUE)]
    keys = pd.DataFrame({x: times[x][1] if x in times else as_ids(table[x]) for x in names})
    known = {*times, "horizon", "target", "location", *getattr(oracle, "columns", ())} - {"index"}
    tasks = _task_numbers(keys, table[MODEL], levels, known)
    distinct, ranks = np.unique(levels, return_inverse=True)
    _, firsts, cells = np.unique(tasks * len(distinct) + ranks, True, True)
    columns, models = pd.factorize(table[MODEL], sort=True)
    for row in np.flatnonzero(pd.Index(cells * len(models) + columns).duplicated())[:1]:
        raise ValueError(f"model_output has two rows for {_named(table.iloc[row])}")
    values = np.full((len(firsts), len(models)), np.nan)
    values[cells, columns] = as_numbers("model_output", table[[VALUE]], "a gap").to_numpy()[:, 0]
    has_value = ~np.isnan(values).all(1)
    firsts, values = firsts[has_value], values[has_value]
    if not len(firsts):
        raise ValueError("model_output has no values")
    return Hub(
        table.iloc[firsts].drop(columns=MODEL).reset_index(drop=True),
        tasks[firsts],
        levels[firsts],
        times[issued][1][firsts],
        times[time][1][firsts],
        pd.Index(models, name=MODEL),
        values,
        _outcomes(keys.iloc[firsts], oracle, target, time, times[time][0]),
    )


def _quantile_rows(table: pd.DataFrame) -> pd.DataFrame:
    if KIND not in table:
        return table
    return table[table[KIND].astype(str).str.lower().to_numpy() == "quantile"]


def _outcomes(
    keys: pd.DataFrame, given: Any, target: Hashable, time: Hashable, kind: str
) -> np.ndarray:
    """They are matched on the columns that both tables have."""
    oracle = require_columns("oracle_output", given, {"target": [target], "time": [time]})
    oracle = _quantile_rows(oracle) if KIND in oracle and oracle[KIND].notna().any() else oracle
    values = as_numbers("oracle_output", oracle[[target]], "an unknown outcome").to_numpy()[:, 0]
    oracle, values = oracle[~np.isnan(values)], values[~np.isnan(values)]
    if oracle.empty:
        return np.full(len(keys), np.nan)
    other, ticks = ticks_of(f"the column {shown(time)} of oracle_output", pd.Index(oracle[time]))
    if other != kind:
        raise ValueError(f"the times of oracle_output are {other}, but those of the models {kind}")
    shared = [x for x in keys if x in oracle and x != time and oracle[x].notna().any()]
    ours, theirs = [keys[time].to_numpy()], [ticks]
    for name in shared:
        ours, theirs = [*ours, keys[name].to_numpy()], [*theirs, as_ids(oracle[name])]
        if set(pd.unique(ours[-1])).isdisjoint(pd.unique(theirs[-1])):
            raise ValueError(
                f"the two tables have no {shown(name)} in common: one has {ours[-1][0]!r}, and "
                f"the other {theirs[-1][0]!r}"
            )
    found = pd.Series(values, pd.MultiIndex.from_arrays(theirs))
    if "as_of" in oracle:  # The latest version counts.
        found = found.iloc[np.argsort(oracle["as_of"].to_numpy(), kind="stable")]
        found = found[~found.index.duplicated("last")]
    once = found[~found.index.duplicated()]
    for row in np.flatnonzero(found.to_numpy() != once.reindex(found.index).to_numpy())[:1]:
        raise ValueError(
            f"oracle_output has two outcomes for {_named(oracle[[time, *shared]].iloc[row])}"
        )
    return once.reindex(pd.MultiIndex.from_arrays(ours)).to_numpy()


def _task_numbers(
    keys: pd.DataFrame, models: pd.Series, levels: np.ndarray, known: set
) -> np.ndarray:
    """A column that neither the hubverse nor the outcomes know must not keep the models apart."""

    def numbers(columns: pd.DataFrame) -> np.ndarray:
        return columns.groupby(list(columns), sort=False).ngroup().to_numpy()

    tasks, others = numbers(keys), [x for x in keys if x not in known]
    for left_out in [[name] for name in others] + [others] * (len(others) > 1):
        fewer = numbers(keys.drop(columns=left_out))
        rows = pd.MultiIndex.from_arrays([fewer, levels, models])
        if fewer.max() < tasks.max() and not rows.has_duplicates:
            raise ValueError(
                f"the models differ in {', '.join(map(shown, left_out))} where they forecast the "
                "same task, so nothing would be combined; drop that column from model_output"
            )
    return tasks


def _named(row: pd.Series) -> str:
    return ", ".join(
        f"{name} {shown(value)}" for name, value in row.drop(VALUE, errors="ignore").items()
    )
