"""The compiled part: one loop, each turn of which forecasts a row and may learn its outcome.

Every event goes through the same program, so that however a run is split, it does the same
arithmetic. Rules such as ML-Poly jump at ties, and would turn rounding into a difference.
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
from olearn_jax._engine.scans import Loop
from olearn_jax._forecasts.events import NOWHERE


class Row(NamedTuple):
    advice: np.ndarray | Array
    awake: np.ndarray | Array


class Step(NamedTuple):
    forecast: Array
    weights: Array
    state: PyTree


class Rule(Record):
    """What is run on each series: the forecaster, or the tracker of its intervals."""

    def init(self, experts: int, key: Array) -> PyTree:
        raise NotImplementedError

    def step(self, now: PyTree, then: PyTree, row: Row, outcome: Array) -> Step:
        """The row's forecast from the state `then`, and what its outcome makes of `now`."""
        raise NotImplementedError

    def admit(self, state: PyTree, count: int) -> PyTree:
        return state


class Packing(NamedTuple):
    """A learner's state as one vector of float64, under any leading axes.

    Outside compiled code, a state is stored with each key as its data.
    """

    structure: jax.tree_util.PyTreeDef
    shapes: tuple[jax.ShapeDtypeStruct, ...]  # Of the leaves, as the learner has them,
    leaves: tuple[jax.ShapeDtypeStruct, ...]  # and as they are stored.

    @classmethod
    def of(cls, rule: Rule, experts: int) -> "Packing":
        state = trace(_start, rule, np.uint32(0), experts=experts).shapes
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(state))
        stored = jax.eval_shape(_stored, shapes) if any(map(_is_key, shapes)) else shapes
        return cls(jax.tree.structure(state), shapes, stored)

    def pack(self, stored: PyTree, leading: tuple = (), xp: ModuleType = np) -> np.ndarray:
        pairs = zip(jax.tree.leaves(stored), self.leaves, strict=True)
        parts = [xp.reshape(leaf, (*leading, like.size)).astype(float) for leaf, like in pairs]
        return xp.concatenate(parts, axis=-1) if parts else xp.zeros((*leading, 1))

    def unpack(self, vector: np.ndarray | Array) -> PyTree:
        ends, parts = np.cumsum([like.size for like in self.leaves]).tolist(), []
        for end, like in zip(ends, self.leaves, strict=True):
            part = vector[..., end - like.size : end].astype(like.dtype)
            parts.append(part.reshape(vector.shape[:-1] + like.shape))
        return jax.tree.unflatten(self.structure, parts)

    def with_keys(self, stored: PyTree) -> PyTree:
        pairs = zip(jax.tree.leaves(stored), self.shapes, strict=True)
        leaves = [jax.random.wrap_key_data(x, dtype=y.dtype) if _is_key(y) else x for x, y in pairs]
        return jax.tree.unflatten(self.structure, leaves)


def _is_key(like: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(like.dtype, jax.dtypes.prng_key)


def _stored(state: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(jax.typeof(x)) else x, state)


def _start(rule: Rule, seed: Array, experts: int) -> PyTree:
    return rule.init(experts, as_key(split_seed(seed)[1]))


@compiled
def start(rule: Rule, seed: Array, experts: int) -> PyTree:
    return _stored(_start(rule, seed, experts))


@compiled
def admit(rule: Rule, states: PyTree, count: int, packing: Packing) -> PyTree:
    """For a batch of stored states."""
    return _stored(jax.vmap(lambda state: rule.admit(state, count))(packing.with_keys(states)))


class Event(NamedTuple):
    """A row to forecast, and its outcome if that is to be learnt."""

    rule: Rule | None  # If each series has its own.
    advice: np.ndarray | Array
    levels: np.ndarray | Array
    outcome: np.ndarray | Array
    slots: np.ndarray | Array  # In the bank, for what `Events.addresses` lists.


def _turn(given: tuple, bank: Array, event: Event, t: Array, packing: Packing) -> tuple:
    """The bank has a packed state in each slot."""
    *read, target = event.slots
    now, then = (packing.with_keys(packing.unpack(bank[slot])) for slot in read)
    is_missing = jnp.isnan(event.advice.reshape(len(event.levels), -1)[:, 0])
    row, rule = Row(event.advice, jnp.where(is_missing, 0, event.levels)), event.rule or given[0]
    made = rule.step(now, then, row, jnp.asarray(event.outcome))
    after = packing.pack(_stored(made.state), xp=jnp)
    is_state_nan = (target != NOWHERE) & jnp.isnan(after).any()
    written = made.forecast, made.weights, is_state_nan, jnp.isnan(made.weights).any()
    return lax.dynamic_update_index_in_dim(bank, after, target, 0), written


EVENTS = Loop(lambda given: given[1], _turn, lambda given, bank: bank)
