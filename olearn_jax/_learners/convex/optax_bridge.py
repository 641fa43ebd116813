"""Optax optimisers as learners, and learners as optax optimisers."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from optax.contrib import ScheduleFreeState

from olearn_jax._core.logspace import ratio
from olearn_jax._core.module import PyTree, Scalar, cast_floats, field
from olearn_jax._core.tracing import call_method
from olearn_jax._learners.convex.base import PointLearner
from olearn_jax._learners.convex.optax_settings import as_settings
from olearn_jax._learners.learning_rates import Schedule
from olearn_jax._protocol import EMPTY, Context, Learner
from olearn_jax._protocol.refusals import refuse_bandit
from olearn_jax.sets import ConvexSet

Part = TypeVar("Part")


class OptaxState(NamedTuple):
    point: Array
    inner: optax.OptState
    slow: Array | None = None
    """The slow parameters of `optax.lookahead`."""


class FromOptax(PointLearner[OptaxState]):
    """An optax optimiser, with each step projected on the domain. It claims no bound.

    The inner iterate of a schedule-free optimiser is projected too, and so are the slow parameters
    of `optax.lookahead`, whose fast ones are played.

    Args:
        domain: The convex set.
        optimiser: One such as `optax.adam(0.1)`; or, with `eta`, a function that makes one from a
            learning rate, such as `optax.adam`.
        eta: The learning rate, or a schedule. Given here, it is swept and differentiated without
            recompiling.
        settings: The function's other arguments, as in `{"b1": ol.grid([0.5, 0.9])}`. They are
            swept and tuned as `eta` is.

    Example:
        >>> import optax
        >>> import olearn_jax as ol
        >>> inner = ol.FromOptax(ol.sets.Ball(1.0), optax.adam, eta=0.01)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}")
        regret 2.2

    References:
        - Zinkevich (2003). Online Convex Programming and Generalized Infinitesimal Gradient Ascent.
          <https://dl.acm.org/doi/10.5555/3041838.3041955>
    """

    optimiser: Any = field(static=True)
    eta: "Scalar | Schedule | None" = field(default=None, within="[0, inf)")
    settings: Mapping[str, object] | None = field(default=None, kw_only=True)

    takes_late_outcomes = True

    def __post_init__(self) -> None:
        if self.settings is not None:
            vars(self)["settings"] = as_settings("FromOptax's settings", self.settings)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        is_built = hasattr(self.optimiser, "init") and hasattr(self.optimiser, "update")
        if not (is_built and not self._settings if self.eta is None else callable(self.optimiser)):
            raise TypeError(
                "FromOptax takes an optimiser, as in FromOptax(domain, optax.adam(0.1)), or a "
                "function and eta, as in FromOptax(domain, optax.adam, eta=0.1), with any "
                "settings"
            )
        if self._settings:
            _require_arguments(self.optimiser, self._settings)
        elif lack := _lacking_arguments(self.optimiser, is_built):
            raise TypeError(
                "FromOptax gives an optimiser only the gradient of each round, and this one needs "
                f"more, as a line search does ({lack}). Choose one such as optax.adam"
            )

    @property
    def _settings(self) -> dict[str, object]:
        return dict(self.settings or {})

    @property
    def _built(self) -> optax.GradientTransformation:
        return self.optimiser if self.eta is None else self.optimiser(self.eta, **self._settings)

    def init(self, size: int, key: Array | None = None) -> OptaxState:
        point = self.domain.first_point(jnp.zeros(size))
        both = optax.LookaheadParams.init_synced(point)
        if _looks_ahead(self._built, both):
            return OptaxState(point, self._built.init(both), point)
        return OptaxState(point, self._built.init(point))

    def predict(self, state: OptaxState, context: Context = EMPTY) -> Array:
        return state.point

    def update(self, state: OptaxState, gradient: Array, /, context: Context = EMPTY) -> OptaxState:
        point, slow = state.point, state.slow
        params = point if slow is None else optax.LookaheadParams(point, slow)
        # A game holds all floats in one precision, and `MultiSteps` insists on its own.
        kinds = jax.eval_shape(self._built.init, params)
        inner = jax.tree.map(lambda x, kind: jnp.astype(x, kind.dtype), state.inner, kinds)
        step, inner = self._built.update(gradient, inner, params)
        if slow is not None:
            step, slow = step.fast, self.domain.project(slow + step.slow)
        shift, inner = _with_projected_iterate(self.domain, state.inner, inner)
        return OptaxState(self.domain.project(point + step + shift), inner, slow)


def _parts_of(state: optax.OptState, kind: type[Part]) -> list[Part]:
    leaves = jax.tree.leaves(state, lambda part: isinstance(part, kind))
    return [part for part in leaves if isinstance(part, kind)]


def _looks_ahead(optimiser: optax.GradientTransformation, both: optax.LookaheadParams) -> bool:
    try:
        return bool(_parts_of(jax.eval_shape(optimiser.init, both), optax.LookaheadState))
    except (AttributeError, TypeError, ValueError):  # It takes only an array.
        return False


def _with_projected_iterate(
    domain: ConvexSet, before: PyTree, after: PyTree
) -> tuple[Scalar, PyTree]:
    """How far the point moves when a schedule-free optimiser's z is projected, and its state.

    The point is b1 x + (1 - b1) z, where the mean x has just moved a share c of the way to z.
    """
    shifts, earlier = [], iter(_parts_of(before, ScheduleFreeState))

    def projected(part: object) -> object:
        if not isinstance(part, ScheduleFreeState):
            return part
        z = domain.project(part.z).astype(part.z.dtype)
        c = ratio(part.weight_sum - next(earlier).weight_sum, part.weight_sum)
        shifts.append((part.b1 * c + 1 - part.b1) * (z - part.z))
        return part._replace(z=z)

    after = jax.tree.map(projected, after, is_leaf=lambda part: isinstance(part, ScheduleFreeState))
    return sum(shifts), after


def _require_arguments(optimiser: Callable, settings: dict[str, object]) -> None:
    signature = inspect.signature(optimiser)
    try:
        signature.bind(1.0, **settings)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:])
        raise TypeError(f"FromOptax's settings: {error}; the optimiser takes {known}") from None


@functools.lru_cache(16)
def _lacking_arguments(optimiser: Any, is_built: bool) -> str | None:
    """optax's own complaint, if an update needs the loss's value or its function."""
    built = optimiser if is_built else optimiser(1.0)
    point = np.zeros(1, np.float32)
    both = optax.LookaheadParams(point, point)
    try:
        given = both if _looks_ahead(built, both) else point
        jax.eval_shape(lambda x, given: built.update(x, built.init(given), given), point, given)
    except (TypeError, ValueError) as error:  # Any other may be about the size, which is unknown.
        if "ol.grid" in str(error):
            raise
        if re.search("missing .*argument|must be specified|value|obj_fn", str(error)):
            return str(error)
    return None


def as_optax(learner: Learner) -> optax.GradientTransformation:
    """A learner on points, or on experts, as an optax optimiser of any pytree of parameters.

    The parameters, flattened to one vector, move as the learner's point does. If they start at its
    first point (0 in a ball, uniform on the simplex) they are its point; otherwise its domain is
    shifted to where they start. The state is the learner's, so `learner.bound` reads it. No
    part of it has the parameters' structure, so `optax.tree_map_params` finds none there.
    """
    if not isinstance(learner, Learner) or learner.feedback == "outcome":
        raise TypeError(
            "as_optax needs a learner that takes gradients, such as "
            f"ol.AdaGrad(ol.sets.Ball(1.0)), not {learner!r}"
        )
    refuse_bandit(learner, "as_optax", "give one that takes gradients")

    def init(params: PyTree) -> PyTree:
        flat, _ = ravel_pytree(params)
        dtype = jnp.promote_types(flat.dtype, jnp.float32)
        # `optax.tree_map_params` gives no parameters, and needs a state of the usual structure.
        return cast_floats(learner.init(flat.size or _some_size(learner)), dtype)

    def update(gradients: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        return call_method(_steps_and_state, learner, gradients, state, params)

    return optax.with_extra_args_support(optax.GradientTransformation(init, update))


def _some_size(learner: Learner) -> int:
    """One that the learner takes, although a prior or a domain may fix it."""
    for size in sorted({1}.union(*map(np.shape, jax.tree.leaves(learner)))):
        with contextlib.suppress(TypeError, ValueError):
            jax.eval_shape(functools.partial(learner.init, size))
            return size
    return 1


def _steps_and_state(learner: Learner, gradients: PyTree, state: PyTree, params: PyTree) -> tuple:
    wide = jax.tree.map(lambda x: x.astype(jnp.promote_types(x.dtype, jnp.float32)), gradients)
    flat, unravel = ravel_pytree(wide)
    if not flat.size:
        return gradients, state
    after = cast_floats(learner.update(state, flat), flat.dtype)
    old, new = (unravel(learner.predict(x).astype(flat.dtype)) for x in (state, after))
    if params is None:
        params = jax.tree.map(lambda x, g: x.astype(g.dtype), old, gradients)
    return jax.tree.map(_step, old, new, params), after


def _step(old: Array, new: Array, parameter: Array) -> Array:
    """new - old. In half precision both are rounded to the parameter's last digit first, so that
    steps too small for it add up and are not lost.
    """
    limits = jnp.finfo(parameter.dtype)
    if limits.bits >= 32:
        return new - old
    size = jnp.maximum(abs(parameter).astype(old.dtype), abs(new - old))
    digit = float(limits.eps) * 2 ** jnp.floor(jnp.log2(jnp.maximum(size, 2.0**-14)))
    return (digit * (jnp.round(new / digit) - jnp.round(old / digit))).astype(parameter.dtype)
