"""Numbers such as -99.99, which instruments and old programs write in place of a gap."""

from collections.abc import Sequence

import numpy as np

_NINES = [round(10**whole - 10**-part, part) for whole in range(2, 11) for part in range(5)]
_LIMITS = 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 1e20, 1e30, 9.96921e36, 3.4028235e38
_CODES = {sign * x for x in (*_NINES, *_LIMITS) for sign in (1, -1)} - {99} | {-9.99, -999.25}
# Each by its value in float32 too, unless that is a round number such as 1e8.
_AS_STORED = {float(np.float32(x)): x for x in _CODES if not 1e5 < abs(x) < 1e19}
_AS_STORED |= {x: x for x in _CODES}
CODES = np.array([*_AS_STORED], float)


def find_gap_mark(values: np.ndarray) -> tuple[float, np.ndarray] | None:
    """A code that lies far outside the other values, and a mask of the cells that hold it.

    It must be a third of its own size away from them. Large values are often real, so a positive
    one must also be twice their range away.
    """
    is_finite = np.isfinite(values)
    ends = values.min(initial=np.inf, where=is_finite), values.max(initial=-np.inf, where=is_finite)
    if not np.isin(ends, CODES).any() or not len(
        rest := values[is_finite & ~np.isin(values, CODES)]
    ):
        return None
    low, high = rest.min(), rest.max()
    for end, distance in (ends[0], low - ends[0]), (ends[1], ends[1] - high):
        if end in _AS_STORED and distance > max(abs(end) / 3, 2 * (high - low) * (end > 0)):
            return _AS_STORED[end], values == end
    return None


def without_marks(values: np.ndarray, marks: Sequence[float]) -> np.ndarray:
    """With NaN for these marks, also where they were stored in float32."""
    if not len(marks):
        return values
    return np.where(np.isin(values, [*marks, *np.array(marks, np.float32)]), np.nan, values)
