"""Random programs on the kernel and on XLA. For a long run: python -m tests.kernel.fuzz 0 5000

Their numbers stay small and whole, so both must give exactly the same results.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from olearn_jax._kernel.memory import Layout
from tests.kernel import harness

LENGTHS = 1, 2, 3, 4, 5, 7, 16, 19
TURNS, MOST_ELEMENTS = 3, 400


class Builder:
    """Adds random operations to a pool of arrays, while JAX traces it."""

    def __init__(self, seed, pool, depth=0):
        self.random, self.pool, self.depth = np.random.default_rng(seed), list(pool), depth

    def choice(self, options):
        return options[self.random.integers(len(options))]

    def any(self):
        """Often a recent one, so that chains grow."""
        return self.choice(self.pool[-3:] if self.random.random() < 0.5 else self.pool)

    def like(self, x):
        alike = [y for y in self.pool if y.shape == x.shape]
        y = self.choice(alike) if alike and self.random.random() < 0.8 else self.any()
        if y.shape != x.shape:
            y = jnp.resize(y, x.shape) if self.random.random() < 0.5 else self.scalar(y)
        return jnp.broadcast_to(y, x.shape).astype(x.dtype)

    def scalar(self, x=None):
        x = (self.any() if x is None else x).ravel()
        return x.max() if self.random.random() < 0.5 else x[self.random.integers(x.size)]

    def index(self, *shape):
        return jnp.nan_to_num(self.like(jnp.zeros(shape))).astype(np.int32)

    def grow(self, steps):
        for _ in range(steps):
            x = self.any()
            kinds = [self.arithmetic] * 3 + [self.moved, self.reduced, self.indexed] * (x.ndim > 0)
            kinds += [self.widened] + [self.nested] * (self.depth < 2)
            y = self.choice(kinds)(x)
            if 0 < y.size <= MOST_ELEMENTS and y.ndim <= 3:
                self.pool.append(y)
        return self

    def arithmetic(self, x):
        y, z = self.like(x), self.like(x)
        whole = [jnp.nan_to_num(each).astype(np.int32) for each in (x, y)]
        options = [
            lambda: jnp.clip(x * y + z, -9, 9),
            lambda: jnp.clip(x - y, -9, 9),
            lambda: jnp.where(x < y, z, -x),
            lambda: jnp.where(self.scalar() > 0, 0, x),
            lambda: jnp.where(x == 0, 0, x * jnp.sign(y)),
            lambda: jnp.minimum(jnp.maximum(x, y), z + 1),
            lambda: lax.div(*whole) + lax.rem(*whole) % 3,
            lambda: (whole[0] ^ (whole[1] << 1)) % 7,
            lambda: ((x > 0) | (y == z)).astype(np.float32),
            lambda: x.astype(np.float32),
        ]
        return self.choice(options)()

    def widened(self, x):
        size = self.choice(LENGTHS)
        options = [
            lambda: jnp.clip(x[..., None] + jnp.arange(size, dtype=x.dtype) % 4, -9, 9),
            lambda: jnp.broadcast_to(x, (size, *x.shape)),
            lambda: jnp.stack([x, self.like(x)], self.random.integers(x.ndim + 1)),
            lambda: self.random.integers(-4, 5, size).astype(np.float32) + self.scalar(x),
        ]
        return self.choice(options)()

    def moved(self, x):
        axis = int(self.random.integers(x.ndim))
        start = int(self.random.integers(x.shape[axis]))
        options = [
            lambda: x.T,
            lambda: x.ravel(),
            lambda: x.reshape(x.shape[::-1]),
            lambda: jnp.flip(x, axis),
            lambda: jnp.roll(x, start, axis),
            lambda: lax.slice_in_dim(x, start, None, self.choice([1, 2]), axis),
            lambda: jnp.concatenate([x, self.like(x)], axis),
            lambda: lax.pad(x, self.scalar(x), [(1, -1, self.choice([0, 1]))] * x.ndim),
            lambda: jnp.sort(x, axis),
        ]
        return self.choice(options)()

    def reduced(self, x):
        axis = self.choice([*range(x.ndim), None])
        options = [
            lambda: x.sum(axis, x.dtype),
            lambda: (x * self.like(x)).sum(axis, x.dtype),
            lambda: x - x.min(axis, keepdims=True),
            lambda: x.max(axis),
            lambda: x.argmin(axis).astype(np.int32),
            lambda: (x > 0).any(axis).astype(x.dtype),
            lambda: jnp.cumsum(x, axis, x.dtype),
            lambda: jnp.tensordot(x, self.like(x), (0, 0)),
        ]
        return jnp.clip(self.choice(options)(), -9, 9)

    def indexed(self, x):
        starts = [self.index() for _ in x.shape]
        sizes = [int(self.random.integers(1, size + 1)) for size in x.shape]
        rows = self.index(self.choice(LENGTHS[:4]))
        options = [
            lambda: x[starts[0]],
            lambda: x.at[rows].get(mode="fill", fill_value=3),
            lambda: x[..., rows],
            lambda: lax.dynamic_slice(x, starts, sizes),
            lambda: lax.dynamic_update_slice(x, self.like(jnp.zeros(sizes, x.dtype)), starts),
            lambda: x.at[starts[0]].set(self.like(x[0])),
            lambda: jnp.clip(x.at[rows].add(self.like(x[rows])), -9, 9),
            lambda: x.at[tuple(starts)].max(self.scalar().astype(x.dtype)),
        ]
        return self.choice(options)()

    def successors(self, carry):
        """Often a carried array is replaced by a part of itself, or by another carried one."""
        ways = [self.like] * 3 + [lambda x: x, lambda x: jnp.flip(self.like(x))]
        written = [lambda x: x.at[self.index()].set(self.like(x[0]))]
        return [self.choice(ways + written * (x.ndim > 0))(x) for x in carry]

    def nested(self, x):
        seeds, carry = self.random.integers(2**31, size=2), [x, self.any(), self.like(x)]

        def body(carry, *more, seed=seeds[0]):
            return (
                Builder(seed, [*self.pool, *more, *carry], self.depth + 1).grow(4).successors(carry)
            )

        def otherwise(carry):
            return body(carry, seed=seeds[1]) if seeds[1] % 3 else carry

        def scan_step(carry, row):
            carry = body(carry, row)
            return carry, carry[0]

        def scanned():
            rows, reverse = jnp.atleast_1d(self.any())[:3], bool(seeds[1] % 2)
            last, stacked = lax.scan(scan_step, carry, rows, reverse=reverse)
            return [*last, stacked]

        zeros = [jnp.zeros_like(each) for each in carry]
        options = [
            lambda: lax.fori_loop(0, 2, lambda i, now: body(now, jnp.int32(i)), carry),
            lambda: lax.fori_loop(
                0, self.index() % 4, lambda i, now: body(now, jnp.int32(i)), carry
            ),
            lambda: lax.cond(self.scalar() > 0, body, otherwise, carry),
            lambda: lax.cond(self.scalar() > 0, body, lambda _: zeros, carry),
            scanned,
        ]
        *rest, last = self.choice(options)()
        self.pool += rest
        return last


def check(seed):
    """One random loop, with two fixed arrays and three carried ones, in random layouts."""
    random = np.random.default_rng(seed)
    runs, shapes = 41, [tuple(random.choice(LENGTHS, random.integers(3))) for _ in range(3)]
    arguments = [
        random.integers(-4, 5, (runs, *shapes[n])).astype(random.choice(["float32", "int32"]))
        for n in (0, 1, 0, 0, 2)
    ]
    if seed % 4 == 0 and arguments[0].dtype.kind == "f":
        arguments[0][random.random(arguments[0].shape) < 0.02] = np.nan

    def turn(fixed, carry, _, t):
        builder = Builder(seed, [t, *fixed, *carry]).grow(14)
        after = builder.successors(carry)
        # Reading the new arrays, and not the old ones, lets the kernel write those in place.
        seen = carry if seed % 3 else [jnp.flip(x) for x in after]
        return after, [*seen, *builder.pool[-3:]]

    def whole(*given):
        steps = jnp.arange(TURNS, dtype=np.int32)
        return lax.scan(lambda now, t: turn(given[:2], now, (), t), list(given[2:]), steps)[1]

    def calls(plan):
        first, rest = plan.calls("play", 0, 1), plan.calls("play", 1, TURNS - 1, write=1)
        return np.concatenate([plan.opening("start"), first, rest])

    program, reference = harness.program_for(arguments), harness.on_xla(whole)
    carry = program.add("start", lambda _, __, x, t: ((), list(x)), rows=program.arguments[2:])
    program.results = program.add("play", turn, program.arguments[:2], carry, is_hot=True)
    for choices, width in (([0], 1), ([0, 0, 1, 2], (1, None)[seed % 2]), ([0, 1, 1, 2], None)):
        layouts, vectors = (
            [Layout(x) for x in random.choice(choices, 5)],
            int(random.integers(1, 3)) + (width == 1),
        )
        work = 2**30 * (seed % 5 == 0)
        found = harness.launched(program, arguments, layouts, calls, TURNS, vectors, width, work)
        given = harness.as_laid_out(arguments, layouts)
        try:
            harness.assert_same(found, reference(*given))
        except AssertionError:
            # Compiled as a whole, XLA is wrong on a few seeds. JAX's operations then decide.
            with jax.disable_jit():
                harness.assert_same(found, jax.vmap(whole)(*given))


def check_backlogs(seed):
    """Large matrices that take outer products, and that only branches read, if anything does."""
    random = np.random.default_rng(seed)
    runs, turns, (rows, columns) = 5, 45, random.choice([33, 40, 48, 70], 2)
    shapes = (turns, rows), (turns, columns), *[(*[2] * (seed % 5 == 0), rows, columns)] * 3
    dtype = ("float32", "float32", "int32")[seed % 3]
    arguments = [random.integers(-2, 3, (runs, *shape)).astype(dtype) for shape in shapes]

    def turn(fixed, carry, _, t):
        (high, low, still), (a, b) = carry, (x[t] for x in fixed)
        builder = Builder(seed, [t % 5, a, b]).grow(5)
        choice, is_rare = builder.choice, (a[0] + b[1] > builder.random.integers(-3, 4))
        defaults = jnp.zeros(rows, bool), builder.like(b)
        mask, b = lax.cond(a[1] > 0, lambda: (a > b[0], -b), lambda: defaults)
        if seed % 4 == 1:  # This branch is the same in every turn.
            mask = lax.cond(fixed[0][0, 0] > 0, lambda: fixed[0][1] > 0, lambda: defaults[0])
        term = jnp.outer(choice([a, builder.like(a)]), b) - choice([0, still, builder.scalar()])
        term = jnp.where(mask[:, None] | choice([False, b > 1]), choice([0, low]), term)
        high_after = choice([high + term + low, jnp.maximum(high, term), high.mT.mT - term])
        low_after = choice([low, (low + term) % 7, high_after % 3, low + jnp.outer(a, b)])
        after = [x.astype(dtype) for x in (high_after % 64, low_after, still)]
        read = [choice([*carry, *after, a]) for _ in range(choice([0, 1, 2]))]
        seen = [lax.cond(is_rare, lambda x=x: x.sum(-1), lambda x=x: 0 * x[..., 0]) for x in read]
        rarely_seen = [
            lax.cond(is_rare, lambda x=x: x.max(), lambda: jnp.zeros((), dtype)) for x in read
        ]
        return after, [t, *(rarely_seen if seed % 7 else seen)]

    def whole(*given):
        steps = jnp.arange(turns, dtype=np.int32)
        last, seen = lax.scan(lambda now, t: turn(given[:2], now, (), t), list(given[2:]), steps)
        return seen, [x[None] for x in last]

    def calls(plan):
        first, rest = plan.calls("play", 0, 21), plan.calls("play", 21, turns - 21, write=21)
        return np.concatenate([plan.opening("start"), first, rest, plan.calls("end")])

    def copy(_, __, arrays, t):
        return (), list(arrays)

    program = harness.program_for(arguments)
    carry = program.add("start", copy, rows=program.arguments[2:])
    seen = program.add("play", turn, program.arguments[:2], carry, is_hot=True)
    program.results = seen, program.add("end", copy, rows=carry)
    for choices, width in ([0], 1), ([0, 0, 2], 1), ([0, 1], None):
        layouts = [Layout(x) for x in random.choice(choices, 5)]
        seen, last = harness.launched(program, arguments, layouts, calls, turns, 2, width, 2**30)
        expected = harness.on_xla(whole)(*harness.as_laid_out(arguments, layouts))
        harness.assert_same((seen, [x[:, :1] for x in last]), expected)


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end="\r", flush=True)
        try:
            check(seed)
            check_backlogs(seed)
        except Exception as error:
            print(f"seed {seed} fails: {type(error).__name__}: {error}"[:400])
        if seed % 100 == 0:
            jax.clear_caches()
