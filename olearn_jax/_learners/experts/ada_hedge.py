"""Exponential weights at a rate that is tuned to the mixability gap."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound, Tally
from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.logspace import ratio, weighted_mean
from olearn_jax._core.score import above_least
from olearn_jax._learners.experts.cumulative import (
    ExponentialWeights,
    exponents,
    softmax_with_prior,
)

_PHI, _ALPHA = 2.37, 1.243


class AdaHedgeState(NamedTuple):
    behind: Array
    gap: Array
    variance: Array
    seen: Tally


class AdaHedge(ExponentialWeights[AdaHedgeState]):
    """Hedge at the learning rate ln K / Delta, where Delta sums the dot loss minus the mix loss.

    It needs no rate, range or horizon, and neither the units of the losses nor a shift of a round
    changes its weights. For finite losses, with S the widest span of any round and W the sum of
    the losses' variances under its weights:

        R <= 2 sqrt(W ln K) + S (4/3 ln K + 2)

    De Rooij, van Erven, Grunwald and Koolen 2014.
    """

    def init(self, size: int, key: Array | None = None) -> AdaHedgeState:
        return AdaHedgeState(jnp.zeros(size), jnp.zeros(()), jnp.zeros(()), Tally.start())

    def _learning_rate(self, state: AdaHedgeState) -> Array:
        return ratio(math.log(state.behind.size), state.gap)

    def predict(self, state: AdaHedgeState, context: Context = EMPTY) -> Array:
        return softmax_with_prior(exponents(self._learning_rate(state), state.behind), None)

    def update(
        self, state: AdaHedgeState, losses: Array, /, context: Context = EMPTY
    ) -> AdaHedgeState:
        step = _hedge_round(self._learning_rate(state), state.behind, losses)
        seen = state.seen.add(losses, context)
        return AdaHedgeState(
            step.behind, state.gap + step.gap, state.variance + step.variance, seen
        )

    def bound(self, state: AdaHedgeState) -> Bound:
        log_size, span = math.log(state.behind.size), state.seen.widest_span
        value = 2 * jnp.sqrt(state.variance * log_size) + span * (4 / 3 * log_size + 2)
        return Bound(value, valid=state.seen.finite)


class FlipFlopState(NamedTuple):
    behind: Array
    is_hedging: Array
    leading_gap: Array
    hedging_gap: Array
    leader_regret: Array
    """The regret that Follow the Leader would have had."""
    best_excess: Array
    """The best expert's loss minus the sum of the rounds' least losses."""
    spans: Array
    seen: Tally


class FlipFlop(ExponentialWeights[FlipFlopState]):
    """Alternates between Follow the Leader and `AdaHedge`, and is nearly as good as either.

    Each regime sums its own gaps, D0 and D1. It starts to hedge when D0 > (2.37 / 1.243) D1, and
    follows the leader again when D1 > 1.243 D0. For finite losses, with S the widest span of any
    round, the regret is at most the smaller of

        5.64 R(Follow the Leader) + 4.64 S
        5.64 sqrt(S Q ln K) + S (35.53 ln K + 7.78 sqrt(ln K) + 7.54)

    where Q = (H - L*)(L* - L) / (H - L), L* is the best expert's loss, and H and L sum the rounds'
    highest and lowest losses. De Rooij, van Erven, Grunwald and Koolen 2014.
    """

    def init(self, size: int, key: Array | None = None) -> FlipFlopState:
        zero = jnp.zeros(())
        return FlipFlopState(
            jnp.zeros(size), jnp.array(False), zero, zero, zero, zero, zero, Tally.start()
        )

    def _learning_rate(self, state: FlipFlopState) -> Array:
        hedging = ratio(math.log(state.behind.size), state.hedging_gap)
        return jnp.where(state.is_hedging, hedging, jnp.inf)

    def predict(self, state: FlipFlopState, context: Context = EMPTY) -> Array:
        return softmax_with_prior(exponents(self._learning_rate(state), state.behind), None)

    def update(
        self, state: FlipFlopState, losses: Array, /, context: Context = EMPTY
    ) -> FlipFlopState:
        step = _hedge_round(self._learning_rate(state), state.behind, losses)
        d0 = state.leading_gap + jnp.where(state.is_hedging, 0, step.gap)
        d1 = state.hedging_gap + jnp.where(state.is_hedging, step.gap, 0)
        leaders, (_, excess) = state.behind == 0, above_least(losses)
        leaders_loss = jnp.where(leaders, excess, 0).sum() / leaders.sum(dtype=excess.dtype)
        return FlipFlopState(
            behind=step.behind,
            is_hedging=jnp.where(state.is_hedging, d1 <= _ALPHA * d0, d0 > _PHI / _ALPHA * d1),
            leading_gap=d0,
            hedging_gap=d1,
            leader_regret=state.leader_regret + (leaders_loss - step.advance),
            best_excess=state.best_excess + step.advance,
            spans=state.spans + excess.max(),
            seen=state.seen.add(losses, context),
        )

    def bound(self, state: FlipFlopState) -> Bound:
        log_size, span = math.log(state.behind.size), state.seen.widest_span
        q = state.best_excess * jnp.maximum(1 - ratio(state.best_excess, state.spans), 0)
        constant = 35.53 * log_size + 7.78 * math.sqrt(log_size) + 7.54
        as_hedge = 5.64 * jnp.sqrt(span * q * log_size) + span * constant
        as_leader = 5.64 * state.leader_regret + 4.64 * span
        return Bound(jnp.minimum(as_hedge, as_leader), valid=state.seen.finite)


class _Step(NamedTuple):
    behind: Array
    advance: Array
    """How much the leader's total grew, beyond the round's least loss."""
    gap: Array
    variance: Array


def _hedge_round(eta: Array, behind: Array, losses: Array) -> _Step:
    _, excess = above_least(losses)
    advance = (behind + excess).min()
    after = behind + excess - advance
    masses = jnp.exp(exponents(eta, behind))
    weights = masses / masses.sum()
    dot = weighted_mean(weights, excess)
    r = dot - excess
    variance = (weights * r**2).sum()

    # At a tiny rate the gap is lost in the rounding of the mix loss, so take it from the cumulants.
    is_tiny = ~(eta * excess.max() > jnp.finfo(excess.dtype).eps ** 0.25)
    small_eta, eta = jnp.where(is_tiny & (eta < jnp.inf), eta, 0), jnp.where(is_tiny, 1, eta)
    series = small_eta / 2 * (variance + small_eta / 3 * (weights * r**3).sum())
    shrinkage = jnp.log(jnp.exp(exponents(eta, after)).sum() / masses.sum())
    gap = jnp.where(is_tiny, series, dot - advance + shrinkage / eta)
    return _Step(after, advance, jnp.maximum(gap, 0), variance)
