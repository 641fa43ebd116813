"""Independent random losses. Against known means, a learner has a pseudo-regret."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from olearn_jax._core.context import Context
from olearn_jax._core.grid import values_of
from olearn_jax._core.module import PyTree, Scalar, field, remember, unchecked_replace
from olearn_jax._core.random import bernoulli, needs_more_bits, normal, uniform
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.truth import Truth
from olearn_jax.adversaries._base import Adversary
from olearn_jax.sets._geometry import unit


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


class Arms(Adversary):
    """Independent 0/1 losses with given means. Results against it have a `pseudo_regret`.

    For another distribution on [0, 1] with these means, a subclass overrides `sample`.

    Args:
        means: Each arm's mean loss. To sweep them, give `ol.grid` a row for each problem.
    """

    means: Array = field(within="[0, 1]", array=True)

    _OFFERS_TRUTH, _ARRAYS_ARE_DATA = True, False

    def check(self) -> None:
        if np.ndim(self.means) != 1 or not np.size(self.means):
            raise ValueError(
                f"Arms takes a vector with each arm's mean loss, not shape {np.shape(self.means)}"
            )

    def sample(self, key: Array) -> Array:
        """One round's losses."""
        return (uniform(key, len(self.means)) < self.means).astype(float)

    def draw(self, t: Array, key: Array) -> Array:
        return self.sample(key)

    def _truth(self, context: Context) -> Truth:
        return Truth(self.means, is_iid=True, is_binary=type(self).sample is Arms.sample)


class LinearArms(Adversary):
    """Each arm has new features x on the unit sphere in each round, and loses theta.x + noise.

    Each seed draws a theta. The context's features have shape (arms, dimension), and the
    `pseudo_regret` is against each round's best arm.

    Args:
        arms: The number of arms.
        dimension: The number of features.
        radius: The length of theta.
        noise: The largest error. Errors are uniform.
    """

    arms: int = field(within="[1, inf)", static=True)
    dimension: int = field(within="[1, inf)", static=True)
    radius: Scalar = field(default=0.5, within="[0, inf)", kw_only=True)
    noise: Scalar = field(default=0.5, within="[0, inf)", kw_only=True)
    _theta: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    _OFFERS_TRUTH = True

    def prepare(self, key: Array) -> Self:
        return unchecked_replace(self, _theta=self.radius * unit(normal(key, self.dimension)))

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        draws = normal(key, self.arms * (self.dimension + 1)).reshape(self.arms, -1)
        context = Context(features=jax.vmap(unit)(draws[:, 1:]))
        return self._means(context) + self.noise * (2 * ndtr(draws[:, 0]) - 1), context

    def _means(self, context: Context) -> Array:
        return (context.needed("features") * jnp.asarray(self._theta)).sum(1)

    def _truth(self, context: Context) -> Truth:
        # A uniform variable is subgaussian with its own variance.
        return Truth(self._means(context), (jnp.asarray(self.radius), self.noise / 3**0.5))
