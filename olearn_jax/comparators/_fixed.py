"""Comparators that make the same move in every round."""

from typing import Any

import jax
import numpy as np

from olearn_jax._core.context import Context
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Comparator, Solution
from olearn_jax.comparators._cutting_planes import TWO_PIECES, cutting_planes
from olearn_jax.comparators._hindsight import (
    Hindsight,
    extreme_point,
    in_float64,
    on_host,
    project,
    require_defined,
    support,
)
from olearn_jax.comparators._newton import newton
from olearn_jax.losses import Custom
from olearn_jax.sets import ConvexSet, Simplex

# A gap above this share of the loss suggests that Newton's method met a kink.
_STALLED = 1e-6
_supports = on_host(lambda domain, directions: jax.vmap(domain.support)(directions))


class BestExpert(Comparator):
    """The single expert with the least total loss. Its `point` is 1 there and 0 elsewhere."""

    name = "best expert"
    mixes = False

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        return _best_vertex(Hindsight(game, outcomes, context).expert_losses().sum(0))

    def _running_losses(self, past: Hindsight, solution: Solution) -> np.ndarray:
        return past.expert_losses().cumsum(0).min(1)


class BestMixture(Comparator):
    """The best fixed weights on the experts: for a portfolio, the best one rebalanced every round.

    It is `BestPoint(sets.Simplex())`.
    """

    name = "best mixture"

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        return _best_point(Hindsight(game, outcomes, context), Simplex())

    def _running_losses(self, past: Hindsight, solution: Solution) -> np.ndarray | None:
        return BestPoint(Simplex())._running_losses(past, solution)


class BestPoint(Comparator):
    """The best fixed point of a convex set, under a convex loss.

    A dot loss has a closed form, which is -inf if the set is unbounded downhill. A smooth loss is
    solved by Newton's method, and one with kinks by linear programming. The solution's `gap` is
    proved by convexity, except for a smooth loss on an unbounded set, where it is an estimate.

    Args:
        domain: The set; by default the learner's own. `sets.Box(-inf, inf)` gives the best linear
            combination of the advice.
    """

    domain: ConvexSet | None = None

    name = "best point"

    def check(self) -> None:
        if not isinstance(self.domain, ConvexSet | None):
            raise TypeError(
                f"BestPoint's domain must be a set, such as ol.sets.Ball(1.0), not {self.domain!r}"
            )

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        past = Hindsight(game, outcomes, context)
        return _best_point(past, past.domain if self.domain is None else in_float64(self.domain))

    def _running_losses(self, past: Hindsight, solution: Solution) -> np.ndarray | None:
        if not past.is_linear:
            return super()._running_losses(past, solution)
        return -_supports(in_float64(self.domain or past.domain), -past.outcomes.cumsum(0))


def _best_vertex(totals: np.ndarray) -> Solution:
    return Solution(totals.min(), (np.arange(totals.size) == totals.argmin()).astype(float), 0.0)


def _best_point(past: Hindsight, domain: Any) -> Solution:
    if past.is_linear:
        totals = past.outcomes.sum(0)
        if isinstance(domain, Simplex):
            return _best_vertex(totals)
        return Solution(-support(domain, -totals), extreme_point(domain, -totals), 0.0)
    loss = past.game.loss
    if not getattr(loss, "convex", True):
        raise ValueError(
            f"{loss!r} is not convex, so its best point cannot be found; "
            "use ol.comparators.BestExpert"
        )
    size = past.size_in(domain)
    start = project(domain, np.full(size, 1 / size))
    losses = require_defined(past.losses(start))
    if losses.sum() == np.inf:
        if not isinstance(domain, Simplex):
            raise ValueError(
                f"round {losses.argmax() + 1}: the loss is infinite at {start}, where the search "
                "for the best point starts; give a domain on which it is finite"
            )
        # A convex loss that is infinite at equal weights is so at all positive weights.
        return Solution(np.inf, start, np.inf if isinstance(loss, Custom) else 0.0)
    if isinstance(loss, TWO_PIECES):
        return cutting_planes(past, domain, start)
    smooth = newton(past, domain, start)
    if smooth.gap <= _STALLED * max(abs(smooth.loss), _STALLED * abs(losses).sum()):
        return smooth
    kinked = cutting_planes(past, domain, smooth.point)
    return kinked.replace(gap=min(kinked.gap, smooth.gap))
