"""The combinations of given vectors: all of them, or the non-negative ones."""

import itertools
import math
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
from olearn_jax.sets._geometry import (
    dot,
    escape_if,
    norm,
    rounding,
    unit,
    whitener,
    with_derivative_of,
)
from olearn_jax.sets._inequalities import nearest_combination

MOST_FACET_CANDIDATES = 20_000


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


class Cone(ConvexSet):
    """The combinations of the generators with non-negative coefficients.

    Args:
        generators: A matrix of shape (m, d), with one generator in each row.
    """

    generators: Any = field(within="(-inf, inf)", array=True)

    def check(self) -> None:
        self._require_array("generators", 2)

    def project(self, point: ArrayLike) -> Array:
        return nearest_combination(*self._with_generators(point))

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, generators = self._with_generators(direction)
        unbounded = dot(generators, unit(direction)).max() > rounding(direction)
        return escape_if(unbounded, direction, 0)

    def diameter(self, size: int) -> Array:
        self._require_size(size)
        return jnp.where(self.is_bounded, 0.0, jnp.inf)

    @property
    def is_bounded(self) -> bool | Array:
        return self._is_zero("generators")

    def constraints(self, size: int) -> dict:
        from scipy.linalg import null_space

        self._require_size(size)
        generators = np.asarray(self.generators, float)
        generators = generators[generators.any(1)]
        generators = generators / abs(generators).max(1, keepdims=True)
        across = null_space(generators).T if len(generators) else np.eye(size)
        spanning = max(size - len(across) - 1, 0)
        if math.comb(len(generators), spanning) > MOST_FACET_CANDIDATES:
            raise ValueError(
                f"a Cone with {len(generators)} generators in {size} dimensions may have too many "
                "facets for an offline comparator; describe it as a Polyhedron"
            )
        # A facet is spanned by some of the generators, and has all the others on one side.
        facets = [
            sign * normal
            for chosen in itertools.combinations(generators, spanning)
            for normal in null_space(np.vstack([np.zeros(size), *chosen, across])).T[:1]
            for sign in (1, -1)
            if (generators @ (sign * normal)).max() < 1e-12
        ]
        parts = ("eq", across), ("ineq", facets)
        rows = [linear_constraint(kind, normals, 0) for kind, normals in parts if len(normals)]
        return {"bounds": None, "constraints": rows}

    def _project_in(self, point: Array, metric: Array) -> Array:
        (point, generators), stretch = self._with_generators(point), whitener(metric)
        nearest = nearest_combination(dot(stretch, point), dot(generators, stretch.T))
        # Undoing the stretch magnifies rounding, which may leave the point just outside.
        nearest = solve_triangular(stretch, nearest)
        return with_derivative_of(self.project(nearest), nearest)

    def _size(self) -> int:
        return np.shape(self.generators)[1]

    def _with_generators(self, point: ArrayLike) -> tuple[Array, Array]:
        point = self._point(point)
        return point, jax.vmap(unit)(jnp.asarray(self.generators, point.dtype))
