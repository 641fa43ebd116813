"""The operations that a kernel is made of. A node is elementwise unless it says otherwise."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

Shape: TypeAlias = tuple[int, ...]
BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)
T = TypeVar("T")
_next_order = itertools.count().__next__


class Op(enum.StrEnum):
    """Where LLVM has an intrinsic for one, the value is its name."""

    ADD, SUB, MUL, DIV, REM, FMA = "add", "sub", "mul", "div", "rem", "fmuladd"
    NEG, ABS, COPYSIGN, MAX, MIN, SQRT = "neg", "fabs", "copysign", "max", "min", "sqrt"
    FLOOR, CEIL, ROUND, ROUND_TO_EVEN = "floor", "ceil", "round", "roundeven"
    AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT = "and", "or", "xor", "shift_left", "shift_right"
    POPCOUNT, LEADING_ZEROS, CAST, BITCAST = "ctpop", "ctlz", "cast", "bitcast"
    EQ, NE, LT, LE, SELECT = "eq", "ne", "lt", "le", "select"
    PLAIN_MAX, PLAIN_MIN = "plain_max", "plain_min"  # For a second operand that is not NaN.
    SCALE, FRACTION = "scale", "fraction"  # x 2^floor(y) and y - floor(y), on AVX-512.
    EXP2, RECIPROCAL = "exp2", "reciprocal"  # A GPU's estimates, to about the last place.
    FENCE = "arithmetic.fence"  # The same value, whose origin LLVM cannot see.
    ARGUMENT = "argument"  # An input of the kernel, or what a loop carries.
    RESHAPE = "reshape"  # The elements of an array in the same order.
    COPY = "copy"  # An array that must be held in memory.
    # Each of these has parameters, and a class below.
    LITERAL, TABLE, INDICES, CALL, READ = "literal", "table", "indices", "call", "read"
    WRITE, REDUCE, LOOP, RESULT = "write", "reduce", "loop", "result"


COMPARISONS = {Op.EQ, Op.NE, Op.LT, Op.LE}
EXTREMES = {Op.MAX, Op.MIN, Op.PLAIN_MAX, Op.PLAIN_MIN}
ON_BOOLEANS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}


class Axis(NamedTuple, Generic[T]):
    """A position along one axis: start + offset + stride * (the index on the axis `along`)."""

    along: int | None = None
    stride: int = 1
    offset: int = 0
    start: T | None = None


class Part(NamedTuple, Generic[T]):
    """Values to write where `keep` holds, one after another, combined with what is there."""

    values: T
    access: Sequence[Axis[T]]
    keep: T | None = None
    combine: Op | None = None
    extent: Shape = ()

    @property
    def operands(self) -> list[T]:
        found = [self.values, self.keep, *(axis.start for axis in self.access)]
        return [x for x in found if x is not None]


@dataclass(eq=False, repr=False)
class Node:
    """One value of one run.

    `extent` is its shape without the axes of length 1. An array whose elements are all one number
    is that number, with extent (). `depth` counts the loops that it must be computed in.
    """

    op: Op
    operands: tuple["Node", ...]
    extent: Shape
    dtype: np.dtype
    depth: int = field(default=0, kw_only=True)
    order: int = field(default_factory=_next_order, kw_only=True)

    def __post_init__(self) -> None:
        for operand in self.operands:
            self.depth = max(self.depth, operand.depth)

    @property
    def params(self) -> tuple[object, ...]:
        return () if type(self) is Node else (*vars(self).values(),)[_COMMON_FIELDS:]

    @property
    def bytes(self) -> int:
        return math.prod(self.extent) * self.dtype.itemsize

    @property
    def is_zero(self) -> bool:
        return isinstance(self, Literal) and bool(self.value == 0)

    @property
    def is_view(self) -> bool:
        """Whether it is an array whose elements can be looked up, with nothing to compute."""
        if self.op is Op.READ:
            return bool(self.extent) and not any(x.extent for x in self.operands[1:])
        return self.op in (Op.INDICES, Op.RESHAPE)

    def reading(self, successors: dict["Node", "Node"]) -> Self:
        """The same operation, on the successors of the nodes that have one."""

        def renewed(x: object) -> object:
            if not isinstance(x, tuple):
                return successors.get(x, x) if isinstance(x, Node) else x
            return getattr(x, "_make", tuple)(map(renewed, x))

        operands = tuple([successors.get(x, x) for x in self.operands])
        common = self.op, operands, self.extent, self.dtype
        return type(self)(*common, *map(renewed, self.params), depth=self.depth, order=self.order)

    def later(self, **changes: object) -> Self:
        """A copy that comes after every node so far."""
        return replace(self, order=_next_order(), **changes)  # type: ignore[arg-type]

    def as_weighted(self) -> tuple["Node", "Node"] | None:
        """The w and the x, if this is where(w == 0, 0, w x)."""
        if self.op is not Op.SELECT:
            return None
        test, zero, product = self.operands
        if test.op is not Op.EQ or product.op is not Op.MUL:
            return None
        (weight, naught), (left, right) = test.operands, product.operands
        is_weighted = zero.is_zero and naught.is_zero and weight in product.operands
        return (weight, right if left is weight else left) if is_weighted else None

    def __repr__(self) -> str:
        return str(self.value) if isinstance(self, Literal) else f"%{self.order}"

    def __str__(self) -> str:
        terms = ", ".join([*map(repr, self.operands), *map(str, self.params)])
        return f"%{self.order}: {self.dtype}{list(self.extent)} = {self.op}({terms})"


_COMMON_FIELDS = len(fields(Node))


@dataclass(eq=False, repr=False)
class Literal(Node):
    value: np.number


@dataclass(eq=False, repr=False)
class Table(Node):
    values: np.ndarray


@dataclass(eq=False, repr=False)
class Indices(Node):
    axis: int  # Each element is its own position along this.


@dataclass(eq=False, repr=False)
class Call(Node):
    function: str  # Of the C library.


@dataclass(eq=False, repr=False)
class Read(Node):
    access: tuple[Axis[Node], ...]  # Where each element is in the first operand.


@dataclass(eq=False, repr=False)
class Write(Node):
    base: Node | None  # What the parts are written over, unless that is undefined memory.
    parts: tuple[Part[Node], ...]


@dataclass(eq=False, repr=False)
class Reduce(Node):
    combine: Op
    over: Shape  # The operand's extent, even if that is one number.
    axes: tuple[int, ...]

    @property
    def is_float32_sum(self) -> bool:
        return self.combine is Op.ADD and self.dtype == np.float32


@dataclass(eq=False, repr=False)
class Loop(Node):
    """Replaces `carried`, which starts as `first`, by `following`, while carried[0] is true."""

    first: tuple[Node, ...]
    carried: tuple[Node, ...]
    following: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Result(Node):
    carried: Node  # This is its last value, in the loop that is the operand.
