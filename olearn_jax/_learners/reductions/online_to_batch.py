"""From online learning to stochastic optimisation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import or_no_theorem
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._protocol import Bound, Context, Move, Scalar, Sum, field
from olearn_jax.against import Point


class Average(NamedTuple):
    rounds: Array
    sums: Sum[tuple[Array, Array]]
    """Of a_t z_t, and of a_t."""


class OnlineToBatch(Reduction):
    """Minimises a convex F from noisy gradients, with the average of a learner's points.

    The inner learner plays z_t, and m_t is the mean of z_1, ..., z_t with weights a_t = t^power.
    This plays y_t, where the gradient g_t is taken, and tells the inner learner a_t g_t:

        y_t = (1 - beta) z_t + beta m_t

    If each g_t is an unbiased gradient of F, as it is on independent examples, then for every point
    u, with R(u) the inner learner's regret:

        E F(m_T) - F(u) <= E R(u) / (a_1 + ... + a_T)

    With exact gradients that holds on every run. A second pass over a data set is not unbiased.
    `average` gives m_T, which a recorded function reads as `round.average`, and `excess_bound` the
    right-hand side. The regret of the y_t themselves has a bound only if beta and power are 0.

    Args:
        learner: A learner on a convex set. With a power, use one that adapts to the gradients'
            size, such as `AdaGrad` or `FreeGrad`.
        beta: 0 is the classical conversion. 1 is the anytime one, which plays the average itself.
            Values between are schedule-free averaging.
        power: 0 weighs all rounds alike, and 1 in proportion to t.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.OnlineToBatch(ol.AdaGrad(ol.sets.Ball(1.0)))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"excess loss at most {learner.excess_bound(result.state).value:.3f}")
        excess loss at most 0.019

    References:
        - Cutkosky (2019). Anytime Online-to-Batch, Optimism and Acceleration.
          <https://proceedings.mlr.press/v97/cutkosky19a.html>
        - Defazio et al. (2024). The Road Less Scheduled. <https://arxiv.org/abs/2405.15682>
    """

    beta: Scalar = field(default=1.0, within="[0, 1]")
    power: Scalar = field(default=0.0, within="[0, inf)", kw_only=True)

    reads = ()
    lifts_every_bound = True

    def check(self) -> None:
        super().check()
        self._require_feedback("gradient")

    def _weight(self, own: Average) -> Array:
        return (own.rounds + 1).astype(own.sums.high[1].dtype) ** self.power

    def init_own(self, size: int, key: Array | None) -> Average:
        return Average(jnp.int32(0), Sum.zeros_like((jnp.zeros(size), jnp.zeros(()))))

    def reweigh(self, own: Average, z: Array, context: Context) -> Array:
        (points, total), a = own.sums.value, self._weight(own)
        return (1 - self.beta) * z + self.beta * (points + a * z) / (total + a)

    def translate(self, own: Average, move: Move, gradient: Array, /) -> tuple[Array, Average]:
        a = self._weight(own)
        return a * gradient, Average(own.rounds + 1, own.sums.add((a * move.inner.weights, a)))

    def lift_bound(self, own: Average, bound: Bound) -> Bound:
        return or_no_theorem(self._is_classical, bound)

    def average(self, state: Nested) -> Array:
        """m_T. Before round 1, it is the first point."""
        points, total = state.own.sums.value
        return jnp.where(total == 0, self.weights(state), points / jnp.maximum(total, 1))

    def excess_bound(self, state: Nested, point: Array | None = None) -> Bound:
        """What bounds F(m_T) - F(u) in the mean, for this point u or else for all of the domain."""
        if point is None:
            regret = self.learner.bound(state.inner)
        else:
            regret = self.learner.bound_against(state.inner, Point(point))
        # A theorem that assumes curvature needs the loss's own gradient at the learner's own point.
        applies = self._is_classical | (self.learner.game.curvature is None)
        total = state.own.sums.value[1]
        excess = regret.times(1 / jnp.maximum(total, 1)).replace(kind="iid")
        return or_no_theorem(applies & (total > 0), excess)

    @property
    def _is_classical(self) -> Array:
        return jnp.equal(self.beta, 0) & jnp.equal(self.power, 0)
