"""What the text of a cell means as a number, and how messages speak of cells."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real

_GAPS = ("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing")
_MARKS = ("-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".")
MISSING = frozenset({*_MARKS, "NaN", *_GAPS, *map(str.upper, _GAPS), *map(str.title, _GAPS)})

_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"(e[+-]?\d+)?|[+-]?inf(inity)?",
        re.IGNORECASE,
    )
    for decimal, other in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", other + _SPACERS) for mark, other in (".,", ",.")}
_QUANTITY = re.compile(r"[-+(]?[$€£¥]?\s*-?\d[\d.,\s]*([$€£¥%)]|\s[^\W\d]{1,3})?")


class BadRow(ValueError):
    """A fault in a row, which may be a title or a footer."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def is_missing(cell: object) -> bool:
    return cell.strip().lower() in MISSING if isinstance(cell, str) else cell != cell


def to_number(cell: object, decimal: str) -> float | None:
    """The cell's value, NaN if it is missing, or None if it is not a number."""
    if is_missing(cell):
        return math.nan
    if isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
        return float(cell)
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    return float(text.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(text) else None


def is_number(cell: object) -> bool:
    """Whether it is a number with either decimal mark."""
    return not is_missing(cell) and any(to_number(cell, mark) is not None for mark in ".,")


def is_meant_as_number(cell: object) -> bool:
    """Whether it is a number, or one with a unit, such as 12% or $5."""
    return is_number(cell) or bool(_QUANTITY.fullmatch(str(cell).strip()))


def plain(text: str) -> str:
    """One spelling for names that print alike: one kind of space, hyphen and accent."""
    seen = "".join(x for x in text if unicodedata.category(x) != "Cf")
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u2010\u2011]", "-", seen)).split())


def name_key(name: str) -> str:
    return plain(name).casefold()


def quoted(cell: object) -> str:
    """A user's text for a message: short, and with control characters spelt out."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[object], most: int = 100) -> str:
    shown = ", ".join(quoted(item) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most} more" if len(items) > most else "")


def checks_gap_marks(na: Sequence[str] | None) -> bool:
    """`--na none` says that a value such as -999 is real."""
    return "none" not in map(str.lower, na or ())
