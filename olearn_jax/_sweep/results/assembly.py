"""From the jobs' reports to each learner's labelled results."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from olearn_jax._core.bound import KINDS
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.records import OWN
from olearn_jax._sweep.plan.arguments import Plan
from olearn_jax._sweep.players.runs import Report
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.results import attributes, diagnostics
from olearn_jax._sweep.results.tree import StudyTree, Variables, joined

# xarray prints the first six variables of a long list, so the bounds are among them.
_TOTALS = "loss", "regret", "expected_regret", "bound", "tightest_bound", "valid"
_GAPS = "gap", "gap_bound", "gap_valid", "last_gap"
_WITH_CURVES = *_GAPS, *_TOTALS, "surrogate_regret", "expert_regret", "pseudo_regret"
_OF_BANDITS = "pseudo_regret", "covers_regret", "covers_pseudo_regret", "bound_delta", "lai_robbins"
_FINAL = (
    *(*_GAPS, *_TOTALS, "in_expectation", "expert_regret", "surrogate_regret", "bad_round"),
    *(*_OF_BANDITS, "average"),
)
_ENTRIES = {"actions": "action", "outcomes": "outcome"}


def assembled(plan: Plan, tiled: list[TiledJob]) -> StudyTree:
    design, children = plan.design, []
    games = {label: attributes.game_of(x, plan.comparator) for label, x in design.learners.items()}
    of_axes = attributes.of_axes(design, plan.comparator, games)
    axes = {name: (name, labels, of_axes.get(name)) for name, labels in design.coordinates.items()}
    has_bandits = any("kind" in job.runs.report for job in tiled)
    for place, (label, learner) in enumerate(design.learners.items()):
        own = [x for x in tiled if x.job.position.get("learner", 0) == place]
        sizes = design.sizes_for(label)
        variables = joined(sizes, [(job.job.position, _variables(plan, job)) for job in own])
        coordinates: dict[str, object] = {axis: axes[axis] for axis in sizes}
        used = {dim for x in variables.values() for dim in x.dims}
        if "round" in used:
            coordinates["round"] = plan.checkpoints
        if "gap" in variables:
            coordinates["player"] = np.arange(variables["regret"].sizes["player"])
        has_experts = learner.game.comparator == "best expert" and "expert" in used
        if has_experts and plan.columns is not None:
            coordinates["expert"] = list(plan.columns)
        game = {attributes.GAME: games[label].line(design.name_of(label))}
        coordinates["comparator"] = (), Measure(learner, plan.comparator).name, game
        if has_bandits:  # Without them, "in_expectation" says all.
            coordinates["bound_kind"] = _kind_of_bound(own[-1].runs.report)
        if "learner" in axes:
            coordinates["learner"] = label
        children.append(xr.Dataset(variables, coordinates, diagnostics.of_study(design, own)))
    attrs = children[0].attrs if len(children) == 1 else diagnostics.of_study(design, tiled)
    own_names = [design.own_names(label) for label in design.learners]
    return StudyTree(children, list(design.coordinates), own_names, attrs)


def _variables(plan: Plan, tiled: TiledJob) -> Variables:
    """A job's results, with its settings and sequences split into the study's axes."""
    report, request, job = tiled.runs.report, tiled.request, tiled.job
    sizes, found = job.settings.sizes | job.sequences.sizes, dict[Hashable, xr.Variable]()

    def add(name: str, values: np.ndarray, *dims: str) -> None:
        on_axes = values.reshape((*sizes.values(), *values.shape[2:]))
        found[name] = xr.Variable((*sizes, *dims), on_axes)

    def entries(key: str) -> list[str]:
        """The dimensions of one run's value."""
        name, rank = key.removeprefix(OWN), report[key].ndim - 3
        if "gap" in report and key == name:
            return ["player", "action"][:rank]
        if name in ("weights", "expert_regret"):
            return ["expert"]
        return [f"{_ENTRIES.get(name, name)}_{n}" for n in range(rank)]

    totals = {name: entries(name) for name in _FINAL if name in report}
    for name, dims in totals.items():
        add(name, report[name].take(-1, 2), *dims)

    def add_records(keys: list[str], rows: np.ndarray | int, *dims: str) -> None:
        """Each leaf of a pytree is a variable."""
        for key in (x for k in keys for x in report if x == k or x.startswith(f"{k}.")):
            add(key.removeprefix(OWN), report[key].take(rows, 2), *dims, *entries(key))

    metrics = [OWN + name for name, _ in request.records.metrics]
    if plan.checkpoints is None:
        add_records(metrics, -1)
        return found
    before, after = (np.searchsorted(request.report_rounds, plan.checkpoints - n) for n in (1, 0))
    for name in (x for x in _WITH_CURVES if plan.has_curves and x in totals):
        add(f"{name}_curve", report[name].take(after, 2), "round", *totals[name])
    add_records(request.records.of_rounds, before, "round")
    add_records(metrics, after, "round")
    return found


def _kind_of_bound(report: Report) -> str:
    code = int(report.get("kind", report["in_expectation"]).flat[-1])
    return KINDS[code] if code or np.isfinite(report["bound"]).any() else "none"
