"""Regret beside its bound, from the dataset of a sweep or the tree of a comparison."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from olearn_jax.plots._lines import (
    COLOURS,
    MOST_LINES,
    axes_or_new,
    draw_legend,
    draw_lines,
    new_axes,
    scale_along,
    scale_for,
)
from olearn_jax.plots._series import (
    Series,
    at_best_but_for,
    at_best_in,
    name_of_regret,
    panels_of,
    plot_label,
    series_of,
    what_to_draw,
)
from olearn_jax.stats._bounds import has_bound
from olearn_jax.stats._choosing import is_named
from olearn_jax.stats._parts import Parts, Study, settings_of
from olearn_jax.stats._runs import REPEATS, variable
from olearn_jax.stats._single_run import Results, as_study


def regret_by_setting(
    study: Study,
    setting: str | None = None,
    *,
    of: str | None = None,
    higher_is_better: bool = False,
    bounds: bool = True,
    confidence: float | None = None,
    ax: Axes | Iterable[Axes] | None = None,
) -> Axes:
    """The final regret against a swept setting, with a line for each point of the other axes.

    The line is the mean over seeds or sequences, and has a gap where one of them is masked. The
    dashed bound is left out wherever it is not valid. The regrets fill at least half of the axis,
    and the legend gives the value of a bound that is mostly above it.

    Args:
        study: The result of `ol.sweep` or `ol.compare`, or a selection from it. A learner without
            the setting is level. In a tree, each is at its best along its other grids.
        setting: The axis to go along; by default the first numeric one, or each learner's first.
        of: The variable to draw: by default "regret", or "pseudo_regret" for bandits that all have
            one. It may be a name in `record=`. A bound is drawn only beside the quantity that it is
            about.
        higher_is_better: Whether the best setting in a tree has the greatest mean of that variable.
        bounds: Whether to draw the bounds.
        confidence: With a level such as 0.95, the band is a confidence interval for the mean. By
            default it runs from the 10th percentile of the runs to the 90th.
        ax: Where to draw. Several learners against several adversaries get a panel for each
            adversary, unless this is one pair of axes. The first panel is returned.
    """

    def draw(parts: Parts, of: str, ax: Axes) -> None:
        along = _axes_to_go_along(parts, setting)
        names = list(dict.fromkeys(filter(None, along.values())))
        if not isinstance(study, xr.Dataset):
            parts = {
                k: at_best_but_for(x, along[k], of, higher_is_better) for k, x in parts.items()
            }
        if len(names) > 1:
            labels = {k: f"{k}, by {axis}" if axis else k for k, axis in along.items()}
            parts = {labels[k]: x for k, x in parts.items()}
            along = {labels[k]: x for k, x in along.items()}
        _require_few(parts, along, of)
        lines, regret = series_of(parts, along, confidence, of)
        widest = max((line.x for line in lines if line.x is not None), key=len)
        is_positive = all(line.x is None or line.x.min() > 0 for line in lines)
        ax.set_xscale(scale_along(widest) if is_positive else "linear")
        ax.set(xlabel=plot_label(names[0]) if len(names) == 1 else "setting", ylabel=regret)
        draw_lines(ax, lines, bounds)

    return _in_panels(draw, study, of, ax)


def regret_over_time(
    study: Results,
    *,
    average: bool = False,
    of: str | None = None,
    higher_is_better: bool = False,
    bounds: bool = True,
    confidence: float | None = None,
    ax: Axes | Iterable[Axes] | None = None,
) -> Axes:
    """The regret at each checkpoint, drawn as in `regret_by_setting`.

    Time is logarithmic if the checkpoints are spaced so.

    Args:
        study: The result of `ol.sweep` or `ol.compare` with `checkpoints`, or a selection from it.
            In a tree, each learner is at the setting, and on the runs, of `ol.stats.summary`.
            Or the result of an `ol.run` that has recorded the variable, or a dict of them by name.
        average: Whether to divide the regret and its bound by the number of rounds.
        of: The variable to draw, such as a name in `record=`.
        higher_is_better: Whether the best setting in a tree has the greatest mean of that variable.
        bounds: Whether to draw the bounds and, for the pseudo-regret on one problem with losses of
            0 and 1, the line of Lai and Robbins. That is a lower bound only in the limit.
        confidence: The level of a confidence band for the mean, in place of the percentiles.
        ax: Where to draw, as in `regret_by_setting`.
    """

    def draw(parts: Parts, of: str, ax: Axes) -> None:
        parts = parts if isinstance(study, xr.Dataset) else at_best_in(parts, of, higher_is_better)
        _require_few(parts, along := dict.fromkeys(parts, "round"), of)
        lines, regret = series_of(parts, along, confidence, of, "_curve")
        if average:
            lines = [Series(x.label, x.x, *(y / x.x for y in x.values)) for x in lines]
        ax.set_xscale(scale_along(rounds := np.asarray(lines[0].x)))
        ax.set(xlabel="round", ylabel=f"average {regret}" if average else regret)
        limit = _lai_robbins(parts, rounds, average) if bounds and of == "pseudo_regret" else None
        # A run that diverges is huge just before its NaN.
        draw_lines(ax, lines, bounds, [x for x in lines if np.isfinite(x.mean[-1])], limit)

    return _in_panels(draw, as_study(study, of or "regret", over_time=True), of, ax)


def regret_by_learner(
    study: Results,
    *,
    of: str | None = None,
    higher_is_better: bool = False,
    bounds: bool = True,
    confidence: float | None = None,
    ax: Axes | Iterable[Axes] | None = None,
) -> Axes:
    """The final regret and its bound, in a row for each learner and each point of other axes.

    It takes the arguments of `regret_over_time`.
    """

    def draw(parts: Parts, of: str, ax: Axes) -> None:
        parts = parts if isinstance(study, xr.Dataset) else at_best_in(parts, of, higher_is_better)
        rows, regret = series_of(parts, {}, confidence, of)
        mean, low, high, bound = np.array([row.values for row in rows]).T
        places = np.arange(len(rows))
        ax.hlines(places, low, high, color=COLOURS[0], alpha=0.35, linewidth=4)
        ax.plot(mean, places, "o", color=COLOURS[0], markersize=5, label=name_of_regret("", of))
        if bounds and any(has_bound(x, of) for x in parts.values()):
            ax.plot(bound, places, "|", color=COLOURS[1], markersize=10, mew=2, label="bound")
        ax.set_yticks(places, [row.label for row in rows])
        ax.set(xlabel=regret, ylim=(len(rows) - 0.5, -0.5))
        ax.set_xscale(**scale_for(np.append(mean, bound if bounds else [])))
        ax.minorticks_off()
        draw_legend(ax, beside=True)

    return _in_panels(draw, as_study(study, of or "regret"), of, ax)


def _in_panels(
    draw: Callable[[Parts, str, Axes], None],
    study: Study,
    of: str | None,
    ax: Axes | Iterable[Axes] | None,
) -> Axes:
    panels = panels_of(study, is_one=isinstance(ax, Axes))
    axes = new_axes(len(panels)) if ax is None else np.ravel(np.array(ax, object)).tolist()
    if len(axes) != len(panels):
        raise ValueError(
            f"ax= has {len(axes)} axes; give one, or one for each of {len(panels)} panels"
        )
    for (title, parts), own in zip(panels.items(), axes, strict=True):
        draw(parts, of or what_to_draw(parts), axes_or_new(own))
        if title:
            own.set_title(plot_label(title))
    return axes[0]


def _lai_robbins(parts: Parts, rounds: np.ndarray, average: bool) -> np.ndarray | None:
    found = [x["lai_robbins"].values.ravel() for x in parts.values() if "lai_robbins" in x]
    constants = np.concatenate([[], *found])
    if not (constants := constants[np.isfinite(constants)]).size:
        return None
    is_one_problem = np.allclose(constants, constants[0])
    return constants[0] * np.log(rounds) / (rounds if average else 1) if is_one_problem else None


def _axes_to_go_along(parts: Parts, setting: str | None) -> dict[str, str | None]:
    """Without a name, each learner's first setting or, if none has one, the first grid."""
    grids = {name: numeric_axes(part) for name, part in parts.items()}
    if setting is None:
        own = {k: [x for x in axes if x in settings_of(parts[k])] for k, axes in grids.items()}
        fitting = own if any(own.values()) else grids
    else:
        named = {k: [x for x in axes if is_named(x, setting)] for k, axes in grids.items()}
        fitting = {k: [setting] if setting in axes else axes for k, axes in named.items()}
    if not any(fitting.values()):
        known = list(dict.fromkeys(x for axes in grids.values() for x in axes))
        raise ValueError(
            f"the study has no setting {setting or 'to go along'}; its grids are {known}"
        )
    return {name: next(iter(axes), None) for name, axes in fitting.items()}


def numeric_axes(study: xr.Dataset) -> list[str]:
    dims = [x for x in variable(study, "regret").dims if x not in (*REPEATS, "player")]
    return [str(x) for x in dims if study[x].dtype.kind in "biuf"]


def _require_few(parts: Parts, along: Mapping[str, str | None], of: str) -> None:
    count, axes = 0, {"the learners": None} if len(parts) > 1 else {}
    for name, part in parts.items():
        sizes = variable(part, of if of in part or along[name] != "round" else f"{of}_curve").sizes
        others = {str(x): n for x, n in sizes.items() if x not in (along[name], *REPEATS)}
        count, axes = count + int(np.prod(list(others.values()))), axes | dict.fromkeys(others)
    if count > MOST_LINES:
        raise ValueError(
            f"that would be {count} lines, and a plot can tell {MOST_LINES} apart; choose along "
            f"{' or '.join(axes)} first, with study.sel(...) or ol.stats.at_best(study)"
        )
