"""A batch of tables that hold the probabilities of classes, as one series of distributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import Forecasts, as_outcomes, shown

# Probabilities are often printed to two digits.
_ROUNDING_OF_EACH = 0.00501


def as_classes(table: Forecasts, outcomes: Any) -> tuple[Forecasts, np.ndarray, pd.Series]:
    """The first class's table, the probabilities (rows, experts, classes), and class numbers."""
    classes, index = table.values.columns.unique(0), table.values.index
    experts = table.values.columns.unique(1)
    places = table.places(table.series_names(), table.expert_names())
    if (places < 0).any():
        one, expert = np.argwhere(places < 0)[0]
        raise ValueError(f"expert {shown(experts[expert])} has no column for {shown(classes[one])}")
    chances = table.values.to_numpy()[:, places.T]
    totals = chances.sum(2)
    is_wrong = ~(abs(totals - 1) <= _ROUNDING_OF_EACH * len(classes)) & ~np.isnan(chances).all(2)
    for row, expert in np.argwhere(is_wrong)[:1]:
        raise ValueError(
            f"the probabilities of {shown(experts[expert])} in row {shown(index[row])} sum to "
            f"{totals[row, expert]:.4g}. Under this loss the tables of a batch are classes, so "
            "divide them by their sum; for separate events, use combine_long"
        )
    values = pd.DataFrame(chances[:, :, 0], index, experts)
    awake = (
        None if table.awake is None else table.awake.iloc[:, places[0]].set_axis(experts, axis=1)
    )
    return Forecasts(values, awake), chances / totals[:, :, None], _numbered(outcomes, table)


def _numbered(outcomes: Any, table: Forecasts) -> pd.Series:
    classes = table.values.columns.unique(0)
    if isinstance(outcomes, Mapping) or np.ndim(outcomes) == 2:
        frame = as_outcomes(outcomes, table)
        values, is_known = frame.to_numpy(), frame.notna().any(axis=1).to_numpy()
        numbers = pd.Series(np.where(is_known, values.argmax(1), np.nan), frame.index)
        is_wrong = is_known & (values != np.eye(len(classes))[values.argmax(1)]).any(1)
        what = "must have one 1 among 0s"
    else:
        if not isinstance(outcomes, pd.Series):
            outcomes = pd.Series(outcomes, table.values.index)
        numbers = outcomes.astype(object).map({x: n for n, x in enumerate(classes)}).astype(float)
        is_wrong = (numbers.isna() & outcomes.notna()).to_numpy()
        what = f"must be one of the classes {', '.join(map(shown, classes))}"
    if is_wrong.any():
        raise ValueError(f"the outcome in row {shown(numbers.index[is_wrong.argmax()])} {what}")
    return numbers
