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
_OF_TIME = re.compile(rf"year|date|^(t|ds|round|step)$|\d/\d|(?<![a-z])({_MONTHS})", re.I)
# As in 2024Q1 and 20240131, or in seconds since 1970.
_WITH_YEAR = re.compile(r"(?<!\d)((1[89]|20)\d\d([0-5]\d(\d\d){0,4})?|1\d{9}(\d{3})*)(?!\d)")
_CURE = (
    "for several series, use combine_long or --series. If the labels are not times, leave them out "
    "with reset_index(drop=True) or --exclude"
)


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
    is_finer = [_FINER_NAME.search(str(x.name)) or _FINER_VALUE.search(str(x[0])) for x in levels]
    return [x for n, x in enumerate(levels) if n == first or (n > first and is_finer[n])]


def require_order(levels: list[pd.Index], index: pd.Index, cure: str = _CURE) -> None:
    """Text such as 01/02/2020 has several readings, of which one must be in order."""
    if index.dtype.kind in "iufmM" and index.is_monotonic_increasing:
        return
    rows, labels = np.arange(len(index)), [str(x) for x in levels[0][:100]]
    has_year = sum(bool(_DATE.match(x) or _WITH_YEAR.search(x)) for x in labels) > 0.9 * len(labels)
    for reading in itertools.product(*map(_readings, levels)):
        keys = [x for x in itertools.chain(*reading) if (x != x[0]).any()]
        order = np.lexsort([rows, *reversed(keys), *_turns(keys, has_year, ":" in labels[0])])
        if (order == rows).all():
            return
    words = str(levels[0].name), labels[0]
    is_time = any(x.search(word) for x in (_OF_TIME, _FINER_NAME, _FINER_VALUE) for word in words)
    if not (has_year or is_time or keys[0].dtype.kind in "mM"):
        steps = np.diff(keys[0].astype(float))
        if (steps < 0).sum() <= 3 * (steps > 0).sum():
            return  # They are ids. Those that nearly all fall have the newest row first.
    row = (order != rows).argmax()
    raise ValueError(
        f"row {shown(index[order[row]])} comes after {shown(index[row])}, and would learn from it. "
        f"Sort the rows, oldest first; {cure}"
    )


def _turns(keys: list[np.ndarray], has_year: bool, is_clock: bool) -> list[np.ndarray]:
    """How often the coarsest key has come round, as from the year 99 to 00 or from week 52 to 1."""
    if not keys or (key := keys[0]).dtype.kind not in "if":
        return []
    steps, low, high = np.diff(key), key.min(), key.max()
    is_day = len(keys) == 2 and low <= 1 and (steps == 0).any()  # Such as 31-Dec, and not Dec-19.
    rises = np.sort(np.r_[steps[steps > 0], 1.0])
    # A leap may be to an earlier turn, and labels that never rise run backwards.
    if rises[-1] > _LONGEST_STEP * rises[(len(rises) - 1) // 2] or not (len(rises) > 1 or is_day):
        return []
    comes_round = high == 99 or (not has_year and (len(keys) == 1 or is_day or is_clock))
    return [np.append(0, (comes_round & (steps <= 0.8 * (low - high))).cumsum())]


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
