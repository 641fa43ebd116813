"""The comparator protocol."""

import contextlib
from typing import Any

import numpy as np

from olearn_jax._core.bound import Movement
from olearn_jax._core.context import Context
from olearn_jax._core.module import Module, Record
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._hindsight import Hindsight


class Solution(Record):
    """The best that a comparator could have done in hindsight.

    Attributes:
        loss: Its total loss.
        point: Its weights or point; for one that moves, a row or an expert for each round.
        gap: How far `loss` can be above the true optimum.
    """

    loss: Any
    point: Any
    gap: Any


class Comparator(Module):
    """A rival that sees the whole sequence, and is solved once for it, in float64 on the host."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def mixes(self) -> bool:
        """Whether it may play more than single experts."""
        return True

    @property
    def moves(self) -> bool:
        """Whether it may change from round to round."""
        return False

    def movement(self, rounds: int) -> Movement | None:
        """For one that moves, how far it may."""
        return None

    def solve(self, game: Game, outcomes: np.ndarray, context: Context) -> Solution:
        """Its best in a learner's `game`, given a row of outcomes and context for each round."""
        raise NotImplementedError

    def _running_losses(self, past: Hindsight, solution: Solution) -> np.ndarray | None:
        """Its total loss after each round. By default, that of the solution for all the rounds.

        A user's `point` may mean anything, so a reading of it counts only if it gives `loss`.
        """

        def as_experts(point: np.ndarray) -> np.ndarray:
            return past.expert_losses()[np.arange(len(past.outcomes)), point]

        for losses_of in (lambda point: past.losses(point.astype(float))), as_experts:
            with contextlib.suppress(TypeError, ValueError, IndexError):
                totals = losses_of(np.asarray(solution.point)).cumsum()
                if np.isclose(totals[-1], solution.loss, atol=1e-8 + solution.gap):
                    return totals
        return None
