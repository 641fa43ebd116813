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
from olearn_jax._core.random import as_key, split_seed
from olearn_jax._core.tracing import compiled, holds_users_code, trace
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import make_move, play_round


class Packing(NamedTuple):
    """A learner's state as one vector of float64, under any leading axes.

    A state is stored with each key as its data. `keys` has the keys' kinds, and None elsewhere.
    """

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    keys: tuple[str | None, ...]

    @classmethod
    def of(cls, learners: Learner, series: int, experts: int) -> "Packing":
        shapes = trace(_start, learners, np.uint32(0), series=series, experts=experts).shapes
        keys = tuple(_key_kind(leaf) for leaf in jax.tree.leaves(shapes))
        leaves, structure = jax.tree.flatten(
            jax.eval_shape(_stored, shapes) if any(keys) else shapes
        )
        return cls(
            structure, tuple(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in leaves), keys
        )

    def pack(self, stored: Any, leading: tuple[int, ...] = (), xp: Any = np) -> Any:
        parts = [xp.reshape(leaf, (*leading, -1)).astype(float) for leaf in jax.tree.leaves(stored)]
        return xp.concatenate(parts, axis=-1) if parts else xp.zeros((*leading, 1))

    def unpack(self, vector: Any) -> Any:
        ends = np.cumsum([like.size for like in self.leaves]).tolist()
        parts = [
            vector[..., end - like.size : end].reshape(vector.shape[:-1] + like.shape)
            for end, like in zip(ends, self.leaves, strict=True)
        ]
        typed = [part.astype(like.dtype) for part, like in zip(parts, self.leaves, strict=True)]
        return jax.tree.unflatten(self.structure, typed)

    def with_keys(self, stored: Any) -> Any:
        pairs = zip(jax.tree.leaves(stored), self.keys, strict=True)
        leaves = [jax.random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs]
        return jax.tree.unflatten(self.structure, leaves)


def _key_kind(leaf: Any) -> str | None:
    is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return str(jax.random.key_impl(jnp.zeros((), leaf.dtype))) if is_key else None


def _stored(state: Any) -> Any:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _key_kind(jax.typeof(x)) else x, state)


class Rows(NamedTuple):
    advice: Any
    awake: Any


def _start(learners: Learner, seed: Array, series: int, experts: int) -> Any:
    key = as_key(split_seed(seed)[1])
    return jax.vmap(lambda learner: learner.init(experts, key), axis_size=series)(learners)


@compiled
def start(learners: Learner, seed: Array, series: int, experts: int) -> Any:
    return _stored(_start(learners, seed, series, experts))


@compiled
def admit(learners: Learner, states: Any, count: int, packing: Packing) -> Any:
    """For stored states of shape (n, B, ...)."""
    for_series = jax.vmap(lambda learner, state: learner.admit(state, count))
    return _stored(jax.vmap(for_series, (None, 0))(learners, packing.with_keys(states)))


def _context(learner: Learner, row: Rows) -> Context:
    return Context(advice=row.advice, awake=row.awake if "awake" in learner.reads else None)


def require_late_outcomes(learners: Learner, packing: Packing, row: Rows) -> None:
    """Let a user's `update` that cannot tell a late outcome from a timely one say so."""

    def update(learner: Learner, row: Rows) -> Any:
        state = packing.with_keys([jnp.zeros_like(leaf) for leaf in packing.leaves])
        return learner.update(state, jnp.zeros(()), _context(learner, row).replace(played=state))

    if holds_users_code(learners):
        jax.eval_shape(jax.vmap(update), learners, row)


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

    def state_of(vector: Array) -> Any:
        return packing.with_keys(packing.unpack(vector))

    def learn(learner: Learner, now: Array, then: Array, row: Rows, outcome: Array) -> Array:
        context, played = _context(learner, row), (state_of(then),)
        round, _, _ = play_round(
            learner, 0, state_of(now), context, lambda _: (outcome, ()), played=played
        )
        return jnp.where(jnp.isnan(outcome), now, packing.pack(_stored(round.next_state), xp=jnp))

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        state, bank = carry
        row = Rows(learnt.advice[i], learnt.awake[i])
        state = jax.vmap(learn)(learners, state, bank[sources[i]], row, outcomes[i])
        return state, bank.at[i].set(state)

    def forecast(learner: Learner, vector: Array, row: Rows) -> tuple[Array, Array]:
        move = make_move(learner, state_of(vector), _context(learner, row))
        return move.action, move.weights

    _, bank = lax.fori_loop(0, steps, step, (state, bank))
    return bank, *jax.vmap(jax.vmap(forecast), (None, 0, 0))(learners, bank, asked)
