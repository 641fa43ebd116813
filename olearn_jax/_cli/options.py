"""The flags that several commands have."""

import enum
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

import typer

MOST_CELLS_FOR_ORACLES = 200_000


def flag(text: str, metavar: str | None = None, default: object = None) -> Any:
    return typer.Option(default, help=text, metavar=metavar, show_default=False)


def switch(name: str, text: str) -> bool:
    return typer.Option(False, name, help=text)


def _count(text: str, least: int) -> int:
    return typer.Option(None, help=text, metavar="COUNT", min=least)


class Format(enum.StrEnum):
    PNG, PDF, SVG = "png", "pdf", "svg"


OUT = typer.Option(Path("results"), help="The folder to write in.", metavar="DIR")
FORMAT = typer.Option(Format.PNG, "--format", help="The figure's format.", case_sensitive=False)

# How a file is spelt and where its table lies, by the names of the arguments of `read_table`.
SPELLING = {
    "encoding": (str, flag("The file's encoding, if not UTF-8, such as cp1252.", "NAME", "utf-8")),
    "separator": (str, flag("What separates the cells: a character, tab or space.", "CHAR")),
    "decimal": (str, flag("The decimal mark: . or ,", "CHAR")),
    "na": (list[str], flag("A number or word that marks a gap, or none; repeat it.", "TEXT")),
    "date_format": (str, flag("The dates' format, such as %d/%m/%Y.", "FORMAT")),
    "timezone": (str, flag("The dates' time zone, such as Europe/Paris.", "ZONE")),
}
_ROW_NAMES = "The header lacks a cell for the first column, as in R."
PLACES = {
    "sheet": (str, flag("A workbook's sheet, by name or from 1.", "SHEET")),
    "header": (int, flag("The line of column names, from 1; 0 for none.", "LINE")),
    "skip": (list[int], flag("A line to leave out; repeat it.", "LINE")),
    "rows": (int, _count("Read only so many rows.", least=1)),
    "skip_footer": (int, _count("Leave out so many last rows.", least=0)),
    "row_names": (bool, typer.Option(None, "--row-names", help=_ROW_NAMES)),
    "index": (str, flag("The column of dates or labels, or several as A,B.", "COLUMN")),
    "columns": (list[str], flag("A column to take as an expert; repeat it.", "COLUMN")),
    "exclude": (list[str], flag("A column to leave out; repeat it.", "COLUMN")),
}


def reading_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Put those flags in place of a command's last parameter, `**_`. `given` reads them."""
    *parameters, _ = signature(command).parameters.values()
    for name, (kind, option) in (SPELLING | PLACES).items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind))
    vars(command)["__signature__"] = Signature(parameters)
    return command


def given(command: typer.Context, names: Iterable[str]) -> dict[str, Any]:
    return {name: x for name in names if (x := command.params[name]) not in (None, (), [])}


def refuse(command: typer.Context, flag: str, names: Iterable[str], cures: dict[str, str]) -> None:
    for name in names:
        if getattr(command.get_parameter_source(name), "name", "") == "COMMANDLINE":
            raise ValueError(f"--{name} does not go with {flag}{cures.get(name, '')}")
