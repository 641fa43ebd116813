"""The rules of the elementwise primitives. They give XLA's result where LLVM defines none."""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from olearn_jax._kernel import maths
from olearn_jax._kernel.graph import Array, Unsupported
from olearn_jax._kernel.nodes import BOOL, COMPARISONS, Op

_FROM_THE_C_LIBRARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh"),
    *("atanh", "cbrt", "exp2", "log2", "lgamma", "nextafter"),
)


def convert(x: Array, new_dtype: DTypeLike) -> Array:
    """A float that does not fit an integer becomes the nearest that does, and NaN becomes 0."""
    dtype: np.dtype = np.dtype(new_dtype)
    if dtype == x.dtype:
        return x
    if dtype == BOOL:
        return x.ne(0)
    if x.dtype.kind == "f" and dtype.kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        inside = (x > low).select(x.cast(dtype), x.eq(x).select(dtype.type(low), 0))
        return (x >= float(high + 1)).select(high, inside)
    if x.literal is not None:
        with np.errstate(over="ignore"):
            return x.graph.full(x.shape, x.literal.astype(dtype), dtype)
    return x.select(dtype.type(1), 0) if x.dtype == BOOL else x.cast(dtype)


def bitcast(x: Array, new_dtype: DTypeLike) -> Array:
    if np.dtype(new_dtype).itemsize != x.dtype.itemsize or BOOL in (x.dtype, new_dtype):
        raise Unsupported(f"a bitcast from {x.dtype} to {np.dtype(new_dtype)}")
    return x.bitcast(new_dtype)


def divide(x: Array, y: Array) -> Array:
    """A whole number over 0 has all its bits set."""
    if x.dtype.kind == "f":
        return maths.quotient(x, y)
    return y.eq(0).select(~x.dtype.type(0), x / y)


def reciprocal(x: Array) -> Array:
    return divide(x.graph.full((), 1, x.dtype), x)


def remainder(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x.graph.apply("fmod", x, y)
    return y.eq(0).select(x, x.apply(Op.REM, y))


def _shift(shift: Callable[[Array, Array], Array], kind: str) -> Callable[[Array, Array], Array]:
    """A shift past the width leaves only the bits that it shifts in."""

    def rule(x: Array, by: Array) -> Array:
        width, dtype = 8 * x.dtype.itemsize, np.dtype(f"{kind}{x.dtype.itemsize}")
        if by.literal is not None and 0 <= by.literal < width:
            return shift(x.cast(dtype), convert(by, dtype)).cast(x.dtype)
        by = by.cast(f"u{x.dtype.itemsize}")
        shifted = shift(x.cast(dtype), by.min(width - 1).cast(dtype)).cast(x.dtype)
        return shifted if kind == "i" else (by < width).select(shifted, 0)

    return rule


def sign(x: Array) -> Array:
    return (x > 0).select(1, x if x.dtype.kind == "u" else (x < 0).select(-1, x))


def integer_power(x: Array, y: int) -> Array:
    if y < 0:
        return reciprocal(integer_power(x, -y))
    if y <= 1:
        return x if y else x.graph.full(x.shape, 1, x.dtype)
    rest = integer_power(x * x, y // 2)
    return rest * x if y % 2 else rest


def select(which: Array, *cases: Array) -> Array:
    if which.dtype == BOOL and cases[-1].literal == 0 and cases[0].node.extent > which.node.extent:
        return (~which).select(cases[0], cases[-1])  # A mask, which is negated outside the pass.
    if which.dtype == BOOL:
        return which.select(cases[-1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = (which >= index).select(case, chosen)
    return chosen


def in_total_order(x: Array) -> Array:
    """Numbers that compare as floats are sorted: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.bitcast(f"i{x.dtype.itemsize}")
    return (bits < 0).select(bits ^ np.iinfo(bits.dtype).max, bits)


def multiply(x: Array, y: Array, out_dtype: DTypeLike | None = None) -> Array:
    return x * y if out_dtype is None else convert(x, out_dtype) * convert(y, out_dtype)


def _named(op: Op | str) -> Callable[..., Array]:
    return lambda x, *others: x.graph.apply(op, x, *others)


RULES: dict[str, Callable[..., Array]] = {
    **{op.name.lower(): _named(op) for op in (Op.ADD, Op.SUB, Op.AND, Op.OR, Op.XOR, *COMPARISONS)},
    **{op.name.lower(): _named(op) for op in (Op.MAX, Op.MIN, Op.SQRT, Op.FLOOR, Op.CEIL, Op.FMA)},
    **{name: _named(name) for name in _FROM_THE_C_LIBRARY},
    **{name: getattr(maths, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    **{name: getattr(maths, name) for name in ("erf", "erfc", "erf_inv")},
    "add_any": operator.add,
    "mul": multiply,
    "div": divide,
    "rem": remainder,
    "neg": operator.neg,
    "abs": abs,
    "sign": sign,
    "not": operator.invert,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq_to": lambda x, y: in_total_order(x).eq(in_total_order(y)),
    "lt_to": lambda x, y: in_total_order(x) < in_total_order(y),
    "le_to": lambda x, y: in_total_order(x) <= in_total_order(y),
    "shift_left": _shift(operator.lshift, "u"),
    "shift_right_logical": _shift(operator.rshift, "u"),
    "shift_right_arithmetic": _shift(operator.rshift, "i"),
    "population_count": _named(Op.POPCOUNT),
    "clz": _named(Op.LEADING_ZEROS),
    "select_n": select,
    "clamp": lambda low, x, high: x.max(low).min(high),
    "is_finite": lambda x: abs(x) < np.inf,
    "round": lambda x, rounding_method: x.apply(Op.ROUND_TO_EVEN if rounding_method else Op.ROUND),
    "convert_element_type": convert,
    "bitcast_convert_type": bitcast,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "rsqrt": lambda x: reciprocal(x.apply(Op.SQRT)),
    "integer_pow": integer_power,
    "pow": lambda x, y: maths.power(x, convert(y, x.dtype)),
    "fmuladd": maths.fma,
    "polynomial": lambda x, *coefficients: maths.polynomial(x, coefficients),
    "logistic": lambda x: reciprocal(1 + maths.exp(-x)),
}
