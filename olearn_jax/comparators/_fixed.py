"""Comparators that make the same move in every round."""

import numpy as np

from olearn_jax._core.context import Context
from olearn_jax._core.outcomes import rows_in
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Comparator, Prefixes, Rounds, Solution
from olearn_jax.comparators._best_points import best_points
from olearn_jax.comparators._domains import domain_of
from olearn_jax.comparators._hindsight import Hindsight
from olearn_jax.sets import ConvexSet, Simplex
from olearn_jax.sets._base import require_set


class _Fixed(Comparator):
    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        ends = np.array([rows_in(outcomes)])
        return self._solve_prefixes(game, [(outcomes, context)], ends)[0].whole


class BestExpert(_Fixed):
    """The single expert with the least total loss. Its `point` is 1 there and 0 elsewhere."""

    name = "best expert"
    mixes = False

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        each = (Hindsight(game, *x).expert_losses().cumsum(0)[ends - 1] for x in sequences)
        return [Prefixes(x.min(1), _best_vertex(x[-1])) for x in each]


class BestMixture(_Fixed):
    """The best fixed weights on the experts: for a portfolio, the best one rebalanced every round.

    It is `BestPoint(sets.Simplex())`.
    """

    name = "best mixture"

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        return BestPoint(Simplex())._solve_prefixes(game, sequences, ends)


class BestPoint(_Fixed):
    """The best fixed point of a convex set, under a convex loss.

    A dot loss has a closed form, which is -inf if the set is unbounded downhill. A smooth loss is
    solved by Newton's method, and one with kinks by an interior-point method or by cutting
    planes. The solution's `gap` is proved by convexity on a bounded set, and is an estimate on
    any other. A search that ends far from that proof raises an error.

    Args:
        domain: The set; by default the learner's own. `sets.Box(-inf, inf)` gives the best linear
            combination of the advice.
    """

    domain: ConvexSet | None = None

    name = "best point"

    def check(self) -> None:
        if self.domain is not None:
            require_set(self, self.domain)

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        pasts = [Hindsight(game, *x) for x in sequences]
        return best_points(pasts, domain_of(self.domain or pasts[0].game.point_set), ends)


def _best_vertex(totals: np.ndarray) -> Solution:
    return Solution(totals.min(), (np.arange(totals.size) == totals.argmin()).astype(float), 0.0)
