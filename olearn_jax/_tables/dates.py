"""Dates in one spelling for a whole column, which the column itself must settle."""

import itertools
import re
import zoneinfo
from collections.abc import Callable, Iterable

import pandas as pd

from olearn_jax._tables.cells import BadRow, is_missing, is_number, quoted

_ISO = "ISO8601"
_FIELD = re.compile(r"\d+|[a-z]+", re.IGNORECASE)
_TIME = re.compile(r"(?<=\d)(,?\s+|T)\d\d?:\d\d?(:\d\d?)?(\.\d+)?(\s*[AP]M)?$", re.IGNORECASE)
# The orders in which people write the fields of a day, by what the day looks like.
_ORDERS = {
    r"\d+([/-])\d+(\1\d+)?": "dmY mdY dmy mdy ymd Ymd mY",
    r"\d+\.\d+\.\d+": "dmY dmy Ymd",
    r"[\d\s.,/-]*[A-Za-z]+[\d\s.,/-]+": "dbY dby bdY Ybd bY dBY dBy BdY BY",
}
# An interval goes by its start.
_END = re.compile(r"(?<=:\d\d) - \d.*:\d\d.*")
_OFFSET = r":\d\d(?:\.\d+)?\s?(Z|[+-]\d\d(?::?\d\d)?)"


def spellings(cell: object) -> list[str]:
    """The formats in which this cell is a date. pandas' own guess misses short years and PM."""
    text = _END.sub("", str(cell).strip())
    if is_missing(text) or is_number(text) or sum(map(str.isdigit, text)) < 3:
        return []
    if text[:4].isdigit() and _parse(pd.Series([text]), _ISO).count():
        return [_ISO]
    day, clock = text, ""
    if time := _TIME.search(text):
        day, (space, seconds, fraction, half) = text[: time.start()], time.groups()
        clock = f"{space}{'%I' if half else '%H'}:%M{':%S' * bool(seconds)}{'.%f' * bool(fraction)}"
        clock += _FIELD.sub("%p", half or "")
    template, fields = _FIELD.subn("%{}", day)
    orders = next((_ORDERS[look] for look in _ORDERS if re.fullmatch(look, day)), "").split()
    formats = [template.format(*order) + clock for order in orders if len(order) == fields]
    return [spelling for spelling in formats if _parse(pd.Series([text]), spelling).count()]


def holds_dates(cells: Iterable[object]) -> bool:
    """Whether at least half of the first few cells that are filled spell dates."""
    first = list(itertools.islice(itertools.filterfalse(is_missing, cells), 5))
    return bool(first) and 2 * sum(bool(spellings(cell)) for cell in first) >= len(first)


def to_dates(
    cells: pd.Series, date_format: str | None, place: Callable[[int], str], in_order: bool
) -> tuple[pd.Series, str]:
    """The dates of text that is indexed by line, and their format. `place` names a line's cell.

    Where several formats fit rows that must be `in_order`, it is the one that keeps them so.
    """
    cells = cells.str.replace(_END, "", regex=True) if _END.search(cells.iloc[0]) else cells
    formats = [date_format] if date_format else next(filter(None, map(spellings, cells)))
    readings = {spelling: _parse(cells, spelling) for spelling in formats}
    whole = {spelling: dates for spelling, dates in readings.items() if dates.notna().all()}
    if not whole:
        spelling = max(readings, key=lambda spelling: readings[spelling].count())
        line = int(readings[spelling].isna().idxmax())
        raise BadRow(
            line,
            f"{place(line)} holds {quoted(cells[line])}, which is not a date in the format "
            f"{spelling}; correct it, or give --date-format or another --index",
        )
    ordered = {key: dates for key, dates in whole.items() if dates.is_monotonic_increasing}
    # If none is in order, the caller reports that under the first reading.
    readings = (ordered or dict([*whole.items()][:1])) if in_order else whole
    (spelling, dates), *others = readings.items()
    for other, rival in others:
        for line in cells.index[dates != rival][:1]:
            raise ValueError(
                f"{place(line)} holds {quoted(cells[line])}, which could be {dates[line]:%d %B %Y} "
                f"or {rival[line]:%d %B %Y}; give --date-format '{spelling}' or '{other}'"
            )
    return dates, spelling


def as_written(dates: pd.Series, cells: pd.Series) -> pd.Series:
    """Dates in UTC, with the offsets that their cells have."""
    offsets = cells.str.extract(_OFFSET, expand=False).fillna("Z")
    zones = {x: pd.Timestamp(f"2000-01-01 00:00{x}").tz for x in offsets.unique()}
    parts = [part.dt.tz_convert(zones[offset]) for offset, part in dates.groupby(offsets)]
    return pd.concat(parts).sort_index()


def in_zone(dates: pd.Series, zone: str, place: Callable[[int], str], in_order: bool) -> pd.Series:
    """Where the clocks go back, the rows are in summer time until a time of that day repeats."""
    try:
        found = zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"--timezone {quoted(zone)} is no zone such as Europe/Paris") from None
    if dates.dt.tz is not None:
        return dates.dt.tz_convert(found)
    is_first = (dates <= dates.shift()).groupby(dates.dt.normalize()).cumsum().to_numpy() == 0
    local = dates.dt.tz_localize(found, is_first if in_order else "NaT", nonexistent="NaT")
    for line in dates.index[local.isna() & dates.notna()][:1]:
        raise ValueError(
            f"{place(line)} has {dates[line]}, which the clocks of {zone} skip or repeat; write "
            "the times with their offsets, or in UTC"
        )
    return local


def _parse(cells: pd.Series, spelling: str) -> pd.Series:
    # pandas reads "now" and "today" as dates in any format.
    cells = cells.mask(cells.isin(["now", "today"]))
    has_offset = cells.str.contains(_OFFSET.replace("(Z", "(?:Z"), na=False)
    if has_offset.any():
        cells = cells.where(has_offset == has_offset.iloc[0])
    try:
        return pd.to_datetime(cells, format=spelling, errors="coerce", utc=bool(has_offset.any()))
    except (ValueError, re.error) as error:
        raise ValueError(f"--date-format {quoted(spelling)} cannot be used: {error}") from None
