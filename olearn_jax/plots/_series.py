"""From a study to the labelled series that a plot draws."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from olearn_jax._engine.records import is_own
from olearn_jax._tables.writing import printable
from olearn_jax.stats._bounds import bound_on
from olearn_jax.stats._choosing import HOLDOUT, choose
from olearn_jax.stats._parts import Parts, Study, by_adversary, by_learner, kinds_of, settings_of
from olearn_jax.stats._runs import REPEATS, by_run, masked, mean_of, require_regret, variable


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


def panels_of(study: Study, is_one: bool) -> dict[str, Parts]:
    """By title. Several learners get a panel for each adversary, unless all must be in one."""
    against = by_adversary(learners := by_learner(study))
    if len(against) > 1 and len(learners) > 1 and not is_one:
        return against
    is_named = not isinstance(study, xr.Dataset) or "learner" in study.dims
    together = {
        ", ".join([name] * is_named + [adversary] * (len(against) > 1)): part
        for adversary, parts in against.items()
        for name, part in parts.items()
    }
    return {"": together}


def what_to_draw(parts: Parts) -> str:
    """The regret, but the pseudo-regret of bandits if they all have one."""
    each = parts.values()
    rivals = {str(x) for part in each for x in np.ravel(part.get("comparator", ""))}
    has_gaps = rivals == {"best expert"} and all(
        "pseudo_regret" in x and (x["pseudo_regret"].notnull() | x["regret"].isnull()).all()
        for x in each
    )
    return "pseudo_regret" if has_gaps and any("bound_kind" in x for x in each) else "regret"


def at_best_in(parts: Parts, of: str, higher_is_better: bool) -> Parts:
    """At the settings, and on the runs, of `summary`."""
    return {name: x.study for name, x in choose(parts, None, HOLDOUT, of, higher_is_better).items()}


def at_best_but_for(
    part: xr.Dataset, kept: str | None, of: str, higher_is_better: bool
) -> xr.Dataset:
    """Through the best setting, on all the runs."""
    places = choose({"": part}, None, 0, of, higher_is_better)[""].places
    return part.isel({axis: place for axis, place in places.items() if axis != kept})


def series_of(
    parts: Parts,
    along: Mapping[str, str | None],
    confidence: float | None,
    of: str,
    suffix: str = "",
) -> tuple[list[Series], str]:
    """A series for each point of the other axes, and the name of the regret if they share one."""
    found, points, plain = [], [], name_of_regret("", of)
    for name, part in parts.items():
        require_regret(part, of)
        axis = along.get(name)
        part = part.sortby(axis) if axis and axis in part.dims else part
        others = [str(x) for x in variable(part, of + suffix).dims if x not in (axis, *REPEATS)]
        if others:  # A record's entries have no labels.
            part = part.assign_coords({x: part[x] for x in others})
        for place in np.ndindex(*(part.sizes[dim] for dim in others)):
            points.append(point := part.isel(dict(zip(others, place, strict=True))))
            line = _summarised(point, axis, of, suffix, confidence)
            chosen = [x for x in settings_of(point, of) if name and x not in (axis, *others)]
            chosen = [x for x in chosen if point[x].ndim == 0 and point[x].notnull()]
            words = [name] * bool(name) + described(point, [*others, *chosen])
            if count := int(masked(point, point.dims).values):
                words = words or [plain]
                words[-1] += f" ({count:,} masked)"
            delta = np.ravel(point.get("bound_delta", np.nan))
            if np.isfinite(line.bound).any() and np.isfinite(delta).any():
                words = [*(words or [plain]), f"bound at {100 - 100 * np.nanmax(delta):.3g}%"]
            found.append(line._replace(label=", ".join(words)))
    kinds = [""] * len(points) if of == "pseudo_regret" else kinds_of(points, of)
    is_mixed = len(set(kinds)) > 1
    for n, (line, kind) in enumerate(zip(found, kinds, strict=True)):
        label = f"{line.label} (vs. {kind})" if is_mixed else line.label
        found[n] = line._replace(label=plot_label(label or plain))
    axes = (part[x] for part in parts.values() for x in part.dims if part.sizes[x] > 1)
    if of != "pseudo_regret" and not is_own(of):
        is_mixed |= any("changes_game" in axis.attrs for axis in axes)
    return found, f"{plain}, of unlike kinds" if is_mixed else name_of_regret(kinds[0], of)


def plot_label(name: object) -> str:
    """A name that matplotlib neither typesets as mathematics nor leaves out of a legend."""
    text = printable(name).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def name_of_regret(kind: str, of: str = "regret") -> str:
    name = of if is_own(of) else of.replace("pseudo_", "pseudo-").replace("_", " ")
    return plot_label(f"{name} vs. {kind}" if kind else name)


def described(point: xr.Dataset, axes: Iterable[str]) -> list[str]:
    values = {axis: point[axis].item() for axis in axes}
    return [x if isinstance(x, str) else f"{axis} = {x:.3g}" for axis, x in values.items()]


def _summarised(
    point: xr.Dataset, axis: str | None, of: str, suffix: str, confidence: float | None
) -> Series:
    """The results have no dimensions but `axis` and the runs."""
    regret, bound = variable(point, of + suffix), bound_on(point, of, suffix)
    regret, bound = (
        x.copy(data=np.where(np.isfinite(x.values), x.values, np.nan)) for x in (regret, bound)
    )
    first, shape = ([axis], (point.sizes[axis], -1)) if axis else ([], (-1,))
    runs, bounds = (x.transpose(*first, ...).values.reshape(shape) for x in (regret, bound))
    low, high = np.quantile(runs, (0.1, 0.9), -1)
    if confidence is not None:
        _, low, high = mean_of(by_run(regret).values, confidence)
    x = point[axis].values if axis else None
    return Series("", x, runs.mean(-1), low, high, bounds.mean(-1))
