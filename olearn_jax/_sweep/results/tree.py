"""A finished study, and the two views of it that users get."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from olearn_jax._sweep.results.attributes import GAME, OWNERS, one_line

Variables = Mapping[Hashable, xr.Variable]


class StudyTree(NamedTuple):
    """A study as it is computed and stored.

    Attributes:
        children: Each learner's results, on the axes that it has. If the learners have names,
            each is in a scalar coordinate "learner".
        axes: Those of the whole study, in order.
        own_names: For each child, the axes that have a shorter name in a sweep of it alone.
        attrs: Those of the whole study.
    """

    children: list[xr.Dataset]
    axes: list[str]
    own_names: list[dict[str, str]]
    attrs: dict[str, str | int]

    def as_tree(self) -> xr.DataTree:
        pairs = zip(self.children, self.own_names, strict=True)
        parts = {
            str(x["learner"].item()) if "learner" in x else "": x.rename(names)
            for x, names in pairs
        }
        return data_tree(parts, self.attrs)

    def crossed_bytes(self) -> int:
        """About how large the dataset would be."""
        sizes = {axis: n for x in self.children for axis, n in x.sizes.items() if axis in self.axes}
        return sum(
            x.nbytes * math.prod(n for axis, n in sizes.items() if axis not in x.dims)
            for x in self.children
        )

    def as_dataset(self) -> xr.Dataset:
        """A learner's results are repeated along the axes that only other learners have."""
        children = self.children
        if "learner" not in self.axes:
            return children[0]
        each = [child.coords.variables for child in children]
        labels = {name: x for own in each for name, x in own.items()}
        for name in [name for name, x in labels.items() if not x.dims]:
            labels[name] = xr.Variable("learner", np.array([own[name].data for own in each]))
        labels["comparator"].attrs[GAME] = "\n".join(own["comparator"].attrs[GAME] for own in each)
        if any("expert" in x.dims and "expert" not in x.coords for x in children):
            labels.pop("expert", None)
        pieces = [({"learner": n}, x.data_vars.variables) for n, x in enumerate(children)]
        variables = joined({axis: labels[axis].size for axis in self.axes}, pieces)
        return xr.Dataset(variables, {x: labels[x] for x in (*self.axes, *labels)}, self.attrs)


def data_tree(parts: Mapping[str, xr.Dataset], attrs: Mapping) -> xr.DataTree:
    nodes = {"/": xr.Dataset(attrs=attrs)}
    for name, part in parts.items():
        # In a tree, a plain slash would begin another level.
        node = name.replace("/", "\N{DIVISION SLASH}") or "learner"
        nodes[node] = part.drop_vars("learner", errors="ignore")
    return xr.DataTree.from_dict(nodes)


def joined(sizes: dict[str, int], pieces: Sequence[tuple[dict[str, int], Variables]]) -> Variables:
    """Put each piece at its place on some of the axes, and repeat it along those that it lacks."""
    variables = {}
    for name in dict.fromkeys(name for _, piece in pieces for name in piece):
        parts = [(place, piece[name]) for place, piece in pieces if name in piece]
        own, *others = ([dim for dim in x.dims if dim not in sizes] for _, x in parts)
        if any(dims != own for dims in others):
            raise ValueError(f"the learners' {name} have different ranks; use ol.compare")
        dims = [*sizes, *own]
        arrays = [_aligned(x, dims) for _, x in parts]
        shape = *sizes.values(), *(max(x.shape[n] for x in arrays) for n in range(-len(own), 0))
        if (whole := arrays[0]).shape != shape:
            # Some entries stay so: of a run with fewer experts, or one without a bandit's results.
            dtype = np.result_type(*{x.dtype for x in arrays})
            whole = np.full(shape, np.nan if dtype.kind == "f" else name == "covers_regret", dtype)
            for (place, _), array in zip(parts, arrays, strict=True):
                at = (slice(place[x], place[x] + 1) if x in place else slice(None) for x in sizes)
                whole[(*at, *map(slice, array.shape[len(sizes) :]))] = array
        variables[name] = xr.Variable(dims, whole)
    return variables


def _aligned(variable: xr.Variable, dims: list[Hashable]) -> np.ndarray:
    """As `set_dims`, which costs too much to call for each variable of each job."""
    own = variable.dims
    ordered = variable.data.transpose([own.index(dim) for dim in dims if dim in own])
    return ordered[(..., *(slice(None) if dim in own else None for dim in dims))]


def split(study: xr.Dataset, side: str) -> dict[str, xr.Dataset]:
    """The results of each learner or adversary, without the axes along which they only repeat."""
    if side not in study.coords:
        return {"": study}
    found = {}
    for index, name in enumerate(map(str, np.atleast_1d(study[side].values))):
        own = study.isel({side: index}, missing_dims="ignore")
        for axis, labels in study.coords.variables.items():
            owners = labels.attrs.get(OWNERS[side])
            if owners is not None and one_line(name) not in owners.split("\n"):
                first = own.isel({axis: 0}, missing_dims="ignore").drop_vars([axis])
                # It may have been renamed since, or be tied to the axis by a grid's name.
                if all(x.broadcast_equals(own[k].variable) for k, x in first.variables.items()):
                    own = first
        found[name] = own
    return found
