"""Projected online gradient descent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import product
from olearn_jax._core.score import Score, Sum
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.convex.base import LinearGame, PointLearner, ScheduledLearner
from olearn_jax._learners.convex.geometry import diameter_of, distance_of
from olearn_jax._learners.convex.tally import Steps
from olearn_jax._learners.learning_rates import scheduled, sum_of_rates
from olearn_jax._protocol import EMPTY, Bound, Context, Game, Move, Scalar, field, theorem
from olearn_jax.against import Movement, Point, Rival
from olearn_jax.sets._geometry import norm


class DescentState(NamedTuple):
    point: Array
    rounds: Array
    proof: Steps
    lost: Lost

    @property
    def t(self) -> Array:
        return self.rounds.astype(self.point.dtype)


class Descent(PointLearner[DescentState]):
    """x <- Proj(x - eta_t g). Subclasses give the rate and the bound."""

    takes_late_outcomes = True

    def _learning_rate(self, state: DescentState) -> Scalar:
        raise NotImplementedError

    def init(self, size: int, key: Array | None = None) -> DescentState:
        point = self.domain.first_point(jnp.zeros(size))
        return DescentState(point, jnp.int32(0), Steps.start(), nothing_lost(point=point))

    def predict(self, state: DescentState, context: Context = EMPTY) -> Array:
        return state.point

    def update(
        self, state: DescentState, gradient: Array, /, context: Context = EMPTY
    ) -> DescentState:
        eta = self._learning_rate(state)
        moved = add_to(state, point=-eta * gradient)
        return moved._replace(
            point=self.domain.project(moved.point),
            rounds=state.rounds + 1,
            proof=state.proof.add(gradient, context, eta, norm(gradient)),
        )


class GradientDescent(Descent, ScheduledLearner[DescentState]):
    """Projected online subgradient descent, x <- Proj(x - eta_t g), from the point nearest to 0.

    For any gradients and learning rates that never rise, on a domain of diameter D:

        R <= D^2 / (2 eta_T) + sum_t eta_t |g_t|^2 / 2

    By default eta_t = D / (G sqrt t), for which that is at most (3/2) G D sqrt T if every |g_t| <=
    G. With a fixed learning rate, the distance from x_1 to the comparator replaces D. Against
    moving points of path length P, D^2 + 2 D P replaces D^2.

    Args:
        domain: The convex set. The default learning rates need a bounded one.
        eta: A learning rate, or a schedule from `ol.schedules` or optax, whose step 0 is round 1.
        lipschitz: G, the length of gradient that the default learning rates expect; by default 1.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.GradientDescent(ol.sets.Ball(1.0), lipschitz=4)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.0f}")
        regret 0.4, bound 90

    References:
        - Zinkevich (2003). Online Convex Programming and Generalized Infinitesimal Gradient Ascent.
          <https://dl.acm.org/doi/10.5555/3041838.3041955>
    """

    def _learning_rate(self, state: DescentState) -> Scalar:
        if self.eta is not None:
            return scheduled(self.eta, state.t)
        lipschitz = 1 if self.lipschitz is None else self.lipschitz
        return diameter_of(self.domain, state.point) / (lipschitz * jnp.sqrt(state.t + 1))

    def bound(self, state: DescentState, point: Array | None = None) -> Bound:
        if self.eta is None or callable(self.eta):
            return state.proof.bound(diameter_of(self.domain, state.point) ** 2 / 2)
        return state.proof.bound(distance_of(self.domain, state.point, point) ** 2 / 2)

    def bound_against(self, state: DescentState, rival: Rival) -> Bound:
        if isinstance(rival, Point):
            bound = GradientDescent.bound(self, state, rival.point)
            return bound.provided(self.game.covers(rival.point))
        if not isinstance(rival, Movement):
            return super().bound_against(state, rival)
        diameter = diameter_of(self.domain, state.point)
        return state.proof.bound(diameter**2 / 2 + product(diameter, rival.path_length))

    def delayed_bound(self, state: DescentState, delay: int, pending: Array) -> Bound:
        """Each point played is at most `delay` steps from where it would be without the delay."""
        steps, seen = state.proof, state.proof.seen
        if callable(self.eta):
            total, _ = sum_of_rates(self.eta, seen.rounds, seen.t.dtype)
        else:
            total = product(steps.last, seen.t) * (2 if self.eta is None else 1)
        late = product(diameter_of(self.domain, state.point), jax.vmap(norm)(pending).sum())
        on_time = state._replace(proof=steps._replace(seen=seen._replace(on_time=jnp.array(True))))
        return self.bound(on_time).plus(delay * total * seen.longest * seen.longest + late)


class StronglyConvexDescent(Descent):
    """Gradient descent with eta_t = 1 / (mu t), for losses that are mu-strongly convex.

    Its theorem is about `surrogate_regret`, the largest of
    sum_t g_t.(x_t - u) - (mu/2) |x_t - u|^2, which is at least the regret if the losses are so
    curved. `GradientTrick` checks that they are. For any gradients, with G the longest:

        R <= sum_t |g_t|^2 / (2 mu t) <= G^2 (1 + ln T) / (2 mu)

    Args:
        domain: The convex set, which may be unbounded.
        strong_convexity: mu.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.StronglyConvexDescent(ol.sets.Ball(1.0), strong_convexity=2)
        >>> learner = ol.GradientTrick(inner, lambda x, y: ((x - y) ** 2).sum())
        >>> adversary = [[0.0, 0.5], [0.5, 0.0]] * 250
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.2, bound 1.2

    References:
        - Hazan, Agarwal and Kale (2007). Logarithmic Regret Algorithms for Online Convex
          Optimization. <https://doi.org/10.1007/s10994-007-5016-8>
    """

    strong_convexity: Scalar = field(within="(0, inf)")

    def _learning_rate(self, state: DescentState) -> Scalar:
        return 1 / (self.strong_convexity * (state.t + 1))

    def bound(self, state: DescentState) -> Bound:
        return theorem(state.proof.cost.value, state.proof.seen.were_timely)

    @property
    def game(self) -> Game:
        return StronglyConvexGame(domain=self.domain, mu=self.strong_convexity)


class StronglyConvexGame(LinearGame):
    """A fixed point u pays g.u + (mu/2) |x - u|^2. Points are measured from x_1."""

    mu: Scalar = field(kw_only=True)

    comparator = "best point with curvature"
    pays_dot_or_mix = True
    curvature = property(lambda self: ("strong convexity", self.mu))

    def score(self, move: Move, gradient: Array, /) -> Score:
        x = move.action - self.domain.first_point(gradient)
        rivals = gradient - self.mu * x, jnp.asarray(self.mu, gradient.dtype)
        charge = (x * (gradient - self.mu * x / 2)).sum()
        return Score((move.action * gradient).sum(), charge, rivals)

    def regret(self, totals: Sum) -> tuple[Array, None]:
        total = totals.value
        linear, curvature = total.rivals
        start = self.domain.first_point(linear)
        u = self.domain.project(start - linear / jnp.where(curvature > 0, curvature, 1)) - start
        return total.charge - (u * (linear + curvature * u / 2)).sum(), None
