"""Where the kernel's arrays lie, and how a pass reaches their elements."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.assembly import BYTE, WORD, Assembly, Value, counting, held_as, literal
from olearn_jax._kernel.graph import Unsupported
from olearn_jax._kernel.nodes import BOOL, INDEX, Node, Op, Result, Shape, Table

# A cache line, and the widest vector that a pass along an array's elements uses.
ALIGNMENT, _SPARE_BYTES = 64, 256


class Layout(enum.IntEnum):
    SHARED = 0
    """One array serves all the lanes."""
    LANES = 1
    """The lane is the last axis or, if a vector holds only one, the first."""
    APART = 2
    """Each lane has its own array, wherever that lies. The address is that of their addresses."""


class Lanes(NamedTuple):
    """A group has up to `total` runs, of which a vector holds `width`.

    A turn computes what they share once, and then the rest for one vector after another. With a
    width of 1 that is one run after another, and the vectors lie along a run's own arrays.
    """

    total: int
    width: int

    def room(self, size: int, dtype: np.dtype) -> int:
        """The bytes that each run has in an array of `Layout.LANES`."""
        return padded(size * dtype.itemsize) if self.width == 1 < size else size * dtype.itemsize


class Buffer(NamedTuple):
    pointer: str
    dtype: np.dtype
    layout: Layout
    size: int  # The elements of one run's array.
    is_padded: bool = False  # Whether a vector may run past its end.
    is_local: bool = False  # Whether it has room for one vector of lanes only.
    skip: Value = literal(0)  # The bytes to add to each lane's address, if they lie apart.
    pitch: int = 0  # The elements from one row to the next, if a vector may run past each row.


class Position(NamedTuple):
    """An index, which is base + offset + ramp * n in element n of a pass's vector.

    The offset is kept apart, so that neighbouring positions share the work on their addresses.
    """

    base: Value | None = None
    offset: int = 0
    ramp: int = 0

    @classmethod
    def at(cls, start: int | Value, ramp: int = 0) -> "Position":
        return cls(None, start, ramp) if isinstance(start, int) else cls(start, 0, ramp)

    @property
    def has_one_base(self) -> bool:
        return self.base is None or self.base.width == 1


def padded(size: int) -> int:
    """The bytes to set aside for an array that the kernel carries or works in."""
    return -(-size // ALIGNMENT) * ALIGNMENT + _SPARE_BYTES


class Memory:
    """The buffers of one kernel, and its loads and stores.

    Attributes:
        entry: The instructions that find the buffers, which begin the kernel.
        is_local: Whether a new buffer is used up before the next vector of lanes needs the room.
        first_lane: That of the current vector of lanes.
        width, mask: The current pass's vector along an array, and its elements in bounds.
        length: How many those are, if the vector is known to be short.
        is_flat: Whether the pass has only one axis.
        pitches: By their extent, those of the matrices that the kernel allocates.
    """

    def __init__(self, code: Assembly, lanes: Lanes, varying: set[Node]) -> None:
        self.code, self.lanes, self.varying = code, lanes, varying
        self.entry: list[str] = []
        self.buffers: dict[Node, Buffer] = {}
        self.tables: list[np.ndarray] = []
        self.scratch_bytes = self._addresses = 0
        self.used_lanes = Value(self._at_entry(f"ptrtoint {self._next_address()} to i32"), INDEX)
        self._scratch = self._next_address()
        self.is_local, self.first_lane, self.width = False, literal(0), 1
        self.mask: Value | None = None
        self.length: int | None = None
        self.is_flat = False
        self.pitches: dict[Shape, int] = {}

    def _at_entry(self, instruction: str) -> str:
        name = f"%{self.code.fresh()}"
        self.entry.append(f"{name} = {instruction}")
        return name

    def _next_address(self) -> str:
        place = self._at_entry(f"getelementptr i64, ptr %addresses, i32 {self._addresses}")
        self._addresses += 1
        return f"ptr {self._at_entry(f'load ptr, ptr {place}')}"

    def bind(self, node: Node, layout: Layout, is_padded: bool = False) -> None:
        """The kernel's next address is that of this node."""
        size = math.prod(node.extent)
        buffer = Buffer(self._next_address(), node.dtype, layout, size, is_padded)
        self.buffers[node] = buffer._replace(pitch=size * (is_padded and len(node.extent) == 1))

    def move_to_row(self, node: Node, row: Value) -> None:
        buffer = self.buffers[node]
        start = self.code.apply(Op.MUL, row, literal(self._bytes(buffer), WORD))
        if buffer.layout == Layout.APART:
            self.buffers[node] = buffer._replace(skip=start)
        else:
            pointer = self.code.offset(buffer.pointer, BYTE, start)
            self.buffers[node] = buffer._replace(pointer=pointer)

    def allocate(self, node: Node) -> Buffer:
        start = self._at_entry(f"getelementptr i8, {self._scratch}, i64 {self.scratch_bytes}")
        layout, size = Layout(node in self.varying), math.prod(node.extent)
        pitch = size if len(node.extent) == 1 else self.pitches.get(node.extent, 0)
        size = math.prod(node.extent[:-1]) * pitch or size
        buffer = Buffer(f"ptr {start}", node.dtype, layout, size, True, self.is_local, pitch=pitch)
        self.scratch_bytes += padded(self._bytes(buffer))
        return buffer

    def _bytes(self, buffer: Buffer) -> int:
        if buffer.layout != Layout.LANES:
            return buffer.size * buffer.dtype.itemsize
        return self.lanes.room(buffer.size, buffer.dtype) * self._stride(buffer)

    def _stride(self, buffer: Buffer) -> int:
        return self.lanes.width if buffer.is_local else self.lanes.total

    def source(self, node: Node) -> Buffer:
        node = node.carried if isinstance(node, Result) else node
        if isinstance(node, Table) and node not in self.buffers:
            self.tables.append(node.values)
            self.bind(node, Layout.SHARED)
        return self.buffers[node]

    def target(self, node: Node) -> Buffer:
        if node not in self.buffers:
            self.buffers[node] = self.allocate(node)
        return self.buffers[node]

    def scaled(self, position: Position, factor: int) -> Position:
        base, offset, ramp = position
        base = self._apply(Op.MUL, base, factor) if base and factor != 1 else base
        return Position(base, offset * factor, ramp * factor)

    def added(self, left: Position, right: Position) -> Position:
        a, b = left.base, right.base
        base = self._apply(Op.ADD, a, b) if a and b else a or b
        return Position(base, left.offset + right.offset, left.ramp + right.ramp)

    def _apply(self, op: Op, *operands: int | Value) -> Value:
        values = [literal(x) if isinstance(x, int) else x for x in operands]
        a, b = (self.code.widen(x, max(x.width for x in values)) for x in values)
        # A scalar is in bounds, but the masked elements of a vector may hold anything.
        flag = " nsw" if a.width == 1 else ""
        return Value(self.code.pure(f"{op}{flag} {a.typed}, {b.name}"), INDEX, a.width)

    def flat(self, index: Sequence[Position], extent: Shape, pitch: int) -> Position:
        """One position is that among all the elements, whatever their extent."""
        if len(index) == 1:
            return index[0]
        total, extent = Position(), (*extent[:-1], pitch) if pitch and extent else extent
        for position, size in zip(index, extent, strict=True):
            total = self.added(self.scaled(total, size), position)
        return total

    def value(self, position: Position) -> Value:
        base, offset, ramp = position
        first = self._apply(Op.ADD, base, offset) if base and offset else base or literal(offset)
        return self._apply(Op.ADD, first, counting(self.width, ramp)) if ramp else first

    def _address(self, buffer: Buffer, at: Position) -> tuple[str, int]:
        """One address of neighbours or a vector of addresses, and the number of elements."""
        code, pointer, width = self.code, buffer.pointer, self.lanes.width
        if buffer.layout == Layout.SHARED or width == 1:
            pointer = self._of_this_run(buffer)
            if at.has_one_base and at.ramp in (0, 1):
                return self._near(pointer, buffer.dtype, at), self.width if at.ramp else 1
            index = self.value(at)
            width = index.width
        elif buffer.layout == Layout.APART:
            kind, place = f"<{width} x ptr>", code.offset(pointer, WORD, self.first_lane)
            starts = code.pure(f"load {kind}, {place}, align 8")
            pointer, index = code.offset(f"{kind} {starts}", BYTE, buffer.skip), self.value(at)
        else:
            if buffer.size * self._stride(buffer) >= 2**31:
                raise Unsupported("indices of more than 32 bits")
            if not buffer.is_local:
                pointer = code.offset(pointer, buffer.dtype, self.first_lane)
            at = self.scaled(at, self._stride(buffer))
            if at.has_one_base:
                return self._near(pointer, buffer.dtype, at), width
            index = self._apply(Op.ADD, self.value(at), counting(width))
        return code.offset(pointer, buffer.dtype, index), width

    def _near(self, pointer: str, dtype: np.dtype, at: Position) -> str:
        pointer = self.code.offset(pointer, dtype, at.base or literal(0))
        return self.code.offset(pointer, dtype, literal(at.offset))

    def _of_this_run(self, buffer: Buffer) -> str:
        code = self.code
        if buffer.layout == Layout.APART:
            place = code.offset(buffer.pointer, WORD, self.first_lane)
            return code.offset(f"ptr {code.pure(f'load ptr, {place}')}", BYTE, buffer.skip)
        if buffer.layout == Layout.SHARED or buffer.is_local:
            return buffer.pointer
        room = literal(self.lanes.room(buffer.size, buffer.dtype), WORD)
        start = code.apply(Op.MUL, code.cast(self.first_lane, WORD), room)
        return code.offset(buffer.pointer, BYTE, start)

    def load(self, buffer: Buffer, at: Position = Position()) -> Value:
        """A short vector is loaded in the pieces in which it was stored, or the load would wait."""
        is_strided = at.ramp not in (0, 1) and at.has_one_base
        if is_strided and self.lanes.width == 1 and (self.length or not self.mask):
            offsets = (at.offset + at.ramp * n for n in range(self.length or self.width))
            elements = [self.load(buffer, Position(at.base, x)) for x in offsets]
            return self.code.joined(elements, self.width)
        code, (address, width) = self.code, self._address(buffer, at)
        are_neighbours = address[0] != "<"
        is_whole = buffer.pitch or (buffer.is_padded and self.is_flat)
        if self.length and width > 1 and are_neighbours and not is_whole:
            return code.filled(code.load(address, buffer.dtype, self.length), width)
        is_safe = width == 1 or (buffer.is_padded and are_neighbours)
        return code.load(address, buffer.dtype, width, None if is_safe else self.mask)

    def store(self, buffer: Buffer, at: Position, value: Value, ends_array: bool = False) -> None:
        """With `ends_array`, the masked elements lie past the array's end.

        They are then stored too, since a load must wait for a masked store to finish.
        """
        code, (address, width) = self.code, self._address(buffer, at)
        value, mask = code.widen(value, width), self.mask
        if width == 1 or (buffer.is_padded and ends_array):
            mask = None
        elif self.length and address[0] != "<":
            value, mask = code.part(code.cast(value, held_as(value.dtype)), 0, self.length), None
        code.store(address, value, mask)


class ThreadMemory(Memory):
    """The buffers of one run in a GPU's thread.

    Each has an address of its own, so that it can become registers whatever the others do. Every
    index is checked, since one illegal access spoils the card for the whole process. A bad index
    sets the byte at the scratch's address, and reaches element 0 instead.

    Attributes:
        further: What the addresses after the body's own are for: a table, or a node's buffer.
    """

    def __init__(self, code: Assembly) -> None:
        super().__init__(code, Lanes(1, 1), set())
        self.further: list[Node] = []

    def allocate(self, node: Node) -> Buffer:
        self.further.append(node)
        return Buffer(self._next_address(), node.dtype, Layout.SHARED, math.prod(node.extent))

    def source(self, node: Node) -> Buffer:
        if isinstance(node, Table) and node not in self.buffers:
            self.further.append(node)
        return super().source(node)

    def _address(self, buffer: Buffer, at: Position) -> tuple[str, int]:
        code, index = self.code, self.value(at)
        if at.base or not 0 <= at.offset < buffer.size:
            is_bad = Value(code.pure(f"icmp uge {index.typed}, {buffer.size}"), BOOL)
            code.store(self._scratch, code.apply(Op.OR, code.load(self._scratch, BOOL, 1), is_bad))
            index = code.apply(Op.SELECT, is_bad, literal(0), index)
        return code.offset(buffer.pointer, buffer.dtype, index), 1
