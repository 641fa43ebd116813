"""The table of `olearn sweep --losses`, and what must be known of its learners before they play."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from olearn_jax._cli.table_checks import require_losses
from olearn_jax._core.module import fill_grids
from olearn_jax._core.random import as_key
from olearn_jax._protocol import Learner
from olearn_jax._tables import reading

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
    read = reading.read_table(path, **flags)
    require_losses(read.experts, flags.get("na"))
    read.experts.attrs["notes"] = read.notes
    return read.experts


def is_random(learner: Learner, size: int) -> bool:
    """Whether it draws its action, or has no such state without a key."""
    first = fill_grids(learner, lambda _, grid: grid.values[0])
    start = partial(jax.eval_shape, partial(first.init, size))
    key = jax.eval_shape(as_key, np.zeros(2, np.uint32))
    try:
        return first.game.samples or start(None) != start(key)
    except (TypeError, ValueError, AttributeError):
        return True


def refuse_gaps(path: Path, losses: pd.DataFrame, is_market: bool) -> None:
    for row, column in np.argwhere(losses.isna().to_numpy())[:1]:
        if is_market:
            raise ValueError(
                f"{path}: column {losses.columns[column]!r} is empty in row {row + 1}. For assets "
                "that come and go, use --learner 'GradientTrick(Specialists(Hedge), LogWealth)'"
            )
        raise ValueError(
            f"{path}: column {losses.columns[column]!r} has no loss in round {row + 1}. If that "
            "expert is asleep, use --learner 'Specialists(Hedge)' --grid eta=0.01:1000:51"
        )
