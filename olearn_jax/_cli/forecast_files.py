"""The files of `olearn combine`, as the arguments of the function for their layout."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._cli.terminal import say
from olearn_jax._forecasts.columns import require_one_step
from olearn_jax._tables.cells import is_missing, listed, name_key, quoted
from olearn_jax._tables.dates import holds_dates, spellings
from olearn_jax._tables.labels import as_text
from olearn_jax._tables.reading import Table, read_table
from olearn_jax._tables.roles import Layout
from olearn_jax._tables.sample import Sample
from olearn_jax._tables.source import Flags
from olearn_jax._tables.typed_files import open_table


class Tables(NamedTuple):
    file: Path
    outcomes: Path | None
    target: str
    issued: str | None
    spelling: dict[str, Any]  # The flags that hold for every file,
    places: dict[str, Any]  # and those that hold for the first.

    def wide(self, awake: Path | None, classes: str | None, is_timed: bool) -> dict[str, Any]:
        """`is_timed` is whether --delay or --block says what each row may use."""
        text, issued = [self.target] if classes else [], self._issued()
        if issued and is_timed and not self.issued:
            raise ValueError(
                "the column 'cutoff' says what each row may use; leave out --delay and --block, or "
                "give --exclude cutoff"
            )
        read = self._first(Layout(text=[] if self.outcomes else text, times=issued), bool(text))
        second, index = read, read.experts.index
        if self.outcomes is not None:
            layout = Layout(text=text, needs_experts=False)
            second = self._other(self.outcomes, layout, target=None if text else self.target)
        truth = second.target
        if truth is None:
            labels = [*second.keys.values()][-1]
            truth = pd.Series(labels.where(~labels.map(is_missing)), second.experts.index)
        _refuse_row_per_model(read)
        if not (issued or is_timed):
            _refuse_hidden_issues(read)
        if self.outcomes and is_labelled(truth) and index.dtype == truth.index.dtype:
            later = index[index > truth.index.max()].unique()  # They have no outcome yet.
            truth = truth.reindex(truth.index.append(later)) if len(later) else truth
        given = {"forecasts": read.experts, "outcomes": truth}
        given["issued"] = next(iter(read.keys.values())) if issued else None
        if awake is not None:
            levels = self._other(awake, Layout(), columns=list(read.experts)).experts
            given["awake"] = levels if is_labelled(levels) else levels.to_numpy()
            say(f"Awake levels: {awake}, by {'label' if is_labelled(levels) else 'position'}")
        if classes:
            given["forecasts"] = _by_class(read.experts, classes)
        elif "columns" in self.places:
            given["experts"] = list(read.experts)
        return given

    def long(self, series: str | None, model: str | None) -> dict[str, Any]:
        issued = self._issued()
        read = self._first(Layout(True, [x for x in (series, model) if x], issued))
        if read.experts.index.nlevels > 1 or not is_labelled(read.experts):
            raise ValueError(f"{self.file}: a long table needs one column of times; give --index")
        time, keys = read.experts.index.name or "time", [*read.keys]
        issued, model = keys[: len(issued)], keys.pop() if model else None
        table, keys = _flat(read, time), keys[len(issued) :]
        say(f"Series: {listed(keys) or 'one'}. Issued: {listed(issued) or 'before each time'}")
        if not issued:
            _refuse_hidden_issues(read, keys)
        target = self.target if read.target is None else str(read.target.name)
        given = {"target": target, "time": time, "issued": issued, "model": model}
        given["experts"] = list(read.experts) if "columns" in self.places else None
        ids = keys or ["series"]
        table = table if keys else table.assign(series=target)
        given |= {"table": table.set_index([*ids, time, *issued], drop=False), "series": ids}
        if self.outcomes is not None:
            names = [*map(name_key, _top_of(self.outcomes, self.spelling).names)]
            layout = Layout(True, [x for x in keys if name_key(x) in names], needs_experts=False)
            second = _flat(self._other(self.outcomes, layout, target=self.target), time)
            spelt = {name_key(name): name for name in (*keys, target)}
            second = second.rename(columns=lambda name: spelt.get(name_key(name), name))
            given["outcomes"] = second if keys else second.assign(series=target)
        return given

    def _issued(self) -> list[str]:
        """The column of the times of issue, if any. Nixtla's packages call it cutoff."""
        if self.issued:
            return [self.issued]
        named = [self.places.get("index", ""), *self.places.get("exclude", ())]
        top = _top_of(self.file, self.spelling | self.places)
        rest = [column for column, name in enumerate(top.names) if name_key(name) != "cutoff"]
        if len(rest) == len(top.names) or "cutoff" in map(name_key, named):
            return []
        return ["cutoff"] if named[0] or top.labels_among(rest) else []  # Else it is the index.

    def _first(self, layout: Layout, has_text_target: bool = False) -> Table:
        target = None if self.outcomes or has_text_target else self.target
        read = read_table(self.file, layout, target=target, **self.spelling, **self.places)
        for note in read.notes[1:]:  # The combination decides which columns are experts.
            say(note)
        # A target whose outcomes come from the second file is no expert either.
        experts = read.experts[[x for x in read.experts if name_key(x) != name_key(self.target)]]
        return read._replace(experts=experts)

    def _other(self, path: Path, layout: Layout, **roles: Any) -> Table:
        return read_table(path, layout, **self.spelling, index=self.places.get("index"), **roles)


def is_labelled(rows: pd.DataFrame | pd.Series) -> bool:
    return rows.index.name is not None or not isinstance(rows.index, pd.RangeIndex)


def _top_of(path: Path, flags: dict[str, Any]) -> Sample:
    with contextlib.suppress(OSError, ValueError):  # Reading the table will name the fault.
        return open_table(path, Flags(**flags)).sample()
    return Sample([], pd.DataFrame())


def _flat(read: Table, time: str) -> pd.DataFrame:
    """The keys, the time, the target and the experts as columns. An empty key is a gap."""
    columns = {name: x.where(x != "") for name, x in read.keys.items()}
    columns[time] = read.experts.index
    columns |= {} if read.target is None else {read.target.name: read.target.to_numpy()}
    return pd.concat([pd.DataFrame(columns), read.experts.reset_index(drop=True)], axis=1)


def _by_class(table: pd.DataFrame, classes: str) -> dict[str, pd.DataFrame]:
    """A column such as "model_H" is that model's probability of the class H."""
    found = {}
    for name in map(str.strip, classes.split(",")):
        ends = tuple(f"{mark}{name}".casefold() for mark in "_-. ")
        if not (own := [x for x in table if x.casefold().endswith(ends)]):
            raise ValueError(f"no column holds the class {quoted(name)}, as 'model_{name}' would")
        found[name] = table[own].rename(columns={x: x[: -len(name) - 1] for x in own})
    if others := table.shape[1] - sum(x.shape[1] for x in found.values()):
        say(f"Columns that end in no class, and are left out: {others}")
    return found


def _refuse_row_per_model(read: Table) -> None:
    """With one column of forecasts, the rows that share a time and an outcome are the models'."""
    if read.experts.shape[1] > 1 or read.experts.index.is_unique:
        return
    times = read.experts.index.factorize()[0]
    if read.target is None or read.target.groupby(times).nunique().max() <= 1:
        for name, cells in read.others.items():
            if pd.MultiIndex.from_arrays([times, as_text(cells)]).is_unique:
                raise ValueError(
                    f"the table seems to have a row for each model; give --model {quoted(name)}, "
                    "or --exclude that column"
                )


def _refuse_hidden_issues(read: Table, series: Sequence[str] = ()) -> None:
    """A column that was left out may tell that some rows were issued several steps ahead."""
    times = read.experts.index.get_level_values(0)
    ids = pd.MultiIndex.from_arrays([np.zeros(len(times)), *(read.keys[x] for x in series)])
    for name, cells in read.others.items():
        if not (are_dates := holds_dates(cells)) and cells.duplicated().any():
            require_one_step([pd.Index(cells, name=name)], "numbers", np.zeros(len(cells)))
        elif are_dates and times.inferred_type.startswith("datetime"):
            ours = pd.Series(pd.to_datetime(times, utc=True))
            if _skip_outcomes(ours, _dates_near(ours, as_text(cells)), ids.factorize()[0]):
                raise ValueError(
                    f"the dates of {quoted(name)} and {quoted(times.name)} suggest that rows were "
                    "issued before earlier outcomes were known. Give the earlier column as "
                    "--issued and the later as --index, or --exclude one"
                )


def _dates_near(times: pd.Series, text: pd.Series) -> pd.Series:
    """Of a column's readings, such as day first and month first, the nearest to the times."""
    text, formats = text.reset_index(drop=True), next(filter(None, map(spellings, text)))
    readings = [pd.to_datetime(text, format=x, errors="coerce", utc=True) for x in formats]
    return min(readings, key=lambda dates: (-dates.count(), (dates - times).abs().median()))


def _skip_outcomes(one: pd.Series, other: pd.Series, series: np.ndarray) -> bool:
    """Whether one row's time lies between another's two dates. A period's start and end do not."""
    early, late = (one, other) if (one <= other).mean() > 0.5 else (other, one)
    rows = pd.DataFrame({"series": series, "late": late, "early": early}).dropna()
    earliest = rows.groupby(["series", "late"], as_index=False).min()
    return bool((earliest["early"] < earliest.groupby("series")["late"].shift()).any())
