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
_JAX, _OF_COND = _LIBRARIES[0], inspect.getfile(inspect.unwrap(jax.lax.cond))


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
        self.has_users_body |= _is_of_users_body(equation)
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
    file = getattr(closed, "jaxpr", closed).debug_info.func_filename
    return file is not None and not file.startswith(_LIBRARIES)


def _is_of_users_body(equation: Any) -> bool:
    """Whether it is from a user's function that JAX traced apart, and may have inlined since.

    Its calls then begin in that function. `vmap` also leaves a selection where a `cond` was.
    """
    calls = equation.source_info.traceback
    files = [code.co_filename for code in calls.raw_frames()[0]] if calls else []
    others = [file for file in files if not file.startswith(_JAX)]
    if others and not others[-1].startswith(_LIBRARIES):
        return True
    in_jax = itertools.takewhile(lambda file: file.startswith(_JAX), files)
    was_cond = equation.primitive.name == "select_n" and _OF_COND in in_jax
    return was_cond and not (others and others[0].startswith(_LIBRARIES))


def _forget_conversion(constant: object) -> None:
    """Make JAX read a NumPy array afresh in the next trace.

    JAX converts such an array once, and uses that copy for as long as any trace holds it, though
    the array is edited or the precision changes. Only the copy's death clears its weak cache, so
    this tells the cache that it has died.
    """
    for reference in weakref.getweakrefs(constant) if isinstance(constant, np.ndarray) else ():
        if type(evict := reference.__callback__).__module__ == "nanobind":
            evict(reference)
