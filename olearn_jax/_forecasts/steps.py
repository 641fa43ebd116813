"""The compiled part: one program learns a chunk of rows, and another forecasts from its states.

Outcomes on time and late ones go through the same program, so that however a run is split, it does
the same arithmetic. Rules such as ML-Poly jump at ties, and would turn rounding into a difference.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.module import PyTree, Record
from olearn_jax._core.random import as_key, split_seed
from olearn_jax._core.tracing import compiled, trace


class Row(NamedTuple):
    advice: np.ndarray | Array
    awake: np.ndarray | Array

    def take(self, at: np.ndarray | Array | int) -> "Row":
        return Row(self.advice[at], self.awake[at])


class Rule(Record):
    """What is run on each series: the forecaster, or the tracker of its intervals."""

    def init(self, experts: int, key: Array) -> PyTree:
        raise NotImplementedError

    def forecast(self, state: PyTree, row: Row) -> tuple[Array, Array]:
        """The forecast, and the experts' weights."""
        raise NotImplementedError

    def learn(self, now: PyTree, then: PyTree, row: Row, outcome: Array) -> PyTree:
        """The next state, given the outcome of a row that was forecast from the state `then`."""
        raise NotImplementedError

    def admit(self, state: PyTree, count: int) -> PyTree:
        return state

    def require_late_outcomes(self) -> None:
        """Raise if it cannot learn an outcome from another state than the current one."""


class Packing(NamedTuple):
    """A learner's state as one vector of float64, under any leading axes.

    A state is stored with each key as its data. `keys` has the keys' kinds, and None elsewhere.
    """

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    keys: tuple[str | None, ...]

    @classmethod
    def of(cls, rule: Rule, experts: int) -> "Packing":
        shapes = trace(_start, rule, np.uint32(0), experts=experts).shapes
        keys = tuple(_key_kind(leaf) for leaf in jax.tree.leaves(shapes))
        leaves, structure = jax.tree.flatten(
            jax.eval_shape(_stored, shapes) if any(keys) else shapes
        )
        return cls(structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves), keys)

    def pack(
        self, stored: PyTree, leading: tuple[int, ...] = (), xp: ModuleType = np
    ) -> np.ndarray:
        pairs = zip(jax.tree.leaves(stored), self.leaves, strict=True)
        parts = [xp.reshape(leaf, (*leading, like.size)).astype(float) for leaf, like in pairs]
        return xp.concatenate(parts, axis=-1) if parts else xp.zeros((*leading, 1))

    def unpack(self, vector: np.ndarray | Array) -> PyTree:
        ends = np.cumsum([like.size for like in self.leaves]).tolist()
        parts = [
            vector[..., end - like.size : end].reshape(vector.shape[:-1] + like.shape)
            for end, like in zip(ends, self.leaves, strict=True)
        ]
        typed = [part.astype(like.dtype) for part, like in zip(parts, self.leaves, strict=True)]
        return jax.tree.unflatten(self.structure, typed)

    def state_of(self, vector: Array) -> PyTree:
        return self.with_keys(self.unpack(vector))

    def with_keys(self, stored: PyTree) -> PyTree:
        pairs = zip(jax.tree.leaves(stored), self.keys, strict=True)
        leaves = [jax.random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs]
        return jax.tree.unflatten(self.structure, leaves)


def _key_kind(leaf: jax.ShapeDtypeStruct) -> str | None:
    is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return str(jax.random.key_impl(jnp.zeros((), leaf.dtype))) if is_key else None


def _stored(state: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _key_kind(jax.typeof(x)) else x, state)


def _start(rule: Rule, seed: Array, experts: int) -> PyTree:
    return rule.init(experts, as_key(split_seed(seed)[1]))


@compiled
def start(rule: Rule, seed: Array, experts: int) -> PyTree:
    return _stored(_start(rule, seed, experts))


@compiled
def admit(rule: Rule, states: PyTree, count: int, packing: Packing) -> PyTree:
    """For a batch of stored states."""
    return _stored(jax.vmap(lambda state: rule.admit(state, count))(packing.with_keys(states)))


def learn_chunk(
    rules: Rule,
    steps: Array,
    bank: Array,
    sources: Array,
    rows: Row,
    outcomes: Array,
    packing: Packing,
    axis: int | None,
) -> Array:
    """Each lane is a series, and `bank[0]` has their states. Returns the bank.

    Step i learns `rows[i]`, which was forecast from `bank[sources[i]]`, and stores the new state in
    `bank[i + 1]`.
    """

    def learn(rule: Rule, now: Array, then: Array, row: Row, outcome: Array) -> Array:
        after = rule.learn(packing.state_of(now), packing.state_of(then), row, outcome)
        return jnp.where(jnp.isnan(outcome), now, packing.pack(_stored(after), xp=jnp))

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        state, bank = carry
        row, then = rows.take(i), bank[sources[i], jnp.arange(len(state))]
        state = jax.vmap(learn, (axis, 0, 0, 0, 0))(rules, state, then, row, outcomes[i])
        return state, bank.at[i + 1].set(state)

    return lax.fori_loop(0, steps, step, (bank[0], bank))[1]


def forecast(
    rules: Rule, states: Array, rows: Row, packing: Packing, axis: int | None
) -> tuple[Array, Array]:
    def one(rule: Rule, state: Array, row: Row) -> tuple[Array, Array]:
        return rule.forecast(packing.state_of(state), row)

    return jax.vmap(one, (axis, 0, 0))(rules, states, rows)
