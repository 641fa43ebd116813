"""A file as column names and cells, with the line that each row came from."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import pandas as pd

from olearn_jax._tables.cells import listed, quoted
from olearn_jax._tables.header import SAMPLE_ROWS, Row, find_header
from olearn_jax._tables.sample import Sample

MOST_BYTES, MOST_CELLS = 32 * 10**9, 2 * 10**9
Content = TypeVar("Content")


@dataclasses.dataclass(frozen=True)
class Flags:
    """The command's flags of these names. What is not given is settled from the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    header: int | None = None
    skip: Sequence[int] = ()
    rows: int | None = None
    skip_footer: int = 0
    row_names: bool = False
    decimal: str | None = None
    na: Sequence[str] = ()
    date_format: str | None = None
    timezone: str | None = None
    index: str | None = None
    target: str | None = None
    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()


class Source:
    """A table whose columns are known by position, and whose rows by line number."""

    unit = "row"
    separator: str | None = None
    advice = ""  # What to add to any message about the file.

    def __init__(self, flags: Flags, rows: Sequence[Row] = ()) -> None:
        self.flags, self._rows = flags, rows
        filled = (row for row in self._all_rows() if row.cells and row.line not in flags.skip)
        top = list(itertools.islice(filled, SAMPLE_ROWS + abs(flags.header or 0)))
        header = find_header(top, flags.header, self.unit, flags.row_names)
        self._header_line, self.names, self.notes = header

    def _all_rows(self) -> Iterable[Row]:
        """Every row of the file, without the empty cells at its end."""
        return self._rows

    def read(self, labels: list[int], decimal: str) -> pd.DataFrame:
        """The data by line and column: labels as written, and numbers where that is plain."""
        for row in (rows := list(self.rows())):
            self._require_names(row)
        return self._frame(rows)

    def rows(self) -> Iterator[Row]:
        """The data one row at a time, for a look at its start."""
        return itertools.starmap(Row, self._data(self._all_rows()))

    def sample(self) -> Sample:
        if not (rows := list(itertools.islice(self.rows(), SAMPLE_ROWS))):
            raise ValueError("it has column names, but no rows of data")
        return Sample(self.names, self._frame(rows))

    def rows_with_marks(self, columns: list[int]) -> Iterable[Row]:
        """At least those in which one of these columns holds a point or a comma as text."""
        return self.rows()

    def place(self, line: int, column: int) -> str:
        name = self.names[column]
        return f"{self.unit} {line}, column {quoted(name) if name else column + 1}"

    def leaving_out(self, line: int) -> str:
        """The flag that leaves out a row, and all below it if it seems to end the table."""
        widths = [(row.line, len(row.cells)) for row in self.rows()]
        before = [width for at, width in widths if at < line]
        while before and before[-1] == 1 < len(self.names):
            before.pop()
        if not before:
            return f"; if that is no row of the table, give --skip {line}"
        rest = [width for _, width in widths[len(before) :]]
        if len(rest) == 1 or max(rest) == 1:
            count = len(rest) + self.flags.skip_footer
            return f"; if that is a footer, give --skip-footer {count}"
        return f"; --skip {line} leaves that row out, and --rows {len(before)} ends the table above"

    def _data(self, rows: Iterable[tuple[int, Content]]) -> Iterator[tuple[int, Content]]:
        """The rows of the table, but for the empty ones, which are kept in `empty`."""
        self.empty, waiting, count = list[int](), collections.deque[tuple[int, Content]](), 0
        for line, content in rows:
            if line > self._header_line and line not in self.flags.skip:
                waiting.append((line, content)) if content else self.empty.append(line)
                if len(waiting) > self.flags.skip_footer:
                    yield waiting.popleft()
                    if (count := count + 1) == self.flags.rows:
                        return

    def _frame(self, rows: list[Row]) -> pd.DataFrame:
        width = len(self.names)
        cells = [[*row.cells, *[""] * width][:width] for row in rows]
        return pd.DataFrame(cells, [row.line for row in rows], dtype=object)

    def noted(self, what: str, lines: list[int]) -> list[str]:
        return [f"{what}: {self.unit}{'s' * (len(lines) > 1)} {listed(lines, 5)}"] if lines else []

    def _require_names(self, row: Row) -> None:
        if len(row.cells) > len(self.names):
            flags = "--separator, --decimal and --header" if self.separator else "--header"
            if len(row.cells) == len(self.names) + 1:
                flags += ", or give --row-names if the first has no name"
            raise ValueError(
                f"{self.unit} {row.line} has {quoted(row.cells[-1])} in cell {len(row.cells)}, but "
                f"only {len(self.names)} columns have names; name that column, or check {flags}"
            )


def require_at_most(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"it holds {size:,} {unit}, and the limit is {limit:,}; split it")
