"""The library's messages, with the command's flags in place of Python's arguments."""

import contextlib
import re
import warnings
from collections.abc import Iterator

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


@contextlib.contextmanager
def in_flags() -> Iterator[None]:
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
