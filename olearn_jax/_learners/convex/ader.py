"""Ader."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.logspace import weighted_mean
from olearn_jax._learners.convex.base import HorizonLearner
from olearn_jax._learners.convex.geometry import diameter_of
from olearn_jax._learners.convex.gradient_descent import DescentState, GradientDescent
from olearn_jax._learners.experts.hedge import Hedge, HedgeState
from olearn_jax._protocol import EMPTY, FIXED, Bound, Context, Movement, against_movements, theorem


class AderState(NamedTuple):
    master: HedgeState
    descents: DescentState


class Ader(HorizonLearner[AderState]):
    """Follows a moving optimum: `Hedge` over copies of `GradientDescent` with doubling steps.

    Copy i has eta_i = 2^(i-1) (D/G) sqrt(7 / (2T)), and prior proportional to 1 / (i (i+1)). Hedge,
    at the learning rate sqrt(2/T) / (G D), charges each copy g.y_i, and it plays their mean. For
    any gradients, its bound is the least over i of Hedge's against copy i plus that copy's own.

    After T rounds with |g_t| <= G, against moving points of path length P, that is of order G
    sqrt(T (D^2 + D P)), although it is not told P. `comparators.Moving` reports it.

    Args:
        domain: A bounded convex set, of diameter D.
        horizon: T. Leave it out only inside `Doubling`.
        lipschitz: G, the length of gradient that the learning rates expect.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.Ader(ol.sets.Ball(1.0), horizon=500, lipschitz=4)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.DriftingOptimum(2)
        >>> best = ol.comparators.Moving()
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 1, bound 191

    References:
        - Zhang, Lu and Zhou (2018). Adaptive Online Learning in Dynamic Environments.
          <https://arxiv.org/abs/1810.10815>
    """

    def _parts(self, point: Array) -> tuple[Array, Hedge]:
        """The copies' learning rates, and the learner that weighs the copies."""
        i, prior = self._copies(lambda rounds, xp: xp.log2(1 + 4 * rounds / 7) / 2, point)
        root, diameter = self.horizon**0.5, diameter_of(self.domain, point)  # type: ignore[operator]
        steps = jnp.asarray(2.0**i * math.sqrt(7 / 2) / root, point.dtype)
        eta = math.sqrt(2) / root / (self.lipschitz * diameter)
        return steps * diameter / self.lipschitz, Hedge(eta, prior=prior)

    def _copy(self, eta: Array) -> GradientDescent:
        return GradientDescent(self.domain, eta)

    def init(self, size: int, key: Array | None = None) -> AderState:
        rates, master = self._parts(jnp.zeros(size))
        descents = jax.vmap(lambda eta: self._copy(eta).init(size))(rates)
        return AderState(master.init(rates.size), descents)

    def predict(self, state: AderState, context: Context = EMPTY) -> Array:
        _, master = self._parts(state.descents.point[0])
        return weighted_mean(master.predict(state.master), state.descents.point)

    def update(self, state: AderState, gradient: Array, /, context: Context = EMPTY) -> AderState:
        rates, master = self._parts(gradient)
        descend = jax.vmap(lambda eta, own: self._copy(eta).update(own, gradient, context))
        losses = (state.descents.point * gradient).sum(1)
        return AderState(master.update(state.master, losses), descend(rates, state.descents))

    def bound(self, state: AderState, movement: Movement = FIXED) -> Bound:
        rates, master = self._parts(state.descents.point[0])
        each = jax.vmap(lambda eta, own: self._copy(eta).bound_against(own, movement))
        own, above = each(rates, state.descents), master.bound(state.master)
        holds = {Assumption.ON_TIME: jnp.all(own.valid)}
        return theorem((own.value + above.each).min(), holds).along_with(above)

    bound_against = against_movements(bound)
