"""The rows that a run still has, over time, for a figure. Several series are averaged."""

import numpy as np
import pandas as pd

from olearn_jax._forecasts.scores import Accounts
from olearn_jax._forecasts.summary import Record


class History:
    """Each array has a row for each point in time.

    For classes, `predictions` has the probability of the one that came about. `losses` has the
    totals so far of the combination, the mean and any best expert, or NaN without a score.
    """

    def __init__(self, record: Record) -> None:
        run, rows, best = record.run, record.rows, record.best_expert()
        firsts = points = np.arange(len(rows))
        if len(record.numbers) > 1 or run.described["layout"] == "long":
            _, firsts, points = np.unique(run.rows.time[rows], True, True)

        def mean_of(values: np.ndarray) -> np.ndarray:
            is_plain = firsts is points
            return values if is_plain else pd.DataFrame(values).groupby(points).mean().to_numpy()

        outcomes, predictions = run.rows.outcomes[rows], run.predictions[rows]
        if predictions.ndim == 2:
            chances = predictions[np.arange(len(rows)), np.nan_to_num(outcomes).astype(int)]
            outcomes, predictions = np.nan * outcomes, chances + 0 * outcomes

        totals = [*record.totals.baselines[:2, 0]]
        totals += [] if best is None else [record.totals.whole[best, 0]]
        losses, is_scored = np.zeros((len(firsts), len(totals))), np.zeros(len(firsts), bool)
        for loss, own in run.by_loss(rows):
            accounts = Accounts(loss, run.rows, run.predictions, own)
            found = accounts.of_baselines()[:, :2, 0]
            if best is not None:
                found = np.hstack([found, accounts.scores(accounts.advice[:, [best]])[..., 0]])
            at = points[np.searchsorted(rows, accounts.rows)]
            np.add.at(losses, at, found)
            is_scored[at] = True
        with np.errstate(invalid="ignore"):
            before = np.nan_to_num(totals - losses.sum(0))
        self.losses = np.where(is_scored[:, None], before + losses.cumsum(0), np.nan)
        self.outcomes, self.predictions = mean_of(np.column_stack([outcomes, predictions])).T
        weights = mean_of(run.weights[rows[:, None], record.places])
        self.weights = pd.DataFrame(weights, columns=record.experts)
        self.label = lambda point: run.labels(rows[firsts[[point]]])[0]
