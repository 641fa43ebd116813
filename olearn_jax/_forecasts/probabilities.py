"""Forecasts that are probabilities: of one event, or of each of several classes."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._forecasts.frames import Table, as_outcomes, shown
from olearn_jax.losses import Brier, Entropic, Log

LossFunction: TypeAlias = Callable[[Array, Array], Array]
_ROUNDING_OF_EACH = 0.00501  # Probabilities are often printed to two digits.


def is_on_probabilities(loss: object) -> bool:
    return isinstance(loss, Brier | Entropic | Log)


def for_loss(loss: object, advice: ArrayLike, outcome: ArrayLike) -> tuple[Array, Array]:
    """Some forecasts of an outcome, and that outcome, in the form that the loss takes."""
    advice, outcome = jnp.asarray(advice), jnp.asarray(outcome)
    if not is_on_probabilities(loss):
        return advice, outcome
    if advice.ndim == outcome.ndim + 1:  # An event is the second of two classes.
        return jnp.stack([1 - advice, advice], -1), jnp.stack([1 - outcome, outcome], -1)
    return advice, 1.0 * (outcome[..., None] == jnp.arange(advice.shape[-1]))


def as_classes(
    table: pd.DataFrame, chances: np.ndarray, outcomes: Table, experts: list[str]
) -> tuple[np.ndarray, pd.Series]:
    """From `chances` by class, the distributions (rows, 1, experts, classes) and class numbers."""
    classes, index, totals = table.columns.unique(0), table.index, chances.sum(1)
    pairs = pd.MultiIndex.from_product([classes, table.columns.unique(1)])
    for one, expert in pairs[~pairs.isin(table.columns)][:1]:
        raise ValueError(f"expert {shown(expert)} has no column for {shown(one)}")
    is_wrong = ~(abs(totals - 1) <= _ROUNDING_OF_EACH * len(classes)) & ~np.isnan(chances).all(1)
    for row, expert in np.argwhere(is_wrong)[:1]:
        raise ValueError(
            f"the probabilities of {shown(experts[expert])} in row {shown(index[row])} sum to "
            f"{totals[row, expert]:.4g}. Under this loss the tables of a batch are classes, so "
            "divide them by their sum; for separate events, use combine_long"
        )
    return (chances / totals[:, None]).swapaxes(1, 2)[:, None], _numbered(outcomes, index, classes)


def _numbered(outcomes: Table, index: pd.Index, classes: pd.Index) -> pd.Series:
    if isinstance(outcomes, Mapping) or np.ndim(outcomes) == 2:
        frame = as_outcomes(outcomes, index, classes)
        values, is_known = frame.to_numpy(), frame.notna().any(axis=1).to_numpy()
        numbers = pd.Series(np.where(is_known, values.argmax(1), np.nan), frame.index)
        is_wrong = is_known & (values != np.eye(len(classes))[values.argmax(1)]).any(1)
        what = "must have one 1 among 0s"
    else:
        given = outcomes if isinstance(outcomes, pd.Series) else pd.Series(outcomes, index)
        numbers = given.astype(object).map({x: n for n, x in enumerate(classes)}).astype(float)
        is_wrong = (numbers.isna() & given.notna()).to_numpy()
        what = f"must be one of the classes {', '.join(map(shown, classes))}"
    if is_wrong.any():
        raise ValueError(f"the outcome in row {shown(numbers.index[is_wrong.argmax()])} {what}")
    return numbers
