"""Whether the row labels of a wide table are times, and whether those are in order."""

import contextlib
import itertools
import re

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.labels import keys_of

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LONGEST_STEP = 5
_TWELVE_HOURS = r"(\d+)((?::\d\d)*) ?([ap])m\b"
_DATE = re.compile(r"\d{4}-\d\d\b|\d+[-/. ]\w+[-/., ]+\d\d")
# By its values alone, an hour cannot be told from the number of a shop.
_FINER_NAME = re.compile(
    r"quarter|month|week|day|period|time|hour|h?ora\b|heure|stunde|uur|minute|^(q|h|hr|he)$", re.I
)
_FINER_VALUE = re.compile(rf"\d:\d\d|^[qhw]\d\d?$|^({_MONTHS})", re.I)


def time_levels(index: pd.Index) -> list[pd.Index]:
    """The levels that tell a row's time: its date, or else its first number, and finer ones."""
    levels = [index.get_level_values(n) for n in range(index.nlevels)]
    if len(levels) == 1:
        return levels
    dated = [n for n, level in enumerate(levels) if _DATE.match(str(level[0]))]
    if len(dated) > 1:
        raise ValueError(
            "the rows have two dates each; if one is the time of issue, take it out of the index "
            "and give it as issued= (--issued), or use combine_long"
        )
    first, *_ = dated or [n for n, level in enumerate(levels) if _readings(level)[0]] or [0]
    return [levels[first], *filter(_is_finer, levels[first + 1 :])]


def require_order(levels: list[pd.Index], index: pd.Index) -> None:
    """Text such as 01/02/2020 has several readings, of which one must be in order."""
    if index.dtype.kind in "iufmM" and index.is_monotonic_increasing:
        return
    rows = np.arange(len(index))
    for reading in itertools.product(*map(_readings, levels)):
        keys = [x for x in itertools.chain(*reading) if (x != x[0]).any()]
        order = np.lexsort([rows, *reversed(keys), *_turns(keys)])
        if (order == rows).all():
            return
    row = (order != rows).argmax()
    raise ValueError(
        f"row {shown(index[order[row]])} comes after {shown(index[row])}, and would learn from it. "
        "Sort the rows, oldest first; for several series, use combine_long or --series. If the "
        "labels are not times, leave them out with reset_index(drop=True) or --exclude"
    )


def _turns(keys: list[np.ndarray]) -> list[np.ndarray]:
    """How often the coarsest key has come round, as from the year 99 to 00 or from week 52 to 1.

    Labels that also began at 0 or 1 may be several series, and a leap may be to an earlier turn.
    """
    if not keys or (key := keys[0]).dtype.kind not in "if":
        return []
    if key[0] <= 1 or (np.diff(key) > _LONGEST_STEP).any():
        return []
    has_no_year = len(keys) == 1 or (len(keys) == 2 and (np.diff(key) == 0).any())
    is_last = np.isin(key[:-1], (12, 23, 24, 52, 53, 99, 365, 366) if has_no_year else 99)
    return [np.append(0, (is_last & np.isin(key[1:], (0, 1))).cumsum())]


def _is_finer(level: pd.Index) -> bool:
    return bool(_FINER_NAME.search(str(level.name)) or _FINER_VALUE.search(str(level[0])))


def _readings(labels: pd.Index) -> list[list[np.ndarray]]:
    """Each is a list of keys, coarse to fine. A label that is missing or unlike the rest ties."""
    with contextlib.suppress(ValueError):
        kind, keys = keys_of(labels)
        if not kind.startswith("text"):
            return [[pd.Series(keys).ffill().bfill().to_numpy()]]
    text = pd.Series(labels.map(str), dtype=object).str.lower()
    text = text.str.replace(_MONTHS, lambda x: f" {_MONTHS.index(x[0]) // 4 + 1} ", regex=True)
    text = text.str.replace(_TWELVE_HOURS, _as_24_hours, regex=True)
    counts = (numbers := text.str.findall(r"\d+")).str.len()
    is_usual = counts == counts.mode()[0]
    fields = pd.DataFrame(numbers[is_usual].tolist(), counts.index[is_usual]).astype(float)
    fields = fields.reindex(counts.index).ffill().bfill().to_numpy().T
    year = fields[(fields >= 1000).all(1)][:1]
    return [[*year, *date, *fields[3:]] for date in itertools.permutations(fields[:3])]


def _as_24_hours(time: re.Match) -> str:
    return f"{int(time[1]) % 12 + 12 * (time[3] == 'p')}{time[2]}"
