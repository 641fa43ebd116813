"""`combine`, `combine_long` and their result."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Real

import jax
import pandas as pd
from numpy.typing import ArrayLike

from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import one_call
from olearn_jax._forecasts import long, wide
from olearn_jax._forecasts.frames import Table
from olearn_jax._forecasts.probabilities import LossFunction
from olearn_jax._forecasts.run import Run
from olearn_jax._forecasts.saved_run import SavedRun, read_run, write_run
from olearn_jax._forecasts.settings import Settings
from olearn_jax._forecasts.summary import Record
from olearn_jax._forecasts.timing import Timing
from olearn_jax._forecasts.view import View
from olearn_jax._protocol.learner import Learner


def combine(
    forecasts: Table,
    outcomes: Table,
    *,
    experts: Sequence[Hashable] | None = None,
    learner: Learner | None = None,
    loss: LossFunction | Mapping[Hashable, LossFunction] | None = None,
    gradient: bool = True,
    awake: Table | None = None,
    delay: int | Mapping[Hashable, int] = 0,
    block: int | str | None = None,
    issued: ArrayLike | None = None,
    bias: bool = False,
    bounds: tuple[float | None, float | None] | None = None,
    seed: int = 0,
    revisable: int = 0,
    check_gap_marks: bool = True,
    start: "Combined | str | os.PathLike | None" = None,
) -> "Combined":
    """Combine the experts' forecasts, each row with weights learnt from the outcomes known by then.

    By default those are the outcomes of all rows with an earlier label, so the oldest comes first.
    It works in float64, whatever JAX's settings, in time and memory linear in the rows.

    Args:
        forecasts: A DataFrame with a row for each round and a column for each expert. NaN means
            that the expert is asleep. For a batch of series, a dict of such tables, or one table
            with columns (series, expert).
        outcomes: A Series with the same row labels. A row with NaN gets a forecast and no update.
            For a batch, a DataFrame with a column for each series, or one Series for them all.
        experts: The columns of forecasts. Without it, one that looks like a counter, a flag or a
            copy of the outcome is an error.
        learner: An expert learner. One that assumes losses in [0, 1] is rescaled from the rounds
            so far. The default is a `Pool` of scale-free `MLPoly` learners with long and short
            memories, with and without the gradient trick; it needs no rate, range or horizon.
        loss: One from `ol.losses`, or a function of (forecast, outcome); by default `Square()`.
            For a batch, it may be a dict with a loss for each series, such as quantile levels.
            Under `Log()` or `Brier()` the forecasts are an event's probabilities or, in a batch,
            those of classes, which the outcomes name. The default learner is then the Aggregating
            Algorithm.
        gradient: Whether to use the gradient trick, and so compete with the best mixture. Without
            it the learner sees the experts' own losses, and competes with the best expert.
        awake: How awake each expert is, in [0, 1], with the labels of `forecasts`.
        delay: How many rounds later than usual an outcome may be used. For a batch it may be a
            dict by series, such as h - 1 for the horizon h.
        block: Rows that are forecast at once, and so use only the outcomes before their block: a
            number of rows, a length such as "1D" or "6h", one of "W", "M", "Q" and "Y" for the
            calendar's, or "label" for the rows that share their first label. By default the rows
            of one time are a block, and with `block=1` each learns from those above it.
        issued: For each row, the last label whose outcome was known when it was issued.
        bias: Whether to add a correction for an error that the experts share. The forecast may then
            leave their range.
        bounds: The least and the greatest forecast, such as (0, None). They hold for intervals too.
        seed: For a learner that samples. Every series of a batch gets the same.
        revisable: How many of each series' latest outcomes a later call may revise.
        check_gap_marks: Whether to refuse a code such as -999 that is far from all other values.
        start: An earlier result, or the file that its `save` wrote, to continue with the same
            settings. Experts and series are matched by name. Rows up to its last label are not
            forecast again, but may bring outcomes that it waits for, or revise them.

    Raises:
        ValueError: If labels are out of order or do not match, a cell is not a finite number or
            NaN, or the settings or the earlier rows differ from those of `start`.
    """
    settings = Settings(learner, loss, gradient, bias, bounds, seed, revisable, check_gap_marks)
    timing, chosen, earlier = Timing(delay, block, issued), _as_list(experts), _earlier(start)
    with jax.enable_x64(True), one_call():
        call, view = wide.lay_out(forecasts, outcomes, awake, chosen, timing, settings, earlier)
        return Combined(Run(call, settings, earlier), view)


def combine_long(
    table: pd.DataFrame,
    outcomes: pd.DataFrame | None = None,
    *,
    target: Hashable = "y",
    time: Hashable = "ds",
    series: Hashable | list[Hashable] = "unique_id",
    issued: Hashable | None = None,
    experts: Sequence[Hashable] | None = None,
    model: Hashable | None = None,
    learner: Learner | None = None,
    loss: LossFunction | None = None,
    gradient: bool = True,
    bias: bool = False,
    bounds: tuple[float | None, float | None] | None = None,
    seed: int = 0,
    revisable: int = 0,
    check_gap_marks: bool = True,
    start: "Combined | str | os.PathLike | None" = None,
) -> "Combined":
    """Combine the forecasts of many series in one long table, as Nixtla's packages write it.

    Each series has its own weights. A row uses the outcomes of its series whose time is at most
    its own time of issue, unless they are still being forecast. The series may differ in their
    times, and the rows may be in any order. The results have the table's index. The arguments from
    `learner` to `check_gap_marks` are as in `combine`, with one loss for all series.

    Args:
        table: A row for each series, time and time of issue, and a column for each expert.
        outcomes: A second table with the time, the target and some columns of the series. It takes
            the place of the first table's target.
        target: The column of outcomes.
        time: The column of the times that are forecast, as dates or numbers.
        series: The column that names the series, or a list of such columns. With a horizon among
            them, each horizon has its own weights.
        issued: The column of the last time whose outcome was known at the issue. By default it is
            "cutoff". Without one, a row uses the outcomes of all earlier times, unless `start` had
            cutoffs: then each series' rows count as issued together, before the first of them.
        experts: The columns of forecasts. By default they are all the others, except a model's
            intervals, quantiles and parameters, such as "ETS-lo-90", and counters such as horizons.
        model: In a table with a row for each model and one column of forecasts, the column that
            names the model. The results then have the label of each group's first row.
        start: An earlier result or its file. Series may come and go. A row that is issued before
            the last of its series is not forecast again, but may bring an outcome.
    """
    if isinstance(loss, Mapping):
        raise TypeError("combine_long takes one loss; for quantiles, use combine_quantiles")
    settings = Settings(learner, loss, gradient, bias, bounds, seed, revisable, check_gap_marks)
    names = long.Names(target, time, *map(_as_list, (series, issued, model, experts)))
    earlier = _earlier(start)
    with jax.enable_x64(True), one_call():
        call, view = long.lay_out(table, outcomes, names, getattr(loss, "tau", 0.5), earlier)
        return Combined(Run(call, settings, earlier), view)


def _as_list(names: object) -> list:
    names = [] if names is None else names
    return [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _earlier(start: object) -> SavedRun | None:
    if isinstance(start, str | os.PathLike):
        return read_run(start)
    if start is None or isinstance(start, Combined):
        return None if start is None else start._to_continue()
    raise TypeError(f"start must be a result of combine or a path, not {type(start).__name__}")


class Combined:
    """The combined forecasts of one call. A continued run's attributes hold only the new rows.

    In a batch of `combine`, `predictions` and `outcomes` have a column for each series, and the
    weights have columns (series, expert). For classes, `predictions` has a column for each class.
    With several series, in either layout, `combined[series]` is the result of one.

    Attributes:
        predictions: The forecast of each row; NaN where no expert was awake.
        weights: The weights behind it, with the labels of the forecasts. A sleeper's is 0.
        next_weights: The weights of the next round, if every expert is awake in it.
        outcomes: The outcomes of these rows.
        repeated: How many of the given rows an earlier run had forecast already.
    """

    def __init__(self, run: Run, view: View) -> None:
        self._run, self._view, self.repeated = run, view, view.repeated
        self.predictions = view.labelled(run.predictions, "prediction")
        self.weights, self.next_weights = view.weights(run)
        truth = view.outcomes if view.columns.nlevels == 2 else view.outcomes.iloc[:, 0]
        self.outcomes = truth if view.classes is None else truth.map(dict(enumerate(view.classes)))

    def summary(self, *, switches: int = 5, pooled: bool | None = None) -> pd.DataFrame:
        """The record so far, on all rows with a forecast and an outcome, an earlier run's included.

        The rows are the combination, the experts' mean and median, and four oracles: the best
        expert, the best convex and linear combinations, and the best sequence of experts. The
        columns are `mean_loss`, the combination's total `regret` against that row, a `note` on
        gaps or on why it is left out, and `rmse` and `mae` in the data's units.

        Args:
            switches: How often the best sequence may switch.
            pooled: Whether to give one table for all series together, whose only oracle is the best
                expert, or else a table for each. By default only `combine_long` pools.
        """
        switches = require_count("switches", switches, "[0, inf)")
        return self._tabulated(lambda record: record.summary(switches), pooled)

    def expert_regret(self, *, pooled: bool | None = None) -> pd.DataFrame:
        """For each expert, its `rounds` so far, its `mean_loss` and the combination's `regret`.

        A round counts by how awake the expert was. A positive regret means that it did better. The
        default for probabilities also has the regret's `bound`, which is NaN once an outcome has
        come late or an expert has joined. `pooled` is as in `summary`.
        """
        return self._tabulated(Record.by_expert, pooled)

    def intervals(self, level: float = 0.9) -> pd.DataFrame:
        """The `lower` and `upper` end of an interval around each forecast, by conformal prediction.

        Like the forecast, it uses only the outcomes that were known at its issue. Each horizon of
        each series has its own, which is unbounded until it has an outcome. Whatever the data, the
        share of misses among its T bounded ones is at most 1 - level + (10 b + d) / T. Here b is
        the largest error in units of the recent root mean square error, and d the most rows that
        awaited an outcome at once; for d above 24 the excess is of order d (b + ln d) / T. That is
        about the long run: no single row has a guarantee.

        Args:
            level: The share of outcomes to cover. A continued run has the whole percentages, and
                0.975, 0.995 and 0.999.
        """
        if not isinstance(level, Real) or not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
        run, view = self._run, self._view
        if run.settings.is_on_probabilities:
            raise ValueError("intervals are for numbers, and these forecasts are probabilities")
        widths = run.half_widths(float(level))
        ends = {"lower": run.predictions - widths, "upper": run.predictions + widths}
        parts = {k: view.labelled(x.clip(*run.settings.limits), k) for k, x in ends.items()}
        found = pd.concat(parts, axis=1)
        if found.columns.nlevels == 1:
            return found
        return found.swaplevel(axis=1)[pd.MultiIndex.from_product([view.series, list(ends)])]

    def save(self, path: str | os.PathLike) -> None:
        """Write what `start=path` needs: atomically, and with no pickle.

        The file holds the running scores, the rows that await an outcome, and the latest others.
        """
        write_run(path, self._to_continue())

    def __getitem__(self, series: Hashable) -> "Combined":
        return Combined(self._run, self._view.of_series(series))

    def __repr__(self) -> str:
        names = self._view.series
        batch = "" if names is None else f", series={len(names)}"
        experts = len(self._view.columns.unique(-1))
        return f"Combined(rows={len(self.weights)}, experts={experts}{batch})"

    def _to_continue(self) -> SavedRun:
        if self._view.is_part:
            raise ValueError("one series cannot be saved or continued alone; use the whole result")
        return self._run.saved

    @one_call()
    def _tabulated(self, tabulate: Callable, pooled: bool | None) -> pd.DataFrame:
        names, is_long = self._view.series, self._view.of_rows is not None
        if names is None or (is_long if pooled is None else pooled):
            return tabulate(Record(self._run, self._view))
        totals = Record(self._run, self._view).by_series
        records = [Record(self._run, self._view, n, totals) for n in range(len(names))]
        # A series that has no score yet must not keep the others' from being shown.
        scored = [n for n, x in enumerate(records) if x.totals.rows] or range(len(records))
        return pd.concat([tabulate(records[n]) for n in scored], keys=names[scored])
