"""The best point for a smooth convex loss, followed from the whole sequence to ever fewer rounds.

One compiled program does this. Each solution is the start for the next, and the Hessian is carried
along, so a prefix costs only a few passes over its rounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve

from olearn_jax._core.context import Context
from olearn_jax._core.module import select
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._hindsight import on_host

_ROWS_AT_ONCE, _STEPS, _SHORTEST_STEP = 256, 60, 2.0**-30
_RIDGE, _ROUNDING = 1e-11, 1e-14
# The gap, as a share of the loss, at which a prefix is solved.
_GAP = 1e-9


class _Trial(NamedTuple):
    """A point, with the total loss, the total of the losses' sizes, and the gradient."""

    point: Array
    loss: Array
    size: Array
    gradient: Array


class _Search(NamedTuple):
    best: _Trial
    hessian: Array
    covered: Array  # The Hessian is that of so many rounds. With 0 it is computed afresh.
    decrement: Array
    steps: Array
    is_solved: Array


@on_host
def follow(
    game: Game,
    outcomes: Array,
    context: Context,
    domain: Any,
    ends: Array,
    start: Array,
    scale: Array,
) -> tuple[Array, Array, Array]:
    """For the first rounds up to each of `ends`: the least loss, its point, and if it was found.

    `scale` is the loss of a plain point in a round, for where the best one fits almost perfectly.
    """
    floor = 1e-4 * _GAP * scale

    def total(function: Callable, point: Array, first: Any, end: Any) -> Any:
        """The sum of function(losses_at, point) over stretches of the rounds in a range."""

        def of_stretch(index: Any) -> Any:
            rows = first + index * _ROWS_AT_ONCE + jnp.arange(_ROWS_AT_ONCE)
            data = jax.tree.map(lambda x: x[jnp.minimum(rows, end - 1)], (outcomes, context))
            each = jax.vmap(game.loss_of, (None, 0, 0))
            return function(lambda x: jnp.where(rows < end, each(x, *data), 0), point)

        def add(index: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, of_stretch(index))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_stretch, 0))
        return lax.fori_loop(0, -((first - end) // _ROWS_AT_ONCE), add, zeros)

    def solve(before: _Search, end: Array) -> tuple[_Search, tuple]:
        def trial(point: Array) -> _Trial:
            return _Trial(point, *total(_tangent, point, 0, end))

        def improve(now: _Search) -> _Search:
            best, is_fresh = now.best, now.covered == 0
            rounds = jnp.where(is_fresh, 0, end), jnp.where(is_fresh, end, now.covered)
            part = total(_hessian, best.point, *rounds)
            hessian = jnp.where(is_fresh, part, now.hessian - part)
            step = projected_step(domain, best.point, best.gradient, hessian)
            found, length = _along(trial, best, step)
            decrement = abs(best.gradient @ step)
            is_quick = (length == 1) & (decrement < 0.05 * now.decrement)
            is_solved = _gap(domain, found, decrement) <= _GAP * found.size + floor * end
            steps = jnp.where(is_fresh & (length == 0), _STEPS, now.steps + 1)
            covered = jnp.where(is_quick, end, 0)
            return _Search(found, hessian, covered, decrement, steps, is_solved)

        fresh: Any = trial(before.best.point), before.hessian, before.covered, jnp.inf, 0, False
        after = lax.while_loop(
            lambda x: (x.steps < _STEPS) & ~x.is_solved, improve, _Search(*fresh)
        )
        return after, (after.best.loss, after.best.point, after.is_solved)

    zero, count = jnp.zeros(()), jnp.zeros((), ends.dtype)
    hessian = jnp.zeros((start.size, start.size))
    first = _Search(_Trial(start, zero, zero, start), hessian, count, zero, count, jnp.array(False))
    return lax.scan(solve, first, ends, reverse=True)[1]


def _tangent(losses_at: Callable, point: Array) -> tuple[Array, Array, Array]:
    losses, pull_back = jax.vjp(losses_at, point)
    return losses.sum(), abs(losses).sum(), pull_back(jnp.ones_like(losses))[0]


def _hessian(losses_at: Callable, point: Array) -> Array:
    return jax.hessian(lambda x: losses_at(x).sum())(point)


def projected_step(domain: Any, point: Array, gradient: Array, hessian: Array) -> Array:
    """To the least point, in the domain, of the quadratic model."""
    diagonal = abs(hessian.diagonal())
    metric = hessian + _RIDGE * jnp.diag(jnp.where(diagonal > 0, diagonal, diagonal.max() + 1e-30))
    unconstrained = point - cho_solve(cho_factor(metric), gradient)
    return domain.project(domain.project_in(unconstrained, metric)) - point


def _along(trial: Callable, start: _Trial, step: Array) -> tuple[_Trial, Array]:
    """The longest of the halved steps that does no harm, and its length, or 0 if there is none."""

    def is_worse(found: _Trial) -> Array:
        return ~(found.loss <= start.loss + _ROUNDING * start.size)

    def goes_on(state: tuple[_Trial, Array]) -> Array:
        return is_worse(state[0]) & (state[1] > _SHORTEST_STEP) & jnp.isfinite(step).all()

    def halve(state: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        return trial(start.point + state[1] / 2 * step), state[1] / 2

    untried = start._replace(loss=jnp.array(jnp.nan)), jnp.array(2.0)
    found, length = lax.while_loop(goes_on, halve, untried)
    return select(is_worse(found), (start, 0 * length), (found, length))


def _gap(domain: Any, at: _Trial, decrement: Array) -> Array:
    """Frank and Wolfe's, or on an unbounded domain an estimate from the Newton decrement."""
    gap = at.gradient @ at.point + domain.support(-at.gradient)
    return jnp.where(jnp.isfinite(gap), gap, 100 * decrement)
