"""A data frame that sets itself as a paper would: in a terminal, a notebook or LaTeX."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from olearn_jax._tables.writing import printable
from olearn_jax.stats._parts import settings_of
from olearn_jax.stats._runs import flat

_ESCAPES = {x: rf"\{x}" for x in "&%$#_{}"} | {"<": "$<$", ">": "$>$", "|": "$|$"}
_ESCAPES |= {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
# At the start of a row, LaTeX would take these for arguments of the line break before them.
_ESCAPES |= {"[": "{[}", "*": "{*}", "\N{DIVISION SLASH}": "/", "\n": " "}
_OWN_FORMATS = {"columns", "escape", "float_format", "formatters", "header"}


class Table(pd.DataFrame):
    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def __repr__(self) -> str:
        return self._printed().to_string(max_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str | None:
        return self._printed()._repr_html_()

    def _printed(self) -> pd.DataFrame:
        """What pandas derives from a table, such as its `describe()`, is left as it is."""
        if "learner" not in (*self.index.names, *self.columns) or not _intervals(self):
            return pd.DataFrame(self)
        return _PLAIN.cells(self).set_axis(self.index).rename(index=_PLAIN.cell)

    def to_latex(self, buf: Any = None, **options: Any) -> str | None:
        """With text escaped, settings in one column, and intervals as plus or minus.

        It takes the arguments of pandas' method. One that sets the columns or their formats gives
        pandas' own layout.
        """
        if _OWN_FORMATS & options.keys():
            return pd.DataFrame(self).to_latex(buf, **{"escape": True} | options)
        table = self.reset_index() if options.pop("index", True) else self
        if "comparator" in table and table["comparator"].nunique() < 2:
            table = table.drop(columns="comparator")
        cells = _LATEX.cells(table)
        texts = {"setting", *map(_LATEX.text, table.select_dtypes(exclude="number"))}
        layout = "".join("l" if name in texts else "r" for name in cells)
        return cells.to_latex(buf, **{"column_format": layout} | options, index=False, escape=False)


def rows_of(
    name: str, part: xr.Dataset, like: xr.Variable, chosen: Iterable = ()
) -> dict[str, Any]:
    """Columns of the learner's name, and of each entry's coordinates, in row-major order."""
    axes = [*{"adversary"} & set(part.coords), *like.dims, *settings_of(part), *chosen]
    return {"learner": [name] * like.size} | {str(x): flat(part[x].variable, like) for x in axes}


def in_order(tables: list[pd.DataFrame], learners: list[str]) -> pd.DataFrame:
    rows = pd.concat(tables)
    return rows.sort_values(
        "learner", key=lambda x: x.map(learners.index), kind="stable", ignore_index=True
    )


def as_table(
    rows: pd.DataFrame, axes: list[str], settings: list[str], columns: list[str], confidence: float
) -> Table:
    table = Table(rows.set_index(["learner", *axes])[[*settings, *columns]])
    table.attrs = {"settings": settings, "confidence": confidence}
    return table


class _Style(NamedTuple):
    """How to set a user's text, and numbers such as "1.2e+07 ± 3e+05"."""

    text: Callable[[object], str]
    formula: Callable[[str], str]

    def cells(self, table: pd.DataFrame) -> pd.DataFrame:
        settings = [x for x in table.attrs.get("settings", ()) if x in table]
        intervals = _intervals(table)
        hidden = {*settings[1:], *(f"{x}_{end}" for x in intervals for end in ("low", "high"))}
        hidden |= {x for x in ("masked", "at_edge") if x in table and not table[x].any()}
        hidden |= {"at_edge"} if settings else set()
        level = f" ({100 * table.attrs['confidence']:g}% CI)" if "confidence" in table.attrs else ""
        cells = {}
        for name in (x for x in table if x not in hidden):
            if name in settings:
                cells["setting"] = [self._settings(x, settings) for x in table.to_dict("records")]
            elif name in intervals:
                halves = (table[f"{name}_high"] - table[f"{name}_low"]) / 2
                header = self.text(f"{name}{level * bool(halves.any())}")
                cells[header] = list(map(self._interval, table[name], halves))
            else:
                cells[self.text(name)] = list(map(self.cell, table[name].tolist()))
        return pd.DataFrame(cells)

    def cell(self, value: object) -> str:
        if pd.isna(value):
            return "--"
        return self.formula(_number(value)) if isinstance(value, float) else self.text(value)

    def _interval(self, mean: float, half: float) -> str:
        """To the second digit of the interval's half-width."""
        if not (math.isfinite(mean) and half > 0):
            return self.cell(mean)
        if max(abs(mean), half) >= 1e6 or half < 1e-5:
            return self.formula(f"{_number(mean)} ± {_number(half)}")
        places = max(0, 1 - math.floor(math.log10(half)))
        return self.formula(f"{mean:.{places}f} ± {half:.{places}f}")

    def _settings(self, row: dict[str, object], names: list[str]) -> str:
        chosen = [f"{self.text(x)} = {self.cell(row[x])}" for x in names if pd.notna(row[x])]
        return (", ".join(chosen) or "--") + " (edge)" * bool(row.get("at_edge"))


def _intervals(table: pd.DataFrame) -> list[str]:
    numbers = set(table.select_dtypes("floating"))
    return [x for x in numbers if {f"{x}_low", f"{x}_high"} <= numbers]


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _in_latex(formula: str) -> str:
    formula = re.sub(r"e([+-]\d+)", lambda x: rf" \times 10^{{{int(x[1])}}}", formula)
    return "$" + formula.replace("inf", r"\infty").replace("±", r"\pm") + "$"


_PLAIN = _Style(printable, str)
_LATEX = _Style(lambda text: str(text).translate(str.maketrans(_ESCAPES)), _in_latex)
