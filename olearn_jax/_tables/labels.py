"""The columns that label the rows: dates, which must be in order, or any others."""

import functools
import re
from collections.abc import Callable

import pandas as pd

from olearn_jax._tables.cells import BadRow, is_missing, quoted
from olearn_jax._tables.dates import as_written, holds_dates, in_zone, to_dates
from olearn_jax._tables.source import Flags, Source

_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def as_index(source: Source, cells: pd.DataFrame, in_order: bool) -> tuple[pd.Index, list[str]]:
    """The index from the cells of its columns, and notes on it. The flags are for the first."""
    flags, levels, words = source.flags, list[pd.Index](), []
    if cells.columns.empty:
        if flags.date_format or flags.timezone:
            flag = "--date-format" if flags.date_format else "--timezone"
            raise ValueError(f"{flag} is given, but no column holds dates; give --index")
        return pd.RangeIndex(len(cells)), ["Index: none (--index chooses one)"]
    for column, name in ((column, source.names[column]) for column in cells):
        own = (Flags(), False) if levels else (flags, in_order)
        labels, kind = times(source, cells[column], *own)
        levels.append(pd.Index(labels).rename(name or None))
        words.append(f"{quoted(name) if name else f'column {column + 1}'}, as {kind}")
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    notes = [f"Index: {'; '.join(words)}"]
    if in_order and (repeats := index.duplicated().sum()):
        notes.append(f"Rows that repeat an earlier row's index: {repeats:,}")
    return index, notes


def times(source: Source, cells: pd.Series, flags: Flags, in_order: bool) -> tuple[pd.Series, str]:
    """Dates, numbers or text, and which. Rows that are `in_order` are one series, oldest first."""
    place = functools.partial(source.place, column=cells.name)
    dates, kind, zone = cells, "dates", flags.timezone
    if is_text := cells.dtype.kind != "M":
        once = (cells := as_text(cells)).drop_duplicates()
        if not (flags.date_format or holds_dates(cells)):
            if zone:
                raise ValueError(f"--timezone is given, but {place(once.index[0])} is no date")
            return _numbers_or_text(cells, place)
        once = once if in_order else once[~once.map(is_missing)]
        found, spelling = to_dates(once, flags.date_format, place, in_order and not zone)
        dates, kind = cells.map(found.set_axis(once)), f"dates ({spelling})"
    if zone:
        dates = in_zone(dates, zone, place, in_order)
    has_offsets = is_text and dates.dt.tz is not None and not zone
    labels = as_written(dates, cells) if has_offsets else dates
    if in_order:
        _require_order(dates, labels, place)
    return labels, kind


def as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()


def _numbers_or_text(text: pd.Series, place: Callable[[int], str]) -> tuple[pd.Series, str]:
    if _SUMMARY.fullmatch(text[last := text.index[-1]]):
        raise BadRow(
            last,
            f"{place(last)} holds {quoted(text[last])}, so that row is a summary and not a round; "
            "remove it, or leave the column out with --exclude",
        )
    # Labels such as 007 stay as they are written.
    if text.str.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})").all():
        return text.astype("int64"), "numbers"
    if text.str.fullmatch(r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?)?").all():
        return text.map(lambda cell: float(cell or "nan")), "numbers"
    return text, "text"


def _require_order(dates: pd.Series, labels: pd.Series, place: Callable[[int], str]) -> None:
    for line in dates.index[dates.isna()][:1]:
        raise BadRow(line, f"{place(line)} has no date; add it, or remove the row")
    for line in dates.index[(steps := dates.diff()) < pd.Timedelta(0)][:1]:
        last, this = (str(x).removesuffix(" 00:00:00") for x in labels.loc[:line].iloc[-2:])
        advice = "sort the rows with the oldest first, check --date-format, or keep this order and "
        advice += "leave the dates out with --exclude"
        if steps[line] > -pd.Timedelta("1h"):
            advice = "if the clocks went back there, give --timezone, such as Europe/Paris"
        elif dates.duplicated().any():
            advice = f"for several series or models, give --series or --model; or else {advice}"
        raise ValueError(
            f"the dates are out of order: {place(line)} has {this}, after {last}; {advice}"
        )
