"""The figure of `olearn sweep`, and how every command writes its figure."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from olearn_jax import plots
from olearn_jax.plots._lines import MOST_LINES
from olearn_jax.plots._regret import numeric_axes
from olearn_jax.plots._series import described, plot_label
from olearn_jax.stats._choosing import choose
from olearn_jax.stats._parts import Parts

MOST_PANELS = 6
_LETTER = 0.08  # Its width, in inches.


def save(figure: Figure, kind: str, file: Path | BinaryIO, dpi: int = 200) -> None:
    """With no date and no random names in it, so that one result always gives one file."""
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    figure.set_dpi(dpi)
    if layout := figure.get_layout_engine():  # Left to `savefig`, this would draw it all twice.
        layout.execute(figure)
        figure.set_layout_engine(None)
    # Many journals refuse Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "olearn"}):
        figure.savefig(file, dpi=dpi, format=kind, metadata=undated)


def of_sweep(against: dict[str, Parts]) -> tuple[Figure, bool]:
    """A column for each adversary, with regret by setting and over time, and whether all fit."""
    learners = next(iter(against.values()))
    has_settings = any("learners" in x[axis].attrs for x in learners.values() for axis in x.dims)
    panels = list(itertools.islice(_panels(against, has_settings), MOST_PANELS + 1))
    are_all, panels = len(panels) <= MOST_PANELS, panels[:MOST_PANELS]
    are_few = len(learners) <= MOST_LINES
    by_setting = are_few and any(
        numeric_axes(part) for _, parts in panels for part in parts.values()
    )
    over_time = are_few and any("round" in part.dims for part in learners.values())
    rows = max(by_setting + over_time, 1)
    size = (4.8, 3.8 * rows) if by_setting or over_time else (2.6, 1 + 0.3 * len(learners))
    figure = Figure(figsize=(1.4 + size[0] * len(panels), 0.6 + size[1]), layout="constrained")
    grid = figure.subplots(rows, len(panels), squeeze=False)
    for column, (title, parts) in zip(grid.T, panels, strict=True):
        best = dict(_at_middle(name, x.study) for name, x in choose(parts).items())
        if by_setting and any(map(numeric_axes, parts.values())):
            plots.regret_by_setting(parts, ax=column[0])
        if over_time:
            plots.regret_over_time(best, ax=column[-1])
        if not by_setting and not over_time:
            plots.regret_by_learner(best, ax=column[0])
            is_new = column[0] is grid[0, 0] or _labels(column[0]) != _labels(grid[0, 0])
            column[0].tick_params(labelleft=is_new)
            if column[0] is not grid[0, -1]:
                column[0].get_legend().remove()
        column[0].set_title(plot_label(title))
    if not by_setting and not over_time:  # The learners' names stand beside the axes.
        figure.set_figwidth(figure.get_figwidth() + _LETTER * max(map(len, _labels(grid[0, 0]))))
    return figure, are_all


def of_games(against: dict[str, Parts]) -> tuple[Figure, bool]:
    """A column for each game, with the gaps of the average and last play, and whether all fit."""
    games = list(against.items())[:MOST_PANELS]
    figure = Figure(figsize=(1.4 + 4.8 * len(games), 8.2), layout="constrained")
    grid = figure.subplots(2, len(games), squeeze=False)
    for column, (game, parts) in zip(grid.T, games, strict=True):
        best = dict(_at_middle(name, x.study) for name, x in choose(parts, of="gap").items())
        draw = plots.regret_over_time if len(best) <= MOST_LINES else plots.regret_by_learner
        draw(best, of="gap", ax=column[0]).set_title(plot_label(game))
        draw(best, of="last_gap", ax=column[1])
    return figure, len(games) == len(against)


def _labels(ax: Axes) -> list[str]:
    return [text.get_text() for text in ax.get_yticklabels()]


def _panels(against: dict[str, Parts], has_settings: bool) -> Iterator[tuple[str, Parts]]:
    """If no learner has a grid, the adversary's first is the one to go along."""
    for name, parts in against.items():
        first = next(iter(parts.values()))
        axes = [x for x in numeric_axes(first) if "adversaries" in first[x].attrs][
            not has_settings :
        ]
        for place in np.ndindex(*(first.sizes[axis] for axis in axes)):
            at = dict(zip(axes, place, strict=True))
            title = ", ".join([name, *described(first.isel(at), axes)])
            yield title, {learner: part.isel(at) for learner, part in parts.items()}


def _at_middle(name: str, study: xr.Dataset) -> tuple[str, xr.Dataset]:
    """At the middle of any grid along which no setting was chosen, which joins its name."""
    middle = {axis: study.sizes[axis] // 2 for axis in numeric_axes(study)}
    return ", ".join([name, *described(study.isel(middle), middle)]), study.isel(middle)
