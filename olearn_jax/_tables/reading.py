"""The one reader of users' tables."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import BadRow, listed, quoted
from olearn_jax._tables.columns import Numbers, find_decimal
from olearn_jax._tables.labels import Labels, as_text
from olearn_jax._tables.roles import KEYS, Roles, assign_roles, noted
from olearn_jax._tables.source import Extent
from olearn_jax._tables.typed_files import open_table


class Table(NamedTuple):
    experts: pd.DataFrame  # float64, with NaN for a gap.
    target: pd.Series | None
    notes: list[str]  # Plain text on what was taken for what. The first names the experts.
    keys: dict[str, pd.Index]  # The other columns that were asked for, as text or times.
    others: pd.DataFrame  # The cells of the columns that were left out, but not by --exclude.


class Layout(NamedTuple):
    """What a table holds beside numbers, if it is not one series with its rows in order."""

    is_long: bool = False  # Whether it may hold several series, in any order.
    text: Sequence[str] | None = ()  # The columns to read as text, or None for all that are left.
    times: Sequence[str] = ()  # Those to read as dates or numbers.
    needs_experts: bool = True  # If not, only the target is read as numbers.


def read_table(
    path: str | os.PathLike,
    layout: Layout = Layout(),
    *,
    decimal: str | None = None,
    na: Sequence[str] = (),
    date_format: str | None = None,
    timezone: str | None = None,
    index: str | None = None,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    target: str | None = None,
    **extent: Any,
) -> Table:
    """Read a CSV, TSV, Parquet, Arrow, Excel or NumPy file of at most 32 GB and 2 billion cells.

    Each keyword is the flag of the same name, and `extent` has those of `Extent`. What is not given
    is settled from the file. Any fault is a ValueError with the file, the cell and the flag for it.
    """
    source = None
    try:
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {quoted(decimal)}")
        source = open_table(Path(path), Extent(**extent))
        flags = {"--index": [index] if index else [], "--target": [target] if target else []}
        flags |= {KEYS: [*layout.times, *(layout.text or ())]}
        flags |= {"--columns": [*columns], "--exclude": [*exclude]}
        roles = assign_roles(source.sample(), flags, layout.is_long, layout.text is None)
        if not layout.needs_experts:
            roles = roles._replace(experts=[], notes=[])
        elif not roles.experts:
            raise ValueError("no column is left to be an expert; check --separator and --columns")
        decimal = decimal or find_decimal(source, roles.experts + roles.targets)
        labels = Labels(source, date_format, timezone, in_order=not layout.is_long)
        return _read(Numbers(source, decimal, na, bool(columns)), labels, roles, len(layout.times))
    except (OSError, ValueError) as error:
        advice = source.leaving_out(error.line) if source and isinstance(error, BadRow) else ""
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: {cause}{advice}{source.advice if source else ''}") from None


def _read(numbers: Numbers, labels: Labels, roles: Roles, times: int) -> Table:
    """The first of the keys are `times`, and the rest text."""
    source, names = numbers.source, numbers.source.names
    cells = source.read(roles.labels + roles.keys, numbers.decimal)
    values = numbers.table(cells, roles)
    rows, index_notes = labels.as_index(cells[roles.labels])
    keys = {names[c]: pd.Index(labels.times(cells[c], c)[0]) for c in roles.keys[:times]}
    keys |= {names[c]: pd.Index(as_text(cells[c])) for c in roles.keys[times:]}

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
