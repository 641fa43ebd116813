"""Random features, with outcomes that a linear model of them predicts."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree, Scalar, field, unchecked_replace
from olearn_jax._core.random import normal, uniform
from olearn_jax._core.ranges import require_count
from olearn_jax.adversaries._base import Adversary
from olearn_jax.sets._geometry import unit


class _LinearModel(Adversary):
    dimension: int = field(within="[1, inf)", static=True)

    def _outcome(self, score: Array, chance: Array) -> Array:
        """The outcome for the score u.z, given a number that is uniform in [0, 1)."""
        raise NotImplementedError

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        draws = normal(key, self.dimension + 1)
        features, chance = unit(draws[1:]), jax.scipy.special.ndtr(draws[0])
        outcome = self._outcome((self.optimum_at((), t) * features).sum(), chance)
        return outcome, Context(features=features)


class _FixedModel(_LinearModel):
    direction: Array | None = field(default=None, within="(-inf, inf)", array=True, kw_only=True)
    radius: Scalar = field(default=0.5, within="[0, inf)", kw_only=True)

    def check(self) -> None:
        if self.direction is not None and np.shape(self.direction) != (self.dimension,):
            raise ValueError(
                f"{type(self).__name__}'s direction must have shape ({self.dimension},), "
                f"not {np.shape(self.direction)}"
            )

    def prepare(self, key: Array) -> Self:
        given = normal(key, self.dimension) if self.direction is None else self.direction
        return unchecked_replace(self, direction=unit(jnp.asarray(given, float)))

    def optimum_at(self, state: PyTree, t: Array) -> Array:
        return self.radius * jnp.asarray(self.direction)


class LinearRegression(_FixedModel):
    """y = u.z + e, for features z uniform on the unit sphere and e uniform in [-noise, noise].

    Args:
        dimension: The number of features.
        radius: The length of u.
        noise: The largest error.
        direction: That of u. By default each seed draws one.
    """

    noise: Scalar = field(default=0.1, within="[0, inf)", kw_only=True)

    def _outcome(self, score: Array, chance: Array) -> Array:
        return score + self.noise * (2 * chance - 1)


class LogisticRegression(_FixedModel):
    """y = +1 with probability 1 / (1 + exp(-u.z)), else -1, for z uniform on the unit sphere.

    Args:
        dimension: The number of features.
        radius: The length of u.
        direction: That of u. By default each seed draws one.
    """

    radius: Scalar = field(default=3.0, within="[0, inf)", kw_only=True)

    def _outcome(self, score: Array, chance: Array) -> Array:
        return jnp.where(chance < jax.nn.sigmoid(score), 1.0, -1.0)


class DriftingOptimum(_LinearModel):
    """As `LinearRegression`, but u goes round a circle in the first two coordinates.

    Every seed has the same path, which `comparators.Moving()` follows.

    Args:
        dimension: The number of features. With one, u swings to and fro.
        radius: That of the circle.
        period: The number of rounds in one turn.
        noise: The largest error.
    """

    radius: Scalar = field(default=0.5, within="[0, inf)", kw_only=True)
    period: Scalar = field(default=1000, within="(0, inf)", kw_only=True)
    noise: Scalar = field(default=0.1, within="[0, inf)", kw_only=True)

    def path(self, rounds: int) -> np.ndarray:
        """u in each of the first rounds, of shape (rounds, dimension)."""
        times = jnp.arange(require_count("rounds", rounds))
        return np.asarray(jax.vmap(self.optimum_at, (None, 0))((), times))

    def optimum_at(self, state: PyTree, t: Array) -> Array:
        angle, axis = 2 * jnp.pi * (t % self.period) / self.period, jnp.arange(self.dimension)
        return self.radius * (jnp.cos(angle) * (axis == 0) + jnp.sin(angle) * (axis == 1))

    def _outcome(self, score: Array, chance: Array) -> Array:
        return score + self.noise * (2 * chance - 1)


class Robot(Adversary):
    """A robot sees an object from afar, says tree (1) or giant carrot (-1), and then drives up.

    Its features are readings such as height and greenness, in [-1, 1]. Each is a blend of uniform
    blur with the object's true value, which has the sign of the label and is weaker for each later
    feature. With a blur above 1/2, no classifier is always right.

    Args:
        dimension: The number of features.
        blur: The share of each reading that is noise.
    """

    dimension: int = field(default=2, within="[1, inf)", static=True)
    blur: Scalar = field(default=0.6, within="[0, 1]")

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        draws = 2 * uniform(key, self.dimension + 1) - 1
        label = jnp.where(draws[0] > 0, 1.0, -1.0)
        truth = label / jnp.arange(1, self.dimension + 1)
        return label, Context(features=(1 - self.blur) * truth + self.blur * draws[1:])
