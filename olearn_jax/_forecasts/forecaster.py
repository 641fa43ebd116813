"""The forecaster that `combine` runs, put together from the library's reductions."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import Path, PyTree, value_at, with_integers_of, with_leaves
from olearn_jax._core.proofs import with_blank_proofs, without_proofs
from olearn_jax._engine.checks import require_learner
from olearn_jax._forecasts.probabilities import for_loss, is_on_probabilities
from olearn_jax._forecasts.steps import Row, Rule, Step
from olearn_jax._learners.experts.hedge import AggregatingAlgorithm
from olearn_jax._learners.experts.polynomial import MLPoly
from olearn_jax._learners.reductions.advice import Convex, Mixable
from olearn_jax._learners.reductions.gradient_trick import GradientTrick
from olearn_jax._learners.reductions.pool import Pool
from olearn_jax._learners.reductions.randomised import Randomised
from olearn_jax._learners.reductions.rescaled import Rescaled
from olearn_jax._learners.reductions.specialists import Specialists
from olearn_jax._protocol.defaults import open_fields
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_bandit, refuse_grids, require_late_outcomes
from olearn_jax.losses import Square

# Memories of about all, 100, 20 and 5 rounds. Saved runs of the default depend on these.
DISCOUNTS = (1.0, 0.99, 0.95, 0.8)


class Forecaster(Rule):
    """A learner that takes advice and outcomes. Its state is the learner's, without proofs."""

    learner: Learner

    @property
    def loss(self) -> Any:
        return self.learner.game.loss

    def init(self, experts: int, key: Array) -> PyTree:
        return without_proofs(self.learner.init(experts, key))

    def step(self, now: PyTree, then: PyTree, row: Row, outcome: Array) -> Step:
        advice, outcome = for_loss(self.loss, row.advice, outcome)
        awake = jnp.asarray(row.awake) if "awake" in self.learner.reads else None
        now, then = with_blank_proofs((now, then))
        move = self.learner.move(then, Context(advice=advice, awake=awake))
        # A learner that takes no late outcomes is given none, and one program serves for the rest.
        move = move.late() if self.learner.takes_late_outcomes else move
        after = with_integers_of(now, self.learner.learn_from(now, move, outcome))
        forecast = move.action[1] if move.action.ndim == row.advice.ndim else move.action
        return Step(forecast, move.weights, without_proofs(after))

    def admit(self, state: PyTree, count: int) -> PyTree:
        return without_proofs(self.learner.admit(with_blank_proofs(state), count))

    def require_late_outcomes(self) -> None:
        require_late_outcomes(self.learner)


def forecaster(learner: Learner | None, loss: Any, gradient: bool, rescales_pools: bool) -> Learner:
    """A learner that takes advice and outcomes and, if it can, lets experts sleep."""
    refuse_grids(learner, loss)
    if learner is not None:
        require_learner(learner)
        refuse_bandit(learner, "combine", "give an expert learner, since every forecast is known")
        if learner.feedback == "outcome":
            return _as_it_is(learner, loss, gradient)
    loss = Square() if loss is None else loss
    reduction: Any = GradientTrick if gradient else Convex
    if is_on_probabilities(loss):
        learner = AggregatingAlgorithm() if learner is None else learner
        if learner.mix_rate is not None or type(learner) is AggregatingAlgorithm:
            return Mixable(learner if "awake" in learner.reads else Specialists(learner), loss)
    if learner is None:
        members = [
            kind(Specialists(MLPoly(scale_free=True, discount=discount)), loss)
            for kind in ((GradientTrick, Convex) if gradient else (Convex,))
            for discount in DISCOUNTS
        ]
        return Pool(members, reduction(MLPoly(scale_free=True), loss))  # type: ignore
    if type(learner) is Randomised:
        learner, reduction = learner.learner, Randomised
    if learner.feedback == "losses":
        learner = _free_of_units(learner, rescales_pools)
        learner = learner if "awake" in learner.reads else Specialists(learner)
    return reduction(learner, loss)


def _free_of_units(learner: Learner, rescales_pools: bool) -> Learner:
    """Rescale what assumes losses in [0, 1], or tunes its learning rate to a span not given.

    In a pool, a learning rate that was given stays in the units of the loss.
    """
    parts = {_member_at(path) for path in open_fields(learner, "span")}
    if learner.assumes_unit_losses or () in parts:
        return Rescaled(learner)
    rescaled = {at: Rescaled(value_at(learner, at)) for at in parts if rescales_pools}
    return with_leaves(learner, rescaled)


def _member_at(path: Path) -> Path:
    """The path of the innermost member or chooser of a pool that holds a field, or else ()."""
    ends = [n + 1 for n, name in enumerate(path) if name == "chooser" or name.isdigit()]
    return path[: max(ends, default=0)]


def _as_it_is(learner: Learner, loss: Any, gradient: bool) -> Learner:
    name = type(learner).__name__
    if "advice" not in learner.reads or learner.game.loss is None:
        raise TypeError(f"{name} does not combine forecasts; give an expert learner")
    if loss is not None or not gradient:
        raise ValueError(
            f"{name} holds its own loss, so leave out loss and gradient; "
            "or give only the expert learner that is inside it"
        )
    return learner
