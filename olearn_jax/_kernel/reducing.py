"""The rules of sums, products and running totals, and the scan that the last are made of."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from olearn_jax._kernel import maths
from olearn_jax._kernel.elementwise import convert
from olearn_jax._kernel.graph import Array, Graph, Unsupported, extent_of, identity
from olearn_jax._kernel.indexing import transpose
from olearn_jax._kernel.nests import MOST_FLOAT32_TERMS
from olearn_jax._kernel.nodes import BOOL, INDEX, ON_BOOLEANS, Axis, Op, Part

# Beyond this many multiplications, XLA's blocked product of two matrices is faster.
_LARGEST_MATRIX_PRODUCT = 384**3

Step = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]


def scan(
    graph: Graph,
    step: Step,
    carry: Sequence[Array],
    rows: Sequence[Array],
    stacked: Sequence[Array],
    length: int,
    reverse: bool,
) -> list[Array]:
    """As `lax.scan`: step(carry, row) returns the next carry, and then a row of each `stacked`."""

    def turn(_: Array, done: Array, *values: Array) -> list[Array]:
        at = length - 1 - done if reverse else done

        def row_of(x: Array) -> list[Axis[Array]]:
            return [Axis(start=at), *map(Axis, range(len(x.shape) - 1))]

        count = len(carry)
        found = step(values[:count], [x.read(x.shape[1:], row_of(x)) for x in rows])
        pairs = zip(values[count:], found[count:], strict=True)
        written = [graph.write(whole, [Part(row, row_of(whole))]) for whole, row in pairs]
        return [done + 1 < length, done + 1, *found[:count], *written]

    first = graph.full((), length > 0, BOOL), graph.full((), 0, INDEX), *carry, *stacked
    return graph.loop(first, turn)[2:]


def reduce(op: Op, x: Array, axes: Sequence[int]) -> Array:
    if op is Op.MAX and x.node.op is Op.ABS and x.node.extent:  # The bits are in order, NaN last.
        return x.bitcast(f"i{x.dtype.itemsize}").reduce(op, axes).bitcast(x.dtype)
    return x.reduce(ON_BOOLEANS.get(op, op) if x.dtype == BOOL else op, axes)


def _reduction(op: Op) -> Callable[..., Array]:
    return lambda x, axes: reduce(op, x, axes)


def _first_extreme(op: Op) -> Callable[..., Array]:
    def rule(x: Array, axes: Sequence[int], index_dtype: np.dtype) -> Array:
        (axis,), rank = axes, len(x.shape)
        best = reduce(op, x, axes).broadcast(x.shape, [n for n in range(rank) if n != axis])
        places = (x.eq(best) | x.ne(x)).select(x.graph.index(x.shape, axis), x.shape[axis] - 1)
        return places.reduce(Op.MIN, axes).cast(index_dtype)

    return rule


def _log_add_exp(x: Array, y: Array) -> Array:
    gap = abs(x - y)
    return gap.eq(gap).select(x.max(y) + maths.log1p(maths.exp(-gap)), x + y)


def _running(op: Op, combine: Callable[[Array, Array], Array] | None = None) -> Callable:
    def rule(x: Array, axis: int, reverse: bool) -> Array:
        order = [axis, *(n for n in range(len(x.shape)) if n != axis)]
        rows, how = transpose(x, order), ON_BOOLEANS[op] if x.dtype == BOOL else op

        def step(carry: Sequence[Array], row: Sequence[Array]) -> list[Array]:
            term = row[0].cast(dtype)
            total = combine(carry[0], term) if combine else carry[0].apply(how, term)
            return [total, total.cast(x.dtype)]

        is_long = op is Op.ADD and x.dtype == np.float32 and x.shape[axis] > MOST_FLOAT32_TERMS
        dtype = np.dtype(np.float64) if is_long else x.dtype
        first = x.graph.full(rows.shape[1:], identity(how, dtype), dtype)
        blank = x.graph.full(rows.shape, 0, x.dtype)
        totals = scan(x.graph, step, [first], [rows], [blank], x.shape[axis], reverse)[1]
        return transpose(totals, np.argsort(order).tolist())

    return rule


def dot(
    x: Array,
    y: Array,
    dimension_numbers: tuple,
    precision: object,
    preferred_element_type: np.dtype | None,
) -> Array:
    """A product over the axes (batch, x's own, summed, y's own), which is never held."""
    if not isinstance(precision, tuple | None):
        raise Unsupported(f"a product by the algorithm {precision}")
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_own = [n for n in range(len(x.shape)) if n not in (*x_summed, *x_batch)]
    y_own = [n for n in range(len(y.shape)) if n not in (*y_summed, *y_batch)]
    x, y = transpose(x, [*x_batch, *x_own, *x_summed]), transpose(y, [*y_batch, *y_summed, *y_own])
    shape = (*x.shape, *y.shape[len(y.shape) - len(y_own) :])
    if max(x.size, y.size) < math.prod(shape) > _LARGEST_MATRIX_PRODUCT:
        x.graph.note_slow_step()
    if y.node.is_view and x.size < math.prod(shape) > y.size and len(extent_of(y.shape)) > 1:
        y = Array(y.graph, y.graph.copy(y.node), y.shape)  # Each row of x reads it all, in order.
    dtype = preferred_element_type or np.result_type(x.dtype, y.dtype)
    first_summed = len(x_batch) + len(x_own)
    left = convert(x, dtype).broadcast(shape, range(len(x.shape)))
    right = convert(y, dtype).broadcast(
        shape, [*range(len(y_batch)), *range(first_summed, len(shape))]
    )
    terms = left & right if left.dtype == BOOL else left * right
    return reduce(Op.ADD, terms, range(first_summed, len(x.shape)))


RULES: dict[str, Callable[..., Array]] = {
    "reduce_sum": _reduction(Op.ADD),
    "reduce_prod": _reduction(Op.MUL),
    **{f"reduce_{op}": _reduction(op) for op in (Op.MAX, Op.MIN, Op.AND, Op.OR, Op.XOR)},
    "argmax": _first_extreme(Op.MAX),
    "argmin": _first_extreme(Op.MIN),
    "cumsum": _running(Op.ADD),
    "cumprod": _running(Op.MUL),
    "cummax": _running(Op.MAX),
    "cummin": _running(Op.MIN),
    "cumlogsumexp": _running(Op.MAX, _log_add_exp),
    "dot_general": dot,
}
