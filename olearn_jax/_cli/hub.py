"""`olearn combine --quantiles`: a forecast hub's files."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from typer import Context

from olearn_jax._cli import options
from olearn_jax._cli.forecast_results import of_hub
from olearn_jax._cli.outputs import Outputs
from olearn_jax._cli.terminal import in_flags, say
from olearn_jax._forecasts.hub import AS_OF, HORIZON, ISSUES, LEVEL, MODEL, OUTCOMES, TIMES, VALUE
from olearn_jax._forecasts.quantiles import combine_quantiles
from olearn_jax._tables.cells import checks_gap_marks
from olearn_jax._tables.dates import holds_dates
from olearn_jax._tables.reading import read_table
from olearn_jax._tables.roles import Layout

# A packed file is among them, so that it is refused by name and not passed over.
_TABLE = re.compile(r".*\.(csv|parquet|arrow)(\.gz|\.zip)?", re.IGNORECASE)
_SUFFIXES = "", ".parquet", ".arrow", ".csv"
_AS_TEXT = Layout(is_long=True, text=None, needs_experts=False)
_REFUSED = (
    *("delay", "block", "awake", "classes", "series", "state", "learner", "loss", "gradient"),
    *("bias", "bounds", "intervals", "revisable", "columns", "model"),
)
_INSTEAD = dict.fromkeys(("delay", "block"), "; --lag says how late the outcomes are reported")
_INSTEAD["state"] = "; give the hub's whole history each time"


def combine_hub(command: Context, outputs: Outputs) -> None:
    options.refuse(command, "--quantiles", _REFUSED, _INSTEAD)
    given, spelling = command.params, options.given(command, options.SPELLING)
    file, outcomes = Path(given["file"]), given["outcomes"]
    if (file / "model-output").is_dir():
        file, outcomes = file / "model-output", outcomes or file / "target-data"
    if outcomes is None:
        raise ValueError("--quantiles needs the hub's target data; give it with --outcomes")
    time, issued, target = (given[x] and given[x].casefold() for x in ("index", "issued", "target"))
    dates = [*filter(None, (time, issued)), *TIMES, *ISSUES, AS_OF]
    places = options.given(command, options.PLACES)
    exclude, _ = places.pop("exclude", ()), places.pop("index", None)

    files = _files(file, by_model=True)
    unread = {columns.get(MODEL) for _, columns in files} & {*exclude}
    if not (files := [x for x in files if x[1].get(MODEL) not in unread]):
        raise ValueError("--exclude leaves no model")
    forecasts = pd.concat([_read(*x, dates, [VALUE], spelling | places) for x in files])
    with contextlib.suppress(KeyError, ValueError):  # So that 10 is reported after 9.
        forecasts[HORIZON] = pd.to_numeric(forecasts[HORIZON]).convert_dtypes()
    source, values = _target_data(Path(outcomes), spelling), [target] if target else [*OUTCOMES]
    oracle = pd.concat([_read(*x, dates, values, spelling) for x in _files(source)])
    say(f"Outcomes: {source}")
    exclude = [x.casefold() if x.casefold() in (*forecasts, *oracle) else x for x in exclude]
    settings = {name: given[name] for name in ("horizon_length", "lag")}
    settings |= {"target": target, "time": time, "issued": issued}
    settings["exclude"] = [x for x in exclude if x not in unread]
    settings["check_gap_marks"] = checks_gap_marks(spelling.get("na"))
    with in_flags():
        combined = combine_quantiles(forecasts, oracle, **settings)
    of_hub(combined, outputs)


def _target_data(path: Path, flags: Mapping[str, Any]) -> Path:
    """In a hub's folder, a time series with versions is best, as it says what was known when."""
    series, oracle = (
        [x for suffix in _SUFFIXES if (x := path / f"{name}{suffix}").exists()]
        for name in ("time-series", "oracle-output")
    )
    if series and oracle:
        first, columns = _files(series[0])[0]
        is_versioned = AS_OF in (*columns, *_first_row(first, flags))
        return series[0] if is_versioned else oracle[0]
    return [*series, *oracle, path][0]


def _files(path: Path, by_model: bool = False) -> list[tuple[Path, dict[str, str | None]]]:
    """Each table, with the columns that its folders give: a model's name, or as_of=2025-01-04."""
    if not path.is_dir():
        return [(path, {})]
    found = []
    for file in sorted(path.glob("*/**/*" if by_model else "**/*")):
        *folders, name = parts = file.relative_to(path).parts
        if _TABLE.fullmatch(name) and file.is_file() and not any(x[0] == "." for x in parts):
            columns: dict[str, str | None] = {MODEL: folders[0]} if by_model else {}
            for key, value in (x.split("=", 1) for x in folders if "=" in x):
                is_gap = value == "__HIVE_DEFAULT_PARTITION__"
                columns[key.casefold()] = None if is_gap else unquote(value)
            found.append((file, columns))
    if not found:
        place = "in a folder for each model" if by_model else "in it"
        raise ValueError(f"{path} has no .csv, .parquet or .arrow files {place}")
    return found


def _first_row(path: Path, flags: Mapping[str, Any]) -> dict[str, pd.Index]:
    plain: dict[str, Any] = dict(flags, date_format=None, timezone=None, rows=1)
    read = read_table(path, _AS_TEXT, **plain)
    return {name.casefold(): cells for name, cells in read.keys.items()}


def _read(
    path: Path,
    from_folders: Mapping[str, str | None],
    dates: list[str],
    values: list[str],
    flags: Mapping[str, Any],
) -> pd.DataFrame:
    """With names in lower case. Ids such as the place 01 stay text, and an empty one is a gap."""
    first = _first_row(path, flags)
    dated = [x for x in dict.fromkeys(dates) if x in first]
    if LEVEL not in first:  # A table of outcomes may call its dates anything.
        dated += [x for x in first if x not in dated and holds_dates(first[x])]
    value = next((x for x in values if x in first), values[0])
    layout = _AS_TEXT._replace(times=dated[1:])
    read = read_table(path, layout, **flags, index=dated[0] if dated else None, target=value)
    table = pd.DataFrame({name.casefold(): x for name, x in read.keys.items()})
    table = table.assign(**dict.fromkeys(dated[:1], read.experts.index))
    table[value] = np.asarray(read.target)
    for name in table.select_dtypes(exclude=["number", "datetime", "datetimetz"]):
        # The hubverse writes a gap as NA, which is also the code of Namibia.
        gaps = [""] if name in ("location", MODEL) else ["", "NA"]
        table[name] = table[name].mask(table[name].isin(gaps))
    if LEVEL in table:  # It was read as text, since other output types have words there.
        table[LEVEL] = table[LEVEL].replace(r"^0,(\d+)$", r"0.\1", regex=True)
    filled = [x for x in first if x not in dated or table[x].notna().any()]
    return table[filled].assign(**{x: y for x, y in from_folders.items() if x not in filled})
