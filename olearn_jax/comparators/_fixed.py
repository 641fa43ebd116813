"""Comparators that make the same move in every round."""

from typing import Any

import jax
import numpy as np

from olearn_jax._core.context import Context, inputs
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Comparator, Prefixes, Solution
from olearn_jax.comparators._cutting_planes import TWO_PIECES, InGroups, cutting_planes, from_nearby
from olearn_jax.comparators._following import follow
from olearn_jax.comparators._hindsight import (
    Hindsight,
    extreme_point,
    in_float64,
    is_linear,
    on_host,
    project,
    project_each,
    require_defined,
    support,
)
from olearn_jax.comparators._newton import newton
from olearn_jax.comparators._whitening import whitened
from olearn_jax.losses import Custom
from olearn_jax.sets import Box, ConvexSet, Simplex

# A gap above this share of the loss suggests that Newton's method met a kink.
_STALLED = 1e-6
# With a gap above this share, the regret would be a guess.
_UNSOLVED = 1e-3
_supports = on_host(lambda domain, directions: jax.vmap(domain.support)(directions))


class BestExpert(Comparator):
    """The single expert with the least total loss. Its `point` is 1 there and 0 elsewhere."""

    name = "best expert"
    mixes = False

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        return _best_vertex(Hindsight(game, outcomes, context).expert_losses().sum(0))

    def _solve_prefixes(
        self, game: Game, outcomes: np.ndarray, context: Context, ends: np.ndarray
    ) -> Prefixes:
        totals = Hindsight(game, outcomes, context).expert_losses().cumsum(0)[ends - 1]
        return Prefixes(totals.min(1), _best_vertex(totals[-1]))

    def _most_prefixes(self, game: Game, context: Context) -> float:
        return np.inf


class BestMixture(Comparator):
    """The best fixed weights on the experts: for a portfolio, the best one rebalanced every round.

    It is `BestPoint(sets.Simplex())`.
    """

    name = "best mixture"

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        return _best_point(Hindsight(game, outcomes, context), Simplex())

    def _solve_prefixes(
        self, game: Game, outcomes: np.ndarray, context: Context, ends: np.ndarray
    ) -> Prefixes:
        return _best_points(Hindsight(game, outcomes, context), Simplex(), ends)

    def _most_prefixes(self, game: Game, context: Context) -> float:
        return BestPoint()._most_prefixes(game, context)


class BestPoint(Comparator):
    """The best fixed point of a convex set, under a convex loss.

    A dot loss has a closed form, which is -inf if the set is unbounded downhill. A smooth loss is
    solved by Newton's method, and one with kinks by linear programming. The solution's `gap` is
    proved by convexity, except for a smooth loss on an unbounded set, where it is an estimate. A
    search that ends far from that proof raises an error.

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
        return BestPoint._solve_prefixes(
            self, game, outcomes, context, np.array([len(outcomes)])
        ).whole

    def _solve_prefixes(
        self, game: Game, outcomes: np.ndarray, context: Context, ends: np.ndarray
    ) -> Prefixes:
        past = Hindsight(game, outcomes, context)
        domain = in_float64(self.domain or past.domain)
        return _free_of_the_domain(past, domain, ends) or _best_points(past, domain, ends)

    def _most_prefixes(self, game: Game, context: Context) -> float:
        return np.inf if is_linear(game, context) else most_prefixes(game.loss)


def most_prefixes(loss: Any) -> int:
    return 2000 if isinstance(loss, TWO_PIECES) else 20_000


def require_convex(loss: Any) -> None:
    if not getattr(loss, "convex", True):
        raise ValueError(
            f"{loss!r} is not convex, so its best point cannot be found; "
            "use ol.comparators.BestExpert"
        )


def _best_vertex(totals: np.ndarray) -> Solution:
    return Solution(totals.min(), (np.arange(totals.size) == totals.argmin()).astype(float), 0.0)


def _best_point(past: Hindsight, domain: Any) -> Solution:
    if past.is_linear:
        totals = past.outcomes.sum(0)
        if isinstance(domain, Simplex):
            return _best_vertex(totals)
        return Solution(-support(domain, -totals), extreme_point(domain, -totals), 0.0)
    require_convex(loss := past.game.loss)
    start, losses = _start(past, domain)
    if losses.sum() == np.inf:
        if not isinstance(domain, Simplex):
            raise ValueError(
                f"round {losses.argmax() + 1}: the loss is infinite at {start}, where the search "
                "for the best point starts; give a domain on which it is finite"
            )
        # A convex loss that is infinite at equal weights is so at all positive weights.
        return Solution(np.inf, start, np.inf if isinstance(loss, Custom) else 0.0)
    if isinstance(loss, TWO_PIECES):
        best = _best_with_kinks(past, domain, start)
    else:
        best = newton(past, domain, start)
        if best.gap > _STALLED * max(abs(best.loss), _STALLED * abs(losses).sum()):
            kinked = cutting_planes(InGroups(past), domain, best.point)
            best = kinked.replace(gap=min(kinked.gap, best.gap))
    if not best.gap <= _UNSOLVED * max(abs(best.loss), _UNSOLVED * abs(losses).sum()):
        raise ValueError(
            f"no best point was found: the search reached a loss of {best.loss:.6g}, and the least "
            f"may be {best.gap:.2g} lower. Give a bounded domain, or scale the data"
        )
    return best


def _start(past: Hindsight, domain: Any) -> tuple[np.ndarray, np.ndarray]:
    """A plain point and its losses, which set the scale of the search's tolerances."""
    size = past.size_in(domain)
    equal = project(domain, np.full(size, 1 / size))
    losses = require_defined(past.losses(equal))
    if inputs(past.context) is not None:  # Large features make huge losses.
        at_origin = past.losses(origin := project(domain, np.zeros(size)))
        if abs(at_origin).sum() < 1e-3 * losses.sum():
            return origin, at_origin
    return equal, losses


def _best_with_kinks(past: Hindsight, domain: Any, start: np.ndarray) -> Solution:
    """The time of a programme grows faster than its rounds, so a sample of them goes first."""
    if (rounds := len(past.outcomes)) <= max(2000, 200 * start.size):
        return cutting_planes(past, domain, start)
    rough = _best_with_kinks(past.only(np.arange(0, rounds, 5)), domain, start)
    return from_nearby(past, domain, rough.point, np.sqrt(rounds * start.size))


def _free_of_the_domain(past: Hindsight, domain: Any, ends: np.ndarray) -> Prefixes | None:
    """For nearly collinear features, the best of all points, if the domain holds them."""
    if isinstance(domain, Simplex) or (found := whitened(past)) is None:
        return None
    try:
        free, basis = _best_points(found[0], Box(-np.inf, np.inf), ends), found[1]
    except ValueError:  # Only the domain gives the loss a least value.
        return None
    points = free.points @ basis.T
    if not np.allclose(project_each(domain, points), points, 1e-12, 0):
        return None
    return Prefixes(free.losses, free.whole.replace(point=points[-1]), points)


def _best_points(past: Hindsight, domain: Any, ends: np.ndarray) -> Prefixes:
    """From the whole sequence back, since a few rounds may have no best point to start from."""
    whole = _best_point(past, domain)
    if len(ends) == 1:
        return Prefixes.of([whole])
    if past.is_linear:
        return Prefixes(-_supports(domain, -past.outcomes.cumsum(0)[ends - 1]), whole)
    losses, points = np.full(len(ends), whole.loss), np.tile(whole.point, (len(ends), 1))
    is_solved = np.zeros(len(ends) - 1, bool)
    if not (has_kinks := isinstance(past.game.loss, TWO_PIECES)):
        losses[:-1], points[:-1], is_solved = follow(
            *past._arguments, domain, ends[:-1], whole.point, abs(_start(past, domain)[1]).mean()
        )
    for index in np.flatnonzero(~is_solved)[::-1]:
        prefix, start, dropped = (
            past.only(np.arange(ends[index])),
            points[index + 1],
            np.diff(ends)[index],
        )
        if has_kinks and np.isfinite(whole.loss):
            solution = from_nearby(prefix, domain, start, np.sqrt(dropped * start.size))
        else:
            solution = _best_point(prefix, domain)
        losses[index], points[index] = solution.loss, solution.point
    return Prefixes(losses, whole, points)
