"""Each learner at its best setting, which is chosen on some runs and reported on the others."""

import warnings
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from olearn_jax._core.ranges import require_within
from olearn_jax._sweep.results.tree import data_tree
from olearn_jax.stats._parts import Parts, Study, by_adversary, by_learner, settings_of
from olearn_jax.stats._runs import REPEATS, by_run, flat, masked, require_regret, run_axis, variable

# The share of the runs that are reported, and have no part in choosing a learner's setting.
HOLDOUT = 0.5


class Choice(NamedTuple):
    """One learner at its best setting, for each point of the other axes.

    Attributes:
        study: Its results on the reported runs. "masked" counts over all its runs and settings.
        cost: Its mean on the runs that chose it, negated if higher is better.
        places: Its index on each axis along which it was chosen.
        edges: For each of those, whether it lies at an end.
        is_held_out: Whether the reported runs had no part in the choice.
    """

    study: xr.Dataset
    cost: xr.Variable
    places: dict[Hashable, xr.DataArray]
    edges: dict[str, xr.Variable]
    is_held_out: bool

    @property
    def at_edge(self) -> xr.Variable:
        return sum(self.edges.values(), xr.Variable((), 0)) > 0


def at_best(
    study: Study,
    *,
    best: str | Iterable[str] | None = None,
    holdout: float = HOLDOUT,
    of: str = "regret",
    higher_is_better: bool = False,
) -> xr.DataTree:
    """Each learner at its best setting, as `summary` chooses it from the same arguments.

    To choose by one variable and report another, give the result to `summary` or to a plot.

    Returns:
        A tree with a child for each learner, which holds the runs that `summary` reports on. The
        chosen settings are its coordinates, and "masked" counts the masked runs at all settings.
    """
    against = by_adversary(parts := by_learner(study))
    if len({run_axis(x) for each in against.values() for x in each.values()}) > 1:
        raise ValueError("these adversaries have unlike runs; choose one with .sel(adversary=...)")
    choices = choose(parts, best, holdout, of, higher_is_better)
    warn_of(choices.items(), holdout)
    return data_tree({name: choice.study for name, choice in choices.items()}, {})


def choose(
    parts: Parts,
    best: str | Iterable[str] | None = None,
    holdout: float = HOLDOUT,
    of: str = "regret",
    higher_is_better: bool = False,
) -> dict[str, Choice]:
    require_within("holdout", holdout, "[0, 1)")
    asked = None if best is None else [best] if isinstance(best, str) else list(best)
    axes = {name: _axes_to_choose(part, asked, of) for name, part in parts.items()}
    for name in asked or ():
        if not any(is_named(axis, name) for own in axes.values() for axis in own):
            known = sorted({x for part in parts.values() for x in _axes_to_choose(part, None, of)})
            raise ValueError(f"no learner has a grid named {name!r}; their grids are {known}")
    # All are reported on the same runs, so that their differences are paired.
    share = holdout if any(parts[k].sizes[x] > 1 for k in parts for x in axes[k]) else 0
    sign = -1 if higher_is_better else 1
    return {name: _chosen(part, axes[name], share, of, sign) for name, part in parts.items()}


def is_named(axis: str, name: str) -> bool:
    return axis == name or axis.endswith(f".{name}")


def _axes_to_choose(part: xr.Dataset, asked: list[str] | None, of: str) -> list[str]:
    if asked is None:
        return [axis for axis in settings_of(part, of) if axis in part.dims]
    axes = [
        str(x) for x in part.dims if x not in (*REPEATS, "round", "expert", "adversary", "player")
    ]
    axes = [x for x in axes if x in part.coords and "adversaries" not in part[x].attrs]
    return [axis for axis in axes if any(is_named(axis, name) for name in asked)]


def _chosen(part: xr.Dataset, axes: list[str], holdout: float, of: str, sign: int) -> Choice:
    require_regret(part, of)
    choosing = reported = part
    if holdout and (axis := run_axis(part)):
        first = int(np.clip(round(part.sizes[axis] * (1 - holdout)), 1, part.sizes[axis] - 1))
        choosing, reported = (part.isel({axis: x}) for x in (slice(first), slice(first, None)))
    costs = by_run(variable(choosing, of))
    means = sign * costs.values.mean(-1)
    cost = xr.Variable(costs.dims[:-1], np.where(np.isnan(means), np.inf, means))
    places, least = (dict(xr.DataArray(cost).argmin(axes)), cost.min(axes)) if axes else ({}, cost)
    is_found = xr.Variable(least.dims, np.isfinite(least.values))
    edges = {x: _is_at_edge(part[x], places[x]) & is_found for x in axes}
    is_random = reported is not part and _differ(by_run(variable(part, of)))
    found = (reported.isel(places) if axes else reported).assign(
        masked=masked(part, [*REPEATS, *axes])
    )
    for axis in () if is_found.values.all() else axes:
        values = found.variables[axis].where(is_found)
        found = found.assign_coords({axis: (values.dims, values.data, part[axis].attrs)})
    return Choice(found, least, places, edges, is_random or all(part.sizes[x] == 1 for x in axes))


def _differ(runs: xr.Variable) -> bool:
    return bool((runs.max("run") > runs.min("run")).any())


def _is_at_edge(axis: xr.DataArray, place: xr.DataArray) -> xr.Variable:
    """A grid of vectors has no edge, and none could go on beyond 0 or infinity."""
    values = axis.values
    ends = [x for x in (values.min(), values.max()) if x != 0 and np.isfinite(x)]
    has_edges = len(values) > 1 and not axis.attrs.get("counts_vectors")
    return place.variable.copy(data=np.isin(values[place.values], ends) & has_edges)


def warn_of(choices: Collection[tuple[str, Choice]], holdout: float) -> None:
    def warn(message: str) -> None:
        warnings.warn(message, RuntimeWarning, stacklevel=4)

    def spelt(settings: xr.Variable, is_edge: xr.Variable) -> str:
        values = flat(settings, is_edge)[is_edge.values.ravel()]
        return " and ".join(f"{x:.3g}" for x in np.unique(values))

    edges = [
        f"{name} ({axis} = {spelt(choice.study.variables[axis], is_edge)})"
        for name, choice in choices
        for axis, is_edge in choice.edges.items()
        if is_edge.any()
    ]
    if named := ", ".join(dict.fromkeys(edges)):
        warn(f"the best setting is at the edge of its grid for {named}; widen the grid")
    if holdout and not all(choice.is_held_out for _, choice in choices):
        warn(
            "with one run, or copies of one, the best setting is reported on the run that chose "
            "it; give seeds=, with Table(..., shuffle=True) for a table, or say holdout=0"
        )
    if lost := {name: None for name, x in choices if x.edges and (x.cost == np.inf).any()}:
        warn(
            f"{', '.join(lost)} has no setting with a finite mean, so none is chosen. On an "
            "unbounded domain the regret of a linear or a linearised loss is infinite"
        )
