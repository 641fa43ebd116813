"""The bound of a learner whose theorem depends on the comparator's point."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import remembered, trace
from olearn_jax._protocol.learner import Learner
from olearn_jax.against import Point

# In a sweep's report, what starts the name of a leaf of the state.
PROOF = "proof "
_MOST_KEPT = 32  # Numbers of a state, in each report.


def follows_point(learner: Learner, size: int) -> bool:
    """Whether its `bound_against` a point is computed from that point. No learner need say so."""
    game = learner.game
    if game.is_partial or game.why_no_comparator or not game.covers_points:
        return False
    return remembered(_reads_point, learner, size=size)


def _reads_point(learner: Learner, size: int) -> bool:
    point = jax.ShapeDtypeStruct((size,), jnp.result_type(float))
    jaxpr = trace(_first_bound, point, learner).jaxpr.jaxpr
    return id(jaxpr.invars[0]) in _sources(jaxpr.eqns, jaxpr.outvars)


def _sources(equations: list, results: Iterable) -> set[int]:
    """The ids of the variables from which some results are computed."""
    needed = set(map(id, results))
    for equation in reversed(equations):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
    return needed


def proof_in(learner: Learner, state: PyTree, point: Array) -> dict[str, Array]:
    """The leaves of a state that the bound at a point reads, if they are a few plain numbers."""
    leaves, jaxpr = jax.tree.leaves(state), trace(_bound_there, state, point, learner).jaxpr.jaxpr
    needed = _sources(jaxpr.eqns, jaxpr.outvars)
    read = {f"{PROOF}{n}": x for n, x in enumerate(leaves) if id(jaxpr.invars[n]) in needed}
    has_key = any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in read.values())
    return {} if has_key or sum(x.size for x in read.values()) > _MOST_KEPT else read


def with_proof(state: PyTree, proof: dict[str, Array]) -> PyTree:
    """Any state, with the leaves of `proof_in` in place of its own."""
    leaves, structure = jax.tree.flatten(state)
    leaves = [proof.get(f"{PROOF}{n}", x) for n, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)


def _bound_there(state: PyTree, point: Array, learner: Learner) -> Bound:
    return learner.bound_against(state, Point(point))


def _first_bound(point: Array, learner: Learner) -> Array:
    state = learner.init(point.size, jax.random.key(0))
    return jnp.asarray(learner.bound_against(state, Point(point)).tightest)


def at_point(learner: Learner, state: PyTree, point: Array, own: Bound) -> Bound:
    """The better of a bound for the whole domain and that at a point of it, if that is finite."""
    exists = jnp.isfinite(point).all()
    there = learner.bound_against(state, Point(jnp.where(exists, point, 0)))
    applies = exists & jnp.logical_or(there.valid, jnp.logical_not(own.valid))

    def better(ours: Array | float, theirs: Array | float) -> Array:
        return jnp.where(applies & ~jnp.logical_and(own.valid, ours < theirs), theirs, ours)

    return there.replace(
        value=better(own.value, there.value),
        per_expert=None,
        valid=jnp.where(applies, there.valid, own.valid),
        _failed=jnp.where(applies, there._failures, own._failures),
        _tighter=better(own.tightest, there.tightest),
    )
