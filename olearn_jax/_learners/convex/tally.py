"""What the bounds need to know about the gradients and the rates."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.context import Context
from olearn_jax._core.module import Scalar
from olearn_jax._core.score import Sum
from olearn_jax.sets._geometry import norm, rounding


def empty_sum(*shape: int) -> Sum:
    return Sum.zeros_like(jnp.zeros(shape))


class Seen(NamedTuple):
    """What a learner has seen of the gradients. One that is not finite leaves a NaN here."""

    rounds: Array
    longest: Array
    on_time: Array

    @classmethod
    def start(cls) -> "Seen":
        return cls(jnp.zeros((), jnp.int32), jnp.zeros(()), jnp.ones((), bool))

    def add(self, gradient: Array, context: Context) -> "Seen":
        length = lax.stop_gradient(norm(gradient))
        longest = jnp.where(length < jnp.inf, jnp.maximum(self.longest, length), jnp.nan)
        return Seen(self.rounds + 1, longest, self.on_time & (context.played is None))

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


class Rates(NamedTuple):
    """The last rate, whether none was above the one before it, and sum_t eta_t |g_t|^2 / 2."""

    last: Array
    never_rose: Array
    cost: Sum

    @classmethod
    def start(cls) -> "Rates":
        return cls(jnp.array(jnp.inf, jnp.zeros(()).dtype), jnp.ones((), bool), empty_sum())

    def add(self, eta: Scalar, length: Array) -> "Rates":
        rate = jnp.asarray(eta, self.last.dtype)
        never_rose = self.never_rose & (rate <= self.last * (1 + rounding(rate)))
        return Rates(rate, never_rose, self.cost.add(rate * length * length / 2))


def require_one_tuning(learner: Any) -> None:
    if learner.eta is not None and learner.lipschitz is not None:
        raise ValueError(
            f"{type(learner).__name__} takes eta, or lipschitz to tune it, but not both"
        )
