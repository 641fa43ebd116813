"""The comparators that a theorem can be about, as `Learner.bound_against` is given them.

Each has `implied_by(bound)`: what the bound against the best fixed expert or point says about it.
"""

import math
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import NO_THEOREM, Bound, or_no_theorem
from olearn_jax._core.module import Scalar

__all__ = ["Interval", "Means", "Movement", "Point", "Rank", "Rival", "Swap"]


class Movement(NamedTuple):
    """A comparator that changes from round to round.

    Attributes:
        switches: How often it changes.
        path_length: The sum of the Euclidean lengths of its changes.
        distinct: How many different points it plays, if that is known.
    """

    switches: Scalar
    path_length: Scalar
    distinct: Scalar = math.inf

    def implied_by(self, bound: Bound) -> Bound:
        return or_no_theorem(self.switches == 0, bound)


class Point(NamedTuple):
    """One point of the learner's domain, or one mixture of its experts."""

    point: Array

    def implied_by(self, bound: Bound) -> Bound:
        return bound.replace(per_expert=None)


class Interval(NamedTuple):
    """The best expert or point on the rounds from `first` to `last`, counted from 1."""

    first: Array
    last: Array

    def implied_by(self, bound: Bound) -> Bound:
        return NO_THEOREM


class Rank(NamedTuple):
    """The expert with the `rank`-th least total loss."""

    rank: int

    def implied_by(self, bound: Bound) -> Bound:
        if bound.per_expert is None or bound.kind != "sure":
            return bound
        ranked = jnp.sort(bound.per_expert)[-self.rank]
        return bound.replace(value=ranked, per_expert=None).or_tighter(bound.tightest)


class Swap(NamedTuple):
    """The learner's own play, with each expert replaced by the best other one."""

    def implied_by(self, bound: Bound) -> Bound:
        return NO_THEOREM


class Means(NamedTuple):
    """For a bandit learner, the best arm of independent losses.

    Attributes:
        means: The arms' mean losses.
        is_steady: Whether every round had those means.
    """

    means: Array
    is_steady: Array | bool = True

    def implied_by(self, bound: Bound) -> Bound:
        return bound


Rival: TypeAlias = Movement | Point | Interval | Rank | Swap | Means
FIXED = Movement(0, 0.0, 1)
