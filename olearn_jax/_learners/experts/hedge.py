"""Exponential weights under the dot loss, and under the mix loss."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import safe_log
from olearn_jax._core.sums import Lost, nothing_lost
from olearn_jax._learners.experts import hedge_bounds
from olearn_jax._learners.experts.cumulative import (
    CumulativeState,
    ExponentialWeights,
    add_losses,
    exponential_weights,
)
from olearn_jax._learners.experts.tally import Tally, by_hoeffding, require_prior_size, surprisal
from olearn_jax._learners.learning_rates import Schedule, over_rate, scheduled
from olearn_jax._protocol import EMPTY, Bound, Context, Movement, Rival, Scalar, field, theorem
from olearn_jax.against import Rank


class HedgeState(NamedTuple):
    behind: Array
    """Each expert's total loss L minus the leader's, which gives the same weights."""
    rounds: Array
    proof: Tally
    lost: Lost


class Hedge(ExponentialWeights[HedgeState]):
    """Exponential weights, w_t = softmax(ln prior - eta_t L_{t-1}), under the dot loss.

    For finite losses, with S the widest span of any round and learning rates that never rise:

        R_k <= ln(1 / prior_k) / eta_T + (S^2 / 8) sum_t eta_t

    A changing learning rate applies to the cumulative losses: applied round by round, it would have
    linear regret. With neither `eta` nor `horizon`, eta_t = 2 sqrt(ln K / t) / span, and
    R <= span sqrt(T ln K).

    `bound.tightest` also uses each round's own span s_t, and, for a fixed learning rate, the total
    loss L_k, with each round's losses counted from their least:

        R_k <= ln(1 / prior_k) / eta_T + (eta_1 / 8) sum_t s_t^2
        total loss <= S (eta L_k + ln(1 / prior_k)) / (1 - exp(-eta S))

    Args:
        eta: A learning rate, or a schedule from `ol.schedules` or optax, whose step 0 is round 1.
        horizon: Tunes eta = sqrt(8 ln K / horizon) / span, for R <= span sqrt(horizon ln K / 2).
        span: The span of a round's losses that the tuned learning rates expect: 1, or under
            `Convex` that of the loss.
        prior: The first round's weights; uniform by default.
        beta: In place of `eta`, the factor exp(-eta) by which a loss of 1 multiplies a weight.
            `Randomised(Hedge(beta=0.5), ZeroOne())` is Randomised Weighted Majority.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Hedge(eta=0.1)
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 16, bound 22

    References:
        - Freund and Schapire (1997). A Decision-Theoretic Generalization of On-Line Learning and an
          Application to Boosting. <https://doi.org/10.1006/jcss.1997.1504>
        - Chernov and Zhdanov (2010). Prediction with Expert Advice under Discounted Loss.
          <https://arxiv.org/abs/1005.1918>
    """

    eta: "Scalar | Schedule | None" = field(
        default=None, within="[0, inf]", from_loss="learning_rate"
    )
    horizon: Scalar | None = field(default=None, within="[1, inf)", kw_only=True)
    span: Scalar | None = field(default=None, within="(0, inf)", kw_only=True, from_loss="span")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)
    beta: Scalar | None = field(default=None, within="[0, 1]", kw_only=True)

    ignores_shifts = True

    def init(self, size: int, key: Array | None = None) -> HedgeState:
        require_prior_size(self.prior, size)
        zeros, proof = jnp.zeros(size), Tally.start("leader_loss", "squared_spans")
        return HedgeState(zeros, jnp.zeros((), jnp.int32), proof, nothing_lost(behind=zeros))

    def predict(self, state: HedgeState, context: Context = EMPTY) -> Array:
        """w_k ~ prior_k exp(-eta L_k)."""
        return exponential_weights(self.current_rate(state), state.behind, self.prior)

    def update(self, state: HedgeState, losses: Array, /, context: Context = EMPTY) -> HedgeState:
        """L_k <- L_k + l_k."""
        state, least = add_losses(state, losses, self.prior)
        proof = hedge_bounds.noted(state.proof, losses, least, context)
        return state._replace(rounds=state.rounds + 1, proof=proof)

    def current_rate(self, state: HedgeState) -> Scalar:
        """The learning rate of the coming round."""
        played = state.rounds.astype(state.behind.dtype)
        if self.eta is not None:
            return scheduled(self.eta, played)
        if self.beta is not None:
            return 0 - safe_log(self.beta)
        rounds = 2 * (played + 1) if self.horizon is None else self.horizon
        span = 1 if self.span is None else self.span
        return math.sqrt(8 * math.log(state.behind.size)) / (span * rounds**0.5)

    def check(self) -> None:
        tuned = self.horizon is not None or self.span is not None
        if (self.eta is not None) + (self.beta is not None) + tuned > 1:
            raise ValueError("Hedge takes only one of these: eta, or beta, or horizon and span")

    def bound(self, state: HedgeState) -> Bound:
        return hedge_bounds.usual(self, state)

    def bound_against(self, state: HedgeState, rival: Rival) -> Bound:
        if isinstance(rival, Rank) and self.prior is None:
            return hedge_bounds.at_rank(self, state, rival.rank)
        return super().bound_against(state, rival)

    def second_order_bound(
        self, state: HedgeState, squares: Array, weighted: Array, movement: Movement
    ) -> Bound:
        return movement.implied_by(hedge_bounds.of_second_order(self, state, weighted))

    def delayed_bound(self, state: HedgeState, delay: int, pending: Array) -> Bound:
        return hedge_bounds.with_delay(self, state, delay, pending)


class AggregatingAlgorithm(ExponentialWeights[CumulativeState]):
    """Exponential weights under the mix loss, -(1/eta) ln sum_k w_k exp(-eta l_k).

    For losses in (-inf, inf], R_k <= ln(1 / prior_k) / eta whatever the number of rounds, and no
    learner does better. A round in which every expert with weight loses without limit changes
    nothing and counts as no regret.

    Args:
        eta: The learning rate: 1, or under `ExpConcave` and `Mixable` the loss's constant.
        prior: The first round's weights; uniform by default.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.AggregatingAlgorithm(eta=1.0)
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret 1.61, bound 1.61

    References:
        - Vovk (1990). Aggregating Strategies.
    """

    eta: Scalar | None = field(default=None, within="[0, inf]", from_loss="learning_rate")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    ignores_shifts = True
    dot_bound = by_hoeffding

    def init(self, size: int, key: Array | None = None) -> CumulativeState:
        require_prior_size(self.prior, size)
        return CumulativeState.start(size)

    def predict(self, state: CumulativeState, context: Context = EMPTY) -> Array:
        return exponential_weights(self.current_rate(state), state.behind, self.prior)

    def update(
        self, state: CumulativeState, losses: Array, /, context: Context = EMPTY
    ) -> CumulativeState:
        state, _ = add_losses(state, losses, self.prior)
        return state._replace(proof=state.proof.add(losses, context))

    def bound(self, state: CumulativeState) -> Bound:
        each = over_rate(surprisal(self.prior, state.behind), self.mix_rate)
        return theorem(each, state.proof.were_timely)

    def second_order_bound(
        self, state: CumulativeState, squares: Array, weighted: Array, movement: Movement
    ) -> Bound:
        return movement.implied_by(Bound(self.bound(state).value + weighted / 2))

    @property
    def mix_rate(self) -> Scalar:
        return 1.0 if self.eta is None else self.eta

    def current_rate(self, state: CumulativeState) -> Scalar:
        return self.mix_rate
