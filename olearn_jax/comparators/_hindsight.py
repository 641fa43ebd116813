"""What points would have paid on a whole sequence, in float64."""

import copy
import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax

from olearn_jax._core.context import Context, inputs, size_of
from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.module import Tree, is_array
from olearn_jax._core.outcomes import rows_in
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._domains import domain_of
from olearn_jax.comparators._linear_models import LinearModel, linear_model
from olearn_jax.comparators._on_host import in_float64, on_host
from olearn_jax.comparators._rules import ScoredRules, rules_of
from olearn_jax.losses import Dot
from olearn_jax.sets import ConvexSet, Simplex


def first_rounds(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda rows: rows[:count], tree)


def is_linear(rules: Game, context: Context) -> bool:
    """Whether a point pays its dot product with the outcome."""
    is_dot = rules.loss is None or type(rules.loss) is Dot
    return is_dot and type(rules) is Game and inputs(context) is None


def _widened(outcomes: Tree) -> Tree:
    """Its integers may be indices."""
    return jax.tree.map(lambda x: in_float64(x) if x.dtype.kind == "f" else x, outcomes)


class Hindsight:
    """A game together with all its rounds."""

    def __init__(self, game: Game, outcomes: np.ndarray, context: Context) -> None:
        self.game, self.size = in_float64(rules_of(game)), vars(game).get("_size")
        self.outcomes = in_float64(outcomes) if is_array(outcomes) else _widened(outcomes)
        self.context = in_float64(context)
        require_complete(self.outcomes, self.context)
        self._padded = self.outcomes, self.context
        self._rows: slice | np.ndarray = slice(None)
        if isinstance(self.game, ScoredRules):
            self._require_one_price()

    @property
    def rounds(self) -> int:
        return rows_in(self.outcomes)

    def _require_one_price(self) -> None:
        """A user's `score` says what a point pays if its experts pay what a learner would."""
        size = self.size_in(self.game.point_set)
        try:
            equal = domain_of(self.game.point_set).project(np.full((1, size), 1 / size))[0]
            stated = _of_rivals(*self.arguments, equal)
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
        part._rows = np.minimum(np.arange(rows_in(self._padded[0])), len(rounds) - 1)
        part._padded = jax.tree.map(lambda x: x[rounds[part._rows]], (self.outcomes, self.context))
        part.outcomes, part.context = first_rounds(part._padded, len(rounds))
        vars(part).pop("model", None)
        return part

    @property
    def arguments(self) -> tuple[Game, np.ndarray, Context]:
        """What a compiled program takes."""
        return self.game.replace(domain=None), *self._padded

    @functools.cached_property
    def model(self) -> LinearModel | None:
        loss, rows = self.game.loss if type(self.game) is Game else None, inputs(self.context)
        if not is_array(self.outcomes):
            return None
        return linear_model(loss, self.outcomes, None if rows is None else np.asarray(rows))

    @property
    def is_linear(self) -> bool:
        return is_linear(self.game, self.context)

    def size_in(self, domain: ConvexSet) -> int:
        if self.game.params is not None:
            return self.game.params.size
        first = jax.tree.map(lambda rows: rows[0], (self.outcomes, self.context))
        if inputs(self.context) is None and not self.is_linear:
            if size := self.size or domain._size() or self.game.point_set._size():
                return size
            if not is_array(self.outcomes) or self.outcomes.ndim == 1:
                raise ValueError(
                    "the rounds do not show how many coordinates a point has: give the comparator "
                    "a domain that does, such as ol.sets.Box([-1, -1], [1, 1])"
                )
        return size_of(*first)

    def expert_losses(self) -> np.ndarray:
        """A table with a row for each round and a column for each expert."""
        if not isinstance(domain := self.game.point_set, Simplex):
            raise ValueError(
                f"a learner on a {type(domain).__name__} has no experts to compare with; "
                "use ol.comparators.BestPoint or Moving"
            )
        if self.is_linear:
            return self.outcomes
        return require_defined(self._of_each_expert())

    @np.errstate(all="ignore")
    def _of_each_expert(self) -> np.ndarray:
        if self.model:
            return self.model.terms(self.model.rows, self.model.targets[:, None])[0]
        if inputs(self.context) is not None and type(self.game) is Game:
            return _of_inputs(*self.arguments)
        return _of_vertices(*self.arguments, np.eye(self.size_in(self.game.point_set))).T

    def losses(self, points: np.ndarray) -> np.ndarray:
        """Each round's loss, at one point or at a point for each round."""
        aligned = points[self._rows] if points.ndim == 2 else points
        return _losses(*self.arguments, aligned)[: self.rounds]

    def tangents(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each round's loss and gradient at a point."""
        return first_rounds(_tangents(*self.arguments, point), self.rounds)


def specialists_losses(
    game: Game, outcomes: np.ndarray, context: Context
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each expert's loss in each round and, if any sleeps, how awake each is. A sleeper pays 0."""
    is_by_outcome = inputs(context) is None and is_array(outcomes) and outcomes.ndim > 1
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
    gaps = [np.isnan(x) for x in (outcomes, inputs(context)) if x is not None and is_array(x)]
    gaps += [] if context.awake is None else [np.not_equal(context.awake, 1)]
    if rounds := [np.argwhere(gap)[0, 0] + 1 for gap in gaps if gap.any()]:
        raise ValueError(
            f"round {min(rounds)} has a sleeping expert or a NaN, and a comparator must play in "
            "every round. Keep only the experts that are always awake; or count each expert's own "
            "rounds, as expert_regret and comparator=ol.comparators.RankedExpert(1) do"
        )


def each_round(
    function: Callable[..., Tree], outcomes: Array, context: Context, points: Array
) -> Tree:
    return jax.vmap(function, (0 if points.ndim == 2 else None, 0, 0))(points, outcomes, context)


@on_host
def _losses(game: Game, outcomes: Array, context: Context, points: Array) -> Array:
    return each_round(game.loss_of, outcomes, context, points)


@on_host
def _tangents(game: Game, outcomes: Array, context: Context, point: Array) -> tuple:
    return each_round(jax.value_and_grad(game.loss_of), outcomes, context, point)


@on_host
def _of_inputs(game: Game, outcomes: Array, context: Context) -> Array:
    loss: Callable = game.loss or weighted_mean
    return jax.vmap(jax.vmap(loss, (0, None)))(inputs(context), outcomes)


@on_host
def _of_rivals(game: ScoredRules, outcomes: Array, context: Context, point: Array) -> Array | None:
    return each_round(game.rivals_losses, outcomes, context, point)


@on_host
def _of_vertices(game: Game, outcomes: Array, context: Context, vertices: Array) -> Array:
    return lax.map(lambda vertex: each_round(game.loss_of, outcomes, context, vertex), vertices)
