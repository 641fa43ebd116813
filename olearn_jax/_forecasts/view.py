"""A run's results, under the labels of the caller's table."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._forecasts.rows import NONE
from olearn_jax._forecasts.run import Run


class View(NamedTuple):
    cells: np.ndarray  # For each row of the result and series beside it, the run's row, or NONE.
    outcomes: pd.DataFrame  # In that shape, under the result's labels.
    repeated: int
    columns: pd.Index  # The experts or, in a wide batch, the pairs (series, expert).
    numbers: np.ndarray  # The run's number for each series of the table.
    series: pd.Index | None
    classes: pd.Index | None = None
    table: pd.DataFrame | None = None  # While it is held, pandas keeps edits out of shared arrays.
    of_rows: np.ndarray | None = None  # In a long table, the number of each row's series.
    is_part: bool = False

    def weights(self, run: Run) -> tuple[pd.DataFrame, pd.Series]:
        """Those of each row, and the next."""
        spots, index = _spots(self.columns, run.call.experts), self.outcomes.index
        weights = picked(run.weights, self.cells.ravel(), 0)
        weights = weights.reshape(len(index), self.cells.shape[1] * weights.shape[1])
        frame = pd.DataFrame(picked(weights.T, spots, 0).T, index, self.columns, copy=False)
        coming = run.played.next_weights[self.numbers]
        if self.of_rows is None or self.series is None:
            return frame, pd.Series(coming.ravel()[spots], self.columns, name="weight")
        names = [self.series.name, "expert"]
        pairs = pd.MultiIndex.from_product([self.series, self.columns], names=names)
        return frame, pd.Series(coming[:, spots].ravel(), pairs, name="weight")

    def labelled(self, values: np.ndarray, name: str) -> pd.Series | pd.DataFrame:
        """A value, or a distribution, for each of the run's rows."""
        found, index = picked(values, self.cells.ravel(), np.nan).copy(), self.outcomes.index
        if self.columns.nlevels == 2:
            return pd.DataFrame(found.reshape(self.cells.shape), index, self.series)
        if self.classes is not None:
            return pd.DataFrame(found, index, self.classes)
        return pd.Series(found, index, name=name)

    def of_series(self, name: Hashable) -> "View":
        if self.series is None or name not in self.series:
            known = "it is no batch" if self.series is None else f"it has {[*self.series[:20]]}"
            raise KeyError(f"this result has no series {name!r}; {known}")
        at = self.series.get_loc(name)
        part = self._replace(numbers=self.numbers[[at]], series=None, of_rows=None, is_part=True)
        if self.of_rows is None:
            experts = self.columns[self.columns.get_level_values(0) == name].droplevel(0)
            cells, outcomes = self.cells[:, [at]], self.outcomes.iloc[:, [at]]
            return part._replace(cells=cells, outcomes=outcomes, columns=experts)
        own = self.of_rows == self.numbers[at]
        return part._replace(cells=self.cells[own], outcomes=self.outcomes[own])


def by_series(table: pd.DataFrame, experts: list[str], blank: float) -> np.ndarray:
    """A wide table's cells, with the axes (rows, series, experts). A plain table is not copied."""
    spots = _spots(table.columns, experts)
    shape = spots.max() // len(experts) + 1, len(experts)
    columns = pd.Index(spots).get_indexer(np.arange(np.prod(shape)))
    return picked(table.to_numpy().T, columns, blank).T.reshape(len(table), *shape)


def picked(values: np.ndarray, rows: np.ndarray, blank: float) -> np.ndarray:
    """values[rows], with a blank for NONE. Neighbouring rows are not copied."""
    if len(rows) and rows[0] != NONE and (np.diff(rows) == 1).all():
        return values[rows[0] : rows[-1] + 1]
    found = np.full((len(rows), *values.shape[1:]), blank, float)
    found[rows != NONE] = values[rows[rows != NONE]]
    return found


def _spots(columns: pd.Index, experts: list[str]) -> np.ndarray:
    """Each column's place in a row that has all the experts for each series."""
    series = columns.get_level_values(0).factorize()[0] if columns.nlevels == 2 else 0
    own = pd.Index(experts).get_indexer(columns.get_level_values(-1).map(str))
    return series * len(experts) + own
