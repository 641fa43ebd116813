"""The comparator protocol."""

from typing import ClassVar, NamedTuple

import numpy as np

from olearn_jax._core.context import Context
from olearn_jax._core.module import Module, PyTree, Record, Scalar, grids
from olearn_jax._protocol.games import Game
from olearn_jax.against import Movement
from olearn_jax.comparators._hindsight import first_rounds

Rounds = tuple[np.ndarray, Context]  # The outcomes and the contexts of a whole sequence.


class Solution(Record):
    """The best that a comparator could have done in hindsight.

    Attributes:
        loss: Its total loss.
        point: Its weights or point; for one that moves, a row or an expert for each round.
        gap: How far `loss` can be above the true optimum.
    """

    loss: Scalar
    point: PyTree
    gap: Scalar


class Prefixes(NamedTuple):
    """A comparator's best on the first rounds up to each of some ends, the last of which is T."""

    losses: np.ndarray
    whole: Solution
    points: np.ndarray | None = None


class Comparator(Module):
    """What regret is measured against. It is solved for each sequence on the host, in float64."""

    _OR_ELSE: ClassVar = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if any(grids(value)):
                raise TypeError(
                    f"{type(self).__name__}'s {name} holds an ol.grid, but a study has one "
                    "comparator: call ol.sweep once for each value" + self._OR_ELSE
                )
        super().__post_init__()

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

    def _solve_prefixes(
        self, game: Game, sequences: list[Rounds], ends: np.ndarray
    ) -> list[Prefixes]:
        """A class that overrides `solve` and not this is solved afresh for each prefix."""
        found = []
        for rounds in sequences:
            each = [self.solve(game, *first_rounds(rounds, end)) for end in ends]
            has_points = self.mixes and not self.moves and all(np.ndim(x.point) == 1 for x in each)
            points = np.array([x.point for x in each]) if has_points else None
            found.append(Prefixes(np.array([x.loss for x in each], float), each[-1], points))
        return found

    def _movements(self, ends: np.ndarray) -> Movement | None:
        """Arrays of how far it may move in the first rounds up to each end."""
        if self.movement(int(ends[-1])) is None:
            return None
        return Movement(*np.array([self.movement(int(end)) for end in ends], float).T)

    def _name_for(self, own: str) -> str:
        """The name of a regret against it, given that of the learner's own comparator."""
        return self.name
