"""MetaGrad."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import normalise, weighted_mean
from olearn_jax._learners.convex.base import HorizonLearner, against_points
from olearn_jax._learners.convex.geometry import diameter_of, plus_identity, projected
from olearn_jax._learners.convex.gram import Gram
from olearn_jax._learners.convex.tally import Seen
from olearn_jax._learners.experts.cumulative import CumulativeState
from olearn_jax._learners.experts.hedge import AggregatingAlgorithm
from olearn_jax._protocol import EMPTY, Bound, Context, Sum, theorem


class Moments(NamedTuple):
    """Of h = g / G and r = h.(x - x_1) / D, which have no units: h h', h, r h and r^2."""

    products: Array
    gradient: Array
    cross: Array
    square: Array


class MetaGradState(NamedTuple):
    master: CumulativeState
    points: Array
    grams: Gram
    """Each copy's A_i."""
    moments: Sum
    proof: Seen


class MetaGrad(HorizonLearner[MetaGradState]):
    """Adapts to unknown curvature: the Aggregating Algorithm over Newton steps at many step sizes.

    For each eta_i = 2^-i / (5 D G), a Newton step keeps a point y_i for the surrogate loss z + z^2,
    with z = eta_i g.(y_i - x). The Aggregating Algorithm weighs them by that loss, and it plays
    x = sum p_i eta_i y_i / sum p_i eta_i. If every |g_t| <= G, then against any point u, with
    V = sum_t (g_t.(x_t - u))^2 and A_i = I + 2 (eta_i D)^2 sum_t g_t g_t':

        R <= min_i eta_i V + [|u - x_1|^2 / (2 D^2) + ln(1 / prior_i) + ln det(A_i) / 2] / eta_i

    At the best point of a curved loss, that is of order d ln T. A round takes O(d^2 ln T) time, or
    O(d^3 ln T) if a copy's step leaves the domain.

    Args:
        domain: A bounded convex set, of diameter D.
        horizon: T, which sets the number of learning rates. The bound holds after it too. Leave it
            out only inside `Doubling`.
        lipschitz: G. A longer gradient makes the bound not valid.

    Example:
        >>> import olearn_jax as ol
        >>> inner = ol.MetaGrad(ol.sets.Ball(1.0), horizon=500, lipschitz=4)
        >>> learner = ol.GradientTrick(inner, ol.losses.Square())
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 0.9, bound 23.8

    References:
        - Van Erven and Koolen (2016). MetaGrad: Multiple Learning Rates in Online Learning.
          <https://arxiv.org/abs/1604.08740>
    """

    def _parts(self, like: Array) -> tuple[Array, AggregatingAlgorithm]:
        """The learning rates, times D G, and the learner that weighs them."""
        i, prior = self._copies(lambda rounds, xp: xp.log2(rounds) / 2, like)
        return jnp.asarray(0.5**i / 5, like.dtype), AggregatingAlgorithm(1.0, prior=prior)

    def init(self, size: int, key: Array | None = None) -> MetaGradState:
        zeros = jnp.zeros(size)
        rates, master = self._parts(zeros)
        points = jnp.tile(self.domain.first_point(zeros), (rates.size, 1))
        moments = Sum.zeros_like(Moments(jnp.zeros((size, size)), zeros, zeros, jnp.zeros(())))
        grams = jax.vmap(lambda: Gram.start(size), axis_size=rates.size)()
        return MetaGradState(master.init(rates.size), points, grams, moments, Seen.start())

    def predict(self, state: MetaGradState, context: Context = EMPTY) -> Array:
        rates, master = self._parts(state.points)
        return weighted_mean(normalise(rates * master.predict(state.master)), state.points)

    def update(
        self, state: MetaGradState, gradient: Array, /, context: Context = EMPTY
    ) -> MetaGradState:
        (rates, master), diameter = self._parts(gradient), diameter_of(self.domain, gradient)
        x, h = self.predict(state), gradient / self.lipschitz
        z = rates * (h * (state.points - x)).sum(1) / diameter
        r = (h * (x - self.domain.first_point(h))).sum() / diameter
        moments = state.moments.add(Moments(jnp.outer(h, h), h, r * h, r * r))

        def step(point: Array, before: Gram, eta: Array, z: Array) -> tuple[Array, Gram]:
            def matrix() -> Array:
                return plus_identity(2 * eta**2 * moments.value.products)

            row = 2**0.5 * eta * h
            target = point - diameter * (1 + 2 * z) / 2**0.5 * before.gain(row)
            gram = before.add(row)
            return projected(self.domain, target, gram, matrix), gram

        points, grams = jax.vmap(step)(state.points, state.grams, rates, z)
        judged = master.update(state.master, z + z * z)
        return MetaGradState(judged, points, grams, moments, state.proof.add(gradient, context))

    def bound(self, state: MetaGradState, point: Array | None = None) -> Bound:
        total = state.moments.value
        best = self.domain.extreme_point(-total.gradient) if point is None else point
        (rates, master), diameter = self._parts(total.cross), diameter_of(self.domain, total.cross)
        u = (best - self.domain.first_point(best)) / diameter
        variance = total.square + (u * ((total.products * u).sum(1) - 2 * total.cross)).sum()
        costs = (u * u).sum() / 2 + master.bound(state.master).each + state.grams.log_det / 2
        least = (rates * jnp.maximum(variance, 0) + costs / rates).min()
        return theorem(self.lipschitz * diameter * least, state.proof.were_within(self.lipschitz))

    bound_against = against_points(bound)
