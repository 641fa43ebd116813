"""The compiled part: a chunk of steps, each of which may learn one row and then forecast one.

Outcomes on time and late ones go through this one program, so that however a run is split, it does
the same arithmetic. Rules such as ML-Poly jump at ties, and would turn rounding into a difference.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.context import Context
from olearn_jax._core.learner import Learner
from olearn_jax._core.tracing import compiled, trace


class Packing(NamedTuple):
    """A learner's state as one vector of float64, under any leading axes."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, learners: Learner, experts: int) -> "Packing":
        leaves, structure = jax.tree.flatten(trace(_start, learners, experts=experts).shapes)
        return cls(structure, tuple(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in leaves))

    def pack(self, state: Any, xp: Any = np) -> Any:
        parts = [
            xp.reshape(leaf, (*leaf.shape[: leaf.ndim - like.ndim], like.size)).astype(float)
            for leaf, like in zip(jax.tree.leaves(state), self.leaves, strict=True)
        ]
        return xp.concatenate(parts, axis=-1)

    def unpack(self, vector: Any) -> Any:
        ends = np.cumsum([like.size for like in self.leaves]).tolist()
        parts = [
            vector[..., end - like.size : end].reshape(vector.shape[:-1] + like.shape)
            for end, like in zip(ends, self.leaves, strict=True)
        ]
        typed = [part.astype(like.dtype) for part, like in zip(parts, self.leaves, strict=True)]
        return jax.tree.unflatten(self.structure, typed)


class Rows(NamedTuple):
    advice: Any
    awake: Any


def _start(learners: Learner, experts: int) -> Any:
    return jax.vmap(lambda learner: learner.init(experts))(learners)


start = compiled(_start)


@compiled
def admit(learners: Learner, states: Any, count: int) -> Any:
    """For states of shape (n, B, ...)."""
    for_series = jax.vmap(lambda learner, state: learner.admit(state, count))
    return jax.vmap(for_series, (None, 0))(learners, states)


@compiled
def play_chunk(
    learners: Learner,
    state: Array,
    steps: Array,
    bank: Array,
    sources: Array,
    learnt: Rows,
    outcomes: Array,
    asked: Rows,
    packing: Packing,
) -> tuple[Array, Array, Array]:
    """Step i learns `learnt[i]`, which was forecast from `bank[sources[i]]`, and stores the new
    state in `bank[i]`. Returns the bank, and what its states forecast and weigh on `asked`.
    """

    def context_of(row: Rows, played: Any = None) -> Context:
        awake = row.awake if "awake" in learners.reads else None
        return Context(advice=row.advice, awake=awake, played=played)

    def learn(learner: Learner, now: Array, then: Array, row: Rows, outcome: Array) -> Array:
        after = learner.update(packing.unpack(now), outcome, context_of(row, packing.unpack(then)))
        return jnp.where(jnp.isnan(outcome), now, packing.pack(after, jnp))

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        state, bank = carry
        row = Rows(learnt.advice[i], learnt.awake[i])
        state = jax.vmap(learn)(learners, state, bank[sources[i]], row, outcomes[i])
        return state, bank.at[i].set(state)

    def forecast(learner: Learner, vector: Array, row: Rows) -> tuple[Array, Array]:
        state, context = packing.unpack(vector), context_of(row)
        return learner.predict(state, context), learner.weights(state, context)

    _, bank = lax.fori_loop(0, steps, step, (state, bank))
    return bank, *jax.vmap(jax.vmap(forecast), (None, 0, 0))(learners, bank, asked)
