"""The one reader of users' tables."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import BadRow, listed, quoted
from olearn_jax._tables.columns import Numbers, find_decimal
from olearn_jax._tables.gap_marks import find_gap_mark
from olearn_jax._tables.header import SAMPLE_ROWS
from olearn_jax._tables.labels import Labels, as_text
from olearn_jax._tables.roles import Roles, assign_roles, find_column, noted
from olearn_jax._tables.source import MOST_BYTES, Extent, Source, require_at_most
from olearn_jax._tables.text_file import TextFile
from olearn_jax._tables.typed_files import FrameFile, Workbook, read_array, read_parquet

_OTHER_FORMATS = re.compile(r"\.(xlsb?|ods|numbers|json|npz|arrow|feather|pkl|zip|gz|bz2|xz|zst)")


class Table(NamedTuple):
    experts: pd.DataFrame  # float64, with NaN for a gap.
    target: pd.Series | None
    notes: list[str]  # Plain text, not markup: what was taken for what, and what was left out.
    keys: dict[str, pd.Index]  # The other columns that were asked for, as text or times.
    names: list[str]  # Of all the file's columns.


class Layout(NamedTuple):
    """What a table holds beside numbers, if it is not one series with its rows in order.

    Attributes:
        is_long: Whether it may hold several series, in any order.
        text: The names of the columns to read as text, or None for all without another role.
        times: Those of the columns to read as dates or numbers.
        optional_times: The same, if the table has them.
        optional_text: More to read as text, if it has them.
        needs_experts: If not, only the target is read as numbers.
    """

    is_long: bool = False
    text: Sequence[str] | None = ()
    times: Sequence[str] = ()
    optional_times: Sequence[str] = ()
    optional_text: Sequence[str] = ()
    needs_experts: bool = True


def read_table(
    path: str | os.PathLike,
    layout: Layout = Layout(),
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    na: Sequence[str] | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    sheet: str | None = None,
    index: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    target: str | None = None,
    **extent: Any,
) -> Table:
    """Read a CSV, TSV, Parquet, Excel or NumPy file of at most 32 GB and 2 billion cells.

    Each keyword is the flag of the same name, and `extent` has those of `Extent`. The file's suffix
    says what kind it is. What is not given is settled from the file.

    Raises:
        ValueError: For any fault, with the file, the cell and the flag that settles it.
    """
    source = None
    try:
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {quoted(decimal)}")
        lines = Extent(**{name: value for name, value in extent.items() if value is not None})
        source = _open(Path(path), encoding, separator, sheet, lines)
        names = {name.casefold() for name in source.names}
        times = [*layout.times, *(x for x in layout.optional_times if x in names and x != index)]
        text = layout.text
        if text is None:
            taken = {find_column(source.names, x, "a column") for x in (*times, index, target) if x}
            text = [
                name for column, name in enumerate(source.names) if name and column not in taken
            ]
        roles = assign_roles(
            source.names,
            _samples(source),
            index=index,
            target=target,
            columns=columns,
            exclude=exclude,
            keys=[*times, *text, *(x for x in layout.optional_text if x.casefold() in names)],
            is_long=layout.is_long,
        )
        if not layout.needs_experts:
            roles = roles._replace(experts=[], notes=[])
        elif not roles.experts:
            raise ValueError("no column is left to be an expert; check --separator and --columns")
        decimal = decimal or find_decimal(source, roles.experts + roles.targets)
        numbers = Numbers(source, decimal, na or ())
        labels = Labels(source, date_format, timezone, in_order=not layout.is_long)
        return _assemble(source, roles, numbers, labels, roles.keys[: len(times)], bool(columns))
    except (OSError, ValueError) as error:
        advice = source.leaving_out(error.line) if source and isinstance(error, BadRow) else ""
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: {cause}{advice}{source.advice if source else ''}") from None


def _open(
    path: Path, encoding: str, separator: str | None, sheet: str | None, extent: Extent
) -> Source:
    require_at_most(path.stat().st_size, MOST_BYTES, "bytes")
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ValueError("it is a folder or a pipe, not a file")
    if _OTHER_FORMATS.fullmatch(suffix) and separator is None:
        raise ValueError(
            f"{suffix} files cannot be read; save it as .csv, .xlsx or .parquet. If it is only "
            "named so and holds text, give its --separator, such as tab"
        )
    if extent.header is not None and extent.header < 0:
        raise ValueError(f"--header must be a line number, or 0 for none, not {extent.header}")
    if suffix in (".xlsx", ".xlsm"):
        return Workbook(path, sheet, extent)
    if sheet is not None:
        raise ValueError("--sheet is for Excel workbooks, and this is not one")
    if suffix in (".parquet", ".pq", ".npy"):
        return FrameFile((read_array if suffix == ".npy" else read_parquet)(path), extent)
    return TextFile(path, encoding, separator, extent)


def _samples(source: Source) -> list[list[object]]:
    rows = [row.cells for row in itertools.islice(source.rows(), SAMPLE_ROWS)]
    if not rows:
        raise ValueError("it has column names, but no rows of data")
    return [[row[c] if c < len(row) else "" for row in rows] for c in range(len(source.names))]


def _assemble(
    source: Source, roles: Roles, numbers: Numbers, labels: Labels, times: list[int], chosen: bool
) -> Table:
    cells, names = source.read(roles.labels + roles.keys, numbers.decimal), source.names
    found = {
        c: numbers.of(cells[c], c, chosen or c in roles.targets)
        for c in roles.experts + roles.targets
    }
    columns = {c: values for c, values in found.items() if values is not None}
    filled = [c for c, values in columns.items() if not np.isnan(values).all()]
    for column in (c + 1 for c in filled if not names[c]):
        raise ValueError(
            f"column {column} holds numbers but has no name; name it, or give "
            f"--exclude 'column {column}' or --index 'column {column}'"
        )
    if roles.experts and set(filled).isdisjoint(roles.experts):
        raise ValueError("no expert's column holds a number; check --separator and --columns")
    experts = [c for c in roles.experts if c in columns and names[c]]
    rows, index_notes = labels.as_index({c: cells[c] for c in roles.labels}, len(cells))
    keys = {
        names[c]: pd.Index(labels.times(cells[c], c)[0] if c in times else as_text(cells[c]))
        for c in roles.keys
    }
    kept = experts + roles.targets
    values = np.stack([columns[c] for c in kept], axis=1) if kept else np.empty((len(cells), 0))
    if experts and "none" not in map(str.lower, numbers.na) and (code := find_gap_mark(values)):
        mark, (row, at) = code[0], np.argwhere(code[1])[0]
        raise ValueError(
            f"{source.place(cells.index[row], kept[at])} holds {mark:.15g}, far from all other "
            f"values; give --na {mark:.15g} if it marks a gap, or --na none if it is real"
        )
    frame = pd.DataFrame(values[:, : len(experts)], rows, [names[c] for c in experts], copy=False)
    target = pd.Series(values[:, -1], rows, name=names[kept[-1]]) if roles.targets else None

    notes = [f"Experts ({len(experts)}): {listed([*frame])}"] if experts else []
    notes += [f"Target: {quoted(names[c])}" for c in roles.targets]
    notes += index_notes + source.notes + roles.notes
    notes += noted("Left out, as they hold no numbers", names, {*roles.experts} - {*experts})
    notes += noted("Experts with no value in any row", names, {*experts} - {*filled})
    for kind, test in ("missing", np.isnan), ("infinite", np.isinf):
        if count := int(test(values).sum()):
            notes.append(f"Cells that are {kind}: {count:,} of {values.size:,}")
    notes += ["Numbers have a decimal comma (--decimal)"] * (numbers.decimal == ",")
    return Table(frame, target, notes, keys, names)
