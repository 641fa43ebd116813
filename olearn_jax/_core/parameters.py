"""A model's parameters, which are any pytree, as the one vector that a rule plays."""

import itertools
import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.module import PyTree, Record, field, grids
from olearn_jax._core.ranges import is_concrete

Vector = Array | np.ndarray


class Layout:
    """A pytree's structure, the shapes of the leaves that are learnt, and the other leaves."""

    def __init__(self, params: PyTree) -> None:
        named, self.structure = jax.tree.flatten_with_path(params)
        leaves = dict(enumerate(leaf for _, leaf in named))
        marks = jax.tree.leaves(jax.tree.map(_learnt_in, params, is_leaf=callable))
        self.shapes = {n: np.shape(leaves[n]) for n, is_learnt in enumerate(marks) if is_learnt}
        self.fixed = {n: leaf for n, leaf in leaves.items() if n not in self.shapes}
        self._key = self.structure, *self.shapes.items(), *map(_hashable, self.fixed.values())
        # A saved file knows the layout by this name.
        paths = (f"{jax.tree_util.keystr(named[n][0])}{x}" for n, x in self.shapes.items())
        self.__name__ = " ".join(paths)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return self.__name__

    def flat(self, params: PyTree) -> Vector:
        leaves, structure = jax.tree.flatten(params)
        if [structure] != [self.structure]:
            raise ValueError(f"the parameters must be a {self.structure}, not a {structure}")
        if (shapes := {n: np.shape(leaves[n]) for n in self.shapes}) != self.shapes:
            raise ValueError(
                f"the parameters must have the shapes {self}, not {[*shapes.values()]}"
            )
        xp = np if is_concrete(leaves := [leaves[n] for n in self.shapes]) else jnp
        dtype = xp.result_type(np.float32, *map(xp.result_type, leaves))
        return xp.concatenate([xp.asarray(x, dtype).ravel() for x in leaves])

    def tree(self, vector: Vector) -> PyTree:
        """Each leaf keeps the vector's leading axes."""
        leaves, ends = dict(self.fixed), itertools.accumulate(map(math.prod, self.shapes.values()))
        for (n, shape), end in zip(self.shapes.items(), ends, strict=True):
            part = vector[..., end - math.prod(shape) : end]
            leaves[n] = part.reshape(vector.shape[:-1] + shape)
        return jax.tree.unflatten(self.structure, [leaves[n] for n in sorted(leaves)])


class Parameters(Record):
    """The map from a rule's points to a model's parameters. The point 0 is the start."""

    start: Vector
    layout: Layout = field(static=True)

    @classmethod
    def of(cls, params: PyTree) -> "Parameters":
        if any(grids(tuple(jax.tree.leaves(params)))):
            raise TypeError("params= cannot hold an ol.grid; give a dict of learners, one for each")
        if not (layout := Layout(params)).shapes:
            raise TypeError(f"params= must hold an array of floats to learn, unlike {params!r}")
        if is_concrete(start := layout.flat(params)) and not np.isfinite(start).all():
            raise ValueError("params= must be finite, but holds a NaN or an infinity")
        return cls(start, layout)

    @property
    def size(self) -> int:
        return self.start.shape[-1]

    def at(self, point: Vector) -> PyTree:
        if point.shape[-1:] != (self.size,):
            raise ValueError(f"the model has {self.size} parameters, not {point.shape}")
        return self.layout.tree(point + self.start.astype(point.dtype))

    def point_of(self, params: PyTree) -> Vector:
        return self.layout.flat(params) - self.start


def _learnt_in(part: PyTree) -> PyTree:
    """In a model that can be called, a Python float is a setting, such as a rate of dropout."""

    def is_learnt(leaf: object) -> bool:
        if isinstance(leaf, Array | np.ndarray | np.generic):
            return jnp.issubdtype(leaf.dtype, jnp.floating)
        return isinstance(leaf, float) and not callable(part)

    return jax.tree.map(is_learnt, part)


def _hashable(leaf: object) -> Hashable:
    if isinstance(leaf, Array | np.ndarray) and is_concrete(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (
            leaf.dtype,
            leaf.shape,
            np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes(),
        )
    return leaf if isinstance(leaf, Hashable) else id(leaf)
