"""The games of `ol.self_play`. All are given as losses, which each player tries to keep low."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.grid import Grid
from olearn_jax._core.logspace import as_float
from olearn_jax._core.module import PyTree, field
from olearn_jax._core.random import uniform
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.stakes import Stakes
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._table import require_same_labels

__all__ = ["NormalForm", "Payoffs", "RandomZeroSum", "ZeroSum"]


class Payoffs(Adversary):
    """The base of the games below. In a study it has the place of the adversary."""

    @property
    def players(self) -> int:
        """How many players it has."""
        return 2

    def _stakes(self) -> Stakes:
        """Those of a game that is prepared for its seed."""
        raise NotImplementedError

    def draw(self, t: Array, key: Array) -> Array:
        """Nothing: the losses come from the other players."""
        return jnp.zeros(1)

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        """A single learner cannot play it."""
        raise TypeError(f"{type(self).__name__} is a game of several players; use ol.self_play")


class ZeroSum(Payoffs):
    """A matrix game. Player 0 picks a row and pays the entry to player 1, who picks a column.

    Args:
        matrix: Of shape (M, N), or (S, M, N) for S games along the axis "sequence".
    """

    matrix: Array = field(array=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.matrix, Grid) and self.matrix.ndim == 3:
            object.__setattr__(self, "matrix", Grid(np.asarray(self.matrix), "sequence"))

    def check(self) -> None:
        if np.ndim(self.matrix) not in (2, 3) or np.size(self.matrix) == 0:
            raise ValueError(
                f"the matrix must have shape (M, N) or (S, M, N), not {np.shape(self.matrix)}"
            )
        _require_finite("the matrix has an entry", self.matrix)

    def _stakes(self) -> Stakes:
        return Stakes.of_matrix(as_float(self.matrix))


class NormalForm(Payoffs):
    """A game of any number of players, whose losses need not sum to 0.

    Args:
        losses: A tensor for each player, with an axis for each player: `losses[i][a, b, c]` is what
            player i loses if the three play a, b and c. For several games, give
            `ol.grid(games, name="sequence")`.
    """

    losses: Array = field(array=True)

    def __post_init__(self) -> None:
        each: list | tuple = self.losses if isinstance(self.losses, list | tuple) else ()
        frames = {f"losses[{n}]": x for n, x in enumerate(each) if hasattr(x, "iloc")}
        require_same_labels("rows", {name: x.index for name, x in frames.items()})
        require_same_labels("columns", {name: x.axes[-1] for name, x in frames.items()})
        super().__post_init__()

    def check(self) -> None:
        shape = np.shape(self.losses)
        if len(shape) < 3 or shape[0] != len(shape) - 1 or 0 in shape:
            raise ValueError(
                "the losses must be a tensor for each of at least two players, with an axis for "
                f"each player, as in shape (2, M, N) or (3, K, L, M), not {shape}"
            )
        _require_finite("there is a loss", self.losses)

    @property
    def players(self) -> int:
        """How many players it has."""
        return len(self.losses.values[0] if isinstance(self.losses, Grid) else self.losses)

    def _stakes(self) -> Stakes:
        return Stakes.of_tensors(as_float(self.losses))


class RandomZeroSum(Payoffs):
    """Another `ZeroSum` for each seed, whose entries are independent and uniform in (-1, 1).

    Args:
        m: The number of rows.
        n: The number of columns.
    """

    m: int = field(within="[1, inf)")
    n: int = field(within="[1, inf)")

    def prepare(self, key: Array) -> ZeroSum:  # type: ignore[override]
        """The game of one seed."""
        return ZeroSum(2 * uniform(key, self.m * self.n).reshape(self.m, self.n) - 1)


def _require_finite(what: str, losses: Array) -> None:
    if is_concrete(losses) and not np.isfinite(losses).all():
        raise ValueError(f"{what} that is NaN or infinite")
