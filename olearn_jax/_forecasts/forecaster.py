"""The forecaster that `combine` runs, put together from the library's reductions."""

from typing import Any

import jax.numpy as jnp
from jax import Array

import olearn_jax as ol
from olearn_jax._core.context import Context
from olearn_jax._core.module import Path, PyTree, value_at, with_integers_of, with_leaves
from olearn_jax._core.proofs import with_blank_proofs, without_proofs
from olearn_jax._engine.checks import require_learner
from olearn_jax._forecasts.probabilities import for_loss, is_on_probabilities
from olearn_jax._forecasts.steps import Row, Rule, Step
from olearn_jax._protocol.defaults import open_fields
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_bandit, refuse_grids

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


def forecaster(learner: Learner | None, loss: Any, gradient: bool, rescales_pools: bool) -> Learner:
    """A learner that takes advice and outcomes and, if it can, lets experts sleep."""
    refuse_grids(learner, loss)
    if learner is not None:
        require_learner(learner)
        refuse_bandit(learner, "combine", "give an expert learner, since every forecast is known")
    if learner is not None and learner.feedback == "outcome":
        name = type(learner).__name__
        if "advice" not in learner.reads or learner.game.loss is None:
            raise TypeError(f"{name} does not combine forecasts; give an expert learner")
        if loss is not None or not gradient:
            raise ValueError(
                f"{name} holds its own loss, so leave out loss and gradient; "
                "or give only the expert learner that is inside it"
            )
        return learner
    loss = ol.losses.Square() if loss is None else loss
    reduction: Any = ol.GradientTrick if gradient else ol.Convex
    if is_on_probabilities(loss):
        learner = ol.AggregatingAlgorithm() if learner is None else learner
        if learner.mix_rate is not None or type(learner) is ol.AggregatingAlgorithm:
            return ol.Mixable(
                learner if "awake" in learner.reads else ol.Specialists(learner), loss
            )
    if learner is None:
        members = [
            kind(ol.Specialists(ol.MLPoly(scale_free=True, discount=discount)), loss)
            for kind in ((ol.GradientTrick, ol.Convex) if gradient else (ol.Convex,))
            for discount in DISCOUNTS
        ]
        return ol.Pool(members, reduction(ol.MLPoly(scale_free=True), loss))  # type: ignore
    if type(learner) is ol.Randomised:
        learner, reduction = learner.learner, ol.Randomised
    if learner.feedback == "losses":
        learner = _free_of_units(learner, rescales_pools)
        learner = learner if "awake" in learner.reads else ol.Specialists(learner)
    return reduction(learner, loss)


def _free_of_units(learner: Learner, rescales_pools: bool) -> Learner:
    """Rescale what assumes losses in [0, 1], or tunes its learning rate to a span not given.

    In a pool, a learning rate that was given stays in the units of the loss.
    """
    parts = {_member_at(path) for path in open_fields(learner, "span")}
    if learner.assumes_unit_losses or () in parts:
        return ol.Rescaled(learner)
    rescaled = {at: ol.Rescaled(value_at(learner, at)) for at in parts if rescales_pools}
    return with_leaves(learner, rescaled)


def _member_at(path: Path) -> Path:
    """The path of the innermost member or chooser of a pool that holds a field, or else ()."""
    ends = [n + 1 for n, name in enumerate(path) if name == "chooser" or name.isdigit()]
    return path[: max(ends, default=0)]
