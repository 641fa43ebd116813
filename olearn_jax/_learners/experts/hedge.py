"""Exponential weights under the dot loss, and under the mix loss."""

import math

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound, Tally, for_each_expert
from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.logspace import product
from olearn_jax._core.module import Scalar, field
from olearn_jax._learners.experts.cumulative import (
    CumulativeState,
    ExponentialWeights,
    add_losses,
    exponents,
    require_prior_size,
    softmax_with_prior,
    surprisal,
)
from olearn_jax._learners.learning_rates import Schedule, over_rate, scheduled, sum_of_rates


class Hedge(ExponentialWeights[CumulativeState]):
    """Exponential weights, w_t = softmax(ln prior - eta_t L_{t-1}), under the dot loss.

    For finite losses, with S the widest span of any round and learning rates that never rise:

        R_k <= ln(1 / prior_k) / eta_T + (S^2 / 8) sum_t eta_t

    A changing rate applies to the cumulative losses: applied round by round, it would have
    linear regret. With neither `eta` nor `horizon`, eta_t = 2 sqrt(ln K / t) / span, and
    R <= span sqrt(T ln K). Freund and Schapire 1997; Chernov and Zhdanov 2010.

    Args:
        eta: A learning rate, or an optax schedule, whose step 0 is round 1.
        horizon: Tunes eta = sqrt(8 ln K / horizon) / span, for R <= span sqrt(horizon ln K / 2).
        span: The span of a round's losses that the tuned rates expect: 1, or under `Convex` that
            of the loss.
        prior: The first round's weights; uniform by default.
    """

    eta: "Scalar | Schedule | None" = field(
        default=None, within="[0, inf]", from_loss="learning_rate"
    )
    horizon: Scalar | None = field(default=None, within="[1, inf)", kw_only=True)
    span: Scalar | None = field(default=None, within="(0, inf)", kw_only=True, from_loss="span")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    additive = True

    def init(self, size: int, key: Array | None = None) -> CumulativeState:
        require_prior_size(self.prior, size)
        return CumulativeState(behind=jnp.zeros(size), seen=Tally.start())

    def predict(self, state: CumulativeState, context: Context = EMPTY) -> Array:
        """w_k ~ prior_k exp(-eta L_k). `behind` is L less the leader's, which gives the same w."""
        return softmax_with_prior(exponents(self._learning_rate(state), state.behind), self.prior)

    def update(
        self, state: CumulativeState, losses: Array, /, context: Context = EMPTY
    ) -> CumulativeState:
        """L_k <- L_k + l_k."""
        behind = add_losses(state.behind, losses, self.prior)
        return CumulativeState(behind, state.seen.add(losses, context))

    def bound(self, state: CumulativeState) -> Bound:
        last, total, never_rose = self._rates_so_far(state)
        cost = over_rate(surprisal(self.prior, state.behind), last)
        gaps = product(total, state.seen.widest_span**2) / 8
        return for_each_expert(cost + gaps, state.seen.finite & never_rose)

    def check(self) -> None:
        if self.eta is not None and (self.horizon is not None or self.span is not None):
            raise ValueError("Hedge takes eta, or horizon and span to tune it, but not both")

    def _learning_rate(self, state: CumulativeState) -> Scalar:
        if self.eta is not None:
            return scheduled(self.eta, state.seen.t)
        rounds = 2 * (state.seen.t + 1) if self.horizon is None else self.horizon
        span = 1 if self.span is None else self.span
        return math.sqrt(8 * math.log(state.behind.size)) / (span * rounds**0.5)

    def _rates_so_far(self, state: CumulativeState) -> tuple[Scalar, Array, Array | bool]:
        """eta_T, the sum of eta_t, and whether eta_t never rose."""
        seen = state.seen
        before_last = seen._replace(rounds=jnp.maximum(seen.rounds - 1, 0))
        last = self._learning_rate(state._replace(seen=before_last))
        if callable(self.eta):
            return last, *sum_of_rates(self.eta, seen.rounds, state.behind.dtype)
        # The default rates fall as 1 / sqrt(t), so they sum to at most 2 T eta_T.
        falls = self.eta is None and self.horizon is None
        return last, product(last, seen.t) * (2 if falls else 1), True


class AggregatingAlgorithm(ExponentialWeights[CumulativeState]):
    """Exponential weights under the mix loss, -(1/eta) ln sum_k w_k exp(-eta l_k).

    For losses in (-inf, inf], R_k <= ln(1 / prior_k) / eta whatever the number of rounds, and no
    learner does better. A round in which every expert with weight loses without limit changes
    nothing and counts as no regret. Vovk 1990.

    Args:
        eta: The learning rate: 1, or under `ExpConcave` and `Mixable` the loss's constant.
        prior: The first round's weights; uniform by default.
    """

    eta: Scalar | None = field(default=None, within="[0, inf]", from_loss="learning_rate")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    additive = True

    def init(self, size: int, key: Array | None = None) -> CumulativeState:
        require_prior_size(self.prior, size)
        return CumulativeState(behind=jnp.zeros(size), seen=Tally.start())

    def predict(self, state: CumulativeState, context: Context = EMPTY) -> Array:
        return softmax_with_prior(exponents(self.mix_rate, state.behind), self.prior)

    def update(
        self, state: CumulativeState, losses: Array, /, context: Context = EMPTY
    ) -> CumulativeState:
        behind = add_losses(state.behind, losses, self.prior)
        return CumulativeState(behind, state.seen.add(losses, context))

    def bound(self, state: CumulativeState) -> Bound:
        each = over_rate(surprisal(self.prior, state.behind), self.mix_rate)
        return for_each_expert(each, state.seen.on_time)

    @property
    def mix_rate(self) -> Scalar:
        return 1.0 if self.eta is None else self.eta

    def _learning_rate(self, state: CumulativeState) -> Scalar:
        return self.mix_rate
