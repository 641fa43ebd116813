"""Small regret on every interval."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from olearn_jax._core.logspace import normalise, product, weighted_mean
from olearn_jax._core.module import PyTree, Scalar, cast_floats, field, select, with_leaves
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, add_to, in_precision, nothing_lost
from olearn_jax._learners.convex.base import LinearGame
from olearn_jax._learners.convex.geometry import diameter_of
from olearn_jax._learners.reductions.base import Nested
from olearn_jax._learners.reductions.dot_loss import UnderDotLoss
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Context, Game, Learner, Move
from olearn_jax._protocol.defaults import open_fields
from olearn_jax.against import Interval, Movement, Rival


class Finished(NamedTuple):
    """Of the runs that have ended: the largest bound at each length, and the failed assumptions."""

    largest_bound: Array
    failed: Array


class Bets(NamedTuple):
    """The wealth and the coins have an entry for each length of interval."""

    wealth: Array
    coins: Array
    rounds: Array
    proof: Finished
    lost: Lost


class StronglyAdaptive(UnderDotLoss):
    """Gives any learner small regret on every interval of rounds, by coin betting (CBCE).

    The intervals [i 2^j, (i + 1) 2^j - 1] are specialists, each awake in its own rounds, and each
    runs a fresh copy of the learner, with its length as the horizon. The interval J that starts in
    round a has the prior P = 6 / (pi^2 a^2 (1 + floor(log2 a))), the wealth W = 1 and the coins
    G = 0. With r the loss of the weighted mean of the copies' moves less that of J's copy:

        v = W G / (t - a + 1),    weight ~ P max(v, 0)
        c = r if v > 0, else max(r, 0);    G <- G + c,    W <- W + c v

    Any interval is a union of at most two of those of each length. If every |r| <= 1, the regret on
    it is at most the sum, over those, of sqrt(2 |J| ln(2 sqrt|J| / P)) and the copy's own bound.
    `comparators.WorstInterval`, `BestSequence` and `Moving` report such bounds. A round costs
    `levels` rounds of the learner.

    Args:
        learner: An expert learner, whose losses span at most 1, or a learner on a bounded convex
            set. Put `GradientTrick`, `Convex` and their like outside.
        lipschitz: On a convex set of diameter D, r is in units of this times D. By default it is
            the learner's own, or 1.
        levels: The number of lengths. From round 2^levels on, the longest intervals repeat.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.StronglyAdaptive(ol.Hedge(), levels=9)
        >>> adversary = ol.adversaries.Switching(5, gap=0.3, period=100)
        >>> best = ol.comparators.WorstInterval()
        >>> result = ol.run(learner, adversary, rounds=500, comparator=best)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 16, bound 123

    References:
        - Jun, Orabona, Wright and Willett (2017). Improved Strongly Adaptive Online Learning using
          Coin Betting. <https://proceedings.mlr.press/v54/jun17a/jun17a-supp.pdf>
    """

    lipschitz: Scalar | None = field(default=None, within="(0, inf)", kw_only=True)
    levels: int = field(default=20, within="[1, 31]", static=True, kw_only=True)

    sums_to_one = True
    passes_on = ()
    admit = Learner.admit

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", "gradient")
        self._refuse_sleepers()
        if self._is_on_experts and self.lipschitz is not None:
            raise ValueError("lipschitz is for convex sets; put ol.Rescaled around it for experts")
        if not self._is_on_experts and self.learner.game.point_set.is_bounded is False:
            raise ValueError("StronglyAdaptive needs a bounded domain")

    def init_own(self, size: int, key: Array | None) -> Bets:
        zeros, count = jnp.zeros(self.levels), jnp.zeros((), jnp.int32)
        lost = nothing_lost(wealth=zeros, coins=zeros)
        return Bets(zeros + 1, zeros, count, Finished(zeros, count), lost)

    def init(self, size: int, key: Array | None = None) -> Nested:
        copies = self._each(lambda copy: copy.init(size), jnp.zeros(()))
        return Nested(copies, self.init_own(size, key))

    def propose(self, state: Nested, context: Context) -> Move:
        known = self.inner_context(context)
        moves = self._each(lambda copy, own: copy.move(own, known), state.own.coins, state.inner)
        prior, bets = _prior(self._starts(state.own), state.own.coins.dtype), self._bets(state.own)
        trust = normalise(prior * jnp.maximum(bets, 0), normalise(prior))
        weights = weighted_mean(trust, moves.weights)
        return Move(state, context, weights, weights, moves, own=trust)

    def tell(self, state: Nested, move: Move, feedback: Array, /) -> Nested:
        own, is_live = state.own, self._starts(state.own) > 0
        excess = above_least(feedback)[1] if self._is_on_experts else feedback
        r = _regrets(move.own, move.inner.weights, excess) / self._scale(feedback)
        r = jnp.where(is_live, r, 0)
        failed = jnp.where((abs(r) <= 1 + 1e-5).all(), 0, int(Assumption.BETS))
        bets = self._bets(own)
        coins = jnp.clip(r, jnp.where(bets > 0, -1, 0), 1)
        own = add_to(own, wealth=coins * bets, coins=coins)._replace(rounds=own.rounds + 1)

        def go_on(copy: Learner, before: PyTree, played: Move, ends: Array) -> tuple:
            after = copy.learn_from(before, played, feedback)
            fresh = in_precision(copy.init(feedback.size), feedback.dtype)
            bound = lax.stop_gradient(copy).bound(lax.stop_gradient(after))
            summary = jnp.asarray(bound.value, feedback.dtype), bound._failures
            return select(ends, fresh, cast_floats(after, feedback.dtype)), summary

        ends = (own.rounds + 1) & (self._lengths - 1) == 0
        inner, (values, failures) = self._each(go_on, feedback, state.inner, move.inner, ends)
        failed |= jnp.where(ends & is_live, failures, 0).max()
        largest = jnp.maximum(own.proof.largest_bound, jnp.where(ends & is_live, values, 0))
        own = own._replace(
            wealth=jnp.where(ends, 1, own.wealth),
            coins=jnp.where(ends, 0, own.coins),
            proof=Finished(largest, (own.proof.failed | failed).astype(jnp.int32)),
            lost=jax.tree.map(lambda x: jnp.where(ends, 0, x), own.lost),
        )
        return Nested(inner, own)

    def bound(self, state: Nested) -> Bound:
        return self._on_interval(state, jnp.int32(1), state.own.rounds)

    def bound_against(self, state: Nested, rival: Rival) -> Bound:
        if isinstance(rival, Movement):
            return self._on_stretches(state, rival)
        if isinstance(rival, Interval):
            return self._on_interval(state, *rival)
        return super().bound_against(state, rival)

    def _on_stretches(self, state: Nested, movement: Movement) -> Bound:
        """Each stretch between two switches is an interval."""
        rounds, most = state.own.rounds, 2 * (movement.switches + 1)
        fitting = jnp.maximum(((rounds + 1) >> jnp.arange(self.levels)) - 1, 0)
        is_top = jnp.arange(self.levels) == self.levels - 1
        counts = jnp.where(is_top, fitting, jnp.minimum(fitting, most))
        return self._of_tiles(state, [(counts, jnp.full(self.levels, jnp.maximum(rounds, 1)))])

    def _on_interval(self, state: Nested, first: Array, last: Array) -> Bound:
        # In units of each length, the intervals from `low` to before `high` lie inside.
        j = jnp.arange(self.levels, dtype=jnp.int32)
        low, high = ((first - 1) >> j) + 1, (last + 1) >> j
        is_top = j == self.levels - 1
        at_low = (low < high) & (low % 2 == 1) & ~is_top
        at_high = jnp.where(is_top, jnp.maximum(high - low, 0), (low < high) & (high % 2 == 1))
        return self._of_tiles(state, [(at_low, low << j), (at_high, (high - 1) << j)])

    def _of_tiles(self, state: Nested, tiles: list[tuple[Array, Array]]) -> Bound:
        """For so many intervals of each length, which start in these rounds or earlier."""
        own, game = state.own, self.inner_learner().game
        if game.curvature is not None or not game.pays_dot_or_mix:
            return NO_THEOREM
        point = jax.eval_shape(lambda: self.move(state).weights)
        scale = self._scale(jnp.zeros_like(point))
        lengths, value = self._lengths.astype(own.coins.dtype), jnp.zeros((), own.coins.dtype)
        for counts, starts in tiles:
            prior = _prior(jnp.maximum(starts, 1), lengths.dtype)
            betting = scale * jnp.sqrt(2 * lengths * jnp.log(2 * jnp.sqrt(lengths) / prior))
            value += jnp.where(counts > 0, counts * (betting + own.proof.largest_bound), 0).sum()
        return Bound(value, valid=own.proof.failed == 0, _failed=own.proof.failed)

    # The copies.

    @property
    def _lengths(self) -> Array:
        return 1 << jnp.arange(self.levels, dtype=jnp.int32)

    def _starts(self, own: Bets) -> Array:
        """The first round of each interval that holds the coming round, or 0 if there is none."""
        return (own.rounds + 1) & -self._lengths

    def _bets(self, own: Bets) -> Array:
        return own.wealth * own.coins / (own.rounds + 2 - self._starts(own)).astype(own.coins.dtype)

    def _each(self, function: Callable, like: Array, *batches: PyTree) -> PyTree:
        """function(copy, ...) for the learner at each length, which is its horizon."""
        horizons = open_fields(learner := self.inner_learner(), "horizon")

        def at_length(length: Array, *given: PyTree) -> PyTree:
            return function(with_leaves(learner, dict.fromkeys(horizons, length)), *given)

        return jax.vmap(at_length)(self._lengths.astype(like.dtype), *batches)

    def _scale(self, feedback: Array) -> Scalar:
        if self._is_on_experts:
            return 1.0
        given = self.lipschitz, getattr(self.learner, "lipschitz", None), 1.0
        lipschitz = next(x for x in given if x is not None)
        return lipschitz * diameter_of(self.learner.game.point_set, feedback)

    @property
    def _is_on_experts(self) -> bool:
        return self.learner.feedback == "losses"

    def act(self, move: Move) -> Move:
        return move

    @property
    def assumes_unit_losses(self) -> bool:
        return self._is_on_experts

    @property
    def game(self) -> Game:
        return Game() if self._is_on_experts else LinearGame(domain=self.learner.game.point_set)


def _prior(starts: Array, dtype: DTypeLike) -> Array:
    bits = (32 - lax.clz(starts.astype(jnp.int32))).astype(dtype)
    return jnp.where(starts > 0, 6 / math.pi**2 / (starts.astype(dtype) ** 2 * bits), 0)


def _regrets(trust: Array, moves: Array, feedback: Array) -> Array:
    """Where copies agree this must be exactly 0, or a rounding error would take all the weight."""
    losses = jax.vmap(weighted_mean, (0, None))(moves, feedback)
    r = weighted_mean(trust, losses) - losses
    rounding = 16 * jnp.finfo(r.dtype).eps * product(abs(moves), abs(feedback)).sum(1).max()
    return jnp.where(abs(r) <= rounding, 0, r)
