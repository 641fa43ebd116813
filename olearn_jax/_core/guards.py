"""The checks around every learner's `init`, `predict` and `update`, so that rules need none."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import READERS, Context, as_arrays, require_vector
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import grids
from olearn_jax._core.ranges import is_concrete, require_count
from olearn_jax._core.tracing import jit_method


@jax.jit
def has_nan(tree: Any) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return functools.reduce(jnp.logical_or, [jnp.isnan(x).any() for x in floats], jnp.array(False))


def refuse_grids(*modules: Any) -> None:
    for path, _, _ in grids(modules):
        raise TypeError(f"{path[-1]} is an ol.grid, which is for ol.sweep; give it one value here")


def cause_of_nan(learner: Any, outcome: Any, context: Context) -> str:
    """Why a round left a NaN, as far as its data tells."""
    name = type(learner).__name__
    awake = np.asarray(1 if context.awake is None else context.awake)
    if not ((awake >= 0) & (awake <= 1)).all():
        return "an awake level is not in [0, 1]"
    data = {"loss" if learner.feedback == "losses" else learner.feedback: outcome}
    data |= {field: getattr(context, field) for field in context.given()}
    for field, values in data.items():
        bad = np.isnan(values) | np.isneginf(values)
        by_expert = field != "outcome" or context.advice is None
        if "awake" in learner.reads and by_expert and bad.ndim:
            asleep = np.isnan(values) if context.awake is None or field == "advice" else False
            bad &= ~(asleep | (awake == 0).reshape(awake.shape + (1,) * (bad.ndim - awake.ndim)))
        if bad.any():
            value = np.asarray(values)[bad].flat[0]
            where = f" at index {np.argwhere(bad)[0, 0]}" if bad.ndim else ""
            may_sleep = field in ("loss", "advice") and "awake" not in learner.reads
            fix = "; if that expert is asleep, use ol.Specialists" if may_sleep else ""
            return f"the {field}{where} is {'NaN' + fix if np.isnan(value) else '-inf'}"
    if learner.assumes_unit_losses:
        return (
            f"{name} reached NaN. Its rule needs losses in [0, 1]: "
            "wrap the expert learner in ol.Rescaled(learner, low, high)"
        )
    return f"{name} reached NaN: the data is outside its loss's domain, or a number overflowed"


def _checked_context(learner: Any, context: Context | None) -> Context:
    context = as_arrays(context)
    for name in context.given():
        if name not in learner.reads:
            raise ValueError(f"{type(learner).__name__} cannot use {name}; {READERS[name]}")
    return context


def _with_context(method: Callable, arguments: int) -> Callable:
    """Let a method leave out its last argument, the context."""
    if len(inspect.signature(method).parameters) > arguments:
        return method
    return lambda *given: method(*given[:-1])


def _guard_init(method: Callable) -> Callable:
    @functools.wraps(method)
    def init(self: Any, size: int, key: Array | None = None) -> Any:
        refuse_grids(self)
        return method(self, require_count("size", size), key)

    return init


def _guard_predict(method: Callable) -> Callable:
    compiled = jit_method(_with_context(method, 2))

    @functools.wraps(method)
    def predict(self: Any, state: Any, context: Context | None = None) -> Array:
        return compiled(self, state, _checked_context(self, context))

    return predict


def _guard_update(method: Callable) -> Callable:
    rule = _with_context(method, 3)

    @jit_method
    def compiled(self: Any, state: Any, outcome: Array, context: Context) -> Any:
        if self.feedback != "outcome":
            weights = jax.eval_shape(lambda: self.weights(state, context))
            if getattr(weights, "ndim", 0) != 1:
                raise TypeError(
                    f"{type(self).__name__}.predict must return a vector, not {weights}"
                )
            require_vector(f"the {self.feedback}", outcome, weights)
        if (after := rule(self, state, outcome, context)) is None and state is not None:
            raise TypeError(f"{type(self).__name__}.update must return the new state")
        return after

    @functools.wraps(method)
    def update(self: Any, state: Any, outcome: Any, /, context: Context | None = None) -> Any:
        outcome, context = as_float(outcome), _checked_context(self, context)
        state = compiled(self, state, outcome, context)
        if is_concrete(state) and has_nan(state):
            raise ValueError(cause_of_nan(self, outcome, context))
        return state

    return update


GUARDS = {"init": _guard_init, "predict": _guard_predict, "update": _guard_update}
