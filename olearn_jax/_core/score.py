"""How a round is scored, and how scores add up without losing digits.

The common functions are under `jit`, so that they are traced once for each shape.
"""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.module import PyTree, Tree


class Score(NamedTuple):
    """One round's loss and the terms of its regret. Every field is summed over the rounds.

    The regret against expert k is `charge - rivals[k]`. The two are kept apart, and small, so
    that a sweep can share `rivals` among its settings and a large loss costs no precision.

    Attributes:
        loss: What the learner paid. NaN marks the round as bad.
        charge: The learner's side of the regret: what it paid, less any number that is taken off
            `rivals` too.
        rivals: The other side: what each expert paid, or any pytree of statistics that the game's
            `regret` can read.
        expected: For a learner that samples, the score's expectation over this round's draw.
    """

    loss: Array
    charge: Array
    rivals: PyTree
    expected: "Score | None" = None


class Sum(NamedTuple, Generic[Tree]):
    """A compensated (Kahan) sum of pytrees: `high` is rounded, and `low` is what that lost."""

    high: Tree
    low: Tree

    @classmethod
    def zeros_like(cls, tree: Tree) -> "Sum[Tree]":
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)
        return cls(zeros, zeros)

    def add(self, tree: Tree) -> "Sum[Tree]":
        terms = jax.tree.map(jnp.add, tree, self.low)
        high = jax.tree.map(jnp.add, self.high, terms)
        return Sum(high, jax.tree.map(lost_in, self.high, terms, high))

    @property
    def value(self) -> Tree:
        return jax.tree.map(jnp.add, self.high, self.low)


class Block(NamedTuple):
    """The plain sum of a few rounds' scores, which costs less than a compensated one.

    In float32 even a hundred like terms round the same way. So each is taken less a baseline, the
    mean of the block before to 8 bits, and the sums stay small.
    """

    sums: Score
    baseline: Score | None = None
    count: Any = None  # An array, whose name hides that of `tuple.count`.

    @classmethod
    def like(cls, score: Score) -> "Block":
        zeros = Sum.zeros_like(score).high
        return cls(zeros, zeros, zeros.loss) if score.loss.dtype == jnp.float32 else cls(zeros)

    def add(self, score: Score) -> "Block":
        if self.count is None:
            return Block(jax.tree.map(jnp.add, self.sums, score))
        # The kernel fuses a product with a sum, but not with a difference.
        terms = jax.tree.map(lambda x, base: x + -base, score, self.baseline)
        sums = jax.tree.map(jnp.add, self.sums, terms)
        return Block(sums, self.baseline, self.count + 1)

    def empty_into(self, totals: Sum[Score]) -> tuple[Sum[Score], "Block"]:
        empty = Block.like(self.sums)
        if (count := self.count) is None:
            return totals.add(self.sums), empty
        # The baseline's part has few bits, and goes in alone, so that it rounds nothing away.
        bulk = jax.tree.map(lambda x: (x * count).astype(x.dtype), self.baseline)
        raised = Sum(totals.high, empty.sums).add(bulk)
        totals = raised.add(jax.tree.map(jnp.add, totals.low, self.sums))
        baseline = jax.tree.map(lambda *x: _next_baseline(*x, count), self.baseline, self.sums)
        return totals, empty._replace(baseline=baseline)


def lost_in_finite(before: Array, term: Array, after: Array) -> Array:
    """What rounding dropped when a term took a total from `before` to `after`."""
    return term - (after - before)


@jax.jit
def lost_in(before: Array, term: Array, after: Array) -> Array:
    """As `lost_in_finite`, for any total. One that is not finite has lost nothing."""
    return jnp.where(abs(after) < jnp.inf, lost_in_finite(before, term, after), 0)


@jax.jit
def _next_baseline(base: Array, total: Array, count: Array) -> Array:
    mean = base + total / jnp.maximum(count, 1)
    coarse = 65537 * mean - (65537 * mean - mean)
    return jnp.where(jnp.isfinite(coarse), coarse, 0).astype(base.dtype)


@jax.jit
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
def regret_to_experts(totals: Sum[Score]) -> tuple[Array, Array]:
    high, low = totals
    each = (high.charge - high.rivals) + (low.charge - low.rivals)
    # NaN is inf - inf: both lost without limit, or an expert did and the learner only later.
    unbounded = high.charge == jnp.inf
    each = jnp.where(
        jnp.isnan(each) & ~jnp.isnan(high.loss), jnp.where(unbounded, 0, -jnp.inf), each
    )
    return jnp.where(unbounded, jnp.inf, each.max()), each
