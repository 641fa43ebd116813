"""LinUCB."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Assumptions, Bound
from olearn_jax._core.context import Context, as_arrays
from olearn_jax._core.logspace import safe_sqrt
from olearn_jax._core.truth import Truth
from olearn_jax._learners.bandits.base import Bandit, BanditGame, BanditState, at_least
from olearn_jax._learners.convex.gram import Ridge
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._protocol import Assumption, Game, Move, Scalar, Sum, field
from olearn_jax.sets._geometry import dot, rounding

_NO_COMPARATOR = (
    "LinUCB's rival is each round's best arm; read pseudo_regret, and give no comparator"
)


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

    The features have shape (K, d), and the size of `init` is d. With probability 1 - delta, the
    `pseudo_regret` against each round's best arm is at most beta_T sqrt(8 T G_T), if no gap is
    above 2 beta_1. `bound.tightest` also uses twice the sum of the widths played. The bound is
    valid only against `adversaries.LinearArms`, whose assumptions the engine checks. A round takes
    O(K d^2) time. It draws among the arms whose indices tie up to rounding.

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

    def init_own(self, size: int, key: Array | None) -> Regression:
        return Regression(Ridge.start(size, self.ridge), empty_sum())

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
        fit = own.fit.add(_features(move.context)[arm], loss)
        return Regression(fit, own.proof.add(widths[arm]))

    def bound(self, state: BanditState) -> Bound:
        if self.beta is not None:
            return NO_THEOREM
        gain = state.own.fit.gram.log_det
        value = self._beta(gain) * jnp.sqrt(8 * state.t * gain)
        bound = Bound(value, kind="likely", delta=self.delta, _of_gaps=True)
        return bound.or_tighter(2 * state.own.proof.value)

    @property
    def game(self) -> Game:
        return LinearBanditGame(learner=self, why_no_comparator=_NO_COMPARATOR)

    def _beta(self, gain: Scalar) -> Scalar:
        if self.beta is not None:
            return self.beta
        return self.ridge**0.5 * self.radius + self.noise * jnp.sqrt(gain - 2 * jnp.log(self.delta))

    def _means_and_widths(self, own: Regression, context: Context) -> tuple[Array, Array]:
        gram, coefficients = own.fit.gram, own.fit.coefficients
        if (features := _features(context)).shape[1] != coefficients.size:
            raise ValueError(
                f"LinUCB was started for {coefficients.size} features, which init takes as its size"
            )
        widths = self._beta(gram.log_det) * safe_sqrt(gram.leverage(features))
        return dot(features, coefficients), widths


class LinearBanditGame(BanditGame):
    learner: LinUCB = field(kw_only=True)

    def size_of(self, outcome: Array, context: Context) -> int:
        return _features(context).shape[1]

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        if truth.linear is None or truth.means is None:
            return {Assumption.LINEAR: False}
        (radius, noise), learner = truth.linear, self.learner
        fits = (radius <= learner.radius) & (noise <= learner.noise)
        return {Assumption.LINEAR: fits & (jnp.ptp(truth.means) <= 2 * learner._beta(0.0))}


def _features(context: Context) -> Array:
    if context.features is None or context.features.ndim != 2:
        raise ValueError(
            "LinUCB needs each arm's features: play ol.adversaries.LinearArms, or give "
            "features= of shape (rounds, arms, d) in a Table, or (arms, d) in ol.Context"
        )
    return context.features
