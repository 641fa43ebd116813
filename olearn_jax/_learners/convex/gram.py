"""The matrix and the ridge regression of the second-order learners, at O(d^2) a round."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import Scalar
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax.sets._geometry import dot


class Gram(NamedTuple):
    """A = ridge I + sum x x', held as a square root R of its inverse: inverse(A) = R' R.

    Rounding cannot make that indefinite, and R has only the root of A's condition number.
    """

    root: Array
    log_det: Array
    """ln det(A / ridge)."""
    lost: Lost

    @classmethod
    def start(cls, size: int, ridge: Scalar = 1.0) -> "Gram":
        root = jnp.eye(size) / ridge**0.5
        sums = {"root": root, "log_det": jnp.zeros((), root.dtype)}
        return cls(**sums, lost=nothing_lost(**sums))

    def leverage(self, x: Array) -> Array:
        """x' inverse(A) x, for a vector or for each row of a matrix."""
        return (dot(self.root, x.T) ** 2).sum(0)

    def solve(self, x: Array) -> Array:
        """inverse(A) x."""
        return dot(dot(self.root, x), self.root)

    def gain(self, x: Array) -> Array:
        """inverse(A + x x') x."""
        return self.solve(x) / (1 + self.leverage(x))

    def add(self, x: Array) -> "Gram":
        """A + x x', by the reflection of the rows of [1, 0; R x, R] that clears R x.

        With the 1 as its pivot, this is Potter's update, whose small steps can be summed with
        compensation. A long R x would cancel all the digits of a row, as a date among the features
        does. So an entry above 1 becomes the pivot, and its row changes places with the first.
        """
        whitened, leverage = dot(self.root, x), self.leverage(x)
        length, largest = jnp.sqrt(1 + leverage), abs(whitened).argmax()
        swaps = abs(whitened[largest]) > 1
        pivot = jnp.where(swaps, whitened[largest], 1)
        is_swapped = swaps & (jnp.arange(x.size) == largest)

        def cleared(rows: Array) -> Array:
            return jnp.where(is_swapped[:, None], 0, rows)

        column = jnp.where(is_swapped, 1, whitened)
        row = self.solve(x) + jnp.where(swaps, jnp.sign(pivot) * length, 0) * self.root[largest]
        lost = self.lost | {"root": jax.tree.map(cleared, self.lost["root"])}
        return add_to(
            Gram(cleared(self.root), self.log_det, lost),
            root=jnp.outer(-column / length, row / (length + abs(pivot))),
            log_det=jnp.log1p(leverage),
        )


class Ridge(NamedTuple):
    """Recursive least squares: the coefficients are inverse(A) sum y x."""

    gram: Gram
    coefficients: Array
    lost: Lost

    @classmethod
    def start(cls, size: int, ridge: Scalar = 1.0) -> "Ridge":
        gram = Gram.start(size, ridge)
        zeros = jnp.zeros(size, gram.root.dtype)
        return cls(gram, zeros, nothing_lost(coefficients=zeros))

    def add(self, x: Array, y: Scalar) -> "Ridge":
        gain, error = self.gram.gain(x), y - dot(x, self.coefficients)
        fit = add_to(self, coefficients=gain * error)
        # This is 0 but for rounding. It restores the digits that an outlying x has cancelled.
        missed = y - dot(x, fit.coefficients) - error / (1 + self.gram.leverage(x))
        return add_to(fit, coefficients=gain * missed)._replace(gram=self.gram.add(x))
