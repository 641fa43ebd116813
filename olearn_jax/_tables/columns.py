"""Columns of cells as columns of numbers. A column may hold numbers or words, but never both."""

import numpy as np
import pandas as pd

from olearn_jax._tables.cells import BadRow, is_meant_as_number, quoted, to_number
from olearn_jax._tables.roles import Roles
from olearn_jax._tables.source import Source


def as_numbers(source: Source, cells: pd.DataFrame, roles: Roles, decimal: str) -> pd.DataFrame:
    """The experts' columns, but for those of words or with nothing, and then the target."""
    found, chosen = {}, source.flags.columns
    gaps = np.array([to_number(x, mark) for x in source.flags.na for mark in (decimal, ".")], float)
    gaps = np.append(gaps, np.float32(gaps))  # A file may have stored them so.
    for column in roles.experts + roles.targets:
        values = _numbers(source, cells[column], decimal, bool(chosen) or column in roles.targets)
        if values is not None and source.names[column]:
            found[column] = np.where(np.isin(values, gaps), np.nan, values)
        elif values is not None and not np.isnan(values).all():
            raise ValueError(
                f"column {column + 1} holds numbers but has no name; name it, or give "
                f"--exclude 'column {column + 1}' or --index 'column {column + 1}'"
            )
    if roles.experts and all(np.isnan(found.get(c, np.nan)).all() for c in roles.experts):
        raise ValueError("no expert's column holds a number; check --separator and --columns")
    source.notes += ["Numbers have a decimal comma (--decimal)"] * (decimal == ",")
    return pd.DataFrame(found, cells.index)


def _numbers(
    source: Source, cells: pd.Series, decimal: str, is_required: bool
) -> np.ndarray | None:
    """In float64, with NaN for a gap. None for a column of words that is not required."""
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
    na = {text.strip().casefold() for text in source.flags.na}
    numbers = [
        np.nan if str(cell).strip().casefold() in na else to_number(cell, decimal)
        for cell in distinct
    ]
    values = np.array(numbers, float)
    if not (words := [code for code, number in enumerate(numbers) if number is None]):
        return values[codes]
    has_units = any(is_meant_as_number(distinct[code]) for code in words)
    if not (is_required or has_units) and np.isnan(values).all():
        return None
    line, word = cells.index[np.argmax(codes == words[0])], str(distinct[words[0]]).strip()
    advice = f"correct it, or give --na {quoted(word)} if it marks a gap"
    if is_meant_as_number(word) and {".", ","} & set(word):
        advice = f"the decimal mark is taken to be {decimal!r} (--decimal); {advice}"
    if not is_required:
        advice += ", or leave the column out with --exclude"
    if len(source.names) == 1:
        advice = "if it is several cells, give --separator"
    place = source.place(line, cells.name)
    raise BadRow(line, f"{place} holds {quoted(word)}, which is not a number; {advice}")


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
