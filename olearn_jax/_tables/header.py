"""Finding the row of column names, below any title."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from olearn_jax._tables.cells import is_missing, is_number, listed, quoted
from olearn_jax._tables.dates import spellings

SAMPLE_ROWS = 100


class Row(NamedTuple):
    line: int
    cells: Sequence[object]


def trimmed(cells: Sequence[object]) -> list[object]:
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
    while cells and cells[-1] == "":
        cells.pop()
    return cells


def find_header(
    rows: list[Row], line: int | None, unit: str, row_names: bool
) -> tuple[int, list[str], list[str]]:
    """The line of the names, or 0, the names, and notes, from the first rows that are not empty.

    `line` and `row_names` are the user's flags, and `unit` is "line" or "row".
    """
    if not rows:
        raise ValueError("it is empty")
    width = statistics.median_high(len(row.cells) for row in rows[len(rows) // 2 :])
    rows = [_as_names(x, width, row_names) if n < len(rows) / 2 else x for n, x in enumerate(rows)]
    if line == 0 or (line is None and is_from_savetxt(rows[0].cells)):
        width = max(len(row.cells) for row in rows)
        return 0, [f"column {number + 1}" for number in range(width)], []
    header = _guess(rows, width, unit) if line is None else {x.line: x for x in rows}.get(line)
    if header is None:
        raise ValueError(f"--header {line} names no {unit} near the top that has any cells")
    above = (row for row in rows if row.line < header.line)
    notes = [f"Skipped {unit} {n}, above the names: {listed(cells, 3)}" for n, cells in above]
    return header.line, [str(cell) for cell in header.cells], notes


def is_from_savetxt(cells: Sequence[object]) -> bool:
    """NumPy writes 18 decimals, which no name of a column has."""
    return all(re.fullmatch(r"-?(\d\.\d{18}e[+-]\d+|nan|inf)", str(cell)) for cell in cells)


def _as_names(row: Row, width: int, row_names: bool) -> Row:
    """Without the mark that NumPy puts before the names, and with a cell for the rows' names."""
    first, *rest = row.cells
    if first == "#" and len(rest) == width:
        return row._replace(cells=rest)
    if row_names and len(row.cells) == width - 1:
        return row._replace(cells=["", *row.cells])
    is_marked = re.fullmatch(r"# \S+", str(first)) and len(row.cells) == width
    return row._replace(cells=[str(first)[2:], *rest]) if is_marked else row


def _guess(rows: list[Row], width: int, unit: str) -> Row:
    """The first row that is as wide as the data, unless a fuller row of words follows it."""
    position = next(number for number, row in enumerate(rows) if len(row.cells) >= width)
    for following in rows[position + 1 :]:
        has_values = any(is_number(cell) or spellings(cell) for cell in following.cells)
        if has_values or _filled(following) <= _filled(rows[position]):
            break
        position += 1
    header, cells = rows[position], rows[position].cells
    # pandas numbers the columns of an array from 0; but 0,1 could well be a round's losses.
    names = [str(cell) for cell in cells[cells[0] == "" :]]
    is_numbering = len(cells) > 2 and names == [str(number) for number in range(len(names))]
    all_values = all(is_number(cell) or spellings(cell) or is_missing(cell) for cell in cells)
    words_above = any(_filled(row) > 1 for row in rows[:position])
    if not is_numbering and any(map(is_number, cells)) and (all_values or words_above):
        lacks_one = position > 0 and len(rows[position - 1].cells) == len(cells) - 1
        raise ValueError(
            f"{unit} {header.line} starts with {quoted(cells[0])} and looks like data, but no "
            f"{unit} above it names all {len(cells)} columns; give --header 0 if there are no "
            f"names, or the number of the {unit} that holds them, and check --separator"
            + ("; if the first column has the rows' names, give --row-names" if lacks_one else "")
        )
    return header


def _filled(row: Row) -> int:
    return sum(cell != "" for cell in row.cells)
