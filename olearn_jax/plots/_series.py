"""From a study to the labelled series that a plot draws."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from olearn_jax._tables.writing import plot_label
from olearn_jax.stats._bounds import bound_on
from olearn_jax.stats._choosing import choose
from olearn_jax.stats._runs import (
    REPEATS,
    Parts,
    Study,
    by_adversary,
    by_learner,
    by_run,
    kinds_of,
    masked,
    mean_of,
    settings_of,
    variable,
)


class Series(NamedTuple):
    """The mean regret along `x`, or at one point, with its band and its mean valid bound."""

    label: str
    x: np.ndarray | None
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bound: np.ndarray

    @property
    def values(self) -> tuple[np.ndarray, ...]:
        return self[2:]


def apart(study: Study) -> Parts:
    """Each learner against each adversary, under a label that may be empty."""
    against = by_adversary(by_learner(study))
    is_named = not isinstance(study, xr.Dataset) or "learner" in study.dims
    return {
        ", ".join([name] * is_named + [adversary] * (len(against) > 1)): part
        for adversary, parts in against.items()
        for name, part in parts.items()
    }


def what_to_draw(parts: Parts) -> str:
    """The regret, but the pseudo-regret of bandits if they all have one."""
    each = parts.values()
    rivals = {str(x) for part in each for x in np.ravel(part.get("comparator", ""))}
    has_gaps = rivals == {"best expert"} and all(
        "pseudo_regret" in x and (x["pseudo_regret"].notnull() | x["regret"].isnull()).all()
        for x in each
    )
    return "pseudo_regret" if has_gaps and any("bound_kind" in x for x in each) else "regret"


def parts_of(study: Study, of: str | None) -> tuple[Parts, str]:
    """As `apart`, with each learner of a tree at the setting of `summary`, and what to draw."""
    parts = apart(study)
    of = of or what_to_draw(parts)
    if isinstance(study, xr.Dataset):
        return parts, of
    return {name: x.study for name, x in choose(parts, of=of).items()}, of


def at_best_but_for(part: xr.Dataset, kept: str | None) -> xr.Dataset:
    """Through the best setting, on all the runs."""
    best = choose({"": part}, holdout=0)[""].study
    others = [x for x in settings_of(part) if x in part.dims and x != kept]
    places = {x: (part[x] == best[x].variable).argmax(x).reset_coords(drop=True) for x in others}
    return part.isel(places)


def series_of(
    parts: Parts,
    along: Mapping[str, str | None],
    confidence: float | None,
    of: str,
    suffix: str = "",
) -> tuple[list[Series], str]:
    """A series for each point of the other axes, and the name of the regret if they share one."""
    found, points = [], []
    for name, part in parts.items():
        axis, summary = along.get(name), _summarised(part, of, suffix, confidence)
        others = [str(dim) for dim in summary["mean"].dims if dim != axis]
        summary = summary if axis is None else summary.sortby(axis)
        for place in np.ndindex(*(summary.sizes[dim] for dim in others)):
            own = summary.isel(at := dict(zip(others, place, strict=True)))
            points.append(point := part.isel(at))
            chosen = [x for x in settings_of(own) if name and x not in (axis, *others)]
            chosen = [x for x in chosen if own[x].ndim == 0 and own[x].notnull()]
            words = [name] * bool(name) + [_described(own, x) for x in (*others, *chosen)]
            if count := int(masked(point, point.dims).sum()):
                words[-1:] = [f"{words[-1] if words else 'regret'} ({count:,} masked)"]
            if own["bound"].notnull().any() and np.isfinite(point.get("bound_delta", np.nan)).any():
                words[:] = words or [name_of_regret("", of)]
                words.append(f"bound at {100 - 100 * float(point['bound_delta'].max()):.3g}%")
            values = (own[x].values for x in ("mean", "low", "high", "bound"))
            found.append(Series(", ".join(words), own[axis].values if axis else None, *values))
    kinds = [""] if of == "pseudo_regret" else kinds_of(points, of)
    is_mixed = len(set(kinds)) > 1
    for n, (line, kind) in enumerate(zip(found, kinds, strict=True)):
        label = f"{line.label} (vs. {kind})" if is_mixed else line.label
        found[n] = line._replace(label=plot_label(label or name_of_regret("", of)))
    axes = (part[x] for part in parts.values() for x in part.dims if part.sizes[x] > 1)
    is_mixed |= of != "pseudo_regret" and any("changes_game" in axis.attrs for axis in axes)
    return found, "regret, of unlike kinds" if is_mixed else name_of_regret(kinds[0], of)


def name_of_regret(kind: str, of: str = "regret") -> str:
    name = of.replace("pseudo_", "pseudo-").replace("_", " ")
    return plot_label(f"{name} vs. {kind}" if kind else name)


def _described(point: xr.Dataset, axis: str) -> str:
    value = point[axis].item()
    return value if isinstance(value, str) else f"{axis} = {value:.3g}"


def _summarised(study: xr.Dataset, of: str, suffix: str, confidence: float | None) -> xr.Dataset:
    regret, bound = variable(study, of + suffix), bound_on(study, of, suffix)
    regret, bound = (x.where(np.isfinite(x)).transpose(*regret.dims) for x in (regret, bound))
    bound = bound if "regret" in of else np.nan * bound
    repeats = [dim for dim in regret.dims if dim in REPEATS]
    mean = regret.mean(repeats, skipna=False)
    if confidence is not None:
        _, low, high = mean_of(by_run(regret).transpose(*mean.dims, "run").values, confidence)
    else:
        runs = regret.transpose(*mean.dims, ...).values.reshape(*mean.shape, -1)
        low, high = np.quantile(runs, (0.1, 0.9), -1)
    band = {"low": (mean.dims, low), "high": (mean.dims, high)}
    return xr.Dataset({"mean": mean, "bound": bound.mean(repeats, skipna=False), **band})
