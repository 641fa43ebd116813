"""exp, log and their kin in plain arithmetic, so that they vectorise as any other code does.

Each is within a few units of the last place. The polynomials are nearly minimax fits, from the
lowest power up, of the function and on the interval that their comments give.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olearn_jax._kernel.graph import Array, Operand
from olearn_jax._kernel.nodes import Literal, Node, Op


class _Precision(NamedTuple):
    integer: type
    ln2: tuple[float, float]  # A part with few digits, whose multiples are exact, and the rest.
    underflow: float  # exp is 0 here.
    expm1: Sequence[float]  # (exp(r) - 1 - r) / r^2, for r in [-ln(2) / 2, ln 2].
    exp: Sequence[float]  # The same for |r| < ln(2) / 2. Its degree is even.
    exp2: Sequence[float]  # (2^f - 1) / f, for f in [0, 1]. It is exact at both ends.
    log: Sequence[float]  # (2 atanh(s) / s - 2) / s^2, in s^2, for |s| < 0.172.
    erf: Sequence[float]  # erf(x) / x, in x^2, for |x| < 1.
    pivot: float
    erfc: Sequence[float]  # (1 + 2x) exp(x^2) erfc(x), in (x - pivot) / (x + pivot), for x > 0.


# fmt: off
_PRECISIONS = {
    4: _Precision(
        np.int32, (0.693359375, -2.12194440e-4), -88.0,
        expm1=(0.499999992, 0.166666854, 0.041667203, 0.00832844108, 0.00138709101, 0.000227310725),
        exp=(0.499999935, 0.166665207, 0.0416683875, 0.0083687103, 0.00138146083),
        exp2=(0.693151739, 0.240159272, 0.0558186738, 0.00899099867, 0.00187931687),
        log=(0.66666685, 0.399887806, 0.295799494),
        erf=(1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429,
             7.87587506e-05),
        pivot=2.0,
        erfc=(1.27697838, -0.0927639562, -0.166030427, 0.16405506, -0.0542140764, -0.00806145042,
              0.00866313716, 0.00132829174, -0.0012623772, -0.000423322257),
    ),
    8: _Precision(
        np.int64, (0.6931471803691238, 1.9082149292705877e-10), -709.0,
        expm1=(0.5, 0.1666666666666667, 0.041666666666666206, 0.008333333333328712,
               0.0013888888889153112, 0.000198412698516424, 2.4801586723488057e-05,
               2.755731344633437e-06, 2.755784816872472e-07, 2.5049016574856115e-08,
               2.071980988514104e-09, 1.870542667666268e-10),
        exp=(0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326136,
             0.0013888888888883748, 0.00019841269874820627, 2.4801587325547743e-05,
             2.7557255400206422e-06, 2.75572736431103e-07, 2.5105217004720745e-08,
             2.0914686968086876e-09),
        exp2=(0.693147180559946, 0.24022650695906156, 0.05550410866563527, 0.00961812909924552,
              0.0013333558645625308, 0.000154035117914172, 1.5253185671424192e-05,
              1.3208228827392568e-06, 1.0254325809503083e-07, 6.554499994409575e-09,
              6.273227379118714e-10),
        log=(0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
             0.18182889125261723, 0.15331721600556042, 0.14616449685043406),
        erf=(1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
             0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
             -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07,
             1.3720064546777686e-08, -7.795898827002142e-10),
        pivot=4.0,
        erfc=(1.2329951186255526, -0.13962111684056264, 0.015379652102606434, 0.06809705425471074,
              -0.10103906603559304, 0.09373283499772478, -0.0663303658271374, 0.03716751554600587,
              -0.01619773389628393, 0.005031969925454691, -0.0007577743135517262,
              -0.00019925657847632148, 0.00015062573837285406, -2.4398917153665706e-05,
              -1.12323425606321e-05, 5.707283228489271e-06, 3.104608870181641e-07,
              -8.190803148450041e-07, 5.829586025103651e-08, 1.018155763923159e-07,
              -9.229782964906569e-09, -8.827824139476265e-09),
    ),
}
# Giles's fits of erfinv(x) / x, which XLA uses too, so that normal draws are the same.
_CENTRE = (1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087,
           -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08)
_TAIL = (2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773, -0.00367342844,
         0.00134934322, 0.000100950558, -0.000200214257)
# fmt: on
_HALLEY_STEPS = 3


def fma(a: Operand, b: Operand, c: Operand) -> Array:
    """a b + c. It is the only place where a product is not rounded."""
    return next(x for x in (a, b, c) if isinstance(x, Array)).graph.apply(Op.FMA, a, b, c)


def polynomial(x: Array, coefficients: Sequence[Operand]) -> Array:
    total = x.graph.arrays(x, coefficients[-1])[1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _is_estimated(x: Array) -> bool:
    return x.graph.has_estimates and x.dtype == np.float32


def quotient(x: Array, y: Array) -> Array:
    """A GPU's own division branches, and is very slow on zeros. So refine an estimate.

    Unless |x| is below 1e-30, that is exact wherever the quotient is a float, so x / x is still 1.
    """
    if not _is_estimated(x):
        return x / y
    scale = (abs(y) > 2.0**126).select(x.dtype.type(0.25), 1)  # Or 1 / y would be flushed to 0.
    x, y = x * scale, y * scale
    estimate = x * (reciprocal := y.apply(Op.RECIPROCAL))
    refined = fma(fma(-y, estimate, x), reciprocal, estimate)
    return (abs(refined) > 0).select(refined, estimate)  # At 0 and inf the estimate is right.


def _rounder(dtype: np.dtype) -> float:
    """Adding this rounds to a whole number n, and leaves the exponent of 2^n in the low bits."""
    limits = np.finfo(dtype)
    return 1.5 * 2.0**limits.nmant + (limits.maxexp - 1)


def _power_of_two(rounded: Array) -> Array:
    """2^n, from the sum of n and the rounder."""
    bits = rounded.bitcast(_PRECISIONS[rounded.dtype.itemsize].integer)
    return (bits << np.finfo(rounded.dtype).nmant).bitcast(rounded.dtype)


def _reduced(x: Array, is_capped: bool) -> tuple[Array, Array, Array]:
    """n, r and 2^n, for x = n ln 2 + r. Below the normal numbers 2^n is 0.

    Above them it is right only if n is capped, and then r grows instead.
    """
    precision, rounder = _PRECISIONS[x.dtype.itemsize], _rounder(x.dtype)
    bias = np.finfo(x.dtype).maxexp - 1
    x = x.max(precision.underflow)
    rounded = fma(x, 1 / math.log(2), rounder)
    rounded = rounded.min(rounder + bias) if is_capped else rounded
    n = rounded - rounder
    r = fma(n, -precision.ln2[1], fma(n, -precision.ln2[0], x))
    return n, r, _power_of_two(rounded)


def _sign(node: Node) -> int:
    """1 if no element can be negative, -1 if none can be positive, and otherwise 0."""
    if isinstance(node, Literal):
        return 1 if node.value >= 0 else -1
    if node.op in (Op.ABS, Op.NEG):
        return 1 if node.op is Op.ABS else -_sign(node.operands[0])
    if node.op not in (Op.MAX, Op.MIN, Op.SELECT):
        return 0
    left, right = map(_sign, node.operands[-2:])
    decisive = {Op.MAX: 1, Op.MIN: -1}.get(node.op)
    return decisive if decisive in (left, right) else left if left == right else 0


def _exp_of_product(rate: Array, values: Array) -> Array:
    """exp(rate * values) in half the steps, as 2^(rate / ln 2 * values).

    That rounds the exponent once more than the product itself does. A finite rate above ln 2 times
    the largest float is lowered to that, which shows only for values near the smallest float.
    """
    largest, binary = np.finfo(rate.dtype).max, rate * (1 / math.log(2))
    power = (abs(rate) < np.inf).select(binary.min(largest).max(-largest), rate) * values
    if _is_estimated(power):
        return power.apply(Op.EXP2)
    coefficients = 1, *_PRECISIONS[rate.dtype.itemsize].exp2
    if rate.graph.has_scale:
        return polynomial(power.apply(Op.FRACTION), coefficients).apply(Op.SCALE, power)
    bias = np.finfo(rate.dtype).maxexp - 1
    power = power.max(-bias)  # At these ends the power of two is 0 and inf.
    power = power if _sign(rate.node) * _sign(values.node) < 0 else power.min(bias + 1)
    whole = power.apply(Op.FLOOR)
    mantissa = polynomial(power - whole, coefficients)
    if rate.dtype == np.float32:  # The multipliers are the busiest units, so add to its exponent.
        exponent = whole.cast(np.int32) << 23  # x86 and Arm convert NaN to what shifts to 0.
        return (mantissa.bitcast(np.int32) + exponent).bitcast(rate.dtype)
    value = _power_of_two(whole + _rounder(rate.dtype)) * mantissa
    return value.apply(Op.FENCE)  # Or a sum would multiply again, where the adders are idle.


def exp(x: Array) -> Array:
    if x.node.op is Op.MUL:
        rate, values = sorted(x.node.operands, key=lambda node: len(node.extent))
        is_exact = isinstance(rate, Literal) and abs(math.frexp(rate.value)[0]) == 0.5
        if values.extent and not rate.extent and not is_exact:
            return _exp_of_product(Array(x.graph, rate, ()), Array(x.graph, values, x.shape))
    precision = _PRECISIONS[x.dtype.itemsize]
    if _is_estimated(x):
        x = x.max(precision.underflow).min(89)
        power = x * (1 / math.log(2))
        lost = fma(power, -precision.ln2[1], fma(power, -precision.ln2[0], x))
        return power.apply(Op.EXP2) * (1 + lost)
    n, r, power_of_two = _reduced(x, is_capped=not x.graph.has_scale)
    if x.graph.has_scale:
        return polynomial(r, (1, 1, *precision.exp)).apply(Op.SCALE, n)
    return power_of_two * polynomial(r, (1, 1, *precision.expm1))


def expm1(x: Array) -> Array:
    _, r, power_of_two = _reduced(x, is_capped=True)
    rest = fma(r * r, polynomial(r, _PRECISIONS[x.dtype.itemsize].expm1), r)
    return fma(power_of_two, rest, power_of_two - 1)


def _exponent(x: Array) -> Array:
    """The n for which x / 2^n is between sqrt(1/2) and sqrt(2)."""
    integer = _PRECISIONS[x.dtype.itemsize].integer
    return (x.bitcast(integer) - x.dtype.type(0.5**0.5).view(integer)) >> np.finfo(x.dtype).nmant


def _halved(x: Array, times: Array) -> Array:
    return (x.bitcast(times.dtype) - (times << np.finfo(x.dtype).nmant)).bitcast(x.dtype)


def _log_of(x: Array, n: Array, f: Array) -> Array:
    """ln x, for x = 2^n (1 + f)."""
    precision, n = _PRECISIONS[x.dtype.itemsize], n.cast(np.int32).cast(x.dtype)
    s = quotient(f, f + 2)
    rest = fma(s, fma(s * s, polynomial(s * s, precision.log), -f), f)
    value = fma(n, precision.ln2[0], fma(n, precision.ln2[1], rest))
    tiny = np.finfo(x.dtype).tiny  # A GPU does not flush float64's subnormal numbers by itself.
    not_positive = (x > -tiny).select(x.dtype.type(-np.inf), np.nan)
    return (x < tiny).select(not_positive, (x < np.inf).select(value, x))


def log(x: Array) -> Array:
    n = _exponent(x)
    return _log_of(x, n, _halved(x, n) - 1)


def log1p(x: Array) -> Array:
    n = _exponent(total := x + 1)
    scale = _halved(x.graph.full((), 1, x.dtype), n)
    # The first form keeps the digits that 1 + x loses, but its scale underflows for a huge x.
    f = (total < 2.0**60).select(fma(x, scale, scale - 1), _halved(total, n) - 1)
    return _log_of(total, n, f)


def tanh(x: Array) -> Array:
    shortfall = expm1(-2 * abs(x))
    return quotient(shortfall, shortfall + 2).apply(Op.COPYSIGN, x)


def _upper_tail(x: Array) -> Array:
    """erfc x, for x >= 0."""
    precision = _PRECISIONS[x.dtype.itemsize]
    x = x.min((-precision.underflow) ** 0.5)
    scaled = polynomial(quotient(x - precision.pivot, x + precision.pivot), precision.erfc)
    value = exp(-(x * x)) * quotient(scaled, fma(x, 2, 1))
    return value * (1 + fma(-x, x, x * x))  # For what rounding x^2 lost.


def erfc(x: Array) -> Array:
    tail = _upper_tail(abs(x))
    return (x < 0).select(2 - tail, tail)


def erf(x: Array) -> Array:
    near = x * polynomial(x * x, _PRECISIONS[x.dtype.itemsize].erf)
    return (abs(x) < 1).select(near, (1 - _upper_tail(abs(x))).apply(Op.COPYSIGN, x))


def erf_inv(x: Array) -> Array:
    w = -log1p(-x * x)
    if x.dtype == np.float32:
        y = x * (w < 5).select(
            polynomial(w - 2.5, _CENTRE), polynomial(w.apply(Op.SQRT) - 3, _TAIL)
        )
    else:
        # Winitzki's approximation has two or three digits, which each step triples.
        half = 2 / (math.pi * 0.147) - w / 2
        y = (fma(half, half, w / 0.147).apply(Op.SQRT) - half).max(0).apply(Op.SQRT)
        y = (abs(x) < 0.01).select(abs(x) * (math.pi**0.5 / 2), y)
        for _ in range(_HALLEY_STEPS):
            excess = (y < 0.5).select(erf(y) - abs(x), (1 - abs(x)) - _upper_tail(y))
            step = excess * exp(y * y) * (math.pi**0.5 / 2)
            y = y - step / fma(step, y, 1)
        y = y.apply(Op.COPYSIGN, x)
    return abs(x).eq(1).select(x * np.inf, y)


def power(x: Array, y: Array) -> Array:
    if y.literal == 0.5:
        return x.eq(-np.inf).select(np.inf, abs(x.apply(Op.SQRT)))
    if y.literal in (1, 2):
        return x if y.literal == 1 else x * x
    if x.dtype == np.float64:
        return x.graph.apply("pow", x, y)
    size = exp(y.cast(np.float64) * log(abs(x).cast(np.float64))).cast(x.dtype)
    size = (y.eq(0) | abs(x).eq(1) & y.eq(y) | x.eq(1)).select(1, size)
    is_whole = y.apply(Op.FLOOR).eq(y)
    is_odd = is_whole & (y / 2).apply(Op.FLOOR).ne(y / 2)
    is_undefined = (x < 0) & (x > -np.inf) & ~is_whole
    return is_undefined.select(np.nan, is_odd.select(size.apply(Op.COPYSIGN, x), size))
