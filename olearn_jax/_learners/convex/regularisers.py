"""The regularisers psi of mirror descent and Follow the Regularised Leader."""

import math

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import product, safe_log, softmax
from olearn_jax._learners.convex.base import PointLearner
from olearn_jax._learners.convex.geometry import distance_of
from olearn_jax.sets import ConvexSet, Simplex
from olearn_jax.sets._base import is_a
from olearn_jax.sets._geometry import norm


class Euclidean:
    """psi(x) = |x - x_1|^2 / 2."""

    def point(self, domain: ConvexSet, dual: Array) -> Array:
        """The point of the domain that maximises dual.x - psi(x)."""
        return domain.project(domain.first_point(dual) + dual)

    def projected_dual(self, domain: ConvexSet, dual: Array) -> Array:
        """The gradient of psi at that point."""
        return self.point(domain, dual) - domain.first_point(dual)

    def offset(self, dual: Array) -> Array | float:
        """A constant that can be taken from the dual, to keep it small."""
        return 0.0

    def centred(self, gradient: Array) -> Array:
        """The gradient, less any part that cannot move the point."""
        return gradient

    def dual_norm(self, gradient: Array) -> Array:
        return norm(gradient)

    def range(self, domain: ConvexSet, like: Array, point: Array | None = None) -> Array:
        """psi(point) - min psi or, without a point, the most that it can be."""
        return distance_of(domain, like, point) ** 2 / 2


class Entropic:
    """psi(x) = sum_k x_k ln x_k on the simplex, where adding a constant to a dual does nothing."""

    def point(self, domain: ConvexSet, dual: Array) -> Array:
        return softmax(dual)

    def projected_dual(self, domain: ConvexSet, dual: Array) -> Array:
        return dual

    def offset(self, dual: Array) -> Array:
        return lax.stop_gradient(dual.max())

    def centred(self, gradient: Array) -> Array:
        return gradient - lax.stop_gradient(gradient.min())

    def dual_norm(self, gradient: Array) -> Array:
        return (gradient.max() - gradient.min()) / 2

    def range(self, domain: ConvexSet, like: Array, point: Array | None = None) -> Array:
        if point is None:
            return jnp.asarray(math.log(like.size), like.dtype)
        masses = jnp.maximum(point, 0)
        return jnp.maximum(math.log(like.size) + product(masses, safe_log(masses)).sum(), 0)


REGULARISERS: dict[str, Euclidean | Entropic] = {"euclidean": Euclidean(), "entropic": Entropic()}


def require_regulariser(learner: PointLearner, regulariser: object) -> None:
    name = type(learner).__name__
    if not isinstance(regulariser, str) or regulariser not in REGULARISERS:
        raise ValueError(
            f'{name}\'s regulariser must be "euclidean" or "entropic", not {regulariser!r}'
        )
    if regulariser == "entropic" and not is_a(learner.domain, Simplex):
        raise ValueError(
            f"{name}'s entropic regulariser needs the domain ol.sets.Simplex(), "
            f"not a {type(learner.domain).__name__}"
        )
