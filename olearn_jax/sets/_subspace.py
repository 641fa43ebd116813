"""Linear subspaces."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from olearn_jax._core.module import field
from olearn_jax._core.ranges import is_concrete
from olearn_jax.sets._base import ConvexSet, linear_constraint
from olearn_jax.sets._geometry import dot, escape_if, norm, rounding, unit, whitener


class Subspace(ConvexSet):
    """All linear combinations of the basis vectors.

    Args:
        basis: A matrix of shape (m, d), with one vector in each row. They must be linearly
            independent, but need not be orthogonal.
    """

    basis: Any = field(within="(-inf, inf)", array=True)

    is_bounded = False

    def check(self) -> None:
        self._require_array("basis", 2)
        if is_concrete(self) and np.linalg.matrix_rank(self._host_basis()) < len(self.basis):
            raise ValueError(
                "the rows of Subspace's basis must be linearly independent, "
                f"and these {len(self.basis)} rows of {self._size()} numbers are not"
            )

    def project(self, point: ArrayLike) -> Array:
        point, axes = self._with_axes(point)
        return dot(axes, dot(point, axes))

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, axes = self._with_axes(direction)
        return escape_if(norm(dot(unit(direction), axes)) > rounding(direction), direction, 0)

    def constraints(self, size: int) -> dict:
        from scipy.linalg import null_space

        self._require_size(size)
        across = null_space(self._host_basis()).T
        rows = [linear_constraint("eq", across, 0)] if len(across) else []
        return {"bounds": None, "constraints": rows}

    def _project_in(self, point: Array, metric: Array) -> Array:
        (point, axes), stretch = self._with_axes(point), whitener(metric)
        stretched, upper = jnp.linalg.qr(dot(stretch, axes))
        return dot(axes, solve_triangular(upper, dot(dot(stretch, point), stretched)))

    def _size(self) -> int:
        return np.shape(self.basis)[1]

    def _with_axes(self, point: ArrayLike) -> tuple[Array, Array]:
        point = self._point(point)
        return point, jnp.linalg.qr(jax.vmap(unit)(jnp.asarray(self.basis, point.dtype)).T)[0]

    def _host_basis(self) -> np.ndarray:
        basis = np.asarray(self.basis)
        return basis / np.where(basis.any(1), abs(basis).max(1), 1)[:, None]
