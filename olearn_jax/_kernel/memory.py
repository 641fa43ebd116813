"""Where the kernel's arrays lie, and how a pass reaches their elements."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.assembly import BYTE, Assembly, Value, counting, literal
from olearn_jax._kernel.graph import INDEX, Shape

# A cache line, and at least the widest vector that a pass along an array's elements uses.
ALIGNMENT, _SPARE_BYTES = 64, 256


class Layout(enum.IntEnum):
    SHARED = 0
    """One array serves all the lanes."""
    LANES = 1
    """The lane is the last axis."""
    APART = 2
    """Each lane has its own array, wherever that lies. The address is that of their addresses."""


class Lanes(NamedTuple):
    """A group has up to `count` runs, of which a vector holds `width`.

    A turn computes what they share once, and then the rest for one vector after another.
    """

    count: int
    width: int


class Buffer(NamedTuple):
    pointer: str
    dtype: np.dtype
    layout: Layout
    is_padded: bool  # Whether a vector may run past its end.
    is_local: bool = False  # Whether it has room for one vector of lanes only.
    skip: Value = literal(0)  # The bytes to add to each lane's address, if they lie apart.


class Position(NamedTuple):
    """An index, which is base + ramp * n in element n of a pass's vector."""

    base: int | Value = 0
    ramp: int = 0


def padded(size: int) -> int:
    """The bytes to set aside for an array that the kernel carries or works in."""
    return -(-size // ALIGNMENT) * ALIGNMENT + _SPARE_BYTES


class Memory:
    """Loads and stores for the current pass, whose vectors have `width` elements under `mask`."""

    def __init__(self, code: Assembly, lanes: Lanes) -> None:
        self.code, self.lanes = code, lanes
        self.first_lane = Position()
        self.width = 1
        self.mask: Value | None = None

    def scaled(self, position: Position, factor: int) -> Position:
        base = position.base
        if isinstance(base, int) or factor == 1:
            return Position(base * factor if factor != 1 else base, position.ramp * factor)
        return Position(self._arithmetic("mul", base, factor), position.ramp * factor)

    def added(self, left: Position, right: Position) -> Position:
        a, b = left.base, right.base
        if isinstance(a, int) and isinstance(b, int):
            return Position(a + b, left.ramp + right.ramp)
        base = a if b == 0 else b if a == 0 else self._arithmetic("add", a, b)
        return Position(base, left.ramp + right.ramp)

    def _arithmetic(self, op: str, *operands: int | Value) -> Value:
        values = [literal(x) if isinstance(x, int) else x for x in operands]
        a, b = (self.code.widen(x, max(x.width for x in values)) for x in values)
        # Only in a scalar can no element be a masked one, which may hold anything.
        flag = " nsw" if a.width == 1 else ""
        return Value(self.code.pure(f"{op}{flag} {a.typed}, {b.name}"), INDEX, a.width)

    def flat(self, index: Sequence[Position], extent: Shape) -> Position:
        if math.prod(extent) * self.lanes.count >= 2**31:
            raise MemoryError(
                f"an array of shape {extent} is too large to have a copy for each lane"
            )
        total = Position()
        for position, size in zip(index, extent, strict=True):
            total = self.added(self.scaled(total, size), position)
        return total

    def value(self, position: Position) -> Value:
        base = literal(position.base) if isinstance(position.base, int) else position.base
        if not position.ramp:
            return base
        return self._arithmetic("add", base, counting(self.width, position.ramp))

    def _address(self, buffer: Buffer, at: Position) -> tuple[str, int]:
        """One address of neighbours or a vector of addresses, and the number of elements."""
        code, pointer, (count, width) = self.code, buffer.pointer, self.lanes
        if buffer.layout == Layout.SHARED:
            index = self.value(at._replace(ramp=0) if at.ramp == 1 and _is_one(at.base) else at)
            return code.offset(pointer, buffer.dtype, index), self.width if at.ramp else index.width
        first = literal(0) if buffer.is_local else self.value(self.first_lane)
        if buffer.layout == Layout.APART:
            kind, place = f"<{width} x ptr>", code.offset(pointer, np.dtype(np.int64), first)
            starts = code.pure(f"load {kind}, {place}, align 8")
            pointer, index = code.offset(f"{kind} {starts}", BYTE, buffer.skip), self.value(at)
        else:
            pointer = code.offset(pointer, buffer.dtype, first)
            index = self.value(self.scaled(at, width if buffer.is_local else count))
            index = self._arithmetic("add", index, counting(width)) if index.width > 1 else index
        return code.offset(pointer, buffer.dtype, index), width

    def load(self, buffer: Buffer, at: Position) -> Value:
        address, width = self._address(buffer, at)
        is_safe = width == 1 or (buffer.is_padded and address[0] != "<")
        return self.code.load(address, buffer.dtype, width, None if is_safe else self.mask)

    def store(self, buffer: Buffer, at: Position, value: Value, ends_array: bool = False) -> None:
        """With `ends_array`, the masked elements lie past the array's end.

        They are then stored too, since a load must wait for a masked store to finish.
        """
        address, width = self._address(buffer, at)
        is_safe = width == 1 or (buffer.is_padded and ends_array)
        self.code.store(address, self.code.widen(value, width), None if is_safe else self.mask)


def _is_one(base: int | Value) -> bool:
    return isinstance(base, int) or base.width == 1
