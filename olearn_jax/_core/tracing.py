"""Tracing that is never stale, and compiled programs that are found by what they compute.

`jax.jit` knows a function by its identity. So it misses an edit to a global that a user's code
reads, compiles again for an equal lambda, and keeps every program. Here a user's code is traced on
every call, the trace is the key of its compiled program, and only the recent programs are kept.

This reads parts of JAX that any release may rename. Each such use is then left out, at a cost in
speed alone.
"""

import contextlib
import contextvars
import functools
import gc
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import jax
import jax.extend
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from olearn_jax._core.digest import PLAIN, Digest, is_users
from olearn_jax._core.lapack import without_deadlock
from olearn_jax._core.module import Module, PyTree
from olearn_jax._core.ranges import is_concrete

Value = TypeVar("Value")
_ARRAYS = np.ndarray, np.generic, jax.Array, jax.ShapeDtypeStruct
_CHANGED_IN_JAX = AttributeError, KeyError, TypeError
_OF_A_THREAD = (
    *("enable_x64", "default_matmul_precision", "disable_jit", "debug_nans", "debug_infs"),
    *("threefry_partitionable", "default_prng_impl"),
)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes so many objects that Python would soon walk its whole heap."""
    if was_enabled := gc.isenabled():  # Otherwise it may be another thread's to turn on again.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Cache(Generic[Value]):
    """Keeps the values that were used last."""

    def __init__(self, size: int) -> None:
        self.token = object()  # It names the cache without keeping its values alive.
        self._box_for: Callable[..., list[Value]] = functools.lru_cache(size)(lambda key: [])

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if not (box := self._box_for(key)):
            with collector_paused():
                box.append(make())
        return box[0]


_of_library: Cache = Cache(1024)
_of_this_call: contextvars.ContextVar[Cache | None] = contextvars.ContextVar("call", default=None)
# Under a new value of this, none of JAX's caches of traces is met.
_epoch: Any = jax.make_user_context() if hasattr(jax, "make_user_context") else None
# Each holds tens or hundreds of memory mappings, of which Linux allows a process 65,530.
_programs: Cache[Callable] = Cache(128)


def option(name: str) -> Any:
    return getattr(jax.config, f"jax_{name}", None)


def settings() -> tuple:
    """JAX's settings that change what a function computes."""
    return option("enable_x64"), option("default_matmul_precision"), *random_settings().values()


def random_settings() -> dict[str, Hashable]:
    """JAX's settings that change what a seed draws."""
    names = "threefry_partitionable", "default_prng_impl", "random_seed_offset"
    return {name: option(name) for name in names}


def with_these_settings(function: Callable[..., Value]) -> Callable[..., Value]:
    """The function for another thread, since JAX's settings are local to a thread."""
    values = {name: option(name) for name in _OF_A_THREAD}

    def call(*arguments: object) -> Value:
        with contextlib.ExitStack() as stack:
            for name, value in values.items():
                stack.enter_context(getattr(jax, name)(value))
            return function(*arguments)

    return call


def is_tracing() -> bool:
    """Whether the caller may be under `jit`, `vmap`, `grad` or the like."""
    try:
        current = jax.extend.core.find_top_trace(())
        with jax.core.eval_context():
            return current is not jax.extend.core.find_top_trace(())
    except _CHANGED_IN_JAX:
        return True


def _foreign_code(tree: object) -> Iterator[object]:
    if isinstance(tree, Module):
        if is_users(type(tree)):
            yield type(tree)
        tree = vars(tree)
    if isinstance(tree, tuple | list | dict):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _foreign_code(part)
    elif not isinstance(tree, PLAIN + _ARRAYS):
        yield tree


def holds_users_code(tree: object) -> bool:
    """Whether there is a class or a function in it that is not this library's."""
    return any(True for _ in _foreign_code(tree))


def may_change(tree: object) -> bool:
    """Whether its code may do something else in a later call. Optax's own functions will not."""
    return not all(
        inspect.isfunction(x) and str(x.__module__).startswith("optax.") and not x.__closure__
        for x in _foreign_code(tree)
    )


@contextlib.contextmanager
def one_call(afresh: bool = False) -> Iterator[None]:
    """Within this, a user's code cannot have changed, so its traces are used again."""
    token = _of_this_call.set((None if afresh else _of_this_call.get()) or Cache(1024))
    try:
        yield
    finally:
        _of_this_call.reset(token)


def remembered(make: Callable[..., Value], *arguments: PyTree, **static: object) -> Value:
    """make(*arguments, **static), for a function that reads only its arguments' shapes."""
    leaves, structure = jax.tree.flatten(arguments)
    key = make, structure, *map(_type_of, leaves), *static.items(), settings()
    with one_call():
        cache = (may_change(arguments) and _of_this_call.get()) or _of_library
        return cache.get(key, lambda: make(*arguments, **static))


def _type_of(leaf: ArrayLike | jax.ShapeDtypeStruct) -> tuple:
    aval = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
    return aval.shape, aval.dtype, aval.weak_type


def quick_jit(function: Callable) -> jax.stages.Wrapped:
    """For little work, outside any trace: it compiles in half the time, to slower code."""
    options: dict[str, int] = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):  # Its older emitters halve the time again.
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options)


_jitted = functools.cache(jax.jit)


def call_method(method: Callable, module: Module, *arguments: PyTree) -> PyTree:
    """method(module, *arguments), compiled unless the module's class is a user's.

    It never meets an earlier call's trace of a user's code, such as a loss that the module holds.
    """
    if not holds_users_code(module):
        return _jitted(method)(module, *arguments)
    if is_users(type(module)):
        given = jax.tree.map(jnp.asarray, (module, *arguments))
        return jax.tree.map(jnp.asarray, method(*given))
    return (method if is_tracing() else compiled(method))(module, *arguments)


class Trace:
    """A function's jaxpr, the shapes of its results, and a key that equal jaxprs share.

    Attributes:
        text: For a user's code with no callback, a hash that is the same in every process.
    """

    text: str | None = None

    def __init__(self, *arguments: PyTree, function: Callable, **static: object) -> None:
        function, given = functools.partial(function, **static), jax.tree.structure(arguments)
        traced = functools.partial(jax.make_jaxpr(function, return_shape=True), *arguments)
        self.jaxpr, self.shapes = traced()
        self.structure = jax.tree.structure(self.shapes)
        # The library's own code is traced once, so any object serves as its key.
        self.key: Hashable = object()
        self._digest = Digest()
        try:
            self._is_closed = is_concrete(self.jaxpr.consts)
            if holds_users_code(arguments) and self._is_closed:
                self._take_digest(traced)
            as_function, closed = jax.extend.core.jaxpr_as_fun, self.jaxpr
            self._flat = lambda *leaves: as_function(without_deadlock(closed))(*leaves)
        except _CHANGED_IN_JAX:
            if holds_users_code(arguments):
                jax.clear_caches()
                self.jaxpr = traced()[0]
            self.key, self._is_closed = object(), not is_tracing()
            self._flat = lambda *leaves: jax.tree.leaves(
                function(*jax.tree.unflatten(given, leaves))
            )

    def _take_digest(self, traced: Callable) -> None:
        text = self._digest.of(self.jaxpr)
        if self._digest.has_users_body:
            # `cond`, `scan` and `jit` keep their own traces of a function that they have met.
            with _epoch(getattr(_of_this_call.get(), "token", None)):
                self.jaxpr, self._digest = traced()[0], Digest()
            text = self._digest.of(self.jaxpr)
        self.key = text, *self._digest.objects, settings()
        self.text = None if self._digest.has_callback else text

    def compiled(self, jit: Callable = jax.jit) -> Callable:
        """The function on XLA. It takes arguments like those that were traced."""
        # JAX keeps a program while its function lives, and this one must die with its cache entry.
        program = _programs.get((self.key, jit), lambda: jit(functools.partial(self._flat)))
        return functools.partial(self._through, program)

    def _through(self, program: Callable, *arguments: PyTree) -> PyTree:
        return jax.tree.unflatten(self.structure, program(*jax.tree.leaves(arguments)))

    def __call__(self, *arguments: PyTree) -> PyTree:
        # The key leaves out custom derivatives, so a user's must not come from an earlier call.
        if self._is_closed and (not self._digest.has_users_derivative or is_concrete(arguments)):
            return self.compiled()(*arguments)
        return self._through(self._flat, *arguments)


def trace(function: Callable, *arguments: PyTree, **static: object) -> Trace:
    return remembered(Trace, *arguments, function=function, **static)


def compiled(function: Callable[..., Value]) -> Callable[..., Value]:
    """As `jax.jit`, with the cache described above. Arguments that are given by name are static."""

    @functools.wraps(function)
    def call(*arguments: PyTree, **static: object) -> Value:
        if option("disable_jit"):
            return function(*arguments, **static)
        return trace(function, *arguments, **static)(*arguments)

    return call
