"""What the players' theorems say about their regrets in a game, and about its gap.

A learner may declare these, each of which is about its own rule:

- `stability(state)`, for an optimistic learner: see `Stability`.
- `never_worsens`: its next weights lose no more on a round's losses than those that it played.
- `bounds_weighted_regret`: for weights on the rounds that never fall, the weighted regret is at
  most the last weight times its bound.
"""

from collections.abc import Sequence
from typing import Protocol

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound
from olearn_jax._core.context import EMPTY
from olearn_jax._core.module import PyTree, Scalar
from olearn_jax._core.stakes import Stakes
from olearn_jax._core.truth import Truth
from olearn_jax._engine.joint_round import as_told, unit_of
from olearn_jax._protocol import inheritance
from olearn_jax._protocol.learner import Learner

# A learning rate that is given as exactly the largest allowed must not fail by rounding.
_ROUNDINGS = 32


class Stability(Protocol):
    def stability(self, state: PyTree) -> tuple[Scalar, Scalar, int]:
        """(cost, eta, p), for a learner that guesses the last losses, with q the dual of p.

        R <= cost + eta sum_t |l_t - l_{t-1}|_q^2 - sum_t |x_t - x_{t-1}|_p^2 / (4 eta), where a
        constant may be taken off each round's losses (Syrgkanis and others 2015, Proposition 7).
        """


def regret_bound(
    player: Learner, state: PyTree, stakes: Stakes, index: int, alternate: bool
) -> Bound:
    """A player's own bound, in the game's units, if that is about its regret in the game."""
    game = player.game
    pays_dot_loss = game.pays_dot_or_mix and game.loss is None and player.mix_rate is None
    # If updates alternate, a player's losses depend on the action that it has already drawn.
    is_draw_seen = alternate and game.samples
    if not pays_dot_loss or game.comparator not in ("best expert", "best point") or is_draw_seen:
        return NO_THEOREM
    if not isinstance(bound := player.bound(state), Bound):
        raise TypeError(f"{type(player).__name__}'s bound must be returned as ol.Bound(value)")
    if game.is_partial:
        extremes = as_told(player, jnp.arange(2) * stakes.span[index], stakes, index)
        bound = bound.provided(game.assumes(extremes, EMPTY, Truth(reacts=True)))
    return bound.times(unit_of(player, stakes, index))


def covers_gap(
    players: Sequence[Learner], stakes: Stakes, alternate: bool, is_weighted: bool
) -> bool:
    """Whether the players' bounds, if they hold in every run, give one on the gap.

    With alternation, the sum of the regrets exceeds T times the gap by what the first player's
    updates gained (Burch, Moravcik and Schmid 2019), so they must never lose.
    """
    if alternate and not (stakes.is_zero_sum and inheritance.states(players[0], "never_worsens")):
        return False
    return not is_weighted or all(inheritance.states(x, "bounds_weighted_regret") for x in players)


def constant_bound(players: Sequence, states: Sequence[PyTree], stakes: Stakes) -> Array:
    """A bound on the sum of two optimistic players' regrets in all rounds, or else inf.

    It takes their first states. If one's move changes the other's losses by at most L times its
    length, and 4 eta_1 eta_2 L^2 <= 1, all the terms of `Stability` after round 1 cancel.
    """
    none = jnp.full((), jnp.inf, stakes.excess.dtype)
    if not (stakes.is_zero_sum and all(inheritance.states(x, "stability") for x in players)):
        return none
    costs, rates, norms = zip(*map(lambda x, y: x.stability(y), players, states), strict=True)
    if norms[0] != norms[1]:
        return none
    strategies = [player.weights(state) for player, state in zip(players, states, strict=True)]
    firsts = [stakes.losses(index, strategies) for index in range(2)]
    factor = 4 * rates[0] * rates[1] * (1 - _ROUNDINGS * jnp.finfo(none.dtype).eps)
    if norms[0] == 1:
        squares = [(jnp.ptp(x) / 2) ** 2 for x in firsts]
        is_stable = factor * (stakes.span[0] / 2) ** 2 <= 1
    else:
        squares = [((x - x.mean()) ** 2).sum() for x in firsts]
        is_stable = _is_contraction(factor**0.5 * _centred(stakes.excess))
    value = sum(costs) + rates[0] * squares[0] + rates[1] * squares[1]
    return jnp.where(is_stable, value, none).astype(none.dtype)


def _centred(matrix: Array) -> Array:
    """The part that acts between differences of strategies."""
    matrix -= matrix.mean(0)
    return matrix - matrix.mean(1, keepdims=True)


def _is_contraction(matrix: Array) -> Array:
    """Whether its spectral norm is below 1, so that I - A A' has a Cholesky factor."""
    wide = matrix if len(matrix) <= len(matrix.T) else matrix.T
    rest = jnp.eye(len(wide), dtype=wide.dtype) - jnp.matmul(wide, wide.T, precision="highest")
    return jnp.isfinite(jnp.linalg.cholesky(rest)).all()
