"""`combine_long`'s layout: a row for each series, time and issue, and a column for each expert."""

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.frames import as_forecasts, as_numbers, require_columns, shown
from olearn_jax._forecasts.labels import as_ids, ticks_of
from olearn_jax._forecasts.rows import (
    EARLIEST,
    LATEST,
    NONE,
    Outcomes,
    Rows,
    joint_keys,
    last_of_series,
)
from olearn_jax._forecasts.run import Call, Run
from olearn_jax._forecasts.saved_run import SavedRun
from olearn_jax._forecasts.schedule import Horizons
from olearn_jax._forecasts.settings import EARLIER, Settings
from olearn_jax._forecasts.timing import issued_and_known
from olearn_jax._forecasts.view import View

# The ends of the intervals of Nixtla's packages, and counters.
NO_EXPERT = re.compile(
    r".+-(lo|hi)-[\d.]+|h|horizon|lead([_ ]?time)?|step|fold|window|index|level_\d|Unnamed: \d+",
    re.I,
)


class Names(NamedTuple):
    """Of the columns."""

    target: Hashable
    time: Hashable
    series: Any
    issued: Hashable | None
    experts: Sequence[Hashable] | None
    model: Hashable | None

    @property
    def keys(self) -> list[Hashable]:
        return self.series if isinstance(self.series, list) else [self.series]

    @property
    def row(self) -> list[Hashable]:
        return [*self.keys, self.time, *[self.issued] * (self.issued is not None)]


class _Keys(NamedTuple):
    """Of each row of the table."""

    series: np.ndarray
    time: np.ndarray
    issued: np.ndarray
    known: np.ndarray


def combine_rows(
    given: Any, outcomes: Any, names: Names, settings: Settings, earlier: SavedRun | None
) -> Combined:
    needed = {"series": names.keys, "time": [names.time]}
    more = {"issued": [names.issued] * (names.issued is not None), "experts": names.experts or []}
    more["target"] = [names.target] * (outcomes is None)
    more["model"] = [names.model] * (names.model is not None)
    table, index = require_columns("table", given, needed | more), given.index
    if names.issued is None and "cutoff" in table and "cutoff" not in (names.time, *names.keys):
        names = names._replace(issued="cutoff")
    if table.empty and earlier is None:
        raise ValueError("table has no rows")
    if earlier is not None:
        require_same(EARLIER, "layout", earlier.settings["layout"], "long")
    if names.model is not None:
        outcomes = table if outcomes is None else outcomes
        is_first, forecasts = _by_model(table, names)
        keys = table.loc[is_first, names.row].reset_index(drop=True)
        table, index = pd.concat([keys, forecasts], axis=1), index[is_first]
        names = names._replace(experts=list(forecasts))
    # In a function of its own, so that its large temporary arrays are freed before the run.
    call, view, values = _laid_out(table, index, outcomes, names, earlier)
    truth = pd.DataFrame(values, view.index, [names.target], copy=False)
    return view.combined(Run(call, settings, earlier), truth, len(table) - len(truth))


def _laid_out(
    table: pd.DataFrame, index: pd.Index, outcomes: Any, names: Names, earlier: SavedRun | None
) -> tuple[Call, View, np.ndarray]:
    """The call, the view of its results, and the outcomes of the new rows."""
    chosen = as_forecasts(table[_experts_in(table, names)].iloc[:0], None, None)
    codes, labels = _series_of("table", table, names.keys)
    own = [shown(x, quotes=False) for x in labels]
    series = list(dict.fromkeys((earlier.series if earlier else []) + own))
    experts = list(dict.fromkeys((earlier.experts if earlier else []) + chosen.expert_names()))
    numbers = pd.Index(series).get_indexer(own).astype(np.int32)
    ids = earlier.clock["ids"] if earlier else []
    parts = (x if len(names.keys) > 1 else [x] for x in labels[numbers >= len(ids)])
    ids = ids + [[shown(x, quotes=False) for x in each] for each in parts]
    times = pd.Index(table[names.time])
    cutoffs = None if names.issued is None else pd.Index(table[names.issued])
    columns = (f"the column {shown(x)}" for x in (names.issued, names.time))
    if earlier is not None and table.empty:  # This call brings only outcomes.
        kind, time, issued, known = earlier.clock["label_kind"], *[np.zeros(0, np.int64)] * 3
    else:
        (kind, time), issued, known = issued_and_known(cutoffs, times, *columns)
    if earlier is not None:
        require_same(EARLIER, "kind of times", earlier.clock["label_kind"], kind)
    keys = _Keys(numbers[codes], time, issued, known)
    order = np.lexsort((time, issued, keys.series)).astype(np.int32)
    _require_distinct(table, names, order, *keys[:3])

    if outcomes is None:
        truth = _outcomes_in(table, names, keys.series, time)
    else:
        truth = _second_table(outcomes, names, ids, kind, keys)
    values = truth.at(keys.series, time)
    is_new = np.ones(len(table), bool) if earlier is None else _are_new(earlier, keys)
    # A row with no forecast may be one for a day to come, and so stays new.
    at = order[(is_new & table[chosen.values.columns].notna().any(axis=1).to_numpy())[order]]
    advice, present = (
        np.full((len(at), len(experts)), np.nan),
        np.zeros((len(series), len(experts)), bool),
    )
    for name in chosen.values:
        place, column = experts.index(str(name)), as_forecasts(table[[name]], None, None).values
        advice[:, place], present[numbers, place] = column.to_numpy()[at, 0], True
    levels = np.broadcast_to(1.0, advice.shape)
    rows = Rows._make([*(x[at] for x in keys), advice, levels, values[at]])

    settled, cells = np.full(len(series), EARLIEST), np.full(len(table), NONE, np.int32)
    for part in (rows, earlier.rows) if earlier else (rows,):
        np.maximum.at(settled, part.series, part.issued)
    cells[at] = (len(earlier.rows.series) if earlier else 0) + np.arange(len(at))
    call = Call(
        series,
        experts,
        present,
        rows,
        times,
        at,
        truth if earlier else None,
        Horizons(settled, np.full(len(series), LATEST)),
        {"layout": "long", "timing": None if cutoffs is None else "issued"},
        {"label_kind": kind, "ids": ids},
    )
    index = index if is_new.all() else index[is_new]
    view = View(cells[is_new, None], index, chosen.values.columns, numbers, labels)
    return call, view._replace(of_rows=keys.series[is_new]), values[is_new]


def _by_model(table: pd.DataFrame, names: Names) -> tuple[np.ndarray, pd.DataFrame]:
    """Which rows are the first of their series, time and issue, and those groups' forecasts."""
    if len(values := _experts_in(table, names)) != 1:
        raise ValueError("with a row for each model, name one column of forecasts in experts=")
    for row in np.flatnonzero(table.duplicated(columns := [*names.row, names.model]))[:1]:
        raise ValueError(f"table has two rows for {_named(table.iloc[row], columns)}")
    groups = table.groupby(names.row, sort=False, observed=True, dropna=False).ngroup()
    codes, models = _series_of("table", table, [names.model])
    forecasts = table[values[0]].set_axis([groups, codes]).unstack().set_axis(models, axis=1)
    return ~groups.duplicated().to_numpy(), forecasts


def _experts_in(table: pd.DataFrame, names: Names) -> list[Hashable]:
    if names.experts is not None:
        return list(names.experts)
    taken = names.target, names.time, names.issued, names.model, *names.keys
    found = [x for x in table.columns.unique() if x not in taken]
    for name in (x for x in found if table[[x]].dtypes.iloc[0].kind not in "iuf"):
        if table[[name]].map(pd.api.types.is_number).to_numpy().sum() == 0 < table[name].count():
            raise ValueError(
                f"the column {shown(name)} holds no forecasts; list the columns that do in "
                "experts=, or name it in series=, issued= or model="
            )
    return [x for x in found if not NO_EXPERT.fullmatch(str(x))]


def _series_of(name: str, table: pd.DataFrame, keys: list) -> tuple[np.ndarray, pd.Index]:
    for key in (x for x in keys if table[x].isna().any()):
        raise ValueError(f"{name} has no {shown(key)} in row {shown(table[key].isna().idxmax())}")
    groups = table.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    firsts = table[keys].iloc[np.unique(groups, return_index=True)[1]].astype(object)
    # A column of whole numbers turns into floats when it is merged with a gap.
    firsts = firsts.map(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
    labels = firsts.set_index(keys).index.to_flat_index()
    return groups, labels.rename(keys[0] if len(keys) == 1 else "series")


def _outcomes_in(table: pd.DataFrame, names: Names, ids: np.ndarray, time: np.ndarray) -> Outcomes:
    values = as_numbers("outcomes", table[[names.target]], "an unknown outcome").to_numpy()[:, 0]
    known = np.flatnonzero(~np.isnan(values) & (ids != NONE))
    (keys,) = joint_keys((ids[known], time[known]))
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    for at in np.flatnonzero(values[known] != values[known[first]][same])[:1]:
        row, other = table.iloc[known[at]], values[known[first[same[at]]]]
        raise ValueError(
            f"{_named(row, [*names.keys, names.time])} has two outcomes, {other:g} and "
            f"{values[known[at]]:g}; give one, or name more columns in series="
        )
    return Outcomes(ids[known[first]], time[known[first]], values[known[first]])


def _second_table(given: Any, names: Names, ids: list, kind: str, wanted: _Keys) -> Outcomes:
    """`ids` has each series' columns as text. Outcomes may lack some, such as the horizon."""
    needed: dict[str, list] = {"time": [names.time], "target": [names.target]}
    require_columns("outcomes", given, needed)
    shared = [x for x in names.keys if x in (*given, *given.index.names)] or names.keys
    table = require_columns("outcomes", given, needed | {"series": shared})
    if table.empty:
        return Outcomes(np.zeros(0, int), np.zeros(0, np.int64), np.zeros(0))
    other, time = ticks_of(
        f"the column {shown(names.time)} of outcomes", pd.Index(table[names.time])
    )
    if other != kind:
        raise ValueError(f"the times of outcomes are {other}, but those of the table are {kind}")
    codes, labels = _series_of("outcomes", table, shared)
    found = _outcomes_in(table, names._replace(series=shared), codes, time)
    ours = pd.DataFrame(ids, columns=names.keys)[shared]
    theirs = pd.DataFrame(labels.tolist(), columns=shared).map(lambda x: shown(x, quotes=False))
    for name in shared:
        if all(len(set(as_ids(x[name]))) == x[name].nunique() for x in (ours, theirs)):
            ours[name], theirs[name] = as_ids(ours[name]), as_ids(theirs[name])
    partners = pd.MultiIndex.from_frame(theirs).get_indexer(pd.MultiIndex.from_frame(ours))
    if (partners == NONE).any() and len(strays := theirs.drop(partners, errors="ignore")):
        warnings.warn(
            f"the series {', '.join(ours.iloc[partners.argmin()])} has no outcomes, and those of "
            f"{', '.join(strays.iloc[0])} have no series; check how the two tables spell them",
            stacklevel=5,
        )
    is_within = (wanted.time >= time.min()) & (wanted.time <= time.max())
    if is_within.any() and not np.isin(time, wanted.time).any():
        raise ValueError("no time of outcomes is a time of the table; check their hours and zones")
    pairs = pd.Series(partners, name="series").reset_index().merge(pd.DataFrame(found._asdict()))
    return Outcomes(*(pairs[name].to_numpy() for name in ("index", "time", "values")))


def _require_distinct(table: pd.DataFrame, names: Names, order: np.ndarray, *keys: Any) -> None:
    is_same = np.logical_and.reduce([x[order[1:]] == x[order[:-1]] for x in keys])
    if is_same.any():
        raise ValueError(
            f"table has two rows for {_named(table.iloc[order[is_same.argmax()]], names.row)}; "
            "name the column that tells them apart in model= (--model) if it names the model, or "
            "else in series= (--series) or issued= (--issued)"
        )


def _named(row: pd.Series, columns: list) -> str:
    return ", ".join(f"{name} {shown(row[name])}" for name in columns)


def _are_new(earlier: SavedRun, keys: _Keys) -> np.ndarray:
    """Rows are forecast in the order of issue, so a series' last row tells what it has seen."""
    old = earlier.rows
    last = last_of_series(old.series, max(keys.series.max(initial=0) + 1, len(earlier.series)))[
        keys.series
    ]
    if not len(old.series):
        return last == NONE
    issued, time = old.issued[last], old.time[last]
    return (last == NONE) | (keys.issued > issued) | ((keys.issued == issued) & (keys.time > time))
