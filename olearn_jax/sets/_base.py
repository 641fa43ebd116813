"""What every convex set offers."""

from collections.abc import Callable
from typing import TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, product
from olearn_jax._core.module import Module
from olearn_jax._core.ranges import is_concrete
from olearn_jax.sets._geometry import magnitude, norm, rounding
from olearn_jax.sets._lagrangian import project_by_multipliers

Kind = TypeVar("Kind", bound="ConvexSet")
# What follows from the projection, and a set may also state as a formula.
_FORMULAS = (
    *("contains", "support", "first_point", "reach", "constraints"),
    *("project_in", "_shortcut_in", "_in_each_coordinate"),
)


class ConvexSet(Module):
    """A closed convex set that is not empty.

    Each method takes one point; use `jax.vmap` for many. A set has no dimension of its own unless
    its parameters have one. A subclass defines `project`, `extreme_point`, `is_bounded` and, if it
    is bounded, `diameter`. It inherits the rest. A closer `reach` gives some learners tighter
    bounds.

    If you subclass another set and replace `project`, also replace `extreme_point`, `is_bounded`
    and `diameter` where they no longer hold. The other methods are then computed from those four.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An own `project_in` may call `super()`, and then means the parent's formula.
        for name in _FORMULAS + ("_project_in",) * ("project_in" not in vars(cls)):
            writer = next(x for x in cls.__mro__ if name in vars(x))
            if getattr(writer, "project", cls.project) not in (cls.project, ConvexSet.project):
                setattr(cls, name, getattr(ConvexSet, name))

    def contains(self, point: ArrayLike) -> Array:
        """Whether the point is in the set, up to rounding. NaN and inf never are."""
        point = as_float(point)
        is_near = norm(self.project(point) - point) <= rounding(point) * norm(point)
        return is_near & jnp.isfinite(point).all()

    def project(self, point: ArrayLike) -> Array:
        """The nearest point of the set, in the Euclidean norm."""
        raise NotImplementedError(f"{type(self).__name__} does not define project")

    def project_in(self, point: ArrayLike, metric: ArrayLike) -> Array:
        """The nearest point of the set, in the norm sqrt(x' metric x).

        Args:
            point: A vector of d numbers.
            metric: A symmetric positive definite matrix, d by d.
        """
        point, metric = as_float(point), as_float(metric)
        if point.ndim > 1 or jnp.atleast_2d(metric).shape != (point.size, point.size):
            raise ValueError(
                "project_in needs a point of shape (d,) and a metric of shape (d, d), "
                f"not {point.shape} and {metric.shape}"
            )
        metric = jnp.atleast_2d(metric / magnitude(metric)).astype(point.dtype)
        return self._project_in(self._point(point.ravel()), metric).reshape(point.shape)

    def extreme_point(self, direction: ArrayLike) -> Array:
        """A point u of the set that maximises u.direction. It is infinite if there is none."""
        raise NotImplementedError(f"{type(self).__name__} does not define extreme_point")

    def support(self, direction: ArrayLike) -> Array:
        """The greatest u.direction over the points u of the set, which may be inf."""
        direction = as_float(direction)
        return product(self.extreme_point(direction), direction).sum()

    def diameter(self, size: int) -> Array:
        """The greatest Euclidean distance between two points with `size` coordinates."""
        if self.is_bounded is not False:
            raise NotImplementedError(f"{type(self).__name__} does not define diameter")
        self._require_size(size)
        return jnp.asarray(jnp.inf)

    def first_point(self, like: Array) -> Array:
        """Where learners start: the point nearest to 0, with the shape and dtype of `like`."""
        return self.project(jnp.zeros_like(like))

    def reach(self, like: Array) -> Array:
        """How far a point can be from the first one, or else an upper bound: the diameter."""
        return self.diameter(like.size).astype(like.dtype)

    @property
    def is_bounded(self) -> bool | Array:
        """Whether the diameter is finite. It is an array only if it depends on traced values."""
        raise NotImplementedError(f"{type(self).__name__} does not define is_bounded")

    def constraints(self, size: int) -> dict:
        """The arguments `bounds` and `constraints` of SciPy's SLSQP, for offline comparators."""
        raise NotImplementedError(f"{type(self).__name__} does not define constraints")

    def _project_in(self, point: Array, metric: Array) -> Array:
        return project_by_multipliers(
            jax.tree_util.Partial(type(self).project, self), point, metric
        )

    def _shortcut_in(self, point: Array, solve: Callable[[Array], Array]) -> tuple[Array, Array]:
        """A cheap guess at `project_in`, and whether it is right. `solve` inverts the metric."""
        return point, (self.project(point) == point).all()

    def _in_each_coordinate(self) -> "ConvexSet":
        """The points whose every coordinate, taken alone, is in this set."""
        from olearn_jax.sets._box import Box

        return Box(*(self.extreme_point(jnp.full(1, side))[0] for side in (-1.0, 1.0)))

    def _size(self) -> int | None:
        """The number of coordinates, if the parameters fix it."""
        return None

    def _require_size(self, size: int) -> None:
        if size < 1 or self._size() not in (None, size):
            raise ValueError(
                f"the points of this {type(self).__name__} have {self._size() or 'one or more'} "
                f"coordinates, not {size}"
            )

    def _point(self, point: ArrayLike, *, scalar: bool = False) -> Array:
        """The point as floats, once its shape is known to fit."""
        point = as_float(point)
        if point.ndim != 1 and not (scalar and point.ndim == 0 and self._size() is None):
            raise ValueError(
                f"{type(self).__name__} takes one vector, not an array of shape {point.shape}; "
                "use jax.vmap for many points"
            )
        self._require_size(point.size)
        return point

    def _require_array(self, name: str, ndim: int) -> None:
        """Raise unless a field is a vector or a matrix with at least one entry."""
        shape = np.shape(getattr(self, name))
        if len(shape) != ndim or 0 in shape:
            kind = "a vector" if ndim == 1 else "a matrix with one vector in each row"
            raise ValueError(f"{type(self).__name__}'s {name} must be {kind}, not of shape {shape}")

    def _is_zero(self, name: str) -> bool | Array:
        values = getattr(self, name)
        return not np.any(values) if is_concrete(values) else ~jnp.any(values)


def is_a(domain: object, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether it is such a set. A subclass with a projection of its own is another."""
    return isinstance(domain, kind) and type(domain).project is kind.project


def linear_constraint(kind: str, normals: npt.ArrayLike, offsets: npt.ArrayLike) -> dict:
    """normals x <= offsets ("ineq") or normals x = offsets ("eq"), as SLSQP takes it."""
    rows, limits = np.atleast_2d(np.asarray(normals, float)), np.asarray(offsets, float)
    return {"type": kind, "fun": lambda x: limits - rows @ x, "jac": lambda _: -rows}


def require_set(owner: object, domain: object) -> None:
    if not isinstance(domain, ConvexSet):
        raise TypeError(
            f"{type(owner).__name__}'s domain must be a set, such as ol.sets.Ball(1.0), "
            f"not {domain!r}"
        )
