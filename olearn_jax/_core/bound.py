"""Guarantees, and the facts about a run that most of them need."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.assumptions import Assumption, in_words
from olearn_jax._core.context import Context
from olearn_jax._core.module import Record, field

KINDS = "sure", "mean", "likely", "iid"


class Bound(Record):
    """A learner's guarantee for the run so far.

    Attributes:
        value: A scalar that bounds the regret. It is inf if there is no theorem.
        valid: Whether there is a theorem, and the run met its assumptions.
        per_expert: What bounds the regret against each expert; by default, `value`.
        in_expectation: Whether it bounds the expected regret of a learner that samples, rather
            than the regret of every run.
        kind: What it bounds. "sure" is the regret of every run, and "mean" the mean regret against
            each expert. "likely" is the regret with probability 1 - `delta`, and "iid" the mean
            pseudo-regret on independent losses.
        delta: For a "likely" bound, the probability with which it may fail.
    """

    value: Any
    valid: Any = field(default=True, kw_only=True)
    per_expert: Any = field(default=None, kw_only=True)
    in_expectation: bool = field(default=False, static=True, kw_only=True)
    kind: str = field(default="sure", static=True, kw_only=True)
    delta: Any = field(default=None, kw_only=True)
    _of_gaps: bool = field(default=False, static=True, kw_only=True)
    _tighter: Any = field(default=None, kw_only=True)
    _failed: Any = field(default=0, kw_only=True)  # The bits of the assumptions that failed.
    _extended: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.kind not in KINDS or (self.kind == "likely") != (self.delta is not None):
            raise ValueError(f'a bound\'s kind is one of {KINDS}, and only "likely" has a delta')
        kind = "mean" if self.in_expectation and self.kind == "sure" else self.kind
        vars(self).update(kind=kind, in_expectation=kind in ("mean", "iid"))
        super().__post_init__()

    @property
    def _is_of_gaps(self) -> bool:
        """Whether it is about the pseudo-regret, and not the regret."""
        return self._of_gaps or self.kind == "iid"

    @property
    def tightest(self) -> Any:
        """The least of the bounds that the theorems give for this run. It is at most `value`."""
        if self._tighter is None:
            return self.value
        # JAX would round the float64 of a result that is in NumPy's arrays.
        is_numpy = all(isinstance(x, np.ndarray | np.generic) for x in (self.value, self._tighter))
        return (np if is_numpy else jnp).fmin(self.value, self._tighter)

    @property
    def reason(self) -> Any:
        """Which assumptions failed, in words, or "" if it is valid; an array for a batch."""
        return np.vectorize(in_words, [object])(np.asarray(self._failures))[()]

    @property
    def _is_extended(self) -> Any:
        """Whether it takes a theorem beyond its usual statement. A `Pool` prefers other bounds."""
        return False if self._extended is None else self._extended

    @property
    def _failures(self) -> Array:
        unnamed = jnp.where(self.value == jnp.inf, int(Assumption.THEOREM), int(Assumption.OTHER))
        return jnp.where(self.valid, 0, jnp.where(self._failed == 0, unnamed, self._failed))

    def provided(self, assumption: Any) -> "Bound":
        """The same bound, valid only if one more assumption holds."""
        return self._assuming({Assumption.OTHER: assumption})

    def times(self, factor: Any) -> "Bound":
        """The bound times a positive number."""
        parts = self.value, self.per_expert, self._tighter
        value, each, tighter = (None if x is None else factor * x for x in parts)
        return self.replace(value=value, per_expert=each, _tighter=tighter)

    def plus(self, extra: Any) -> "Bound":
        """The bound plus a number, or plus a term for each expert."""
        each = jnp.add(self.value if self.per_expert is None else self.per_expert, extra)
        tighter = None if self._tighter is None else self._tighter + jnp.max(extra)
        return self.replace(
            value=each.max(), per_expert=each if each.ndim else None, _tighter=tighter
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A new `value` is also its `tightest`."""
        if "kind" in changes:
            changes = {"in_expectation": False} | changes
        elif self.in_expectation and not changes.get("in_expectation", True):
            changes["kind"] = "sure"
        return super().replace(**({"_tighter": None} if "value" in changes else {}) | changes)

    def _assuming(self, holds: Mapping[Assumption, Any]) -> "Bound":
        valid, failed = self.valid, self._failed
        for assumption, is_met in holds.items():
            valid = jnp.logical_and(valid, is_met)
            failed = failed | jnp.where(is_met, 0, int(assumption))
        return self.replace(valid=valid, _failed=failed)

    def _along_with(self, other: "Bound") -> "Bound":
        """The same bound, which assumes all that another does."""
        valid = jnp.logical_and(self.valid, other.valid)
        bound = self.replace(valid=valid, _failed=self._failed | other._failed)
        if other._extended is None:
            return bound
        return bound.replace(_extended=self._is_extended | other._extended)


NO_THEOREM = Bound(jnp.inf, valid=False, _failed=int(Assumption.THEOREM))


def theorem(value: Any, holds: Mapping[Assumption, Any]) -> Bound:
    """A bound on the regret or, for a vector, on that against each expert."""
    each = value if jnp.ndim(value) else None
    return Bound(jnp.max(value), per_expert=each)._assuming(holds)


def or_no_theorem(applies: Any, bound: Bound) -> Bound:
    value, tightest = (jnp.where(applies, x, jnp.inf) for x in (bound.value, bound.tightest))
    each = None if bound.per_expert is None else jnp.where(applies, bound.per_expert, jnp.inf)
    masked = bound.replace(value=value, per_expert=each, _tighter=tightest)
    return masked._assuming({Assumption.THEOREM: applies})


def squares_fit(size: Array, eta: Any = jnp.inf) -> dict[Assumption, Array]:
    """A bound that sums squares of numbers up to this size must not lose them to underflow.

    Beside ln K / eta they do not matter, unless eta is as large as the numbers are small.
    """
    limits = jnp.finfo(size.dtype)
    least = (float(limits.tiny) / float(limits.eps)) ** 0.5
    return {Assumption.PRECISION: (size == 0) | (size > least) | (eta * least < 1e-5)}


class Movement(NamedTuple):
    """How far a changing comparator moves: its number of changes, and their Euclidean length."""

    switches: Any
    path_length: Any


class CountedMovement(Movement):
    """With the number of distinct points, which `Movement` cannot gain: programs unpack it."""

    distinct: Any


class Rival(NamedTuple):
    """A comparator that is computed online: an interval's best expert, a ranked one, or a swap."""

    interval: tuple[Any, Any] | None = None
    rank: int | None = None
    swaps: bool = False


def span_of(losses: Array) -> Array:
    """The greatest loss minus the least: inf if one is inf, and NaN if one is NaN or -inf."""
    losses = lax.stop_gradient(losses)
    low, high = losses.min(), losses.max()
    return jnp.where(low == jnp.inf, jnp.inf, jnp.where(low == -jnp.inf, jnp.nan, high - low))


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
        low, high, span = losses.min(), losses.max(), span_of(losses)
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
    def were_timely(self) -> dict[Assumption, Array]:
        return {Assumption.ON_TIME: self.on_time}

    @property
    def were_finite(self) -> dict[Assumption, Array]:
        return self.were_timely | {Assumption.FINITE: jnp.isfinite(self.widest_span)}

    @property
    def were_in_unit_interval(self) -> dict[Assumption, Array]:
        return self.were_timely | {Assumption.UNIT_RANGE: (self.lowest >= 0) & (self.highest <= 1)}

    def if_unit_span(self, value: Array) -> Bound:
        """A bound for losses in [0, 1], whose proof needs only that no round spans more than 1."""
        bound = theorem(value, self.were_timely | {Assumption.UNIT_SPAN: self.widest_span <= 1})
        return bound.replace(_extended=(self.lowest < 0) | (self.highest > 1))

    @property
    def finite(self) -> Array:
        """For a user's `bound`: whether every loss was finite and on time."""
        return theorem(0, self.were_finite).valid

    @property
    def in_unit_interval(self) -> Array:
        """For a user's `bound`: whether every loss was in [0, 1] and on time."""
        return theorem(0, self.were_in_unit_interval).valid
