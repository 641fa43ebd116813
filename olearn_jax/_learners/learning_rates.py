"""Learning rates that follow a schedule, and what the bounds need to know about them."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import ratio
from olearn_jax._protocol import Scalar, Sum

Schedule: TypeAlias = Callable[[Array], Scalar]
_RATES_AT_ONCE = 256  # These must fit in a GPU's thread.


def scheduled(eta: Scalar | Schedule, t: Array) -> Scalar:
    """A fixed learning rate, or a schedule's after t rounds. A negative one gives NaN."""
    if not callable(eta):
        return eta
    rate = jnp.asarray(eta(t), t.dtype)
    return jnp.where(rate >= 0, rate, jnp.nan)


@jax.jit
def over_rate(cost: Scalar, eta: Scalar) -> Array:
    """cost / eta as a bound needs it: 0 for no cost, and inf for an infinite one, at any eta."""
    return jnp.where(cost == jnp.inf, jnp.inf, ratio(jnp.where(cost == jnp.inf, 0, cost), eta))


def sum_of_rates(schedule: Schedule, rounds: Array, dtype: jnp.dtype) -> tuple[Array, Array]:
    """The sum of a schedule's first rates, and whether none is above the one before it."""

    def add_stretch(index: Array, carry: tuple[Sum, Array]) -> tuple[Sum, Array]:
        steps = index * _RATES_AT_ONCE + jnp.arange(-1, _RATES_AT_ONCE)
        rates = jnp.asarray(jax.vmap(schedule)(jnp.maximum(steps, 0).astype(dtype)), dtype)
        played = steps[1:] < rounds
        rose = played & (rates[1:] > rates[:-1] * (1 + 4 * jnp.finfo(dtype).eps))
        return carry[0].add(jnp.where(played, rates[1:], 0).sum()), carry[1] & ~rose.any()

    start = Sum.zeros_like(jnp.zeros((), dtype)), jnp.array(True)
    total, never_rose = lax.fori_loop(0, -(-rounds // _RATES_AT_ONCE), add_stretch, start)
    return total.value, never_rose
