"""Any JAX function through the kernel, beside XLA."""

import jax
import numpy as np

from olearn_jax._kernel import cpu
from olearn_jax._kernel.lowering import from_memory, to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Program

SHARED, LANES, APART = Layout


def program_for(arguments):
    """The arguments have the runs along their first axis."""
    return Program(cpu.host(), *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in arguments))


def launched(program, arguments, layouts, calls, rows=1, vectors=1, width=None, turns=0):
    """The results of calls(plan), with the axes (runs, rows, ...).

    If any argument varies, a shared one is the first run's. At a `width` of 1, runs take turns.
    """
    runs, width = len(arguments[0]), width or cpu.host().lanes(np.dtype(np.float32))
    layouts = [APART if x and width == 1 else x for x in layouts]
    lanes = Lanes(vectors * width, width) if any(layouts) else Lanes(1, 1)
    groups = -(-runs // lanes.total)
    index = np.minimum(np.arange(groups * lanes.total), runs - 1).reshape(groups, -1)
    alive, given = [], []
    for slot, values, layout in zip(program.arguments, arguments, layouts, strict=True):
        alive.append(values := to_memory(values, slot.aval))
        if layout == APART:
            alive.append(values := values.ctypes.data + index * slot.bytes)
        elif layout == LANES:
            alive.append(values := np.ascontiguousarray(np.moveaxis(values[index], 1, -1)))
        steps = np.arange(groups) if layout or not any(layouts) else 0
        given.append(values.ctypes.data + steps * values[0].nbytes)
    plan, used = (
        program.plan(layouts, lanes, play=turns),
        np.minimum(runs - index[:, 0], lanes.total),
    )
    launch = Launch(plan, used, given, [rows] * len(plan.results), groups)
    launch.play(calls(plan))
    group, lane = np.divmod(np.arange(runs), lanes.total)
    found = [
        from_memory(values[group, ..., lane % values.shape[-1]], slot.aval)
        for values, slot in zip(launch.results(), plan.results, strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(program.results), found)


def on_kernel(function, arguments, layouts, role="rows", vectors=1, width=None, is_hot=True):
    program = program_for(arguments)
    program.results = program.add(
        "only",
        lambda fixed, _, row, turn: ((), function(*fixed, *row)),
        **{role: program.arguments},
        is_hot=is_hot,
    )
    found = launched(program, arguments, layouts, lambda x: x.opening("only"), 1, vectors, width)
    return jax.tree.map(lambda x: x[:, 0], found)


def as_laid_out(arguments, layouts):
    pairs = zip(arguments, layouts, strict=True)
    return [x if layout or not any(layouts) else x[np.zeros(len(x), int)] for x, layout in pairs]


def on_xla(function):
    return jax.jit(lambda *given: jax.lax.map(lambda run: function(*run), given))


def assert_same(found, expected, ulps=0, floor=0.0):
    """Whole numbers, NaN and infinities are equal. Floats may differ by eps (ulps |x| + floor)."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), path
        if jax.dtypes.issubdtype(ours.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if ours.dtype.kind == "f":
            eps = float(np.finfo(ours.dtype).eps)
            np.testing.assert_allclose(ours, theirs, ulps * eps, floor * eps, err_msg=str(path))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(path))


def assert_agrees(function, *arguments, ulps=0, floor=0.0):
    """With all arguments shared, all varying in the set-up, and each varying alone."""
    places, reference = range(len(arguments)), on_xla(function)
    choices = [([SHARED for _ in places], "rows", 1), ([LANES for _ in places], "fixed", 2)]
    choices += [([APART if n == one else SHARED for n in places], "rows", 1) for one in places]
    for layouts, role, vectors in choices:
        found = on_kernel(function, arguments, layouts, role, vectors)
        assert_same(found, reference(*as_laid_out(arguments, layouts)), ulps, floor)
