"""An earlier study as a part of a larger one, and where its runs lie in that."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, Path, fields, fill_grids, value_at
from olearn_jax._core.storage import BY_DEFAULT, describe, differences, first_default
from olearn_jax._sweep.plan.axes import SIDES, Design, Job, rows_at
from olearn_jax.adversaries import Table


class _Entry(NamedTuple):
    """An earlier learner or adversary, its label now, and today's places of it and its values."""

    module: Module
    label: str
    place: int
    picks: dict[Path, np.ndarray]


class Match(NamedTuple):
    """Some of an earlier job's settings or sequences, and their indices in a job of today."""

    before: np.ndarray
    now: np.ndarray


class Earlier:
    """The study that `settings` describe, made of the learners and adversaries of today's design.

    Raises:
        LookupError: If today's design lacks something of it, which is named.
    """

    def __init__(self, today: Design, settings: dict[str, Any]) -> None:
        self.today, axes = today, settings["axes"]
        self.entries = {
            side: [_find(today, side, label, x, side in axes) for label, x in settings[side]]
            for side in SIDES
        }
        seeds = np.zeros(1, int) if today.seeds is None else today.seeds
        if (picks := _picks(settings["seeds"] or [0], seeds)) is None:
            raise LookupError("some of the seeds")
        self.seeds = picks
        sides: list[Any] = [
            {x.label: x.module for x in entries} if side in axes else entries[0].module
            for side, entries in self.entries.items()
        ]
        seeds_before = seeds[picks] if "seed" in axes else None
        self.design = Design(sides[0], sides[1], seeds_before, today.ties_learners)
        if list(self.design.coordinates) != axes:
            raise LookupError(f"the axes {', '.join(axes)}")
        if self.design.names != settings.get("axes of the grids", self.design.names):
            raise LookupError("the grids on the axes that they had")

    def matches(self, earlier: Job, jobs: Sequence[Job]) -> Iterator[tuple[int, Match, Match]]:
        """Today's jobs that have runs of an earlier one, with their settings and sequences."""
        points = [self._points(earlier, side) for side in SIDES]
        for index, job in enumerate(jobs):
            sides = zip(points, (job.settings.sizes, job.sequences.sizes), SIDES, strict=True)
            found = [_match(x, sizes, job.position, side) for x, sizes, side in sides]
            if found[0] is not None and found[1] is not None:
                yield index, found[0], found[1]

    def _points(self, job: Job, side: str) -> list[tuple[str, np.ndarray]]:
        """Where each of a job's settings or sequences lies on today's axes."""
        batch = job.settings if side == "learner" else job.sequences
        entry, zeros = self.entries[side][job.position.get(side, 0)], np.zeros(len(batch), int)
        before = job.position | batch.position(np.arange(len(batch)))
        points = [(side, zeros + entry.place)]
        for marked in self.today.marked:
            if (marked.side, marked.owner) == (side, entry.label):
                index = before.get(batch.axis_of.get(marked.path, ""), 0)
                points.append((marked.axis, zeros + entry.picks[marked.path][index]))
        if side == "adversary" and self.today.seeds is not None:
            points.append(("seed", zeros + self.seeds[before.get("seed", 0)]))
        return points


def _match(
    points: list[tuple[str, np.ndarray]], sizes: dict[str, int], position: dict[str, int], side: str
) -> Match | None:
    """Grids that move together today may not have done so before, so all must agree."""
    found: dict[str, int | np.ndarray] = {side: 0, **position}
    is_here = np.all([found.setdefault(axis, indices) == indices for axis, indices in points], 0)
    if not len(before := np.flatnonzero(is_here)):
        return None
    now = np.zeros(len(before), int)
    for axis, size in sizes.items():
        now = now * size + np.take(found[axis], before)
    return Match(before, now)


def _find(today: Design, side: str, label: str, described: object, is_labelled: bool) -> _Entry:
    """A learner or an adversary that had no name may have any now."""
    for place, (name, module) in enumerate(today.sides[side].items()):
        if str(name) == label or not (is_labelled and side in today.coordinates):
            picks: dict[Path, np.ndarray] = {}
            if (narrowed := _narrowed(module, described, picks)) is not None:
                return _Entry(narrowed, name, place, picks)
    raise LookupError(f"the {side} {label!r} as it was" if is_labelled else f"the {side} as it was")


def _narrowed(module: Module, described: object, picks: dict[Path, np.ndarray]) -> Module | None:
    """The module with only the values that it had, or None. `picks` gets their places."""

    def as_before(path: Path, grid: Grid) -> object:
        saved = _described_at(module, described, path)
        was_grid = isinstance(saved, dict) and "grid" in saved
        if (found := _picks(saved["grid"] if was_grid else [saved], grid.values)) is None:
            raise LookupError
        picks[path] = found
        values = rows_at(grid.values, found)
        return Grid(values, grid.name, labels=grid.labels) if was_grid else values[0]

    try:
        narrowed = fill_grids(module, as_before, check=not isinstance(module, Table))
    except (LookupError, TypeError, AttributeError, ValueError):  # It had another structure.
        return None
    return None if any(differences(described, describe(narrowed))) else narrowed


def _described_at(module: Module, described: Any, path: Path) -> Any:
    for depth, name in enumerate(path):
        if isinstance(owner := value_at(module, path[:depth]), Module):
            spec = next(spec for spec in fields(owner) if spec.name == name)
            saved = described | described.get(BY_DEFAULT, {})
            described = saved.get(name, describe(first_default(spec)))
        else:
            described = described[int(name)]
    return described


def _picks(saved: dict | list, values: np.ndarray) -> np.ndarray | None:
    """The places of described values. Of many there is only a hash, so those must come first."""
    count = saved["shape"][0] if isinstance(saved, dict) else len(saved)
    if describe(values[:count]) == saved:
        return np.arange(count)
    if isinstance(saved, dict):
        return None
    places = {json.dumps(describe(x)): n for n, x in enumerate(values)}
    found = [places.get(json.dumps(x)) for x in saved]
    return None if None in found else np.array(found)
