"""Running sums in a learner's state that do not drift in float32.

After a million rounds a float32 total has a last digit of about 0.06, and rounds every term the
same way. So a state has a dict `lost`, with what rounding has dropped from each of its sums, and
the next term takes that along (Kahan). float64 has digits to spare, and its dict is empty.
"""

from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

Summing = TypeVar("Summing")
Lost = dict[str, Array]


def nothing_lost(**sums: Array) -> Lost:
    return {name: jnp.zeros_like(x) for name, x in sums.items() if x.dtype == jnp.float32}


def add_to(state: Summing, **terms: Array) -> Summing:
    """The state with a term added to each of some fields."""
    given: Any = state
    for name, term in terms.items():
        term = with_lost(given, name, term)
        given = with_total(given, name, getattr(given, name) + term, term)
    return given


def with_lost(state: Any, name: str, term: Array) -> Array:
    return term + state.lost[name] if name in state.lost else term


def with_total(state: Any, name: str, total: Array, change: Array) -> Any:
    """The state with a field's new total, which is its old one plus `change`, but for rounding."""
    if name not in state.lost:
        return state._replace(**{name: total})
    lost = jnp.where(abs(total) < jnp.inf, change - (total - getattr(state, name)), 0)
    return state._replace(**{name: total}, lost=state.lost | {name: lax.stop_gradient(lost)})


def grown(state: Any, **sums: Array) -> Any:
    """The state with new experts' entries in some sums."""
    lost = {name: jnp.zeros_like(sums.get(name, x)) for name, x in state.lost.items()}
    return state._replace(**sums, lost=lost)
