"""A search for a counterexample to the convexity of a set."""

from collections.abc import Callable

import jax
import numpy as np

from olearn_jax._core.ranges import require_count
from olearn_jax.curvature._convexity import Verdict
from olearn_jax.sets import ConvexSet

_CHORDS, _ROUNDING = 4096, 1e-7


def set_convexity(domain: ConvexSet | Callable, *, size: int | None = None) -> Verdict:
    """Whether a set holds the chord between any two of its points. It may miss a counterexample.

    The verdict's `others` are two points of the set, its `action` is a point between them, and its
    `violation` is the distance from that to the set.

    Args:
        domain: A set, or a JAX function that gives the nearest point of one.
        size: The length of a point, unless the set fixes it.

    Example:
        >>> circle = lambda x: x / (x @ x) ** 0.5
        >>> set_convexity(circle, size=2).holds
        False
    """
    if not isinstance(domain, ConvexSet) and not callable(domain):
        raise TypeError(f"expected a set, or the function that projects on one, not {domain!r}")
    size = size or (domain._size() if isinstance(domain, ConvexSet) else None)
    if size is None:
        raise ValueError("give size=, the length of a point of the set")
    random = np.random.default_rng(0)
    nearest = jax.jit(jax.vmap(domain.project if isinstance(domain, ConvexSet) else domain))

    def project(points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            found = np.asarray(nearest(points))
        if found.shape != points.shape:
            raise ValueError(f"the projection must return a point of shape {points.shape[1:]}")
        return found

    def scattered() -> np.ndarray:
        """At every scale, since the set's is unknown."""
        shape = _CHORDS, require_count("size", size, "[1, 4096]")
        return random.normal(size=shape) * 10 ** random.uniform(-3, 4, (_CHORDS, 1))

    first = project(scattered())
    second, share = project(first + scattered()), random.random((_CHORDS, 1))
    between = share * first + (1 - share) * second
    distances = np.linalg.norm(project(between) - between, axis=1)
    if np.isnan(distances).all():
        raise ValueError("the projection is NaN at every point that was tried")
    beyond = distances - _ROUNDING * (
        np.linalg.norm(first, axis=1) + np.linalg.norm(second, axis=1)
    )
    worst = np.nanargmax(beyond)
    violation = float(distances[worst]) if beyond[worst] > 0 else 0.0
    return Verdict(violation, between[worst], np.empty(0), np.stack([first[worst], second[worst]]))
