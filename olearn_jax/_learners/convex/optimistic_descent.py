"""Optimistic gradient descent."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context, played_state, require_vector
from olearn_jax._core.logspace import product
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.convex.base import PointLearner
from olearn_jax._learners.convex.geometry import diameter_of, distance_of
from olearn_jax._learners.convex.tally import Seen
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import FIXED, Bound, Movement, Scalar, field, theorem
from olearn_jax.against import Point, Rival
from olearn_jax.sets._geometry import norm


class OptimisticDescentState(NamedTuple):
    anchor: Array
    last: Array
    proof: Seen
    """With the sum of (eta / 2) |g - m|^2."""
    lost: Lost


class OptimisticGradientDescent(PointLearner[OptimisticDescentState]):
    """Gradient descent that first takes a step along a guess m of the coming gradient.

        x = Proj(z - eta m),    z <- Proj(z - eta g)

    The guess is `Context(hint=...)`, or else the last gradient. On a domain of diameter D, against
    points with the path length P, which is 0 for a fixed one:

        R <= (D^2 + 2 D P) / (2 eta) + (eta / 2) sum_t |g_t - m_t|^2

    Args:
        domain: The convex set.
        eta: The learning rate.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.OptimisticGradientDescent(ol.sets.Ball(1.0), eta=0.1)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 0.8, bound 2.2

    References:
        - Chiang et al. (2012). Online Optimization with Gradual Variations.
          <https://proceedings.mlr.press/v23/chiang12.html>
        - Rakhlin and Sridharan (2013). Online Learning with Predictable Sequences.
          <https://arxiv.org/abs/1208.3728>
    """

    eta: Scalar = field(within="[0, inf)")

    reads = ("hint",)
    takes_late_outcomes = True

    def init(self, size: int, key: Array | None = None) -> OptimisticDescentState:
        start, proof = self.domain.first_point(jnp.zeros(size)), Seen.start("cost")
        return OptimisticDescentState(start, jnp.zeros(size), proof, nothing_lost(anchor=start))

    def predict(self, state: OptimisticDescentState, context: Context = EMPTY) -> Array:
        return self.domain.project(state.anchor - self.eta * _guess(state, context))

    def update(
        self, state: OptimisticDescentState, gradient: Array, /, context: Context = EMPTY
    ) -> OptimisticDescentState:
        error = norm(gradient - _guess(played_state(state, context), context))
        proof = state.proof.add(gradient, context, cost=self.eta * error * error / 2)
        after = add_to(state, anchor=-self.eta * gradient)
        return after._replace(anchor=self.domain.project(after.anchor), last=gradient, proof=proof)

    def bound(self, state: OptimisticDescentState, movement: Movement = FIXED) -> Bound:
        diameter = diameter_of(self.domain, state.anchor)
        return self._bound(state, diameter**2 / 2 + product(diameter, movement.path_length))

    def bound_against(self, state: OptimisticDescentState, rival: Rival) -> Bound:
        if isinstance(rival, Movement):
            return OptimisticGradientDescent.bound(self, state, rival)
        if not isinstance(rival, Point):
            return super().bound_against(state, rival)
        reach = distance_of(self.domain, state.anchor, rival.point) ** 2 / 2
        return self._bound(state, reach).provided(self.game.covers(rival.point))

    def _bound(self, state: OptimisticDescentState, reach: Array) -> Bound:
        cost = state.proof.sums.value["cost"]
        return theorem(over_rate(reach, self.eta) + cost, state.proof.were_timely)

    def stability(self, state: OptimisticDescentState) -> tuple[Array, Scalar, int]:
        """The terms of its constant bound in `self_play`."""
        return over_rate(distance_of(self.domain, state.anchor) ** 2 / 2, self.eta), self.eta, 2


def _guess(state: OptimisticDescentState, context: Context) -> Array:
    if context.hint is None:
        return state.last
    require_vector("the hint", context.hint, state.last)
    return context.hint
