"""Concrete float64 data is played in float64, whatever JAX's default is."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import jax
import numpy as np

from olearn_jax._core.grid import Grid, values_of
from olearn_jax._core.module import Tree
from olearn_jax._core.tracing import is_tracing, option
from olearn_jax.adversaries import Adversary


def tables_in(adversaries: Iterable[Adversary]) -> list[np.ndarray | jax.Array]:
    """The arrays that are a game's data, as opposed to an adversary's settings."""
    held = [value for x in adversaries for value in x._data]
    return [values_of(x) for x in held if np.ndim(values_of(x)) > isinstance(x, Grid)]


def must_widen(data: Iterable[np.ndarray | jax.Array]) -> bool:
    """Whether JAX would round these arrays. Inside a transformation its precision is fixed."""
    if option("enable_x64") or is_tracing():
        return False
    kinds = [x.dtype for x in data if isinstance(x.dtype, np.dtype)]
    return np.result_type(np.float32, *kinds) == np.float64


def widened(is_wanted: bool) -> AbstractContextManager:
    return jax.enable_x64(is_wanted or option("enable_x64"))


def in_numpy(tree: Tree) -> Tree:
    """Without 64 bits enabled, JAX cannot compute with its own arrays of float64."""

    def fetched(leaf: object) -> object:
        is_numeric = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
        return np.asarray(leaf)[()] if is_numeric else leaf

    return jax.tree.map(fetched, tree)
