"""Any JAX function through the kernel, beside XLA."""

import jax
import numpy as np

from olearn_jax._kernel import cpu
from olearn_jax._kernel.lowering import from_memory, to_memory
from olearn_jax._kernel.memory import Lanes, Layout
from olearn_jax._kernel.program import Launch, Program

SHARED, LANES, APART = Layout


def on_kernel(function, arguments, layouts, fixed=False, vectors=1):
    """function(*arguments) for each run along the first axis. A shared argument is the first run's."""
    runs = len(arguments[0])
    width = cpu.host().lanes(np.dtype(np.float32))
    lanes, width = (vectors * width, width) if any(layouts) else (1, 1)
    groups = -(-runs // lanes)
    program = Program(cpu.host(), *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in arguments))
    program.results = program.add(
        "only",
        lambda once, _, row, turn: ((), function(*once, *row)),
        **{"fixed" if fixed else "rows": program.arguments},
    )
    index = np.minimum(np.arange(groups * lanes), runs - 1).reshape(groups, lanes)
    alive, given = [], []
    for slot, values, layout in zip(program.arguments, arguments, layouts, strict=True):
        values = np.ascontiguousarray(to_memory(values, slot.aval))
        alive.append(values)
        if layout == APART:
            values = values.ctypes.data + index * slot.bytes
        elif layout == LANES:
            values = np.ascontiguousarray(np.moveaxis(values[index], 1, -1))
        alive.append(values)
        steps = np.arange(groups) if layout or lanes == 1 else 0
        given.append(values.ctypes.data + steps * values[0].nbytes)
    plan = program.plan(layouts, Lanes(lanes, width))
    launch = Launch(
        plan, np.minimum(runs - index[:, 0], lanes), given, [1] * len(plan.results), groups
    )
    launch.play(plan.opening("only"))
    group, lane = np.divmod(np.arange(runs), lanes)
    found = [x[group, 0, ..., lane % x.shape[-1]] for x in launch.results()]
    found = [from_memory(x, slot.aval) for x, slot in zip(found, plan.results, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(program.results), found)


def assert_same(found, expected, tolerance=0.0, floor=0.0):
    """Whole numbers, NaN and infinities must be equal, and floats within a relative tolerance."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), path
        if jax.dtypes.issubdtype(ours.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, floor, err_msg=str(path))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(path))


def assert_agrees(function, *arguments, ulps=0, floor=0.0):
    """In every way of laying out the arguments: all shared, all varying, and each varying alone."""
    count = len(arguments)
    choices = [[SHARED] * count, [LANES] * count]
    choices += [[APART * (n == alone) for n in range(count)] for alone in range(count)]
    expected = jax.jit(lambda *given: jax.lax.map(lambda run: function(*run), given))
    for layouts in ([Layout(x) for x in choice] for choice in choices):
        same = [
            x if y or not any(layouts) else x[np.zeros(len(x), int)]
            for x, y in zip(arguments, layouts, strict=True)
        ]
        wanted = expected(*same)
        floats = [
            x.dtype for x in jax.tree.leaves(wanted) if jax.dtypes.issubdtype(x.dtype, np.floating)
        ]
        eps = max((np.finfo(x).eps for x in floats), default=0)
        found = on_kernel(
            function, arguments, layouts, fixed=layouts[0] == LANES, vectors=1 + all(layouts)
        )
        assert_same(found, wanted, ulps * eps, floor * eps)
