"""`olearn combine --quantiles`: a forecast hub's files, and what is printed and written of them."""

from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from typer import Context

from olearn_jax._cli import options
from olearn_jax._cli.figures import save
from olearn_jax._cli.outputs import Outputs
from olearn_jax._cli.terminal import print_table, say
from olearn_jax._forecasts.hub import MODEL, VALUE
from olearn_jax._forecasts.quantiles import CombinedQuantiles, combine_quantiles
from olearn_jax._tables.reading import Layout, Table, read_table
from olearn_jax._tables.writing import write_csv
from olearn_jax.plots._report import report

_SUFFIXES = ".csv", ".parquet"
# R writes a gap as NA, which in another column may be a place.
_MAY_BE_NA = "horizon", "output_type", "output_type_id"
_REFUSED = (
    *("delay", "block", "awake", "classes", "series", "state", "learner", "loss", "gradient"),
    *("bias", "bounds", "intervals", "revisable", "columns"),
)
_INSTEAD = dict.fromkeys(("delay", "block"), "; --issued says what each row may use")
_INSTEAD["state"] = "; give the hub's whole history each time"


def combine_hub(command: Context, outputs: Outputs) -> None:
    for name in _REFUSED:
        if getattr(command.get_parameter_source(name), "name", "") == "COMMANDLINE":
            raise ValueError(f"--{name} does not go with --quantiles{_INSTEAD.get(name, '')}")
    given = command.params
    if given["outcomes"] is None:
        raise ValueError("--quantiles needs the hub's oracle output; give it with --outcomes")
    time, issued = given["index"] or "target_end_date", given["issued"] or "reference_date"
    target, file = given["target"] or "oracle_value", Path(given["file"])
    flags = options.given(command, options.SPELLING) | {"index": time}
    places = options.given(command, options.PLACES) | flags
    paths = [file]
    if file.is_dir():
        paths = sorted(x for x in file.glob("*/*") if x.suffix in _SUFFIXES)
        if not paths:
            raise ValueError(f"{file} has no model's folder with .csv or .parquet files")
    parts = []
    for path in paths:
        layout = Layout(True, None, [issued], needs_experts=False)
        read = read_table(path, layout, **places, target=VALUE)
        part = _flat(read, time)[[x.casefold() for x in read.names if x]]
        has_model = path == file or MODEL in part
        parts.append(part if has_model else part.assign(**{MODEL: path.parent.name}))
    table = pd.concat(parts, ignore_index=True)
    if "horizon" in table:
        table["horizon"] = pd.to_numeric(table["horizon"], errors="coerce").convert_dtypes()
    layout = Layout(True, None, needs_experts=False)
    oracle = _flat(read_table(Path(given["outcomes"]), layout, **flags, target=target), time)
    names = {"target": target.casefold(), "time": time.casefold(), "issued": issued.casefold()}
    _report(combine_quantiles(table, oracle, **names), outputs)


def _flat(read: Table, time: str) -> pd.DataFrame:
    """The keys, the time and the target as columns. An empty key is a gap."""
    columns = {
        name: x.where((x != "") & ((x != "NA") | (name.casefold() not in _MAY_BE_NA)))
        for name, x in read.keys.items()
    }
    columns[time] = read.experts.index
    columns |= {} if read.target is None else {read.target.name: read.target.to_numpy()}
    table = pd.concat([pd.DataFrame(columns), read.experts.reset_index(drop=True)], axis=1)
    return table.rename(columns=str.casefold)


def _report(combined: CombinedQuantiles, outputs: Outputs) -> None:
    say(f"Models ({combined.weights.shape[1]}); quantiles: {len(combined.predictions):,}")
    figure = Figure(figsize=(11, 8), layout="constrained")
    report(combined, axes=figure.subplots(2))
    if pd.notna(combined._hub.outcomes).any():
        summary = combined.summary().reset_index()
        say()
        print_table([x.replace("_", " ") for x in summary], summary.itertuples(index=False))
        say()
    predictions, weights = outputs.tables
    outputs.write(
        {
            predictions: partial(write_csv, combined.predictions, index=False),
            weights: partial(write_csv, combined.weights, index=True),
            outputs.figure: partial(save, figure, outputs.figure.suffix[1:], dpi=130),
        }
    )
