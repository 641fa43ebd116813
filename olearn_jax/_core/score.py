"""How a round is scored, and how scores add up without losing digits.

The common functions are under `jit`, so that they are traced once for each shape.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import weighted_mean


class Score(NamedTuple):
    """One round's accounts. Every field is summed over the rounds.

    The regret against expert k is `charge - rivals[k]`. The two are kept apart, and small, so
    that a sweep can share `rivals` among its settings and a large loss costs no precision.

    Attributes:
        loss: What the learner paid. NaN marks the round as bad.
        charge: The learner's term of the regret.
        rivals: The comparators' statistics: any pytree that the game's `regret` can read.
        expected: For a learner that samples, the score's expectation over this round's draw.
    """

    loss: Array
    charge: Array
    rivals: Any
    expected: "Score | None" = None


class Sum(NamedTuple):
    """A compensated (Kahan) sum of pytrees: `high` is rounded, and `low` is what that lost."""

    high: Any
    low: Any

    @classmethod
    def zeros_like(cls, tree: Any) -> "Sum":
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)
        return cls(zeros, zeros)

    def add(self, tree: Any) -> "Sum":
        def lost(before: Array, term: Array, after: Array) -> Array:
            return jnp.where(jnp.isfinite(after), term - (after - before), 0)

        terms = jax.tree.map(jnp.add, tree, self.low)
        high = jax.tree.map(jnp.add, self.high, terms)
        return Sum(high, jax.tree.map(lost, self.high, terms, high))

    @property
    def value(self) -> Any:
        return jax.tree.map(jnp.add, self.high, self.low)


def above_least(losses: Array) -> tuple[Array, Array]:
    """The least loss, and how far each is above it. If all are inf, none is above another."""
    least = lax.stop_gradient(losses.min())
    return least, jnp.where(least == jnp.inf, 0, losses - least)


@jax.jit
def dot_score(weights: Array, losses: Array) -> Score:
    least, excess = above_least(losses)
    charge = weighted_mean(weights, excess)
    # A NaN must mark the round even where its weight is 0.
    return Score(least + charge + jnp.where(least > -jnp.inf, 0, jnp.nan), charge, excess)


@jax.jit
def paid_score(loss: Array, losses: Array, awake: Array | None = None) -> Score:
    """The score of paying `loss` where the experts paid `losses`. inf - inf is no regret."""
    level = jnp.ones_like(losses) if awake is None else awake
    losses = jnp.where(level == 0, 0, losses)
    skipped = (level == 0) | ((loss == jnp.inf) & (losses == jnp.inf))
    lead = jnp.where(skipped, 0, losses - loss)
    is_bad = ~(losses > -jnp.inf).all() | ~((level >= 0) & (level <= 1)).all()
    return Score(jnp.where(is_bad, jnp.nan, loss), jnp.zeros_like(loss), level * lead)


@jax.jit
def regret_to_experts(totals: Sum) -> tuple[Array, Array]:
    high, low = totals
    each = (high.charge - high.rivals) + (low.charge - low.rivals)
    # NaN is inf - inf: both lost without limit, or an expert did and the learner only later.
    unbounded = high.charge == jnp.inf
    each = jnp.where(
        jnp.isnan(each) & ~jnp.isnan(high.loss), jnp.where(unbounded, 0, -jnp.inf), each
    )
    return jnp.where(unbounded, jnp.inf, each.max()), each
