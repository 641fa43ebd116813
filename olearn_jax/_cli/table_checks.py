"""Refusing tables that can be read, but whose rows are not what a command would take them for."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from olearn_jax._cli.in_flags import in_flags
from olearn_jax._forecasts.columns import require_one_step
from olearn_jax._forecasts.gap_marks import refuse_gap_mark
from olearn_jax._forecasts.order import require_order, time_levels
from olearn_jax._tables.cells import quoted
from olearn_jax._tables.dates import holds_dates, spellings
from olearn_jax._tables.labels import as_text
from olearn_jax._tables.reading import Table
from olearn_jax._tables.sample import DATE_NAME

_PERIOD = re.compile(r"\d{4}\W*[a-z]\d\d?|[a-z]\d\d?\W*\d{4}|[a-z]{3}\W\d\d", re.IGNORECASE)


def checks_gap_marks(na: Sequence[str] | None) -> bool:
    return "none" not in map(str.lower, na or ())


def require_losses(losses: pd.DataFrame, na: Sequence[str] | None) -> None:
    """`combine` checks as much itself. Here, labels that are only ids may be in any order."""
    index, first = losses.index, losses.index.get_level_values(0)
    with in_flags():
        falls = first.dtype.kind in "if" and first.is_monotonic_decreasing
        if falls or _PERIOD.fullmatch(str(first[0])) or DATE_NAME.fullmatch(str(first.name)):
            require_order(time_levels(index), index)
        if checks_gap_marks(na):
            refuse_gap_mark(losses.to_numpy(), lambda t, k: f"{[*losses][k]!r} in round {t + 1}")


def refuse_row_per_model(read: Table) -> None:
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


def refuse_hidden_issues(read: Table, series: Sequence[str] = ()) -> None:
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
