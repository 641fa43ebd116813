"""From learners and adversaries with grids to named axes, and to jobs that compile once each."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import Path, fill_grids, grids
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary

SIDES = ("learner", "adversary")
_TAKEN = {*SIDES, "seed", "round", "expert", "loss", "regret", "bound", "valid", "comparator"}


class Marked(NamedTuple):
    """A field with a grid."""

    side: str
    owner: Any
    path: Path
    grid: Grid
    is_static: bool


@dataclass(frozen=True)
class Batch:
    """A learner or an adversary at every point of its axes, counted in row-major order."""

    template: Any
    axis_of: dict[Path, str]
    sizes: dict[str, int]

    def __len__(self) -> int:
        return math.prod(self.sizes.values())

    def position(self, index: Any) -> dict[str, Any]:
        places = np.unravel_index(index, tuple(self.sizes.values())) if self.sizes else ()
        return dict(zip(self.sizes, places, strict=True))

    def at(self, index: int) -> Any:
        place = self.position(index)
        return fill_grids(self.template, lambda path, grid: grid.values[place[self.axis_of[path]]])

    def shared(self) -> Any:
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


@dataclass(frozen=True)
class Job:
    """Runs that share one program: every setting of a learner against every sequence."""

    position: dict[str, int]
    settings: Batch
    sequences: Batch
    seeds: np.ndarray

    @property
    def opponent(self) -> tuple:
        """A key that the jobs of one study share if they play the same sequences."""
        axes = "adversary", *self.sequences.axis_of.values()
        return tuple(self.position.get(axis) for axis in axes)

    def seed_at(self, index: Any) -> np.ndarray:
        return self.seeds[np.asarray(index) % len(self.seeds)]


class Design:
    """The axes of a sweep, and the jobs that fill them."""

    def __init__(
        self,
        learners: Learner | Mapping[Any, Learner],
        adversaries: Adversary | Mapping[Any, Adversary],
        seeds: np.ndarray | None,
    ) -> None:
        given = dict(zip(SIDES, (learners, adversaries), strict=True))
        self.sides: dict[str, Any] = {
            side: x if isinstance(x, Mapping) else {side: x} for side, x in given.items()
        }
        self.seeds = seeds
        self.marked = [
            Marked(side, owner, *entry)
            for side, modules in self.sides.items()
            for owner, module in modules.items()
            for entry in grids(module)
        ]
        self.names = _axis_names(self.marked)
        self.coordinates: dict[str, Any] = {
            side: list(x) for side, x in given.items() if isinstance(x, Mapping)
        }
        for name, (_, _, _, grid, _) in zip(self.names, self.marked, strict=True):
            values = grid.values if grid.given is None else grid.given
            labels = values if values.ndim == 1 else np.arange(len(values))
            if len(self.coordinates.setdefault(name, labels)) != len(labels):
                raise ValueError(f"the grids named {name!r} move together, so need equal lengths")
        if seeds is not None:
            self.coordinates["seed"] = seeds

    def names_for(self, learner: Any) -> list[str]:
        """The axis of each grid of one learner, and then of each grid of the adversaries."""
        pairs = zip(self.names, self.marked, strict=True)
        return [name for name, x in pairs if x.side != "learner" or x.owner == learner]

    def jobs(self) -> Iterator[Job]:
        choices = (enumerate(modules.items()) for modules in self.sides.values())
        for pair in itertools.product(*choices):
            chosen = dict(zip(SIDES, pair, strict=True))
            marked = [
                (name, entry)
                for name, entry in zip(self.names, self.marked, strict=True)
                if entry.owner == chosen[entry.side][1][0]
            ]
            # A static field compiles anew for each value, and an axis on both sides is no product.
            on_side = [{name for name, entry in marked if entry.side == side} for side in SIDES]
            looped = sorted(
                {name for name, entry in marked if entry.is_static} | on_side[0] & on_side[1]
            )
            for point in itertools.product(*(range(len(self.coordinates[x])) for x in looped)):
                position = dict(zip(looped, point, strict=True))
                batches = [
                    self._batch(side, chosen[side][1][1], marked, position) for side in SIDES
                ]
                position |= {side: chosen[side][0] for side in SIDES if side in self.coordinates}
                seeds = (
                    np.zeros(1, np.uint32) if self.seeds is None else self.seeds.astype(np.uint32)
                )
                yield Job(position, batches[0], batches[1], seeds)

    def _batch(
        self, side: str, module: Any, marked: list[tuple[str, Marked]], fixed: dict[str, int]
    ) -> Batch:
        axis_of = {entry.path: name for name, entry in marked if entry.side == side}

        def value_of(path: Path, grid: Grid) -> Any:
            return grid.values[fixed[axis_of[path]]] if axis_of[path] in fixed else grid

        free = [name for name in axis_of.values() if name not in fixed]
        if side == "adversary" and self.seeds is not None:
            free.append("seed")
        template = fill_grids(module, value_of) if fixed else module
        return Batch(template, axis_of, {name: len(self.coordinates[name]) for name in free})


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
