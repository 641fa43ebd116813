"""A way round a deadlock in jaxlib before 0.11.2, which is all that Python 3.11 can have.

On a CPU it shares a large batch of factorisations among XLA's threads, and waits for them in one of
those threads. So a few such calls at once, from one program or from several, wait for ever. A small
batch stays in its own thread, so here every batch is cut into small ones.
"""

import functools
import math
from typing import Any

import jax
from jax import lax

_FACTORISATIONS = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"),
    *("ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal"),
}
# jaxlib shares out a batch of over 200,000 operations, and counts under 50 n^3 for a matrix.
_MOST_CUBES = 200_000 // 50


def without_deadlock(closed: Any) -> Any:
    """A jaxpr that computes the same."""
    return _in_small_batches(closed) if jax.__version_info__ < (0, 11, 2) else closed


def _in_small_batches(part: Any) -> Any:
    """For a jaxpr, or for any parameter of an equation. What needs no change is not copied."""
    if isinstance(part, tuple):
        parts = list(map(_in_small_batches, part))
        is_same = all(new is old for new, old in zip(parts, part, strict=True))
        return part if is_same else getattr(part, "_make", tuple)(parts)
    if hasattr(part, "primitive") and hasattr(part, "params"):
        if part.primitive.name in _FACTORISATIONS:
            return _looped(part)
        values = _in_small_batches(old := tuple(part.params.values()))
        changed = dict(zip(part.params, values, strict=True))
        return part if values is old else part.replace(params=changed)
    if not hasattr(part, "eqns"):
        return part
    if (inner := getattr(part, "jaxpr", part)) is not part:
        return part if (new := _in_small_batches(inner)) is inner else part.replace(jaxpr=new)
    equations = _in_small_batches(old := tuple(part.eqns))
    return part if equations is old else part.replace(eqns=list(equations))


def _looped(equation: Any) -> Any:
    avals = [x.aval for x in equation.invars]
    batch = avals[0].shape[:-2]
    order = max(size for x in avals for size in x.shape[len(batch) :])
    count, together = math.prod(batch), max(1, _MOST_CUBES // max(order, 1) ** 3)
    if count <= together:
        return equation
    factorise = functools.partial(equation.primitive.bind, **equation.params)

    def in_turn(*arrays: jax.Array) -> Any:
        rows = [x.reshape(count, *x.shape[len(batch) :]) for x in arrays]
        found = lax.map(lambda row: factorise(*row), rows, batch_size=together)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)

    choose = jax.jit(functools.partial(lax.platform_dependent, cpu=in_turn, default=factorise))
    (call,) = jax.make_jaxpr(choose)(*avals).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
