"""Fixed Share, and its form with a memory."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import normalise, product, safe_log
from olearn_jax._core.rarely import unusual
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, nothing_lost, refined, with_lost
from olearn_jax._learners.experts.cumulative import (
    add_losses,
    admit_behind,
    exponential_log_weights,
    exponents,
    fall_behind,
    none_ahead,
)
from olearn_jax._learners.experts.tally import (
    Tally,
    admitted,
    by_hoeffding,
    prior_or_uniform,
    require_prior_size,
)
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import EMPTY, Bound, Context, Scalar, field, theorem
from olearn_jax._protocol.learner import Learner, against_movements
from olearn_jax.against import FIXED, Interval, Movement, Rival

# float32 underflows at exp(-87).
_FAINT_EXPONENT = 40
# Below this, three terms of its series give exp(x) - 1 to the last place.
_SMALL_EXPONENT = 1 / 64
_IF_MIX = property(lambda self: self.eta if self.mix else None)


class ShareState(NamedTuple):
    weights: Array
    behind: Array
    proof: Tally
    lost: Lost


class FixedShare(Learner[ShareState]):
    """Hedge that keeps a share of its weight on every expert, and so follows a changing best one.

        v ~ w exp(-eta l),    w <- (1 - alpha) v + alpha prior

    For finite losses that span at most S in a round, against any sequence of experts with at most
    m switches, and with p the least weight of the prior (1 / K by default):

        R <= [ln(1/p) + m ln(1/(alpha p)) - (T-1-m) ln(1 - alpha + alpha p)] / eta + eta T S^2 / 8

    `bound` is the case m = 0; `comparators.BestSequence` gives the others.

    Args:
        eta: The learning rate.
        alpha: The share. About m / T is best.
        prior: The first round's weights, and how the share is spread; uniform by default.
        mix: Pay the mix loss, as `ExpConcave` and `Mixable` need, which drops the last term.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.FixedShare(eta=0.5, alpha=0.01)
        >>> adversary = ol.adversaries.Switching(5, gap=0.3, period=100)
        >>> best = ol.comparators.BestSequence(switches=4)
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 47, bound 92

    References:
        - Herbster and Warmuth (1998). Tracking the Best Expert.
          <https://doi.org/10.1023/A:1007424614876>
    """

    eta: Scalar = field(within="[0, inf]")
    alpha: Scalar = field(within="[0, 1]")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)
    mix: bool = field(default=False, static=True, kw_only=True)

    ignores_shifts = takes_late_outcomes = sums_to_one = True
    mix_rate, dot_bound = _IF_MIX, by_hoeffding

    def init(self, size: int, key: Array | None = None) -> ShareState:
        require_prior_size(self.prior, size)
        zeros = jnp.zeros(size)
        first = zeros + prior_or_uniform(self.prior, zeros)
        return ShareState(first, zeros, Tally.start(), nothing_lost(weights=first, behind=zeros))

    def predict(self, state: ShareState, context: Context = EMPTY) -> Array:
        return state.weights

    def update(self, state: ShareState, losses: Array, /, context: Context = EMPTY) -> ShareState:
        after, _ = add_losses(state, losses, self.prior)
        prior = prior_or_uniform(self.prior, losses)
        # Where w exp(-eta l) would lose a faint weight, v comes from prior exp(-eta L).
        afresh = self._may_underflow(jnp.maximum(state.behind, after.behind))
        excess, _ = fall_behind(jnp.zeros_like(losses), above_least(losses)[1], self.prior)
        lag = jnp.where(afresh, *(none_ahead(x, self.prior) for x in (after.behind, excess)))
        powers = exponents(eta := self.current_rate(state), lag)
        # Only an expert of prior 0 can be ahead. Its term is 0, but its gradient is not.
        factors = jnp.exp(powers if self.prior is None else jnp.minimum(powers, 80))
        terms = jnp.where(afresh, prior, state.weights) * factors
        kept = (1 - self.alpha) / (total := terms.sum())
        weights = kept * terms + self.alpha * prior
        after = after._replace(weights=weights, proof=state.proof.add(losses, context))
        if state.lost["weights"] is None:
            return after
        # float32 rounds a factor near 1 the same way in every round, so it sums small changes.
        w, shrink = state.weights, kept * (total - 1) + self.alpha
        reach = jnp.where(~afresh & (total > 0.5) & (kept > 0.5), _SMALL_EXPONENT, 0)
        x = exponents(eta, excess)
        is_small = -reach < (x if self.prior is None else -abs(x))
        growth = x * (kept + x * (kept * 0.5 + x * (kept * (1 / 6)))) + -shrink  # kept exp(x) - 1
        change = w * growth + with_lost(state, "weights", self.alpha * prior)
        exact = jnp.where(is_small, w + change, weights)
        lost = lax.stop_gradient(jnp.where(is_small, change - (exact - w), 0))
        return after._replace(weights=refined(weights, exact), lost=after.lost | {"weights": lost})

    def _may_underflow(self, behind: Array) -> Array:
        """With no share, nothing holds a weight up: it then comes from the cumulative losses."""
        has_no_share = unusual(jnp.equal(self.alpha, 0))
        return has_no_share & (exponents(self.eta, behind.max()) < -_FAINT_EXPONENT)

    def log_weights(self, state: ShareState, context: Context = EMPTY) -> Array:
        exact = exponential_log_weights(self.eta, state.behind, self.prior)
        return jnp.where(self._may_underflow(state.behind), exact, safe_log(state.weights))

    def current_rate(self, state: ShareState) -> Scalar:
        return self.eta

    def bound(self, state: ShareState) -> Bound:
        return self._against(state.proof, prior_or_uniform(self.prior, state.weights), 0)

    def bound_against(self, state: ShareState, rival: Rival) -> Bound:
        least = prior_or_uniform(self.prior, state.weights).min()
        if isinstance(rival, Movement):
            return self._against(state.proof, least, rival.switches)
        if isinstance(rival, Interval):  # The expert begins with at least the share of its prior.
            on_interval = state.proof._replace(rounds=jnp.asarray(rival.last - rival.first + 1))
            entry = jnp.where(rival.first > 1, over_rate(0 - safe_log(self.alpha), self.eta), 0)
            return self._against(on_interval, least, 0).plus(entry)
        return super().bound_against(state, rival)

    def second_order_bound(
        self, state: ShareState, squares: Array, weighted: Array, movement: Movement
    ) -> Bound:
        least = prior_or_uniform(self.prior, state.weights).min()
        return Bound(self._cost(state.proof, least, movement.switches) + weighted / 2)

    def _cost(self, seen: Tally, p: Scalar, switches: Scalar) -> Array:
        steps = jnp.maximum(seen.t - 1, 0)
        m = jnp.minimum(switches, steps)
        stay, switch = jnp.log1p(-self.alpha * (1 - p)), safe_log(self.alpha * p)
        return over_rate(0 - safe_log(p) - product(m, switch) - product(steps - m, stay), self.eta)

    def _against(self, seen: Tally, p: Array, switches: Scalar) -> Bound:
        return _under_its_loss(self, seen, self._cost(seen, p, switches))

    def admit(self, state: ShareState, count: int) -> ShareState:
        old = state.weights.size
        weights = jnp.append(state.weights * old, jnp.ones(count)) / (old + count)
        behind = admit_behind(state.behind, state.weights, count)
        return admitted(state, self.prior, weights=weights, behind=behind)


class PastState(NamedTuple):
    weights: Array
    past: Array
    """The sum of the posteriors so far, the uniform one included."""
    rounds: Array
    proof: Tally
    lost: Lost


class MixingPastPosteriors(Learner[PastState]):
    """Fixed Share with a memory: an expert that was good before recovers its weight quickly.

        v_t ~ w_t exp(-eta l_t),    w_{t+1} = (1 - alpha) v_t + alpha mean(v_0, ..., v_{t-1})

    Here v_0 is uniform. For finite losses that span at most S in a round, against a sequence with m
    switches among N distinct experts:

        R <= [N ln K + m ln((T-1) / alpha) - (T-1-m) ln(1 - alpha)] / eta + eta T S^2 / 8

    `comparators.Moving` counts N, and `BestSequence` allows for N = m + 1. This beats the bound of
    `FixedShare` only if K is well above T.

    Args:
        eta: The learning rate.
        alpha: The share. About m / T is best.
        mix: Pay the mix loss, as `ExpConcave` and `Mixable` need, which drops the last term.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.MixingPastPosteriors(eta=0.5, alpha=0.01)
        >>> adversary = ol.adversaries.Switching(5, gap=0.3, period=100)
        >>> best = ol.comparators.BestSequence(switches=4)
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 69, bound 144

    References:
        - Bousquet and Warmuth (2002). Tracking a Small Set of Experts by Mixing Past Posteriors.
          <https://www.jmlr.org/papers/v3/bousquet02b.html>
    """

    eta: Scalar = field(within="[0, inf]")
    alpha: Scalar = field(within="(0, 1)")
    mix: bool = field(default=False, static=True, kw_only=True)

    ignores_shifts = takes_late_outcomes = sums_to_one = True
    mix_rate, dot_bound = _IF_MIX, by_hoeffding

    def init(self, size: int, key: Array | None = None) -> PastState:
        uniform = jnp.zeros(size) + 1 / size
        return PastState(uniform, uniform, jnp.int32(0), Tally.start(), nothing_lost(past=uniform))

    def predict(self, state: PastState, context: Context = EMPTY) -> Array:
        return state.weights

    def update(self, state: PastState, losses: Array, /, context: Context = EMPTY) -> PastState:
        posterior = normalise(state.weights * jnp.exp(exponents(self.eta, above_least(losses)[1])))
        rounds = state.rounds + 1
        memory = self.alpha * state.past / rounds.astype(state.past.dtype)
        weights = (1 - self.alpha) * posterior + memory
        proof = state.proof.add(losses, context)
        return add_to(state, past=posterior)._replace(weights=weights, rounds=rounds, proof=proof)

    def bound(self, state: PastState, movement: Movement = FIXED) -> Bound:
        seen, steps = state.proof, jnp.maximum(state.proof.t - 1, 0)
        m, stay = jnp.minimum(movement.switches, steps), -jnp.log1p(-self.alpha)
        distinct = jnp.minimum(movement.distinct, m + 1)
        switch = jnp.maximum(jnp.log(jnp.maximum(steps, 1) / self.alpha), stay)
        cost = distinct * math.log(state.weights.size) + m * switch + (steps - m) * stay
        return _under_its_loss(self, seen, over_rate(cost, self.eta))

    bound_against = against_movements(bound)


def _under_its_loss(learner: FixedShare | MixingPastPosteriors, seen: Tally, cost: Array) -> Bound:
    """`cost` bounds the regret under the mix loss. Hoeffding's lemma gives the dot loss's."""
    if learner.mix:
        return theorem(cost, seen.were_timely)
    return theorem(cost + seen.hoeffding(product(learner.eta, seen.t)), seen.were_finite)
