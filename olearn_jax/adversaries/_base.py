"""The adversary protocol."""

import random
from typing import ClassVar, Self, TypeAlias

import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import Module, PyTree, fields, walk
from olearn_jax._core.truth import Truth

Draw: TypeAlias = Array | tuple[Array, Context]  # An outcome, and its context if it has one.
GENERATORS = np.random.Generator, np.random.RandomState, random.Random
USE_THE_KEY = (
    "Its methods are traced and not called in each round, so every round and seed would get the "
    "same numbers. Draw from the key that they are given, as jax.random.uniform(key, shape) does, "
    "or draw a table beforehand and play that"
)


class Adversary(Module):
    """The source of a game's outcomes: a frozen pytree, whose numbers can be swept.

    A subclass declares its settings as dataclass fields and writes `draw`. One that reacts to
    the learner also writes `react`. For rounds that depend on one another, derive from `Process`.
    """

    # Whether every learner, and not only a bandit, gets a pseudo-regret.
    _OFFERS_TRUTH: ClassVar = False
    # Whether a sweep takes its precision from the arrays, as it does from a table's.
    _ARRAYS_ARE_DATA: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (x.name for x in fields(self) if x.name not in vars(self)["_static"]):
            if isinstance(getattr(self, name), GENERATORS):
                raise TypeError(f"{type(self).__name__}'s {name} is a generator. {USE_THE_KEY}")

    def draw(self, t: Array, key: Array) -> Array | tuple[Array, Context]:
        """The outcome of the round with index t, from 0, and its context if it has one.

        The outcome is an array or, for a loss function that takes one, a pytree of arrays.
        The key depends on the seed and on t alone, so every learner meets the same draws.
        Take all randomness from it: a draw from NumPy's or Python's generator is refused.
        """
        raise NotImplementedError(f"{type(self).__name__} must define draw(t, key)")

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        """The outcome once the learner's weights are known, and the memory for the next round.

        It sees the weights of a learner that samples, but never the draw.
        """
        return outcome, memory

    def first_memory(self) -> PyTree:
        """The pytree that `react` remembers before round 1."""
        return ()

    def prepare(self, key: Array) -> Self:
        """The adversary for one seed, with whatever it draws once for the whole game."""
        return self

    def optimum_at(self, state: PyTree, t: Array) -> Array:
        """The point behind the round with index t, which `comparators.Moving()` follows.

        `state` is that which the `step` of a `Process` gets in that round, and otherwise ().
        """
        raise TypeError(
            f"Moving() follows the adversary's own path, but {type(self).__name__} has none: give "
            "Moving(points), or give the adversary a method optimum_at(state, t)"
        )

    def _truth(self, context: Context) -> Truth:
        """What is known of the law of a round's losses. It holds only for this class's `draw`."""
        return Truth()

    def _first_state(self, key: Array) -> PyTree:
        return ()

    def _step(self, state: PyTree, t: Array, key: Array) -> tuple[Draw, PyTree]:
        return self.draw(t, key), state

    @property
    def _goes_on(self) -> bool:
        """Whether a continued game goes on where it stopped. A table starts at its first row."""
        return self.rounds is None

    @property
    def _data(self) -> list[PyTree]:
        """The values whose arrays set a game's precision."""
        return [value for _, value, _ in walk(self)] if self._ARRAYS_ARE_DATA else []

    @property
    def rounds(self) -> int | None:
        """How many rounds it has, or None if it has no end."""
        return None

    @property
    def size(self) -> int | None:
        """The number of experts or dimensions, if a round's shapes do not show it."""
        return None

    @property
    def reacts(self) -> bool:
        """Whether its outcomes depend on the learner."""
        return type(self).react is not Adversary.react
