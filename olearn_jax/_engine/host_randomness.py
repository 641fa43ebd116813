"""Finding a user's code that draws from NumPy's or Python's generator, and not from its key.

Such a draw happens once, while the code is traced, and is then a constant of the program.
"""

import itertools
import pickle
import random
import sys
import time
from collections.abc import Callable, Hashable

import jax
import numpy as np

from olearn_jax._core.module import Module, PyTree
from olearn_jax._core.tracing import Cache, Trace, holds_users_code, one_call
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import GENERATORS

# A coin from a generator that is made on the spot shows only in the traces, and may repeat itself.
_TRACES = 16
_SECONDS_FOR_OTHER_THREADS = 0.05
_steady: Cache[bool] = Cache(1024)


def steady_shapes(
    function: Callable, owner: Module, *arguments: PyTree, traces: int = _TRACES, **static: object
) -> PyTree:
    """Those of function(owner, *arguments), or None if it varies or advances a generator.

    `traces` must agree, or more if a generator has moved.
    """

    def text_of(trace: Trace) -> Hashable:
        # Without a text, the code reads a tracer of the caller's.
        return trace.key[0] if isinstance(trace.key, tuple) else None

    def is_steady(count: int) -> bool:
        states = [after]
        for _ in range(count - 1):
            with one_call(afresh=True):
                if text_of(Trace(owner, *arguments, function=function, **static)) != text:
                    return False
            states.append(_states_near(owner))
        if any(x == y for x, y in itertools.pairwise(states)):
            return True
        time.sleep(_SECONDS_FOR_OTHER_THREADS)  # One of them may be what advances the generator.
        return _states_near(owner) != states[-1]

    before = _states_near(owner)
    first = Trace(owner, *arguments, function=function, **static)
    text, after = text_of(first), _states_near(owner)
    if after != before:
        is_keyed = is_steady(_TRACES)
    else:
        is_keyed = _steady.get(text, lambda: is_steady(traces)) if text else is_steady(traces)
    return first.shapes if is_keyed else None


def keyed_shapes(function: Callable, learner: Learner, *arguments: PyTree) -> PyTree:
    """`jax.eval_shape` of function(learner, *arguments), which must use no generator."""
    if not holds_users_code(learner):
        return jax.eval_shape(function, learner, *arguments)
    # A round takes long to trace.
    if (shapes := steady_shapes(function, learner, *arguments, traces=2)) is None:
        raise TypeError(
            f"{type(learner).__name__} draws from NumPy's or Python's generator. Its methods are "
            "traced and not called in each round, so every round and seed would get the same "
            "numbers. Keep the key of init in the state, and split it in each update"
        )
    return shapes


def _states_near(owner: Module) -> bytes:
    """Those of the global generators, and of any in the owner, its classes or their modules."""
    parts = [owner, *(x for x in vars(owner).values() if isinstance(x, Module))]
    classes = [x for part in parts for x in type(part).__mro__]
    homes = [*parts, *classes, *filter(None, {sys.modules.get(x.__module__) for x in classes})]
    generators = [x for home in homes for x in [*vars(home).values()] if type(x) in GENERATORS]
    return pickle.dumps([np.random.get_state(legacy=False), random.getstate(), generators])
