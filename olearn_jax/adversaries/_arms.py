"""Random losses with known means, against which a learner has a pseudo-regret."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from olearn_jax._core.context import Context
from olearn_jax._core.module import Scalar, field, unchecked_replace
from olearn_jax._core.random import normal, uniform
from olearn_jax._core.truth import Truth
from olearn_jax.adversaries._base import Adversary
from olearn_jax.sets._geometry import unit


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
    _theta: Array | None = field(default=None, kw_only=True)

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
