"""The losses and errors of the combination, of the experts and of two baselines, by series."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._core.tracing import compiled, one_call
from olearn_jax._forecasts.probabilities import LossFunction, for_loss
from olearn_jax._forecasts.rows import Rows, padded

_CELLS_AT_ONCE, _CELLS_IN_A_PIECE = 2**14, 2**16


class Totals(NamedTuple):
    """Sums over the rows that have a forecast and an outcome, for B series and K experts.

    A last axis of 3 has the loss, the square of the error, and its size.
    """

    rows: np.ndarray  # (B,)
    baselines: np.ndarray  # (B, 3, 3), of the combination, the mean and the median.
    experts: np.ndarray  # (B, K, 3). Here and below, a row counts by the expert's awake level.
    regrets: np.ndarray  # (B, K)
    rounds: np.ndarray  # (B, K)
    whole: np.ndarray  # (B, K, 3). As `experts`, but a row counts once if the expert is awake.
    rows_awake: np.ndarray  # (B, K)

    @classmethod
    def of(cls, saved: Mapping[str, np.ndarray], series: int, experts: int) -> "Totals":
        """With zeros for new series and experts."""
        each = (series, experts)
        shapes = (series,), (series, 3, 3), (*each, 3), each, each, (*each, 3), each
        blanks = dict(zip(cls._fields, map(np.zeros, shapes), strict=True))
        filled = {name: padded(x, 0, *blanks[name].shape) for name, x in saved.items()}
        return cls(**blanks | filled)

    def add(self, loss: LossFunction, rows: Rows, predictions: np.ndarray, at: np.ndarray) -> None:
        experts, at = rows.levels.shape[1], at[np.argsort(rows.series[at], kind="stable")]
        for piece in np.array_split(at, len(at) * experts // _CELLS_IN_A_PIECE + 1):
            accounts = Accounts(loss, rows, predictions, piece)
            own, whole, awake = accounts.of_baselines(), accounts.of_experts(), accounts.awake
            paid, theirs = own[:, :1, 0], whole[..., 0]
            # As in the engine, inf - inf is no regret.
            differs = (awake > 0) & (paid != theirs)
            lead = np.subtract(paid, theirs, np.zeros_like(theirs), where=differs)
            parts = np.ones(len(own)), own, awake[..., None] * whole, awake * lead, awake, whole
            numbers, firsts = np.unique(rows.series[accounts.rows], return_index=True)
            with np.errstate(invalid="ignore"):
                for total, part in zip(self, (*parts, 1.0 * (awake > 0)), strict=True):
                    total[numbers] += np.add.reduceat(part, firsts)


class Accounts:
    """Of some rows, those that have a forecast and an outcome. A sleeper's advice is 0."""

    def __init__(self, loss: LossFunction, rows: Rows, predictions: np.ndarray, at: np.ndarray):
        first = predictions[at] if predictions.ndim == 1 else predictions[at, 0]
        self.rows = at = at[~np.isnan(first + rows.outcomes[at])]
        self.loss, self.outcomes, self.predictions = loss, rows.outcomes[at], predictions[at]
        self.advice, self.awake = np.ascontiguousarray(rows.advice[at]), rows.awake(at)
        self.advice[self.awake == 0] = 0

    def scores(self, forecasts: np.ndarray) -> np.ndarray:
        """For several forecasts in each row: their losses, squared errors and absolute errors."""
        losses = losses_of(self.loss, forecasts, self.outcomes)
        errors = forecasts - self.outcomes[:, None] if forecasts.ndim == 2 else np.zeros(())
        return np.stack(np.broadcast_arrays(losses, errors**2, abs(errors)), -1)

    def of_experts(self) -> np.ndarray:
        return np.where(self.awake[..., None] > 0, self.scores(self.advice), 0)

    def of_baselines(self) -> np.ndarray:
        """The mean weighs the awake experts by their levels, and the median takes them alike."""
        shares = self.awake / self.awake.sum(1, keepdims=True)
        mean = np.einsum("tk,tk...->t...", shares, self.advice)
        ordered, count = self.advice.copy(), (self.awake > 0).sum(1)
        ordered[self.awake == 0] = np.inf
        ordered.sort(1)
        rows = np.arange(len(count))
        median = (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2
        if median.ndim == 2:
            total = median.sum(1, keepdims=True)
            median = np.divide(median, total, mean.copy(), where=total > 0)
        return self.scores(np.stack([self.predictions, mean, median], 1))


def losses_of(loss: LossFunction, forecasts: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The loss of each forecast in each row, in pieces of one size so that it compiles once."""
    flat = forecasts.reshape(-1, *forecasts.shape[2:])
    losses = np.empty(len(flat))
    with jax.enable_x64(True), one_call():
        for first in range(0, len(flat), _CELLS_AT_ONCE):
            cells = np.minimum(first + np.arange(_CELLS_AT_ONCE), len(flat) - 1)
            losses[cells] = _losses(loss, flat[cells], outcomes[cells // forecasts.shape[1]])
    return losses.reshape(forecasts.shape[:2])


@compiled
def _losses(loss: LossFunction, forecasts: jax.Array, outcomes: jax.Array) -> jax.Array:
    advice, outcomes = for_loss(loss, forecasts[:, None], outcomes)
    return jax.vmap(loss)(advice[:, 0], outcomes)
