"""Columns of cells as columns of numbers. A column may hold numbers or words, but never both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import BadRow, is_meant_as_number, quoted, to_number
from olearn_jax._tables.gap_marks import without_marks
from olearn_jax._tables.source import Source


class Numbers(NamedTuple):
    source: Source
    decimal: str
    na: Sequence[str]

    def of(self, cells: pd.Series, column: int, is_required: bool) -> np.ndarray | None:
        """In float64, with NaN for a gap. None for a column of words that is not required."""
        marks = [to_number(text, mark) for text in self.na for mark in (self.decimal, ".")]
        gaps = [mark for mark in marks if mark is not None]
        if cells.dtype.kind in "iuf":
            return without_marks(cells.to_numpy(float, na_value=np.nan), gaps)
        codes, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
        na = {text.strip().casefold() for text in self.na}
        numbers = [
            np.nan if str(cell).strip().casefold() in na else to_number(cell, self.decimal)
            for cell in distinct
        ]
        values = without_marks(np.array(numbers, float), gaps)
        words = [code for code, number in enumerate(numbers) if number is None]
        if not words:
            return values[codes]
        has_units = any(is_meant_as_number(distinct[code]) for code in words)
        if is_required or has_units or not np.isnan(values).all():
            line = cells.index[np.argmax(codes == words[0])]
            raise self._bad_word(str(cells[line]).strip(), line, column, is_required)
        return None

    def _bad_word(self, word: str, line: int, column: int, is_required: bool) -> BadRow:
        advice = f"correct it, or give --na {quoted(word)} if it marks a gap"
        if is_meant_as_number(word) and {".", ","} & set(word):
            advice = f"the decimal mark is taken to be {self.decimal!r} (--decimal); {advice}"
        if not is_required:
            advice += ", or leave the column out with --exclude"
        if len(self.source.names) == 1:
            advice = "if it is several cells, give --separator"
        place = self.source.place(line, column)
        return BadRow(line, f"{place} holds {quoted(word)}, which is not a number; {advice}")


def find_decimal(source: Source, columns: list[int]) -> str:
    """The decimal mark of the first cell in these columns that can be read in only one way."""
    doubt = None
    for line, cells in source.rows_with_marks(columns):
        for column in (c for c in columns if c < len(cells) and isinstance(cells[c], str)):
            text = str(cells[column])
            marks = [mark for mark in ".," if to_number(text, mark) is not None]
            if marks and {".", ","} & set(text) and any(map(str.isdigit, text)):
                if len(marks) == 1 or (source.separator == "," and "." in text):
                    return marks[0]
                doubt = doubt or f"{source.place(line, column)} holds {quoted(text)}"
    if doubt:
        raise ValueError(
            f"{doubt}, and no other cell shows whether that mark starts the decimals or groups "
            "the thousands; give the decimal mark with --decimal . or --decimal ,"
        )
    return "."
