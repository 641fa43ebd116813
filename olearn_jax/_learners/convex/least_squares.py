"""Least squares from sums of products, which may be singular."""

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax.sets._active_set import solve_free
from olearn_jax.sets._geometry import dot


def least_squares(products: Array, b: Array, shortest: bool = True) -> tuple[Array, Array, Array]:
    """The best point, the size of b along directions that rounding hides, and the others' number.

    Features are scaled to one length first, so that their units cannot hide one of them. Of
    several best points, it gives the `shortest` in those units, or else any.
    """
    lengths = jnp.sqrt(jnp.where(products.diagonal() > 0, products.diagonal(), 1))
    scaled, side = products / jnp.outer(lengths, lengths), b / lengths
    fixed = lax.stop_gradient(scaled)
    rounding = jnp.finfo(b.dtype).eps * abs(fixed).sum(1).max()
    values, axes = _conjugate_axes(fixed, 4 * rounding)
    is_flat, is_clear = values <= 4 * rounding, values > 256 * rounding

    def refined(point: Array, residual: Array) -> Array:
        """An explicit inverse would spread the rounding of its largest entries over all."""
        return point + dot(jnp.where(is_flat, 0, 1 / values) * dot(axes, residual), axes)

    first = refined(jnp.zeros_like(b), lax.stop_gradient(side))
    if shortest:
        first -= dot(solve_free(dot(axes, axes.T), is_flat, dot(axes, first)), axes)
    # This second step changes the point only by rounding, and gives it its derivative.
    best = refined(first, side - dot(scaled, first))
    return best / lengths, jnp.where(is_clear, 0, abs(dot(axes, side))).max(), is_clear.sum()


def _conjugate_axes(matrix: Array, negligible: Array) -> tuple[Array, Array]:
    """Each u' matrix u, and as rows the unit vectors u, for which u' matrix v = 0.

    This is Cholesky's elimination with the largest pivot first, which reveals the rank as
    eigenvalues would. It does not divide by a negligible value.
    """

    def eliminate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, axes, is_left = state
        j = jnp.where(is_left, rest.diagonal(), -jnp.inf).argmax()
        is_left &= jnp.arange(len(matrix)) != j
        counts = rest[j, j] > negligible * (axes[j] ** 2).sum()
        shares = jnp.where(is_left & counts, rest[j] / rest[j, j], 0)
        return rest - jnp.outer(shares, rest[j]), axes - jnp.outer(shares, axes[j]), is_left

    first = matrix, jnp.eye(len(matrix), dtype=matrix.dtype), jnp.ones(len(matrix), bool)
    rest, axes, _ = lax.fori_loop(0, len(matrix), eliminate, first)
    squares = (axes**2).sum(1)
    return rest.diagonal() / squares, axes / jnp.sqrt(squares)[:, None]
