"""Vectors of booleans, for processors that have no registers for them, such as AVX2 and Arm."""

import numpy as np

from olearn_jax._kernel.assembly import Assembly, Value, literal
from olearn_jax._kernel.nodes import BOOL, Op

_FLOATS = {size: np.dtype(f"f{size}") for size in (4, 8)}


class WideMasks(Assembly):
    """Holds a boolean as a lane of ones or zeros, as wide as the numbers that it selects.

    LLVM would pack it into a byte, and unpack it in every turn of every loop that uses it. Only a
    comparison's own result stays in LLVM's form, which costs nothing if it is used at once.
    """

    def __init__(self, lane_bytes: int) -> None:
        super().__init__()
        self._integer = np.dtype(f"i{lane_bytes}")

    def widen(self, value: Value, width: int) -> Value:
        if value.dtype == BOOL and value.width < width:
            return _as_mask(self._bits(value, width))
        return super().widen(value, width)

    def apply(self, op: Op, *values: Value) -> Value:
        width = max([x.width for x in values])
        if width == 1 or BOOL not in [x.dtype for x in values]:
            return super().apply(op, *values)
        if op in (Op.AND, Op.OR, Op.XOR):
            return _as_mask(super().apply(op, *(self._bits(x, width) for x in values)))
        if op is Op.SELECT:
            return self._select(width, *values)
        return super().apply(op, *(self._narrow(self.widen(x, width)) for x in values))

    def _select(self, width: int, test: Value, chosen: Value, other: Value) -> Value:
        dtype, test = chosen.dtype, self.widen(test, width)
        if dtype == BOOL:
            return _as_mask(
                self._select(width, test, *(self._bits(x, width) for x in (chosen, other)))
            )
        if test.lane_bytes == dtype.itemsize and (zero := literal(0, dtype)) in (chosen, other):
            if chosen == zero:
                test, chosen = self.apply(Op.XOR, test, literal(True, BOOL)), other
            bits = self.cast(self.widen(chosen, width), self._integer, same_bits=True)
            return self.cast(
                self.apply(Op.AND, self._bits(test, width), bits), dtype, same_bits=True
            )
        return super().apply(Op.SELECT, self._narrow(test), chosen, other)

    def add_weighted(self, weight: Value, value: Value, total: Value) -> Value:
        """Masks the value, since a blend of the totals would make each term wait for longer."""
        zero = literal(0, value.dtype)
        value = self.apply(Op.SELECT, self.apply(Op.NE, weight, zero), value, zero)
        return self.apply(Op.FMA, weight, value, total)

    def cast(self, value: Value, dtype: np.dtype, same_bits: bool = False) -> Value:
        return super().cast(self._narrow(value), dtype, same_bits)

    def across(self, op: Op, value: Value) -> Value:
        return super().across(op, self._narrow(value))

    def store(self, address: str, value: Value, mask: Value | None = None) -> None:
        """Hides a blend from LLVM, which would make a masked store of it, very slow on AMD."""
        may_be_masked = value.width > 1 and value.dtype.itemsize >= 4
        super().store(address, self._opaque(value) if may_be_masked else value, mask)

    def _bits(self, mask: Value, width: int) -> Value:
        """The booleans as whole numbers, -1 or 0."""
        bits = Value(mask.name, self._integer, mask.width)
        if mask.lane_bytes:
            return bits
        if mask.name in ("true", "false"):
            return self.widen(literal(-(mask.name == "true"), self._integer), width)
        bits = bits._replace(name=self.pure(f"sext {mask.typed} to {bits.type}"))
        return self._opaque(self.widen(bits, width))

    def _narrow(self, value: Value) -> Value:
        """In LLVM's form. A blend reads only the sign, so this comparison is free there."""
        if not value.lane_bytes:
            return value
        return self.apply(Op.LT, self._bits(value, value.width), literal(0, self._integer))

    def _opaque(self, value: Value) -> Value:
        """The same value, at no cost, but LLVM cannot see where it came from."""
        if value.dtype.kind == "f":
            return super().apply(Op.FENCE, value)
        floats = self.cast(value, _FLOATS[value.dtype.itemsize], same_bits=True)
        return self.cast(self.apply(Op.FENCE, floats), value.dtype, same_bits=True)


def _as_mask(bits: Value) -> Value:
    return Value(bits.name, BOOL, bits.width, bits.dtype.itemsize)
