"""Follow the Regularised Leader."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._learners.convex.base import ScheduledLearner, against_points
from olearn_jax._learners.convex.regularisers import REGULARISERS, require_regulariser
from olearn_jax._learners.convex.tally import Steps, empty_sum
from olearn_jax._learners.learning_rates import scheduled
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, Sum, field


class LeaderState(NamedTuple):
    gradients: Sum
    rounds: Array
    proof: Steps


class FollowTheRegularisedLeader(ScheduledLearner[LeaderState]):
    """Plays the point with the least linearised loss so far plus a regulariser.

        x_t = argmin_y psi(y) + eta_t y.(g_1 + ... + g_{t-1}), for a regulariser psi.

    For any gradients and learning rates that never rise, with |g| the Euclidean norm or, for
    the entropy, half the span of g:

        R(u) <= (psi(u) - min psi) / eta_T + sum_t eta_t |g_t|^2 / 2

    With H = max psi - min psi, the default is eta_t = sqrt(H / t) / G, for which that is at most
    2 G sqrt(H T) if every |g_t| <= G.

    Args:
        domain: The convex set. The default learning rates need a bounded one.
        eta: A learning rate, or a schedule from `ol.schedules` or optax, whose step 0 is round 1.
        lipschitz: G, the length of gradient that the default learning rates expect; by default 1.
        regulariser: "euclidean", |x - x_1|^2 / 2; or on the simplex "entropic", sum x ln x.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.FollowTheRegularisedLeader(ol.sets.Ball(1.0))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 0.8, bound 4.5

    References:
        - Shalev-Shwartz (2012). Online Learning and Online Convex Optimization.
          <https://doi.org/10.1561/2200000018>
        - Orabona (2019). A Modern Introduction to Online Learning.
          <https://arxiv.org/abs/1912.13213>
    """

    regulariser: str = field(default="euclidean", static=True, kw_only=True)

    takes_late_outcomes = True

    def check(self) -> None:
        super().check()
        require_regulariser(self, self.regulariser)

    def _range(self, state: LeaderState, point: Array | None = None) -> Array:
        return REGULARISERS[self.regulariser].range(self.domain, state.gradients.high, point)

    def _learning_rate(self, state: LeaderState) -> Scalar:
        played = state.rounds.astype(state.gradients.high.dtype)
        if self.eta is not None:
            return scheduled(self.eta, played)
        lipschitz = 1 if self.lipschitz is None else self.lipschitz
        return jnp.sqrt(self._range(state) / (played + 1)) / lipschitz

    def init(self, size: int, key: Array | None = None) -> LeaderState:
        return LeaderState(empty_sum(size), jnp.int32(0), Steps.start())

    def predict(self, state: LeaderState, context: Context = EMPTY) -> Array:
        dual = -self._learning_rate(state) * state.gradients.value
        return REGULARISERS[self.regulariser].point(self.domain, dual)

    def update(
        self, state: LeaderState, gradient: Array, /, context: Context = EMPTY
    ) -> LeaderState:
        psi, eta = REGULARISERS[self.regulariser], self._learning_rate(state)
        proof = state.proof.add(gradient, context, eta, psi.dual_norm(gradient))
        return LeaderState(state.gradients.add(psi.centred(gradient)), state.rounds + 1, proof)

    def bound(self, state: LeaderState, point: Array | None = None) -> Bound:
        return state.proof.bound(self._range(state, point))

    bound_against = against_points(bound)
