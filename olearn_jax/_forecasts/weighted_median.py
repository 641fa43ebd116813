"""The combination of a hub's quantiles, and its scores."""

import numpy as np
import pandas as pd

from olearn_jax._forecasts.hub import AS_OF, VALUE, Hub


def combined_quantiles(hub: Hub) -> tuple[np.ndarray, pd.DataFrame]:
    """Each cell's value, and the weights of each issue under the number of its first task."""
    lessons = hub.versions.join(hub.tasks, on="task")
    lessons["revised"] = lessons.groupby("task")[AS_OF].shift(-1)
    leads = pd.DataFrame(0.0, lessons.index, hub.values.columns)
    for _, version in lessons.groupby(lessons.groupby("task").cumcount()):
        leads.loc[version.index] = _leads(hub.values, version.set_index("task")[VALUE]).to_numpy()
    firsts = hub.tasks.reset_index().groupby(["target", "issued"])["index"].transform("first")
    issues, weights = hub.tasks.loc[firsts.unique()].sort_values(["target", "issued"]), {}
    for task, issue in issues.iterrows():
        own = lessons[
            (lessons["target"] == issue["target"]) & (lessons["issued"] < issue["issued"])
        ]
        is_current = (own[AS_OF] < issue["issued"]) & ~(own["revised"] < issue["issued"])
        own = own[is_current & (own["time"] < issue["known_before"])]
        r = leads.loc[own.index].groupby([own["time"], own["issued"]]).mean().groupby(level=0).sum()
        regrets, scale = r.sum(), np.sqrt((r**2).max(axis=1).sum())
        shares = np.exp((regrets - regrets.max()) / (2 * scale or 1))
        weights[task] = shares / shares.sum()
    table, tasks = pd.DataFrame(weights).T, hub.values.index.get_level_values("task")
    values = _weighted_median(_tamed(hub.values).to_numpy(), table.loc[firsts[tasks]].to_numpy())
    return values[np.lexsort((values, tasks))], table


def _leads(values: pd.DataFrame, outcomes: pd.Series) -> pd.DataFrame:
    """On each task, by how much each model's capped score is below the models' mean."""
    losses = interval_scores(values[values.index.isin(outcomes.index, level="task")], outcomes)
    scores = losses.groupby("task").mean()
    usual = scores.median(axis=1)
    # The median of two is their mean, which one wild value would move.
    usual = usual.mask(
        scores.count(axis=1) == 2, usual.clip(None, scores.min(axis=1) + outcomes.abs())
    )
    losses = losses.mul(scores.rdiv(3 * usual, axis=0).clip(upper=1).fillna(1), level="task")
    return losses.rsub(losses.mean(axis=1), axis=0).fillna(0).groupby("task").mean()


def _tamed(values: pd.DataFrame) -> pd.DataFrame:
    """A model with much weight may still slip. A value far beyond all others' is the median."""
    median = values.median(axis=1)
    distances = values.sub(median, axis=0).abs()
    size = (median.abs() + distances.median(axis=1)).groupby("task").transform("max")
    return values.mask(distances.gt(100 * size.replace(0, 1), axis=0), median, axis=0)


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean of the middle 1 / n of the weight on n values. Equal weights give the median."""
    order, is_given = values.argsort(1), ~np.isnan(values)
    shares = np.take_along_axis(np.where(is_given, np.maximum(weights, 1e-300), 0), order, 1)
    ends = np.pad(shares.cumsum(1) / shares.sum(1, keepdims=True), [(0, 0), (1, 0)])
    half = 0.5 / is_given.sum(1, keepdims=True)
    inside = np.diff(ends.clip(0.5 - half, 0.5 + half))
    found = (inside * np.nan_to_num(np.take_along_axis(values, order, 1))).sum(1) / inside.sum(1)
    return found.clip(np.nanmin(values, 1), np.nanmax(values, 1))


def interval_scores(values: pd.DataFrame, outcomes: pd.Series) -> pd.DataFrame:
    """Twice the pinball loss. Its mean over a task's levels is the weighted interval score."""
    errors = values.rsub(outcomes, axis=0, level="task")
    return 2 * errors * (errors.lt(0).rsub(values.index.get_level_values("level"), axis=0))


def scores_by_task(hub: Hub, combined: np.ndarray) -> pd.DataFrame:
    """On the latest outcomes, with the columns (score, forecast)."""
    outcomes = hub.versions.groupby("task")[VALUE].last()
    values = pd.DataFrame({"combination": combined}, hub.values.index)
    values = values.assign(mean=hub.values.mean(axis=1), median=hub.values.median(axis=1))
    values = values[values.index.isin(outcomes.index, level="task")]
    found = {"wis": interval_scores(values, outcomes).groupby("task").mean()}
    errors = values.rsub(outcomes, axis=0, level="task")
    for percent in 50, 80, 90, 95:
        ends = (100 - percent) / 200, (100 + percent) / 200
        if {*ends} <= {*values.index.unique("level")}:
            low, high = (errors.xs(end, level="level") for end in ends)
            found[f"coverage_{percent}"] = low.ge(0).astype(float) * high.le(0).astype(float)
    return pd.concat(found, axis=1)
