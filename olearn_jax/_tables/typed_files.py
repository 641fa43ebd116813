"""Excel, Parquet and NumPy files, whose cells have types."""

import importlib
import io
import numbers
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import listed, quoted
from olearn_jax._tables.header import Row, trimmed
from olearn_jax._tables.source import MOST_BYTES, MOST_CELLS, Extent, Source, require_at_most

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet as Sheet


class Workbook(Source):
    """One sheet of an Excel file. pandas' own reader would turn #DIV/0! into a missing value."""

    def __init__(self, path: Path, sheet: str | None, extent: Extent):
        openpyxl = _extra("openpyxl", "excel")
        try:
            with zipfile.ZipFile(path) as archive:
                require_at_most(sum(x.file_size for x in archive.infolist()), MOST_BYTES, "bytes")
            content = path.read_bytes()
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
                for computed in (True, False)
            )
        except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
            raise ValueError(f"it is not an Excel workbook ({error})") from None
        except TypeError as error:
            raise ValueError(
                f"openpyxl refuses a malformed part of it, such as its date of creation ({error}); "
                "open it and save it again, or save it as .csv"
            ) from None
        titles = [page.title for page in values.worksheets]
        title = _choose_sheet(titles, sheet)
        self._rows = [Row(*x) for x in enumerate(_cells(values[title], formulas[title]), 1)]
        while self._rows and not self._rows[-1].cells:
            self._rows.pop()
        if not self._rows:
            raise ValueError(f"the sheet {quoted(title)} is empty; --sheet takes {listed(titles)}")
        choice = f"the sheet {quoted(title)}; --sheet takes {listed(titles)}"
        self.advice = f". This is {choice}" * (len(titles) > 1)
        try:
            super().__init__(extent)
        except ValueError as error:
            raise ValueError(f"{error}{self.advice}") from None
        self.notes[:0] = [f"Read {choice}"] * (len(titles) > 1)

    def read(self, labels: list[int], decimal: str) -> pd.DataFrame:
        rows = dict(self._data(self._rows, empty := list[int]()))
        for line, cells in rows.items():
            self._require_names(Row(line, cells))
        self._note_lines("Skipped as empty", empty)
        padded = [[*cells, *[""] * (len(self.names) - len(cells))] for cells in rows.values()]
        return pd.DataFrame(padded, list(rows), dtype=object)

    def _all_rows(self) -> list[Row]:
        return self._rows


class FrameFile(Source):
    """A Parquet file or a NumPy array, whose columns have types."""

    def __init__(self, frame: pd.DataFrame, extent: Extent):
        if frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex):
            names = [name or "" for name in frame.index.names]
            frame = frame.rename_axis(index=names).reset_index(allow_duplicates=True)
        self.names, self.notes = [str(name).strip() for name in frame.columns], []
        frame = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
        frame = frame.drop(index=list(extent.skip), errors="ignore")
        frame = frame.iloc[: max(len(frame) - extent.skip_footer, 0)].iloc[: extent.rows]
        self._table, self._extent = frame.copy(deep=False), extent
        self._texts = {c for c, dtype in enumerate(frame.dtypes) if dtype.kind not in "iufM"}
        for column in self._texts:
            cells = frame[column]
            self._table[column] = cells.astype(object).map(_plain).where(cells.notna(), "")

    def read(self, labels: list[int], decimal: str) -> pd.DataFrame:
        return self._table

    def rows(self) -> Iterator[Row]:
        return self._all_rows()

    def rows_with_marks(self, columns: list[int]) -> Iterable[Row]:
        return self.rows() if self._texts.intersection(columns) else ()

    def _all_rows(self) -> Iterator[Row]:
        for line, *cells in self._table.itertuples(name=None):
            yield Row(line, trimmed(["" if pd.isna(cell) else _plain(cell) for cell in cells]))


def read_parquet(path: Path) -> pd.DataFrame:
    shape = _extra("pyarrow.parquet", "parquet").read_metadata(path)
    require_at_most(shape.num_rows * shape.num_columns, MOST_CELLS, "cells")
    return pd.read_parquet(path)


def read_array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, "r")
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a table of numbers")
    require_at_most(array.size, MOST_CELLS, "cells")
    return pd.DataFrame(np.array(array, float)).rename(columns=lambda n: f"column {n + 1}")


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f"reading it needs {module.partition('.')[0]}: pip install 'olearn-jax[{extra}]'"
        ) from None


def _choose_sheet(titles: list[str], sheet: str | None) -> str:
    if sheet is None:
        return titles[0]
    numbered = {str(number): title for number, title in enumerate(titles, 1)}
    known = numbered | {title.strip().casefold(): title for title in titles}
    if (key := str(sheet).strip().casefold()) not in known:
        raise ValueError(f"--sheet {quoted(sheet)} is none of its sheets: {listed(titles)}")
    return known[key]


def _cells(values: "Sheet", formulas: "Sheet") -> Iterator[list[object]]:
    """Each row's values. A formula that was never computed stays text, and so is no gap."""
    for page in values, formulas:
        page.reset_dimensions()  # Some programs record them wrongly.
    for cells, written in zip(values.rows, formulas.values, strict=True):
        yield trimmed(
            [
                _plain(formula if cell.value is None and cell.data_type == "n" else cell.value)
                for cell, formula in zip(cells, written, strict=True)
            ]
        )


def _plain(cell: object) -> object:
    """A number as it is, and anything else, such as a date or TRUE, as text."""
    if isinstance(cell, numbers.Number) and not isinstance(cell, bool | complex):
        return cell
    return "" if cell is None else str(cell)
