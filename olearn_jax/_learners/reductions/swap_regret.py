"""From ordinary regret to swap regret."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import product
from olearn_jax._core.score import above_least
from olearn_jax._learners.reductions.base import IF_INNER_DOES, Nested
from olearn_jax._learners.reductions.dot_loss import UnderDotLoss
from olearn_jax._protocol import NO_THEOREM, Bound, Context, Game, Learner, Move, PyTree
from olearn_jax.against import Rival, Swap


class SwapRegret(UnderDotLoss):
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

    reads = ()
    sums_to_one = True
    passes_on = ("span", "horizon")
    ignores_shifts = IF_INNER_DOES
    game = Game()
    admit = Learner.admit

    def check(self) -> None:
        super().check()
        self._require_feedback("losses")
        self._refuse_sleepers()

    def init(self, size: int, key: Array | None = None) -> Nested:
        copies = jax.vmap(lambda: self.inner_learner().init(size), axis_size=size)()
        return Nested(copies, self.init_own(size, key))

    def propose(self, state: Nested, context: Context) -> Move:
        known = self.inner_context(context)
        moves = jax.vmap(lambda own: self.inner_learner().move(own, known))(state.inner)
        weights = _stationary(moves.weights)
        return Move(state, context, weights, weights, moves, own=weights)

    def tell(self, state: Nested, move: Move, losses: Array, /) -> Nested:
        losses = above_least(losses)[1] if self.ignores_shifts else losses
        shares = product(move.own[:, None], losses)
        copies = jax.vmap(self.inner_learner().learn_from)(state.inner, move.inner, shares)
        return Nested(copies, state.own)

    def bound(self, state: Nested) -> Bound:
        if not self.inner_learner().game.pays_dot_or_mix:
            return NO_THEOREM

        def of_copy(own: PyTree) -> tuple[Array, Array]:
            bound = self.inner_learner().bound(own)
            return jnp.asarray(bound.tightest), bound._failures

        values, failures = jax.vmap(of_copy)(state.inner)
        return Bound(values.sum(), valid=failures.max() == 0, _failed=failures.max())

    def bound_against(self, state: Nested, rival: Rival) -> Bound:
        return self.bound(state) if isinstance(rival, Swap) else super().bound_against(state, rival)

    def act(self, move: Move) -> Move:
        return move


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
    chain = jnp.maximum(chain, jnp.finfo(chain.dtype).eps ** 2)
    chain = lax.fori_loop(0, size - 1, eliminate, chain)
    return lax.fori_loop(1, size, substitute, (places == 0).astype(chain.dtype))
