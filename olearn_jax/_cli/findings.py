"""A finished sweep as a file, a printed table and a figure."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from olearn_jax import plots
from olearn_jax._cli.terminal import print_table, say
from olearn_jax._sweep.axes import Design
from olearn_jax._sweep.dataset import TOTALS
from olearn_jax._tables.writing import plot_label, write_csv
from olearn_jax.plots._lines import MOST_LINES

_MOST_PRINTED, _MOST_PANELS = 80, 6


class Findings:
    def __init__(self, study: xr.Dataset, learners: dict, adversaries: dict) -> None:
        self.study, self.learners, self.adversaries = study, list(learners), list(adversaries)
        design = Design(learners, adversaries, None)
        self.settings = list(dict.fromkeys(design.names))
        self._owned = {
            (x.side, x.owner, n) for n, x in zip(design.names, design.marked, strict=True)
        }
        self.runs = self._runs()

    def _axes_of(self, side: str, name: str) -> list[str]:
        return [axis for axis in self.settings if (side, name, axis) in self._owned]

    def _runs(self) -> pd.DataFrame:
        """A row for each run that was played, and none for the copies along an axis it lacks."""
        parts = []
        for adversary, learner in itertools.product(self.adversaries, self.learners):
            own = self._axes_of("learner", learner) + self._axes_of("adversary", adversary)
            pair = self.study[list(TOTALS)].sel(learner=[learner], adversary=[adversary])
            pair = pair.isel({axis: 0 for axis in self.settings if axis not in own}, drop=True)
            parts.append(pair.to_dataframe().reset_index())
        seed = ["seed"] if "seed" in self.study.dims else []
        order = [
            "adversary",
            "learner",
            *self.settings,
            *seed,
            *TOTALS[:-1],
            "comparator",
            TOTALS[-1],
        ]
        return pd.concat(parts, ignore_index=True)[order]

    def write(self, path: Path) -> None:
        write_csv(self.runs, path, index=False)

    def print(self) -> None:
        keys = ["adversary", "learner", *self.settings]
        rows = self.runs.groupby(keys, sort=False, dropna=False, as_index=False).agg(
            regret=("regret", "mean"),
            worst=("regret", "max"),
            bound=("bound", "mean"),
            valid=("valid", "all"),
        )
        seeds = self.study.sizes.get("seed", 1)
        if is_long := len(rows) > _MOST_PRINTED and self.settings:
            chosen = rows.groupby(keys[:2], sort=False)["regret"].agg(["idxmin", "idxmax"])
            rows = rows.loc[pd.unique(chosen.to_numpy().ravel())]
        rows["valid"] = rows["valid"].map({True: "yes", False: "no"})
        rows = rows if seeds > 1 else rows.drop(columns="worst")
        print_table(list(rows.columns), rows.itertuples(index=False))
        rivals = " or the ".join(dict.fromkeys(self.runs["comparator"]))
        say(
            f"Regret is against the {rivals}"
            + (f", after {rounds:,} rounds" if (rounds := self.study.attrs.get("rounds")) else "")
            + (f": its mean and its worst over {seeds} seeds." if seeds > 1 else ".")
        )
        for line in self.study.attrs["reasons"].splitlines():
            say(f"Not valid for {line}.")
        if self.runs["in_expectation"].any():
            say("The bound of a learner that samples is on its expected regret.")
        if is_long:
            say("These are each learner's best and worst settings; results.csv has them all.")

    def draw(self, path: Path) -> None:
        """A column for each adversary: regret against the first setting, and against time."""
        by_learner = [axis for name in self.learners for axis in self._axes_of("learner", name)]
        setting = next(iter(by_learner or self.settings), None)
        panels = list(itertools.islice(self._panels(setting), _MOST_PANELS + 1))
        if len(panels) > _MOST_PANELS:
            say(f"The figure shows the first {_MOST_PANELS} adversaries or settings of them.")
            panels.pop()
        are_few = len(self.learners) <= MOST_LINES
        by_setting, over_time = are_few and setting, are_few and "round" in self.study.dims
        rows = max(bool(by_setting) + over_time, 1)
        size = (4.8, 3.8 * rows) if by_setting or over_time else (2.6, 1 + 0.3 * len(self.learners))
        figure = Figure(figsize=(1.4 + size[0] * len(panels), 0.6 + size[1]), layout="constrained")
        grid = figure.subplots(rows, len(panels), squeeze=False)
        for column, (title, part) in zip(grid.T, panels, strict=True):
            if by_setting:
                plots.regret_by_setting(self._at_best(part, setting), setting, ax=column[0])
            if over_time:
                plots.regret_over_time(self._at_best(part), ax=column[-1])
            if not by_setting and not over_time:
                plots.regret_by_learner(self._at_best(part, named=False), ax=column[0])
                column[0].tick_params(labelleft=column[0] is grid[0, 0])
                if column[0] is not grid[0, -1]:
                    column[0].get_legend().remove()
            column[0].set_title(plot_label(title))
        figure.savefig(path, dpi=200)

    def _panels(self, setting: str | None) -> Any:
        for name in self.adversaries:
            axes = [axis for axis in self._axes_of("adversary", name) if axis != setting]
            for place in np.ndindex(*(self.study.sizes[axis] for axis in axes)):
                part = self.study.sel(adversary=name).isel(dict(zip(axes, place, strict=True)))
                yield name + _described(part, axes), part

    def _at_best(self, part: xr.Dataset, kept: str | None = None, named: bool = True) -> xr.Dataset:
        """Each learner at the settings that give it the least bound, but for one axis.

        Without a bound, it is at those that give it the least regret.
        """
        open_axes = [axis for axis in self.settings if axis in part.dims]
        chosen, names = [], []
        for name in self.learners:
            own = part.sel(learner=name)
            if open_axes:
                has_bound = (own["valid"] & np.isfinite(own["bound"])).any()
                cost = own["bound"].where(own["valid"], np.inf) if has_bound else own["regret"]
                mean = cost.mean([x for x in cost.dims if x not in open_axes])
                best: Any = mean.argmin(open_axes)
                own = own.isel({axis: best[axis] for axis in open_axes if axis != kept})
            mine = self._axes_of("learner", name) + self._axes_of("adversary", own.adversary.item())
            shown = [axis for axis in open_axes if axis in mine and axis != kept]
            names.append(name + (_described(own, shown) if named else ""))
            chosen.append(own.reset_coords(drop=True))
        return xr.concat(chosen, pd.Index(names, name="learner"))


def _described(part: xr.Dataset, axes: list[str]) -> str:
    return "".join(f", {axis} = {part[axis].item():.3g}" for axis in axes)
