"""The checks around a learner's public methods, so that rules need none."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.context import READERS, Context, as_arrays, require_vector
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import grids
from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import (
    call_method,
    holds_users_code,
    is_tracing,
    is_users,
    leaves_read,
)
from olearn_jax._core.truth import Truth
from olearn_jax._protocol.games import Move

Method = TypeVar("Method", bound=Callable)
_WEIGHTS_ROUNDING = 1e-4  # A rule may work in float32 within a float64 game.


@jax.jit
def has_nan(tree: Any) -> Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return functools.reduce(jnp.logical_or, [jnp.isnan(x).any() for x in floats], jnp.array(False))


def refuse_grids(*modules: Any) -> None:
    for path, _, _ in grids(modules):
        raise TypeError(f"{path[-1]} is an ol.grid, which is for ol.sweep; give it one value here")


def refuse_bandit(learner: Any, user: str, instead: str) -> None:
    if learner.game._is_partial:
        raise TypeError(
            f"{user} needs a learner that sees all the losses, and {type(learner).__name__} is a "
            f"bandit learner; {instead}"
        )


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
    if not learner.game._assumes(outcome, context, Truth()).get(Assumption.BANDIT_RANGE, True):
        low, high = np.min(outcome), np.max(outcome)
        given = f"a loss of {low:g}" if low == high else f"losses from {low:g} to {high:g}"
        return (
            f"{name} cannot take {given}. A bandit's losses must be in [0, 1], or in the range of "
            "ol.Rescaled(learner, low, high)"
        )
    cause = f"{name} reached NaN: the data is outside its loss's domain, or a number overflowed"
    if "advice" in learner.reads and holds_users_code(learner.game.loss):
        cause += ", or a probability underflowed, which ol.losses.Log allows for"
    if learner.assumes_unit_losses and not learner.game._is_partial:
        cause = (
            f"{name} reached NaN. Its rule needs losses in [0, 1]: "
            "wrap the expert learner in ol.Rescaled(learner, low, high)"
        )
    if suspect := users_weigher(learner):
        return (
            f"{suspect} played weights that are negative or do not sum to 1, which only an "
            f"ol.PointLearner may; or else {cause}"
        )
    return cause


def users_weigher(part: Any) -> str | None:
    """The name of a user's class, in or under a learner, whose weights are checked."""
    if isinstance(part, tuple):
        return next(filter(None, map(users_weigher, part)), None)
    if not hasattr(type(part), "game"):
        return None
    if is_users(type(part)) and part.game.outcomes == "losses":
        return type(part).__name__
    return users_weigher(tuple(vars(part).values()))


def nan_unless_distribution(move: Move) -> Move:
    """The move or, if it plays no distribution, NaN for the engine to report."""
    if getattr(move.weights, "ndim", 0) != 1:
        return move  # `require_fit` refuses it.
    is_idle = False if move.context.awake is None else ~move.context.awake.any()

    def is_distribution(weights: Array) -> Array:
        slack = _WEIGHTS_ROUNDING + weights.size * jnp.finfo(jnp.float32).eps
        return (abs(weights.sum() - 1) <= slack) & (weights.min() >= -_WEIGHTS_ROUNDING)

    fits = is_idle | (is_distribution(move.weights) & is_distribution(move.action))
    played = move.weights, move.action, move._log_weights
    weights, action, logs = jax.tree.map(lambda x: jnp.where(fits, x, jnp.nan), played)
    return move._with_weights(weights, logs).replace(action=action)


_FOR_BANDITS = {
    "advice": "use ol.bandits.Exp4",
    "awake": "no bandit learner lets arms sleep",
    "hint": "no bandit learner takes one",
    "features": "use ol.bandits.LinUCB",
}


def require_read(learner: Any, context: Context) -> None:
    for name in context.given():
        if name not in learner.reads:
            remedy = _FOR_BANDITS[name] if learner.game._is_partial else READERS[name]
            raise ValueError(f"{type(learner).__name__} cannot use {name}; {remedy}")


def require_fit(learner: Any, weights: Any, outcome: Array) -> None:
    """Losses and gradients have an entry for each weight."""
    if (kind := learner.feedback) != "outcome":
        if getattr(weights, "ndim", 0) != 1:
            shape = jax.tree.map(jnp.shape, weights)
            raise TypeError(f"{type(learner).__name__}.predict must return a vector, not {shape}")
        require_vector(f"the {kind}", outcome, weights)


def unchecked(learner: Any, name: str) -> Callable:
    """The rule inside a guard, for a caller that has checked the arguments."""
    method = getattr(type(learner), name)
    guard: Any = method if hasattr(method, "rule") else GUARDS[name](method)
    return guard.rule


def checked(method: Method) -> Method:
    """Check the input of a method of (state, context) or (state, outcome, context), and call it."""
    count = len(inspect.signature(method).parameters) - 2

    @functools.wraps(method)
    def call(self: Any, *given: Any, **named: Any) -> Any:
        if "state" in named:
            given = named.pop("state"), *given
        context = _only_context(*given[count:], **named)
        require_read(self, context)
        return call_method(method, self, given[0], *map(as_float, given[1:count]), context)

    return cast(Method, call)


def _only_context(context: Context | None = None) -> Context:
    return as_arrays(context)


def _takes_context(method: Callable, arguments: int) -> bool:
    return len(inspect.signature(method).parameters) > arguments


def _guard_init(method: Callable) -> Callable:
    @functools.wraps(method)
    def init(self: Any, size: int, key: Array | None = None) -> Any:
        refuse_grids(self)
        return method(self, require_count("size", size), key)

    return _around(method, init)


def _guard_predict(method: Callable) -> Callable:
    rule = method if _takes_context(method, 2) else lambda self, state, context: method(self, state)
    compiled = checked(lambda self, state, context: rule(self, state, context))

    @functools.wraps(method)
    def predict(self: Any, state: Any, context: Context | None = None) -> Array:
        return compiled(self, state, context)

    return _around(rule, predict)


def _guard_update(method: Callable) -> Callable:
    takes_context = _takes_context(method, 3)

    def written(self: Any, state: Any, outcome: Array, context: Context) -> Any:
        return method(self, state, outcome, *[context] * takes_context)

    def rule(self: Any, state: Any, outcome: Array, context: Context) -> Any:
        if context.played is not None and context._delay == "certain" and is_users(method):
            _require_late_outcomes(self, functools.partial(written, self, state, outcome), context)
        after = written(self, state, outcome, context)
        if after is None and state is not None:
            raise TypeError(f"{type(self).__name__}.update must return the new state")
        return after

    @checked
    def compiled(self: Any, state: Any, outcome: Array, context: Any) -> Any:
        if self.feedback != "outcome":
            weights = functools.partial(self.weights, state, context)
            require_fit(self, jax.eval_shape(weights) if is_tracing() else weights(), outcome)
        return rule(self, state, outcome, context)

    @functools.wraps(method)
    def update(self: Any, state: Any, outcome: Any, /, context: Context | None = None) -> Any:
        state = compiled(self, state, outcome, context)
        if not is_tracing() and has_nan(state):
            raise ValueError(cause_of_nan(self, as_float(outcome), as_arrays(context)))
        return state

    return _around(rule, update)


def _around(rule: Callable, guard: Any) -> Callable:
    guard.rule = rule
    return guard


def _require_late_outcomes(learner: Any, update: Callable, context: Context) -> None:
    """Nothing shows whether an `update` takes its current weights for those that were played."""
    if learner.takes_late_outcomes or not jax.tree.leaves(context.played):
        return
    if not any(leaves_read(lambda state: update(context.replace(played=state)), context.played)):
        raise TypeError(
            f"this outcome arrives late, and {type(learner).__name__}.update does not use the "
            "weights that were played. If it needs weights, as for regrets, give it a last "
            "argument `context`, and get them from self.predict(state if context.played is None "
            "else context.played). If it needs none, set takes_late_outcomes = True in its class"
        )


GUARDS = {"init": _guard_init, "predict": _guard_predict, "update": _guard_update}
