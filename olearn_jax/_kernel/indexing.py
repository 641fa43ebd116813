"""The rules of the primitives that move elements. Every index is kept in bounds here."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from olearn_jax._kernel.elementwise import convert
from olearn_jax._kernel.graph import Array, Unsupported
from olearn_jax._kernel.nodes import INDEX, ON_BOOLEANS, Axis, Op, Part, Shape

_Mode = lax.GatherScatterMode


def window(x: Array, axis: int, start: int, size: int) -> Array:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return x.read(shape, [Axis(n, 1, start * (n == axis)) for n in range(len(shape))])


def _without(shape: Shape, *axes: int) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def unstack(x: Array, axis: int) -> list[Array]:
    return [window(x, axis, n, 1).reshape(_without(x.shape, axis)) for n in range(x.shape[axis])]


def split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    starts = itertools.accumulate(sizes, initial=0)
    return [window(x, axis, int(at), int(size)) for at, size in zip(starts, sizes, strict=False)]


def transpose(x: Array, permutation: Sequence[int]) -> Array:
    """The gradient of a matrix is the transpose of an outer product, which need not be held."""
    if x.node.op is Op.MUL and all(factor.is_view for factor in x.node.operands):
        a, b = (transpose(Array(x.graph, node, x.shape), permutation) for node in x.node.operands)
        return a * b
    return x.broadcast(tuple(x.shape[n] for n in permutation), np.argsort(permutation).tolist())


def reshape(x: Array, new_sizes: Shape, dimensions: Sequence[int] | None) -> Array:
    return (x if dimensions is None else transpose(x, dimensions)).reshape(new_sizes)


def reverse(x: Array, dimensions: Sequence[int]) -> Array:
    access = [
        Axis(n, -1, size - 1) if n in dimensions else Axis(n) for n, size in enumerate(x.shape)
    ]
    return x.read(x.shape, access)


def static_slice(
    x: Array, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Array:
    ranges = list(map(range, start_indices, limit_indices, strides or [1] * len(x.shape)))
    access = [Axis(n, each.step, each.start) for n, each in enumerate(ranges)]
    return x.read(tuple(map(len, ranges)), access)


def tile(x: Array, reps: Shape) -> Array:
    spread = x.broadcast(sum(zip(reps, x.shape, strict=True), ()), range(1, 2 * len(reps), 2))
    return spread.reshape(tuple(map(operator.mul, reps, x.shape)))


def concatenate(*arrays: Array, dimension: int) -> Array:
    parts, end, shape = [], 0, arrays[0].shape
    for x in arrays:
        parts.append(Part(x, [Axis(n, 1, end * (n == dimension)) for n in range(len(shape))]))
        end += x.shape[dimension]
    return arrays[0].graph.write((*shape[:dimension], end, *shape[dimension + 1 :]), parts)


def stack(*arrays: Array, axis: int) -> Array:
    shape = (*arrays[0].shape[:axis], 1, *arrays[0].shape[axis:])
    return concatenate(*(x.reshape(shape) for x in arrays), dimension=axis)


def pad(x: Array, fill: Array, padding_config: Sequence[tuple[int, int, int]]) -> Array:
    """A negative padding cuts the padded array."""
    access, shape = [], []
    for axis, (size, (low, high, gap)) in enumerate(zip(x.shape, padding_config, strict=True)):
        access.append(Axis(axis, gap + 1, max(low, 0)))
        shape.append(max(low, 0) + size + gap * max(size - 1, 0) + max(high, 0))
    padded = x.graph.write(fill.broadcast(tuple(shape), ()), [Part(x, access)])
    starts = tuple(max(-low, 0) for low, _, _ in padding_config)
    ends = tuple(n + min(high, 0) for n, (_, high, _) in zip(shape, padding_config, strict=True))
    return static_slice(padded, starts, ends, None)


def _clamped(start: Array, last: int) -> Array:
    last = min(max(last, 0), np.iinfo(start.dtype).max)
    if start.literal is not None or last == 0:
        return start.graph.full(start.shape, np.clip(start.literal or 0, 0, last), INDEX)
    return start.max(0).min(last).cast(INDEX)


def _window_at(starts: Sequence[Array], sizes: Shape, shape: Shape) -> list[Axis[Array]]:
    return [Axis(n, start=_clamped(x, shape[n] - sizes[n])) for n, x in enumerate(starts)]


def dynamic_slice(x: Array, *starts: Array, slice_sizes: Shape) -> Array:
    return x.read(slice_sizes, _window_at(starts, slice_sizes, x.shape))


def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    return x.graph.write(x, [Part(update, _window_at(starts, update.shape, x.shape))])


def _windows(
    x: Array, indices: Array, shape: Shape, dimensions: Sequence[Shape]
) -> tuple[list[Axis[Array]], Array | None]:
    """Where the elements of a gather's result, or a scatter's updates, of `shape` are in x.

    Also returns whether each one's window was in bounds without being moved.
    """
    window_axes, collapsed, indexed, batched, batched_indices = dimensions
    index_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    spanned = [axis for axis in range(len(x.shape)) if axis not in (*collapsed, *batched)]
    along = dict(zip(spanned, window_axes, strict=True))
    along |= {a: index_axes[b] for a, b in zip(batched, batched_indices, strict=True)}
    access, inside = [Axis[Array](along.get(axis)) for axis in range(len(x.shape))], []
    for axis, given in zip(indexed, unstack(indices, len(indices.shape) - 1), strict=True):
        start = _clamped(given, x.shape[axis] - (shape[along[axis]] if axis in along else 1))
        access[axis] = access[axis]._replace(start=start.broadcast(shape, index_axes))
        inside.append(convert(start, given.dtype).eq(given))
    if not inside:
        return access, None
    return access, functools.reduce(operator.and_, inside).broadcast(shape, index_axes)


def gather(
    x: Array,
    indices: Array,
    dimension_numbers: Sequence[Shape],
    slice_sizes: Shape,
    mode: _Mode,
    fill_value: object,
) -> Array:
    offsets, collapsed, _, batched, _ = dimension_numbers
    sizes = iter(_without(slice_sizes, *collapsed, *batched)), iter(indices.shape)
    rank = len(offsets) + len(indices.shape) - 1
    shape = tuple(next(sizes[axis not in offsets]) for axis in range(rank))
    access, inside = _windows(x, indices, shape, dimension_numbers)
    if mode not in (_Mode.CLIP, _Mode.FILL_OR_DROP, _Mode.PROMISE_IN_BOUNDS):
        raise Unsupported(f"a gather in the mode {mode}")
    found = x.read(shape, access)
    if mode != _Mode.FILL_OR_DROP or inside is None:
        return found
    if not isinstance(fill_value, int | float | np.generic):
        raise Unsupported(f"a gather that fills with {type(fill_value).__name__}")
    return inside.select(found, np.asarray(fill_value).astype(x.dtype).flat[0])


def _scatter(combine: Op | None) -> Callable[..., Array]:
    def rule(
        x: Array,
        indices: Array,
        updates: Array,
        dimension_numbers: Sequence[Shape],
        mode: _Mode,
        update_jaxpr: object,
        update_consts: tuple,
    ) -> Array:
        if combine is None and update_jaxpr is not None:
            raise Unsupported("a scatter that applies a function")
        access, inside = _windows(x, indices, updates.shape, dimension_numbers)
        keep = None if mode == _Mode.CLIP else inside
        how = ON_BOOLEANS.get(combine, combine) if combine and x.dtype == bool else combine
        return x.graph.write(x, [Part(updates, access, keep, how)])

    return rule


RULES: dict[str, Callable[..., Array | list[Array]]] = {
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions: x.broadcast(
        shape, broadcast_dimensions
    ),
    "squeeze": lambda x, dimensions: x.reshape(_without(x.shape, *dimensions)),
    "reshape": reshape,
    "transpose": transpose,
    "rev": reverse,
    "slice": static_slice,
    "split": split,
    "unstack": unstack,
    "tile": tile,
    "concatenate": concatenate,
    "stack": stack,
    "pad": pad,
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "gather": gather,
    "scatter": _scatter(None),
    **{f"scatter-{op}": _scatter(op) for op in (Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN)},
}
