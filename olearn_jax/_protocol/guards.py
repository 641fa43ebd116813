"""The checks around a learner's methods, so that rules need none."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context, as_arrays, require_vector
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import Module, PyTree, is_array
from olearn_jax._core.outcomes import as_outcome
from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import call_method, is_tracing, option
from olearn_jax._protocol import refusals
from olearn_jax._protocol.games import Move
from olearn_jax.against import Point, Rank, Rival

if TYPE_CHECKING:
    from olearn_jax._protocol.learner import Learner

Method = TypeVar("Method", bound=Callable)
_WEIGHTS_ROUNDING = 1e-4  # A rule may work in float32 within a float64 game.


def of_init(method: Method) -> Method:
    def init(self: "Learner", size: int | tuple[int, int], key: Array | None = None) -> PyTree:
        refusals.refuse_grids(self)
        if isinstance(size, tuple) and self.game.is_partial and "features" in self.reads:
            arms, dimension = (require_count("each size", x) for x in size)
            return method(self, (arms, dimension), key)
        return method(self, require_count("size", size), key)

    return _around(method, method, init)


def of_predict(method: Method) -> Method:
    rule = _with_context(method, 2)

    def predict(self: "Learner", state: PyTree, context: Context | None = None) -> Array:
        played = call_method(rule, self, state, _checked(self, context))
        return self.game.structured(played) if method.__name__ == "predict" else played

    return _around(method, rule, predict)


def of_update(method: Method) -> Method:
    written = _with_context(method, 3)

    def rule(self: "Learner", state: PyTree, outcome: Array, context: Context) -> PyTree:
        if context.played is not None:
            refusals.require_late_outcomes(self)
        return _returned(self, "update", state, written(self, state, outcome, context))

    def fitted(self: "Learner", state: PyTree, outcome: Array, context: Context) -> PyTree:
        if self.feedback != "outcome":
            weights = functools.partial(self.weights, state, context)
            _require_fit(self, jax.eval_shape(weights) if is_tracing() else weights(), outcome)
        return rule(self, state, outcome, context)

    def update(
        self: "Learner", state: PyTree, outcome: Array, /, context: Context | None = None
    ) -> PyTree:
        outcome, context = _as_feedback(self, outcome), _checked(self, context)
        state = call_method(fitted, self, state, outcome, context)
        refusals.refuse_nan(self, state, outcome, context)
        return state

    return _around(method, rule, update)


def of_move(method: Method) -> Method:
    rule = _with_context(method, 2)

    def move(self: "Learner", state: PyTree, context: Context | None = None) -> Move:
        if not isinstance(made := rule(self, state, _checked(self, context)), Move):
            raise TypeError(f"{type(self).__name__}.move must return an ol.Move")
        is_passed_on = isinstance(made.inner, Move) and made.weights is made.inner.weights
        is_trusted = is_passed_on or not refusals.has_unproved_weights(self)
        return made if is_trusted else nan_unless_distribution(made)

    return _around(method, rule, move)


def of_learn_from(method: Method) -> Method:
    def learn_from(self: "Learner", state: PyTree, move: Move, outcome: Array, /) -> PyTree:
        _require_fit(self, move.weights, outcome := _as_feedback(self, outcome))
        if move.is_late:
            refusals.require_late_outcomes(self)
        return _returned(self, "learn_from", state, method(self, state, move, outcome))

    return _around(method, method, learn_from)


def of_bound(method: Method) -> Method:
    """The state of a float64 game may outlive JAX's 64 bits, and its bound still needs them."""

    def bound(self: "Learner", state: PyTree, *rest: object, **named: object) -> Bound:
        is_wide = any(getattr(x, "dtype", None) == "float64" for x in jax.tree.leaves(state))
        if not is_wide or option("enable_x64"):
            return method(self, state, *rest, **named)
        if is_tracing():
            return method(self, jax.tree.map(jnp.asarray, state), *rest, **named)
        with jax.enable_x64(True):
            return jax.device_get(method(self, jax.tree.map(jnp.asarray, state), *rest, **named))

    return _around(method, method, bound)


def of_bound_against(method: Method) -> Method:
    def bound_against(self: "Learner", state: PyTree, rival: Rival) -> Bound:
        if isinstance(rival, Module):
            raise TypeError(f"give bound_against a point, or one of ol.against, not {rival!r}")
        if not isinstance(rival, Rival):
            params = self.game.params
            rival = Point(rival if params is None else params.point_of(rival))
        if isinstance(rival, Point):
            rival = Point(as_float(rival.point))
            if self.feedback != "outcome" and not {"advice", "features"} & {*self.reads}:
                require_vector("the point", rival.point, jax.eval_shape(self.weights, state))
        if isinstance(rival, Rank):
            require_count("the rank", rival.rank)
        return method(self, state, rival)

    return _around(method, method, of_bound(bound_against))


GUARDS: dict[str, Callable] = dict.fromkeys(("predict", "weights", "log_weights"), of_predict) | {
    "init": of_init,
    "update": of_update,
    "move": of_move,
    "learn_from": of_learn_from,
    "bound": of_bound,
    "bound_against": of_bound_against,
}


def unchecked(learner: "Learner", name: str) -> Callable:
    """The rule inside a guard, for a caller that has checked the arguments."""
    method = getattr(type(learner), name)
    return (method if hasattr(method, "rule") else GUARDS[name](method)).rule


def _around(method: Method, rule: Callable, guard: Callable) -> Method:
    vars(functools.update_wrapper(guard, method))["rule"] = rule
    return cast(Method, guard)


def _with_context(method: Callable, arguments: int) -> Callable:
    """A method may leave out its last argument."""
    takes_context = len(inspect.signature(method).parameters) > arguments
    return method if takes_context else lambda *given: method(*given[:-1])


def _checked(learner: "Learner", context: Context | None) -> Context:
    refusals.require_read(learner, context := as_arrays(context))
    return context


def _as_feedback(learner: "Learner", outcome: PyTree) -> PyTree:
    if learner.feedback == "outcome":
        return as_outcome(outcome)
    if not is_array(outcome) and any(map(jnp.ndim, jax.tree.leaves(outcome))):
        raise TypeError(
            f"{type(learner).__name__} takes one array as its {learner.feedback}. A pytree is for "
            "the loss of an ol.GradientTrick, and a context must be an ol.Context"
        )
    return as_float(outcome)


def _returned(learner: "Learner", name: str, before: PyTree, after: PyTree) -> PyTree:
    if after is None and before is not None:
        raise TypeError(f"{type(learner).__name__}.{name} must return the new state")
    return after


def _require_fit(learner: "Learner", weights: Array, outcome: Array) -> None:
    """Losses and gradients have an entry for each weight."""
    if (kind := learner.feedback) != "outcome":
        if getattr(weights, "ndim", 0) != 1:
            shape = jax.tree.map(jnp.shape, weights)
            raise TypeError(f"{type(learner).__name__}.predict must return a vector, not {shape}")
        require_vector(f"the {kind}", outcome, weights)


def nan_unless_distribution(move: Move) -> Move:
    """The move or, if it plays no distribution, NaN for the engine to report."""
    if getattr(move.weights, "ndim", 0) != 1:
        return move  # `_require_fit` refuses it.
    is_idle = False if move.context.awake is None else ~move.context.awake.any()

    def is_distribution(weights: Array) -> Array:
        slack = _WEIGHTS_ROUNDING + weights.size * jnp.finfo(jnp.float32).eps
        return (abs(weights.sum() - 1) <= slack) & (weights.min() >= -_WEIGHTS_ROUNDING)

    fits = is_idle | (is_distribution(move.weights) & is_distribution(move.action))
    played = {name: getattr(move, name) for name in ("weights", "action", "exact_log_weights")}
    return move.replace(**jax.tree.map(lambda x: jnp.where(fits, x, jnp.nan), played))
