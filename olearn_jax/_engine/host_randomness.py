"""Finding a user's code that draws from NumPy's or Python's generator, and not from its key.

Such a draw happens once, while the code is traced, and is then a constant of the program.
"""

import itertools
import pickle
import random
import sys
import time
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from olearn_jax._core.module import Module
from olearn_jax._core.tracing import Cache, Trace, holds_users_code
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries._base import GENERATORS

# A coin from a generator that is made on the spot shows only in the traces, and may repeat itself.
_TRACES = 16
_SECONDS_FOR_OTHER_THREADS = 0.05
_steady: Cache[bool] = Cache(1024)


def draws_on_host(function: Callable, owner: Module, *arguments: Any, **static: Any) -> bool:
    """Whether function(owner, *arguments) changes from trace to trace, or advances a generator."""

    def traced() -> tuple[Hashable, bytes]:
        key = Trace(owner, *arguments, function=function, **static).key
        # Without a text, the code reads a tracer of the caller's.
        return key[0] if isinstance(key, tuple) else None, _states_near(owner)

    def is_steady() -> bool:
        texts, states = zip(first, *(traced() for _ in range(_TRACES - 1)), strict=True)
        if len(set(texts)) > 1:
            return False
        if any(x == y for x, y in itertools.pairwise(states)):
            return True
        time.sleep(_SECONDS_FOR_OTHER_THREADS)  # One of them may be what advances the generator.
        return _states_near(owner) != states[-1]

    before = _states_near(owner)
    first = traced()
    if first[0] is None or first[1] != before:
        return not is_steady()
    return not _steady.get(first[0], is_steady)


def keyed_shapes(function: Callable, learner: Learner, *arguments: Any) -> Any:
    """`jax.eval_shape` of function(learner, *arguments), which must use no generator.

    A round takes long to trace, so it is traced again only if a generator has moved.
    """
    if not holds_users_code(learner):
        return jax.eval_shape(function, learner, *arguments)
    before = _states_near(learner)
    shapes = jax.eval_shape(function, learner, *arguments)
    if _states_near(learner) != before and draws_on_host(function, learner, *arguments):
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
