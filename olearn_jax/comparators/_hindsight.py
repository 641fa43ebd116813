"""What points would have paid on a whole sequence, in float64."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.context import Context, combined, inputs, size_of
from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.tracing import compiled
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._rules import ScoredRules, rules_of
from olearn_jax.losses import Dot
from olearn_jax.sets import Simplex


def on_host(function: Callable) -> Callable:
    """Compile once for each shape, compute in float64, and return NumPy arrays."""
    on_device = compiled(function)

    def call(*arguments: Any) -> Any:
        with jax.core.eval_context(), jax.enable_x64(True):
            return jax.device_get(on_device(*arguments))

    return call


project = on_host(lambda domain, point: domain.project(point))
project_each = on_host(lambda domain, points: jax.vmap(domain.project)(points))
extreme_point = on_host(lambda domain, direction: domain.extreme_point(direction))
support = on_host(lambda domain, direction: domain.support(direction))


def in_float64(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)


def first_rounds(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda rows: rows[:count], tree)


def is_linear(rules: Game, context: Context) -> bool:
    """Whether a point pays its dot product with the outcome."""
    is_dot = rules.loss is None or type(rules.loss) is Dot
    return is_dot and type(rules) is Game and inputs(context) is None


class Hindsight:
    """A game together with all its rounds."""

    def __init__(self, game: Game, outcomes: np.ndarray, context: Context) -> None:
        self.game, self.size = in_float64(rules_of(game)), vars(game).get("_size")
        self.outcomes, self.context = in_float64((outcomes, context))
        require_complete(self.outcomes, self.context)
        self._arguments = self.game.replace(domain=None), self.outcomes, self.context
        self._rows: Any = slice(None)
        if isinstance(self.game, ScoredRules):
            self._require_one_price()

    def _require_one_price(self) -> None:
        """A user's `score` says what a point pays if its experts pay what a learner would."""
        size = self.size_in(self.domain)
        try:
            stated = _of_rivals(*self._arguments, project(self.domain, np.full(size, 1 / size)))
            is_known = stated is None or np.allclose(stated, self.expert_losses(), 1e-9, 1e-9)
        except (TypeError, AttributeError):  # It reads the learner's state.
            is_known = False
        if not is_known:
            raise ValueError(
                "this game's `score` does not show what a comparator pays: it reads the learner's "
                "state, or charges the experts otherwise than a learner that follows one. Give "
                "the game a method loss_of(point, outcome, context), or leave out comparator="
            )

    def only(self, rounds: np.ndarray) -> "Hindsight":
        """Some of the rounds. Its programs get the last one repeated, and so keep their shapes."""
        part = copy.copy(self)
        part._rows = np.minimum(np.arange(len(self._arguments[1])), len(rounds) - 1)
        kept = jax.tree.map(lambda x: x[rounds[part._rows]], (self.outcomes, self.context))
        part._arguments = self._arguments[0], *kept
        part.outcomes, part.context = first_rounds(kept, len(rounds))
        return part

    @property
    def domain(self) -> Any:
        return Simplex() if self.game.domain is None else self.game.domain

    @property
    def is_linear(self) -> bool:
        return is_linear(self.game, self.context)

    def size_in(self, domain: Any) -> int:
        first = jax.tree.map(lambda rows: rows[0], (self.outcomes, self.context))
        if inputs(self.context) is None and not self.is_linear:
            if size := self.size or domain._size() or self.domain._size():
                return size
            if self.outcomes.ndim == 1:
                raise ValueError(
                    "the rounds do not show how many coordinates a point has: give the comparator "
                    "a domain that does, such as ol.sets.Box([-1, -1], [1, 1])"
                )
        return size_of(*first)

    def expert_losses(self) -> np.ndarray:
        """A table with a row for each round and a column for each expert."""
        if not isinstance(self.domain, Simplex):
            raise ValueError(
                f"a learner on a {type(self.domain).__name__} has no experts to compare with; "
                "use ol.comparators.BestPoint or Moving"
            )
        if self.is_linear:
            return self.outcomes
        return require_defined(self._of_each_expert())

    def _of_each_expert(self) -> np.ndarray:
        if inputs(self.context) is not None and type(self.game) is Game:
            return _of_inputs(*self._arguments)
        return _of_vertices(*self._arguments, np.eye(self.size_in(self.domain))).T

    def losses(self, points: np.ndarray) -> np.ndarray:
        """Each round's loss, at one point or at a point for each round."""
        return self._by_round(_losses, points)

    def tangents(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each round's loss and gradient, at one point or at a point for each round."""
        return self._by_round(_tangents, points)

    def derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of the total loss."""
        rows: Any = inputs(self.context)
        is_plain = self.game.loss is not None and type(self.game) is Game
        function = _by_the_action if is_plain and np.ndim(rows) == 2 else _derivatives
        return function(*self._arguments, point, len(self.outcomes))

    def _by_round(self, function: Callable, points: np.ndarray) -> Any:
        found = function(*self._arguments, points[self._rows] if points.ndim == 2 else points)
        return first_rounds(found, len(self.outcomes))


def specialists_losses(
    game: Game, outcomes: np.ndarray, context: Context
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each expert's loss in each round and, if any sleeps, how awake each is. A sleeper pays 0."""
    is_by_outcome = inputs(context) is None and outcomes.ndim > 1
    marked = outcomes if is_by_outcome else context.advice
    is_here = True if marked is None else ~np.isnan(marked).reshape(*marked.shape[:2], -1).any(2)
    awake = np.where(is_here, 1.0 if context.awake is None else context.awake, 0.0)
    if (awake == 1).all():
        return Hindsight(game, outcomes, context).expert_losses(), None
    filled = jax.tree.map(lambda x: np.where(np.isnan(x), 0, x), (outcomes, context))
    losses = Hindsight(game, filled[0], filled[1].replace(awake=None))._of_each_expert()
    return require_defined(np.where(awake == 0, 0, losses)), awake


def require_defined(losses: np.ndarray) -> np.ndarray:
    if (bad := ~(losses > -np.inf)).any():
        raise ValueError(
            f"round {np.argwhere(bad)[0, 0] + 1}: the comparator's loss is {losses[bad][0]}; "
            "its action or the outcome is outside the loss's domain"
        )
    return losses


def require_complete(outcomes: np.ndarray, context: Context) -> None:
    gaps = [np.isnan(x) for x in (outcomes, inputs(context)) if x is not None]
    gaps += [] if context.awake is None else [np.not_equal(context.awake, 1)]
    if rounds := [np.argwhere(gap)[0, 0] + 1 for gap in gaps if gap.any()]:
        raise ValueError(
            f"round {min(rounds)} has a sleeping expert or a NaN, and a comparator must play in "
            "every round. Keep only the experts that are always awake; or count each expert's own "
            "rounds, as expert_regret and comparator=ol.comparators.RankedExpert(1) do"
        )


def _each_round(function: Callable, outcomes: Array, context: Context, points: Array) -> Any:
    return jax.vmap(function, (0 if points.ndim == 2 else None, 0, 0))(points, outcomes, context)


@on_host
def _losses(game: Game, outcomes: Array, context: Context, points: Array) -> Array:
    return _each_round(game.loss_of, outcomes, context, points)


@on_host
def _tangents(game: Game, outcomes: Array, context: Context, points: Array) -> Any:
    return _each_round(jax.value_and_grad(game.loss_of), outcomes, context, points)


@on_host
def _derivatives(game: Game, outcomes: Array, context: Context, point: Array, count: Array) -> Any:
    counts = jnp.arange(len(outcomes)) < count
    gradient = jax.grad(lambda x: _each_round(game.loss_of, outcomes, context, x).sum(where=counts))
    slope, change = jax.linearize(gradient, point)
    return slope, lax.map(change, jnp.eye(point.size))


@on_host
def _by_the_action(game: Any, outcomes: Array, context: Context, point: Array, count: Array) -> Any:
    """As `_derivatives`, from each round's two derivatives in its action, which is one number.

    XLA forms the product, since on a busy machine NumPy's threads wait long for one another.
    """

    def derivatives(point: Array, outcome: Array, context: Context) -> Any:
        return jax.jvp(lambda a: jax.grad(game.loss)(a, outcome), [combined(point, context)], [1.0])

    found = _each_round(derivatives, outcomes, context, point)
    slopes, bends = (jnp.where(jnp.arange(len(outcomes)) < count, x, 0) for x in found)
    rows: Any = inputs(context)
    return slopes @ rows, (rows.T * bends) @ rows


@on_host
def _of_inputs(game: Game, outcomes: Array, context: Context) -> Array:
    loss: Callable = game.loss or weighted_mean
    return jax.vmap(jax.vmap(loss, (0, None)))(inputs(context), outcomes)


@on_host
def _of_rivals(game: ScoredRules, outcomes: Array, context: Context, point: Array) -> Array | None:
    return _each_round(game.rivals_losses, outcomes, context, point)


@on_host
def _of_vertices(game: Game, outcomes: Array, context: Context, vertices: Array) -> Array:
    return lax.map(lambda vertex: _each_round(game.loss_of, outcomes, context, vertex), vertices)
