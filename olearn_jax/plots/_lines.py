"""How a regret and its bound are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from olearn_jax.plots._series import Series

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"
MOST_LINES = len(COLOURS)


def new_axes(count: int) -> list[Axes]:
    """Those of a new figure, up to three in a row."""
    from matplotlib import pyplot

    rows, columns = -(-count // 3), min(count, 3)
    figure = pyplot.figure(figsize=(6 * columns, 4 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def axes_or_new(ax: Axes | None) -> Axes:
    ax = ax or new_axes(1)[0]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def draw_legend(ax: Axes, handles: list[Line2D] | None = None, *, beside: bool = False) -> None:
    """Outside the axes only if the figure's layout makes room for it there."""
    place: dict[str, Any] = {"loc": "best", "framealpha": 0.85, "edgecolor": "none"}
    if ax.figure.figure.get_layout_engine() is not None:
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else below
        longest = max((len(str(x.get_label())) for x in handles or ()), default=0)
        place |= {"frameon": False, "ncols": 1 if beside or longest > 36 else 2}
    ax.legend(handles=handles, fontsize="small", **place)


def draw_lines(
    ax: Axes,
    lines: list[Series],
    bounds: bool,
    fitted: Sequence[Series] = (),
    limit: np.ndarray | None = None,
) -> None:
    """For each: a line, a band and a dashed bound. One with no `x` is level.

    The axis is made to fit the lines that are `fitted`, or else all. `limit` is the line of Lai
    and Robbins. For a bound above the axis, the legend has its last value over time, or its least.
    """
    fitted = fitted or lines
    scale, handles = scale_for(np.concatenate([line.mean.ravel() for line in fitted])), []
    ax.set_yscale(**scale)
    across = np.unique(np.concatenate([line.x for line in lines if line.x is not None]))
    drawn = []
    for colour, line in zip(COLOURS, lines, strict=False):
        x = across if line.x is None else line.x
        mean, low, high, bound = (np.broadcast_to(y, x.shape) for y in line.values)
        style: dict[str, Any] = {"color": colour, "marker": "o" if len(x) < 8 else None}
        handles += ax.plot(x, mean, label=line.label, linewidth=1.8, markersize=4, **style)
        ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        if bounds:
            ax.plot(x, bound, linestyle="--", linewidth=1.1, markersize=2, **style)
            drawn.append((handles[-1], bound[np.isfinite(bound)]))
    top = _fit_to_regrets(ax, fitted, bounds)
    for handle, bound in drawn:
        if bound.size and np.median(bound) > top:
            shown = bound[-1] if ax.get_xlabel() == "round" else bound.min()
            digits = ",.0f" if shown > 99 else ".1f" if shown >= 1 else ".2g"
            handle.set_label(f"{handle.get_label()} (bound {shown:{digits}})")
    if any(bound.size and bound.min() < top for _, bound in drawn):
        handles.append(Line2D([], [], color="0.3", linestyle="--", linewidth=1.1, label="bound"))
    if limit is not None:
        handles += ax.plot(across, limit, ":", color="black", linewidth=1.3, label="Lai-Robbins")
    draw_legend(ax, handles)


def _fit_to_regrets(ax: Axes, lines: Sequence[Series], bounds: bool) -> float:
    """The regrets keep at least half of the axis, and bounds may leave it. Returns its top."""
    scale = ax.yaxis.get_transform()

    def on_axis(arrays: list) -> np.ndarray:
        values = np.concatenate([np.ravel(x) for x in arrays])
        is_drawn = np.isfinite(values) & ((values > 0) | (ax.get_yscale() != "log"))
        return scale.transform(values[is_drawn])

    regrets = on_axis([y for line in lines for y in line.values[:3]])
    if regrets.size and np.ptp(regrets) > 0:
        low, high = regrets.min(), regrets.max()
        highest = on_axis([x.bound for x in lines if bounds] + [[]]).max(initial=high)
        high = min(highest, 2 * high - low)
        margin = 0.04 * (high - low)
        ax.set_ylim(*scale.inverted().transform(np.array([low - margin, high + margin])))
    return ax.get_ylim()[1]


def scale_for(values: np.ndarray) -> dict[str, Any]:
    """A linear scale, unless the values differ so much in size that it would flatten some."""
    values = values[np.isfinite(values)]
    typical = np.quantile(abs(values), 0.2) if values.size else 0
    if typical == 0 or abs(values).max() < 20 * typical:
        return {"value": "linear"}
    if values.min() > typical / 100:
        return {"value": "log"}
    return {"value": "symlog", "linthresh": 10 ** np.floor(np.log10(typical))}


def scale_along(values: np.ndarray) -> str:
    """Logarithmic if the values are spaced more evenly so."""
    values = np.unique(values[np.isfinite(values)]).astype(float)
    if len(values) < 2 or not 0 < 20 * values[0] <= values[-1]:
        return "linear"
    widest = [np.diff(x).max() / np.ptp(x) for x in (values, np.log(values))]
    return "log" if widest[1] <= widest[0] else "linear"
