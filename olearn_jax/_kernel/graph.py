"""Arrays for the rules to compute with, and their graph, in which equal operations are one node."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._kernel import nodes
from olearn_jax._kernel.nodes import BOOL, COMPARISONS, EXTREMES, INDEX, Axis, Node, Op, Part, Shape

Access: TypeAlias = "Sequence[Axis[Array]]"
Operand: TypeAlias = "Array | float | np.generic"
N = TypeVar("N", bound=Node)


class Unsupported(NotImplementedError):
    """The kernel lacks something that the program needs. The message names it."""


def extent_of(shape: Iterable[int]) -> Shape:
    return tuple([int(size) for size in shape if size != 1])


def _operator(op: Op, reflected: bool = False) -> Callable[["Array", Operand], "Array"]:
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
    def literal(self) -> np.number | None:
        """The number in every element, if that is known now."""
        return self.node.value if isinstance(self.node, nodes.Literal) else None

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, True)
    __and__, __or__, __xor__ = _operator(Op.AND), _operator(Op.OR), _operator(Op.XOR)
    __lshift__, __rshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_RIGHT)
    __lt__, __gt__ = _operator(Op.LT), _operator(Op.LT, True)
    __le__, __ge__ = _operator(Op.LE), _operator(Op.LE, True)
    eq, ne = _operator(Op.EQ), _operator(Op.NE)
    max, min = _operator(Op.MAX), _operator(Op.MIN)

    def __neg__(self) -> "Array":
        return self.apply(Op.NEG) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Array":
        return self.apply(Op.ABS) if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __invert__(self) -> "Array":
        return self ^ ~self.dtype.type(0)

    def apply(self, op: Op, *others: Operand) -> "Array":
        return self.graph.apply(op, self, *others)

    def select(self, if_true: Operand, if_false: Operand) -> "Array":
        return self.graph.apply(Op.SELECT, self, *self.graph.arrays(if_true, if_false))

    def cast(self, dtype: DTypeLike) -> "Array":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.graph.apply(Op.CAST, self, dtype=dtype)

    def bitcast(self, dtype: DTypeLike) -> "Array":
        return self.graph.apply(Op.BITCAST, self, dtype=np.dtype(dtype))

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
        axes = _between_extents(access, shape, self.shape)
        if extent != node.extent or axes != tuple(map(Axis, range(len(extent)))):
            starts = [axis.start for axis in axes if axis.start is not None]
            is_one = all(x.along is None for x in axes) and not any(x.extent for x in starts)
            read = nodes.Read(Op.READ, (node, *starts), () if is_one else extent, self.dtype, axes)
            node = graph.intern(read)
        return Array(graph, node, shape)

    def reshape(self, shape: Shape) -> "Array":
        graph, node, extent = self.graph, self.node, extent_of(shape)
        if node.extent not in ((), extent):
            source = graph.copy(node) if node.is_view else node
            node = graph.intern(Node(Op.RESHAPE, (source,), extent, self.dtype))
        return Array(graph, node, shape)

    def reduce(self, op: Op, axes: Sequence[int]) -> "Array":
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        if not self.size:
            return self.graph.full(shape, identity(op, self.dtype), self.dtype)
        long = [axis for axis, size in enumerate(self.shape) if size != 1]
        node = self.node
        if reduced := tuple(place for place, axis in enumerate(long) if axis in axes):
            params = self.dtype, op, extent_of(self.shape), reduced
            node = self.graph.intern(nodes.Reduce(Op.REDUCE, (node,), extent_of(shape), *params))
        return Array(self.graph, node, shape)


class Graph:
    """Makes nodes.

    Attributes:
        has_scale, has_estimates: Whether the device has SCALE and FRACTION, or EXP2 and RECIPROCAL.
        branches: How many branches of conditionals are open.
        has_slow_step: Whether, outside them all, a turn has a step that XLA does much faster.
        has_fragile_draws: Whether rounding would change some of its random draws.
        unusual: The booleans that are marked as seldom true.
    """

    def __init__(self, has_scale: bool, has_estimates: bool) -> None:
        self.has_scale, self.has_estimates = has_scale, has_estimates
        self.nodes: list[Node] = []
        self.depth = self.branches = 0
        self.has_slow_step = self.has_fragile_draws = False
        self.unusual: set[Node] = set()
        self._known: dict[Hashable, Node] = {}

    def __str__(self) -> str:
        return "\n".join("  " * x.depth + str(x) for x in self.nodes if x.op is not Op.LITERAL)

    def note_slow_step(self) -> None:
        self.has_slow_step |= not self.branches

    def new(self, node: N) -> N:
        self.nodes.append(node)
        return node

    def intern(self, node: Node) -> Node:
        # Bytes tell -0 from 0, and make NaN equal to itself.
        params = node.value.tobytes() if isinstance(node, nodes.Literal) else node.params
        key = node.op, node.operands, node.extent, node.dtype, params
        return self._known.get(key) or self._known.setdefault(key, self.new(node))

    def copy(self, node: Node) -> Node:
        return self.intern(Node(Op.COPY, (node,), node.extent, node.dtype))

    def full(self, shape: Shape, value: float | np.generic, dtype: np.dtype) -> Array:
        node = nodes.Literal(Op.LITERAL, (), (), dtype, dtype.type(value))
        return Array(self, self.intern(node), shape)

    def constant(self, values: np.ndarray) -> Array:
        if values.size <= 1:
            return self.full(values.shape, values.flat[0] if values.size else 0, values.dtype)
        table = np.array(values, order="C")  # The caller may change its own array later.
        node = nodes.Table(Op.TABLE, (), extent_of(values.shape), values.dtype, table)
        return Array(self, self.new(node), values.shape)

    def argument(self, shape: Shape, dtype: np.dtype) -> Array:
        node = Node(
            Op.ARGUMENT, (), () if 0 in shape else extent_of(shape), dtype, depth=self.depth
        )
        return Array(self, self.new(node), shape)

    def index(self, shape: Shape, axis: int) -> Array:
        if shape[axis] == 1 or 0 in shape:
            return self.full(shape, 0, INDEX)
        node = nodes.Indices(Op.INDICES, (), extent_of(shape), INDEX, len(extent_of(shape[:axis])))
        return Array(self, self.intern(node), shape)

    def arrays(self, *values: Operand) -> list[Array]:
        """Numbers take the dtype of the arrays beside them."""
        dtype = next(x.dtype for x in values if isinstance(x, Array | np.generic))
        return [x if isinstance(x, Array) else self.full((), x, dtype) for x in values]

    def apply(self, op: Op | str, *values: Operand, dtype: np.dtype | None = None) -> Array:
        """An elementwise operation or a C function, on arrays of one shape and on scalars."""
        arrays = self.arrays(*values)
        given, shape = tuple([x.node for x in arrays]), max([x.shape for x in arrays], key=len)
        if dtype is None:
            dtype = BOOL if op in COMPARISONS else given[-1].dtype
        if op is Op.SELECT and given[1] is given[2]:  # It only guards a gradient.
            return Array(self, given[1], shape)
        common = given, max([x.extent for x in given]), dtype
        node = Node(op, *common) if isinstance(op, Op) else nodes.Call(Op.CALL, *common, op)
        return Array(self, self.intern(node), shape)

    def write(self, base: Array | Shape, parts: Sequence[Part[Array]]) -> Array:
        """Write parts over an array, or fill a shape with them. They must stay in bounds."""
        shape = base.shape if isinstance(base, Array) else base
        dtype, first = parts[0].values.dtype, base.node if isinstance(base, Array) else None
        made = tuple(_of_nodes(part, shape) for part in parts if part.values.size)
        if 0 in shape or not made:
            return base if isinstance(base, Array) else self.full(shape, 0, dtype)
        given = tuple(filter(None, [first, *(x for part in made for x in part.operands)]))
        node = nodes.Write(Op.WRITE, given, extent_of(shape), dtype, first, made)
        return Array(self, self.intern(node), shape)

    def loop(self, first: Sequence[Array], body: Callable[..., Sequence[Array]]) -> list[Array]:
        """Apply `body` to some arrays while the first, a boolean, is true."""
        earlier, self.depth = len(self.nodes), self.depth + 1
        carried = [self.argument(x.shape, x.dtype) for x in first]
        following = body(*carried)
        self.depth -= 1
        start, now, end = (tuple(x.node for x in group) for group in (first, carried, following))
        operands = (*start, *trace_back(end, self.depth + 1)[1])
        # Outside its own place, it might not end. But one that is the same in every turn of the
        # kernel would run anyway, so it runs once, before them.
        depth = self.depth
        if depth == 1 and not any(x.depth for x in operands):
            depth = 0
            for node in (x for x in self.nodes[earlier:] if x.depth > 1):
                node.depth -= 1
        loop = self.new(nodes.Loop(Op.LOOP, operands, (), BOOL, start, now, end, depth=depth))
        results = [self.new(nodes.Result(Op.RESULT, (loop,), x.extent, x.dtype, x)) for x in now]
        return [Array(self, node, x.shape) for node, x in zip(results, first, strict=True)]

    def pinned(self, array: Array) -> Array:
        """The same array, but what is computed from it stays in the current loop."""
        node, depth = array.node, self.depth
        if access := tuple(Axis[Node](n) for n in range(len(node.extent))):
            node = self.new(
                nodes.Read(Op.READ, (node,), node.extent, node.dtype, access, depth=depth)
            )
        elif node.op is not Op.LITERAL:
            node = self.new(Node(Op.COPY, (node,), (), node.dtype, depth=depth))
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


def identity(op: Op, dtype: np.dtype) -> np.number:
    """The result of reducing nothing."""
    if op in EXTREMES:
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        return dtype.type(low if op in (Op.MAX, Op.PLAIN_MAX) else high)
    return ~dtype.type(0) if op is Op.AND else dtype.type(op is Op.MUL)


def _between_extents(access: Access, shape: Shape, accessed: Shape) -> tuple[Axis[Node], ...]:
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


def _of_nodes(part: Part[Array], shape: Shape) -> Part[Node]:
    values = part.values
    access = _between_extents(part.access, values.shape, shape)
    keep = None if part.keep is None else part.keep.node
    return Part(values.node, access, keep, part.combine, extent_of(values.shape))
