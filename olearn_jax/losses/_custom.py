"""A user's own loss, with its constants estimated from its function."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.logspace import as_float, softmax, weighted_mean
from olearn_jax._core.module import PyTree, Scalar, field, grids, is_array, remember
from olearn_jax._core.outcomes import as_outcome
from olearn_jax._core.ranges import is_concrete
from olearn_jax.curvature import convexity, exp_concavity, mixability
from olearn_jax.curvature._regions import in_float64
from olearn_jax.losses._base import Loss
from olearn_jax.losses._domains import in_interval, require_scalar_advice
from olearn_jax.losses._minimax import minimax_action
from olearn_jax.sets import Box

CONSTANTS = ("convex", "exp_concavity", "mixability", "span")
# How many points stand for an interval: of outcomes in a substitution, and of actions in the span.
OUTCOME_POINTS, ACTION_POINTS = 65, 1025


class Custom(Loss):
    """The loss `fn(action, outcome)`, for a function written with `jax.numpy`.

    Given a domain, the constants are estimated once, in float64, by `olearn_jax.curvature`.
    **They may be too large**: a search can miss the worst point, and a bound that rests on
    them is then too small. Give those that you know. The substitution is found by search, over the
    listed outcomes or 65 points of their interval.

    Without a domain, actions may be vectors and everything is admitted. The loss is then taken to
    be convex, unbounded and neither exp-concave nor mixable, unless you say otherwise.

    Args:
        fn: From one action and one outcome to a number. An outcome that is one array
            arrives as floats.
        actions: A bounded interval, as a `Box` of two numbers.
        outcomes: Such an interval, or an array with one outcome in each row.
        convex: Whether the loss is convex in the action. Unless you vouch for that here,
            `GradientTrick` tests it in every round, which is slower.
        exp_concavity: Its exp-concavity constant.
        mixability: Its mixability constant.
        span: Its largest value minus its smallest.

    Example:
        >>> loss = Custom(lambda a, x: (a - x) ** 2, Box(-1, 1), Box(-1, 1))
        >>> round(loss.mixability, 4)
        0.5
    """

    fn: Callable[[Array, Array], ArrayLike]
    actions: Box | None = None
    outcomes: Any = None
    convex: bool = field(default=None, kw_only=True)
    exp_concavity: Scalar = field(default=None, within="[0, inf]", kw_only=True)
    mixability: Scalar = field(default=None, within="[0, inf]", kw_only=True)
    span: Scalar = field(default=None, within="[0, inf]", kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"Custom's fn must be a function fn(action, outcome), not {self.fn!r}")
        if (self.actions is None) != (self.outcomes is None):
            raise ValueError("Custom needs both actions and outcomes, or neither")
        if self.actions is not None:
            _require_interval("actions", self.actions)
            if isinstance(self.outcomes, Box):
                _require_interval("outcomes", self.outcomes)
            else:
                object.__setattr__(self, "outcomes", np.asarray(self.outcomes, float))
        is_declared = self.convex is not None
        for name in CONSTANTS:
            if getattr(self, name) is None:
                object.__setattr__(self, name, self._estimate(name))
        super().__post_init__()
        remember(self, "_is_declared", is_declared)

    @property
    def _is_known_convex(self) -> bool:
        return vars(self)["_is_declared"]

    def check(self) -> None:
        if not isinstance(self.convex, bool):
            raise TypeError(f"Custom's convex must be True or False, not {self.convex!r}")
        if self.actions is None and is_concrete(self) and self.mixability > self.exp_concavity:
            raise ValueError(
                "Custom needs actions and outcomes to find a substitution for a mixability above "
                "its exp_concavity"
            )

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed. A new function or domain gets new constants."""
        if changes.keys() - CONSTANTS:
            changes = dict.fromkeys(CONSTANTS) | changes
        copy = super().replace(**changes)
        vars(copy)["_is_declared"] &= "convex" in changes or self._is_known_convex
        return copy

    def __call__(self, action: PyTree, outcome: PyTree) -> Array:
        action, outcome = as_float(action) if is_array(action) else action, as_outcome(outcome)
        loss = as_float(self.fn(action, outcome))
        if is_array(action) and is_array(outcome):
            loss = loss.astype(jnp.result_type(action, outcome))
        if loss.ndim:
            of_action, of_outcome = (jax.tree.map(np.shape, x) for x in (action, outcome))
            raise ValueError(
                f"Custom's fn must return one number, but gave shape {loss.shape} for an action of "
                f"shape {of_action} and an outcome of shape {of_outcome}"
            )
        return loss

    def admits_action(self, action: ArrayLike) -> Array:
        if self.actions is None:
            return jnp.asarray(True)
        return in_interval(action, self.actions.low, self.actions.high)

    def admits_outcome(self, outcome: ArrayLike) -> Array:
        if self.outcomes is None:
            return jnp.asarray(True)
        if isinstance(self.outcomes, Box):
            return in_interval(outcome, self.outcomes.low, self.outcomes.high)
        listed = jnp.asarray(self.outcomes, as_float(outcome).dtype)
        return (listed == as_float(outcome)).reshape(len(listed), -1).all(1).any()

    def _substitute(self, log_weights: Array, advice: Array, eta: Scalar) -> Array:
        if self.actions is None:
            return weighted_mean(softmax(log_weights), advice)
        require_scalar_advice(self, advice)
        advice = advice.astype(jnp.result_type(log_weights, advice, eta))
        outcomes = jnp.asarray(self._outcome_points(), advice.dtype)
        return minimax_action(self, outcomes, log_weights, advice, eta)

    def _outcome_points(self) -> ArrayLike:
        is_interval = isinstance(self.outcomes, Box)
        return _points(self.outcomes, OUTCOME_POINTS) if is_interval else self.outcomes

    def _estimate(self, name: str) -> Scalar:
        if self.actions is None:
            assumed = True, 0.0, self.exp_concavity, math.inf
            return assumed[CONSTANTS.index(name)]
        problem = self.fn, self.actions, self.outcomes
        if name == "convex":
            return convexity(*problem).holds
        if name == "exp_concavity":
            return exp_concavity(*problem).eta
        if name == "mixability":
            return mixability(*problem).eta
        table = in_float64(jax.vmap(jax.vmap(self.__call__, (None, 0)), (0, None)))
        losses = table(_points(self.actions, ACTION_POINTS), self._outcome_points())
        return np.nanmax(losses) - np.nanmin(losses)


def _require_interval(name: str, box: object) -> None:
    if not isinstance(box, Box) or np.ndim(box.low) or np.ndim(box.high):
        raise TypeError(f"Custom's {name} must be a Box of two numbers, not {box!r}")
    if not is_concrete(box) or next(grids(box), None):
        raise TypeError(f"Custom's {name} cannot be traced or swept: its constants depend on them")
    if not box.is_bounded:
        raise ValueError(f"Custom's {name} must be bounded, and {box!r} is not")


def _points(interval: Box, count: int) -> ArrayLike:
    """Points of an interval that include its ends, and crowd near them, where losses are steep."""
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return interval.low * (1 - shares) + interval.high * shares
