"""What the bounds need to know about the gradients and the rates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import safe_sqrt
from olearn_jax._learners.learning_rates import over_rate
from olearn_jax._protocol import Assumption, Bound, Context, Scalar, Sum, theorem
from olearn_jax.sets._geometry import norm, rounding


def empty_sum(*shape: int) -> Sum:
    return Sum.zeros_like(jnp.zeros(shape))


def share_of(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole == 0, 1, whole)


class Squares(NamedTuple):
    """A sum of squares, in units of its largest term so that none overflows or underflows."""

    unit: Array
    total: Sum

    def add(self, lengths: Array) -> "Squares":
        unit = jnp.maximum(self.unit, lax.stop_gradient(lengths))
        # A number over itself may not round to 1, and that error would compound.
        shrink = jnp.where(unit == self.unit, 1, share_of(self.unit, unit) ** 2)
        total = jax.tree.map(lambda part: part * shrink, self.total)
        return Squares(unit, total.add(share_of(lengths, unit) ** 2))

    @property
    def root(self) -> Array:
        return self.unit * safe_sqrt(self.total.value)


class Seen(NamedTuple):
    """The `proof` of a point learner's state. A gradient that is not finite leaves a NaN here."""

    rounds: Array
    longest: Array
    on_time: Array
    sums: Sum
    """The further sums that one learner's theorem needs, by name."""

    @classmethod
    def start(cls, *sums: str, **arrays: Array) -> "Seen":
        zero = jnp.zeros(())
        empty = Sum.zeros_like(dict.fromkeys(sums, zero) | arrays)
        return cls(jnp.zeros((), jnp.int32), zero, jnp.ones((), bool), empty)

    def add(self, gradient: Array, context: Context, **terms: Array) -> "Seen":
        length = lax.stop_gradient(norm(gradient))
        longest = jnp.where(length < jnp.inf, jnp.maximum(self.longest, length), jnp.nan)
        on_time = self.on_time & (context.played is None)
        return Seen(self.rounds + 1, longest, on_time, self.sums.add(terms))

    @property
    def t(self) -> Array:
        return self.rounds.astype(self.longest.dtype)

    @property
    def were_timely(self) -> dict[Assumption, Array]:
        return {Assumption.ON_TIME: self.on_time}

    def were_within(self, lipschitz: Scalar) -> dict[Assumption, Array]:
        """That every gradient was on time and, up to rounding, no longer than this."""
        is_short = self.longest <= lipschitz * (1 + rounding(self.longest))
        return self.were_timely | {Assumption.LIPSCHITZ: is_short}


class Steps(NamedTuple):
    """The `proof` of a rule that steps along the gradient, at the learning rates eta_t."""

    seen: Seen
    last: Array
    """The last learning rate."""
    never_rose: Array
    cost: Sum
    """sum_t eta_t |g_t|^2 / 2, in the rule's own norm."""

    @classmethod
    def start(cls) -> "Steps":
        last = jnp.array(jnp.inf, jnp.zeros(()).dtype)
        return cls(Seen.start(), last, jnp.ones((), bool), empty_sum())

    def add(self, gradient: Array, context: Context, eta: Scalar, length: Array) -> "Steps":
        rate = jnp.asarray(eta, self.last.dtype)
        never_rose = self.never_rose & (rate <= self.last * (1 + rounding(rate)))
        cost = self.cost.add(rate * length * length / 2)
        return Steps(self.seen.add(gradient, context), rate, never_rose, cost)

    def bound(self, reach: Scalar) -> Bound:
        """reach / eta_T + cost, for learning rates that never rose."""
        holds = self.seen.were_timely | {Assumption.FALLING_RATES: self.never_rose}
        return theorem(over_rate(reach, self.last) + self.cost.value, holds)
