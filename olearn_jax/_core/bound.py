"""Guarantees, and the facts about a run that most of them need."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.context import Context
from olearn_jax._core.module import Record, field


class Bound(Record):
    """A learner's guarantee for the run so far.

    Attributes:
        value: A scalar that bounds the regret. It is inf if there is no theorem.
        valid: Whether there is a theorem, and the run met its assumptions.
        per_expert: What bounds the regret against each expert; by default, `value`.
        in_expectation: Whether it bounds the expected regret of a learner that samples, rather
            than the regret of every run.
    """

    value: Any
    valid: Any = field(default=True, kw_only=True)
    per_expert: Any = field(default=None, kw_only=True)
    in_expectation: bool = field(default=False, static=True, kw_only=True)

    def provided(self, assumption: Any) -> "Bound":
        """The same bound, valid only if one more assumption holds."""
        return self.replace(valid=jnp.logical_and(self.valid, assumption))

    def times(self, factor: Any) -> "Bound":
        """The bound times a positive number."""
        each = None if self.per_expert is None else factor * self.per_expert
        return self.replace(value=factor * self.value, per_expert=each)

    def plus(self, extra: Any) -> "Bound":
        """The bound plus a number, or plus a term for each expert."""
        each = jnp.add(self.value if self.per_expert is None else self.per_expert, extra)
        return self.replace(value=each.max(), per_expert=each if each.ndim else None)


NO_THEOREM = Bound(jnp.inf, valid=False)


def for_each_expert(values: Array, valid: Any) -> Bound:
    return Bound(values.max(), valid=valid, per_expert=values)


class Movement(NamedTuple):
    """How far a changing comparator moves: its number of changes, and their Euclidean length."""

    switches: Any
    path_length: Any


class Tally(NamedTuple):
    """What a learner has seen of the losses. A NaN or -inf loss leaves a NaN here."""

    rounds: Array
    widest_span: Array
    lowest: Array
    highest: Array
    on_time: Array

    @classmethod
    def start(cls) -> "Tally":
        zero = jnp.zeros(())
        return cls(jnp.zeros((), jnp.int32), zero, zero, zero, jnp.ones((), bool))

    def add(self, losses: Array, context: Context) -> "Tally":
        losses = lax.stop_gradient(losses)
        low, high = losses.min(), losses.max()
        span = jnp.where(low == jnp.inf, jnp.inf, jnp.where(low == -jnp.inf, jnp.nan, high - low))
        return Tally(
            self.rounds + 1,
            jnp.maximum(self.widest_span, span),
            jnp.minimum(self.lowest, low),
            jnp.maximum(self.highest, high),
            self.on_time & (context.played is None),
        )

    def voided(self) -> "Tally":
        """The tally of a run that no theorem covers, such as one that admitted new experts."""
        return self._replace(on_time=jnp.zeros((), bool))

    @property
    def t(self) -> Array:
        """The number of rounds as a float: the root of an int32 would be a float32."""
        return self.rounds.astype(self.widest_span.dtype)

    @property
    def finite(self) -> Array:
        """Whether every loss was finite and on time."""
        return self.on_time & jnp.isfinite(self.widest_span)

    @property
    def in_unit_interval(self) -> Array:
        """Whether every loss was in [0, 1] and on time."""
        return self.on_time & (self.lowest >= 0) & (self.highest <= 1)
