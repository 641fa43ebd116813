"""Independent 0/1 losses."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.grid import values_of
from olearn_jax._core.module import PyTree, Scalar, field, remember
from olearn_jax._core.random import bernoulli, needs_more_bits
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.truth import Truth
from olearn_jax.adversaries._base import Adversary


class CoinTossing(Adversary):
    """An adversary that draws 0 or 1, with more random bits only if its probabilities need them."""

    _CHANCES: ClassVar[tuple[str, ...]]  # The fields that hold probabilities, or gaps between them.

    def __post_init__(self) -> None:
        super().__post_init__()
        chances = [values_of(getattr(self, name)) for name in self._CHANCES]
        may_be_fine = not is_concrete(chances) or any(
            needs_more_bits(np.asarray(x)).any() for x in chances
        )
        remember(self, "_may_be_fine", may_be_fine)

    def _toss(self, key: Array, probabilities: Array) -> Array:
        if not vars(self)["_may_be_fine"]:
            return bernoulli(key, probabilities)
        is_fine = jnp.array([needs_more_bits(getattr(self, name)) for name in self._CHANCES]).any()
        return bernoulli(key, probabilities, is_fine)


class _FixedCoins(CoinTossing):
    """Every round's losses have the same means."""

    def _means(self) -> Array:
        raise NotImplementedError

    def draw(self, t: Array, key: Array) -> Array:
        return self._toss(key, self._means())

    def _truth(self, context: Context) -> Truth:
        return Truth(self._means(), is_iid=True, is_binary=True)


class Bernoulli(_FixedCoins):
    """Independent 0/1 losses, with mean 1/2 - gap for the first expert and 1/2 for the others."""

    experts: int = field(within="[1, inf)", static=True)
    gap: Scalar = field(default=0.1, within="[0, 0.5]")

    _CHANCES = ("gap",)

    def _means(self) -> Array:
        return 0.5 - self.gap * (jnp.arange(self.experts) == 0)


class Switching(CoinTossing):
    """As `Bernoulli`, but the best expert hands over to the next every `period` rounds."""

    experts: int = field(within="[1, inf)", static=True)
    gap: Scalar = field(default=0.2, within="[0, 0.5]")
    period: Scalar = field(default=1000, within="[1, 2e9]")

    _CHANCES = ("gap",)

    def draw(self, t: Array, key: Array) -> Array:
        return self._toss(key, 0.5 - self.gap * self._is_best(t))

    def optimum_at(self, state: PyTree, t: Array) -> Array:
        return self._is_best(t).astype(float)

    def _is_best(self, t: Array) -> Array:
        period = jnp.round(self.period).astype(t.dtype)
        return jnp.arange(self.experts) == t // period % self.experts


class SmallLosses(_FixedCoins):
    """Easy data: the first expert loses 1 with probability `best`, the others with `rest`.

    Learners with a second-order bound have constant regret here; Hedge's grows as sqrt(T).
    """

    experts: int = field(within="[1, inf)", static=True)
    best: Scalar = field(default=0.02, within="[0, 1]", kw_only=True)
    rest: Scalar = field(default=0.1, within="[0, 1]", kw_only=True)

    _CHANCES = ("best", "rest")

    def _means(self) -> Array:
        return jnp.where(jnp.arange(self.experts) == 0, self.best, self.rest)
