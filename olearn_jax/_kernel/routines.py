"""Primitives that XLA hands to a library, written in JAX so that they compile as other code does.

A loop's turn works on whole arrays under a mask, so every lane takes the same steps.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr

from olearn_jax._core.random import as_key, threefry
from olearn_jax._kernel.graph import Unsupported

T = TypeVar("T")
# Beyond these orders, LAPACK is much faster.
LARGEST_ORDERS = {"cholesky": 128, "triangular_solve": 128, "qr": 96, "lu": 48}


def _batched(function: Callable[..., T], axes: int, *arrays: Array) -> T:
    """Map a function over the leading axes of its arguments."""
    for _ in range(axes):
        function = jax.vmap(function)
    return function(*arrays)


def _at(x: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(x, index, axis, keepdims=False, allow_negative_indices=False)


def _with(x: Array, values: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_update_index_in_dim(x, values, index, axis, allow_negative_indices=False)


def _precedes(ours: list[Array], theirs: list[Array]) -> Array:
    """In the order of a dictionary, with NaN last. The last keys are never equal."""
    before = ours[-1] < theirs[-1]
    for x, y in zip(ours[-2::-1], theirs[-2::-1], strict=True):
        before = (x < y) | ((x == y) & before) | ((y != y) & ((x == x) | before))
    return before


def sort(*arrays: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    """A bitonic network, in the form that needs no padding. Positions break ties."""
    size = arrays[0].shape[dimension]
    flips = [
        2 ** (level + 1) - 1 if step == level else 2**step
        for level in range(max(size - 1, 0).bit_length())
        for step in range(level, -1, -1)
    ]
    places = lax.iota(np.int32, size)

    def exchange(keys: list[Array], flip: Array | np.ndarray) -> tuple[list[Array], None]:
        partners = jnp.where(places ^ flip < size, places ^ flip, places)
        theirs = [jnp.take(x, partners, axis=-1, mode="clip") for x in keys]
        stays = _precedes(keys, theirs) == jnp.broadcast_to(places < partners, keys[0].shape)
        return [lax.select(stays, *pair) for pair in zip(keys, theirs, strict=True)], None

    rows = [jnp.moveaxis(x, dimension, -1) for x in arrays]
    first = [*rows[:num_keys], jnp.broadcast_to(places, rows[0].shape)]
    (*keys, order), _ = lax.scan(exchange, first, np.array(flips, np.int32))
    rest = [jnp.take_along_axis(x, order, -1, mode="clip") for x in rows[num_keys:]]
    return [jnp.moveaxis(x, -1, dimension) for x in (*keys, *rest)]


def top_k(x: Array, k: int, axis: int = -1, is_stable: bool = True) -> list[Array]:
    axis, keys = axis % x.ndim, x
    if jnp.issubdtype(x.dtype, jnp.floating):  # Here XLA puts -0 below 0, and -NaN lowest.
        bits = lax.bitcast_convert_type(x, f"i{x.dtype.itemsize}")
        keys = jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    places = lax.broadcasted_iota(np.int32, x.shape, axis)
    found = sort(~keys, x, places, dimension=axis, is_stable=True, num_keys=1)
    return [lax.slice_in_dim(values, 0, k, axis=axis) for values in found[1:]]


def cholesky(matrices: Array) -> Array:
    """The lower factor, or all NaN if the matrix is not positive definite."""

    def factor(matrix: Array) -> Array:
        def fill_column(j: Array, lower: Array) -> Array:
            column = _at(matrix, j, 1) - (lower * _at(lower, j)[None]).sum(1)
            root = jnp.sqrt(_at(column, j))
            column = jnp.where(rows > j, column / root, jnp.where(rows == j, root, 0))
            return _with(lower, column, j, 1)

        rows = jnp.arange(len(matrix))
        lower = lax.fori_loop(0, len(matrix), fill_column, jnp.zeros_like(matrix))
        return jnp.where(((lower > 0) | (rows[:, None] != rows[None])).all(), lower, jnp.nan)

    return _batched(factor, matrices.ndim - 2, matrices)


def triangular_solve(
    matrices: Array,
    sides: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    def solve(matrix: Array, side: Array) -> Array:
        is_transposed, size = transpose_a == left_side, len(matrix)
        matrix, side = matrix.T if is_transposed else matrix, side if left_side else side.T
        is_forward = lower != is_transposed

        def substitute(turn: Array, found: Array) -> Array:
            i = turn if is_forward else size - 1 - turn
            row, known = (
                _at(matrix, i),
                jnp.arange(size) < i if is_forward else jnp.arange(size) > i,
            )
            rest = _at(side, i) - jnp.where(known[:, None], row[:, None] * found, 0).sum(0)
            return _with(found, rest if unit_diagonal else rest / _at(row, i), i)

        found = lax.fori_loop(0, size, substitute, jnp.zeros_like(side))
        return found if left_side else found.T

    return _batched(solve, matrices.ndim - 2, matrices, sides)


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """The factors in one matrix, the row that each step swapped in, and the order of the rows."""

    def factor(matrix: Array) -> tuple[Array, Array, Array]:
        rows, columns = (lax.iota(np.int32, size) for size in matrix.shape)

        def eliminate(j: Array, progress: tuple) -> tuple[Array, Array, Array]:
            matrix, pivots, order = progress
            pivot = lax.argmax(jnp.where(rows >= j, abs(_at(matrix, j, 1)), -1), 0, np.int32)

            def swapped(x: Array) -> Array:
                places = rows.reshape(-1, *[1] * (x.ndim - 1))
                x_with_j = jnp.where(places == pivot, _at(x, j)[None], x)
                return jnp.where(places == j, _at(x, pivot)[None], x_with_j)

            matrix = swapped(matrix)
            top, column = _at(matrix, j), _at(matrix, j, 1)
            ratios = (column / jnp.where(_at(top, j) == 0, 1, _at(top, j)))[:, None]
            reduced = jnp.where(columns[None] == j, ratios, matrix - ratios * top[None])
            matrix = jnp.where((rows[:, None] > j) & (columns[None] >= j), reduced, matrix)
            return matrix, _with(pivots, pivot, j), swapped(order)

        steps = min(matrix.shape)
        return lax.fori_loop(0, steps, eliminate, (matrix, jnp.zeros(steps, np.int32), rows))

    return _batched(factor, matrices.ndim - 2, matrices)


def qr(
    matrices: Array, full_matrices: bool, pivoting: bool, use_magma: bool
) -> tuple[Array, Array]:
    """By Householder's reflections, with LAPACK's signs."""
    if pivoting:
        raise Unsupported("a QR factorisation with pivoting")

    def factor(matrix: Array) -> tuple[Array, Array]:
        rows, steps = jnp.arange(len(matrix)), min(matrix.shape)

        def reflect(j: Array, factors: tuple[Array, Array]) -> tuple[Array, Array]:
            q, r = factors
            column = jnp.where(rows >= j, _at(r, j, 1), 0)
            scale, top = abs(column).max(), _at(column, j)
            is_done = ((column == 0) | (rows == j)).all()
            diagonal = -jnp.copysign(scale * jnp.sqrt(((column / scale) ** 2).sum()), top)
            v = jnp.where(is_done, 0, jnp.where(rows == j, 1, column / (top - diagonal)))
            tau_v = jnp.where(is_done, 0, (diagonal - top) / diagonal * v)
            return q - jnp.outer(q @ v, tau_v), r - jnp.outer(tau_v, v @ r)

        q, r = lax.fori_loop(0, steps, reflect, (jnp.eye(len(matrix), dtype=matrix.dtype), matrix))
        return (q, jnp.triu(r)) if full_matrices else (q[:, :steps], jnp.triu(r)[:steps])

    return _batched(factor, matrices.ndim - 2, matrices)


def _threefry() -> Any:
    """Looked up when it is needed, so that the package imports with a JAX that has renamed it."""
    return jax.extend.random.threefry_prng_impl


def _on_keys(function: Callable, keys: Array) -> Array:
    return _batched(function, keys.ndim, jax.random.key_data(keys))


def random_bits(keys: Array, bit_width: int, shape: tuple, num_streams: int = 1) -> Array:
    if num_streams != 1:
        raise Unsupported("several streams of random bits")
    return _on_keys(lambda key: _threefry().random_bits(key, bit_width, shape), keys)


def random_split(keys: Array, shape: tuple) -> Array:
    return as_key(_on_keys(lambda key: _threefry().split(key, shape), keys))


def random_fold_in(keys: Array, numbers: Array) -> Array:
    keys, numbers = jnp.broadcast_arrays(keys, numbers)
    return as_key(_batched(_threefry().fold_in, keys.ndim, jax.random.key_data(keys), numbers))


def _sampler(*names: str) -> Callable:
    """JAX's own, which it does not export. No other would give the same draws."""
    for name in names:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module("jax._src.random.core"), name)
    raise Unsupported(f"the sampler {names[0]} on JAX {jax.__version__}")


def random_gamma(keys: Array, shapes: Array, log_space: bool) -> Array:
    draw = _sampler("_gamma_impl_local", "_gamma_impl")
    return draw(keys, shapes, log_space=log_space, use_vmap=False)


def random_poisson(keys: Array, rates: Array, dtype: np.dtype) -> Array:
    return _sampler("_poisson_impl_local")(keys, rates, dtype=dtype)


def expanded(*leaves: Array, _prim: Any) -> object:
    """From JAX 0.11, functions such as `searchsorted` are primitives that know their own code."""
    return _prim.expand(*jax.tree.unflatten(_prim.in_tree, leaves))


def iota_2x32_shape(shape: tuple) -> tuple[Array, Array]:
    """The high and the low words of each element's position. No array here needs the high."""
    low = lax.iota(np.uint32, int(np.prod(shape))).reshape(shape)
    return jnp.zeros_like(low), low


ROUTINES: dict[str, Callable] = {
    "sort": sort,
    "top_k": top_k,
    "cholesky": cholesky,
    "triangular_solve": triangular_solve,
    "lu": lu,
    "qr": qr,
    "random_seed": lambda seeds, impl: as_key(_batched(impl.seed, seeds.ndim, seeds)),
    "random_bits": random_bits,
    "random_split": random_split,
    "random_fold_in": random_fold_in,
    "random_gamma": random_gamma,
    "random_poisson": random_poisson,
    "call_hi_primitive": expanded,
    "threefry2x32": lambda *words: threefry(words[:2], *jnp.broadcast_arrays(*words)[2:]),
    "iota_2x32_shape": iota_2x32_shape,
}


@functools.lru_cache(maxsize=256)
def traced(name: str, params: tuple, avals: tuple, settings: tuple) -> ClosedJaxpr:
    """A routine's jaxpr. `settings` are those of JAX that it depends on."""
    return jax.make_jaxpr(functools.partial(ROUTINES[name], **dict(params)))(*avals)
