"""Each primitive's rule against XLA, on the values at which compilers differ."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

from olearn_jax._kernel import elementwise
from olearn_jax._kernel.graph import Unsupported
from tests.kernel.harness import LANES, SHARED, assert_agrees, on_kernel
from tests.sampling import sampled

pytestmark = pytest.mark.usefixtures("x64")
RANDOM = np.random.default_rng(0)
FLOATS, INTEGERS = ("float32", "float64"), ("int8", "int32", "int64", "uint8", "uint32", "uint64")
RUNS = 37


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        sizes = [0, limits.tiny * 4, 1e-20, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 9.3, 87, 200.5]
        sizes += [2.0**31, 2.0**32, 2.0**63, 2.0**64, 1e30, limits.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, 8, 31, 32, 33, 63, 64, limits.max}
    return np.array(sorted(x for x in values if x >= limits.min), dtype)


def pairs(dtype):
    """Each run has one edge value against them all."""
    return [np.array(x) for x in np.meshgrid(edges(dtype), edges(dtype))]


def awkward(*shape, dtype="float32"):
    """Mostly small whole numbers, so that sums are exact and ties are common."""
    values = RANDOM.integers(-4, 5, (RUNS, *shape)).astype(dtype)
    if dtype in FLOATS:
        odd = RANDOM.choice([np.nan, np.inf, -np.inf, -0.0], values.shape).astype(dtype)
        values = np.where(RANDOM.random(values.shape) < 0.04, odd, values)
    return values


def places(*shape, dtype="int32"):
    limits = np.iinfo(dtype)
    values = [
        x for x in (limits.min, -9, -1, 0, 0, 1, 1, 2, 3, 4, 5, 9, limits.max) if x >= limits.min
    ]
    return RANDOM.choice(np.array(values, dtype), (RUNS, *shape))


def each(*names, of=lax):
    return lambda *given: {name: getattr(of, name)(*given) for name in names}


COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge", "max", "min"


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_operations_on_floats(dtype):
    def function(x, y):
        unary = each("neg", "abs", "sign", "floor", "ceil", "round", "is_finite", "sqrt", "square")
        even = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
        binary = each("add", "sub", "mul", "div", "rem", *COMPARISONS)(x, y)
        constants = [lax.max(x, np.dtype(dtype).type(c)) for c in (1, np.nan)], jnp.minimum(0, x)
        return unary(x), even, binary, constants, lax.clamp(y, x, y + 1), jnp.copysign(x, y)

    assert_agrees(function, *pairs(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_numbers(dtype):
    def function(x, y):
        shifts = "shift_left", "shift_right_logical", "shift_right_arithmetic"
        bits = "bitwise_and", "bitwise_or", "bitwise_xor"
        binary = each("add", "sub", "mul", "div", "rem", *shifts, *bits, *COMPARISONS)(x, y)
        unary = each("neg", "sign", "bitwise_not", "population_count", "clz")(x)
        by_constants = [each(*shifts, "div", "rem")(x, x.dtype.type(c)) for c in (0, 3, 64)]
        return binary, unary, by_constants, abs(x), x**3, x // y, x % y

    assert_agrees(function, *pairs(dtype))


def test_booleans():
    def function(x, y):
        totals = x.sum(), x.max(), x.min(), x @ y, lax.reduce_xor(x, (0,)), x.argmax()
        return each("bitwise_and", "bitwise_or", "bitwise_xor", *COMPARISONS)(x, y), ~x, totals

    assert_agrees(function, *pairs("bool"))


@pytest.mark.parametrize("dtype", ["bool", *FLOATS, *INTEGERS])
def test_conversions(dtype):
    def function(x):
        return [lax.convert_element_type(x, to) for to in ("bool", *FLOATS, *INTEGERS)]

    assert_agrees(function, pairs(dtype)[0][:2])


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(dtype):
    def function(x):
        own = "exp", "expm1", "log", "log1p", "tanh", "logistic", "erf", "erfc", "erf_inv", "rsqrt"
        library = "sin", "cos", "tan", "asin", "acos", "atan", "acosh", "atanh", "cbrt"
        bounded = each("sinh", "cosh", "asinh", "exp2", "lgamma")(jnp.clip(x, 0.5, 20))
        powers = [lax.integer_pow(x, n) for n in (-3, -1, 0, 1, 2, 5)], x**0.5
        return each(*own, *library)(x), bounded, powers, jnp.log2(x), jnp.polyval(x[3:7], x[3:9])

    tiny = float(np.finfo(dtype).tiny / np.finfo(dtype).eps)
    assert_agrees(function, pairs(dtype)[0][:2], ulps=128, floor=16 + tiny)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_arguments(dtype):
    def function(x, y):
        whole = jnp.clip(y, -5, 5).astype(np.int32)
        return each("pow", "atan2")(x, y), lax.pow(x, whole), lax.nextafter(x + 1, y)

    assert_agrees(function, *pairs(dtype), ulps=4, floor=1e-20)


SHAPES = {
    "transpose": lambda x: (x.T, x.reshape(3, 1, 5, 2).transpose(2, 1, 3, 0)),
    "reshape": lambda x: (x.ravel(), x.T.reshape(10, 3), lax.reshape(x, (30,), (1, 0))),
    "slice": lambda x: (x[1:4, ::2], x[::-1], x[2], x[:, 3], x[3, 4], x[:0], (x + 1)[::-2, 1:]),
    "broadcast": lambda x: (x[:, None] + x, jnp.tile(x, (2, 3)), jnp.repeat(x, 2, 0)),
    "join": lambda x: (jnp.hstack([x, x[:, :0], 2 * x]), jnp.stack([x, -x], 1), jnp.roll(x, 2, 1)),
    "split": lambda x: (jnp.split(x, [1, 3]), list(x), jnp.unstack(x, axis=1)),
    "pad": lambda x: lax.pad(x, x[0, 0], [(1, -2, 1), (-1, 3, 2)]),
    "diagonal": lambda x: (jnp.diag(x[0]), x.diagonal(), jnp.trace(x), jnp.tril(x)),
    "select": lambda x: lax.select_n((x > 0).astype(int) + (x > 2), x, 2 * x, -x),
    "sums": lambda x: [(x.sum(a), x.max(a), x.min(a), abs(x).max(a)) for a in (0, 1, None)],
    "products": lambda x: (x.prod(0), (x > 0).any(1), (x > -4).all(0), x[:0].sum(0)),
    "extremes": lambda x: [(x.argmax(a), x.argmin(a)) for a in (0, 1, None)],
    "running": lambda x: [
        f(x, a, reverse=a == 1)
        for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)
        for a in (0, 1)
    ],
    "dot": lambda x: (x @ x.T, x @ x[0], x[:, 0] @ x, jnp.einsum("ij,ik->ikj", x, x), x[0] @ x[1]),
    "sort": lambda x: (jnp.sort(x, 0), jnp.argsort(x), jnp.argsort(x.ravel(), descending=True)),
    "keys": lambda x: (jnp.lexsort((x[0], x[1])), lax.top_k(x, 3), jnp.sort(x[:1], 0)),
    "search": lambda x: jnp.searchsorted(jnp.sort(x[0]), x[1]),
    "constants": lambda x: x * np.arange(30).reshape(5, 6) + jnp.empty(0).sum(),
}


@pytest.mark.parametrize("name", SHAPES)
def test_arrays(name):
    assert_agrees(SHAPES[name], awkward(5, 6))


@pytest.mark.parametrize("size", [1, 2, 3, 15, 16, 17, 64, 70, 300])
def test_every_length_of_vector(size):
    def function(x, y):
        return (x * y).sum(), x.max(), (x - x.min())[::-1], jnp.outer(y[:3], x).sum(0), jnp.sort(x)

    assert_agrees(function, awkward(size, dtype="int32").astype("f4"), awkward(size))


def test_a_long_sum_keeps_its_digits():
    values = np.full((2, 10**6), 0.1, np.float32)
    total, running = on_kernel(lambda x: (x.sum(), x.cumsum()[-1]), [values], [LANES])
    np.testing.assert_allclose([total, running], 10**5, 1e-7)


PRODUCTS = {
    "a minibatch": (lambda x, w: (x @ w, x.T @ (x @ w), (x @ w) @ w.T), (16, 64), (64, 10)),
    "a wide model": (lambda x, w: (x @ w, w @ w[0], (x[:, None] * w[0]).T), (784,), (784, 10)),
    "rank one": (lambda x, a: (a @ x, x @ a, a.T @ x, a - x[:, None] * x), (60,), (60, 60)),
    "long sums": (lambda x, a: (x @ x, x.max(), (a * x).sum(), a.sum(0)), (5003,), (7, 5003)),
    "short rows": (lambda x, a: (a.sum(1), (a * x).sum(), abs(a).max(0)), (3,), (701, 3)),
}


@pytest.mark.parametrize("dtype", sampled(FLOATS, 2))
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_along_a_runs_own_axes(name, dtype):
    """The numbers are small and whole, so any order of the sums gives exactly NumPy's."""
    function, *shapes = PRODUCTS[name]
    given = [RANDOM.integers(-3, 4, (5, *shape)).astype(dtype) for shape in shapes]
    found = on_kernel(function, given, [LANES, LANES], vectors=3, width=1)
    expected = zip(*map(function, *(x.astype(np.float64) for x in given)), strict=True)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_long_sum_along_a_run_keeps_its_digits():
    values = np.full((1, 1000, 1001), 0.1, np.float32)
    totals = on_kernel(lambda x: (x.sum(), x[::-1].sum(), x.sum(0)[0] * 1001), [values], [SHARED])
    np.testing.assert_allclose(totals, 100_100, 1e-6)


def test_running_log_sums():
    assert_agrees(lambda x: lax.cumlogsumexp(x, 1), awkward(2, 5), ulps=8, floor=8)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_windows_are_moved_into_bounds(dtype):
    def function(x, i):
        window = lax.dynamic_slice(x, tuple(i), (2, 3), allow_negative_indices=False)
        return window, lax.dynamic_update_slice(x, -window[:1], (i[1], i[0]))

    assert_agrees(function, awkward(5, 6), places(2, dtype=dtype))


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_gathers(mode):
    def function(x, i):
        by_row = jax.vmap(lambda row, j: row.at[j].get(mode=mode))(x, i[:5])
        picked = [x.at[at].get(mode=mode) for at in (i, i[0], (i[:3], i[3:]), (slice(1, 4), i))]
        return picked, by_row, jnp.take_along_axis(x, i[None], 0, mode=mode), x[0].astype(int)[i]

    assert_agrees(function, awkward(5, 6), places(6))


@pytest.mark.parametrize("mode", ["clip", "drop"])
@pytest.mark.parametrize("how", sampled(["set", "add", "subtract", "multiply", "max", "min"], 3))
def test_scatters(how, mode):
    def function(x, i, y):
        def put(x, at, values):
            return getattr(x.at[at], how)(values, mode=mode)

        by_row = jax.vmap(put)(x, i[:5], y[:5])
        rows, cells = put(x, i[:2], x[:2]), put(x, (i[:3], i[3:]), y[:3])
        return by_row, rows, cells, put(x[0], i, y), put(x[0], i[0], 2), put(y[:1], i, y)

    assert_agrees(function, awkward(5, 6), places(6), awkward(6))


def collatz(n):
    def step(carry):
        return jnp.where(carry[0] % 2, 3 * carry[0] + 1, carry[0] // 2), carry[1] + 1

    return lax.while_loop(lambda carry: carry[0] > 1, step, (n, 0))


def ring(x, n):
    def step(t, carry):
        buffer, total, before = carry
        return buffer.at[t % 6].set(total % 7), total + buffer[t % 6] + before[0], buffer

    return lax.fori_loop(0, n + 6, step, (x, 0.0 * x[0], x))


def endless_unless_positive(n):
    return lax.while_loop(lambda k: k != 0, lambda k: k - 1, n.astype(np.int64))


LOOPS = {
    "lanes leave at different times": lambda x, n: collatz(n + 5),
    "nested": lambda x, n: lax.fori_loop(0, n, lambda i, y: y + collatz(i + n)[1], x),
    "mapped": lambda x, n: jax.vmap(collatz)(n + jnp.arange(4)),
    "reversed": lambda x, n: lax.fori_loop(0, n, lambda i, y: y[::-1] + jnp.arange(6), x),
    "rolled": lambda x, n: lax.fori_loop(0, 3, lambda i, y: jnp.roll(y, 1) + y[i], x),
    "swapped": lambda x, n: lax.fori_loop(0, n, lambda i, y: (y[1], y[0] + y[1]), (x, 2 * x)),
    "transposed": lambda x, n: lax.fori_loop(0, 3, lambda i, y: y.T + x, jnp.outer(x, x + n)),
    "reshaped": lambda x, n: lax.fori_loop(
        0, 3, lambda i, y: (y[1].ravel() + n, y[0].reshape(2, 3) + 1), (x, x.reshape(2, 3))
    ),
    "ring buffer": ring,
    "scan": lambda x, n: [
        lax.scan(lambda c, y: (c + y, (c * x, n)), x[0], x[:length], reverse=reverse)
        for length, reverse in itertools.product((0, 1, 6), (False, True))
    ],
    "cond": lambda x, n: lax.cond(n > 0, lambda y: (jnp.sort(y), n), lambda y: (y + 1, -n), x),
    "switch": lambda x, n: lax.switch(n, [jnp.negative, jnp.cumsum, jnp.zeros_like], x),
    "a branch that changes nothing": lambda x, n: lax.switch(n, [jnp.flip, lambda y: y, abs], x),
    "with a matrix": lambda x, n: lax.fori_loop(
        0, n, lambda i, y, a=jnp.outer(x, x): y + a.sum(0), x
    ),
    "a branch that is not taken": lambda x, n: lax.cond(
        n > 0, endless_unless_positive, lambda k: k.astype(np.int64), n
    ),
    "calls": lambda x, n: jax.grad(lambda y: (jax.checkpoint(jax.nn.relu)(y) * y * n).sum())(x),
}


@pytest.mark.parametrize("name", LOOPS)
def test_control_flow(name):
    assert_agrees(LOOPS[name], awkward(6, dtype="int32").astype(float), awkward(dtype="int32"))


def positive(x):
    return x @ x.T + jnp.eye(len(x), dtype=x.dtype)


ALGEBRA = {
    "cholesky": lambda a, b: (jnp.linalg.cholesky(positive(a)), jnp.linalg.cholesky(-positive(a))),
    "solve": lambda a, b: (jnp.linalg.solve(positive(a)[::-1], b), jnp.linalg.inv(positive(a))),
    "lu": lambda a, b: (lax.linalg.lu(b), lax.linalg.lu(b.T), lax.linalg.lu(0 * a)),
    "determinant": lambda a, b: (jnp.linalg.det(a), jnp.linalg.slogdet(positive(a))),
    "qr": lambda a, b: (
        jnp.linalg.qr(b),
        jnp.linalg.qr(b.T),
        jnp.linalg.qr(b.at[:, 1].set(0), "complete"),
    ),
    "triangular": lambda a, b: [
        lax.linalg.triangular_solve(
            positive(a) + a / 4,
            b if left else b.T,
            left_side=left,
            lower=lower,
            transpose_a=flip,
            unit_diagonal=left and flip,
        )
        for left, lower, flip in itertools.product((False, True), repeat=3)
    ],
    "batch": lambda a, b: jax.vmap(
        lambda x: (linalg.solve(positive(x), b, assume_a="pos"), jnp.linalg.solve(positive(x), b))
    )(jnp.stack([a, a.T])),
}


@pytest.mark.parametrize("name", sampled(ALGEBRA, 3))
def test_linear_algebra(name):
    a, b = RANDOM.normal(size=(RUNS, 4, 4)), RANDOM.normal(size=(RUNS, 4, 3))
    assert_agrees(ALGEBRA[name], a, b, ulps=4096, floor=4096)


def from_seed(draw):
    return lambda seed: draw(jax.random.key(seed))


R = jax.random
DRAWS = {
    "keys": lambda k: (
        R.split(k, 3)[1:],
        R.fold_in(k, 7),
        R.key_data(R.clone(k)),
        R.split(k, (2, 2)).T,
    ),
    "bits": lambda k: [R.bits(k, (5,), x) for x in ("uint8", "uint16", "uint32", "uint64")],
    "whole numbers": lambda k: (R.randint(k, (7,), -3, 11), R.bernoulli(k, 0.3, (2, 9))),
    "choices": lambda k: (
        R.categorical(k, jnp.arange(5.0) / 3),
        R.choice(k, 5, (3,), p=jnp.arange(5) / 10),
        R.choice(k, 9, (3,), replace=False),
        R.permutation(k, 11),
    ),
    "continuous": lambda k: [
        draw(k, (9,), dtype)
        for draw in (R.uniform, R.normal, R.exponential, R.gumbel, R.laplace, R.cauchy)
        for dtype in FLOATS
    ],
    "truncated": lambda k: (R.truncated_normal(k, -1, 2, (4,)), R.rademacher(k, (4,))),
    "gamma": lambda k: (R.beta(k, jnp.array([0.5, 3]), 2), R.dirichlet(k, jnp.ones(3)), R.t(k, 3)),
    "counts": lambda k: (
        R.poisson(k, 2),
        R.poisson(k, 30),
        R.binomial(k, 20, 0.3),
        R.geometric(k, 0.2),
    ),
    "mapped": lambda k: jax.vmap(lambda x, n: R.uniform(R.fold_in(x, n)))(
        R.split(k, 3), jnp.arange(3)
    ),
    "quantiles": lambda k: (special.ndtr(R.normal(k, (4,))), special.ndtri(R.uniform(k, (4,)))),
}


@pytest.mark.parametrize("name", sampled(DRAWS, 4))
def test_a_seed_gives_the_same_draws(name):
    # XLA's own log1p errs by up to 121 eps in float64. test_maths.py holds ours to 2.
    assert_agrees(from_seed(DRAWS[name]), np.arange(RUNS, dtype=np.uint32), ulps=128, floor=8)


def test_the_older_stream_of_bits_is_followed_too():
    with jax.threefry_partitionable(False):
        assert_agrees(from_seed(DRAWS["bits"]), np.arange(RUNS, dtype=np.uint32))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: jnp.linalg.eigvalsh(jnp.outer(x, x)), "eigh"),
        (lambda x: x.astype(jnp.bfloat16).astype(x.dtype), "bfloat16"),
        (lambda x: jax.debug.print("{}", x) or x, "debug"),
        (lambda x: x.at[0].apply(jnp.sin), "applies a function"),
        (lambda x: R.uniform(R.key(0, impl="rbg")) + x, "rbg"),
    ],
)
def test_what_is_lacking_is_named(function, name):
    with pytest.raises(Unsupported, match=name):
        on_kernel(function, [awkward(3)], [LANES])


def test_a_parameter_that_a_rule_does_not_know_is_refused(monkeypatch):
    monkeypatch.setitem(elementwise.RULES, "round", lambda x: x)
    with pytest.raises(Unsupported, match="rounding_method"):
        on_kernel(lambda x: lax.round(x + 0.125), [awkward(3)], [LANES])
