"""What the rules that score each expert by the regret against it share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import played_state
from olearn_jax._core.logspace import normalise, safe_log, softmax, weighted_mean
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, nothing_lost
from olearn_jax._learners.experts.tally import Tally, admitted, prior_or_uniform, require_prior_size
from olearn_jax._protocol import EMPTY, Context, Learner, Move


class RegretState(NamedTuple):
    regret: Array
    """R_k, the sum of r_k = w.l - l_k, or the rule's own variant of it."""
    spread: Array
    """V_k, the sum of r_k^2, or the rule's own variant of it."""
    largest: Array
    """The largest r_k^2 so far, for the rules that keep it."""
    proof: Tally
    lost: Lost
    last: Array | None = None
    """The last round's r_k, for a rule that takes it as its guess of the next."""


class RegretRule(Learner[RegretState]):
    """Plays w ~ score(R, V), or the prior if every score is 0."""

    assumes_unit_losses = ignores_shifts = takes_late_outcomes = sums_to_one = True

    @property
    def _prior(self) -> Array | None:
        return getattr(self, "prior", None)

    def _score(self, state: RegretState) -> Array:
        raise NotImplementedError

    def _accumulate(self, state: RegretState, r: Array) -> RegretState:
        return add_to(state, regret=r, spread=r**2)

    def init(self, size: int, key: Array | None = None) -> RegretState:
        require_prior_size(self._prior, size)
        zeros = jnp.zeros(size)
        lost = nothing_lost(regret=zeros, spread=zeros)
        last = zeros if getattr(self, "predictive", False) else None
        return RegretState(zeros, zeros, jnp.zeros(()), Tally.start(), lost, last)

    def predict(self, state: RegretState, context: Context = EMPTY) -> Array:
        return normalise(self._score(state), self._prior)

    def update(self, state: RegretState, losses: Array, /, context: Context = EMPTY) -> RegretState:
        return self._after(state, self.predict(played_state(state, context)), losses, context)

    def learn_from(self, state: RegretState, move: Move, losses: Array, /) -> RegretState:
        """As `update`, which would work out the weights again."""
        context = Context(played=move.state if move.is_late else None, paid=move.paid)
        return self._after(state, move.weights, losses, context)

    def _after(self, state: RegretState, w: Array, losses: Array, context: Context) -> RegretState:
        _, excess = above_least(losses)
        r = weighted_mean(w, excess) - excess if context.paid is None else context.paid - losses
        return self._accumulate(state, r)._replace(proof=state.proof.add(losses, context))

    def _mean_of_best(self, state: RegretState, rank: int) -> tuple[Array, Array]:
        """The mean of V over the best experts, and their prior's geometric mean times the rank."""
        best = jnp.argsort(-state.regret, stable=True)[:rank]
        prior = jnp.asarray(prior_or_uniform(self._prior, state.regret))[best]
        return state.spread[best].mean(), rank * jnp.exp(safe_log(prior).mean())

    def admit(self, state: RegretState, count: int) -> RegretState:
        regret, spread = (jnp.pad(x, (0, count)) for x in (state.regret, state.spread))
        last = None if state.last is None else jnp.pad(state.last, (0, count))
        return admitted(state, self._prior, regret=regret, spread=spread)._replace(last=last)


class ExponentialRegretRule(RegretRule):
    """Plays w ~ prior * score(R, V), for a score that only its logarithm can hold."""

    ignores_shifts = sums_to_one = True

    def _log_score(self, state: RegretState) -> Array:
        raise NotImplementedError

    def predict(self, state: RegretState, context: Context = EMPTY) -> Array:
        return softmax(self._logits(state), self._prior)

    def log_weights(self, state: RegretState, context: Context = EMPTY) -> Array:
        return self._logits(state)

    def move(self, state: RegretState, context: Context = EMPTY) -> Move:
        """Both of those, from one evaluation of the score."""
        weights = softmax(logits := self._logits(state), self._prior)
        return Move(state, context, weights, weights, exact_log_weights=logits)

    def _logits(self, state: RegretState) -> Array:
        return self._log_score(state) + (0 if self._prior is None else safe_log(self._prior))
