"""Online Newton Step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.score import Score, Sum
from olearn_jax._learners.convex.base import LinearGame, PointLearner
from olearn_jax._learners.convex.geometry import (
    diameter_of,
    least_quadratic,
    plus_identity,
    projected,
)
from olearn_jax._learners.convex.gram import Gram
from olearn_jax._learners.convex.tally import Seen, empty_sum
from olearn_jax._protocol import EMPTY, Bound, Context, Game, Move, Scalar, field, theorem


class NewtonState(NamedTuple):
    point: Array
    gram: Gram
    """(gamma D)^2 A = I + sum h h', with h = gamma D g, which has no units."""
    products: Sum
    """sum h h', for the projections."""
    proof: Seen


class OnlineNewtonStep(PointLearner[NewtonState]):
    """Logarithmic regret for alpha-exp-concave losses with |g| <= G, on a domain of diameter D.

    With gamma = min(1 / (G D), alpha) / 2, and A starting at I / (gamma D)^2:

        A <- A + g g',    x <- Proj_A(x - inverse(A) g / gamma)

    where Proj_A projects in the norm of A. Its theorem is about `surrogate_regret`, the largest of
    sum_t r_t - (gamma/2) r_t^2, with r_t = g_t.(x_t - u), which is at least the regret if the
    losses are so curved. `GradientTrick` checks that they are.

        R <= (1 + ln det(I + (gamma D)^2 sum_t g_t g_t')) / (2 gamma)

    A round takes O(d^2) time, or O(d^3) if its step leaves the domain.

    Args:
        domain: A bounded convex set.
        exp_concavity: alpha.
        lipschitz: G. A longer gradient makes the bound not valid.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.OnlineNewtonStep(ol.sets.Ball(1.0), exp_concavity=0.1, lipschitz=4)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 0.8, bound 10.9

    References:
        - Hazan, Agarwal and Kale (2007). Logarithmic Regret Algorithms for Online Convex
          Optimization. <https://doi.org/10.1007/s10994-007-5016-8>
    """

    exp_concavity: Scalar = field(within="(0, inf)")
    lipschitz: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)

    takes_late_outcomes = True

    def check(self) -> None:
        super().check()
        self._require_bounded()

    def _gamma(self, like: Array) -> Array:
        diameter = diameter_of(self.domain, like)
        return jnp.minimum(1 / (self.lipschitz * diameter), self.exp_concavity) / 2

    def init(self, size: int, key: Array | None = None) -> NewtonState:
        point = self.domain.first_point(jnp.zeros(size))
        return NewtonState(point, Gram.start(size), empty_sum(size, size), Seen.start())

    def predict(self, state: NewtonState, context: Context = EMPTY) -> Array:
        return state.point

    def update(
        self, state: NewtonState, gradient: Array, /, context: Context = EMPTY
    ) -> NewtonState:
        diameter = diameter_of(self.domain, gradient)
        h = self._gamma(gradient) * diameter * gradient
        gram, target = state.gram.add(h), state.point - diameter * state.gram.gain(h)
        products = state.products.add(jnp.outer(h, h))
        point = projected(self.domain, target, gram, lambda: plus_identity(products.value))
        return NewtonState(point, gram, products, state.proof.add(gradient, context))

    def bound(self, state: NewtonState) -> Bound:
        value = (1 + state.gram.log_det) / (2 * self._gamma(state.point))
        return theorem(value, state.proof.were_within(self.lipschitz))

    @property
    def game(self) -> Game:
        return ExpConcaveGame(domain=self.domain, learner=self)


class ExpConcaveGame(LinearGame):
    """A fixed point u pays g.u + (gamma/2) (g.(x - u))^2. Points are measured from x_1."""

    learner: OnlineNewtonStep = field(kw_only=True)

    comparator = "best point with curvature"
    pays_dot_or_mix = True
    curvature = property(lambda self: ("exp-concavity", self.learner.exp_concavity))

    def score(self, move: Move, gradient: Array, /) -> Score:
        gamma = self.learner._gamma(gradient)
        r = (gradient * (move.action - self.domain.first_point(gradient))).sum()
        rivals = (1 - gamma * r) * gradient, jnp.outer(gamma * gradient, gradient)
        return Score((move.action * gradient).sum(), r - gamma * r * r / 2, rivals)

    def regret(self, totals: Sum) -> tuple[Array, None]:
        total = totals.value
        return total.charge - least_quadratic(self.domain, *total.rivals), None
