"""The one reader of users' tables."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import BadRow, listed, quoted
from olearn_jax._tables.columns import as_numbers, find_decimal
from olearn_jax._tables.labels import as_index, as_text, times
from olearn_jax._tables.roles import Layout, assign_roles, noted
from olearn_jax._tables.source import Flags, Source
from olearn_jax._tables.typed_files import open_table


class Table(NamedTuple):
    experts: pd.DataFrame  # float64, with NaN for a gap.
    target: pd.Series | None
    notes: list[str]  # Plain text on what was taken for what. The first names the experts.
    keys: dict[str, pd.Index]  # The other columns that were asked for, as text or times.
    others: pd.DataFrame  # The cells of the columns that were left out, but not by --exclude.


def read_table(path: str | os.PathLike, layout: Layout = Layout(), **flags: Any) -> Table:
    """Read a CSV, TSV, Parquet, Arrow, Excel or NumPy file of at most 32 GB and 2 billion cells.

    The keywords are those of `Flags`. A fault is a ValueError with the file, the cell and its flag.
    """
    source = None
    try:
        return _read(source := open_table(Path(path), Flags(**flags)), layout)
    except (OSError, ValueError) as error:
        advice = source.leaving_out(error.line) if source and isinstance(error, BadRow) else ""
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: {cause}{advice}{source.advice if source else ''}") from None


def _read(source: Source, layout: Layout) -> Table:
    flags, names, n = source.flags, source.names, len(layout.times)
    if flags.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {quoted(flags.decimal)}")
    roles = assign_roles(source.sample(), flags, layout)
    decimal = flags.decimal or find_decimal(source, roles.experts + roles.targets)
    cells = source.read(roles.labels + roles.keys, decimal)
    values = as_numbers(source, cells, roles, decimal)
    rows, index_notes = as_index(source, cells[roles.labels], in_order=not layout.is_long)
    keys = {names[c]: pd.Index(times(source, cells[c], flags, False)[0]) for c in roles.keys[:n]}
    keys |= {names[c]: pd.Index(as_text(cells[c])) for c in roles.keys[n:]}

    experts = [column for column in roles.experts if column in values]
    notes = [f"Experts ({len(experts)}): {listed([names[c] for c in experts])}"]
    notes += noted("Target", names, roles.targets) + index_notes + source.notes + roles.notes
    notes += source.noted("Skipped as empty", source.empty)
    notes += noted("Left out, as they hold no numbers", names, {*roles.experts} - {*experts})
    notes += noted("Experts with no value", names, (c for c in experts if not values[c].count()))
    for kind, test in ("missing", np.isnan), ("infinite", np.isinf):
        if count := test(values.to_numpy()).sum():
            notes.append(f"Cells that are {kind}: {count:,} of {values.size:,}")
    values = values.set_axis(rows).rename(columns=names.__getitem__)
    others = cells[[c for c in roles.free if c not in experts]].rename(columns=names.__getitem__)
    target = values.iloc[:, -1] if roles.targets else None
    return Table(values.iloc[:, : len(experts)], target, notes, keys, others)
