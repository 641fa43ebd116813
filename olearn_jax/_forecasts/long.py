"""`combine_long`'s layout: a row for each series, time and issue, and a column for each expert."""

import functools
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._engine.saving import require_same
from olearn_jax._forecasts.columns import counters, is_point_forecast, require_one_step
from olearn_jax._forecasts.frames import as_forecasts, as_numbers, named, require_columns, shown
from olearn_jax._forecasts.labels import as_ids, issued_and_known, require_common_time, ticks_of
from olearn_jax._forecasts.rows import EARLIEST, LATEST, NONE, Outcomes, Rows, joined
from olearn_jax._forecasts.run import Call
from olearn_jax._forecasts.saved_run import EARLIER, SavedRun
from olearn_jax._forecasts.view import View
from olearn_jax._tables.cells import plain

_as_text = functools.partial(shown, quotes=False)


class Names(NamedTuple):
    """Of the columns. A list is empty if the caller named none."""

    target: Hashable
    time: Hashable
    series: list[Hashable]
    issued: list[Hashable]
    model: list[Hashable]
    experts: list[Hashable]

    @property
    def of_row(self) -> list[Hashable]:
        return list(dict.fromkeys([*self.series, self.time, *self.issued]))


def lay_out(
    given: pd.DataFrame,
    outcomes: pd.DataFrame | None,
    names: Names,
    tau: float,
    earlier: SavedRun | None,
) -> tuple[Call, View]:
    """`tau` is the level of the quantile that the loss aims at."""
    # A later call may lack the target, but its outcomes must not pass for a new expert.
    first_target = (earlier and earlier.clock.get("target")) or str(names.target)
    targets = first_target.casefold(), str(names.target).casefold()
    table, index = require_columns("table", given), given.index
    has_outcomes = any(str(x).casefold() in targets for x in table)
    target = [names.target] if outcomes is None and (earlier is None or has_outcomes) else []
    require_columns("table", table, **names._asdict() | {"time": [names.time], "target": target})
    cutoffs = [x for x in table if str(x).lower() == "cutoff" and x != names.time]
    names = names._replace(issued=names.issued or cutoffs[:1])
    if table.empty and earlier is None:
        raise ValueError("table has no rows")
    if earlier is not None:
        require_same(EARLIER, "layout", earlier.settings["layout"], "long")
    issues = table[names.issued[0]] if names.issued else None
    former = earlier.experts if earlier else []
    columns = names.experts or _experts_in(given, issues, names, tau, former)
    whole, forecasts = table, table[columns]
    if names.model:
        is_first, forecasts = _by_model(table, forecasts, names)
        table, index = table[is_first], index[is_first]

    codes, labels = _series_of("table", table, names.series)
    saved = earlier.series if earlier else []
    series, numbers = joined(saved, _spelt_alike(map(_as_text, labels), saved))
    ids = earlier.clock["ids"] if earlier else []
    parts = (x if len(names.series) > 1 else [x] for x in labels[numbers >= len(ids)])
    ids = ids + [[*map(_as_text, each)] for each in parts]
    own, has_issues = numbers[codes], bool(names.issued or (earlier and earlier.settings["timing"]))
    kind, time, issued, known = _times(table, names, own, earlier)
    if not has_issues:
        others = [x for x in table if x not in (*columns, names.time, names.target)]
        require_one_step([pd.Index(table[x]) for x in others], kind, time)
    order = np.lexsort((time, issued, own)).astype(np.int32)
    is_same = np.all([np.diff(x[order]) == 0 for x in (own, issued, time)], 0)
    for row in order[np.flatnonzero(is_same)[:1]]:
        raise ValueError(
            f"table has two rows for {named(table[names.of_row].iloc[row])}; name the column that "
            "tells them apart in model= (--model) if it names the model, or else in series= "
            "(--series) or issued= (--issued)"
        )
    if outcomes is None and not names.model:
        truth = _outcomes_in(table, names, own, time)
    else:
        wanted = np.append(time, earlier.rows.time) if earlier else time
        truth = _second_table(whole if outcomes is None else outcomes, names, ids, kind, wanted)

    # A row with no forecast may be one for a day to come, and so stays new.
    at, values = order[forecasts.notna().any(axis=1).to_numpy()[order]], truth.at(own, time)
    columns = as_forecasts(forecasts.iloc[:0]).columns
    experts, places = joined(former, map(str, columns))
    advice = np.full((len(at), len(experts)), np.nan)
    for column, place in enumerate(places):  # One at a time, so that no second copy is held.
        advice[:, place] = as_forecasts(forecasts.iloc[:, [column]]).to_numpy()[at, 0]
    keys, awake = (x[at] for x in (own, time, issued, known)), np.broadcast_to(1.0, advice.shape)
    rows = Rows._make([*keys, advice, awake, values[at]])
    is_new = earlier.are_new(own, issued=issued, time=time) if earlier else np.ones(len(own), bool)
    present, settled = np.zeros((len(series), len(experts)), bool), np.full(len(series), EARLIEST)
    present[numbers[:, None], places] = True
    for part in (rows, earlier.rows) if earlier else (rows,):
        np.maximum.at(settled, part.series, part.issued)
    timing = {"timing": "issued" if has_issues else None, "shares_intervals": not has_issues}
    call = Call(
        series=series,
        experts=experts,
        present=present,
        rows=rows,
        is_new=is_new[at],
        labels=pd.Index(table[names.time])[at],
        targets=[names.target],
        sure=experts if names.experts else former,
        outcomes=truth if earlier else None,
        deadlines=np.stack([settled, np.full_like(settled, LATEST)]),
        settings={"layout": "long", **timing},
        clock={"label_kind": kind, "ids": ids, "target": first_target},
    )
    cells = np.full((len(table), 1), NONE, np.int32)
    cells[at, 0] = call.numbers_after(earlier)
    new = slice(None) if is_new.all() else is_new
    found = pd.DataFrame(values[new], index[new], [names.target], copy=False)
    repeated = len(table) - len(found)
    return call, View(cells[new], found, repeated, columns, numbers, labels, of_rows=own[new])


def _experts_in(
    table: pd.DataFrame, issues: pd.Series, names: Names, tau: float, known: list[str]
) -> list:
    table = table.drop(columns=[names.target, *names.of_row, *names.model], errors="ignore")
    for name, column in table.items():
        is_numeric = column.dtype.kind in "iuf" or not column.count()
        if not (is_numeric or column.astype(object).map(pd.api.types.is_number).any()):
            raise ValueError(
                f"the column {shown(name)} holds no forecasts; list the columns that do in "
                "experts=, or name it in series=, issued= or model="
            )
    spelt = {str(name) for name in table}
    table = table[[x for x in table.columns.unique() if is_point_forecast(str(x), spelt, tau)]]
    found = table.columns.drop(counters(table, known, issues)).unique()
    if found.empty:
        raise ValueError("no column holds point forecasts; list the columns to combine in experts=")
    return list(found)


def _by_model(
    table: pd.DataFrame, values: pd.DataFrame, names: Names
) -> tuple[np.ndarray, pd.DataFrame]:
    """Which rows are the first of their series, time and issue, and those groups' forecasts."""
    if values.shape[1] != 1:
        raise ValueError("with a row for each model, name one column of forecasts in experts=")
    for row in np.flatnonzero(table.duplicated(keys := names.of_row + names.model))[:1]:
        raise ValueError(f"table has two rows for {named(table[keys].iloc[row])}")
    groups = table.groupby(names.of_row, sort=False, observed=True, dropna=False).ngroup()
    codes, models = _series_of("table", table, names.model)
    forecasts = as_forecasts(values).iloc[:, 0].set_axis([groups, codes]).unstack()
    return ~groups.duplicated().to_numpy(), forecasts.set_axis(models, axis=1)


def _times(
    table: pd.DataFrame, names: Names, series: np.ndarray, earlier: SavedRun | None
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """The kind of the times, and each row's `time`, `issued` and `known`."""
    if earlier is not None and table.empty:  # This call brings only outcomes.
        return earlier.clock["label_kind"], (none := np.zeros(0, np.int64)), none, none
    cutoffs = pd.Index(table[names.issued[0]]) if names.issued else None
    called = [f"the column {shown(x)}" for x in (*names.issued, names.time)]
    kind, time, issued, known = issued_and_known(cutoffs, pd.Index(table[names.time]), *called)
    if earlier is not None:
        require_same(EARLIER, "kind of times", earlier.clock["label_kind"], kind)
        if earlier.settings["timing"] and cutoffs is None:  # Nixtla's `predict` gives one issue.
            issued = pd.Series(issued).groupby(series).transform("min").to_numpy()
    return kind, time, issued, known


def _series_of(name: str, table: pd.DataFrame, keys: list) -> tuple[np.ndarray, pd.Index]:
    for key in (x for x in keys if table[x].isna().any()):
        raise ValueError(f"{name} has no {shown(key)} in row {shown(table[key].isna().idxmax())}")
    found = (table[key].factorize() for key in keys)
    alike = [pd.Index(_spelt_alike(x), dtype=object).factorize()[0][codes] for codes, x in found]
    groups = table.groupby(alike, sort=False).ngroup().to_numpy()
    firsts = table[keys].iloc[np.unique(groups, return_index=True)[1]].astype(object)
    # A column of whole numbers turns into floats when it is merged with a gap.
    firsts = firsts.map(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
    labels = firsts.set_index(keys).index.to_flat_index()
    return groups, labels.rename(keys[0] if len(keys) == 1 else "series")


def _spelt_alike(names: Iterable[Hashable], known: Sequence[str] = ()) -> list:
    """Names that print alike, as with a no-break space for a space, get one spelling."""
    first, exact = {plain(name): name for name in reversed(known)}, set(known)
    return [
        first.setdefault(plain(x), x) if isinstance(x, str) and x not in exact else x for x in names
    ]


def _outcomes_in(table: pd.DataFrame, names: Names, ids: np.ndarray, time: np.ndarray) -> Outcomes:
    column = table.get([names.target], pd.DataFrame(np.nan, table.index, [0]))
    values = as_numbers("outcomes", column, "an unknown outcome").to_numpy()[:, 0]
    known = pd.DataFrame({"ids": ids, "time": time, "y": values}).dropna().drop_duplicates()
    for row in known.index[known.duplicated(["ids", "time"])][:1]:
        first, second, *_ = known["y"][(known["ids"] == ids[row]) & (known["time"] == time[row])]
        raise ValueError(
            f"{named(table[[*names.series, names.time]].iloc[row])} has two outcomes, {first:g} "
            f"and {second:g}; give one, or name more columns in series="
        )
    return Outcomes(*(known[name].to_numpy() for name in known))


def _second_table(
    given: pd.DataFrame, names: Names, ids: list[list[str]], kind: str, wanted: np.ndarray
) -> Outcomes:
    """`ids` has each series' columns as text. Outcomes may lack some, such as the horizon."""
    table = require_columns("outcomes", given, time=[names.time], target=[names.target])
    shared = [x for x in names.series if x in table] or names.series
    require_columns("outcomes", table, series=shared)
    if table.empty:
        return Outcomes(np.zeros(0, int), np.zeros(0, np.int64), np.zeros(0))
    other, time = ticks_of(f"{shown(names.time)} of outcomes", pd.Index(table[names.time]))
    if other != kind:
        raise ValueError(f"the times of outcomes are {other}, but those of the table are {kind}")
    codes, labels = _series_of("outcomes", table, shared)
    found = _outcomes_in(table, names._replace(series=shared), codes, time)
    ours = pd.DataFrame(ids, columns=names.series)[shared]
    theirs = pd.DataFrame(labels.tolist(), columns=shared).map(_as_text)
    for name in shared:
        if all(len(set(as_ids(x[name]))) == x[name].nunique() for x in (ours, theirs)):
            ours[name], theirs[name] = as_ids(ours[name]), as_ids(theirs[name])
    partners = pd.MultiIndex.from_frame(theirs).get_indexer(pd.MultiIndex.from_frame(ours))
    if (partners == NONE).any() and len(strays := theirs.drop(partners, errors="ignore")):
        warnings.warn(
            f"the series {', '.join(ours.iloc[partners.argmin()])} has no outcomes, and those of "
            f"{', '.join(strays.iloc[0])} have no series; check how the two tables spell them",
            stacklevel=4,
        )
    require_common_time(time, wanted)
    pairs = pd.Series(partners, name="series").reset_index().merge(pd.DataFrame(found._asdict()))
    return Outcomes(*(pairs[name].to_numpy() for name in ("index", "time", "values")))
