"""Online mirror descent."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.convex.base import PointLearner, against_points
from olearn_jax._learners.convex.regularisers import REGULARISERS, require_regulariser
from olearn_jax._learners.convex.tally import Steps
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, field, theorem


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
        require_regulariser(self, self.regulariser)

    def init(self, size: int, key: Array | None = None) -> MirrorState:
        zeros = jnp.zeros(size)
        return MirrorState(zeros, Steps.start(), nothing_lost(dual=zeros))

    def predict(self, state: MirrorState, context: Context = EMPTY) -> Array:
        return REGULARISERS[self.regulariser].point(self.domain, state.dual)

    def update(
        self, state: MirrorState, gradient: Array, /, context: Context = EMPTY
    ) -> MirrorState:
        psi = REGULARISERS[self.regulariser]
        step = -self.eta * psi.centred(gradient)
        moved = add_to(state, dual=step - psi.offset(state.dual + step))
        return moved._replace(
            dual=psi.projected_dual(self.domain, moved.dual),
            proof=state.proof.add(gradient, context, self.eta, psi.dual_norm(gradient)),
        )

    def bound(self, state: MirrorState, point: Array | None = None) -> Bound:
        psi_range = REGULARISERS[self.regulariser].range(self.domain, state.dual, point)
        value = over_rate(psi_range, self.eta) + state.proof.cost.value
        return theorem(value, state.proof.seen.were_timely)

    bound_against = against_points(bound)
