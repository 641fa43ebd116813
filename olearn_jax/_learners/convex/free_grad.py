"""FreeGrad."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import played_state
from olearn_jax._core.logspace import product, safe_log, safe_sqrt
from olearn_jax._learners.convex.base import PointLearner, against_points
from olearn_jax._learners.convex.geometry import deflected, distance_of, outward
from olearn_jax._learners.convex.tally import Seen, Squares, empty_sum, share_of
from olearn_jax._protocol import EMPTY, Assumption, Bound, Context, Scalar, Sum, field, theorem
from olearn_jax.sets._geometry import norm


class Travel(NamedTuple):
    seen: Seen
    farthest: Array
    """The greatest distance from x_1 of a point that was played."""


class FreeGradState(NamedTuple):
    first_hint: Array
    """h_1. Without `lipschitz`, it is 0 until there is a gradient."""
    hint: Array
    gradients: Sum
    squares: Squares
    proof: Travel

    @property
    def root(self) -> Array:
        """sqrt V."""
        return jnp.hypot(self.first_hint, self.squares.root)


class FreeGrad(PointLearner[FreeGradState]):
    """Needs no learning rate, no radius and no bound on the gradients, whose units do not matter.

    Each gradient is clipped to the length h of the longest before it; h_1 is that of the first.
    With S the sum of the clipped gradients, s = |S|, and V = h_1^2 plus the sum of their squares:

        x = x_1 - eps S h_1^2 (2 V + h s) / (2 (V + h s)^2 sqrt V) exp(s^2 / (2 V + 2 h s))

    For any gradients, against a point at distance r from x_1, with m the farthest that it played
    from there, D the diameter, and ln+ = max(ln, 0):

        R <= eps h_1 + r max(2 sqrt(V ln+(2 r V / (eps h_1^2))), 4 h ln(4 h r sqrt V / (eps h_1^2)))
             + (h - h_1) min(r + m, D)

    It keeps to its domain as `Projected` does. In the same way it keeps within the square root of
    the largest float, so that a steady drift of the gradients cannot make it overflow.

    Args:
        domain: The convex set, often `ol.sets.Reals()`.
        lipschitz: h_1, if you know a bound on the gradients. Then nothing is clipped unless it is
            longer, and the last term is 0.
        wealth: eps, the scale of the first steps.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.GradientTrick(ol.FreeGrad(ol.sets.Reals()), ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 6.9, bound 18.5

    References:
        - Mhammedi and Koolen (2020). Lipschitz and Comparator-Norm Adaptivity in Online Learning.
          <https://proceedings.mlr.press/v125/mhammedi20a.html>
        - Cutkosky (2019). Artificial Constraints and Hints for Unbounded Online Learning.
          <https://proceedings.mlr.press/v99/cutkosky19a.html>
    """

    lipschitz: Scalar | None = field(default=None, within="(0, inf)", kw_only=True)
    wealth: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)

    takes_late_outcomes = True

    def init(self, size: int, key: Array | None = None) -> FreeGradState:
        zero = jnp.zeros(())
        hint = zero if self.lipschitz is None else zero + self.lipschitz
        proof = Travel(Seen.start(), zero)
        return FreeGradState(hint, hint, empty_sum(size), Squares(zero, empty_sum()), proof)

    def _bet(self, state: FreeGradState) -> tuple[Array, Array]:
        """x - x_1 by the formula and, if that had to be shortened, the direction of it."""
        # In units of sqrt V, and in logarithms, nothing overflows.
        drift = share_of(-state.gradients.value, state.root)
        s, h = norm(drift), share_of(state.hint, state.root)
        log_gain = (
            jnp.log(self.wealth * (2 + h * s) / 2)
            + 2 * (safe_log(share_of(state.first_hint, state.root)) - jnp.log1p(h * s))
            + s * s / (2 + 2 * h * s)
        )
        log_most = math.log(_reach(drift)) - safe_log(s)
        heading = jnp.where(log_gain > log_most, share_of(drift, s), 0)
        return drift * jnp.exp(jnp.minimum(log_gain, log_most)), heading

    def predict(self, state: FreeGradState, context: Context = EMPTY) -> Array:
        bet, _ = self._bet(state)
        return self.domain.project(self.domain.first_point(bet) + bet)

    def update(
        self, state: FreeGradState, gradient: Array, /, context: Context = EMPTY
    ) -> FreeGradState:
        length, start = norm(gradient), self.domain.first_point(gradient)
        first_hint = jnp.where(state.first_hint == 0, length, state.first_hint)
        hint = jnp.maximum(state.hint, first_hint)
        clipped = gradient * jnp.where(length > hint, share_of(hint, length), 1)

        bet, heading = self._bet(played_state(state, context))
        played = self.domain.project(proposed := start + bet)
        told = deflected(deflected(clipped, outward(proposed, played)), heading)
        farthest = jnp.maximum(state.proof.farthest, norm(played - start))
        return FreeGradState(
            first_hint,
            jnp.maximum(hint, length),
            state.gradients.add(told),
            state.squares.add(norm(told)),
            Travel(state.proof.seen.add(gradient, context), farthest),
        )

    def bound(self, state: FreeGradState, point: Array | None = None) -> Bound:
        like, (seen, farthest) = state.gradients.high, state.proof
        r, first, h = distance_of(self.domain, like, point), state.first_hint, state.hint
        # Before the first gradient the ratios are 0 / 0, and any number serves.
        log_h, log_root = (jnp.log(jnp.maximum(share_of(x, first), 1)) for x in (h, state.root))
        log_r = safe_log(r / self.wealth)
        variance = safe_sqrt(jnp.maximum(math.log(2) + log_r + 2 * log_root, 0))
        ranges = jnp.maximum(math.log(4) + log_r + log_h + log_root, 0)
        slope = jnp.maximum(product(2 * state.root, variance), product(4 * h, ranges))
        clipping = product(h - first, jnp.minimum(r + farthest, self.domain.diameter(like.size)))
        holds = seen.were_timely | {Assumption.PRECISION: (r <= _reach(r)) | (r == jnp.inf)}
        return theorem(self.wealth * first + product(r, slope) + clipping, holds)

    bound_against = against_points(bound)


def _reach(like: Array) -> float:
    return float(jnp.finfo(like.dtype).max) ** 0.5
