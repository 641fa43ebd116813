"""What `olearn sweep --losses` must know of its table and its learners before they play."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from olearn_jax._core.module import fill_grids
from olearn_jax._core.random import as_key
from olearn_jax._protocol import Learner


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
        gap = f"has no loss in round {row + 1}. If that expert is asleep"
        flags = "'Specialists(Hedge)' --grid eta=0.01:1000:51"
        if is_market:
            gap = f"is empty in row {row + 1}. For assets that come and go"
            flags = "'GradientTrick(Specialists(Hedge), LogWealth)'"
        raise ValueError(f"{path}: column {losses.columns[column]!r} {gap}, use --learner {flags}")
