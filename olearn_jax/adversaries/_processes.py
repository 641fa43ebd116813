"""Random adversaries whose rounds depend on one another."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree, Scalar, field
from olearn_jax._core.random import normal, uniform
from olearn_jax._core.ranges import is_concrete
from olearn_jax.adversaries._base import Adversary, Draw
from olearn_jax.sets._geometry import unit


class Process(Adversary):
    """A random adversary with a state. It never sees the learner, so all meet the same rounds.

    A subclass declares its settings as dataclass fields, and writes `init` and `step` in place of
    `draw`. The state is any pytree of arrays whose shapes and dtypes stay the same.
    """

    def init(self, key: Array) -> PyTree:
        """The state before round 1."""
        raise NotImplementedError(f"{type(self).__name__} must define init(key)")

    def step(self, state: PyTree, t: Array, key: Array) -> tuple[Draw, PyTree]:
        """The round with index t, as `Adversary.draw` would return it, and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define step(state, t, key)")

    def draw(self, t: Array, key: Array) -> Draw:
        raise TypeError(
            f"{type(self).__name__} has a state, so a round cannot be drawn by itself; "
            "to wrap it, write a Process that calls its init and step"
        )

    def _first_state(self, key: Array) -> PyTree:
        return self.init(key)

    def _step(self, state: PyTree, t: Array, key: Array) -> tuple[Draw, PyTree]:
        found = self.step(state, t, key)
        if not isinstance(found, tuple) or len(found) != 2 or isinstance(found[1], Context):
            raise TypeError(
                f"{type(self).__name__}.step must return (outcome, state), or "
                "((outcome, context), state)"
            )
        return found


class MarkovChain(Process):
    """0/1 losses whose means depend on a hidden state, which is uniform in round 1.

    `comparators.Moving()` follows the expert with the least mean in each round's state.

    Args:
        means: The experts' mean losses in each state, of shape (states, experts).
        transitions: The probability of going from each state (row) to each state (column) after a
            round. Or one number, the probability of leaving for any of the others alike.
    """

    means: Array = field(within="[0, 1]", array=True)
    transitions: Array = field(within="[0, 1]", array=True)

    _ARRAYS_ARE_DATA = False

    def check(self) -> None:
        if np.ndim(self.means) != 2 or len(self.means) < 2 or not np.size(self.means):
            raise ValueError(
                "MarkovChain's means need a row for each of two or more states and a column for "
                f"each expert, not shape {np.shape(self.means)}"
            )
        if (shape := np.shape(self.transitions)) not in ((), square := (len(self.means),) * 2):
            raise ValueError(
                f"MarkovChain's transitions must be a number or have shape {square}, not {shape}"
            )
        if shape and is_concrete(self.transitions) and not np.allclose(self.transitions.sum(1), 1):
            raise ValueError("each row of MarkovChain's transitions must sum to 1")

    def init(self, key: Array) -> Array:
        return _chosen(jnp.ones(len(self.means)), uniform(key, 1)[0])

    def step(self, state: Array, t: Array, key: Array) -> tuple[Array, Array]:
        states, experts = self.means.shape
        draws, leave = uniform(key, experts + 1), self.transitions
        if jnp.ndim(leave):
            chances = jnp.asarray(leave)[state]
        else:
            chances = jnp.where(jnp.arange(states) == state, 1 - leave, leave / (states - 1))
        losses = draws[1:] < jnp.asarray(self.means)[state]
        return losses.astype(float), _chosen(chances, draws[0])

    def optimum_at(self, state: Array, t: Array) -> Array:
        means = jnp.asarray(self.means)[state]
        return (jnp.arange(means.size) == means.argmin()).astype(float)


class DriftingRegression(Process):
    """y = u.z + e, as in `LinearRegression`, but u takes a random walk on a sphere.

    Each seed has its own path, which `comparators.Moving()` follows.

    Args:
        dimension: The number of features.
        drift: The length of a step before it is projected on the sphere, as a root mean square.
        radius: The length of u.
        noise: The largest error.
    """

    dimension: int = field(within="[2, inf)", static=True)
    drift: Scalar = field(default=0.01, within="[0, inf)")
    radius: Scalar = field(default=0.5, within="(0, inf)", kw_only=True)
    noise: Scalar = field(default=0.1, within="[0, inf)", kw_only=True)

    def init(self, key: Array) -> Array:
        return self.radius * unit(normal(key, self.dimension))

    def step(self, state: Array, t: Array, key: Array) -> tuple[tuple[Array, Context], Array]:
        draws = normal(key, 2 * self.dimension + 1)
        towards, push = draws[1:].reshape(2, -1)
        features, error = unit(towards), self.noise * (2 * ndtr(draws[0]) - 1)
        moved = self.radius * unit(state + self.drift * push / self.dimension**0.5)
        drawn = (state * features).sum() + error, Context(features=features)
        return drawn, jnp.where(self.drift == 0, state, moved)

    def optimum_at(self, state: Array, t: Array) -> Array:
        return state


def _chosen(chances: Array, draw: Array) -> Array:
    """The index on which a uniform draw falls."""
    ends = chances.cumsum()
    return (ends[:-1] <= draw * ends[-1]).sum(dtype=jnp.int32)
