"""The bound of a learner whose theorem depends on the comparator's point."""

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Bound
from olearn_jax._core.module import PyTree
from olearn_jax._core.tracing import remembered, trace
from olearn_jax._protocol.learner import Learner
from olearn_jax.against import Point


def follows_point(learner: Learner, size: int) -> bool:
    """Whether its `bound_against` a point is computed from that point. No learner need say so."""
    game = learner.game
    if game.is_partial or game.why_no_comparator or not game.covers_points:
        return False
    return remembered(_reads_point, learner, size=size)


def _reads_point(learner: Learner, size: int) -> bool:
    point = jax.ShapeDtypeStruct((size,), jnp.result_type(float))
    jaxpr = trace(_first_bound, point, learner).jaxpr.jaxpr
    reached = {id(jaxpr.invars[0])}
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return id(jaxpr.outvars[0]) in reached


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
