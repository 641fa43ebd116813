"""The library's smooth losses of a linear action, with their two derivatives in it, in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olearn_jax.losses import Logistic, LogWealth, Square


class LinearModel(NamedTuple):
    """In round t a point u pays the first of terms(rows[t].u, targets[t])."""

    terms: Callable[[np.ndarray, np.ndarray], tuple]
    rows: np.ndarray
    targets: np.ndarray


def linear_model(loss: object, outcomes: np.ndarray, rows: np.ndarray | None) -> LinearModel | None:
    """None for any other game, and for data on which the loss's own conventions would matter."""
    if rows is None:
        is_market = type(loss) is LogWealth and outcomes.ndim == 2 and (outcomes >= 0).all()
        is_market = is_market and outcomes.max() < np.inf
        return LinearModel(log_wealth, outcomes, outcomes[:, 0]) if is_market else None
    if rows.ndim != 2 or outcomes.shape != rows.shape[:1] or not np.isfinite(rows).all():
        return None
    if type(loss) is Logistic and ((abs(outcomes) == 1) | (outcomes == 0)).all():
        return LinearModel(_logistic, rows, np.where(outcomes == 1, -1.0, 1.0))
    is_square = type(loss) is Square and np.isfinite(outcomes).all()
    return LinearModel(square, rows, outcomes) if is_square else None


def square(actions: np.ndarray, outcomes: np.ndarray) -> tuple:
    errors = actions - outcomes
    return errors**2, 2 * errors, np.broadcast_to(2.0, errors.shape)


def _logistic(actions: np.ndarray, wrong_labels: np.ndarray) -> tuple:
    errors, odds = wrong_labels * actions, np.exp(-abs(actions))
    likelier = 1 / (1 + odds)
    slopes = wrong_labels * likelier * np.maximum(odds, errors > 0)
    return np.maximum(errors, 0) + np.log1p(odds), slopes, odds * likelier**2


def log_wealth(growth: np.ndarray, _: np.ndarray) -> tuple:
    return -np.log(growth), -1 / growth, 1 / growth**2
