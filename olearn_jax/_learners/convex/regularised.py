"""Mirror descent and Follow the Regularised Leader, and then their regularisers psi."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import product, safe_log, softmax
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.convex.base import PointLearner, ScheduledLearner, against_points
from olearn_jax._learners.convex.geometry import distance_of, first_point
from olearn_jax._learners.convex.tally import Steps, empty_sum
from olearn_jax._learners.learning_rates import over_rate, scheduled
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, Sum, field, theorem
from olearn_jax.sets import ConvexSet, Simplex
from olearn_jax.sets._geometry import norm


class MirrorState(NamedTuple):
    dual: Array
    """The gradient of psi at the point. Entropic weights themselves would underflow."""
    proof: Steps
    lost: Lost


class MirrorDescent(PointLearner[MirrorState]):
    """Gradient descent in the geometry of a regulariser.

        x <- argmin_y eta g.y + B(y, x), with B the Bregman divergence of a regulariser psi.

    The Euclidean one gives gradient descent, and the entropic one exponentiated gradient. For any
    gradients, with |g| the Euclidean norm or, for the entropy, half the span of g:

        R(u) <= (psi(u) - min psi) / eta + (eta / 2) sum_t |g_t|^2

    The learning rate is fixed, because with a falling one the entropic form can have linear regret;
    use `FollowTheRegularisedLeader` for that.

    Args:
        domain: The convex set.
        eta: The learning rate.
        regulariser: "euclidean", |x - x_1|^2 / 2; or on the simplex "entropic", sum x ln x.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.MirrorDescent(ol.sets.Ball(1.0), eta=0.1)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 0.9, bound 1.8

    References:
        - Shalev-Shwartz (2012). Online Learning and Online Convex Optimization.
          <https://doi.org/10.1561/2200000018>
    """

    eta: Scalar = field(within="[0, inf)")
    regulariser: str = field(default="euclidean", static=True, kw_only=True)

    takes_late_outcomes = True

    def check(self) -> None:
        super().check()
        _require_regulariser(self, self.regulariser)

    def init(self, size: int, key: Array | None = None) -> MirrorState:
        zeros = jnp.zeros(size)
        return MirrorState(zeros, Steps.start(), nothing_lost(dual=zeros))

    def predict(self, state: MirrorState, context: Context = EMPTY) -> Array:
        return _REGULARISERS[self.regulariser].point(self.domain, state.dual)

    def update(
        self, state: MirrorState, gradient: Array, /, context: Context = EMPTY
    ) -> MirrorState:
        psi = _REGULARISERS[self.regulariser]
        step = -self.eta * psi.centred(gradient)
        moved = add_to(state, dual=step - psi.offset(state.dual + step))
        return moved._replace(
            dual=psi.projected_dual(self.domain, moved.dual),
            proof=state.proof.add(gradient, context, self.eta, psi.dual_norm(gradient)),
        )

    def bound(self, state: MirrorState, point: Array | None = None) -> Bound:
        psi_range = _REGULARISERS[self.regulariser].range(self.domain, state.dual, point)
        value = over_rate(psi_range, self.eta) + state.proof.cost.value
        return theorem(value, state.proof.seen.were_timely)

    bound_against = against_points(bound)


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
        _require_regulariser(self, self.regulariser)

    def _range(self, state: LeaderState, point: Array | None = None) -> Array:
        return _REGULARISERS[self.regulariser].range(self.domain, state.gradients.high, point)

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
        return _REGULARISERS[self.regulariser].point(self.domain, dual)

    def update(
        self, state: LeaderState, gradient: Array, /, context: Context = EMPTY
    ) -> LeaderState:
        psi, eta = _REGULARISERS[self.regulariser], self._learning_rate(state)
        proof = state.proof.add(gradient, context, eta, psi.dual_norm(gradient))
        return LeaderState(state.gradients.add(psi.centred(gradient)), state.rounds + 1, proof)

    def bound(self, state: LeaderState, point: Array | None = None) -> Bound:
        return state.proof.bound(self._range(state, point))

    bound_against = against_points(bound)


class Euclidean:
    """psi(x) = |x - x_1|^2 / 2."""

    def point(self, domain: ConvexSet, dual: Array) -> Array:
        """The point of the domain that maximises dual.x - psi(x)."""
        return domain.project(first_point(domain, dual) + dual)

    def projected_dual(self, domain: ConvexSet, dual: Array) -> Array:
        """The gradient of psi at that point."""
        return self.point(domain, dual) - first_point(domain, dual)

    def offset(self, dual: Array) -> Array | float:
        """A constant that can be taken from the dual, to keep it small."""
        return 0.0

    def centred(self, gradient: Array) -> Array:
        """The gradient, less any part that cannot move the point."""
        return gradient

    def dual_norm(self, gradient: Array) -> Array:
        return norm(gradient)

    def range(self, domain: ConvexSet, like: Array, point: Array | None = None) -> Array:
        """psi(point) - min psi or, without a point, the most that it can be."""
        return distance_of(domain, like, point) ** 2 / 2


class Entropic:
    """psi(x) = sum_k x_k ln x_k on the simplex, where adding a constant to a dual does nothing."""

    def point(self, domain: ConvexSet, dual: Array) -> Array:
        return softmax(dual)

    def projected_dual(self, domain: ConvexSet, dual: Array) -> Array:
        return dual

    def offset(self, dual: Array) -> Array:
        return lax.stop_gradient(dual.max())

    def centred(self, gradient: Array) -> Array:
        return gradient - lax.stop_gradient(gradient.min())

    def dual_norm(self, gradient: Array) -> Array:
        return (gradient.max() - gradient.min()) / 2

    def range(self, domain: ConvexSet, like: Array, point: Array | None = None) -> Array:
        if point is None:
            return jnp.asarray(math.log(like.size), like.dtype)
        masses = jnp.maximum(point, 0)
        return jnp.maximum(math.log(like.size) + product(masses, safe_log(masses)).sum(), 0)


_REGULARISERS: dict[str, Euclidean | Entropic] = {"euclidean": Euclidean(), "entropic": Entropic()}


def _require_regulariser(learner: PointLearner, regulariser: object) -> None:
    name = type(learner).__name__
    if not isinstance(regulariser, str) or regulariser not in _REGULARISERS:
        raise ValueError(
            f'{name}\'s regulariser must be "euclidean" or "entropic", not {regulariser!r}'
        )
    if regulariser == "entropic" and not isinstance(learner.domain, Simplex):
        raise ValueError(
            f"{name}'s entropic regulariser needs the domain ol.sets.Simplex(), "
            f"not a {type(learner.domain).__name__}"
        )
