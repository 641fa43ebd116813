"""Quantities for `record=` that are summed over the rounds, with compensated sums.

A sweep keeps them at its checkpoints or, if it has none, after the last round. `run` keeps them
after every round.
"""

from collections.abc import Callable

import jax
from jax import Array

from olearn_jax._core.module import Module, PyTree, field
from olearn_jax._protocol.rounds import Round

__all__ = ["Mean", "Total"]


class Total(Module):
    """The sum of a function over all the rounds so far.

    Args:
        function: From an `ol.Round` to an array, or to a pytree of them. True counts as 1.

    Example:
        >>> import olearn_jax as ol
        >>> misses = ol.metrics.Total(lambda round: round.loss > 0.5)
        >>> result = ol.run(ol.FollowTheLeader(), [[1, 0], [0, 1], [0, 1]], record={"n": misses})
        >>> result.history["n"].tolist()
        [0.0, 1.0, 1.0]
    """

    function: Callable[[Round], PyTree] = field(static=True)

    def check(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"{type(self).__name__} takes a function of an ol.Round, such as "
                f"lambda round: round.loss, not {self.function!r}"
            )

    def _value(self, total: PyTree, rounds: Array | int) -> PyTree:
        return total


class Mean(Total):
    """The mean of a function over all the rounds so far.

    Args:
        function: From an `ol.Round` to an array, or to a pytree of them. True counts as 1.
    """

    def _value(self, total: PyTree, rounds: Array | int) -> PyTree:
        return jax.tree.map(lambda x: x / jax.numpy.maximum(rounds, 1).astype(x.dtype), total)
