"""Numbers such as -99.99, which instruments and old programs write in place of a gap."""

from collections.abc import Callable

import numpy as np

from olearn_jax._forecasts.rows import Rows, extremes, padded

_NINES = [round(10**whole - 10**-part, part) for whole in range(2, 11) for part in range(5)]
_LIMITS = 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 1e20, 1e30, 9.96921e36
_CODES = {sign * x for x in (*_NINES, *_LIMITS) for sign in (1, -1)} - {99} | {-9.99, -999.25}
# Each as float32 stores it too, unless that is a round number such as 1e8.
_MARKS = [*_CODES, *(float(np.float32(x)) for x in _CODES if not 1e5 < abs(x) < 1e19)]
_CURE = "replace it with NaN (--na {mark}); if it is real, give check_gap_marks=False (--na none)"


def refuse_gap_mark(values: np.ndarray, name_cell: Callable[..., str], cure: str = _CURE) -> None:
    """A mark is a code that lies a third of its own size beyond all the values that are not codes.

    Large values are often real, so a positive one must also be twice their range away.
    """
    is_code = np.isin(values, _MARKS)
    if not (is_code.any() and len(rest := values[np.isfinite(values) & ~is_code])):
        return
    codes, low, high = values[is_code], rest.min(), rest.max()
    least = np.maximum(abs(codes) / 3, 2 * (high - low) * (codes > 0))
    for cell in np.argwhere(is_code)[np.maximum(low - codes, codes - high) > least][:1]:
        mark = f"{min(_CODES, key=lambda code: abs(code - values[*cell])):.15g}"
        raise ValueError(
            f"{name_cell(*cell)} is {mark}, far from all other values. If that marks a gap, "
            + cure.format(mark=mark)
        )


def refuse_gap_marks(
    rows: Rows, earlier: Rows | None, experts: list[str], name_row: Callable[[int], str]
) -> None:
    """Each series has its own scale. What an earlier run has accepted stays."""
    ends, names = np.full((2, rows.series.max(initial=0) + 1), np.nan), [*experts, "outcome"]
    # All cells at once are faster than each row.
    cells = rows.advice if ends.shape[1] > 1 else [extremes(rows.advice)]
    for end, pick in zip(ends, (np.fmin, np.fmax), strict=True):
        pick.at(end, rows.series, pick(pick.reduce(cells, 1, initial=np.nan), rows.outcomes))
    for series in np.flatnonzero(np.isin(ends, _MARKS).any(0)):
        at = np.flatnonzero(rows.series == series)
        values = np.c_[np.where(rows.levels[at] > 0, rows.advice[at], np.nan), rows.outcomes[at]]
        if earlier is not None:
            advice = padded(earlier.advice, np.nan, len(rows.series), len(experts))
            seen = np.c_[advice, padded(earlier.outcomes, np.nan, len(rows.series))][at]
            values[(values == seen) & np.isin(values, _MARKS)] = np.nan
        refuse_gap_mark(values, lambda row, k, at=at: f"{names[k]!r} in {name_row(at[row])}")
