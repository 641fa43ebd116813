"""Regret over two settings."""

import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes

from olearn_jax.plots._lines import axes_or_new, scale_for
from olearn_jax.plots._regret import numeric_axes
from olearn_jax.plots._series import name_of_regret, plot_label
from olearn_jax.stats._parts import Study, by_learner, kinds_of
from olearn_jax.stats._runs import REPEATS, masked, require_regret, variable

_MOST_TICKS = 8


def heatmap(
    study: Study,
    x: str | None = None,
    y: str | None = None,
    *,
    of: str = "regret",
    higher_is_better: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """One learner's mean final regret over two settings, with a star at its best setting.

    A cell with a masked run is grey, and shows how many it has.

    Args:
        study: The result of `ol.sweep`, or a child of a tree, with no other axes but the runs.
        x: The axis to go across; by default the first numeric one.
        y: The axis to go up; by default the other.
        of: The variable to draw, such as a name in `record=`.
        higher_is_better: Whether the star marks the greatest value.
        ax: Where to draw.
    """
    parts = by_learner(study)
    if len(parts) > 1:
        raise ValueError(
            f"a heat map is of one learner; choose from {list(parts)}, with tree[name] or "
            "study.sel(learner=name)"
        )
    (part,) = parts.values()
    require_regret(part, of)
    regret, grids = variable(part, of), numeric_axes(part)
    regret = regret.mean([dim for dim in REPEATS if dim in regret.dims], skipna=False)
    x = x or next((axis for axis in grids if axis != y), None)
    y = y or next((axis for axis in grids if axis != x), None)
    if x is None or y is None or x == y or not {x, y} <= set(grids):
        raise ValueError(f"a heat map needs two of the study's grids, which are {grids}")
    if others := [str(dim) for dim, size in regret.sizes.items() if dim not in (x, y) and size > 1]:
        raise ValueError(f"choose along {' and '.join(others)} first, with study.sel(...)")
    both = xr.Dataset(
        {"regret": regret, "count": masked(part) + 0 * regret.isnull()},
        {k: part[k].values for k in (x, y)},
    )
    both = both.sortby([x, y]).transpose(y, x, ...)
    values, counts = (both[k].values.reshape(both.sizes[y], -1) for k in ("regret", "count"))

    ax, values = axes_or_new(ax), np.ma.masked_invalid(values)
    ax.grid(False)
    ax.set_facecolor("0.85")
    cells = ax.pcolormesh(*(np.arange(both.sizes[k]) for k in (x, y)), values, norm=_norm(values))
    ax.figure.colorbar(cells, ax=ax, label=name_of_regret(kinds_of([part], of)[0], of))
    chosen = tuple(n for n, name in enumerate((y, x)) if "adversaries" not in part[name].attrs)
    if chosen:
        costs = -values if higher_is_better else values
        rows, columns = np.nonzero(costs == costs.min(chosen, keepdims=True))
        ax.plot(columns, rows, "*", color="white", markeredgecolor="black", markersize=12)
    for row, column in np.argwhere(counts):
        ax.text(column, row, str(counts[row, column]), ha="center", va="center", size="x-small")
    if counts.any():
        ax.set_title(f"{counts.sum():,} masked runs, counted in grey", loc="right", size="small")
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        places = np.arange(0, both.sizes[name], -(-both.sizes[name] // _MOST_TICKS))
        axis.set_ticks(places, [f"{value:.3g}" for value in both[name].values[places]])
        axis.set_label_text(plot_label(name))
    return ax


def _norm(values: np.ma.MaskedArray) -> colors.Normalize:
    scale = scale_for(values.compressed())
    if scale["value"] == "symlog":
        return colors.SymLogNorm(scale["linthresh"])
    return colors.LogNorm() if scale["value"] == "log" else colors.Normalize()
