"""A game's losses, in the form in which its rounds read them."""

from collections.abc import Sequence
from typing import NamedTuple

from jax import Array


class Stakes(NamedTuple):
    """Each player's losses are counted from its least, so that a large offset costs no digits.

    Attributes:
        excess: The row player's matrix in a zero-sum game, and otherwise a tensor for each player.
        least, span: Each player's least loss, and how far its greatest is above that.
    """

    excess: Array
    least: tuple[Array, ...]
    span: tuple[Array, ...]

    @classmethod
    def of_matrix(cls, matrix: Array) -> "Stakes":
        """Leading axes are kept, and so are NumPy's arrays."""
        low, high = matrix.min((-2, -1)), matrix.max((-2, -1))
        return cls(matrix - low[..., None, None], (low, -high), (high - low,) * 2)

    @classmethod
    def of_tensors(cls, losses: Array) -> "Stakes":
        axes = tuple(range(1, losses.ndim))
        low, high = losses.min(axes, keepdims=True), losses.max(axes, keepdims=True)
        return cls(losses - low, tuple(low.ravel()), tuple((high - low).ravel()))

    @property
    def is_zero_sum(self) -> bool:
        return self.excess.ndim == 2

    @property
    def actions(self) -> tuple[int, ...]:
        """How many each player has."""
        return self.excess.shape[-len(self.least) :]

    def losses(self, player: int, strategies: Sequence[Array]) -> Array:
        """What each of a player's actions loses, above its least, to the others' strategies."""
        table = self.excess if self.is_zero_sum else self.excess[player]
        for other in reversed(range(len(strategies))):
            if other != player:
                along_its_axis = strategies[other].reshape(-1, *[1] * (table.ndim - 1 - other))
                table = (table * along_its_axis).sum(other)
        return self.span[player] - table if self.is_zero_sum and player else table
