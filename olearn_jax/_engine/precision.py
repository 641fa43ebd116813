"""Concrete float64 data is played in float64, whatever JAX's default is."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.module import walk
from olearn_jax._core.tracing import is_tracing, option
from olearn_jax.adversaries import Adversary

Tree = TypeVar("Tree")


def tables_in(adversaries: Iterable[Adversary]) -> list[Any]:
    """The arrays that are a game's data, as opposed to an adversary's settings."""
    found = []
    for adversary in adversaries:
        for _, value, _ in walk(adversary) if adversary._ARRAYS_ARE_DATA else ():
            is_grid = isinstance(value, Grid)
            if np.ndim(array := value.values if is_grid else value) > is_grid:
                found.append(array)
    return found


def must_widen(data: Iterable[Any]) -> bool:
    """Whether JAX would round these arrays. Inside a transformation its precision is fixed."""
    if option("enable_x64") or is_tracing():
        return False
    kinds = [x.dtype for x in data if isinstance(x.dtype, np.dtype)]
    return np.result_type(np.float32, *kinds) == np.float64


def widened(is_wanted: bool) -> Any:
    return jax.enable_x64(is_wanted or option("enable_x64"))


def in_numpy(tree: Tree) -> Tree:
    """Without 64 bits enabled, JAX cannot compute with its own arrays of float64."""

    def fetched(leaf: Any) -> Any:
        is_numeric = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
        return np.asarray(leaf)[()] if is_numeric else leaf

    return jax.tree.map(fetched, tree)
