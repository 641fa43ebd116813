"""Sequences that are built to hurt."""

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree, Scalar, field
from olearn_jax.adversaries._base import Adversary

# Up to here, comparing all pairs is faster in a sweep than sorting.
_FEW_EXPERTS = 32


class Alternating(Adversary):
    """(1/2, 0), then (0, 1), (1, 0), (0, 1), ...: Follow the Leader is wrong in every round."""

    def draw(self, t: Array, key: Array) -> Array:
        return jnp.where(t == 0, 0.5, 1.0) * (jnp.arange(2) == t % 2)


class ChargeHeaviest(Adversary):
    """Gives loss 1 to the fewest heaviest experts that hold `mass` of the learner's weight.

    The others lose 0. Of two equal weights, the earlier counts as heavier.
    """

    experts: int = field(within="[1, inf)", static=True)
    mass: Scalar = field(default=0.5, within="(0, 1]")

    def draw(self, t: Array, key: Array) -> Array:
        return jnp.zeros(self.experts)

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        # Equal weights often sum to the mass exactly, where rounding must not decide.
        charged = _mass_of_heavier(weights) < self.mass * (1 - 1e-5)
        return charged.astype(outcome.dtype), memory


class SpareLightest(Adversary):
    """Forces regret ln K / eta under the mix loss, which shows that no learner can do better.

    In round 1 the learner's lightest expert loses 0 and all others lose without limit. After
    that nobody loses anything.
    """

    experts: int = field(within="[1, inf)", static=True)

    def draw(self, t: Array, key: Array) -> Array:
        return jnp.full(self.experts, jnp.where(t == 0, jnp.inf, 0.0))

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        return jnp.where(jnp.arange(self.experts) == weights.argmin(), 0, outcome), memory


def _mass_of_heavier(weights: Array) -> Array:
    if weights.size > _FEW_EXPERTS:
        order = jnp.argsort(-weights, stable=True)
        return jnp.zeros_like(weights).at[order].set(weights[order].cumsum() - weights[order])
    other, index = weights[:, None], jnp.arange(weights.size)
    # XLA may compute the two copies of a weight differently, so none is compared with itself.
    is_earlier, is_later = index[:, None] < index, index[:, None] > index
    is_heavier = (is_earlier & (other >= weights)) | (is_later & (other > weights))
    return jnp.where(is_heavier, other, 0).sum(0)
