"""The library's losses of a linear action, with their two derivatives in it, in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olearn_jax.losses import Absolute, Hinge, Logistic, LogWealth, Percentage, Pinball, Square

TWO_PIECES = Absolute, Hinge, Percentage, Pinball


class LinearModel(NamedTuple):
    """In round t a point u pays the first of terms(rows[t].u, targets[t])."""

    terms: Callable[[np.ndarray, np.ndarray], tuple]
    rows: np.ndarray
    targets: np.ndarray


class TwoPieces:
    """The terms of max(r, 0) - share r, where r = width action - kink."""

    def __init__(self, loss: object) -> None:
        self.kind = type(loss)
        self.share = float(getattr(loss, "tau", 0 if self.kind is Hinge else 0.5))

    def lines(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The widths and the kinks."""
        ones = np.ones_like(outcomes)
        if self.kind is Hinge:
            return np.where(outcomes == 1, -ones, ones), -ones
        widths = ones if self.kind is Pinball else 2 * ones
        widths = widths / abs(outcomes) if self.kind is Percentage else widths
        return widths, widths * outcomes

    def __call__(self, actions: np.ndarray, outcomes: np.ndarray) -> tuple:
        widths, kinks = self.lines(outcomes)
        residuals = widths * actions - kinks
        slopes = (residuals > 0) - self.share
        return slopes * residuals, slopes * widths, 0 * slopes


def linear_model(loss: object, outcomes: np.ndarray, rows: np.ndarray | None) -> LinearModel | None:
    """None for any other game, and for data on which the loss's own conventions would matter."""
    if rows is None and type(loss) in TWO_PIECES:  # The point is then the action.
        rows = np.ones((len(outcomes), 1))
    if rows is None:
        is_market = type(loss) is LogWealth and outcomes.ndim == 2 and (outcomes >= 0).all()
        is_market = is_market and outcomes.max() < np.inf
        return LinearModel(log_wealth, outcomes, outcomes[:, 0]) if is_market else None
    if rows.ndim != 2 or outcomes.shape != rows.shape[:1] or not np.isfinite(rows).all():
        return None
    if type(loss) in (Logistic, Hinge) and not ((abs(outcomes) == 1) | (outcomes == 0)).all():
        return None
    if not np.isfinite(outcomes).all() or (type(loss) is Percentage and not outcomes.all()):
        return None
    if type(loss) is Logistic:
        return LinearModel(_logistic, rows, np.where(outcomes == 1, -1.0, 1.0))
    if type(loss) in TWO_PIECES:
        return LinearModel(TwoPieces(loss), rows, outcomes)
    return LinearModel(square, rows, outcomes) if type(loss) is Square else None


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
