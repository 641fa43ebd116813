"""The two oldest rules: a weighted vote, and the linear update."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context, require_vector
from olearn_jax._core.logspace import normalise, product, safe_log
from olearn_jax._core.score import Score, Sum, paid_score
from olearn_jax._learners.experts.cumulative import (
    CumulativeState,
    ExponentialWeights,
    add_losses,
    exponential_weights,
)
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import Assumption, Bound, Game, Learner, Move, Scalar, field, theorem
from olearn_jax.losses import ZeroOne


class MajorityState(NamedTuple):
    mistakes: Array
    proof: Array
    """Whether every label was on time."""


class WeightedMajority(Learner[MajorityState]):
    """Predicts the label with more weight, then multiplies the weight of each wrong expert by beta.

    Labels and `Context(advice=...)` are 0 or 1, or else -1 or 1, and a tie goes to 1. With m its
    mistakes and m* the best expert's:

        m <= (m* ln(1 / beta) + ln K) / ln(2 / (1 + beta))

    `bound` is this minus m*. It grows with m*, and must: no deterministic learner has small regret
    against `adversaries.Contrarian`. Use `Randomised` for that.

    Args:
        beta: The factor. At 0 this is the halving algorithm.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.WeightedMajority(beta=0.5)
        >>> adversary = ol.adversaries.BinaryAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.0, bound 109.9

    References:
        - Littlestone and Warmuth (1994). The Weighted Majority Algorithm.
          <https://doi.org/10.1006/inco.1994.1009>
    """

    beta: Scalar = field(default=0.5, within="[0, 1)")

    reads = ("advice",)
    takes_late_outcomes = True

    def init(self, size: int, key: Array | None = None) -> MajorityState:
        return MajorityState(jnp.zeros(size, jnp.int32), jnp.array(True))

    def predict(self, state: MajorityState, context: Context = EMPTY) -> Array:
        masses, advice = self._masses(state), _advice(state, context)
        for_one, against = (masses * (advice == 1)).sum(), (masses * (advice != 1)).sum()
        # Equal weights that are summed in another order must still tie.
        is_one = for_one >= against * (1 - 4 * jnp.finfo(masses.dtype).eps)
        return jnp.where(is_one, 1, advice.min())

    def update(
        self, state: MajorityState, label: Array, /, context: Context = EMPTY
    ) -> MajorityState:
        mistakes = state.mistakes + (_advice(state, context) != label)
        return MajorityState(mistakes, state.proof & (context.played is None))

    def bound(self, state: MajorityState) -> Bound:
        each = state.mistakes.astype(jnp.result_type(self.beta))
        cost = product(each, -safe_log(self.beta)) + math.log(each.size)
        regrets = cost / jnp.log(2 / (1 + self.beta)) - each
        return theorem(regrets, {Assumption.ON_TIME: state.proof}).replace(value=regrets.min())

    def weights(self, state: MajorityState, context: Context = EMPTY) -> Array:
        return normalise(self._masses(state))

    def _masses(self, state: MajorityState) -> Array:
        return jnp.asarray(self.beta) ** (state.mistakes - state.mistakes.min())

    @property
    def game(self) -> Game:
        return VotingGame(ZeroOne(), covers_mixtures=False)


class VotingGame(Game):
    """The learner and each expert say a label, and pay 1 if it is wrong."""

    outcomes = "outcome"

    def score(self, move: Move, label: Array, /) -> Score:
        labels = jnp.append(advice := move.context.needed("advice"), label)
        is_binary = ((labels == 1) | (labels == 0)).all() | (abs(labels) == 1).all()
        paid = jnp.where(is_binary, (move.action != label).astype(label.dtype), jnp.nan)
        return paid_score(paid, (advice != label).astype(label.dtype))


def _advice(state: MajorityState, context: Context) -> Array:
    if context.advice is None:
        raise ValueError(
            "WeightedMajority needs the experts' labels: "
            "give advice= in ol.adversaries.Table or ol.Context"
        )
    require_vector("the advice", context.advice, state.mistakes)
    return context.advice


class MultiplicativeWeights(ExponentialWeights[CumulativeState]):
    """The linear update, w ~ w (1 - eta l).

    For losses in [0, 1], with L* the best expert's loss, R <= eta L* + ln K / eta. `Hedge`, whose
    update is exp(-eta l), does not have this bound.

    Args:
        eta: The learning rate.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.MultiplicativeWeights(eta=0.1)
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 15.7, bound 38.5

    References:
        - Arora, Hazan and Kale (2012). The Multiplicative Weights Update Method: a Meta-Algorithm
          and Applications. <https://doi.org/10.4086/toc.2012.v008a006>
    """

    eta: Scalar = field(within="[0, 0.5]")

    assumes_unit_losses = True

    def init(self, size: int, key: Array | None = None) -> CumulativeState:
        return CumulativeState.start(size, totals=jnp.zeros(size))

    def current_rate(self, state: CumulativeState) -> Scalar:
        return 1.0  # `behind` sums -ln(1 - eta l), which holds eta.

    def predict(self, state: CumulativeState, context: Context = EMPTY) -> Array:
        return exponential_weights(self.current_rate(state), state.behind)

    def update(
        self, state: CumulativeState, losses: Array, /, context: Context = EMPTY
    ) -> CumulativeState:
        after, _ = add_losses(state, -jnp.log1p(-self.eta * losses))
        return after._replace(proof=state.proof.add(losses, context, totals=losses))

    def bound(self, state: CumulativeState) -> Bound:
        cost = over_rate(math.log(state.behind.size), self.eta)
        each = self.eta * state.proof.total("totals") + cost
        return theorem(each, state.proof.were_in_unit_interval).replace(value=each.min())

    def admit(self, state: CumulativeState, count: int) -> CumulativeState:
        state = super().admit(state, count)
        sums = Sum.zeros_like({"totals": state.behind})
        return state._replace(proof=state.proof._replace(sums=sums))
