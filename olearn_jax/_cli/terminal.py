"""Printing, in which users' text is never taken for markup or for control codes."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real

from olearn_jax._tables.writing import printable

_WORDINGS = {
    r"replace it with NaN \((--na \S+)\)": r"give \1",
    r"\w+=\w* \((--[^)]+)\)": r"\1",
    r"\w+=N, or (--\w+ N),": r"\1",
    r"reset_index\(drop=True\) or ": "",
    r"use combine_long( or --series)?": "give --series",
    r"convert (it|them),? (as )?with pd\.to_datetime": "give --date-format",
    r"or drop this one": "or --exclude this one",
    r"; an? \w+ \w+ is NaN": "; leave the cell empty if it is not known",
    r"give it NaN": "give it an empty cell",
    r"\bexperts=": "--columns",
    r"\bblock=(?=')": "--block ",
    r"\b(series|issued|model|delay|block|target)=": r"--\1",
    r"\bol\.(?=[A-Z])": "",
    r"^(bounds|delay|block|revisable|seed|issued|bias)\b": r"--\1",
    r"^level\b": "--intervals",
    r"(?<=leave out )(block|loss) and (delay|gradient)": r"--\1 and --\2",
}


def say(text: object = "") -> None:
    print(printable(text))


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Numbers go right, to six digits, and NaN is blank. No cell is ever cut short."""
    columns = []
    for name, *cells in zip(header, *rows, strict=True):
        texts = [printable(name), *map(_cell, cells)]
        width = max(map(len, texts))
        align = str.rjust if any(_is_number(x) and x == x for x in cells) else str.ljust
        columns.append([align(text, width) for text in (texts[0], "-" * width, *texts[1:])])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _is_number(cell: object) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def _cell(cell: object) -> str:
    if not _is_number(cell) or isinstance(cell, int):
        return printable(cell)
    return f"{cell:.6g}" if cell == cell else ""


@contextlib.contextmanager
def in_flags() -> Iterator[None]:
    """The library's messages, with the command's flags in place of Python's arguments."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except (ValueError, TypeError) as error:
        error.args = (_reworded(str(error)),)
        raise
    finally:
        for warning in caught:
            warnings.warn(_reworded(str(warning.message)), warning.category, stacklevel=1)


def _reworded(message: str) -> str:
    for pattern, wording in _WORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message
