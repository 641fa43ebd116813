"""Losses moved into [0, 1]."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from olearn_jax._core.bound import NO_THEOREM, Assumptions, Bound
from olearn_jax._core.logspace import as_float
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.truth import Truth
from olearn_jax._learners.bandits.base import Bandit, Pull
from olearn_jax._learners.reductions.base import InnerGame, Nested
from olearn_jax._learners.reductions.dot_loss import UnderDotLoss, awake_levels, awake_range
from olearn_jax._protocol import Assumption, Context, Game, Move, Scalar, field
from olearn_jax.against import Means, Rival


class Range(NamedTuple):
    width: Array
    proof: Array
    """Whether every loss was in the range."""


class Rescaled(UnderDotLoss):
    """Gives the inner learner (l - low) / (high - low), for rules that assume losses in [0, 1].

    Loss and regret stay in the data's units, and the inner bound is multiplied by high - low. A
    loss outside the range makes the bound not valid.

    With no range, each round's losses are measured from their least, in units of the widest span
    so far. That needs no knowledge of the data and ignores its units, but has no theorem.

    Around a bandit learner, which needs the range, it is a bandit learner too.

    Args:
        learner: An expert learner or a bandit learner.
        low: The least possible loss, or entry of a gradient.
        high: The greatest.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Rescaled(ol.Squint(), low=0, high=100)
        >>> adversary = [[20, 70], [60, 30]] * 250
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 426, bound 5633

    References:
        - Cesa-Bianchi and Lugosi (2006). Prediction, Learning, and Games.
          <https://doi.org/10.1017/CBO9780511546921>
    """

    low: Scalar | None = field(default=None, within="(-inf, inf)")
    high: Scalar | None = field(default=None, within="(-inf, inf)")

    assumes_unit_losses = False
    lifts_every_bound = takes_bandits = True
    passes_on = ("horizon",)  # The inner losses are no longer in the units of a loss outside.
    ignores_shifts = property(lambda self: self.low is None)

    def check(self) -> None:
        super().check()
        self._require_feedback("losses", or_draws=True)
        if (self.low is None) != (self.high is None):
            raise ValueError("Rescaled takes both low and high, or neither")
        if self.low is None and self._is_bandit:
            raise ValueError(
                "a bandit learner sees one loss a round, so give Rescaled low and high"
            )
        if self.low is not None and is_concrete(self.low, self.high) and not self._width > 0:
            raise ValueError(f"Rescaled needs low < high, not {self.low} and {self.high}")

    def init_own(self, size: int, key: Array | None) -> Range:
        return Range(jnp.zeros(()), jnp.array(True))

    def tell(self, state: Nested, move: Move, losses: Array, /) -> Nested:
        own, awake = state.own, move.action if self._is_bandit else awake_levels(move)
        least, most = awake_range(losses, awake)
        if self.low is None or self.high is None:
            low, width, kept = least, jnp.maximum(own.width, most - least), jnp.array(True)
        else:
            low, width = jnp.asarray(self.low), jnp.asarray(self._width, losses.dtype)
            kept = ~awake.any() | ((least >= low) & (most <= self.high))

        if self.low is not None and self.learner.ignores_shifts:
            # Subtracting a distant `low` would round the differences away.
            low = jnp.where(jnp.isfinite(least), least, low)

        def rescale(values: Array) -> Array:
            moved = (values - low) / jnp.where(width == 0, 1, width)
            return jnp.where(kept & (moved > 1), 1, moved)

        move = move.replace(paid=None if move.paid is None else rescale(move.paid))
        own = Range(width, own.proof & kept)
        return super().tell(Nested(state.inner, own), move, rescale(losses))

    def lift_bound(self, own: Range, bound: Bound) -> Bound:
        if self.low is None or not self.game.pays_dot_or_mix:  # Another loss may not scale.
            return NO_THEOREM
        return bound.times(self._width).provided({Assumption.GIVEN_RANGE: own.proof})

    @property
    def game(self) -> Game:
        kind = RescaledBanditGame if self._is_bandit else InnerGame
        return kind.like(self.inner_learner().game, reduction=self)

    @property
    def _width(self) -> Scalar:
        return 0.0 if self.low is None or self.high is None else self.high - self.low

    def inner_context(self, context: Context) -> Context:
        if context.hint is None:
            return context
        if self.low is None:
            raise ValueError("Rescaled needs low and high to rescale a hint")
        return context.replace(hint=(context.hint - self.low) / self._width)

    # Around a bandit learner.

    def draw(self, state: Nested, context: Context | None = None) -> tuple[Pull, Nested]:
        """As `bandits.Bandit.draw`."""
        pull, inner = self._bandit.draw(state.inner, context)
        return pull, state._replace(inner=inner)

    def observe(
        self, state: Nested, arm: ArrayLike | Pull, loss: ArrayLike, context: Context | None = None
    ) -> Nested:
        """As `bandits.Bandit.observe`, for a loss in the data's units."""
        bandit, unit = self._bandit, self._in_unit_range(as_float(loss))
        inner, (width, was_kept) = bandit.observe(state.inner, arm, unit, context), state.own
        own = Range(jnp.full_like(width, self._width), was_kept & (unit >= 0) & (unit <= 1))
        return Nested(inner, own)

    @property
    def _bandit(self) -> "Bandit | Rescaled":
        if not (isinstance(self.learner, Bandit | Rescaled) and self._is_bandit):
            raise TypeError("draw and observe are for a bandit learner; use predict and update")
        return self.learner

    @property
    def _is_bandit(self) -> bool:
        return self.learner.game.is_partial

    def _in_unit_range(self, losses: Array) -> Array:
        moved = (losses - jnp.asarray(self.low)) / self._width
        return jnp.where(losses <= jnp.asarray(self.high), jnp.minimum(moved, 1), moved)

    def bound_against(self, state: Nested, rival: Rival) -> Bound:
        if isinstance(rival, Means) and self._is_bandit:
            rival = rival._replace(means=self._in_unit_range(rival.means))
        return super().bound_against(state, rival)


class RescaledBanditGame(InnerGame):
    """The bandit's game, whose assumptions are about the rescaled losses."""

    reduction: Rescaled = field(kw_only=True)

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        unit = self.reduction._in_unit_range(losses)
        return self.inner.assumes(unit, context, truth.replace(linear=None))
