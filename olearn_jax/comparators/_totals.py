"""The total loss of the first rounds of several sequences, and its derivatives in the point."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.context import Context, combined, inputs
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._hindsight import Hindsight, each_round
from olearn_jax.comparators._linear_models import LinearModel, log_wealth, square
from olearn_jax.comparators._on_host import point_by_point

_STRETCH = 256


class Trial(NamedTuple):
    """Points along the axes (sequence, end). `size` is the total of the losses' magnitudes."""

    point: np.ndarray
    loss: np.ndarray
    size: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray


class Totals:
    """For any game, by JAX's derivatives."""

    is_never_negative = False

    def __init__(self, pasts: list[Hindsight]) -> None:
        self.pasts = pasts

    def at(self, points: np.ndarray, ends: np.ndarray, has_hessian: bool = False) -> Trial:
        """Each point's totals over so many rounds. Where that is 0, they are not worked out."""
        columns = np.zeros((*ends.shape, points.shape[-1] * has_hessian, points.shape[-1]))
        loss, size = np.zeros((2, *ends.shape))
        found = Trial(points.copy(), loss, size, np.zeros(points.shape), columns)
        self._fill(found, ends)
        return found

    def ends_at_once(self, end: int) -> int:
        return 256

    def _fill(self, found: Trial, ends: np.ndarray) -> None:
        for n in np.flatnonzero(ends.any(1)):
            given = self.pasts[n].arguments, found.point[n], ends[n]
            sums = _tangent_totals(*given)
            found.loss[n], found.size[n], found.gradient[n] = sums[:, 0], sums[:, 1], sums[:, 2:]
            if found.hessian.size:
                found.hessian[n] = _hessian_totals(*given)


class _OfRounds(Totals):
    """For a linear model, in NumPy."""

    def __init__(self, models: list[LinearModel]) -> None:
        self.terms, self.targets = models[0].terms, np.array([x.targets[None] for x in models])
        self.is_never_negative = self.terms is not log_wealth
        self.columns = np.array([x.rows.T for x in models])

    def ends_at_once(self, end: int) -> int:
        return np.clip(2**16 // (len(self.columns) * end), 1, 256)

    def _fill(self, found: Trial, ends: np.ndarray) -> None:
        live = slice(None) if ends.any(1).all() else ends.any(1)
        points, ends = found.point[live], ends[live, :, None]
        for rounds in _stretches(0, ends.max(), points.shape[2] * max(points.shape[1:])):
            columns = self.columns[live, :, rounds]
            terms = self.terms(points @ columns, self.targets[live, :, rounds])
            if rounds.stop > ends.min():
                terms = tuple(np.where(np.r_[rounds] < ends, x, 0) for x in terms)
            found.loss[live] += terms[0].sum(2)
            found.size[live] += abs(terms[0]).sum(2)
            found.gradient[live] += terms[1] @ columns.mT
            if found.hessian.size:
                found.hessian[live] += columns[:, None] * terms[2][:, :, None] @ columns[:, None].mT


class _OfSquares(Totals):
    """The square loss is |[X y] (u, -1)|^2, so the triangle of a QR factorisation stands for the
    rounds. It holds what X'X, X'y and y'y do, and keeps the digits that those would cancel."""

    is_never_negative = True

    def __init__(self, models: list[LinearModel], ends: np.ndarray) -> None:
        rows = np.array([np.column_stack(x[1:]) for x in models])
        self.ends, size = ends, rows.shape[2]
        triangles = [triangle := np.zeros((len(rows), size, size))]
        for first, end in zip([0, *ends], ends, strict=False):
            for rounds in _stretches(first, end, 48 * size, 8 * size):
                triangle = np.array(np.linalg.qr(np.hstack([triangle, rows[:, rounds]]), "r"))
            triangles.append(triangle)
        self.triangles = np.stack(triangles[1:], 1)

    def _fill(self, found: Trial, ends: np.ndarray) -> None:
        triangles = self.triangles[:, self.ends.searchsorted(ends.max(0))]
        rows, errors = triangles[..., :-1], -triangles[..., -1]
        errors += np.matvec(rows, found.point)
        found.loss[:] = found.size[:] = np.vecdot(errors, errors)
        found.gradient[:] = 2 * np.vecmat(errors, rows)
        if found.hessian.size:
            found.hessian[:] = 2 * (rows.mT @ rows)


def totals_of(pasts: list[Hindsight], ends: np.ndarray) -> Totals:
    if len(models := [past.model for past in pasts if past.model]) < len(pasts):
        return Totals(pasts)
    fits = len(models) * len(ends) * models[0].rows.shape[1] ** 2 <= 2**24
    return _OfSquares(models, ends) if models[0].terms is square and fits else _OfRounds(models)


def _stretches(first: int, end: int, work: int, least: int = _STRETCH) -> Iterator[slice]:
    """BLAS does so short a product in one thread. On a busy machine its threads would wait long."""
    length = max(2**18 // work, least)
    return (slice(start, min(start + length, end)) for start in range(first, end, length))


def _summed(function: Callable, given: tuple, point: Array, end: Array) -> Array:
    def of_stretch(index: Array | int) -> Array:
        rounds = index * _STRETCH + jnp.arange(_STRETCH)
        data = jax.tree.map(lambda x: x[jnp.minimum(rounds, end - 1)], given[1:])
        return function(given[0], *data, point, rounds < end)

    zeros = jnp.zeros_like(jax.eval_shape(of_stretch, 0))
    return lax.fori_loop(0, -(-end // _STRETCH), lambda n, sums: sums + of_stretch(n), zeros)


def _tangent(game: Game, outcomes: Array, context: Context, point: Array, counts: Array) -> Array:
    losses, pull_back = jax.vjp(lambda x: each_round(game.loss_of, outcomes, context, x), point)
    sums = [x.sum(where=counts) for x in (losses, abs(losses))]
    return jnp.hstack([*sums, *pull_back(counts.astype(losses.dtype))])


def _hessian(game: Game, outcomes: Array, context: Context, point: Array, counts: Array) -> Array:
    """Where the action is one number, it comes from each round's second derivative in that."""
    rows = inputs(context) if type(game) is Game else None
    if game.loss and rows is not None and rows.ndim == 2:
        actions = jax.vmap(combined, (None, 0))(point, context)
        return rows.T * (counts * jax.vmap(jax.hessian(game.loss))(actions, outcomes)) @ rows
    _, change = jax.linearize(lambda x: _tangent(game, outcomes, context, x, counts)[2:], point)
    return lax.map(change, jnp.eye(point.size))


_tangent_totals = point_by_point(functools.partial(_summed, _tangent))
_hessian_totals = point_by_point(functools.partial(_summed, _hessian))
