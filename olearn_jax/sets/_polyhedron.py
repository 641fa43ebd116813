"""Half-spaces, and their intersections."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array, lax
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import Scalar, field
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import call_method
from olearn_jax.sets._base import ConvexSet, linear_constraint
from olearn_jax.sets._geometry import dot, escape_if, magnitude, norm, rounding, unit, whitener
from olearn_jax.sets._inequalities import nearest_feasible, nearest_feasible_in, unit_rows

MOST_VERTEX_CANDIDATES = 2000


class HalfSpace(ConvexSet):
    """The points with normal.x <= offset, for a normal that is not 0."""

    normal: Any = field(within="(-inf, inf)", array=True)
    offset: Scalar = field(within="(-inf, inf)")

    is_bounded = False

    def check(self) -> None:
        self._require_array("normal", 1)
        if is_concrete(self.normal) and self._is_zero("normal"):
            raise ValueError("HalfSpace's normal must not be 0")

    def contains(self, point: ArrayLike) -> Array:
        point, normal, offset = self._with_plane(point)
        slack = rounding(point) * (norm(point) + abs(offset))
        return (dot(normal, point) - offset <= slack) & jnp.isfinite(point).all()

    def project(self, point: ArrayLike) -> Array:
        point, normal, offset = self._with_plane(point)
        return _slide(point, normal, offset, normal)

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, normal, offset = self._with_plane(direction)
        heading = unit(direction)
        ray = heading - jnp.maximum(dot(heading, normal), 0) * normal
        return escape_if(norm(ray) > rounding(direction), direction, offset * normal)

    def constraints(self, size: int) -> dict:
        self._require_size(size)
        row = linear_constraint("ineq", self.normal, self.offset)
        return {"bounds": None, "constraints": [row]}

    def _project_in(self, point: Array, metric: Array) -> Array:
        point, normal, offset = self._with_plane(point)
        return _slide(point, normal, offset, unit(jnp.linalg.solve(metric, normal)))

    def _size(self) -> int:
        return np.shape(self.normal)[0]

    def _with_plane(self, point: ArrayLike) -> tuple[Array, Array, Array]:
        point = self._point(point)
        normal = jnp.asarray(self.normal, point.dtype)
        return point, unit(normal), jnp.asarray(self.offset, point.dtype) / norm(normal)


def _slide(point: Array, normal: Array, offset: Array, direction: Array) -> Array:
    """Move a point that is outside along the direction, as far as the boundary."""
    moved = point - direction * (dot(normal, point) - offset) / dot(normal, direction)
    # From far away the move cancels many digits. Each correction wins back a float's worth.
    for _ in range(4):
        moved -= normal * (dot(normal, moved) - offset)
    return jnp.where(dot(normal, point) <= offset, point, moved)


class Polyhedron(ConvexSet):
    """The points with normals x <= offsets in every row. It may be unbounded, but not empty.

    Args:
        normals: A matrix of shape (m, d), with one outward normal in each row.
        offsets: m numbers.
    """

    normals: Any = field(within="(-inf, inf)", array=True)
    offsets: Any = field(within="(-inf, inf)", array=True)

    def check(self) -> None:
        self._require_array("normals", 2)
        if np.shape(self.offsets) != np.shape(self.normals)[:1]:
            raise ValueError(
                f"Polyhedron needs one offset for each of its {len(self.normals)} normals, "
                f"not offsets of shape {np.shape(self.offsets)}"
            )
        if is_concrete(self) and not _is_feasible(self.normals, self.offsets):
            raise ValueError("Polyhedron is empty: no point satisfies normals x <= offsets")

    def contains(self, point: ArrayLike) -> Array:
        point, normals, offsets = self._with_rows(point)
        slack = rounding(point) * (norm(point) + abs(offsets))
        return (dot(normals, point) - offsets <= slack).all() & jnp.isfinite(point).all()

    def project(self, point: ArrayLike) -> Array:
        return nearest_feasible(*self._with_rows(point))

    def extreme_point(self, direction: ArrayLike) -> Array:
        direction, normals, offsets = self._with_rows(direction)
        heading = lax.stop_gradient(unit(direction))
        ray = nearest_feasible(heading, normals, jnp.zeros_like(offsets))
        # The projection of a point far enough along the direction maximises it exactly.
        far = heading * magnitude(offsets) / jnp.finfo(direction.dtype).eps
        maximiser = nearest_feasible(far, normals, offsets)
        return escape_if(norm(ray) > rounding(direction), direction, maximiser)

    def diameter(self, size: int) -> Array:
        """The greatest distance between vertices, if m choose d is at most 2000.

        Finding it is NP-hard, so beyond that it is an upper bound, at most sqrt(d) times too large:
        the diagonal of the smallest enclosing box. Regret bounds remain valid with it.
        """
        self._require_size(size)
        return call_method(Polyhedron._diameter, self)  # A round asks for it several times.

    def _diameter(self) -> Array:
        size, widths = self._size(), self._widths()
        if math.comb(len(self.normals), size) > MOST_VERTEX_CANDIDATES or len(self.normals) <= size:
            longest = norm(jnp.where(jnp.isinf(widths), 0, widths))
        else:
            longest = self._between_vertices(widths)
        return jnp.where(jnp.isinf(widths).any(), jnp.inf, longest)

    @property
    def is_bounded(self) -> bool | Array:
        if not is_concrete(self):
            return jnp.isfinite(self._widths()).all()
        # It is bounded if the normals span the space and a positive mixture of them is 0.
        normals, _ = _host_rows(self.normals, self.offsets)
        mixture = _solve(len(normals), A_eq=normals.T, b_eq=0 * normals[0], bounds=(1, None))
        return mixture and int(np.linalg.matrix_rank(normals)) == self._size()

    def constraints(self, size: int) -> dict:
        self._require_size(size)
        rows = linear_constraint("ineq", *_host_rows(self.normals, self.offsets))
        return {"bounds": None, "constraints": [rows]}

    def _project_in(self, point: Array, metric: Array) -> Array:
        point, normals, offsets = self._with_rows(point)
        return nearest_feasible_in(point, whitener(metric), normals, offsets)

    def _shortcut_in(self, point: Array, solve: Callable[[Array], Array]) -> tuple[Array, Array]:
        point, normals, offsets = self._with_rows(point)
        return point, (dot(normals, point) <= offsets).all()

    def _size(self) -> int:
        return np.shape(self.normals)[1]

    def _with_rows(self, point: ArrayLike) -> tuple[Array, Array, Array]:
        point = self._point(point)
        normals, offsets = (jnp.asarray(part, point.dtype) for part in (self.normals, self.offsets))
        return point, *unit_rows(normals, offsets)

    def _widths(self) -> Array:
        axes = as_float(np.eye(self._size()))
        return jax.vmap(self.support)(jnp.concatenate([axes, -axes])).reshape(2, -1).sum(0)

    def _between_vertices(self, like: Array) -> Array:
        _, normals, offsets = self._with_rows(like)
        choices = np.array(list(itertools.combinations(range(len(normals)), like.size)))
        pivots = lax.linalg.lu(lax.stop_gradient(normals[choices]))[0].diagonal(0, 1, 2)
        meet = abs(pivots).min(1) > rounding(like)
        systems = jnp.where(meet[:, None, None], normals[choices], jnp.eye(like.size))
        corners = jnp.linalg.solve(systems, offsets[choices, None])[..., 0]
        is_vertex = meet & jax.vmap(Polyhedron.contains, (None, 0))(self, corners)
        vertices = jnp.where(is_vertex[:, None], corners, corners[is_vertex.argmax()])
        return lax.map(lambda vertex: jax.vmap(norm)(vertices - vertex).max(), vertices).max()


def _host_rows(normals: npt.ArrayLike, offsets: npt.ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    normals = np.asarray(normals, float)
    scales = np.where(normals.any(1), abs(normals).max(1), 1)
    return normals / scales[:, None], np.asarray(offsets, float) / scales


def _is_feasible(normals: npt.ArrayLike, offsets: npt.ArrayLike) -> bool:
    normals, offsets = _host_rows(normals, offsets)
    # The solver's tolerance is absolute, so put the offsets that exclude the origin near -1.
    if offsets.min() >= 0:
        return True
    offsets = offsets / -offsets.min()
    return _solve(normals.shape[1], A_ub=normals, b_ub=offsets, bounds=(None, None))


def _solve(size: int, **constraints: object) -> bool:
    """Whether linear constraints on `size` unknowns have a solution."""
    from scipy.optimize import linprog

    options = {"primal_feasibility_tolerance": 1e-10}
    return bool(linprog(np.zeros(size), options=options, **constraints).success)
