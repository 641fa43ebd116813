"""From ordinary regret to swap regret."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.bound import NO_THEOREM, Bound, Rival
from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.logspace import product
from olearn_jax._core.module import Path
from olearn_jax._core.score import above_least
from olearn_jax._learners.reductions.base import Nested, Reduction
from olearn_jax._learners.reductions.dot_loss import dot_scored
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import game_of, learn, make_move


class SwapRegret(Reduction):
    """Runs a copy of an expert learner for each expert, and so has small swap regret.

    With the copies' weights as the rows of Q, it plays the p with p = p Q, and gives copy j the
    losses p_j l. The swap regret, which `comparators.BestSwap` measures, is at most the sum of the
    copies' tightest bounds, and so is the ordinary regret. Around `Hedge(eta)`, for losses that
    span at most 1, that is at most K ln K / eta + eta T / 8. A round takes O(K^3) time.

    So that p is unique, no entry of Q is below the square of the precision's rounding error.

    Args:
        learner: An expert learner.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.SwapRegret(ol.Hedge(eta=0.3))
        >>> adversary = ol.adversaries.Switching(5, gap=0.3, period=100)
        >>> best = ol.comparators.BestSwap()
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.1f}, bound {result.bound.value:.1f}")
        regret 22.5, bound 33.8

    References:
        - Blum and Mansour (2007). From External to Internal Regret.
          <https://jmlr.org/papers/v8/blum07a.html>
    """

    mix_rate = None
    reads = ()
    _IGNORES_SHIFTS = property(lambda self: self.learner._IGNORES_SHIFTS)

    def check(self) -> None:
        super().check()
        self._require_feedback("losses")
        if "awake" in self.learner.reads:
            raise TypeError("put SwapRegret inside Specialists, not around it")

    def init(self, size: int, key: Array | None = None) -> Nested:
        return Nested(jax.vmap(lambda: self._inner().init(size), axis_size=size)())

    def _inner_weights(self, state: Nested, context: Context) -> Move:
        moves = jax.vmap(lambda own: make_move(self._inner(), own, EMPTY))(state.inner)
        weights = _stationary(moves.weights)
        return Move(state, context, weights, weights, moves, _extra=weights)

    def _tell(self, state: Nested, own: Any, move: Move, losses: Array) -> Nested:
        losses = above_least(losses)[1] if self._IGNORES_SHIFTS else losses
        shares = product(move._extra[:, None], losses)
        return Nested(
            jax.vmap(functools.partial(learn, self._inner()))(state.inner, move.inner, shares)
        )

    def bound(self, state: Nested) -> Bound:
        if not game_of(self._inner())._pays_dot_or_mix:
            return NO_THEOREM

        def of_copy(own: Any) -> tuple[Array, Array]:
            bound = self._inner().bound(own)
            return jnp.asarray(bound.tightest), bound._failures

        values, failures = jax.vmap(of_copy)(state.inner)
        return Bound(values.sum(), valid=failures.max() == 0, _failed=failures.max())

    def _bound_against(self, state: Nested, rival: Rival) -> Bound:
        return self.bound(state) if rival.swaps else Learner._bound_against(self, state, rival)

    def _inner(self, own: Any = None) -> Learner:
        return dot_scored(self.learner)

    def _with_action(self, move: Move) -> Move:
        return move.replace(action=move.weights)

    def admit(self, state: Nested, count: int) -> Nested:
        return Learner.admit(self, state, count)

    @property
    def game(self) -> Game:
        return Game()

    def _fields_for(self, source: str) -> list[Path]:
        return super()._fields_for(source) if source != "learning_rate" else []


def _stationary(chain: Array) -> Array:
    """The p with p = p Q, by the elimination of Grassmann, Taksar and Heyman.

    It never subtracts, so it stays exact as Q nears the identity, where power iteration stalls.
    """
    size, places = len(chain), jnp.arange(len(chain))

    def eliminate(index: Array, chain: Array) -> Array:
        last = size - 1 - index
        leaving = jnp.where(places < last, chain[last], 0)
        entering = jnp.where(places < last, chain[:, last], 0) / leaving.sum()
        return jnp.where(places == last, entering[:, None], chain + entering[:, None] * leaving)

    def substitute(last: Array, weights: Array) -> Array:
        weights = jnp.where(places == last, (weights * chain[:, last]).sum(), weights)
        return weights / weights.sum()

    # The floor keeps every state reachable, and moves p by far less than rounding does.
    chain = lax.fori_loop(
        0, size - 1, eliminate, jnp.maximum(chain, jnp.finfo(chain.dtype).eps ** 2)
    )
    return lax.fori_loop(1, size, substitute, (places == 0).astype(chain.dtype))
