"""The operations of one run, as a graph in which equal operations are one node.

A node is elementwise, or else one of these:

    literal, table   A constant number, and a constant array.
    argument         An input of the kernel, or what a loop carries.
    index            Each element's position along one axis.
    read             Elements of an array, as an `Access` picks them.
    reshape          The elements of an array in the same order.
    copy             An array that must be held in memory.
    write            An array, or undefined memory, with some `Part`s written over it.
    reduce           A sum, or the like, along some axes.
    loop, result     A `Loop`, and the last value of something that it carries.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)
ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_COMPARISONS = {"eq", "ne", "lt", "le"}


class Unsupported(NotImplementedError):
    """The kernel lacks something that the program needs. The message names it."""


class Node:
    """One value of one run.

    `extent` is its shape without the axes of length 1. An array whose elements are all one number
    is that number, with extent (). `depth` counts the loops that it must be computed in.
    """

    __slots__ = "depth", "dtype", "extent", "op", "operands", "order", "params"

    def __init__(
        self, op: str, operands: tuple["Node", ...], extent: Shape, dtype: np.dtype, params: Any
    ) -> None:
        self.op, self.operands, self.params = op, operands, params
        self.extent, self.dtype = extent, dtype
        self.depth: int = max([x.depth for x in operands], default=0)
        self.order: float = 0

    @property
    def is_zero(self) -> bool:
        return self.op == "literal" and self.params == 0

    @property
    def is_view(self) -> bool:
        """Whether it is an array whose elements can be looked up, with nothing to compute."""
        if self.op == "read":
            return bool(self.extent) and not any(x.extent for x in self.operands[1:])
        return self.op in ("index", "reshape")


class Axis(NamedTuple):
    """A position along one axis: start + offset + stride * (the index on the axis `along`)."""

    along: int | None = None
    stride: int = 1
    offset: int = 0
    start: Any = None


Access: TypeAlias = Sequence[Axis]


class Part(NamedTuple):
    """Values to write where `keep` holds, one after another, combined with what is there."""

    values: Any
    access: Access
    keep: Any = None
    combine: str | None = None
    extent: Shape = ()


class Loop(NamedTuple):
    """Replaces `carried`, which starts as `first`, by `following`, while carried[0] is true."""

    first: list[Node]
    carried: list[Node]
    following: list[Node]


def extent_of(shape: Iterable[int]) -> Shape:
    return tuple([int(size) for size in shape if size != 1])


def _operator(op: str, reflected: bool = False) -> Callable[["Array", Any], "Array"]:
    if reflected:
        return lambda self, other: self.graph.apply(op, other, self)
    return lambda self, other: self.graph.apply(op, self, other)


class Array:
    """A node at its full shape, with operators, for the rules to build on.

    The operators are LLVM's, so a rule must guard what that leaves undefined.
    """

    __slots__ = "graph", "node", "shape"
    __array_ufunc__ = None

    def __init__(self, graph: "Graph", node: Node, shape: Shape) -> None:
        self.graph, self.node, self.shape = graph, node, shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def literal(self) -> Any:
        """The number in every element, if that is known now."""
        return self.node.params if self.node.op == "literal" else None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")
    max, min = _operator("max"), _operator("min")

    def __neg__(self) -> "Array":
        return self.apply("neg") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Array":
        return self.apply("abs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __invert__(self) -> "Array":
        return self ^ ~self.dtype.type(0)

    def apply(self, op: str, *others: Any) -> "Array":
        return self.graph.apply(op, self, *others)

    def select(self, if_true: Any, if_false: Any) -> "Array":
        return self.graph.apply("select", self, *self.graph.arrays(if_true, if_false))

    def cast(self, dtype: Any) -> "Array":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.graph.apply("cast", self, dtype=dtype)

    def bitcast(self, dtype: Any) -> "Array":
        return self.graph.apply("bitcast", self, dtype=np.dtype(dtype))

    def broadcast(self, shape: Shape, axes: Iterable[int]) -> "Array":
        """Each of its axes becomes one of `axes` in the new shape."""
        return self.read(shape, [Axis(axis) for axis in axes])

    def read(self, shape: Shape, access: Access) -> "Array":
        """An array of `shape`, with an `Axis` for each of this one's. It must stay in bounds."""
        graph, node, extent = self.graph, self.node, extent_of(shape)
        if 0 in shape or 0 in self.shape:
            return graph.full(shape, 0, self.dtype)
        if not node.extent:
            return Array(graph, node, shape)
        access = _between_extents(access, shape, self.shape)
        if extent != node.extent or access != tuple(map(Axis, range(len(extent)))):
            starts = [axis.start for axis in access if axis.start is not None]
            is_one = all(x.along is None for x in access) and not any(x.extent for x in starts)
            node = graph.node("read", (node, *starts), () if is_one else extent, self.dtype, access)
        return Array(graph, node, shape)

    def reshape(self, shape: Shape) -> "Array":
        graph, node, extent = self.graph, self.node, extent_of(shape)
        if node.extent not in ((), extent):
            source = graph.copy(node) if node.is_view else node
            node = graph.node("reshape", (source,), extent, self.dtype)
        return Array(graph, node, shape)

    def reduce(self, op: str, axes: Sequence[int]) -> "Array":
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        if not self.size:
            return self.graph.full(shape, identity(op, self.dtype), self.dtype)
        long = [axis for axis, size in enumerate(self.shape) if size != 1]
        node = self.node
        if reduced := tuple(place for place, axis in enumerate(long) if axis in axes):
            params = op, extent_of(self.shape), reduced
            node = self.graph.node("reduce", (node,), extent_of(shape), self.dtype, params)
        return Array(self.graph, node, shape)


class Graph:
    """Makes nodes.

    Attributes:
        has_scale: Whether the device has one instruction for each of the operations "scale",
            x 2^floor(y), and "fraction", y - floor(y).
        has_estimates: Whether it has "exp2" and "reciprocal" for float32, to about the last place.
        caveat: Names an operation in the graph that XLA does better, if there is one.
    """

    def __init__(self, has_scale: bool, has_estimates: bool) -> None:
        self.has_scale, self.has_estimates = has_scale, has_estimates
        self.nodes: list[Node] = []
        self.depth = 0
        self.caveat: str | None = None
        self._known: dict[tuple, Node] = {}

    def new(
        self, op: str, operands: tuple[Node, ...], extent: Shape, dtype: np.dtype, params: Any
    ) -> Node:
        node = Node(op, operands, extent, dtype, params)
        node.order = len(self.nodes)
        self.nodes.append(node)
        return node

    def node(
        self, op: str, operands: tuple[Node, ...], extent: Shape, dtype: np.dtype, params: Any = ()
    ) -> Node:
        # Bytes tell -0 from 0, and make NaN equal to itself.
        key = op, operands, extent, dtype, params.tobytes() if op == "literal" else params
        if (found := self._known.get(key)) is None:
            found = self._known[key] = self.new(op, operands, extent, dtype, params)
        return found

    def copy(self, node: Node) -> Node:
        return self.node("copy", (node,), node.extent, node.dtype)

    def full(self, shape: Shape, value: Any, dtype: np.dtype) -> Array:
        return Array(self, self.node("literal", (), (), dtype, dtype.type(value)), shape)

    def constant(self, values: np.ndarray) -> Array:
        if values.size <= 1:
            return self.full(values.shape, values.flat[0] if values.size else 0, values.dtype)
        table = np.array(values, order="C")  # The caller may change its own array later.
        node = self.new("table", (), extent_of(values.shape), values.dtype, table)
        return Array(self, node, values.shape)

    def argument(self, shape: Shape, dtype: np.dtype) -> Array:
        node = self.new("argument", (), () if 0 in shape else extent_of(shape), dtype, ())
        node.depth = self.depth
        return Array(self, node, shape)

    def index(self, shape: Shape, axis: int) -> Array:
        if shape[axis] == 1 or 0 in shape:
            return self.full(shape, 0, INDEX)
        place = len(extent_of(shape[:axis]))
        return Array(self, self.node("index", (), extent_of(shape), INDEX, place), shape)

    def arrays(self, *values: Any) -> list[Array]:
        """Numbers take the dtype of the arrays beside them."""
        dtype = next(x.dtype for x in values if isinstance(x, Array | np.generic))
        return [x if isinstance(x, Array) else self.full((), x, dtype) for x in values]

    def apply(self, op: str, *values: Any, dtype: np.dtype | None = None) -> Array:
        """An elementwise operation, on arrays of one shape and on scalars."""
        arrays = self.arrays(*values)
        nodes, shape = tuple([x.node for x in arrays]), max([x.shape for x in arrays], key=len)
        if dtype is None:
            dtype = BOOL if op in _COMPARISONS else nodes[-1].dtype
        return Array(self, self.node(op, nodes, max([x.extent for x in nodes]), dtype), shape)

    def write(self, base: Array | Shape, parts: Sequence[Part]) -> Array:
        """Write parts over an array, or fill a shape with them. They must stay in bounds."""
        shape = base.shape if isinstance(base, Array) else base
        dtype, first = parts[0].values.dtype, base.node if isinstance(base, Array) else None
        parts = [_of_nodes(part, shape) for part in parts if part.values.size]
        if 0 in shape or not parts:
            return base if isinstance(base, Array) else self.full(shape, 0, dtype)
        operands = [first, *(x for part in parts for x in operands_of(part))]
        given = tuple(x for x in operands if x is not None)
        node = self.node("write", given, extent_of(shape), dtype, (first, tuple(parts)))
        return Array(self, node, shape)

    def loop(self, first: Sequence[Array], body: Callable[..., Sequence[Array]]) -> list[Array]:
        """Apply `body` to some arrays while the first, a boolean, is true."""
        self.depth += 1
        carried = [self.argument(x.shape, x.dtype) for x in first]
        following = body(*carried)
        self.depth -= 1
        loop = Loop(*([x.node for x in group] for group in (first, carried, following)))
        operands = (*loop.first, *trace_back(loop.following, self.depth + 1)[1])
        node = self.new("loop", operands, (), BOOL, loop)
        node.depth = self.depth  # Outside its own place, it might not end.
        return [
            Array(self, self.new("result", (node,), x.node.extent, x.dtype, x.node), x.shape)
            for x in carried
        ]

    def pinned(self, array: Array) -> Array:
        """The same array, but what is computed from it stays in the current loop."""
        node = array.node
        if node.op == "literal":
            return array
        access = tuple(map(Axis, range(len(node.extent))))
        node = self.new("read" if access else "copy", (node,), node.extent, node.dtype, access)
        node.depth = self.depth
        return Array(self, node, array.shape)


def trace_back(outputs: Iterable[Node], depth: int) -> tuple[list[Node], list[Node]]:
    """What some nodes need: the nodes of a loop's body, in order, and those made outside it.

    A view belongs to whoever reads it, since it is never computed.
    """
    inside, outside, waiting = set(), set(), list(outputs)
    while waiting:
        node = waiting.pop()
        if node.depth < depth and not node.is_view:
            outside.add(node)
        elif node not in inside:
            inside.add(node)
            waiting += node.operands
    return sorted(inside, key=lambda x: x.order), sorted(outside, key=lambda x: x.order)


def operands_of(part: Part) -> list[Node]:
    found = [part.values, part.keep, *(axis.start for axis in part.access)]
    return [node for node in found if node is not None]


def identity(op: str, dtype: np.dtype) -> Any:
    """The result of reducing nothing."""
    if op in ("max", "min"):
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        return dtype.type(low if op == "max" else high)
    return ~dtype.type(0) if op == "and" else dtype.type(op == "mul")


def _between_extents(access: Access, shape: Shape, accessed: Shape) -> tuple[Axis, ...]:
    """An access from `shape` into `accessed`, with the axes of length 1 left out of both."""
    found = []
    for (along, stride, offset, start), size in zip(access, accessed, strict=True):
        if size == 1:
            continue
        if start is not None and start.literal is not None:
            offset, start = offset + int(start.literal), None
        if along is None or shape[along] == 1:
            along, stride = None, 1
        else:
            along = len(extent_of(shape[:along]))
        found.append(Axis(along, int(stride), int(offset), None if start is None else start.node))
    return tuple(found)


def _of_nodes(part: Part, shape: Shape) -> Part:
    values = part.values
    access = _between_extents(part.access, values.shape, shape)
    keep = None if part.keep is None else part.keep.node
    return Part(values.node, access, keep, part.combine, extent_of(values.shape))
