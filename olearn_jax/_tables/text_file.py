"""CSV and its relatives. pandas parses the table; `csv` splits the top and irregular lines."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from olearn_jax._tables.cells import MISSING, BadRow, is_number, quoted
from olearn_jax._tables.header import SAMPLE_ROWS, Row, is_from_savetxt, trimmed
from olearn_jax._tables.source import MOST_CELLS, Flags, Source, require_at_most


class TextFile(Source):
    unit = "line"
    separator: str

    def __init__(self, path: Path, flags: Flags):
        self._path, self.flags = path, flags
        given = flags.separator or self._guess_separator()
        self.separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)
        if not re.fullmatch(r"[\t !#-*,/:-@\[-`{-~]", self.separator):
            raise ValueError(f"--separator must be one mark, tab or space, not {quoted(given)}")
        self._reader = partial(csv.reader, delimiter=self.separator, skipinitialspace=True)
        super().__init__(flags)

    def read(self, labels: list[int], decimal: str) -> pd.DataFrame:
        lines, columns = list[int](), range(len(self.names))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # The caller names the word.
            warnings.filterwarnings("ignore", ".*float_precision")  # Later versions are exact.
            cells = pd.read_csv(
                _Stream(self._table(lines)),
                sep=self.separator,
                names=columns,
                dtype=dict.fromkeys(labels, object),
                na_values={column: MISSING for column in columns if column not in labels},
                keep_default_na=False,
                decimal=decimal,
                skipinitialspace=True,
                float_precision="round_trip",
            )
        return cells.set_axis(lines)

    def rows_with_marks(self, columns: list[int]) -> Iterable[Row]:
        marks = re.compile('[."]' if self.separator == "," else "[.,]")
        return (Row(n, self._split(x)) for n, x in self._data(self._records()) if marks.search(x))

    def _all_rows(self) -> Iterator[Row]:
        return (Row(line, trimmed(self._split(text))) for line, text in self._records())

    def _table(self, lines: list[int]) -> Iterator[str]:
        """The text of each row, with a cell for each name. Their numbers go into `lines`."""
        mark, width, short = self.separator, len(self.names), list[int]()
        for line, text in self._data(self._records()):
            lines.append(line)
            require_at_most(len(lines) * width, MOST_CELLS, "cells or more")
            unquoted = "".join(text.split('"')[::2])
            if mark == " " or not text.count(mark) == unquoted.count(mark) == width - 1:
                cells = self._split(text := text.strip(" \n"))
                self._require_names(Row(line, trimmed(cells)))
                extra = len(cells) - width
                if extra < 0 and mark == " ":
                    raise BadRow(
                        line,
                        f"line {line} has {len(cells)} cells for {width} names, and spaces do not "
                        "show which is missing; write NA in a gap",
                    )
                short += [line] * (extra < 0)
                text = (text + mark * -extra if extra < 0 else text.rsplit(mark, extra)[0]) + "\n"
            yield text
        self.notes += self.noted("Too few cells, so the last columns count as missing", short)

    def _records(self) -> Iterator[tuple[int, str]]:
        """Each row's first line and its text, which is "" if all its cells are empty."""
        lines, filled = self._lines(), re.compile(rf'[^\s"{re.escape(self.separator)}]')
        for line, text in lines:
            try:
                if text.count('"') % 2 and self._split(text)[-1].endswith("\n"):  # It goes on.
                    below, copy = itertools.tee(more for _, more in lines)
                    next(reader := self._reader(itertools.chain([text], below), strict=True))
                    text += "".join(itertools.islice(copy, reader.line_num - 1))
            except csv.Error:
                raise ValueError(f"line {line} opens a quotation that is not closed") from None
            yield line, text if filled.search(text) else ""

    def _split(self, text: str) -> list[str]:
        try:
            return next(self._reader([text]))
        except csv.Error as error:
            raise ValueError(f"{quoted(text)} is no row of a table: {error}") from None

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with open(self._path, encoding=self.flags.encoding) as file:
                for line, text in enumerate(file, 1):
                    if "\0" in text:  # pandas would end the cell there.
                        raise UnicodeError(f"line {line} holds a zero byte")
                    yield line, text.removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            tried, reason = quoted(self.flags.encoding), getattr(error, "reason", error)
            raise ValueError(
                f"it is not text in the encoding {tried} ({reason}); give the one it was saved in "
                "with --encoding, such as cp1252 or utf-16"
            ) from None

    def _guess_separator(self) -> str:
        """`csv.Sniffer` is misled by titles and by decimal commas."""
        filled = (text for _, text in self._lines() if text.strip())
        sample = [re.sub(r'"[^"]*"', "x", text) for text in itertools.islice(filled, SAMPLE_ROWS)]
        data = sample[len(sample) // 2 :]
        found = next((m for m in ";\t|" if 2 * sum(m in text for text in data) > len(data)), ",")
        if data and all(found not in text and len(text.split()) > 1 for text in data):
            if all(is_from_savetxt(text.split()) for text in data):
                return " "
            header = " --header 0" if all(map(is_number, sample[0].split())) else ""
            raise ValueError(f"it has spaces between cells; give --separator space{header}")
        return found


class _Stream(io.TextIOBase):
    """Lines as a file for pandas, so that a large one is never in memory as text."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def read(self, size: int | None = None) -> str:
        return "".join(itertools.islice(self._lines, 256))
