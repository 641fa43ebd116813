"""What the rules that score each expert by the regret against it share."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Tally
from olearn_jax._core.context import EMPTY, Context, played_state
from olearn_jax._core.logspace import normalise, safe_log, softmax, weighted_mean
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, grown, nothing_lost
from olearn_jax._learners.experts.cumulative import (
    prior_or_uniform,
    require_no_prior,
    require_prior_size,
)
from olearn_jax._protocol.games import Move
from olearn_jax._protocol.learner import Learner


class RegretState(NamedTuple):
    regret: Array
    """R_k, the sum of r_k = w.l - l_k, or the rule's own variant of it."""
    spread: Array
    """V_k, the sum of r_k^2, or the rule's own variant of it."""
    largest: Array
    """The largest r_k^2 so far, for the rules that keep it."""
    seen: Tally
    lost: Lost


class RegretRule(Learner[RegretState]):
    """Plays w ~ score(R, V), or the prior if every score is 0."""

    assumes_unit_losses = True
    _IGNORES_SHIFTS = True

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
        return RegretState(zeros, zeros, jnp.zeros(()), Tally.start(), lost)

    def predict(self, state: RegretState, context: Context = EMPTY) -> Array:
        return normalise(self._score(state), self._prior)

    def update(self, state: RegretState, losses: Array, /, context: Context = EMPTY) -> RegretState:
        return self._after(state, self.predict(played_state(state, context)), losses, context)

    def _learn_from_move(self, state: RegretState, move: Move, losses: Array) -> RegretState:
        return self._after(state, move.weights, losses, move._update_context)

    def _after(self, state: RegretState, w: Array, losses: Array, context: Context) -> RegretState:
        _, excess = above_least(losses)
        r = weighted_mean(w, excess) - excess if context.paid is None else context.paid - losses
        return self._accumulate(state, r)._replace(seen=state.seen.add(losses, context))

    def _mean_of_best(self, state: RegretState, rank: int) -> tuple[Array, Array]:
        """The mean of V over the best experts, and their prior's geometric mean times the rank."""
        best = jnp.argsort(-state.regret, stable=True)[:rank]
        prior = jnp.asarray(prior_or_uniform(self._prior, state.regret))[best]
        return state.spread[best].mean(), rank * jnp.exp(safe_log(prior).mean())

    def admit(self, state: RegretState, count: int) -> RegretState:
        require_no_prior(self._prior)
        regret, spread = (jnp.pad(x, (0, count)) for x in (state.regret, state.spread))
        return grown(state, regret=regret, spread=spread)._replace(seen=state.seen.voided())


class ExponentialRegretRule(RegretRule):
    """Plays w ~ prior * score(R, V), for a score that only its logarithm can hold."""

    _IGNORES_SHIFTS = True

    def _log_score(self, state: RegretState) -> Array:
        raise NotImplementedError

    def predict(self, state: RegretState, context: Context = EMPTY) -> Array:
        return self._make_move(state, context).weights

    def log_weights(self, state: RegretState, context: Context = EMPTY) -> Array:
        return self._log_score(state) + (0 if self._prior is None else safe_log(self._prior))

    def _make_move(self, state: RegretState, context: Context) -> Move:
        # A subclass that overrides `predict` has the default `log_weights`, which would call it.
        kind = type(self) if self._has_log_weights else ExponentialRegretRule
        logs = kind.log_weights(self, state, context)
        weights = softmax(logs, self._prior)
        return Move(state, context, weights, weights, _log_weights=logs)
