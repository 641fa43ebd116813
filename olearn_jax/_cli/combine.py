"""`olearn combine`."""

from pathlib import Path
from typing import Any

from typer import Argument, BadParameter, Context, Option

import olearn_jax as ol
from olearn_jax._cli import options
from olearn_jax._cli.options import flag, switch
from olearn_jax._cli.terminal import in_flags, say
from olearn_jax._tables.cells import checks_gap_marks, listed

_NOT_FOR_LONG = "delay", "block", "awake", "classes"
_INSTEAD = dict.fromkeys(("delay", "block"), "; --issued says what each row may use")


@options.reading_a_table
def combine(
    command: Context,
    file: Path = Argument(
        help="A table with the outcomes and a column per expert.", metavar="FILE"
    ),
    target: str | None = flag("The column of outcomes. An empty cell is unknown.", "COLUMN"),
    out: Path = options.OUT,
    figure_format: options.Format = options.FORMAT,
    state: Path | None = flag("Continue from this file if it exists, and save to it.", "FILE"),
    learner: str | None = flag(
        "The learner, such as 'Hedge(eta=0.1)'. The default needs no tuning.", "EXPRESSION"
    ),
    loss: str | None = flag(
        "The loss: Square (the default), Absolute, Percentage, 'Pinball(0.9)', Log or Brier.",
        "EXPRESSION",
    ),
    delay: int = flag("How many rounds late the outcomes arrive.", "ROUNDS", 0),
    gradient: bool = flag("Use the gradient trick, as by default.", default=True),
    awake: Path | None = flag("A table like FILE of how awake each expert is, 0 to 1.", "FILE"),
    oracles: bool | None = flag(
        f"Compare with the oracles; by default up to {options.MOST_CELLS_FOR_ORACLES:,} cells."
    ),
    switches: int = Option(
        5, help="How often the best sequence may switch.", metavar="COUNT", min=0
    ),
    seed: int = flag("The seed of a learner that samples.", "NUMBER", 0),
    block: str | None = flag(
        "Rows that are forecast at once: such as 24, 1D, W or label.", "BLOCK"
    ),
    issued: str | None = flag("The column of the last time known at each row's issue.", "COLUMN"),
    series: str | None = flag(
        "In a long table, the column that names the series, or A,B.", "COLUMN"
    ),
    model: str | None = flag("With a row for each model, the column that names it.", "COLUMN"),
    outcomes: Path | None = flag("A second table that holds the target.", "FILE"),
    quantiles: bool = switch(
        "--quantiles", "FILE is a hub's table or folder of quantile forecasts."
    ),
    horizon_length: str | None = flag(
        "For a hub with no target dates: day, week or month.", "LENGTH"
    ),
    lag: str | None = flag("How late a hub's outcomes are reported, such as 14D.", "LENGTH"),
    classes: str | None = flag(
        "The target's classes, such as H,D,A for columns like model_H.", "A,B"
    ),
    bias: bool = switch("--bias", "Correct an error that the experts share."),
    bounds: str | None = flag("The least and greatest forecast; either may be empty.", "LOW,HIGH"),
    intervals: float | None = flag("Also write intervals at this level, such as 0.9.", "LEVEL"),
    revisable: int = flag(
        "With --state, how many of the latest outcomes may be revised.", "COUNT", 0
    ),
    **_: object,
) -> None:
    """Combine the forecasts in a table, with weights learnt from the outcomes known by then.

    It writes predictions.csv, weights.csv and report.png. With --state, it adds to the two tables.
    """
    from olearn_jax._cli import forecast_files as files
    from olearn_jax._cli import forecast_results as results
    from olearn_jax._cli.daily_outputs import DailyOutputs
    from olearn_jax._cli.expressions import parse
    from olearn_jax._cli.outputs import only_user_of

    outputs = DailyOutputs(out, figure_format, [file, outcomes, awake], state)
    if quantiles:
        from olearn_jax._cli.hub import combine_hub

        combine_hub(command, outputs)
        return
    if file.is_dir():
        raise ValueError(f"{file} is a folder; if it is a hub's, add --quantiles")
    if horizon_length or lag:
        raise ValueError("--horizon-length and --lag are for a hub, and need --quantiles")
    if target is None:
        raise BadParameter("name the column of outcomes", param_hint="--target")
    spelling, places = (options.given(command, x) for x in (options.SPELLING, options.PLACES))
    tables = files.Tables(file, outcomes, target, issued, spelling, places)
    if state is not None:
        command.with_resource(only_user_of(state))
    settings: dict[str, Any] = {
        "learner": None if learner is None else parse(learner, ol.Learner),
        "loss": parse(loss, ol.losses.Loss) if loss else ol.losses.Log() if classes else None,
        "start": state if state is not None and state.exists() else None,
        "bounds": None if bounds is None else [x.strip() or None for x in bounds.split(",")],
    }
    settings |= {"gradient": gradient, "bias": bias, "seed": seed, "revisable": revisable}
    settings["check_gap_marks"] = checks_gap_marks(spelling.get("na"))
    with in_flags():
        if series or model:
            options.refuse(command, "--series" if series else "--model", _NOT_FOR_LONG, _INSTEAD)
            combined = ol.combine_long(**tables.long(series, model), **settings)
        else:
            given = tables.wide(awake, classes, is_timed=bool(delay or block))
            given |= {"delay": delay, "block": int(block) if block and block.isdigit() else block}
            combined = ol.combine(**given, **settings)
        say(f"Experts ({combined.weights.shape[1]}): {listed(list(combined.weights))}")
        ends = None if intervals is None else combined.intervals(intervals)
        if state is not None:
            combined._to_continue()  # A run that cannot be saved must write nothing.
            say(f"{'Continuing from' if settings['start'] else 'Starting a new run in'} {state}")
    if combined.repeated:
        say(f"Rows that the saved run has seen, and that count only once: {combined.repeated:,}")
    if len(combined.predictions):
        results.of_series(combined, ends, outputs, oracles, switches)
    else:
        say("There are no new rows")
        results.of_outcomes(combined, outputs)
    # Last, so that after any failure the same command does the same work again.
    if state is not None:
        combined.save(state)
