"""A guarantee, and how one is made from another."""

from collections.abc import Mapping
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.assumptions import Assumption, in_words
from olearn_jax._core.module import Record, Scalar, field
from olearn_jax._core.printing import shown
from olearn_jax._core.ranges import is_concrete

KINDS = "sure", "mean", "likely", "iid"
Flag: TypeAlias = bool | Array
Assumptions: TypeAlias = Mapping[Assumption, Flag]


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

    value: Scalar
    valid: Flag = field(default=True, kw_only=True)
    per_expert: Array | None = field(default=None, kw_only=True)
    in_expectation: bool = field(default=False, static=True, kw_only=True)
    kind: str = field(default="sure", static=True, kw_only=True)
    delta: Scalar | None = field(default=None, kw_only=True)
    _of_gaps: bool = field(default=False, static=True, kw_only=True)
    _tighter: Scalar | None = field(default=None, kw_only=True)
    _failed: int | Array = field(default=0, kw_only=True)  # A bit for each failed assumption.

    def __post_init__(self) -> None:
        if self.kind not in KINDS or (self.kind == "likely") != (self.delta is not None):
            raise ValueError(f'a bound\'s kind is one of {KINDS}, and only "likely" has a delta')
        kind = "mean" if self.in_expectation and self.kind == "sure" else self.kind
        vars(self).update(kind=kind, in_expectation=kind in ("mean", "iid"))
        super().__post_init__()

    @property
    def tightest(self) -> Scalar:
        """The least of the bounds that the theorems give for this run. It is at most `value`."""
        if self._tighter is None:
            return self.value
        # JAX would round the float64 of a result that is in NumPy's arrays.
        is_numpy = all(isinstance(x, np.ndarray | np.generic) for x in (self.value, self._tighter))
        return (np if is_numpy else jnp).fmin(self.value, self._tighter)

    @property
    def reason(self) -> str | np.ndarray:
        """Which assumptions failed, in words, or "" if it is valid; an array for a batch."""
        return np.vectorize(in_words, [object])(np.asarray(self._failures))[()]

    @property
    def _failures(self) -> Array:
        unnamed = jnp.where(self.value == jnp.inf, int(Assumption.THEOREM), int(Assumption.OTHER))
        return jnp.where(self.valid, 0, jnp.where(self._failed == 0, unnamed, self._failed))

    @property
    def each(self) -> Array:
        """`per_expert` or, without that, `value`."""
        return jnp.asarray(self.value if self.per_expert is None else self.per_expert)

    def provided(self, assumption: Flag | Assumptions) -> "Bound":
        """The same bound, valid only if one more assumption holds."""
        named = assumption if isinstance(assumption, Mapping) else {Assumption.OTHER: assumption}
        valid, failed = self.valid, self._failed
        for name, holds in named.items():
            valid, failed = _assuming(valid, failed, holds, int(name))
        return self.replace(valid=valid, _failed=failed)

    def along_with(self, other: "Bound") -> "Bound":
        """The same bound, which assumes all that another does."""
        valid = jnp.logical_and(self.valid, other.valid)
        return self.replace(valid=valid, _failed=self._failed | other._failed)

    def or_tighter(self, value: Scalar) -> "Bound":
        """The same bound, whose `tightest` also uses a second theorem on the same assumptions."""
        least = value if self._tighter is None else jnp.fmin(self._tighter, value)
        return self.replace(_tighter=least)

    def times(self, factor: Scalar) -> "Bound":
        """The bound times a positive number."""
        parts = self.value, self.per_expert, self._tighter
        value, each, tighter = (None if x is None else factor * x for x in parts)
        return self.replace(value=value, per_expert=each, _tighter=tighter)

    def plus(self, extra: Scalar) -> "Bound":
        """The bound plus a number, or plus a term for each expert."""
        each = self.each + extra
        tighter = None if self._tighter is None else self._tighter + jnp.max(extra)
        return self.replace(
            value=each.max(), per_expert=each if each.ndim else None, _tighter=tighter
        )

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed. A new `value` is also its `tightest`."""
        if "kind" in changes:
            changes = {"in_expectation": False} | changes
        elif self.in_expectation and not changes.get("in_expectation", True):
            changes["kind"] = "sure"
        return super().replace(**({"_tighter": None} if "value" in changes else {}) | changes)

    def __repr__(self) -> str:
        parts: dict[str, object] = {"value": self.value}
        is_known = is_concrete(self)
        if is_known and np.any(self.tightest < self.value):
            parts["tightest"] = self.tightest
        parts |= {"kind": self.kind, "delta": self.delta} if self.kind != "sure" else {}
        parts["valid"] = self.valid
        if is_known and not np.all(self.valid):
            parts["reason"] = "; ".join(sorted(set(np.ravel(self.reason)) - {""}))
        if (
            is_known
            and (each := np.asarray(self.per_expert)).ndim
            and (each != each[..., :1]).any()
        ):
            parts["per_expert"] = each
        return shown("Bound", parts)


@jax.jit
def _assuming(valid: Flag, failed: int | Array, holds: Flag, bit: int) -> tuple[Array, Array]:
    return jnp.logical_and(valid, holds), failed | jnp.where(holds, 0, bit)


NO_THEOREM = Bound(jnp.inf, valid=False, _failed=int(Assumption.THEOREM))


def theorem(value: Scalar, holds: Assumptions) -> Bound:
    """A bound on the regret or, for a vector, on that against each expert."""
    each = jnp.asarray(value) if jnp.ndim(value) else None
    return Bound(jnp.max(value), per_expert=each).provided(holds)


def or_no_theorem(applies: Flag, bound: Bound) -> Bound:
    value, tightest = (jnp.where(applies, x, jnp.inf) for x in (bound.value, bound.tightest))
    each = None if bound.per_expert is None else jnp.where(applies, bound.per_expert, jnp.inf)
    masked = bound.replace(value=value, per_expert=each).or_tighter(tightest)
    return masked.provided({Assumption.THEOREM: applies})


def squares_fit(size: Array, eta: Scalar = jnp.inf) -> dict[Assumption, Array]:
    """A bound that sums squares of numbers up to this size must not lose them to underflow.

    Beside ln K / eta they do not matter, unless eta is as large as the numbers are small.
    """
    limits = jnp.finfo(size.dtype)
    least = (float(limits.tiny) / float(limits.eps)) ** 0.5
    return {Assumption.PRECISION: (size == 0) | (size > least) | (eta * least < 1e-5)}
