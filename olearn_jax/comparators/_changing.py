"""Comparators whose move changes from round to round."""

from typing import Any

import numpy as np

from olearn_jax._core.context import Context
from olearn_jax._core.module import field, is_array
from olearn_jax._protocol.games import Game
from olearn_jax.against import Movement
from olearn_jax.comparators._base import Comparator, Prefixes, Rounds, Solution
from olearn_jax.comparators._domains import domain_of
from olearn_jax.comparators._hindsight import Hindsight, require_defined

# Points that were computed in float32 may be this far outside the domain.
_ROUNDING = 1e-6


class BestSequence(Comparator):
    """The best sequence of experts with at most `switches` changes of expert.

    Its `point` is the index of each round's expert. It takes O(switches T K) time, and O(T K)
    memory however many switches there are.
    """

    switches: int = field(within="[0, inf)", static=True)

    mixes = False
    moves = True

    @property
    def name(self) -> str:
        return f"best sequence with at most {self.switches} switch{'es' * (self.switches != 1)}"

    def movement(self, rounds: int) -> Movement:
        switches = float(min(self.switches, rounds - 1))
        return Movement(switches, switches * 2**0.5)

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        losses = Hindsight(game, outcomes, context).expert_losses()
        experts = losses.argmin(1)
        if np.count_nonzero(np.diff(experts)) > self.switches:
            experts = _best_path(_finite_excess(losses).T.copy(), self.switches + 1)
        return Solution(losses[np.arange(len(losses)), experts].sum(), experts, 0.0)

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        found = []
        for rounds in sequences:
            losses = Hindsight(game, *rounds).expert_losses()
            stretches = min(self.switches + 1, len(losses))
            least = losses.min(1).cumsum() + _least_losses(_finite_excess(losses).T, stretches)[1:]
            if (is_infinite := losses == np.inf).any():
                least[_least_losses(is_infinite.T.astype(float), stretches)[1:] > 0] = np.inf
            found.append(Prefixes(least[ends - 1], self.solve(game, *rounds)))
        return found


class Moving(Comparator):
    """A point of the learner's domain for each round. The regret against it is dynamic regret.

    The learner's bound is then that against a `Movement` with their switches and path length.

    Args:
        points: An array of shape (T, d). By default it follows the path of the adversary, for each
            of its seeds and settings, as `Adversary.optimum_at` gives it.
    """

    points: Any = field(default=None, within="(-inf, inf)", array=True)

    _OR_ELSE = ". To follow an adversary that has grids, give Moving() with no points"

    name = "moving point"
    moves = True

    def __post_init__(self) -> None:
        if hasattr(self.points, "optimum_at"):
            raise TypeError("to follow the adversary that is played, write Moving() with no points")
        super().__post_init__()

    def check(self) -> None:
        if self.points is not None and (np.ndim(self.points) != 2 or 0 in np.shape(self.points)):
            raise ValueError(
                "Moving's points must have a row for each round and a column for each coordinate, "
                f"not shape {np.shape(self.points)}"
            )

    @property
    def _path(self) -> np.ndarray:
        if self.points is None:
            raise ValueError("Moving() has points only in a game; see the result's solution.point")
        return np.asarray(self.points, float)

    @property
    def path_length(self) -> float:
        """sum_t |u_{t+1} - u_t|, in the Euclidean norm."""
        return float(np.linalg.norm(np.diff(self._path, axis=0), axis=1).sum())

    def movement(self, rounds: int) -> Movement:
        if len(self._path) != rounds:
            raise ValueError(f"Moving has {len(self.points)} points, but there are {rounds} rounds")
        return Movement(float(np.diff(self._path, axis=0).any(1).sum()), self.path_length)

    def _distinct(self, ends: np.ndarray) -> np.ndarray:
        """How many different points it plays in the first rounds up to each end."""
        changes = np.flatnonzero(np.diff(self._path, axis=0, prepend=np.nan).any(1))
        firsts = changes[np.unique(self._path[changes], axis=0, return_index=True)[1]]
        return np.searchsorted(np.sort(firsts), ends)

    def _movements(self, ends: np.ndarray) -> Movement:
        whole = self.movement(int(ends[-1]))
        steps = np.diff(self._path, axis=0, prepend=self._path[:1])
        so_far = np.array([steps.any(1), np.linalg.norm(steps, axis=1)]).cumsum(1)[:, ends - 1]
        if type(self).movement is not Moving.movement:
            return Movement._make(np.full(len(ends), x, float) for x in whole)
        return Movement._make([*so_far, self._distinct(ends)])

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        past, points = Hindsight(game, outcomes, context), self._path
        has_size = past.size or game.params or context.given()
        has_size = has_size or (is_array(outcomes) and past.outcomes.ndim > 1)
        shape = past.rounds, past.size_in(past.game.point_set) if has_size else points.shape[1]
        if points.shape != shape:
            raise ValueError(f"Moving's points must have shape {shape}, not {points.shape}")
        distances = np.linalg.norm(domain_of(past.game.point_set).project(points) - points, axis=1)
        if (outside := distances > _ROUNDING * np.linalg.norm(points, axis=1)).any():
            raise ValueError(
                f"Moving's point for round {outside.argmax() + 1} is outside the learner's "
                f"{type(past.game.point_set).__name__}, and no bound covers that"
            )
        return Solution(require_defined(past.losses(points)).sum(), points, 0.0)

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        wholes = [self.solve(game, *x) for x in sequences]
        totals = (Hindsight(game, *x).losses(self._path).cumsum()[ends - 1] for x in sequences)
        return list(map(Prefixes, totals, wholes))


def _finite_excess(losses: np.ndarray) -> np.ndarray:
    """Losses above each round's least. An infinite one costs more than all the others together."""
    least = losses.min(1, keepdims=True)
    excess = losses - np.where(least == np.inf, 0, least)
    finite = np.where(excess == np.inf, 0, excess)
    return np.where(excess == np.inf, 2 * finite.max(1).sum() or 1.0, finite)


def _best_path(losses: np.ndarray, stretches: int) -> np.ndarray:
    """Hirschberg's method, on a row for each expert: find where half the stretches end."""
    rounds = losses.shape[1]
    if stretches == 1:
        return np.full(rounds, losses.sum(1).argmin())
    if stretches >= rounds:
        return losses.argmin(0)
    early, late = stretches // 2, stretches - stretches // 2
    cut = (_least_losses(losses, early) + _least_losses(losses[:, ::-1], late)[::-1]).argmin()
    return np.concatenate([_best_path(losses[:, :cut], early), _best_path(losses[:, cut:], late)])


def _least_losses(losses: np.ndarray, stretches: int) -> np.ndarray:
    """The least loss of the first t rounds in so many stretches, for t from 0 to T."""
    totals = np.pad(losses.cumsum(1), ((0, 0), (1, 0)))
    least = totals.min(0)
    for _ in range(stretches - 1):
        least = (totals + np.minimum.accumulate(least - totals, axis=1)).min(0)
    return least
