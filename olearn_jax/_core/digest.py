"""What a jaxpr computes, as a hash, and whether JAX may have kept a user's part of it."""

import enum
import hashlib
import importlib.util
import inspect
import itertools
import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.extend.core
import numpy as np

PLAIN = int, float, str, type(None), np.dtype, enum.Enum
_DERIVATIVES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for spec in map(importlib.util.find_spec, ("jax", "optax", "olearn_jax"))
    for folder in (spec and spec.submodule_search_locations) or ()
)
_JAX = _LIBRARIES[0]


def is_users(written: Callable) -> bool:
    """Whether a class or a function was written outside this library."""
    return not (getattr(written, "__module__", None) or "").startswith("olearn_jax.")


class Digest:
    """Hashes jaxprs with their constants. What has no text of its own is kept in `objects`."""

    def __init__(self) -> None:
        self.objects: list[Hashable] = []
        self.has_users_derivative = self.has_users_body = self.has_callback = False
        self._done: dict[int, str] = {}

    def of(self, closed: Any) -> str:
        if id(closed) not in self._done:
            jaxpr = getattr(closed, "jaxpr", closed)
            given = [*jaxpr.constvars, *jaxpr.invars]
            names: dict = {var: n for n, var in enumerate(given)}
            text: list = [[(x.aval.shape, str(x.aval.dtype)) for x in names]]
            text.append(self._text(tuple(getattr(closed, "consts", ()))))

            def named(atoms: list) -> list:
                return [
                    (self._text(x.val), str(x.aval)) if hasattr(x, "val") else names[x]
                    for x in atoms
                ]

            for equation in jaxpr.eqns:
                inputs = named(equation.invars)
                text.append([equation.primitive.name, inputs, self._params(equation)])
                names |= {var: (len(text), n) for n, var in enumerate(equation.outvars)}
            text.append(named(jaxpr.outvars))
            self._done[id(closed)] = hashlib.sha256(repr(text).encode()).hexdigest()
        return self._done[id(closed)]

    def _params(self, equation: jax.extend.core.JaxprEqn) -> list:
        params = equation.params
        self.has_callback |= equation.primitive.name in ("pure_callback", "io_callback")
        self.has_users_body |= equation.primitive.name == "select_n" and _was_users_cond(equation)
        if not _DERIVATIVES.isdisjoint(params):
            self.has_users_derivative |= _is_users(params["call_jaxpr"])
        if equation.primitive.name == "custom_vmap_call" and not is_users(params["rule"]):
            params = {"call": params["call"]}  # JAX wraps the rule anew in every trace.
        return [(name, self._text(x)) for name, x in params.items() if name not in _DERIVATIVES]

    def _text(self, value: Any) -> object:
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, tuple):
            return [self._text(item) for item in value]
        if hasattr(value, "eqns"):
            self.has_users_body |= _is_users(value)
            return self.of(value)
        if hasattr(value, "__array__") and not isinstance(value, type):
            _forget_conversion(value)
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if is_key else value, order="C")
            return array.shape, str(value.dtype), hashlib.sha256(array.tobytes()).hexdigest()
        self.objects.append(value if isinstance(value, Hashable) else object())
        return None


def _is_users(closed: Any) -> bool:
    """Whether a user wrote a function, or one that JAX's calls, as in `jnp.piecewise`."""
    jaxpr = getattr(closed, "jaxpr", closed)
    files = [jaxpr.debug_info.func_filename or _JAX]
    if files[0].startswith(_JAX):
        files = [file for equation in jaxpr.eqns for file in _callers(equation)]
    return not all(file.startswith(_LIBRARIES) for file in files)


def _was_users_cond(selection: jax.extend.core.JaxprEqn) -> bool:
    """`vmap` turns a `cond` into its branches and a selection, of which only the origin tells."""
    files = _callers(selection)
    in_jax = list(itertools.takewhile(lambda file: file.startswith(_JAX), files))
    caller = [*files, ""][len(in_jax)]
    return inspect.getfile(inspect.unwrap(jax.lax.cond)) in in_jax and not caller.startswith(
        _LIBRARIES
    )


def _callers(equation: Any) -> list[str]:
    """The files of the calls that led to it within its own trace, the innermost first."""
    calls = equation.source_info.traceback
    return [code.co_filename for code in calls.raw_frames()[0]] if calls else []


def _forget_conversion(constant: object) -> None:
    """Make JAX read a NumPy array afresh in the next trace.

    JAX converts such an array once, and uses that copy for as long as any trace holds it, though
    the array is edited or the precision changes. Only the copy's death clears its weak cache, so
    this tells the cache that it has died.
    """
    for reference in weakref.getweakrefs(constant) if isinstance(constant, np.ndarray) else ():
        if type(evict := reference.__callback__).__module__ == "nanobind":
            evict(reference)
