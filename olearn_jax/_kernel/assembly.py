"""LLVM's instructions as text, on scalars and vectors alike."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.nodes import BOOL, EXTREMES, INDEX, Op

BYTE, WORD = np.dtype(np.uint8), np.dtype(np.int64)
# For floats, for signed and for unsigned whole numbers.
_INSTRUCTIONS = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.DIV: ("fdiv", "sdiv", "udiv"),
    Op.REM: ("frem", "srem", "urem"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
    Op.SHIFT_LEFT: ("", "shl", "shl"),
    Op.SHIFT_RIGHT: ("", "ashr", "lshr"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
}
_OF_A_GPU = {
    Op.MAX: "llvm.maximum.f32",
    Op.MIN: "llvm.minimum.f32",
    Op.EXP2: "llvm.nvvm.ex2.approx.ftz.f",
    Op.RECIPROCAL: "llvm.nvvm.rcp.approx.ftz.f",
}
_MASKS = {4: INDEX, 8: WORD}
_KINDS = {"f": 0, "i": 1, "u": 2, "b": 2}


class Value(NamedTuple):
    """A register or a constant. It is a vector if its width is above 1."""

    name: str
    dtype: np.dtype
    width: int = 1
    lane_bytes: int = 0  # For booleans that fill whole lanes; see masks.py.

    @property
    def type(self) -> str:
        return type_of(_MASKS.get(self.lane_bytes, self.dtype), self.width)

    @property
    def typed(self) -> str:
        name, dtype, width, lane_bytes = self
        return f"{type_of(_MASKS[lane_bytes] if lane_bytes else dtype, width)} {name}"


@functools.cache
def type_of(dtype: np.dtype, width: int = 1) -> str:
    kind, bits = dtype.kind, 8 * dtype.itemsize
    one = (
        "i1" if kind == "b" else f"i{bits}" if kind != "f" else "float" if bits == 32 else "double"
    )
    return one if width == 1 else f"<{width} x {one}>"


@functools.cache
def _suffix(dtype: np.dtype, width: int) -> str:
    one = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
    return one if width == 1 else f"v{width}{one}"


def literal(number: float | np.number, dtype: np.dtype = INDEX) -> Value:
    if dtype.kind == "f":
        return Value("0x" + struct.pack(">d", dtype.type(number)).hex().upper(), dtype)
    return Value(str(bool(number)).lower() if dtype == BOOL else str(int(number)), dtype)


@functools.cache
def counting(width: int, step: int = 1) -> Value:
    return Value(f"<{', '.join(f'i32 {step * n}' for n in range(width))}>", INDEX, width)


class Assembly:
    """The text of one function's body. No instruction has a fast-math flag."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self._names = 0
        self._in_block: dict[str, str] = {}

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def effect(self, instruction: str) -> str:
        """Add an instruction whose result depends on when it runs."""
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        if (name := self._in_block.get(instruction)) is None:
            name = self._in_block[instruction] = self.effect(instruction)
        return name

    def begin(self, block: str, branch: str) -> None:
        """End the current block with a branch, and start another."""
        self.lines += [branch, f"{block}:"]
        self.block, self._in_block = block, {}

    def call(self, result: str, function: str, *arguments: str) -> str:
        """The text of a call. An argument is its type, a space, and its value."""
        types = (x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in arguments)
        self.declarations[f"declare {result} @{function}({', '.join(types)})"] = None
        return f"call {result} @{function}({', '.join(arguments)})"

    def widen(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if value.name[0] != "%":
            return Value(f"splat ({value.typed})", value.dtype, width)
        wide = type_of(value.dtype, width)
        first = self.pure(f"insertelement {wide} poison, {value.typed}, i32 0")
        spread = f"shufflevector {wide} {first}, {wide} poison, <{width} x i32> zeroinitializer"
        return Value(self.pure(spread), value.dtype, width)

    def apply(self, op: Op, *values: Value) -> Value:
        if op in EXTREMES:
            return self._extreme(op, *values)
        if op in (Op.DIV, Op.REM) and values[0].dtype.kind != "f":
            values = values[0], self._safe_divisor(*values)
        width, dtype = max([x.width for x in values]), values[-1].dtype
        values = tuple([x if x.width == width else self.widen(x, width) for x in values])
        if op in (Op.SCALE, Op.FRACTION):
            return self._on_avx512(op, values)
        if op in _INSTRUCTIONS:
            text = f"{_INSTRUCTIONS[op][_KINDS[dtype.kind]]} {values[0].typed}, {values[1].name}"
            return Value(self.pure(text), BOOL if text[1:4] == "cmp" else dtype, width)
        arguments = [x.typed for x in values]
        if op in (Op.SELECT, Op.NEG):
            text = f"{'fneg' if op is Op.NEG else op} {', '.join(arguments)}"
        else:
            arguments += ["i1 false"] * (op is Op.LEADING_ZEROS)
            text = self.call(values[0].type, f"llvm.{op}.{_suffix(dtype, width)}", *arguments)
        return Value(self.pure(text), dtype, width)

    def add_weighted(self, weight: Value, value: Value, total: Value) -> Value:
        """total + weight * value. A weight of 0 adds nothing, even if the value is inf or NaN."""
        counts = self.apply(Op.NE, weight, literal(0, weight.dtype))
        return self.apply(Op.SELECT, counts, self.apply(Op.FMA, weight, value, total), total)

    def _safe_divisor(self, x: Value, y: Value) -> Value:
        """1 where the division would trap, as it might on the masked elements of any vector."""
        if y.name.isdigit() and y.name != "0":
            return y
        traps = self.apply(Op.EQ, y, literal(0, y.dtype))
        if y.dtype.kind == "i":
            is_least = self.apply(Op.EQ, x, literal(np.iinfo(x.dtype).min, x.dtype))
            overflows = self.apply(Op.AND, is_least, self.apply(Op.EQ, y, literal(-1, y.dtype)))
            traps = self.apply(Op.OR, traps, overflows)
        return self.apply(Op.SELECT, traps, literal(1, y.dtype), y)

    def _extreme(self, op: Op, kept: Value, other: Value) -> Value:
        """NaN passes on. Only the test of `other` costs a step, and a constant needs none."""
        is_plain = kept.dtype.kind != "f" or op in (Op.PLAIN_MAX, Op.PLAIN_MIN)
        if kept.name[0] != "%" and not is_plain:
            kept, other = other, kept
        lesser = (kept, other) if op in (Op.MAX, Op.PLAIN_MAX) else (other, kept)
        best = self.apply(Op.SELECT, self.apply(Op.LT, *lesser), other, kept)
        if is_plain or (other.name[0] == "0" and not _is_nan(other)):
            return best
        return self.apply(Op.SELECT, self.apply(Op.EQ, other, other), best, other)

    def _on_avx512(self, op: Op, values: Sequence[Value]) -> Value:
        """LLVM takes only whole registers. The fraction of inf is 0, and NaN 2^inf is inf."""
        dtype, width = values[0].dtype, values[0].width
        if width > (full := 64 // dtype.itemsize):
            low, high = (
                self._on_avx512(op, [self.part(x, start, width // 2) for x in values])
                for start in (0, width // 2)
            )
            joined = f"shufflevector {low.typed}, {high.typed}, {counting(width).typed}"
            return Value(self.pure(joined), dtype, width)
        whole = [self.widen(x, full) if width == 1 else self.part(x, 0, full) for x in values]
        name, second = ("scalef", whole[-1].typed) if op is Op.SCALE else ("reduce", "i32 9")
        function = f"llvm.x86.avx512.mask.{name}.p{'s' if full == 16 else 'd'}.512"
        arguments = whole[0].typed, second, whole[0].typed, f"i{full} -1", "i32 4"
        result = self.pure(self.call(whole[0].type, function, *arguments))
        return self.part(Value(result, dtype, full), 0, width)

    def from_c(self, name: str, values: Sequence[Value]) -> Value:
        """A call of the C library for each lane, in a function that keeps the code small."""
        dtype, width = values[0].dtype, max([x.width for x in values])
        arguments = [self.widen(x, width).typed for x in values]
        name, one, wide = name + "f" * (dtype.itemsize == 4), type_of(dtype), type_of(dtype, width)
        if width == 1:
            return Value(self.pure(self.call(one, name, *arguments)), dtype)
        places = range(len(values))
        lines = [
            f"define internal {wide} @{name}.{width}({', '.join(f'{wide} %x{n}' for n in places)})",
            "noinline #0 { entry: br label %lane",
            "lane: %i = phi i32 [0, %entry], [%next, %lane]",
            f"%before = phi {wide} [zeroinitializer, %entry], [%after, %lane]",
            *(f"%a{n} = extractelement {wide} %x{n}, i32 %i" for n in places),
            f"%y = {self.call(one, name, *(f'{one} %a{n}' for n in places))}",
            f"%after = insertelement {wide} %before, {one} %y, i32 %i",
            f"%next = add i32 %i, 1 %more = icmp ult i32 %next, {width}",
            f"br i1 %more, label %lane, label %end end: ret {wide} %after }}",
        ]
        self.declarations["\n".join(lines)] = None
        return Value(
            self.pure(f"call {wide} @{name}.{width}({', '.join(arguments)})"), dtype, width
        )

    def cast(self, value: Value, dtype: np.dtype, same_bits: bool = False) -> Value:
        old, new = value.dtype, type_of(dtype, value.width)
        grows = dtype.itemsize > old.itemsize or old == BOOL
        if new == value.type:
            return Value(value.name, dtype, *value[2:])
        if same_bits:
            how = "bitcast"
        elif old.kind == "f":
            how = f"fpto{dtype.kind}i".replace("toi", "tos")
            how = ("fpext" if grows else "fptrunc") if dtype.kind == "f" else how
        elif dtype.kind == "f":
            how = "sitofp" if old.kind == "i" else "uitofp"
        else:
            how = ("sext" if old.kind == "i" else "zext") if grows else "trunc"
        return Value(self.pure(f"{how} {value.typed} to {new}"), dtype, value.width)

    def across(self, op: Op, value: Value) -> Value:
        """Reduce a vector's elements."""
        if value.dtype == BOOL and value.width > 1:
            function = f"llvm.vector.reduce.{op}.{_suffix(BOOL, value.width)}"
            return Value(self.pure(self.call("i1", function, value.typed)), BOOL)
        return self.each_across(op, [value])[0]

    def each_across(self, op: Op, values: Sequence[Value]) -> list[Value]:
        """A scalar for each vector. Each step halves them all, and packs two in one register."""
        if values[0].dtype == BOOL and values[0].width > 1:
            return [self.across(op, x) for x in values]
        count, length = len(values), values[0].width
        while length > 1:
            pairs = [values[n : n + 2] for n in range(0, len(values), 2)]
            starts, half = range(0, sum(x.width for x in pairs[0]), length), length // 2
            low, high = ([x + n + k for x in starts for n in range(half)] for k in (0, half))
            values = [self.apply(op, self._picked(x, low), self._picked(x, high)) for x in pairs]
            length = half
        return [self.part(x, n, 1) for x in values for n in range(x.width)][:count]

    def _picked(self, pair: Sequence[Value], places: Sequence[int]) -> Value:
        """Some elements of one vector, or of two end to end."""
        if len(places) == 1:
            element = self.pure(f"extractelement {pair[0].typed}, i32 {places[0]}")
            return Value(element, pair[0].dtype)
        chosen = f"<{len(places)} x i32> <{', '.join(f'i32 {n}' for n in places)}>"
        text = f"shufflevector {pair[0].typed}, {pair[-1].typed}, {chosen}"
        return Value(self.pure(text), pair[0].dtype, len(places))

    def part(self, value: Value, start: int, width: int) -> Value:
        """Some elements of a vector. Those past its end are repeats."""
        if width == value.width:
            return value
        return self._picked([value], [(start + n) % value.width for n in range(width)])

    def filled(self, value: Value, width: int) -> Value:
        """A longer vector, which ends in zeros."""
        if value.width == 1:
            return self.joined([value], width)
        places = ", ".join(f"i32 {min(n, value.width)}" for n in range(width))
        rest = f"{value.type} zeroinitializer, <{width} x i32> <{places}>"
        return Value(self.pure(f"shufflevector {value.typed}, {rest}"), value.dtype, width)

    def joined(self, elements: Sequence[Value], width: int) -> Value:
        """A vector of some scalars, and then of zeros."""
        vector = Value("zeroinitializer", elements[0].dtype, width)
        for place, element in enumerate(elements):
            name = self.pure(f"insertelement {vector.typed}, {element.typed}, i32 {place}")
            vector = vector._replace(name=name)
        return vector

    def offset(self, pointer: str, dtype: np.dtype, index: Value) -> str:
        """The address of an element, or a vector of them. `pointer` comes with its type."""
        if index.name == "0":
            return pointer
        address = self.pure(f"getelementptr {type_of(held_as(dtype))}, {pointer}, {index.typed}")
        kind = pointer[: pointer.rindex(" ")] if index.width == 1 else f"<{index.width} x ptr>"
        return f"{kind} {address}"

    def load(self, address: str, dtype: np.dtype, width: int, mask: Value | None = None) -> Value:
        """Neighbours from one address, or an element from each of a vector of addresses."""
        held = held_as(dtype)
        kind, align = type_of(held, width), held.itemsize
        if address[0] != "<" and mask is None:
            text = f"load {kind}, {address}, align {align}"
        else:
            function, mask = self._masked("load", "gather", address, held, width, mask)
            text = self.call(
                kind, function, address, f"i32 {align}", mask.typed, f"{kind} zeroinitializer"
            )
        value = Value(self.effect(text), held, width)
        return self.apply(Op.NE, value, literal(0, held)) if dtype == BOOL else value

    def store(self, address: str, value: Value, mask: Value | None = None) -> None:
        value = self.cast(value, held_as(value.dtype))
        align = value.dtype.itemsize
        if address[0] != "<" and mask is None:
            self.lines.append(f"store {value.typed}, {address}, align {align}")
            return
        function, mask = self._masked("store", "scatter", address, value.dtype, value.width, mask)
        self.lines.append(
            self.call("void", function, value.typed, address, f"i32 {align}", mask.typed)
        )

    def _masked(
        self, near: str, apart: str, address: str, dtype: np.dtype, width: int, mask: Value | None
    ) -> tuple[str, Value]:
        how, pointer = (apart, f"v{width}p0") if address[0] == "<" else (near, "p0")
        mask = mask or Value("splat (i1 true)", BOOL, width)
        return f"llvm.masked.{how}.{_suffix(dtype, width)}.{pointer}", mask

    def count(
        self,
        end: Value,
        step: int,
        first: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value]],
        start: Value = literal(0),
    ) -> Sequence[Value]:
        """values = body(i, values), for i from `start` to below `end`, which is greater."""
        before, top, after = self.block, self.fresh(), self.fresh()
        self.begin(top, f"br label %{top}")
        place, first = len(self.lines), [start, *first]
        now = [x._replace(name=f"%{self.fresh()}") for x in first]
        results = body(now[0], now[1:])
        following = Value(self.pure(f"add nuw nsw {now[0].typed}, {step}"), INDEX)
        self.lines[place:place] = [
            f"{x.name} = phi {x.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
            for x, old, new in zip(now, first, [following, *results], strict=True)
        ]
        self.begin(
            after, f"br {self.apply(Op.LT, following, end).typed}, label %{top}, label %{after}"
        )
        return results


class ThreadAssembly(Assembly):
    """With the instructions that only a GPU has."""

    def apply(self, op: Op, *values: Value) -> Value:
        if op in _OF_A_GPU and values[0].dtype == np.float32:
            call = self.call("float", _OF_A_GPU[op], *(x.typed for x in values))
            return Value(self.pure(call), values[0].dtype)
        if op is Op.ADD and values[0].dtype == np.uint32:
            # LLVM would spend seconds on regrouping the long sums of a random generator.
            terms = ", ".join(x.typed for x in values)
            call = f'call i32 asm "add.u32 $0, $1, $2;", "=r,r,r"({terms}) memory(none)'
            return Value(self.pure(call), values[0].dtype)
        return super().apply(op, *values)

    def align(self, address: str, size: int) -> None:
        """Promise an alignment, so that neighbours are loaded together."""
        assume = self.call("void", "llvm.assume", "i1 true")
        self.lines.append(f'{assume} ["align"({address}, i64 {size})]')


def held_as(dtype: np.dtype) -> np.dtype:
    """A boolean takes a byte in memory, as in NumPy."""
    return BYTE if dtype == BOOL else dtype


def _is_nan(value: Value) -> bool:
    return bool(np.isnan(struct.unpack(">d", bytes.fromhex(value.name[2:]))[0]))
