"""Opening a file by its suffix, and the kinds whose cells have types, such as Excel and Parquet."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import listed, quoted
from olearn_jax._tables.header import Row, trimmed
from olearn_jax._tables.source import MOST_BYTES, MOST_CELLS, Flags, Source, require_at_most
from olearn_jax._tables.text_file import TextFile

_COLUMNAR = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_OTHER_FORMATS = re.compile(r"\.(xls|xlsb|ods|numbers|json|npz|pkl|zip|gz|bz2|xz|zst)")


def open_table(path: Path, flags: Flags) -> Source:
    require_at_most(path.stat().st_size, MOST_BYTES, "bytes")
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ValueError("it is a folder or a pipe, not a file")
    if _OTHER_FORMATS.fullmatch(suffix) and flags.separator is None:
        raise ValueError(
            f"{suffix} files cannot be read; save it as .csv, .xlsx or .parquet. If it is only "
            "named so and holds text, give its --separator, such as tab"
        )
    is_workbook = suffix in (".xlsx", ".xlsm")
    if flags.sheet is not None and not is_workbook:
        raise ValueError("--sheet is for Excel workbooks, and this is not one")
    try:
        if suffix in _COLUMNAR:
            return FrameFile(_read_columns(path, _COLUMNAR[suffix]), flags)
        if is_workbook:
            return _open_sheet(path, flags)
    except ImportError:
        extra = "excel" if is_workbook else "parquet"
        raise ValueError(f"reading it needs an extra: pip install 'olearn-jax[{extra}]'") from None
    return FrameFile(_read_array(path), flags) if suffix == ".npy" else TextFile(path, flags)


def _open_sheet(path: Path, flags: Flags) -> Source:
    """pandas' own reader would turn #DIV/0! into a missing value."""
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    try:
        size = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
        require_at_most(size, MOST_BYTES, "bytes")
        books = [load_workbook(content, read_only=True, data_only=x) for x in (True, False)]
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError) as error:
        raise ValueError(
            f"it is not an Excel workbook, or a part of it is malformed ({error}); open it and "
            "save it again, or save it as .csv"
        ) from None
    titles = [page.title for page in books[0].worksheets]
    known = {str(number): title for number, title in enumerate(titles, 1)}
    known |= {title.strip().casefold(): title for title in titles}
    title = titles[0] if flags.sheet is None else known.get(flags.sheet.strip().casefold())
    if title is None:
        raise ValueError(f"--sheet {quoted(flags.sheet)} is none of {listed(titles)}")
    rows, (values, formulas) = list[Row](), (book[title] for book in books)
    for page in values, formulas:
        page.reset_dimensions()  # Some programs record them wrongly.
    for line, (cells, written) in enumerate(zip(values.rows, formulas.values, strict=True), 1):
        pairs = zip(cells, written, strict=True)  # A formula that was never computed is no gap.
        shown = (text if x.value is None and x.data_type == "n" else x.value for x, text in pairs)
        rows.append(Row(line, trimmed([_plain(cell) for cell in shown])))
    choice = f"the sheet {quoted(title)}; --sheet takes {listed(titles)}"
    advice = f". This is {choice}" * (len(titles) > 1)
    try:
        source = Source(flags, rows)
    except ValueError as error:
        raise ValueError(f"{error}{advice}") from None
    source.advice, source.notes[:0] = advice, [f"Read {choice}"] * bool(advice)
    return source


class FrameFile(Source):
    """A Parquet or Arrow file or a NumPy array, whose columns have types."""

    def __init__(self, frame: pd.DataFrame, flags: Flags):
        if frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex):
            names = [name or "" for name in frame.index.names]
            frame = frame.rename_axis(index=names).reset_index(allow_duplicates=True)
        self.names, self.notes = [str(name).strip() for name in frame.columns], []
        frame = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
        frame = frame.drop(index=list(flags.skip), errors="ignore")
        frame = frame.iloc[: max(len(frame) - flags.skip_footer, 0)].iloc[: flags.rows]
        self._table, self.flags = frame.copy(deep=False), flags
        self._texts = {c for c, dtype in enumerate(frame.dtypes) if dtype.kind not in "iufM"}
        for column in self._texts:
            self._table[column] = frame[column].astype(object).map(_plain)

    def read(self, labels: list[int], decimal: str) -> pd.DataFrame:
        self.empty = []  # No line is blank by accident here, so a row of gaps is a round.
        return self._table

    def rows_with_marks(self, columns: list[int]) -> Iterable[Row]:
        return self.rows() if self._texts.intersection(columns) else ()

    def rows(self) -> Iterator[Row]:
        rows = (Row(n, trimmed([*map(_plain, x)])) for n, *x in self._table.itertuples(name=None))
        return (row for row in rows if row.cells)


def _read_columns(path: Path, kind: str) -> pd.DataFrame:
    from pyarrow.dataset import dataset

    table = dataset(path, format=kind)
    require_at_most(table.count_rows() * len(table.schema), MOST_CELLS, "cells")
    return table.to_table().to_pandas()


def _read_array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, "r")
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a table of numbers")
    require_at_most(array.size, MOST_CELLS, "cells")
    return pd.DataFrame(np.array(array, float)).rename(columns=lambda n: f"column {n + 1}")


def _plain(cell: object) -> object:
    """A number as it is, a gap as "", and anything else, such as a date or TRUE, as text."""
    is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
    return "" if pd.isna(cell) is True else cell if is_number else str(cell)
