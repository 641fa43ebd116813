"""Functions of JAX that the solvers call on NumPy arrays, in float64."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.module import PyTree, Tree
from olearn_jax._core.tracing import compiled


def in_float64(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)


def on_host(function: Callable) -> Callable:
    """Compile once for each shape, compute in float64, and return NumPy arrays."""
    on_device = compiled(function)

    def call(*arguments: PyTree) -> PyTree:
        with jax.core.eval_context(), jax.enable_x64(True):
            return jax.device_get(on_device(*arguments))

    return call


def point_by_point(function: Callable[..., Array]) -> Callable[..., np.ndarray]:
    """function(fixed, point, ...) for a row of each argument, by one program for any number."""

    @on_host
    def of_block(fixed: PyTree, rows: list[Array], count: Array) -> Array:
        def of_row(index: Array | int) -> Array:
            return function(fixed, *(x[index] for x in rows))

        blank = jnp.zeros((len(rows[0]), *jax.eval_shape(of_row, 0).shape))
        return lax.fori_loop(0, count, lambda n, found: found.at[n].set(of_row(n)), blank)

    def call(fixed: PyTree, *rows: np.ndarray) -> np.ndarray:
        count, size, found = len(rows[0]), np.clip(2**18 // rows[0][0].size ** 2, 1, 256), []
        for first in range(0, count, size):
            block = [np.resize(x[first : first + size], (size, *x.shape[1:])) for x in rows]
            found.append(of_block(fixed, block, np.minimum(size, count - first)))
        return np.concatenate(found)[:count]

    return call
