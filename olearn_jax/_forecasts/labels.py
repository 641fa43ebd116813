"""Row labels and columns of times, as keys that sort by time."""

import functools

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import shown
from olearn_jax._tables.cells import plain

_YEAR_SECOND = r"(Q\d|EW)\W*(\d{4})\W?(\d*)"  # As in Q3 2024 and EW202242.


def keys_of(index: pd.Index) -> tuple[str, np.ndarray]:
    """The kind of the labels, and the labels as an array that sorts by time."""
    if isinstance(index, pd.MultiIndex):
        levels = [keys_of(index.get_level_values(0))]
        levels += [_finer_keys(index.get_level_values(n)) for n in range(1, index.nlevels)]
        keys = functools.reduce(np.char.add, [_as_text(keys) for _, keys in levels])
        return " and ".join(kind for kind, _ in levels), keys
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif index.dtype.kind == "M" and isinstance(index.dtype, pd.ArrowDtype):
        return keys_of(pd.Index(index.tolist()))
    elif index.inferred_type in ("date", "datetime"):
        index = pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    elif index.inferred_type == "string" and index.str.match(r"\d{4}\D").all():
        try:
            has_offsets = index.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d)").all()
            index = pd.to_datetime(index, format="ISO8601", utc=bool(has_offsets))
        except ValueError:  # Such as 2024-W07. With one width, these sort as text.
            if len(widths := index.str.len().unique()) == 1:
                return f"text of {widths[0]} characters", index.to_numpy(str)
    elif index.inferred_type == "string" and index.str.fullmatch(_YEAR_SECOND).all():
        return keys_of(index.str.replace(_YEAR_SECOND, r"\2\1\3", regex=True))
    if isinstance(index, pd.DatetimeIndex):
        if index.tz is not None:
            return "dates with a time zone", index.tz_convert(None).to_numpy()
        return "dates", index.to_numpy()
    if index.dtype.kind in "iufm":
        return "durations" if index.dtype.kind == "m" else "numbers", np.asarray(index)
    raise ValueError(
        f"a run that is saved or continued needs dates or numbers as row labels, not "
        f"{shown(index[0])}; convert them, as with pd.to_datetime, or choose another index"
    )


def _finer_keys(index: pd.Index) -> tuple[str, np.ndarray]:
    """Those of a level such as the time of day or the quarter."""
    text = index.astype(str)
    if text.str.fullmatch(r"\d\d?:\d\d(:\d\d)?").all():
        return keys_of(pd.to_timedelta(text.where(text.str.count(":") == 2, text + ":00")))
    if text.str.fullmatch(r"[A-Za-z]?\d+").all():
        return keys_of(text.str.extract(r"(\d+)", expand=False).astype(int))
    return keys_of(index)


def rising_keys(index: pd.Index) -> tuple[str, np.ndarray]:
    kind, keys = keys_of(index)
    wrong = np.append(False, ~(keys[1:] > keys[:-1])) | (keys != keys)
    if wrong.any():
        row = int(wrong.argmax())
        after = f" after {shown(index[row - 1])}" if row else ""
        if kind == "dates" and row and keys[row - 1] - keys[row] < np.timedelta64(1, "h"):
            after += ". If the clocks went back there, give them a time zone, as --timezone does"
        raise ValueError(
            "a run that is saved or continued needs row labels that rise, to tell new rows from "
            f"old, and row {row + 1} has {shown(index[row])}{after}"
        )
    return kind, keys


def ticks_of(name: str, times: pd.Index) -> tuple[str, np.ndarray]:
    """The kind of some times, and integers in their order."""
    codes, distinct = times.factorize()
    if (codes < 0).any():
        raise ValueError(f"{name} has no value in its row {(codes < 0).argmax() + 1}")
    try:
        kind, keys = keys_of(distinct)
        if keys.dtype.kind == "U":
            kind, keys = keys_of(_periods(pd.Index(keys)))
    except ValueError:
        raise ValueError(
            f"{name} must hold dates or numbers, not {shown(times[0])}; convert it, as with "
            "pd.to_datetime"
        ) from None
    if keys.dtype.kind in "mM":
        return kind, keys.astype(f"{keys.dtype.kind}8[us]").view(np.int64)[codes]
    bits = (keys.astype(float) + 0.0).view(np.int64)  # Those of positive floats sort as they do.
    return kind, np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)[codes]


def issued_and_known(
    issued: pd.Index | None, time: pd.Index, *names: str
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """The times' kind and ticks, and the rows' `issued` and `known`. `names` are for messages."""
    kind, ticks = ticks_of(names[-1], time)
    if issued is None:
        return kind, ticks, ticks - 1, ticks
    other, cutoffs = ticks_of(names[0], issued)
    if other != kind:
        raise ValueError(f"{names[0]} holds {other}, but {names[1]} holds {kind}")
    # Rows that are issued together never learn from one another, even if they are of the past.
    return kind, ticks, cutoffs, np.maximum(ticks, cutoffs + 1)


def require_common_time(outcomes: np.ndarray, forecasts: np.ndarray) -> None:
    """Times of outcomes that lie among those of the forecasts, but meet none, are all lost."""
    places = np.sort(outcomes).searchsorted(forecasts)
    if ((places > 0) & (places < len(outcomes))).any() and not np.isin(outcomes, forecasts).any():
        raise ValueError("no time of outcomes is a time of the table; check their hours and zones")


def time_of(kind: str, ticks: np.int64) -> object:
    """The reverse of `ticks_of`, for a message."""
    if kind == "numbers":
        return f"{np.sign(ticks) * abs(ticks).view(np.float64):.15g}"
    return pd.Timedelta(ticks, "us") if kind == "durations" else pd.Timestamp(ticks, unit="us")


def _periods(text: pd.Index) -> pd.Index:
    """Quarters such as 2024Q3, epidemiological weeks such as 2024EW07, or ISO's 2024-W07."""
    if text.str.fullmatch(r"\d{4}-?[Qq][1-4]").all():
        return pd.PeriodIndex(text, freq="Q")
    if text.str.fullmatch(r"\d{4}-?EW(0[1-9]|[1-4]\d|5[0-3])").all():
        # Such a week goes by its last day, a Saturday, and the first one holds 4 January.
        first = pd.to_datetime(text.str[:4] + "-01-03") + pd.offsets.Week(weekday=5)
        return first + pd.to_timedelta(7 * (text.str[-2:].astype(int) - 1), "D")
    return pd.to_datetime(text + "-1", format="%G-W%V-%u")


def as_ids(column: pd.Series) -> np.ndarray:
    """As text. One file's id "01", or horizon 1.0, may have been read from another as 1."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    text = pd.Index([plain(shown(x, quotes=False)) for x in distinct], dtype=object)
    return text.str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True).to_numpy(object)[codes]


def _as_text(keys: np.ndarray) -> np.ndarray:
    """Of one width, and in the same order."""
    if keys.dtype.kind == "U":
        return keys
    _, ticks = ticks_of("the index", pd.Index(keys))
    return np.char.mod("%016x", ticks.view(np.uint64) ^ np.uint64(2**63))
