"""`combine_quantiles`: the weighted median of a hub's quantiles, and its scores."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from olearn_jax._forecasts.frames import require_columns
from olearn_jax._forecasts.hub import AS_OF, VALUE, Hub, Reading, read_hub


def combine_quantiles(
    model_output: pd.DataFrame,
    oracle_output: pd.DataFrame,
    *,
    target: Hashable = None,
    time: Hashable = None,
    issued: Hashable = None,
    horizon_length: str | float | None = None,
    lag: str | float | None = None,
    exclude: str | Sequence[Hashable] = (),
    check_gap_marks: bool = True,
) -> "CombinedQuantiles":
    """Combine the quantile forecasts of a hub by a weighted median. Its quantiles never cross.

    All levels, places and horizons of one target share the weights exp(R / (2 sqrt(V))). R sums a
    model's leads in the weighted interval score, and V each date's largest squared lead. An issue
    learns only from dates before it, and before all that it forecasts. There is no regret bound.

    Args:
        model_output: The hubverse's table of forecasts, with `model_id`, `output_type_id`, `value`
            and the columns of the task. Only quantiles are used. A model may skip any of them.
        oracle_output: The hub's oracle output or time series. With a column `as_of`, an issue
            learns from the last version before it, and the scores use the latest.
        target: The column of outcomes, if not `oracle_value`, `observation` or `value`.
        time: The column of the dates that are forecast, if not `target_end_date`, `target_date` or
            `target_epiweek`.
        issued: That of the dates of issue, if not `reference_date`, `origin_date`, `forecast_date`
            or `origin_epiweek`.
        horizon_length: Such as "day", "week" or "month", for a hub with no column of times.
        lag: How long after its date an outcome is reported, such as "14D".
        exclude: The models to leave out, such as the hub's own ensembles, and any columns.
        check_gap_marks: Whether to refuse a code such as -999 that is far from all other values.
    """
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    how = Reading(target, time, issued, horizon_length, lag, exclude, check_gap_marks)
    return CombinedQuantiles(read_hub(model_output, oracle_output, how))


class CombinedQuantiles:
    """The result of `combine_quantiles`.

    Attributes:
        predictions: The input's columns but `model_id`, with the combined `value`.
        weights: For each target and date of issue, each model's weight if all take part.
    """

    def __init__(self, hub: Hub) -> None:
        values, weights = _combined(hub)
        self._hub, self.predictions = hub, hub.cells.assign(**{VALUE: values})
        labels = hub.task_labels.loc[weights.index].set_index(hub.labels).index
        self.weights = weights.set_axis(labels)

    def summary(self, by: Hashable | Sequence[Hashable] | None = None) -> pd.DataFrame:
        """The scores of the combination, beside those of the models' mean and median.

        The columns are the number of `tasks` with an outcome, their mean weighted interval score
        `wis`, its `relative_wis` to the median's, and the coverage of the central intervals of 50,
        80, 90 and 95% whose ends the hub has.

        Args:
            by: The columns whose values get rows of their own, such as "location", or [] for none.
                By default they are the horizon, and the target if there are several.
        """
        cells = self._hub.task_labels
        if by is None:
            usual = cells.filter([*self._hub.labels[:-1], "horizon"])
            by = [x for x in usual if cells[x].nunique() > 1]
        names = list(by) if isinstance(by, list | tuple) else [by]
        require_columns("model_output", cells, by=names)
        scores = _scores_by_task(self._hub, self.predictions[VALUE].to_numpy())
        if scores.empty:
            raise ValueError("no forecast has an outcome, so there is nothing to compare")
        scores = scores.reset_index("forecast").rename_axis(None).join(cells[names])
        groups = scores.groupby([*names, "forecast"], dropna=False, observed=True)
        found = groups.mean()
        medians = found["wis"][found.index.get_level_values("forecast") == "median"]
        found.insert(0, "tasks", groups.size())
        found.insert(2, "relative_wis", found["wis"] / medians.to_numpy().repeat(3))
        return found

    def __repr__(self) -> str:
        return f"CombinedQuantiles(rows={len(self.predictions)}, models={self.weights.shape[1]})"


def _combined(hub: Hub) -> tuple[np.ndarray, pd.DataFrame]:
    """Each cell's value, and the weights of each issue under the number of its first task."""
    lessons = hub.versions.join(hub.tasks, on="task")
    lessons["revised"] = lessons.groupby("task")[AS_OF].shift(-1)
    leads = pd.DataFrame(0.0, lessons.index, hub.values.columns)
    # All first versions at once, then all second ones, and so on.
    for _, version in lessons.groupby(lessons.groupby("task").cumcount()):
        leads.loc[version.index] = _leads(hub.values, version.set_index("task")[VALUE]).to_numpy()
    firsts = hub.tasks.reset_index().groupby(["target", "issued"])["index"].transform("first")
    issues = hub.tasks.loc[firsts.unique()].sort_values(["target", "issued"])
    weights = issues.apply(_weights, axis=1, args=(lessons, leads))
    tasks = hub.values.index.get_level_values("task")
    values = _weighted_median(_tamed(hub.values).to_numpy(), weights.loc[firsts[tasks]].to_numpy())
    return values[np.lexsort((values, tasks))], weights


def _weights(issue: pd.Series, lessons: pd.DataFrame, leads: pd.DataFrame) -> pd.Series:
    """w ~ exp(R / (2 sqrt(V))), on the versions of the outcomes that the issue could know."""
    own, now = lessons[lessons["target"] == issue["target"]], issue["issued"]
    is_current = (own[AS_OF] < now) & ~(own["revised"] < now)
    own = own[is_current & (own["issued"] < now) & (own["time"] < issue["known_before"])]
    r = leads.loc[own.index].groupby([own["time"], own["issued"]]).mean().groupby(level=0).sum()
    R, V = r.sum(), (r**2).max(axis=1).sum()
    weights = np.exp((R - R.max()) / (2 * np.sqrt(V) or 1))
    return weights / weights.sum()


def _leads(values: pd.DataFrame, outcomes: pd.Series) -> pd.DataFrame:
    """On each task, by how much each model's capped score is below the models' mean."""
    losses = _interval_scores(values[values.index.isin(outcomes.index, level="task")], outcomes)
    scores = losses.groupby("task").mean()
    # The median of two is their mean, which one wild value would move.
    ceiling = (scores.min(axis=1) + outcomes.abs()).where(scores.count(axis=1) == 2)
    cap = 3 * scores.median(axis=1).clip(upper=ceiling)
    losses = losses.mul(scores.rdiv(cap, axis=0).clip(upper=1).fillna(1), level="task")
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
    inside = np.where(inside > 1e-12, inside, 0)  # Rounding must not let in a neighbour.
    inside /= inside.sum(1, keepdims=True)
    found = (inside * np.nan_to_num(np.take_along_axis(values, order, 1))).sum(1)
    return found.clip(np.nanmin(values, 1), np.nanmax(values, 1))


def _interval_scores(values: pd.DataFrame, outcomes: pd.Series) -> pd.DataFrame:
    """Twice the pinball loss. Its mean over a task's levels is the weighted interval score."""
    errors = values.rsub(outcomes, axis=0, level="task")
    return 2 * errors * (errors.lt(0).rsub(values.index.get_level_values("level"), axis=0))


def _scores_by_task(hub: Hub, combined: np.ndarray) -> pd.DataFrame:
    """On the latest outcomes, with a row for each (task, forecast)."""
    outcomes = hub.versions.groupby("task")[VALUE].last()
    values = pd.DataFrame({"combination": combined}, hub.values.index)
    values = values.assign(mean=hub.values.mean(axis=1), median=hub.values.median(axis=1))
    values = values[values.index.isin(outcomes.index, level="task")]
    found = {"wis": _interval_scores(values, outcomes).groupby("task").mean()}
    errors = values.rsub(outcomes, axis=0, level="task")
    for percent in 50, 80, 90, 95:
        ends = (100 - percent) / 200, (100 + percent) / 200
        if {*ends} <= {*values.index.unique("level")}:
            low, high = (errors.xs(end, level="level") for end in ends)
            found[f"coverage_{percent}"] = low.ge(0).astype(float) * high.le(0).astype(float)
    return pd.concat(found, axis=1, names=[None, "forecast"]).stack(future_stack=True)
