"""Keeping users' names and labels as text, in a spreadsheet, a plot and a terminal."""

import os
import re
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import pandas as pd

# With this, a lone carriage return inside a name is quoted too, and starts no row.
LINE_END = "\r\n"
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-](([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|inf)")


def write_csv(frame: "pd.DataFrame", path: os.PathLike | TextIO, *, index: bool = True) -> None:
    """Write UTF-8 with every digit. Text that a spreadsheet would run gets a leading apostrophe."""
    frame = frame.copy(deep=False)
    for position in (n for n, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
        frame.isetitem(position, frame.iloc[:, position].map(as_text))
    frame = frame.rename(index=as_text if frame.index.dtype.kind == "O" else None, columns=as_text)
    frame = frame.rename_axis(index=as_text, columns=as_text)
    frame.to_csv(path, index=index, lineterminator=LINE_END)


def printable(value: object) -> str:
    """Text with its control characters spelt out."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(value))


def as_text(value: object) -> object:
    runs = isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if runs else value
