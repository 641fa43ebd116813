"""Running sums in a learner's state that do not drift in float32.

After a million rounds a float32 total has a last digit of about 0.06, and rounds every term the
same way. So a state has a dict `lost`, with what rounding has dropped from each of its sums, and
the next term takes that along (Kahan). float64 has digits to spare, and its dict holds None.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from olearn_jax._core.module import PyTree, Tree, cast_floats
from olearn_jax._core.score import lost_in, lost_in_finite

Lost = dict[str, Array | None]


def nothing_lost(**sums: Array) -> Lost:
    return {name: jnp.zeros_like(x) if x.dtype == jnp.float32 else None for name, x in sums.items()}


def add_to(state: Tree, **terms: Array) -> Tree:
    """The state with a term added to each of some fields."""
    given: PyTree = state
    for name, term in terms.items():
        term = with_lost(given, name, term)
        given = with_total(given, name, getattr(given, name) + term, term)
    return given


def add_finite_to(state: PyTree, name: str, term: Array) -> PyTree:
    """For a large field that never becomes inf. The test for that is half of `add_to`'s work."""
    term = with_lost(state, name, term)
    return with_total(state, name, getattr(state, name) + term, term, lost_in_finite)


def with_lost(state: PyTree, name: str, term: Array) -> Array:
    return term if state.lost.get(name) is None else term + state.lost[name]


def with_total(
    state: PyTree, name: str, total: Array, change: Array, lost_of: Callable = lost_in
) -> PyTree:
    """The state with a field's new total, which is its old one plus `change`, but for rounding."""
    if state.lost.get(name) is None:
        return state._replace(**{name: total})
    lost = lost_of(getattr(state, name), change, total)
    return state._replace(**{name: total}, lost=state.lost | {name: lax.stop_gradient(lost)})


@jax.custom_jvp
def refined(rough: Array, exact: Array) -> Array:
    """`exact`, which differs from `rough` only by rounding, with the simpler slope of that."""
    return exact


refined.defjvp(lambda primals, tangents: (refined(*primals), tangents[0]))


def grown(state: PyTree, **sums: Array) -> PyTree:
    """The state with new experts' entries in some sums."""
    lost = nothing_lost(**{name: x for name, x in sums.items() if name in state.lost})
    return state._replace(**sums, lost=state.lost | lost)


def in_precision(state: Tree, dtype: DTypeLike) -> Tree:
    """A first state in a game's precision, which may be float32 while JAX's default is float64."""

    def has_sums(part: PyTree) -> bool:
        is_tuple = hasattr(part, "_fields") and isinstance(getattr(part, "lost", None), dict)
        return is_tuple and part.lost.keys() <= set(part._fields)

    def with_room(part: PyTree) -> PyTree:
        if not has_sums(part):
            return part
        part = part._make(jax.tree.map(with_room, tuple(part), is_leaf=has_sums))
        return part._replace(lost=nothing_lost(**{x: getattr(part, x) for x in part.lost}))

    return jax.tree.map(with_room, cast_floats(state, dtype), is_leaf=has_sums)
