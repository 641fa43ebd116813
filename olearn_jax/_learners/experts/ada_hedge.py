"""Exponential weights at a rate that is tuned to the mixability gap."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import Bound, squares_fit, theorem
from olearn_jax._core.logspace import ratio, weighted_mean
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.experts.cumulative import (
    ExponentialWeights,
    add_losses,
    exponential_weights,
    exponents,
    none_ahead,
)
from olearn_jax._learners.experts.tally import Tally
from olearn_jax._protocol import EMPTY, Context, Movement

_PHI, _ALPHA = 2.37, 1.243


class AdaHedgeState(NamedTuple):
    behind: Array
    gap: Array
    proof: Tally
    lost: Lost


class AdaHedge(ExponentialWeights[AdaHedgeState]):
    """Hedge at the learning rate ln K / Delta, where Delta sums the dot loss minus the mix loss.

    It needs no learning rate, range or horizon, and neither the units of the losses nor a shift of
    a round changes its weights. For finite losses, with S the widest span of any round and W the
    sum of the losses' variances under its weights:

        R <= 2 sqrt(W ln K) + S (4/3 ln K + 2)

    `bound.tightest` also uses R <= 2 Delta.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.AdaHedge()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 2.5, bound 8.1

    References:
        - De Rooij, van Erven, Grunwald and Koolen (2014). Follow the Leader If You Can, Hedge If
          You Must. <https://arxiv.org/abs/1301.0534>
    """

    ignores_shifts = True

    def init(self, size: int, key: Array | None = None) -> AdaHedgeState:
        sums = {"behind": jnp.zeros(size), "gap": jnp.zeros(())}
        return AdaHedgeState(**sums, proof=Tally.start("variance"), lost=nothing_lost(**sums))

    def current_rate(self, state: AdaHedgeState) -> Array:
        return ratio(math.log(state.behind.size), state.gap)

    def predict(self, state: AdaHedgeState, context: Context = EMPTY) -> Array:
        return exponential_weights(self.current_rate(state), state.behind)

    def update(
        self, state: AdaHedgeState, losses: Array, /, context: Context = EMPTY
    ) -> AdaHedgeState:
        after, advance = add_losses(state, losses)
        gap, variance = _gap(self.current_rate(state), state.behind, after.behind, advance, losses)
        proof = state.proof.add(losses, context, variance=variance)
        return add_to(after, gap=gap)._replace(proof=proof)

    def bound(self, state: AdaHedgeState) -> Bound:
        log_size, span = math.log(state.behind.size), state.proof.widest_span
        variance = state.proof.total("variance")
        value = 2 * jnp.sqrt(variance * log_size) + span * (4 / 3 * log_size + 2)
        return theorem(value, state.proof.were_finite | squares_fit(span)).or_tighter(2 * state.gap)

    def second_order_bound(
        self, state: AdaHedgeState, squares: Array, weighted: Array, movement: Movement
    ) -> Bound:
        """A round's gap is at most eta q / 2, and at most its dot loss, which must be at most 1."""
        bound = Bound(2 * jnp.sqrt(squares * math.log(state.behind.size)) + 2)
        return movement.implied_by(bound)


class FlipFlopState(NamedTuple):
    behind: Array
    is_hedging: Array
    leading_gap: Array
    hedging_gap: Array
    proof: Tally
    """With the regret that Follow the Leader would have had, the best expert's loss less the
    rounds' least losses, and the rounds' spans."""
    lost: Lost


class FlipFlop(ExponentialWeights[FlipFlopState]):
    """Alternates between Follow the Leader and `AdaHedge`, and is nearly as good as either.

    Each regime sums its own gaps, D0 and D1. It starts to hedge when D0 > (2.37 / 1.243) D1, and
    follows the leader again when D1 > 1.243 D0. For finite losses, with S the widest span of any
    round, the regret is at most the smaller of

        5.64 R(Follow the Leader) + 3.73 S
        5.64 sqrt(S Q ln K) + S (35.53 ln K + 5.64 sqrt(ln K) + 6.64)

    where Q = (H - L*)(L* - L) / (H - L), L* is the best expert's loss, and H and L sum the rounds'
    highest and lowest losses.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.FlipFlop()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 1.3, bound 9.9

    References:
        - De Rooij, van Erven, Grunwald and Koolen (2014). Follow the Leader If You Can, Hedge If
          You Must, Corollary 16. <https://jmlr.org/papers/v15/rooij14a.html>
    """

    ignores_shifts = True

    def init(self, size: int, key: Array | None = None) -> FlipFlopState:
        zero, proof = jnp.zeros(()), Tally.start("leader_regret", "best_excess", "spans")
        sums = {"behind": jnp.zeros(size), "leading_gap": zero, "hedging_gap": zero}
        lost = nothing_lost(**sums)
        return FlipFlopState(**sums, is_hedging=jnp.array(False), proof=proof, lost=lost)

    def current_rate(self, state: FlipFlopState) -> Array:
        hedging = ratio(math.log(state.behind.size), state.hedging_gap)
        return jnp.where(state.is_hedging, hedging, jnp.inf)

    def predict(self, state: FlipFlopState, context: Context = EMPTY) -> Array:
        return exponential_weights(self.current_rate(state), state.behind)

    def update(
        self, state: FlipFlopState, losses: Array, /, context: Context = EMPTY
    ) -> FlipFlopState:
        after, advance = add_losses(state, losses)
        gap, _ = _gap(self.current_rate(state), state.behind, after.behind, advance, losses)
        after = add_to(
            after,
            leading_gap=jnp.where(state.is_hedging, 0, gap),
            hedging_gap=jnp.where(state.is_hedging, gap, 0),
        )
        d0, d1 = after.leading_gap, after.hedging_gap
        is_hedging = jnp.where(state.is_hedging, d1 <= _ALPHA * d0, d0 > _PHI / _ALPHA * d1)

        leaders, (_, excess) = state.behind == 0, above_least(losses)
        regret = jnp.where(leaders, excess, 0).sum() / leaders.sum(dtype=excess.dtype) - advance
        terms = {"leader_regret": regret, "best_excess": advance, "spans": excess.max()}
        proof = state.proof.add(losses, context, **terms)
        return after._replace(is_hedging=is_hedging, proof=proof)

    def bound(self, state: FlipFlopState) -> Bound:
        log_size, span = math.log(state.behind.size), state.proof.widest_span
        sums = state.proof.sums.value
        q = sums["best_excess"] * jnp.maximum(1 - ratio(sums["best_excess"], sums["spans"]), 0)
        constant = 35.53 * log_size + 5.64 * math.sqrt(log_size) + 6.64
        as_hedge = 5.64 * jnp.sqrt(span) * jnp.sqrt(q * log_size) + span * constant
        as_leader = 5.64 * sums["leader_regret"] + 3.73 * span
        return theorem(jnp.minimum(as_hedge, as_leader), state.proof.were_finite)


def _gap(
    eta: Array, before: Array, after: Array, advance: Array, losses: Array
) -> tuple[Array, Array]:
    """A round's dot loss minus its mix loss, and the variance of its losses under the weights."""
    _, excess = above_least(losses)
    masses = jnp.exp(exponents(eta, none_ahead(before)))
    weights = exponential_weights(eta, before)
    dot = weighted_mean(weights, excess)
    r = dot - excess

    # At a tiny rate the gap is lost in the rounding of the mix loss, so take it from the cumulants.
    limits = jnp.finfo(excess.dtype)
    small = limits.eps**0.25 / jnp.maximum(lax.stop_gradient(excess.max()), limits.tiny**0.9)
    x = jnp.minimum(eta, 2 * small) * r
    series = (weights * r * x * (1 / 2 + x * (1 / 6))).sum()
    large_eta = jnp.maximum(eta, small / 2)
    shrinkage = jnp.log(jnp.exp(exponents(eta, none_ahead(after))).sum() / masses.sum())
    is_tiny = (eta <= small) | (excess.max() == 0)
    gap = jnp.where(is_tiny, series, dot - advance + shrinkage / large_eta)
    return jnp.maximum(gap, 0), (weights * r**2).sum()
