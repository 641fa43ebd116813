"""The theorems about `Hedge`, whose docstring states them."""

import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Flag, squares_fit
from olearn_jax._core.logspace import product
from olearn_jax._learners.experts.tally import Tally, span_of, surprisal
from olearn_jax._learners.learning_rates import over_rate, sum_of_rates
from olearn_jax._protocol import Assumption, Bound, Context, Scalar, theorem

if TYPE_CHECKING:
    from olearn_jax._learners.experts.hedge import Hedge, HedgeState


class Rates(NamedTuple):
    """The learning rates of the rounds so far."""

    first: Scalar
    last: Scalar
    total: Array
    never_rose: Flag
    are_equal: bool

    @classmethod
    def of(cls, hedge: "Hedge", state: "HedgeState") -> "Rates":
        first, last = (
            hedge.current_rate(state._replace(rounds=rounds))
            for rounds in (jnp.zeros_like(state.rounds), jnp.maximum(state.rounds - 1, 0))
        )
        if callable(hedge.eta):
            total, never_rose = sum_of_rates(hedge.eta, state.rounds, state.behind.dtype)
            return cls(first, last, total, never_rose, False)
        # The default rates fall as 1 / sqrt(t), so they sum to at most 2 T eta_T.
        are_equal = any(x is not None for x in (hedge.eta, hedge.beta, hedge.horizon))
        return cls(first, last, product(last, state.proof.t) * (2 - are_equal), True, are_equal)

    @property
    def were_falling(self) -> dict[Assumption, Flag]:
        return {Assumption.FALLING_RATES: self.never_rose}


def noted(seen: Tally, losses: Array, leaders_loss: Array, context: Context) -> Tally:
    return seen.add(losses, context, leader_loss=leaders_loss, squared_spans=span_of(losses) ** 2)


def usual(hedge: "Hedge", state: "HedgeState") -> Bound:
    seen, rates = state.proof, Rates.of(hedge, state)
    cost = _cost(hedge, state, rates)
    bound = theorem(cost + seen.hoeffding(rates.total), {**seen.were_finite, **rates.were_falling})
    are_kept = squares_fit(seen.widest_span)[Assumption.PRECISION]
    squares = jnp.where(are_kept, seen.total("squared_spans"), jnp.inf)
    bound = bound.or_tighter(cost.max() + product(rates.first, squares) / 8)
    return bound.or_tighter(_by_small_loss(hedge, state, rates)) if rates.are_equal else bound


def _by_small_loss(hedge: "Hedge", state: "HedgeState", rates: Rates) -> Array:
    # `excess` is x / (1 - exp(-x)) - 1. It rises with x, so a floor on x keeps the bound true,
    # and for a small x its series avoids the cancellation.
    cost, span = _cost(hedge, state, rates), state.proof.widest_span
    x = jnp.maximum(product(rates.last, span), 1e-4)
    excess = jnp.where(x < 0.1, x / 2 + x * x / 12, x / -jnp.expm1(-x) - 1)
    by_prior = product(surprisal(hedge.prior, cost), span) / -jnp.expm1(-x)
    each = jnp.where(x < 0.1, cost * (1 + excess), by_prior)
    each += product(excess, state.proof.total("leader_loss") + state.behind)
    return (state.behind - state.behind.min() + each).min()


def at_rank(hedge: "Hedge", state: "HedgeState", rank: int) -> Bound:
    """Against the uniform distribution on the best j experts, ln(K / j) replaces ln K."""
    bound, rates = usual(hedge, state), Rates.of(hedge, state)
    cost = over_rate(math.log(state.behind.size / rank), rates.last)
    value = cost + state.proof.hoeffding(rates.total)
    return bound.replace(value=value, per_expert=None).or_tighter(bound.tightest)


def of_second_order(hedge: "Hedge", state: "HedgeState", weighted: Array) -> Bound:
    rates = Rates.of(hedge, state)
    return theorem(_cost(hedge, state, rates).max() + weighted / 2, rates.were_falling)


def with_delay(hedge: "Hedge", state: "HedgeState", delay: int, pending: Array) -> Bound:
    """Its weights are within eta d S / 4, in total variation, of those without the delay."""
    seen, rates = state.proof, Rates.of(hedge, state)
    total = rates.total + (0 if rates.are_equal else delay * rates.first)
    each = _cost(hedge, state, rates) + seen.hoeffding(total) * (1 + 2 * delay)
    finite = jnp.isfinite(seen.widest_span) & jnp.isfinite(pending).all()
    holds = {Assumption.FINITE: finite, **rates.were_falling}
    return theorem(each + jax.vmap(span_of)(pending).sum(), holds)


def _cost(hedge: "Hedge", state: "HedgeState", rates: Rates) -> Array:
    return over_rate(surprisal(hedge.prior, state.behind), rates.last)
