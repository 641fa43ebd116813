"""The best points of linear models under a loss of two straight pieces."""

import functools
from typing import NamedTuple

import numpy as np

from olearn_jax.comparators._cutting_planes import cutting_planes
from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._linear_models import LinearModel, TwoPieces

_MANY_COORDINATES = 100
_STEPS, _NEAR_THE_EDGE, _RIDGE = 100, 0.9995, 1e-14
_WANTED_GAP, _GAP = 1e-12, 2e-9  # As shares of the loss.
_ROUNDING = 1e-12  # As a share of a slope's terms.


class Pieces(NamedTuple):
    """In round t a point u pays max(r, 0) - share r, where r = rows[t].u - kinks[t].

    The arrays have a first axis of sequences.
    """

    rows: np.ndarray
    kinks: np.ndarray
    share: float

    def paid(self, residuals: np.ndarray) -> np.ndarray:
        return np.maximum(residuals, 0) - self.share * residuals

    def tangents(self, n: int, point: np.ndarray, is_above: bool | None = None) -> tuple:
        """Each round's loss and gradient in one sequence, or else those of one of its pieces."""
        residuals = self.rows[n] @ point - self.kinks[n]
        sides = residuals > 0 if is_above is None else np.full(len(residuals), is_above)
        slopes = sides - self.share
        return slopes * residuals, slopes[:, None] * self.rows[n]


def pieces_of(models: list[LinearModel | None]) -> Pieces | None:
    """None for any other game."""
    known = [x for x in models if x]
    if len(known) < len(models) or not isinstance(terms := known[0].terms, TwoPieces):
        return None
    widths, kinks = terms.lines(np.array([x.targets for x in known]))
    return Pieces(widths[..., None] * np.array([x.rows for x in known]), kinks, terms.share)


def least_of_pieces(
    pieces: Pieces,
    domain: Domain,
    starts: np.ndarray,
    ends: np.ndarray,
    scales: np.ndarray,
    best_for: int | None = None,
    by_planes: bool = False,
) -> tuple[np.ndarray, ...]:
    """Returns the losses, the points, the gaps and which are unsolved, as `newton` does.

    Only the rounds that are near their kink enter one by one. Those on either side are summed into
    one, which pays no more than they do, and as much if none of them passes its kink (Portnoy and
    Koenker 1997).

    Args:
        pieces, domain, ends: The sequences, the set, and the numbers of first rounds to solve.
        starts: A point for each sequence.
        scales: For each sequence, a plain point's loss in a round.
        best_for: The number of rounds on which the starts are the best points, if they are.
        by_planes: Whether to use linear programmes where the interior-point method is faster.
    """
    last, size = ends[-1], starts.shape[1]
    rows, kinks = pieces.rows[:, :last], pieces.kinks[:, :last]
    if best_for:
        crossings = np.sqrt((best_for - ends[0]) * size)
    elif last > 50 * (size + 10):
        sample, crossings = Pieces(rows[:, ::5], kinks[:, ::5], pieces.share), np.sqrt(last * size)
        rough = least_of_pieces(sample, domain, starts, -(-ends // 5), scales, by_planes=by_planes)
        starts = rough[1][:, -1]
    else:
        crossings = last
    residuals, is_played = np.matvec(rows, starts) - kinks, np.arange(last) < ends[:, None]
    units = np.maximum(np.einsum("ntd,ntd->nd", rows, rows), 1e-300)
    lengths = np.sqrt(np.einsum("ntd,ntd,nd->nt", rows, rows, 1 / units))
    distances = np.where(is_played, np.fmin(abs(residuals) / lengths, 1e300)[:, None], np.inf)

    is_above = (residuals > 0)[:, None]
    losses, gaps = np.full((2, len(rows), len(ends)), np.inf)
    points, is_open = starts[:, None].repeat(len(ends), 1), np.ones(losses.shape, bool)
    floors, count = 1e-3 * scales * ends, int(4 * (crossings + size))
    # With more coordinates than rounds, each step would search long among a box's faces.
    is_wide = domain.has_few_faces and size > max(last, _MANY_COORDINATES)
    solve = _in_a_mirror if domain.is_round else _interior
    solve = _by_planes if by_planes or is_wide or not domain.has_formulas else solve
    while is_open.any():
        count = last if 2 * count > last else count
        at, end = np.nonzero(is_open)
        near = distances[at, end].argpartition(count - 1)[:, :count]
        is_far, is_real = is_played & is_open[..., None], (near < ends[end, None])[..., None]
        is_far[at[:, None], end[:, None], near] = False
        sides = is_far[:, :, None] & np.stack([is_above, ~is_above], 2)
        few_rows, few_kinks = (
            np.hstack([x[at[:, None], near] * is_real, (sides @ x[:, None])[at, end]])
            for x in (rows, kinks[..., None])
        )
        few = Pieces(few_rows, few_kinks[..., 0], pieces.share)
        points[at, end], bounds = solve(few, domain, starts[at], floors[at, end])
        found = points @ rows.mT - kinks[:, None]
        losses[at, end] = pieces.paid(found).sum(2, where=is_played)[at, end]
        gaps[at, end] = np.maximum(losses[at, end] - bounds, 0)
        is_open = ~(gaps <= _GAP * (losses + floors))
        if count == last:
            break
        distances[((found > 0) != is_above) & is_played] = 0
        count *= 2
    return losses, points, np.where(np.isnan(gaps), np.inf, gaps), is_open


def _by_planes(
    pieces: Pieces, domain: Domain, starts: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best points and lower bounds on their losses, by a linear programme for each."""
    points, bounds = starts.copy(), np.zeros(len(starts))
    for n, start in enumerate(starts):
        tangents = functools.partial(pieces.tangents, n)
        if tangents(start)[0].sum() > _GAP * floors[n]:  # A perfect fit would take long.
            lines = [tangents(start, is_above) for is_above in (False, True)]
            found = cutting_planes(tangents, domain, start, lines)
            points[n], bounds[n] = found.point, max(found.loss - found.gap, 0)
    return points, bounds


def _in_a_mirror(
    pieces: Pieces, domain: Domain, starts: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`_interior`, with a level that the features share reflected onto one axis.

    Otherwise the metric would lose the digits in which forecasts of a large number differ.
    """
    rows, each = pieces.rows, np.arange(len(starts))
    largest = abs(rows).sum(1).argmax(1)
    normals = np.vecmat(np.sign(rows[each, :, largest]), rows)
    normals /= np.fmax(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    normals[each, largest] += 1
    normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True))[:, None]

    def reflected(vectors: np.ndarray) -> np.ndarray:
        return vectors - 2 * (vectors @ normals.mT) * normals

    starts = reflected(starts[:, None])[:, 0]
    points, bounds = _interior(pieces._replace(rows=reflected(rows)), domain, starts, floors)
    return domain.project(reflected(points[:, None])[:, 0]), bounds


def _interior(
    pieces: Pieces, domain: Domain, point: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best points and lower bounds on their losses, by Mehrotra's interior-point method.

    A residual is `over` - `under`, and pays at least (a - share) r for any a in [0, 1]. Newton's
    steps take over (1 - a) and under a to 0, and each minimises its model over the domain. The
    last two rounds are sums of many, so they have no say in the scale of the first step.
    """
    (rows, kinks, share), size = pieces, point.shape[1]
    best, least, bound = point.copy(), np.full(len(point), np.inf), np.zeros(len(point))
    r, at, target = np.matvec(rows, point) - kinks, np.arange(len(point)), point
    mu = (abs(r[:, :-2]).mean(1) + floors / r.shape[1] + 1e-150)[:, None]
    over, under = (mu + (np.hypot(r, 2 * mu) + x) / 2 for x in (r, -r))
    a, b, noise = mu / under, mu / over, _ROUNDING * abs(rows).sum(1)
    patience = np.full(len(point), 4)
    for _ in range(_STEPS):
        r, slope = np.matvec(rows, point) - kinks, np.vecmat(a - share, rows)
        clear = np.where(abs(slope) > noise, slope, 0)
        doubt = np.vecdot(abs(slope - clear), abs(point))
        proved = -np.vecdot(a - share, kinks) - domain.support(-clear) - doubt
        # The whole step's end lies on the domain's faces, which the point only nears.
        loss = pieces.paid(np.matvec(rows, target) - kinks).sum(1)
        best[at[loss < least[at]]] = target[loss < least[at]]
        least[at], bound[at] = np.fmin(least[at], loss), np.fmax(bound[at], proved)
        slack, wanted = (over * b + under * a).sum(1), _WANTED_GAP * (least + floors)[at]
        patience[at] -= slack < wanted  # The bound may need a few more steps than the point.
        goes_on = ((least - bound)[at] > wanted) & (patience[at] > 0) & np.isfinite(slack)
        if not goes_on.all():
            state = at, rows, kinks, noise, point, target, r, over, under, a, b, slack, wanted
            at, rows, kinks, noise, point, target, r, over, under, a, b, slack, wanted = (
                x[goes_on] for x in state
            )
        if not len(at):
            break

        give = 1 / (over / b + under / a)
        metric = rows.mT * give[:, None] @ rows
        diagonal = metric.diagonal(0, 1, 2)
        diagonal = np.where(diagonal > 0, diagonal, diagonal.max(1, keepdims=True) + 1e-150)
        metric += _RIDGE * diagonal[..., None] * np.eye(size)
        aim_over = aim_under = 0.0
        for is_last in False, True:  # The first step shows how far the second can aim.
            pull = r - aim_over / b + aim_under / a
            slope = np.vecmat(a - share + give * pull, rows) + np.matvec(metric, target - point)
            step = domain.best_step(target, slope, metric)
            step, target = target - point + step, domain.project(target + step)
            d_a = give * (np.matvec(rows, step) + pull)
            d_over = (aim_over + over * d_a) / b - over
            d_under = (aim_under - under * d_a) / a - under
            primal, dual = _reach(d_over / over, d_under / under), _reach(d_a / a, -d_a / b)
            moved = over + primal * d_over, under + primal * d_under, a + dual * d_a, b - dual * d_a
            if not is_last:
                left = (moved[0] * moved[3] + moved[1] * moved[2]).sum(1)
                mu = np.maximum(left * (left / slack) ** 2, wanted / 10)[:, None] / (2 * r.shape[1])
                aim_over, aim_under = mu + d_over * d_a, mu - d_under * d_a
        point, (over, under, a, b) = domain.project(point + primal * step), moved
    return best, bound


def _reach(*changes: np.ndarray) -> np.ndarray:
    """How much of a step keeps some numbers positive, from their relative changes."""
    steepest = np.minimum(*(x.min(1, keepdims=True) for x in changes))
    return _NEAR_THE_EDGE / np.maximum(-steepest, _NEAR_THE_EDGE)
