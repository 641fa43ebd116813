"""AdaGrad."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._learners.convex.base import PointLearner
from olearn_jax._learners.convex.geometry import diameter_of
from olearn_jax._learners.convex.tally import Seen, Squares, empty_sum, share_of
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, field, theorem
from olearn_jax.sets import Box
from olearn_jax.sets._base import is_a
from olearn_jax.sets._geometry import norm


class AdaGradState(NamedTuple):
    point: Array
    squares: Squares
    proof: Seen


class AdaGrad(PointLearner[AdaGradState]):
    """Gradient descent with eta_t = c D / sqrt(2 sum_{s <= t} |g_s|^2), where D is the diameter.

    It needs no bound on the gradients, and their units do not matter. For any gradients:

        R <= (c + 1/c) D sqrt(sum_t |g_t|^2 / 2)

    The diagonal form does the same in each coordinate of a box, and sums the bounds.

    Args:
        domain: A bounded convex set.
        diagonal: Give each coordinate its own learning rate. The domain must then be a `Box`.
        scale: c. The bound is least at 1, but smaller steps often do better on easy data.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.AdaGrad(ol.sets.Ball(1.0))
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 2.4, bound 11.3

    References:
        - Duchi, Hazan and Singer (2011). Adaptive Subgradient Methods for Online Learning and
          Stochastic Optimization. <https://jmlr.org/papers/v12/duchi11a.html>
        - McMahan and Streeter (2010). Adaptive Bound Optimization for Online Convex Optimization.
          <https://arxiv.org/abs/1002.4908>
    """

    diagonal: bool = field(default=False, static=True, kw_only=True)
    scale: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)

    takes_late_outcomes = True

    def check(self) -> None:
        super().check()
        self._require_bounded()
        if self.diagonal and not is_a(self.domain, Box):
            raise ValueError(
                f"diagonal AdaGrad needs an ol.sets.Box, not a {type(self.domain).__name__}"
            )

    def _diameters(self, like: Array) -> Array:
        if self.diagonal and is_a(self.domain, Box):
            return jnp.asarray(self.domain.high - self.domain.low, like.dtype)
        return diameter_of(self.domain, like)

    def init(self, size: int, key: Array | None = None) -> AdaGradState:
        total = empty_sum(size) if self.diagonal else empty_sum()
        point = self.domain.first_point(jnp.zeros(size))
        return AdaGradState(point, Squares(total.high, total), Seen.start())

    def predict(self, state: AdaGradState, context: Context = EMPTY) -> Array:
        return state.point

    def update(
        self, state: AdaGradState, gradient: Array, /, context: Context = EMPTY
    ) -> AdaGradState:
        squares = state.squares.add(abs(gradient) if self.diagonal else norm(gradient))
        step = self._diameters(gradient) * share_of(gradient, 2**0.5 * squares.root)
        point = self.domain.project(state.point - self.scale * step)
        return AdaGradState(point, squares, state.proof.add(gradient, context))

    def bound(self, state: AdaGradState) -> Bound:
        value = 2**0.5 * (self._diameters(state.point) * state.squares.root).sum()
        return theorem((self.scale + 1 / self.scale) / 2 * value, state.proof.were_timely)
