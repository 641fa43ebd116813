"""From learners and adversaries with grids to named axes, and to jobs that compile once each."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Module, Path, fill_grids, grids
from olearn_jax._engine.labels import experts_of, matched_by_label
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary

SIDES = ("learner", "adversary")
Side = TypeVar("Side", bound=Module)
_TAKEN = {*SIDES, "seed", "round", "expert", "loss", "regret", "bound", "valid", "comparator"}


class Marked(NamedTuple):
    """A field with a grid, and the name of its axis."""

    side: str
    owner: str
    path: Path
    grid: Grid
    is_static: bool
    axis: str = ""


@dataclasses.dataclass(frozen=True)
class Batch(Generic[Side]):
    """A learner or an adversary at every point of its axes, counted in row-major order."""

    template: Side
    axis_of: dict[Path, str]
    sizes: dict[str, int]

    def __len__(self) -> int:
        return math.prod(self.sizes.values())

    def position(self, index: int | np.ndarray) -> dict[str, np.ndarray]:
        places = np.unravel_index(index, tuple(self.sizes.values())) if self.sizes else ()
        return dict(zip(self.sizes, places, strict=True))

    def at(self, index: int) -> Side:
        place = self.position(index)
        return fill_grids(self.template, lambda path, grid: grid.values[place[self.axis_of[path]]])

    @functools.cached_property
    def first(self) -> Side:
        return self.at(0)

    def shared(self) -> Side:
        """The pytree with None in place of each grid."""
        return fill_grids(self.template, lambda path, grid: None, check=False)

    def swept(self, indices: np.ndarray) -> dict[Path, np.ndarray]:
        """The grids' values at some points."""
        places = self.position(indices)
        return {
            path: rows_at(grid.values, places[self.axis_of[path]])
            for path, grid, _ in grids(self.template)
        }


def rows_at(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """A view if it can be one, since the values may be whole tables."""
    return (
        values[indices[0] : indices[-1] + 1] if (np.diff(indices) == 1).all() else values[indices]
    )


@dataclasses.dataclass(frozen=True)
class Job:
    """Runs that share one program: every setting of a learner against every sequence."""

    position: dict[str, int]
    settings: Batch[Learner]
    sequences: Batch[Adversary]
    seeds: np.ndarray

    @property
    def opponent(self) -> tuple:
        """A key that the jobs of one study share if they play the same sequences."""
        axes = "adversary", *self.sequences.axis_of.values()
        return tuple(self.position.get(axis) for axis in axes)

    def seed_at(self, index: int | np.ndarray) -> np.ndarray:
        return self.seeds[np.asarray(index) % len(self.seeds)]

    def matched_by_label(self) -> "Job":
        """With a labelled prior in the order of the table's columns."""
        learner = matched_by_label(self.settings.template, experts_of(self.sequences.template))
        settings = dataclasses.replace(self.settings, template=learner)
        return dataclasses.replace(self, settings=settings)


class Design:
    """The axes of a sweep, and the jobs that fill them.

    A grid's name ties it to the adversary's grids of that name and, with `ties_learners`, to those
    of the other learners. A learner or an adversary that has no label gets the name of its side.
    """

    def __init__(
        self,
        learners: Learner | Mapping[str, Learner],
        adversaries: Adversary | Mapping[str, Adversary],
        seeds: np.ndarray | None,
        ties_learners: bool = True,
    ) -> None:
        given = dict(zip(SIDES, (learners, adversaries), strict=True))
        self.coordinates: dict[str, list[str] | np.ndarray] = {
            side: list(x) for side, x in given.items() if isinstance(x, Mapping)
        }
        self.learners = learners if isinstance(learners, Mapping) else {"learner": learners}
        self.adversaries = (
            adversaries if isinstance(adversaries, Mapping) else {"adversary": adversaries}
        )
        self.sides: dict[str, Mapping[str, Module]]
        self.sides = {"learner": self.learners, "adversary": self.adversaries}
        self.seeds, self.ties_learners = seeds, ties_learners
        marked = [
            Marked(side, owner, *entry)
            for side, modules in self.sides.items()
            for owner, module in modules.items()
            for entry in grids(module)
        ]
        self.names = _axis_names(marked if ties_learners else _untied(marked))
        self.marked = [x._replace(axis=k) for k, x in zip(self.names, marked, strict=True)]
        for name, grid in ((x.axis, x.grid) for x in self.marked):
            values = grid.values if grid.given is None else grid.given
            labels = values if values.ndim == 1 else np.arange(len(values))
            if len(self.coordinates.setdefault(name, labels)) != len(labels):
                raise ValueError(f"the grids named {name!r} move together, so need equal lengths")
        if seeds is not None:
            self.coordinates["seed"] = seeds

    def name_of(self, learner: str) -> str:
        is_labelled = "learner" in self.coordinates
        return str(learner) if is_labelled else type(self.learners[learner]).__name__

    def _marked_for(self, learner: str) -> list[Marked]:
        return [x for x in self.marked if x.side != "learner" or x.owner == learner]

    def sizes_for(self, learner: str) -> dict[str, int]:
        """The axes that one learner has."""
        own = {"adversary", "seed", *(x.axis for x in self._marked_for(learner))}
        return {axis: len(labels) for axis, labels in self.coordinates.items() if axis in own}

    def own_names(self, learner: str) -> dict[str, str]:
        """Those of a learner's axes that a sweep of it alone would name otherwise."""
        marked = self._marked_for(learner)
        if not any("." in x.axis for x in marked):
            return {}
        alone = _axis_names(
            [x._replace(owner=x.side) if x.side == "learner" else x for x in marked]
        )
        return {x.axis: name for x, name in zip(marked, alone, strict=True) if x.axis != name}

    def jobs(self) -> Iterator[Job]:
        seeds = np.zeros(1, np.uint32) if self.seeds is None else self.seeds.astype(np.uint32)
        for learner, adversary in np.ndindex(len(self.learners), len(self.adversaries)):
            places = {"learner": learner, "adversary": adversary}
            labels = {side: list(self.sides[side])[n] for side, n in places.items()}
            marked = [x for x in self.marked if x.owner == labels[x.side]]
            own, theirs = ({x.path: x.axis for x in marked if x.side == side} for side in SIDES)
            # A static field compiles anew for each value, and an axis on both sides is no product.
            tied = {*own.values()} & {*theirs.values()}
            looped = sorted({x.axis for x in marked if x.is_static} | tied)
            for point in np.ndindex(*(len(self.coordinates[x]) for x in looped)):
                fixed = dict(zip(looped, point, strict=True))
                yield Job(
                    fixed | {side: n for side, n in places.items() if side in self.coordinates},
                    self._batch(self.learners[labels["learner"]], own, fixed),
                    self._batch(self.adversaries[labels["adversary"]], theirs, fixed, "seed"),
                    seeds,
                )

    def _batch(
        self, module: Side, axis_of: dict[Path, str], fixed: dict[str, int], *more: str
    ) -> Batch[Side]:
        def value_of(path: Path, grid: Grid) -> object:
            return grid.values[fixed[axis_of[path]]] if axis_of[path] in fixed else grid

        free = [x for x in (*axis_of.values(), *more) if x in self.coordinates and x not in fixed]
        template = fill_grids(module, value_of) if fixed else module
        return Batch(template, axis_of, {name: len(self.coordinates[name]) for name in free})


def _untied(marked: list[Marked]) -> list[Marked]:
    """With each learner's label before the names of its grids, but for the adversary's names."""
    kept = {None, *(x.grid.name for x in marked if x.side == "adversary")}
    return [
        x._replace(grid=Grid(x.grid.values, f"{x.owner}.{x.grid.name}"))
        if x.grid.name not in kept
        else x
        for x in marked
    ]


def _axis_names(marked: list[Marked]) -> list[str]:
    """The shortest names under which no two different axes meet."""
    levels = [0] * len(marked)
    while True:
        names = [_candidates(entry)[level] for entry, level in zip(marked, levels, strict=True)]
        groups = defaultdict(list)
        for index, name in enumerate(names):
            groups[name].append(index)
        clashing = [
            index
            for name, group in groups.items()
            if name in _TAKEN or _clash([marked[index] for index in group])
            for index in group
            if levels[index] < 3 and marked[index].grid.name is None
        ]
        if not clashing:
            for name in _TAKEN.intersection(names):
                raise ValueError(f"a grid cannot be named {name!r}, which the results use")
            return names
        for index in clashing:
            levels[index] += 1


def _candidates(entry: Marked) -> list[str]:
    dotted = ".".join(entry.path)
    owned = f"{entry.owner}.{dotted}"
    return [entry.grid.name or entry.path[-1], dotted, owned, f"{entry.side}.{owned}"]


def _clash(group: list[Marked]) -> bool:
    """Fields share an axis only if they are in different entries of one dict, with equal values."""
    first = group[0]
    return len({entry.owner for entry in group}) < len(group) or any(
        entry.side != first.side
        or not np.array_equal(entry.grid.values, first.grid.values, equal_nan=True)
        for entry in group[1:]
    )
