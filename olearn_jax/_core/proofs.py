"""The part of a state that only theorems read: whatever is under a field or key named `proof`."""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from olearn_jax._core.module import PyTree, Record, field

Part = TypeVar("Part")
_PROOF = jax.tree_util.GetAttrKey("proof"), jax.tree_util.DictKey("proof")


class OnlyProof(NamedTuple, Generic[Part]):
    """The own state of a reduction whose play needs none."""

    proof: Part


class _LeftOut(Record):
    """Stands for an array, and holds no numbers."""

    like: jax.ShapeDtypeStruct = field(static=True)


def without_proofs(state: PyTree) -> PyTree:
    """For a loop that reports no bound. What it does not carry, no compiler computes."""

    def kept(path: tuple, leaf: jax.Array) -> jax.Array | _LeftOut:
        if not any(key in _PROOF for key in path):
            return leaf
        return _LeftOut(jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)))

    return jax.tree.map_with_path(kept, state)


def with_blank_proofs(state: PyTree) -> PyTree:
    """A state that a learner can play from again. Its bounds mean nothing."""
    return jax.tree.map(
        lambda x: jnp.zeros_like(x.like) if isinstance(x, _LeftOut) else x,
        state,
        is_leaf=lambda x: isinstance(x, _LeftOut),
    )
