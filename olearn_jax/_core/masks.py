"""NumPy's masked arrays, whose masks `np.asarray` would drop."""

from typing import Any

import numpy as np


def unmasked(values: Any) -> Any:
    """With NaN, or NaT, in each masked cell, also in a list of rows. Anything else is as it was."""
    if type(values) in (list, tuple) and any(isinstance(x, np.ma.MaskedArray) for x in values):
        return [unmasked(row) for row in values]
    if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
        return values
    if (kind := values.dtype.kind) in "mM":
        return values.filled(values.dtype.type("NaT"))
    holds_nan = values.dtype if kind == "f" else float if kind in "biu" else object
    return np.ma.filled(values.astype(holds_nan), np.nan)
