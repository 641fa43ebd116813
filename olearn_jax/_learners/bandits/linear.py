"""LinUCB."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Assumptions, Bound
from olearn_jax._core.context import Context, as_arrays
from olearn_jax._core.logspace import safe_sqrt
from olearn_jax._core.truth import Truth
from olearn_jax._learners.bandits import contexts
from olearn_jax._learners.bandits.base import Bandit, BanditState, at_least, were_timely
from olearn_jax._learners.convex.gram import Ridge
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._protocol import Assumption, Game, Move, Scalar, Sum, field
from olearn_jax.sets._geometry import dot, rounding


class Regression(NamedTuple):
    fit: Ridge
    proof: Sum
    """The sum of the widths played."""


class LinUCB(Bandit):
    """Optimism for losses that are linear in each arm's features x, with unknown coefficients.

    With V = ridge I + sum x x' and b = sum l x over the arms played, and G = ln det(V / ridge), it
    plays the least

        x' inverse(V) b - beta sqrt(x' inverse(V) x)
        beta = sqrt(ridge) radius + noise sqrt(2 ln(1 / delta) + G)

    For features of shape (K, d), the size of `init` is d. For features of shape (d,), as from
    `adversaries.Classification`, each arm has its own coefficients, and the size is (K, d). A round
    takes O(K d^2) time. It draws among the arms whose indices tie up to rounding.

    Regret is against the best arm of each context. With probability 1 - delta, the `pseudo_regret`
    is at most beta_T sqrt(8 T G_T), if no gap is above 2 beta_1. `bound.tightest` also uses twice
    the sum of the widths played. The bound is valid only against `adversaries.LinearArms`, whose
    assumptions the engine checks.

    Args:
        ridge: The regularisation.
        radius: A bound on the length of the coefficients.
        noise: The subgaussian constant of the noise.
        delta: The probability with which the bound may fail.
        beta: A constant in place of the formula, as is usual in practice. It has no theorem.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.LinUCB()
        >>> context = ol.Context(features=[[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]])
        >>> state = learner.init(2)
        >>> state = learner.observe(state, arm=0, loss=1.0, context=context)
        >>> print(*(f"{x:.2f}" for x in learner.indices(state, context)))
        -1.12 -2.29 -1.78

    References:
        - Abbasi-Yadkori, Pal and Szepesvari (2011). Improved Algorithms for Linear Stochastic
          Bandits.
          <https://proceedings.neurips.cc/paper_files/paper/2011/file/e1d5be1c7f2f456670de3d53c7b54f4a-Paper.pdf>
    """

    ridge: Scalar = field(default=1.0, within="(0, inf)")
    radius: Scalar = field(default=1.0, within="[0, inf)", kw_only=True)
    noise: Scalar = field(default=0.5, within="[0, inf)", kw_only=True)
    delta: Scalar = field(default=0.05, within="(0, 1)", kw_only=True)
    beta: Scalar | None = field(default=None, within="[0, inf)", kw_only=True)

    reads = ("features",)
    assumes_unit_losses = needs_key = False
    sums_to_one = True

    def init_own(self, size: contexts.Size, key: Array | None) -> Regression:
        fit = contexts.first_models(lambda d: Ridge.start(d, self.ridge), size)
        return Regression(fit, empty_sum())

    def indices(self, state: BanditState, context: Context) -> Array:
        """Each arm's index for the coming round."""
        return jnp.subtract(*self._means_and_widths(state.own, as_arrays(context)))

    def choose(self, own: Regression, context: Context) -> Array:
        means, widths = self._means_and_widths(own, context)
        indices, slack = means - widths, rounding(means) * (abs(means) + widths)
        # Features of one length tie in the first round, and rounding must not choose among them.
        return at_least(jnp.where(indices <= indices.min() + slack, indices.min(), indices))

    def learn(self, own: Regression, move: Move, arm: Array, loss: Array) -> Regression:
        _, widths = self._means_and_widths(own, move.context)
        features = move.context.needed("features")
        fit = contexts.after_playing(arm, own.fit, features, lambda fit, x: fit.add(x, loss))
        return Regression(fit, own.proof.add(widths[arm]))

    def bound(self, state: BanditState) -> Bound:
        if self.beta is not None:
            return NO_THEOREM
        gain = state.own.fit.gram.log_det.sum()
        value = self._beta(gain) * jnp.sqrt(8 * state.t * gain)
        bound = Bound(value, kind="likely", delta=self.delta, _of_gaps=True)
        return bound.or_tighter(2 * state.own.proof.value).provided(were_timely(state))

    @property
    def game(self) -> Game:
        return LinearBanditGame(learner=self)

    def _beta(self, gain: Scalar) -> Scalar:
        if self.beta is not None:
            return self.beta
        return self.ridge**0.5 * self.radius + self.noise * jnp.sqrt(gain - 2 * jnp.log(self.delta))

    def _means_and_widths(self, own: Regression, context: Context) -> tuple[Array, Array]:
        gram, coefficients = own.fit.gram, own.fit.coefficients
        x = contexts.features_for(context, coefficients.shape)
        if x.ndim == 2:
            means, leverages = dot(x, coefficients), gram.leverage(x)
        else:
            means, leverages = dot(coefficients, x), jax.vmap(lambda own: own.leverage(x))(gram)
        return means, self._beta(gram.log_det.sum()) * safe_sqrt(leverages)


class LinearBanditGame(contexts.ContextualGame):
    learner: LinUCB = field(kw_only=True)

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        if truth.linear is None or truth.means is None:
            return {Assumption.LINEAR: False}
        (radius, noise), learner = truth.linear, self.learner
        fits = (radius <= learner.radius) & (noise <= learner.noise)
        return {Assumption.LINEAR: fits & (jnp.ptp(truth.means) <= 2 * learner._beta(0.0))}
