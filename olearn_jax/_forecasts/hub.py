"""`combine_quantiles`' layout: a forecast hub's tables, as the hubverse defines them."""

import re
import warnings
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import as_numbers, named, require_columns, shown
from olearn_jax._forecasts.gap_marks import refuse_gap_mark
from olearn_jax._forecasts.labels import as_ids, ticks_of

MODEL, KIND, LEVEL, VALUE = "model_id", "output_type", "output_type_id", "value"
HORIZON, AS_OF, MADE = "horizon", "as_of", "forecast_date"
ISSUES = "reference_date", "origin_date", MADE, "origin_epiweek"
TIMES = "target_end_date", "target_date", "target_epiweek"
OUTCOMES = "oracle_value", "observation", VALUE


class Reading(NamedTuple):
    """The arguments of `combine_quantiles` that say how its tables are read."""

    outcome: Hashable
    time: Hashable
    issued: Hashable
    horizon_length: str | float | None
    lag: str | float | None
    exclude: Sequence[Hashable]
    check_gap_marks: bool


class Hub(NamedTuple):
    """A task is what the models forecast at one issue, and a cell is one quantile level of it."""

    cells: pd.DataFrame  # The input's columns but the model.
    values: pd.DataFrame  # The same rows, under (task, level), with a column for each model.
    tasks: pd.DataFrame  # Each one's `target`, `issued`, `time` and `known_before`.
    versions: pd.DataFrame  # A `task`'s observed `value`, from `as_of` on. The latest comes last.
    labels: list[Hashable]  # The columns that name the target, and that of the issue.

    @property
    def task_labels(self) -> pd.DataFrame:
        return self.cells.groupby(self.values.index.codes[0]).head(1).reset_index(drop=True)


def read_hub(rows: pd.DataFrame, oracle: pd.DataFrame, how: Reading) -> Hub:
    rows, oracle = _flat("model_output", rows), _flat("oracle_output", oracle)
    models = require_columns("model_output", rows, fixed=[MODEL])[MODEL]
    for name in set(how.exclude) - {*rows, *oracle, *models.unique()}:
        raise ValueError(f"{shown(name)} is to be excluded, but no model or column has that name")
    rows, oracle = (x.drop(columns=list(how.exclude), errors="ignore") for x in (rows, oracle))
    issued = how.issued or next((x for x in ISSUES if x in rows), ISSUES[0])
    time = how.time or next((x for x in TIMES if x in rows), TIMES[0])
    outcome = how.outcome or next((x for x in OUTCOMES if x in oracle), OUTCOMES[0])
    how = how._replace(issued=issued, time=time, outcome=outcome)
    require_columns("model_output", rows, fixed=[MODEL, LEVEL, VALUE], issued=[issued])
    require_columns("oracle_output", oracle, target=[outcome])
    rows = _dated_quantiles(rows[~models.isin(how.exclude)], time)
    keys = _keys("model_output", rows, how)

    # At seven digits, a level that was stored in float32 is the one that was meant.
    levels = pd.to_numeric(rows[LEVEL].astype(object), errors="coerce").astype(float).round(7)
    _refuse(rows, ~levels.between(0, 1), "model_output has a quantile level outside [0, 1]")
    _refuse(rows, rows[MODEL].isna() | keys[issued].isna(), "model_output lacks a model or issue")
    cells = as_numbers("model_output", rows[[VALUE]], "a gap")
    cells = cells.assign(task=_numbered(keys), level=levels, model_id=rows[MODEL].astype(object))
    cells = cells.drop_duplicates().sort_values(["task", "level"])
    _refuse(rows, cells.duplicated(["task", "level", MODEL]), "model_output has two values")
    values = cells.pivot(index=["task", "level"], columns=MODEL, values=VALUE)
    keys = keys.loc[cells["task"].drop_duplicates().index].reset_index(drop=True)
    targets = _target_columns(keys, oracle, how)
    versions = _versions(keys, oracle, how)
    if how.check_gap_marks:  # Each target and place has its own scale.
        series = _numbered(keys[[x for x in keys if x in targets or "location" in str(x)]])
        both = pd.concat([cells, versions.assign(model_id="the outcome")])
        for _, own in both.groupby(series[both["task"]]):
            refuse_gap_mark(own[VALUE].to_numpy(), partial(_named_value, own, keys))

    tasks = pd.DataFrame({"issued": keys.filter([issued, MADE]).min(axis=1), "time": keys[time]})
    tasks["target"] = _numbered(keys[targets])
    # A date that an issue still forecasts, as at the horizon -1, has not been reported yet.
    earliest = tasks.groupby(["target", "issued"])["time"].transform("min")
    tasks["known_before"] = np.minimum(earliest, _moved(tasks["issued"], -1, how.lag))
    _warn_if_untaught(tasks, versions, keys[targets])
    levels = levels.astype(str) if pd.api.types.is_string_dtype(rows[LEVEL]) else levels
    output = rows.assign(**{LEVEL: levels}).loc[cells.drop_duplicates(["task", "level"]).index]
    output = output.drop(columns=MODEL).reset_index(drop=True)
    return Hub(output, values, tasks, versions, [*targets, issued])


def _dated_quantiles(rows: pd.DataFrame, time: Hashable) -> pd.DataFrame:
    rows = rows[rows[KIND].astype(str).str.lower() == "quantile"] if KIND in rows else rows
    dating = rows.columns.intersection([time if time in rows else HORIZON])
    if undated := rows[dating].isna().any(axis=1).sum():  # Such as those of a season's peak.
        warnings.warn(f"rows with no {shown(dating[0])} are left out: {undated:,}", stacklevel=4)
    if (rows := rows.dropna(subset=[*dating, VALUE])).empty:
        raise ValueError("model_output has no dated values whose output_type is 'quantile'")
    return rows


def _target_columns(keys: pd.DataFrame, oracle: pd.DataFrame, how: Reading) -> list[Hashable]:
    """Any column but those of time and place may name a target, in units of its own."""
    filled = oracle.dropna(axis=1, how="all").drop(columns=["index", "Unnamed: 0"], errors="ignore")
    known = [*filled, how.issued, how.time, HORIZON]
    known = [x for x in keys if x in known or str(x).startswith("scenario")]
    if len(oracle) and keys.duplicated(known).any():
        lacking = ", ".join(shown(x) for x in keys if x not in known and keys[x].nunique() > 1)
        raise ValueError(
            f"the forecasts differ in {lacking}, which oracle_output lacks. Add it there if it "
            "says what is forecast, or else leave it out with exclude= or --exclude"
        )
    # A column may also be constant, or only spell a date in another way.
    dates = [0, *(_numbered(keys[[x]]) for x in (how.issued, how.time))]
    own = [x for x in known if not any((_numbered(keys[[x]]) == y).all() for y in dates)]
    own = [x for x in own if x != HORIZON and not str(x).startswith("location")]
    return [x for x in keys if x in own or x == "target"]


def _versions(keys: pd.DataFrame, oracle: pd.DataFrame, how: Reading) -> pd.DataFrame:
    """The outcomes are matched to the tasks on the columns that both tables have."""
    issued, time = how.issued, how.time
    if KIND in oracle:  # These rows hold probabilities. All others hold the observed value.
        oracle = oracle[~oracle[KIND].astype(str).str.lower().isin(["pmf", "cdf", "cmf"])]
    oracle = oracle[oracle[how.outcome].notna()].dropna(axis=1, how="all")
    if oracle.empty:
        return pd.DataFrame({"task": 0, AS_OF: keys[time], VALUE: 0.0})[:0]
    if time not in oracle:  # Its only other column of dates has the times.
        dates = [x for x in oracle if re.match(r"\d{4}-\d\d-\d\d|EW\d{6}", str(oracle[x].iloc[0]))]
        dates = [x for x in dates if x != AS_OF and not (x == issued and HORIZON in oracle)]
        oracle = oracle.rename(columns={dates[0]: time}) if len(dates) == 1 else oracle
    found = _keys("oracle_output", oracle.filter([*keys, AS_OF]), how)
    if found[time].dtype != keys[time].dtype:
        raise ValueError(f"{shown(time)} holds dates in one table, and numbers in the other")
    shared = [x for x in keys if x in found and x not in (issued, HORIZON, AS_OF)]
    for name in (x for x in shared if x != time):
        ours, theirs = (x[name][~x[name].isin(y[name])] for x, y in ((keys, found), (found, keys)))
        if len(ours) and len(theirs):
            strays = f"one has {ours.iloc[0]!r}, and the other {theirs.iloc[0]!r}"
            if len(ours) == len(keys):
                raise ValueError(f"the two tables have no {shown(name)} in common: {strays}")
            if name != "target":  # A target without outcomes gets a warning of its own.
                lost = f"the {shown(name)} of some forecasts has no outcomes"
                warnings.warn(f"{lost}; check how the two tables spell it: {strays}", stacklevel=4)
    found[AS_OF] = found.get(AS_OF, found[time])
    found[VALUE] = as_numbers("oracle_output", oracle[[how.outcome]], "an unknown outcome")
    pairs = keys[shared].assign(_task=keys.index).merge(found, on=shared)
    for name in found.filter([issued, HORIZON]):  # If it is empty, the row holds for any.
        pairs = pairs[pairs[name].isna() | (pairs[name] == keys[name].to_numpy()[pairs["_task"]])]
    pairs = pairs.drop_duplicates(["_task", AS_OF, VALUE]).sort_values(["_task", AS_OF])
    _refuse(pairs[shared], pairs.duplicated(["_task", AS_OF]), "oracle_output has two outcomes")
    is_revision = pairs.groupby("_task")[VALUE].diff() != 0
    return pairs.loc[is_revision, ["_task", AS_OF, VALUE]].rename(columns={"_task": "task"})


def _named_value(cells: pd.DataFrame, keys: pd.DataFrame, row: int) -> str:
    return f"{cells[MODEL].iat[row]} for {named(keys.loc[cells['task'].iat[row]])}"


def _warn_if_untaught(tasks: pd.DataFrame, versions: pd.DataFrame, names: pd.DataFrame) -> None:
    for _, own in tasks.groupby("target"):
        name = named(names.loc[own.index[0]]) or "the forecasts"
        message = f"the weights stay equal, as oracle_output has no outcome for {name}"
        known = versions.join(own, on="task", how="inner")
        middle = own["time"].quantile(0.5, "higher")
        if known.empty:
            warnings.warn(message, stacklevel=4)
        elif (known[AS_OF] != known["time"]).any() and not known[AS_OF].min() <= middle:
            cure = "give its earlier versions too, or exclude the column 'as_of'"
            warnings.warn(f"{message} as of {shown(middle)}; {cure}", stacklevel=4)


def _keys(name: str, table: pd.DataFrame, how: Reading) -> pd.DataFrame:
    """The task's columns in one spelling. A time may follow from the issue and the horizon."""
    keys = pd.DataFrame(index=table.index)
    for column in (x for x in table if x not in (MODEL, KIND, LEVEL, VALUE)):
        cells = table[column].dropna()
        if column in (how.issued, how.time, AS_OF, MADE):
            kind, ticks = ticks_of(f"the column {shown(column)} of {name}", pd.Index(cells))
            times = cells.astype(float) if kind == "numbers" else ticks.view("M8[us]")
            keys[column] = pd.Series(times, cells.index)
        else:
            keys[column] = pd.Series(as_ids(cells), cells.index, object)
    if how.time not in keys:
        if not (how.horizon_length and {how.issued, HORIZON} <= {*keys}):
            cure = ", or give the length of a horizon with horizon_length= or --horizon-length"
            raise ValueError(
                f"{name} has no column {shown(how.time)}; name its column of times with time= or "
                f"--index{cure * (HORIZON in keys)}"
            )
        issues = keys.groupby(pd.to_numeric(keys[HORIZON]))[how.issued]
        keys[how.time] = pd.concat([_moved(x, n, how.horizon_length) for n, x in issues])
    if keys.filter([how.issued, how.time, AS_OF, MADE]).dtypes.nunique() > 1:
        raise ValueError(f"the columns of times in {name} must all hold dates, or all numbers")
    return keys


def _moved(times: pd.Series, count: float, length: str | float | None) -> pd.Series:
    """The times plus `count` times `length`."""
    if not length or times.dtype.kind == "f":
        return times + count * float(length) if length else times
    parts = re.fullmatch(r"(\d*) ?(d|w|m)(ay|eek|onth)?s?", shown(length, quotes=False).lower())
    if parts is None:
        raise ValueError(f"{shown(length)} is no length of time such as 'week', '14D' or 'month'")
    count, unit = int(count * int(parts[1] or 1)), {"d": "days", "w": "weeks", "m": "months"}
    if parts[2] == "m" and times.dt.is_month_end.all():
        return times + pd.offsets.MonthEnd(count)
    return times + pd.DateOffset(**{unit[parts[2]]: count})


def _flat(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """With no column in its index. One that joins several files' types becomes text."""
    table = require_columns(name, table).reset_index(drop=True)
    for x in table.columns.difference(OUTCOMES, sort=False):
        if pd.api.types.infer_dtype(table[x]) in ("mixed", "mixed-integer"):
            table[x] = table[x].map(lambda cell: shown(cell, quotes=False), na_action="ignore")
    return table


def _numbered(keys: pd.DataFrame) -> np.ndarray:
    by = list(keys) or np.zeros(len(keys))
    return keys.groupby(by, sort=False, dropna=False).ngroup().factorize()[0]


def _refuse(table: pd.DataFrame, is_wrong: pd.Series, fault: str) -> None:
    if is_wrong.any():
        raise ValueError(f"{fault} for {named(table.loc[is_wrong.idxmax()])}")
