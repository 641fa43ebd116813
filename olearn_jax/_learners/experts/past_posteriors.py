"""Mixing Past Posteriors."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import normalise, product
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.experts.cumulative import exponents
from olearn_jax._learners.experts.tally import Tally
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import EMPTY, FIXED, Bound, Context, Movement, Scalar, field, theorem
from olearn_jax._protocol.learner import Learner, against_movements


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

    ignores_shifts = takes_late_outcomes = sums_to_one = _tallies_losses = True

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
        if self.mix:
            return theorem(over_rate(cost, self.eta), seen.were_timely)
        gaps = seen.hoeffding(product(self.eta, seen.t))
        return theorem(over_rate(cost, self.eta) + gaps, seen.were_finite)

    bound_against = against_movements(bound)

    @property
    def mix_rate(self) -> Scalar | None:
        return self.eta if self.mix else None
