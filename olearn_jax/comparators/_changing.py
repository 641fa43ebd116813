"""Comparators whose move changes from round to round."""

from typing import Any

import jax
import numpy as np

from olearn_jax._core.bound import Movement
from olearn_jax._core.context import Context
from olearn_jax._core.module import field
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Comparator, Solution
from olearn_jax.comparators._hindsight import Hindsight, on_host, require_defined

# Points that were computed in float32 may be this far outside the domain.
_ROUNDING = 1e-6
_project_each = on_host(lambda domain, points: jax.vmap(domain.project)(points))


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

    def _running_losses(self, past: Hindsight, solution: Solution) -> np.ndarray:
        losses = past.expert_losses()
        if not np.isfinite(losses).all():
            return losses[np.arange(len(losses)), solution.point].cumsum()
        return _least_losses(losses.T, min(self.switches + 1, len(losses)))[1:]


class Moving(Comparator):
    """Given points of the learner's domain, one for each round.

    The learner's bound is then its `tracking_bound`, for their switches and their `path_length`.

    Args:
        points: An array of shape (T, d).
    """

    points: Any = field(within="(-inf, inf)", array=True)

    name = "moving point"
    moves = True

    def check(self) -> None:
        if np.ndim(self.points) != 2 or 0 in np.shape(self.points):
            raise ValueError(
                "Moving's points must have a row for each round and a column for each coordinate, "
                f"not shape {np.shape(self.points)}"
            )

    @property
    def path_length(self) -> float:
        """sum_t |u_{t+1} - u_t|, in the Euclidean norm."""
        return float(np.linalg.norm(np.diff(np.asarray(self.points, float), axis=0), axis=1).sum())

    def movement(self, rounds: int) -> Movement:
        if len(self.points) != rounds:
            raise ValueError(f"Moving has {len(self.points)} points, but there are {rounds} rounds")
        changes = np.diff(np.asarray(self.points, float), axis=0).any(1)
        return Movement(float(changes.sum()), self.path_length)

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        past, points = Hindsight(game, outcomes, context), np.asarray(self.points, float)
        has_size = past.outcomes.ndim > 1 or context.given()
        shape = len(outcomes), past.size_in(past.domain) if has_size else points.shape[1]
        if points.shape != shape:
            raise ValueError(f"Moving's points must have shape {shape}, not {points.shape}")
        distances = np.linalg.norm(_project_each(past.domain, points) - points, axis=1)
        if (outside := distances > _ROUNDING * np.linalg.norm(points, axis=1)).any():
            raise ValueError(
                f"Moving's point for round {outside.argmax() + 1} is outside the learner's "
                f"{type(past.domain).__name__}, where no bound reaches"
            )
        return Solution(require_defined(past.losses(points)).sum(), points, 0.0)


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
