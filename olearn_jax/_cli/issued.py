"""The tables of a continued run: the rows that it issued before, and then the new ones.

The rows stay text, so that what was issued keeps every digit.
"""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._cli.forecast_files import is_labelled
from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.frames import shown
from olearn_jax._tables.cells import plain
from olearn_jax._tables.writing import LINE_END, as_text, write_csv

_DATE, _TIME = r"^(\d{4}-\d\d-\d\d)", r" \d\d:\d\d:\d\d"


class Issued(NamedTuple):
    """Each table's cells, the labels included, under a key for each row."""

    predictions: pd.DataFrame
    weights: pd.DataFrame
    labels: int
    """How many of the first columns are labels."""
    only_adds: bool = True
    """Whether every forecast in the files is still there. An older state may issue it anew."""

    @classmethod
    def read(cls, paths: list[Path], combined: Combined) -> "Issued | None":
        """The files, with the outcomes that have arrived since. None unless they are this run's."""
        if combined._run.earlier is None or not all(path.exists() for path in paths):
            return None
        index = combined.weights.index
        labels = index.nlevels * is_labelled(combined.weights)
        try:
            predictions, weights = map(_cells_in, paths)
        except ValueError:
            return None
        if not _are_as_written(predictions, weights, labels):
            return None
        earlier = _earlier_rows(combined)
        forecasts = predictions.iloc[:, labels].map(_number)
        # Rows without labels are those from the run's first, or else those up to its last.
        for first in (0,) if labels else (0, _offset(forecasts, earlier)):
            places = _places_of(_keyed(predictions, labels, first), labels, combined)
            if _agree(pd.DataFrame({"place": places, "forecast": forecasts}), earlier):
                outcomes = earlier.dropna(subset="outcome").groupby("place")["outcome"].last()
                known = places.map(outcomes)
                predictions["outcome"] = np.where(known.isna(), predictions["outcome"], known)
                predictions, weights = (_keyed(x, labels, first) for x in (predictions, weights))
                return cls(predictions, weights, labels) if predictions.index.is_unique else None
        return None

    def with_rows(self, predictions: pd.DataFrame, weights: pd.DataFrame) -> "Issued":
        """A row that was laid out in advance is filled in, and an absent expert has no weight."""
        first = 0 if self.labels else predictions.index[0]
        new = [_keyed(_cells_of(x), self.labels, first) for x in (predictions, weights)]
        before = self.predictions.iloc[:, self.labels].reindex(new[0].index, fill_value="")
        only_adds = bool(((before == "") | (before == new[0].iloc[:, self.labels])).all())
        tables = map(self._joined, self[:2], new, ("", "0.0"))
        return Issued(next(tables), next(tables), self.labels, only_adds)

    def writers(self) -> list[Callable[[Path], None]]:
        return [functools.partial(x.to_csv, index=False, lineterminator=LINE_END) for x in self[:2]]

    def _joined(self, old: pd.DataFrame, new: pd.DataFrame, blank: str) -> pd.DataFrame:
        names = [*new.columns[: self.labels], *old.columns[self.labels :]]
        both = pd.concat([old.set_axis(names, axis=1), new]).fillna(blank)
        table = both[~both.index.duplicated("last")].loc[both.index.unique()]
        for column in range(self.labels):  # pandas leaves out the time if all rows are at midnight.
            if (labels := table.iloc[:, column]).str.match(_DATE + _TIME).any():
                table.isetitem(column, labels.str.replace(_DATE + "$", r"\1 00:00:00", regex=True))
        return table


def _cells_in(file: Path | io.StringIO) -> pd.DataFrame:
    cells = pd.read_csv(file, header=None, dtype=object, na_filter=False)
    return cells[1:].set_axis(list(cells.iloc[0]), axis=1).reset_index(drop=True)


def _are_as_written(predictions: pd.DataFrame, weights: pd.DataFrame, labels: int) -> bool:
    """Where no ledger vouches for the files, a spreadsheet may have saved them in its own way."""
    cells = weights.iloc[:, labels:].to_numpy().ravel()
    return (
        predictions.columns.is_unique
        and weights.columns.is_unique
        and "outcome" in predictions.columns[labels + 1 :]
        and predictions.iloc[:, :labels].equals(weights.iloc[:, :labels])
        and not np.isnan(pd.to_numeric(cells[cells != ""], errors="coerce")).any()
    )


def _cells_of(table: pd.DataFrame) -> pd.DataFrame:
    write_csv(table, text := io.StringIO(), index=is_labelled(table))
    text.seek(0)
    return _cells_in(text)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _keyed(cells: pd.DataFrame, labels: int, first: int) -> pd.DataFrame:
    keys = _keys_of(cells.iloc[:, :labels]) if labels else (first + cells.index).astype(str)
    return cells.set_axis(keys)


def _keys_of(labels: pd.DataFrame) -> pd.Index:
    """As the run spells a label, or several."""
    rows = labels.itertuples(index=False, name=None)
    return _plain(pd.Index([shown(x if len(x) > 1 else x[0], quotes=False) for x in rows]))


def _plain(labels: pd.Index) -> pd.Index:
    """Without what depends on the other rows: zeros after a time or a whole number."""
    text = labels.astype(str).map(plain).str.replace(r"(:\d\d\.\d*?[1-9])0+\b", r"\1", regex=True)
    text = text.str.replace(r"((?:^|[(: ])-?\d+)\.0+(?=$|[,)+-])", r"\1", regex=True)
    return text.str.replace(r" 00:00:00(?=$|[,)])", "", regex=True)


def _places_of(cells: pd.DataFrame, labels: int, combined: Combined) -> pd.Series:
    """Each row's series and time, which have one outcome. A long table's time of issue is last."""
    settings = combined._run.described
    if settings["layout"] == "long" and settings["timing"]:
        return pd.Series(_keys_of(cells.iloc[:, : labels - 1]))
    return pd.Series(cells.index)


def _earlier_rows(combined: Combined) -> pd.DataFrame:
    """The place, the forecast and the outcome of each row that the saved run still had."""
    run, classes = combined._run, combined._view.classes
    rows = np.arange(run.old)
    labels = [[label] for label in run.labels(rows)]
    if run.described["layout"] == "long":
        ids: list = run.call.clock["ids"]  # type: ignore[index, assignment]
        labels = [ids[n] + x for n, x in zip(run.rows.series[rows], labels, strict=True)]
    outcomes = pd.Series(run.rows.outcomes[rows])
    if classes is not None:
        outcomes = outcomes.map(dict(enumerate(classes)))
    forecasts = run.predictions[rows]
    return pd.DataFrame(
        {
            "place": _keys_of(pd.DataFrame(labels, dtype=object).map(as_text)),
            "forecast": forecasts if forecasts.ndim == 1 else forecasts[:, 0],
            "outcome": outcomes.map(lambda x: as_text(str(x)), na_action="ignore"),
        }
    )


def _offset(forecasts: pd.Series, earlier: pd.DataFrame) -> int:
    last, theirs = forecasts.last_valid_index(), earlier["forecast"].last_valid_index()
    return 0 if last is None or theirs is None else int(earlier["place"][theirs]) - last


def _agree(written: pd.DataFrame, earlier: pd.DataFrame) -> bool:
    """Whether they share a place, and at each such place a forecast."""
    pairs = written.dropna().merge(earlier.dropna(subset="forecast"), on="place")
    is_same = (pairs["forecast_x"] == pairs["forecast_y"]).groupby(pairs["place"]).any()
    return len(is_same) > 0 and bool(is_same.all())
