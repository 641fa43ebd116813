"""Optimistic Hedge."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import squares_fit
from olearn_jax._core.context import played_state, require_vector
from olearn_jax._core.logspace import product
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, nothing_lost
from olearn_jax._learners.experts.cumulative import (
    add_losses,
    admit_behind,
    exponential_log_weights,
    exponential_weights,
    fall_behind,
)
from olearn_jax._learners.experts.tally import Tally, admitted, require_prior_size, surprisal
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import EMPTY, Bound, Context, Learner, Scalar, field, theorem


class OptimisticState(NamedTuple):
    behind: Array
    last: Array
    proof: Tally
    lost: Lost


class OptimisticHedge(Learner[OptimisticState]):
    """Hedge that counts a guess m of the coming losses in advance: w ~ prior exp(-eta (L + m)).

    The guess is `Context(hint=...)`, or else the last round's losses. For finite losses, with s_t
    the span of l_t - m_t:

        R_k <= ln(1 / prior_k) / eta + (eta / 8) sum_t s_t^2

    Args:
        eta: The learning rate.
        prior: The weights before any loss or guess; uniform by default.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.OptimisticHedge(eta=0.1)
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 16, bound 32

    References:
        - Rakhlin and Sridharan (2013). Online Learning with Predictable Sequences.
          <https://arxiv.org/abs/1208.3728>
    """

    eta: Scalar = field(within="[0, inf]")
    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    reads = ("hint",)
    ignores_shifts = takes_late_outcomes = sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> OptimisticState:
        require_prior_size(self.prior, size)
        zeros = jnp.zeros(size)
        return OptimisticState(zeros, zeros, Tally.start("surprise"), nothing_lost(behind=zeros))

    def predict(self, state: OptimisticState, context: Context = EMPTY) -> Array:
        return exponential_weights(self.eta, self._foreseen(state, context), self.prior)

    def update(
        self, state: OptimisticState, losses: Array, /, context: Context = EMPTY
    ) -> OptimisticState:
        _, excess = above_least(losses)
        error = excess - _guess(played_state(state, context), context)
        proof = state.proof.add(losses, context, surprise=jnp.ptp(error) ** 2)
        return add_losses(state, losses, self.prior)[0]._replace(last=excess, proof=proof)

    def bound(self, state: OptimisticState) -> Bound:
        cost = over_rate(surprisal(self.prior, state.behind), self.eta)
        each = cost + product(self.eta, state.proof.total("surprise")) / 8
        fits = squares_fit(state.proof.widest_span, self.eta)
        return theorem(each, state.proof.were_finite | fits)

    def stability(self, state: OptimisticState) -> tuple[Array, Scalar, int]:
        """The terms of its constant bound in `self_play`."""
        return over_rate(surprisal(self.prior, state.behind), self.eta).max(), self.eta, 1

    def log_weights(self, state: OptimisticState, context: Context = EMPTY) -> Array:
        return exponential_log_weights(self.eta, self._foreseen(state, context), self.prior)

    def _foreseen(self, state: OptimisticState, context: Context) -> Array:
        return fall_behind(state.behind, _guess(state, context), self.prior)[0]

    def admit(self, state: OptimisticState, count: int) -> OptimisticState:
        behind, last = (admit_behind(x, self.predict(state), count) for x in state[:2])
        return admitted(state, self.prior, behind=behind, last=last)


def _guess(state: OptimisticState, context: Context) -> Array:
    if context.hint is None:
        return state.last
    require_vector("the hint", context.hint, state.last)
    return above_least(context.hint)[1]
