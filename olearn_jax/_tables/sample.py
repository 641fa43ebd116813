"""What the first rows of a table tell about its columns: which of them label the rows."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import is_meant_as_number, is_missing
from olearn_jax._tables.dates import holds_dates

_CALENDAR = "ds", "year", "quarter", "month", "week", "day", "period", "time", "hour", "minute"
DATE_NAME = re.compile(r"(.*[_ .])?(date|datetime|timestamp|datum|fecha)", re.I)
_TIME_NAME = re.compile(f"{DATE_NAME.pattern}|{'|'.join(_CALENDAR)}", re.I)
_COUNTER_NAME = re.compile(r"t|n|i|(?:.*[_ ])?id|index|row|round|step|#|(unnamed: [\d.]+|)", re.I)
_WHOLE = re.compile(r"(\d+|[1-9]\d{0,2}(?:[ ,.]\d{3})+)(?:[.,]0)?")
# Fewer rows may go in even steps by chance, and do in many a made-up forecast.
ROWS_OF_PROOF = 8
# The kinds of labels, from the worst index to the best.
_NO_LABEL, _COMES_FIRST, _NAMED, _NAMED_DATE, _DATES = range(5)


class Sample(NamedTuple):
    names: list[str]
    cells: pd.DataFrame  # With "" for an empty cell, and the columns by position.

    def labels_among(self, columns: list[int]) -> list[int]:
        """Those that hold no forecasts or losses, with the best index first."""
        ranks = {column: self._rank(column) for column in columns}
        return sorted(filter(ranks.get, columns), key=lambda column: -ranks[column])

    def index_among(self, labels: list[int]) -> list[int]:
        """The best of them or, where that repeats, with those such as an hour or a quarter."""
        order = {c: _CALENDAR.index(x) for c in labels if (x := self.names[c].lower()) in _CALENDAR}
        parts = sorted((c for c in order if not holds_dates(self.cells[c])), key=order.__getitem__)
        columns = parts if {*labels[:1]} & {*parts} else labels[:1] + parts
        enough = next((n for n in range(1, len(columns) + 1) if not self.repeats(columns[:n])), 0)
        return columns[:enough] if enough > 1 else labels[:1]

    def finer_than(self, index: list[int], columns: list[int]) -> list[int]:
        """A column of any name that counts the rows within each label, as an hour does."""
        goes_on = (self.cells[index] == self.cells[index].shift()).all(axis=1).to_numpy()[1:]
        for column in columns if index and goes_on.any() else ():
            counts = _counts(self.cells[column].astype(str).str.replace(":", "").tolist())
            if len(counts) < len(self.cells) or not _are_even(np.diff(counts)[goes_on]):
                continue
            share = len(set(counts)) / len(counts)  # A clock comes back to its values.
            may_be_clock = share < 1 or goes_on.all() or counts.min() <= 1
            if share <= 0.5 or (may_be_clock and self._is_far(column, spreads=0)):
                return [column]
        return []

    def repeats(self, columns: list[int]) -> bool:
        return bool(columns) and bool(self.cells.duplicated(columns).any())

    def _rank(self, column: int) -> int:
        name, cells = self.names[column], [x for x in self.cells[column] if not is_missing(x)]
        if not cells or holds_dates(cells):
            return _DATES if cells else _NO_LABEL
        time, counter = _TIME_NAME.fullmatch(name), _COUNTER_NAME.fullmatch(name)
        is_text, counts = not any(map(is_meant_as_number, cells)), _counts(cells)
        # A longer name, such as year_to_date, may be a model's.
        leads = column == 0 and ((time and not time[1]) or (counter and counter[1] is not None))
        rank = _NAMED_DATE if time and time[2] else _NAMED
        if leads or (time and (is_text or time[2] == name)):
            return rank
        if is_text or not len(counts):
            return _COMES_FIRST * (is_text and column == 0)
        # A model may be called "week" or "n", so the values must bear the name out.
        steps = np.diff(counts)
        runs = all(steps > 0) or (all(steps < 0) and len(steps) > 1)
        is_even = _are_even(steps[steps != 0])
        ticks, spreads = is_even and len(counts) >= ROWS_OF_PROOF, 0 if is_even or runs else 2
        if time or (counter and (runs or len(set(counts)) == len(counts) >= ROWS_OF_PROOF)):
            return rank * (column == 0 or ticks or len(counts) < 3 or self._is_far(column, spreads))
        numbers_rows = runs and (ticks or (len(counts) > 2 and min(counts) > 1800))  # Or years.
        return _COMES_FIRST * bool(column == 0 and numbers_rows and self._is_far(column, spreads=2))

    def _is_far(self, column: int, spreads: int) -> bool:
        """Whether it is off the other columns by 40% of their level, and by so many `spreads`."""
        others = [n for n, x in enumerate(self.names) if n != column and not may_name_label(x)][:20]
        text = self.cells[[column, *others]].map(lambda cell: str(cell).replace(",", "."))
        numbers = text.apply(pd.to_numeric, errors="coerce").astype(float)
        own, theirs = numbers[column], numbers[others].T
        middle, spread = theirs.median(), (theirs.max() - theirs.min()).mean()
        return not abs(own - middle).mean() <= max(0.4 * abs(middle).mean(), spreads * spread)


def may_name_label(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name))


def _counts(cells: list[object]) -> np.ndarray:
    """The cells as whole numbers, or none unless all are."""
    found = [_WHOLE.fullmatch(str(cell)) for cell in cells]
    return np.array([float(re.sub(r"\D", "", x[1])) for x in found if x] if all(found) else [])


def _are_even(steps: np.ndarray) -> bool:
    """Whether most are one and the same move. The rest are gaps, or where a clock starts again."""
    return not len(steps) or bool(((steps == np.median(steps)) & (steps != 0)).mean() >= 0.7)
