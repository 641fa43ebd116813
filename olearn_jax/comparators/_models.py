"""For the loss of a model: a test of its convexity, and a search whose steps need no Hessian."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from olearn_jax._core.context import Context
from olearn_jax._core.module import PyTree
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Solution
from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._hindsight import Hindsight
from olearn_jax.comparators._on_host import on_host
from olearn_jax.comparators._totals import Totals

_ROUNDS_TO_TEST, _KRYLOV_STEPS, _TOLERANCE = 16, 12, 1e-6
_STEPS, _HALVINGS, _MEMORY = 1000, 50, 10
_RIDGE = 1e-14
_GAP = 1e-6  # The gap, as a share of the loss, at which the search ends.


def require_no_bend(past: Hindsight, domain: Domain) -> None:
    """Refuse a loss that curves downwards, or lies below a tangent, at some random points.

    A network curves downwards in few directions, which rays would miss and a Krylov space finds.
    Like any search it can miss a failure.
    """
    random, size = np.random.default_rng(0), past.size_in(domain.set)
    lengths = np.geomspace(0.01, 10, _ROUNDS_TO_TEST)[:, None]
    points = domain.project(lengths * random.standard_normal((_ROUNDS_TO_TEST, size)))
    rows = np.linspace(0, past.rounds - 1, _ROUNDS_TO_TEST).astype(int)
    game, *rounds = past.arguments
    given = jax.tree.map(lambda x: x[rows], rounds), points, random.standard_normal(points.shape)
    losses, gradients, bases, images = _around(game, *given)

    own, slopes = (
        losses.diagonal()[:, None],
        ((points - points[:, None]) * gradients[:, None]).sum(2),
    )
    is_below = losses - own - slopes < -_TOLERANCE * (abs(losses) + abs(own) + abs(slopes))
    curvatures = np.linalg.eigvalsh(np.nan_to_num(bases @ images.mT, posinf=0, neginf=0))
    if is_below.any() or curvatures.min() < -_TOLERANCE * abs(curvatures).max() - 1e-12:
        raise ValueError(
            "a test found that the model's loss is not convex, so its best point cannot be found"
        )


@on_host
def _around(game: Game, rounds: tuple[PyTree, Context], points: Array, starts: Array) -> tuple:
    """For each round: its loss at every point and, at its own point, its gradient, an orthonormal
    basis of a Krylov space of its Hessian (Lanczos), and that basis times the Hessian."""

    def of_round(round: tuple[PyTree, Context], point: Array, start: Array) -> tuple:
        def loss_of(x: Array) -> Array:
            return game.loss_of(x, *round)

        def extended(carried: tuple[Array, Array], n: Array) -> tuple[tuple[Array, Array], Array]:
            basis, direction = carried
            rest = direction - (basis @ direction) @ basis
            length = jnp.linalg.norm(rest)
            unit = jnp.where(length > 1e-4 * jnp.linalg.norm(direction), rest / length, 0)
            image = times_hessian(unit)
            return (basis.at[n].set(unit), image), image

        gradient, times_hessian = jax.linearize(jax.grad(loss_of), point)
        blank = jnp.zeros((_KRYLOV_STEPS, point.size))
        (basis, _), images = lax.scan(extended, (blank, start), jnp.arange(_KRYLOV_STEPS))
        return jax.vmap(loss_of)(points), gradient, basis, images

    return lax.map(lambda each: of_round(*each), (rounds, points, starts))


def descend(totals: Totals, domain: Domain, point: np.ndarray, end: int, scale: float) -> Solution:
    """Spectral projected gradient descent (Birgin, Martínez and Raydan 2000).

    The gap is Frank and Wolfe's. Where the domain makes that infinite, the search ends at a small
    gradient. A faint feature has one far from the best point, so Newton's decrement must agree.
    """

    def at(x: np.ndarray) -> tuple[float, np.ndarray]:
        trial = totals.at(x[None, None], np.array([[end]]))
        return trial.loss[0, 0], trial.gradient[0, 0]

    def gap_at(x: np.ndarray, g: np.ndarray, is_last: bool = False) -> float:
        if np.isfinite(gap := g @ x + domain.support(-g[None])[0]):
            return gap
        gap = np.linalg.norm(x - domain.project((x - g)[None])[0]) * (1 + np.linalg.norm(x))
        return np.maximum(gap, _decrement(totals, domain, x, end)) if is_last else gap

    loss, gradient = at(point)
    rate, recent = 1 / (np.linalg.norm(gradient) or 1), collections.deque([loss], _MEMORY)
    for _ in range(_STEPS):
        if gap_at(point, gradient) <= _GAP * (abs(loss) + 1e-2 * scale):
            break
        step = domain.project((point - rate * gradient)[None])[0] - point
        for _ in range(_HALVINGS):
            new_loss, new_gradient = at(point + step)
            if new_loss <= max(recent) + 1e-4 * gradient @ step:
                break
            step /= 2
        else:
            break
        bend = step @ (new_gradient - gradient)
        rate = step @ step / bend if bend > 0 else 2 * rate
        point, loss, gradient = point + step, new_loss, new_gradient
        recent.append(loss)
    return Solution(loss, point, max(gap_at(point, gradient, is_last=True), 0.0))


def _decrement(totals: Totals, domain: Domain, point: np.ndarray, end: int) -> float:
    """Twice the fall that a quadratic model of the loss promises."""
    *_, (gradient,), (hessian,) = totals.at(point[None, None], np.array([[end]]), has_hessian=True)
    diagonal = hessian[0].diagonal()
    metric = hessian + _RIDGE * np.diag(np.where(diagonal > 1e-250, diagonal, 1))
    return abs(np.vdot(gradient, domain.best_step(point[None], gradient, metric)))
