"""The jobs' reports as one labelled dataset, or as one for each learner."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from olearn_jax._core.bound import KINDS
from olearn_jax._engine.measure import Measure
from olearn_jax._engine.records import OWN, Records
from olearn_jax._protocol.learner import Learner
from olearn_jax._sweep.plan.axes import Design, Job
from olearn_jax._sweep.players.tiles import TiledJob
from olearn_jax._sweep.results import attributes, diagnostics
from olearn_jax.comparators import Comparator

if TYPE_CHECKING:
    import xarray

TOTALS = ("loss", "regret", "expected_regret", "bound", "valid", "in_expectation", "tightest_bound")
CURVES = ("loss", "regret", "expected_regret", "bound", "valid", "tightest_bound")
OF_BANDITS = (
    "pseudo_regret",
    "covers_regret",
    "covers_pseudo_regret",
    "bound_delta",
    "lai_robbins",
)
_OPTIONAL = "surrogate_regret", "bad_round", *OF_BANDITS
_ENTRIES = {"actions": "action", "outcomes": "outcome"}
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def report_rounds_for(checkpoints: np.ndarray | None, rounds: int, records: Records) -> np.ndarray:
    """Where the engine reports. A round is recorded at the report before that round."""
    if checkpoints is None:
        return np.array([rounds])
    before = checkpoints - 1 if records.of_rounds else checkpoints
    return np.unique(np.concatenate([before, checkpoints, [rounds]]))


def require_free_names(design: Design, records: Records) -> None:
    taken = {*design.coordinates}
    taken |= {name.rpartition(".")[2] for name in design.names}
    for name in taken.intersection(name for name, _ in records.functions):
        raise ValueError(f"the results already use the name {name!r}; record it under another")


@dataclass(frozen=True)
class Results:
    """A finished study. `columns` are those of the data frame that was played, if one was."""

    design: Design
    tiled: list[TiledJob]
    checkpoints: np.ndarray | None
    has_curves: bool
    comparator: Comparator | None
    columns: Any
    platform: str

    def dataset(self) -> "xarray.Dataset":
        return self._dataset(
            list(self.design.coordinates), self.design.sides["learner"], self.tiled
        )

    def by_learner(self) -> dict[Any, "xarray.Dataset"]:
        """Each learner's results on the axes that it has, under their names in the whole study."""
        found = {}
        for place, (label, learner) in enumerate(self.design.sides["learner"].items()):
            own = {"adversary", "seed", *self.design.names_for(label)}
            axes = [axis for axis in self.design.coordinates if axis in own]
            tiled = [x for x in self.tiled if x.job.position["learner"] == place]
            found[label] = self._dataset(axes, {label: learner}, tiled)
        return found

    def tree(self, learners: Mapping[str, Learner] | None = None) -> "xarray.DataTree":
        """Each child's axes have the names that a sweep of its learner, as given, would have."""
        import xarray

        tree = xarray.DataTree(xarray.Dataset(attrs=self._attributes(self.tiled)))
        adversaries, given = (
            self.design.sides["adversary"],
            learners or self.design.sides["learner"],
        )
        for label, part in self.by_learner().items():
            alone = Design(given[label], adversaries, None).names
            names = dict(zip(self.design.names_for(label), alone, strict=True))
            tree[label] = part.rename({old: new for old, new in names.items() if old != new})
        return tree

    def _attributes(self, tiled: list[TiledJob]) -> dict[str, Any]:
        lengths, played = {job.request.rounds for job in tiled}, [x.runs.report for x in tiled]
        found: dict[str, Any] = {"rounds": lengths.pop()} if len(lengths) == 1 else {}
        found["reasons"] = diagnostics.reasons(self.design, [job.job for job in tiled], played)
        return found | {"engine": diagnostics.engine_of(played), "platform": self.platform}

    def _dataset(self, axes: list[str], learners: dict, tiled: list[TiledJob]) -> "xarray.Dataset":
        import xarray

        sizes = {axis: len(self.design.coordinates[axis]) for axis in axes}
        variables = _assembled(sizes, [(job.job, self._variables(job)) for job in tiled])
        coordinates: dict[str, Any] = {x: self.design.coordinates[x] for x in axes}
        coordinates |= {
            x: (x, coordinates[x], attributes.on_axis(self.design, x, self.comparator))
            for x in axes
            if x in self.design.names
        }
        used = {dim for dims, _ in variables.values() for dim in dims}
        coordinates |= {"round": self.checkpoints} if "round" in used else {}

        own = [learner.comparator for learner in learners.values()]
        names = [Measure(learner, self.comparator).name for learner in learners.values()]
        games = [attributes.game_of(learner, self.comparator) for learner in learners.values()]
        is_named = "learner" in self.design.coordinates
        labels = [str(k) if is_named else type(x).__name__ for k, x in learners.items()]
        paid = {"games": json.dumps(dict(zip(labels, games, strict=True)))}
        coordinates["comparator"] = (
            ("learner", names, paid) if "learner" in axes else ((), names[0], paid)
        )
        if kinds := _kinds_of(tiled):
            coordinates["bound_kind"] = ("learner", kinds) if "learner" in axes else kinds[0]
        if self.columns is not None and set(own) == {"best expert"} and "expert" in used:
            coordinates["expert"] = list(self.columns)
        return xarray.Dataset(variables, coordinates, self._attributes(tiled))

    def _variables(self, tiled: TiledJob) -> Variables:
        """A job's results by name, with the dimensions that follow (settings, sequences)."""
        report, request = tiled.runs.report, tiled.request
        totals: dict[str, tuple[str, ...]] = dict.fromkeys(TOTALS, ())
        totals |= {"expert_regret": ("expert",)} if "expert_regret" in report else {}
        totals |= {name: () for name in _OPTIONAL if name in report}
        found = {name: (dims, report[name][:, :, -1]) for name, dims in totals.items()}
        if self.checkpoints is None:
            return found
        before, after = (
            np.searchsorted(request.report_rounds, self.checkpoints - n) for n in (1, 0)
        )
        for name in (
            x
            for x in (*CURVES, "surrogate_regret", "expert_regret", "pseudo_regret")
            if self.has_curves and x in totals
        ):
            found[f"{name}_curve"] = ("round", *totals[name]), report[name][:, :, after]
        for key in request.records.of_rounds:
            name, values = key.removeprefix(OWN), report[key][:, :, before]
            entries = [f"{_ENTRIES.get(name, name)}_{n}" for n in range(values.ndim - 3)]
            found[name] = ("round", *(["expert"] if name == "weights" else entries)), values
        return found


def _kinds_of(tiled: list[TiledJob]) -> list[str]:
    """Each learner's kind of bound. Without bandits, "in_expectation" says all."""
    first = {job.job.position.get("learner"): job.runs.report for job in tiled}.values()

    def kind_of(report: dict[str, np.ndarray]) -> str:
        code = int(report.get("kind", report["in_expectation"]).flat[-1])
        return KINDS[code] if code or np.isfinite(report["bound"]).any() else "none"

    return list(map(kind_of, first)) if any("kind" in x for x in first) else []


def _assembled(sizes: dict[str, int], results: list[tuple[Job, Variables]]) -> Variables:
    variables, axes = {}, list(sizes)
    for name, dims in {k: x[0] for _, found in results for k, x in found.items()}.items():
        jobs, parts = zip(*((job, x[name][1]) for job, x in results if name in x), strict=True)
        if len({part.ndim for part in parts}) > 1:
            raise ValueError(f"the learners' {name} have different ranks; use ol.compare")
        trailing = np.max([part.shape[2:] for part in parts], axis=0).astype(int)
        # Entries stay unfilled for a run with fewer experts, or one that lacks a bandit's results.
        dtype = np.result_type(*{part.dtype for part in parts})
        whole = np.full(
            (*sizes.values(), *trailing),
            np.nan if dtype.kind == "f" else name == "covers_regret",
            dtype,
        )
        for job, part in zip(jobs, parts, strict=True):
            place = tuple(job.position.get(axis, slice(None)) for axis in axes)
            whole[(*place, *map(slice, part.shape[2:]))] = _aligned(part, job, axes)
        variables[name] = (*axes, *dims), whole
    return variables


def _aligned(part: np.ndarray, job: Job, axes: list[str]) -> np.ndarray:
    """Split (settings, sequences) into the dataset's axes, with length 1 on those the job lacks."""
    sizes = job.settings.sizes | job.sequences.sizes
    split = part.reshape((*sizes.values(), *part.shape[2:]))
    order = [list(sizes).index(axis) for axis in axes if axis in sizes]
    shape = [sizes.get(axis, 1) for axis in axes if axis not in job.position]
    return split.transpose(*order, *range(len(sizes), split.ndim)).reshape(
        (*shape, *part.shape[2:])
    )
