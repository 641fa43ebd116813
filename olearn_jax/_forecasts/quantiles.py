"""`combine_quantiles` and its result."""

from collections.abc import Hashable, Sequence

import pandas as pd

from olearn_jax._forecasts.frames import require_columns
from olearn_jax._forecasts.hub import VALUE, Hub, Reading, read_hub
from olearn_jax._forecasts.weighted_median import combined_quantiles, scores_by_task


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
        values, weights = combined_quantiles(hub)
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
        scores = scores_by_task(self._hub, self.predictions[VALUE].to_numpy())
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
