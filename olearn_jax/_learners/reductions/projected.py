"""From learning without constraints to learning in a convex set."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.proofs import OnlyProof
from olearn_jax._learners.convex.base import LinearGame, against_points
from olearn_jax._learners.convex.geometry import deflected, outward
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.reductions.base import Nested
from olearn_jax._learners.reductions.on_points import OnPoints
from olearn_jax._protocol import Bound, Context, Game, Move, Sum
from olearn_jax.against import Point
from olearn_jax.sets import ConvexSet
from olearn_jax.sets._base import require_set


class Projected(OnPoints):
    """Keeps a learner to a convex set, at no cost in its bound.

    If the inner learner proposes z, this plays x = Proj(z). With n the unit vector along z - x, the
    inner learner is told

        g' = g - min(0, g.n) n

    Then |g'| <= |g|, and g.(x - u) <= g'.(z - u) for every u in the set. So the inner learner's
    bound at u holds unchanged.

    Args:
        learner: A learner whose own domain contains this one, such as `ol.sets.Reals()`.
        domain: The convex set.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.Projected(ol.CoinBetting(ol.sets.Reals(), lipschitz=4), ol.sets.Ball(1.0))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 19, bound 173

    References:
        - Cutkosky and Orabona (2018). Black-Box Reductions for Parameter-free Online Learning in
          Banach Spaces. <https://proceedings.mlr.press/v75/cutkosky18a.html>
    """

    domain: ConvexSet

    def check(self) -> None:
        super().check()
        require_set(self, self.domain)

    def init_own(self, size: int, key: Array | None) -> OnlyProof[Sum]:
        """The sum of the gradients, which says where the best point is."""
        return OnlyProof(empty_sum(size))

    def reweigh(self, own: OnlyProof[Sum], weights: Array, context: Context) -> Array:
        return self.domain.project(weights)

    def translate(
        self, own: OnlyProof[Sum], move: Move, gradient: Array, /
    ) -> tuple[Array, OnlyProof[Sum]]:
        normal = outward(move.inner.weights, self.domain.project(move.inner.weights))
        return deflected(gradient, normal), OnlyProof(own.proof.add(gradient))

    def bound(self, state: Nested, point: Array | None = None) -> Bound:
        if point is not None:
            return self.learner.bound_against(state.inner, Point(point))
        best = self.domain.extreme_point(-state.own.proof.value)
        exists = jnp.isfinite(best).all()
        best = jnp.where(exists, best, self.domain.first_point(best))
        return self.bound(state, best).plus(jnp.where(exists, 0, jnp.inf))

    bound_against = against_points(bound)

    @property
    def game(self) -> Game:
        return LinearGame(domain=self.domain)
