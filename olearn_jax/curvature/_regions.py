"""Sets of actions and outcomes, as images of the unit cube."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from olearn_jax._core.ranges import is_concrete
from olearn_jax.sets import Box, ConvexSet, Simplex
from olearn_jax.sets._base import is_a


class Region(NamedTuple):
    shape: tuple[int, ...]
    # The moves that stay in the set, as columns about as long as the set is wide.
    directions: np.ndarray
    # From a batch of points of the cube, with one coordinate for each entry of `shape`.
    points: Callable[[np.ndarray], np.ndarray]

    @property
    def size(self) -> int:
        return len(self.directions)


def region(name: str, domain: ConvexSet, size: int | None) -> Region:
    if not isinstance(domain, ConvexSet):
        raise TypeError(f"{name} must be a convex set, such as ol.sets.Box(0, 1), not {domain!r}")
    if not is_concrete(domain):
        raise TypeError(f"{name} must be known now, not traced: the search runs on the host")
    if not domain.is_bounded:
        raise ValueError(f"{name} must be bounded to be searched, and {domain!r} is not")
    size = size or domain._size()
    if size is None and not isinstance(domain, Box):
        raise ValueError(f"give size=, the length of a point of the {name} {domain!r}")
    domain._require_size(size or 1)
    if is_a(domain, Box):
        return _box(domain.low, domain.high, (size,) if size else ())
    if size is None:  # A set of single numbers is an interval.
        low, high = in_float64(jax.vmap(domain.extreme_point))(np.array([-1.0, 1.0]))
        return _box(low, high, ())
    return _simplex(size) if is_a(domain, Simplex) else _projected(domain, size)


def _box(low: np.ndarray, high: np.ndarray, shape: tuple[int, ...]) -> Region:
    low, high = (np.broadcast_to(np.asarray(end, float), shape).ravel() for end in (low, high))
    directions = np.diag(high - low)[:, high > low]
    return Region(shape, directions, lambda z: ((1 - z) * low + z * high).reshape(-1, *shape))


def _simplex(size: int) -> Region:
    def points(masses: np.ndarray) -> np.ndarray:
        masses = np.where(masses.any(1, keepdims=True), masses, 1)
        return masses / masses.sum(1, keepdims=True)

    summing_to_zero = np.linalg.svd(np.ones((1, size)))[2][1:].T
    return Region((size,), summing_to_zero, points)


def _projected(domain: ConvexSet, size: int) -> Region:
    """Any bounded set, as the projection of the box around it."""
    reach = in_float64(jax.vmap(domain.support))(np.vstack([np.eye(size), -np.eye(size)]))
    around = _box(-reach[size:], reach[:size], (size,))
    project = in_float64(jax.vmap(domain.project))
    return around._replace(points=lambda z: project(around.points(z)))


def in_float64(function: Callable) -> Callable:
    """A function of JAX as one of NumPy, which runs at once even while its caller is traced."""
    compiled = jax.jit(function)

    def call(*arrays: np.ndarray) -> object:
        with jax.core.eval_context(), jax.enable_x64(True):
            return jax.tree.map(np.array, compiled(*arrays))

    return call
