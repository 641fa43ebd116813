"""`ol.read_table`: a file of losses or prices."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from olearn_jax._forecasts.gap_marks import refuse_gap_mark
from olearn_jax._forecasts.order import require_order, time_levels
from olearn_jax._tables import reading
from olearn_jax._tables.cells import checks_gap_marks
from olearn_jax._tables.sample import DATE_NAME

_PERIOD = re.compile(r"\d{4}\W*[a-z]\d\d?|[a-z]\d\d?\W*\d{4}|[a-z]{3}\W\d\d", re.IGNORECASE)
_GAP_CURE = "give --na {mark}; if it is real, give --na none"
_ORDER_CURE = "if the labels are not times, leave them out with --exclude"
_REPEATABLE = "na", "skip", "columns", "exclude"


def read_table(path: str | os.PathLike, **flags: Any) -> pd.DataFrame:
    """Read a file of losses or prices as `olearn sweep --losses` does.

    It finds the header, the separator, the decimal mark and the dates, which must be in order.
    Where a file is ambiguous, the error names the flag that settles it.

    Args:
        path: A CSV, TSV, Parquet, Excel or NumPy file.
        **flags: The command's flags for tables, as in `date_format="%d/%m/%Y"` for `--date-format`.
            One that can be repeated may be a list.

    Returns:
        The numbers in float64, with NaN for a gap. `attrs["notes"]` says what was taken for what.
    """
    flags |= {name: [flags[name]] for name in _REPEATABLE if np.isscalar(flags.get(name))}
    if "na" in flags:
        flags["na"] = [str(x) for x in flags["na"]]
    losses, _, notes, *_ = reading.read_table(path, **flags)
    index, first = losses.index, losses.index.get_level_values(0)
    falls = first.dtype.kind in "if" and first.is_monotonic_decreasing
    # Labels that are only ids may be in any order.
    if falls or _PERIOD.fullmatch(str(first[0])) or DATE_NAME.fullmatch(str(first.name)):
        require_order(time_levels(index), index, _ORDER_CURE)
    if checks_gap_marks(flags.get("na")):
        cells, names = losses.to_numpy(), list(losses)
        refuse_gap_mark(cells, lambda t, k: f"{names[k]!r} in round {t + 1}", _GAP_CURE)
    losses.attrs["notes"] = notes
    return losses
