"""An outcome is one array of floats, or else a pytree of arrays that keep their kinds."""

import jax
import jax.numpy as jnp

from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import PyTree, is_array


def as_outcome(value: PyTree) -> PyTree:
    return as_float(value) if is_array(value) else jax.tree.map(jnp.asarray, value)


def rows_in(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])
