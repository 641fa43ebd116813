"""What the theorems on experts need to know: the losses so far, and a prior, None if uniform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.logspace import product, safe_log
from olearn_jax._core.sums import grown
from olearn_jax._protocol import Assumption, Bound, Context, Learner, PyTree, Scalar, Sum, theorem


@jax.jit
def span_of(losses: Array) -> Array:
    """The greatest loss minus the least: inf if one is inf, and NaN if one is NaN or -inf."""
    losses = lax.stop_gradient(losses)
    low, high = losses.min(), losses.max()
    return jnp.where(low == jnp.inf, jnp.inf, jnp.where(low == -jnp.inf, jnp.nan, high - low))


class Tally(NamedTuple):
    """The `proof` of an expert learner's state. A NaN or -inf loss leaves a NaN here."""

    rounds: Array
    widest_span: Array
    lowest: Array
    highest: Array
    on_time: Array
    sums: Sum
    """The further sums that one learner's theorem needs, by name."""

    @classmethod
    def start(cls, *sums: str, **vectors: Array) -> "Tally":
        zero = jnp.zeros(())
        empty = Sum.zeros_like(dict.fromkeys(sums, zero) | vectors)
        return cls(jnp.zeros((), jnp.int32), zero, zero, zero, jnp.ones((), bool), empty)

    def add(self, losses: Array, context: Context, **terms: Array) -> "Tally":
        losses = lax.stop_gradient(losses)
        return Tally(
            self.rounds + 1,
            jnp.maximum(self.widest_span, span_of(losses)),
            jnp.minimum(self.lowest, losses.min()),
            jnp.maximum(self.highest, losses.max()),
            self.on_time & (context.played is None),
            self.sums.add(terms),
        )

    def total(self, name: str) -> Array:
        return self.sums.high[name] + self.sums.low[name]

    @property
    def t(self) -> Array:
        """The number of rounds as a float: the root of an int32 would be a float32."""
        return self.rounds.astype(self.widest_span.dtype)

    def hoeffding(self, rates: Scalar) -> Array:
        """How far the dot losses can exceed the mix losses, for this sum of learning rates."""
        return product(product(rates, self.widest_span), self.widest_span) / 8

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
        return theorem(value, self.were_timely | {Assumption.UNIT_SPAN: self.widest_span <= 1})


def by_hoeffding(learner: Learner, state: PyTree) -> Bound:
    """The `dot_bound` of a mix-loss learner whose proof is a `Tally`."""
    if learner.mix_rate is None:
        return learner.bound(state)
    seen: Tally = state.proof
    gaps = seen.hoeffding(product(jnp.asarray(learner.mix_rate), seen.t))
    return learner.bound(state).plus(gaps).provided(seen.were_finite)


def admitted(state: PyTree, prior: Array | None = None, **arrays: Array) -> PyTree:
    """The state with new experts' entries in some arrays. No theorem covers such a run."""
    if prior is not None:
        raise ValueError("a learner with a prior cannot admit experts that the prior lacks")
    return grown(state, **arrays)._replace(proof=state.proof._replace(on_time=jnp.zeros((), bool)))


def require_prior_size(prior: Array | None, size: int) -> None:
    if prior is not None and len(prior) != size:
        raise ValueError(f"the prior has {len(prior)} weights, but there are {size} experts")


def prior_or_uniform(prior: Array | None, like: Array) -> Array:
    return jnp.full_like(like, 1 / like.size) if prior is None else prior


def surprisal(prior: Array | None, like: Array) -> Array:
    """ln(1 / prior) for each expert."""
    return 0 - safe_log(prior_or_uniform(prior, like))
