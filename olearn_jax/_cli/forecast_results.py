"""What `olearn combine` prints and writes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from olearn_jax._cli.figures import save
from olearn_jax._cli.forecast_files import is_labelled
from olearn_jax._cli.issued import Issued
from olearn_jax._cli.options import MOST_CELLS_FOR_ORACLES
from olearn_jax._cli.outputs import Outputs
from olearn_jax._cli.terminal import print_table, say
from olearn_jax._forecasts.combine import Combined
from olearn_jax._forecasts.frames import shown
from olearn_jax._forecasts.quantiles import CombinedQuantiles
from olearn_jax._forecasts.summary import Record
from olearn_jax._tables.writing import write_csv
from olearn_jax.plots._report import report

_EXPERTS_SHOWN = 10


def of_series(
    combined: Combined,
    ends: pd.DataFrame | None,
    outputs: Outputs,
    oracles: bool | None,
    switches: int,
) -> None:
    predictions, is_long = pd.DataFrame(combined.predictions), combined._view.series is not None
    has_forecast = predictions.notna().any(axis=1).to_numpy()
    if missing := int((~has_forecast).sum()):
        say(f"Rows with no forecast, because no expert is awake: {missing:,}")
    run = combined._run
    is_due = run.rows.known[: run.old] <= run.schedule.deadlines[0, run.rows.series[: run.old]]
    is_waiting = run.schedule.is_open[: run.old] & np.isnan(run.rows.outcomes[: run.old])
    if overdue := int((is_due & is_waiting).sum()):
        say(f"Earlier rows whose outcomes are overdue, and were not given: {overdue:,}")
    record = Record(run, combined._view)
    if record.totals.rows:
        is_large = record.run.weights.size > MOST_CELLS_FOR_ORACLES
        solves = oracles or (oracles is None and not is_large)
        _print_frame(_in_order(record.summary(switches if solves else None)))
        if oracles is None and is_large and not is_long:
            say("The oracles are left out for so large a table; --oracles computes them")
        _print_experts(combined, record)
    table = predictions.copy()
    table.insert(table.shape[1], "outcome", combined.outcomes.to_numpy(), allow_duplicates=True)
    if ends is not None:
        table[["lower", "upper"]] = ends.to_numpy()
        _print_coverage(combined.outcomes.to_numpy(), *ends.to_numpy().T)
    for label, *values in predictions[has_forecast].iloc[-1:].itertuples() if not is_long else ():
        when = f", for {shown(label, quotes=False)}" if is_labelled(predictions) else ""
        names = [f"{x} " for x in predictions] if len(values) > 1 else [""]
        each = (f"{name}{value:.8g}" for name, value in zip(names, values, strict=True))
        say(f"Latest forecast{when}: {', '.join(each)}")
    figure = Figure(figsize=(11, 8), layout="constrained")
    if has_forecast.any() or record.totals.rows or not is_long:
        report(combined, axes=figure.subplots(3, sharex=True))
    # A column of labels must not have the name of one of ours.
    taken = {*predictions, "outcome", "lower", "upper"}
    names = [f"{name} (label)" if name in taken else name for name in table.index.names]
    table, weights = (x.rename_axis(index=names) for x in (table, combined.weights))
    with outputs.locked():
        if (issued := Issued.read(outputs.tables, combined)) is None:
            _write(outputs, _writers(table, weights), figure)
        else:
            issued = issued.with_rows(table, weights)
            _write(outputs, issued.writers(), figure, issued.only_adds)


def of_outcomes(combined: Combined, outputs: Outputs) -> None:
    """A call with no new rows may still bring the outcomes of earlier ones."""
    run = combined._run
    if run.earlier and not np.array_equal(run.earlier.rows.outcomes, run.rows.outcomes, True):
        with outputs.locked():
            if (issued := Issued.read(outputs.tables, combined)) is not None:
                outputs.write({outputs.tables[0]: issued.writers()[0]}, adds=True)


def of_hub(combined: CombinedQuantiles, outputs: Outputs) -> None:
    say(f"Models ({combined.weights.shape[1]}); quantiles: {len(combined.predictions):,}")
    if len(combined._hub.versions):
        _print_frame(combined.summary())
    figure = Figure(figsize=(11, 8), layout="constrained")
    report(combined, axes=figure.subplots(2))
    _write(outputs, _writers(combined.predictions, combined.weights), figure)


def _print_coverage(outcomes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    """An interval with an infinite end says too little to count as a hit."""
    is_scored = ~np.isnan(outcomes) & ~np.isnan(upper)
    is_finite = is_scored & np.isfinite(lower) & np.isfinite(upper)
    hits, count = (is_finite & (lower <= outcomes) & (outcomes <= upper)).sum(), is_finite.sum()
    if is_scored.any():
        share = f" ({hits / count:.1%})" if count else ""
        say(
            f"Intervals that hold their outcome: {hits:,} of {count:,} finite ones{share}, and "
            f"{is_scored.sum() - count:,} unbounded"
        )


def _in_order(summary: pd.DataFrame) -> pd.DataFrame:
    first = ["combination", "mean", "median"]
    rows = [*first, *summary.index.drop(first)]
    return summary.loc[rows, [*summary.columns.drop("note"), "note"]].rename_axis("")


def _print_frame(frame: pd.DataFrame) -> None:
    flat = frame.reset_index()
    say()
    print_table([str(x).replace("_", " ") for x in flat], flat.itertuples(index=False))
    say()


def _print_experts(combined: Combined, record: Record) -> None:
    experts, is_long = record.by_expert(), combined._view.series is not None
    weights = combined.next_weights.groupby(level=-1, sort=False).mean()
    experts.insert(0, "mean next weight" if is_long else "next weight", weights)
    experts = experts.sort_values(experts.columns[0], ascending=False, kind="stable")
    first = experts[:_EXPERTS_SHOWN]
    print_table(["expert", *(x.replace("_", " ") for x in first)], first.itertuples())
    if len(experts) > len(first):
        say(f"and {len(experts) - len(first)} more with less weight")
    is_idle = (combined._run.rows.awake([-1])[0, record.places] == 0).any()
    if is_idle or (experts["rounds"] == 0).any():
        say("An expert who is asleep has that next weight only if it wakes")
    say()


def _writers(*tables: pd.DataFrame) -> list[Callable[[Path], None]]:
    return [partial(write_csv, table, index=is_labelled(table)) for table in tables]


def _write(
    outputs: Outputs, tables: list[Callable[[Path], None]], figure: Figure, adds: bool = False
) -> None:
    drawn = partial(save, figure, outputs.figure.suffix[1:], dpi=130)
    outputs.write(dict(zip(outputs.tables, tables, strict=True)) | {outputs.figure: drawn}, adds)
