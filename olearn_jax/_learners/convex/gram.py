"""The matrix and the ridge regression of the second-order learners, at O(d^2) a round."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.module import Scalar
from olearn_jax._core.rarely import rarely
from olearn_jax._core.sums import Lost, add_finite_to, add_to, nothing_lost
from olearn_jax.sets._geometry import dot

# Potter's update loses the digits of sqrt(1 + leverage), so it takes only an x with less than this.
_MOST_LEVERAGE = 16


class _Change(NamedTuple):
    """R loses `column` times `row`, once a row has been cleared and a column replaced."""

    column: Array
    row: Array
    is_cleared: Array
    is_replaced: Array
    replacement: Array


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
        """A + x x', by Potter's update, whose small steps are summed with compensation."""
        leverage, none = self.leverage(x), jnp.zeros(x.size, bool)
        length, is_outlying = jnp.sqrt(1 + leverage), leverage > _MOST_LEVERAGE
        column, row = dot(self.root, x) / length, self.solve(x) / (length + 1)
        change = rarely(
            is_outlying,
            lambda: self._change_for_outlier(jnp.where(is_outlying, x, 1)),
            otherwise=_Change(column, row, none, none, jnp.zeros_like(column)),
        )

        def cleared(entries: Array) -> Array:
            return jnp.where(change.is_cleared[:, None] | change.is_replaced, 0, entries)

        root = jnp.where(change.is_replaced, change.replacement[:, None], cleared(self.root))
        lost = self.lost | {"root": jax.tree.map(cleared, self.lost["root"])}
        gram = add_to(Gram(root, self.log_det, lost), log_det=jnp.log1p(leverage))
        return add_finite_to(gram, "root", jnp.outer(-change.column, change.row))

    def _change_for_outlier(self, x: Array) -> _Change:
        """For an x that shrinks a row or a column of R by many digits, as a first date does.

        Potter's update is the reflection of the rows of [1, 0; R x, R] that clears R x, with the 1
        as its pivot. Here the largest entry of R x is the pivot, so that its row cancels nothing.
        The column of the feature that outlies is then solved from what the new R x must be.
        """
        whitened, length = dot(self.root, x), jnp.sqrt(1 + self.leverage(x))
        i = abs(whitened).argmax()
        j = abs(self.root[i] * x).argmax()
        is_i, is_j = jnp.arange(x.size) == i, jnp.arange(x.size) == j
        column, reach = jnp.where(is_i, 1, whitened) / length, length + abs(whitened[i])
        row = (self.solve(x) + jnp.sign(whitened[i]) * length * self.root[i]) / reach
        rest = jnp.where(is_j, 0, x)
        from_rest = jnp.where(is_i, 0, dot(self.root, rest)) - column * dot(row, rest)
        replacement = (column / reach - is_i - from_rest) / x[j]
        return _Change(column, jnp.where(is_j, 0, row), is_i, is_j, replacement)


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
        gain, leverage = self.gram.gain(x), self.gram.leverage(x)
        error, is_outlying = y - dot(x, self.coefficients), leverage > _MOST_LEVERAGE
        fit = add_to(self, coefficients=gain * error)

        def restored() -> tuple[Array, Lost]:
            """An outlying feature's coefficient has cancelled, so solve for it from the new x.w."""
            is_j = is_outlying & (jnp.arange(x.size) == abs(x * gain).argmax())
            rest = y - error / (1 + leverage) - dot(jnp.where(is_j, 0, x), fit.coefficients)
            coefficients = jnp.where(is_j, rest / jnp.where(is_j, x, 1), fit.coefficients)
            return coefficients, jax.tree.map(jnp.zeros_like, fit.lost)

        return Ridge(self.gram.add(x), *rarely(is_outlying, restored, (fit.coefficients, fit.lost)))
