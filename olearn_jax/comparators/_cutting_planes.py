"""The best point for a convex loss with kinks."""

import numpy as np

from olearn_jax.comparators._base import Solution
from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._hindsight import Hindsight
from olearn_jax.losses import Absolute, Hinge, Percentage, Pinball
from olearn_jax.sets import ConvexSet

TWO_PIECES = (Absolute, Hinge, Percentage, Pinball)
TOLERANCE = 1e-9
_PROGRAMMES, _PIVOTS_FOR_A_ROW = 200, 10
_MOST_SINGLY, _GROUPS = 2000, 500
_FARTHEST, _UNEVEN = 1e12, 1e6
_EXACT_FIT = 1e-12  # A loss below this share of that at 0 is rounding.


def cutting_planes(
    past: "Hindsight | _NearKinks | InGroups", domain: Domain, start: np.ndarray
) -> Solution:
    """Kelley's method: a linear programme in which each round pays the highest of its tangents.

    Its value is a lower bound, which gives the gap. Tangents are added where it is too low, so it
    is exact for a piecewise-linear loss on a polyhedron. A curved domain gets tangents too.
    """
    losses, gradients = past.tangents(start)
    programme = _Programme(start, losses, gradients, domain)
    programme.add_tangents(start, losses, gradients, np.ones(len(losses), bool))
    if isinstance(past.game.loss, TWO_PIECES):
        # The kink is where the loss reaches 0, so twice as far lies on the other piece.
        squares = (gradients**2).sum(1)
        beyond = start - gradients * (2 * losses / np.where(squares > 0, squares, 1))[:, None]
        programme.add_tangents(beyond, *past.tangents(beyond), squares > 0)
    if type(domain.set).constraints is not ConvexSet.constraints:  # A user's may have none.
        programme.add_constraints(**domain.set.constraints(start.size))

    best, least, floor, reach = start, losses.sum(), -np.inf, 1e3
    for _ in range(_PROGRAMMES):
        if (solved := programme.solve(reach)) is None:
            break
        point, modelled, is_held_back = solved
        inside = domain.project(point[None])[0]
        losses, gradients = past.tangents(inside)
        if losses.sum() < least:
            best, least = inside, losses.sum()
        if not is_held_back:
            floor = max(floor, modelled.sum())
        allowance = TOLERANCE * programme.unit
        if least - floor <= allowance * len(losses) or reach > _FARTHEST:
            break
        too_low = losses + gradients @ (point - inside) > modelled + allowance / 2
        added = programme.add_tangents(inside, losses, gradients, too_low)
        added += programme.add_separator(point, inside)
        if not added and not is_held_back:
            break
        reach *= 1 if added else 100
    return Solution(least, best, max(least - floor, 0.0))


def from_nearby(past: Hindsight, domain: Domain, start: np.ndarray, crossings: float) -> Solution:
    """For a loss of two pieces, from a start beyond which about so many rounds pass their kink.

    Only the rounds that are near their kink enter the programme one by one. The others pay their
    tangents, which is exact if none of them passes it (Portnoy and Koenker 1997).
    """
    if (fit := past.losses(start).sum()) <= _EXACT_FIT * past.losses(0 * start).sum() < np.inf:
        return Solution(fit, start, fit)  # No such loss is negative.
    # A solution lies on some kinks, where a tangent shows neither piece.
    start = start + 1e-6 * (domain.project(np.full((1, start.size), 1 / start.size))[0] - start)
    losses, gradients = past.tangents(start)
    # Where a hinge is flat, its tangent at 0 is the other piece.
    at_zero, slopes = past.tangents(0 * start)
    is_flat = np.count_nonzero(gradients, 1) == 0
    heights = np.where(is_flat, abs(at_zero + slopes @ start), losses)
    slopes = np.where(is_flat[:, None], slopes, gradients)
    lengths = np.linalg.norm(slopes / np.maximum(abs(slopes).mean(0), 1e-300), axis=1)
    order = np.argsort(np.divide(heights, lengths, np.inf + heights, where=lengths > 0))
    is_near, count = np.zeros(len(losses), bool), int(4 * (crossings + start.size))
    while 2 * count < len(losses):
        is_near[order[:count]] = True
        found = cutting_planes(_NearKinks(past, is_near, start, gradients), domain, start)
        paid = past.losses(found.point)
        excess = np.where(is_near, 0, paid - losses - gradients @ (found.point - start))
        allowance = TOLERANCE * abs(losses).mean()
        if (gap := found.gap + max(excess.sum(), 0)) <= 2 * allowance * len(losses):
            return Solution(paid.sum(), found.point, gap)
        if (has_passed := excess > allowance).sum() < count:
            is_near |= has_passed
        count *= 2
    return cutting_planes(past, domain, start)


class InGroups:
    """A long game as a few stretches, each of which pays the total of its rounds."""

    def __init__(self, past: Hindsight) -> None:
        self.past, self.game, rounds = past, past.game, past.rounds
        self.firsts = np.arange(0, rounds, 1 if rounds <= _MOST_SINGLY else rounds // _GROUPS)

    def tangents(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses, gradients = self.past.tangents(point)
        return np.add.reduceat(losses, self.firsts), np.add.reduceat(gradients, self.firsts)


class _NearKinks:
    """Some rounds, and a last one that stands for the tangents of all the others."""

    def __init__(
        self, past: Hindsight, is_near: np.ndarray, centre: np.ndarray, gradients: np.ndarray
    ) -> None:
        self.past, self.game, self.is_near, self.centre = past, past.game, is_near, centre
        self.slope = gradients[~is_near].sum(0)

    def tangents(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = points
        if points.ndim == 2:
            given = np.tile(self.centre, (len(self.is_near), 1))
            given[self.is_near], points = points[:-1], points[-1]
        losses, gradients = (x[self.is_near] for x in self.past.tangents(given))
        rest = self.slope @ (points - self.centre)
        return np.append(losses, rest), np.vstack([gradients, self.slope])


class _Programme:
    """Its variables are the move from `centre` and each round's loss, scaled to about 1."""

    def __init__(
        self, centre: np.ndarray, losses: np.ndarray, gradients: np.ndarray, domain: Domain
    ) -> None:
        self.centre, self.rounds, self.unit = centre, len(losses), abs(losses).mean() or 1.0
        slopes = abs(gradients).mean(0)
        self.steps = self.unit / np.where(slopes > 0, slopes, slopes.max() or self.unit)
        has_widths = type(domain.set).extreme_point is not ConvexSet.extreme_point
        if has_widths and self.steps.max() > _UNEVEN * self.steps.min():
            # In a constraint, a step far longer than the domain would drown the other variables.
            axes = np.eye(centre.size)
            widths = domain.support(axes) + domain.support(-axes)
            self.steps = np.fmin(self.steps, np.where(widths > 0, widths, self.steps.min()))
        self.rows: list[tuple] = []

    def add_tangents(
        self, points: np.ndarray, losses: np.ndarray, gradients: np.ndarray, wanted: np.ndarray
    ) -> int:
        from scipy import sparse

        wanted = wanted & np.isfinite(losses) & np.isfinite(gradients).all(1)
        at_centre = (losses + (gradients * (self.centre - points)).sum(1))[wanted]
        slopes = sparse.csr_array(gradients[wanted] * self.steps / self.unit)
        own = sparse.eye_array(self.rounds, format="csr")[np.flatnonzero(wanted)]
        self.rows.append((sparse.hstack([slopes, -own]), -at_centre / self.unit))
        return int(wanted.sum())

    def add_constraints(self, bounds: list | None, constraints: list[dict]) -> None:
        """Their tangents at the centre, which are the constraints themselves if they are linear."""
        for constraint in constraints:
            normals = -np.atleast_2d(constraint["jac"](self.centre))
            for sign in (1, -1) if constraint["type"] == "eq" else (1,):
                self._add_planes(sign * normals, sign * constraint["fun"](self.centre))
        if bounds is not None:
            room = (np.array(bounds, float).T - self.centre).ravel()
            normals = np.kron([[-1], [1]], np.eye(self.centre.size))[is_finite := np.isfinite(room)]
            self._add_planes(normals, normals.sum(1) * room[is_finite])

    def add_separator(self, point: np.ndarray, nearest: np.ndarray) -> int:
        """The plane that touches the domain at the nearest point to one outside it."""
        normal = point - nearest
        if np.linalg.norm(normal) <= 10 * TOLERANCE * np.linalg.norm(point):
            return 0
        self._add_planes(normal[None], normal @ (nearest - self.centre))
        return 1

    def _add_planes(self, normals: np.ndarray, offsets: np.ndarray) -> None:
        from scipy import sparse

        normals = normals * self.steps
        sizes = np.where(normals.any(1), abs(normals).max(1), 1)
        blank = sparse.csr_array((len(normals), self.rounds))
        matrix = sparse.hstack([sparse.csr_array(normals / sizes[:, None]), blank])
        self.rows.append((matrix, offsets / sizes))

    def solve(self, reach: float) -> tuple[np.ndarray, np.ndarray, bool] | None:
        """The best point within reach, its modelled losses, and whether more reach would help."""
        from scipy import sparse
        from scipy.optimize import linprog

        size, (matrices, limits) = self.centre.size, zip(*self.rows, strict=True)
        options = {f"{x}_feasibility_tolerance": TOLERANCE / 10 for x in ("primal", "dual")}
        found = linprog(
            np.r_[np.zeros(size), np.ones(self.rounds)],
            matrix := sparse.vstack(matrices),
            np.hstack(limits),
            bounds=[(-reach, reach)] * size + [(None, None)] * self.rounds,
            # At an exact fit all the kinks meet, and the simplex method can go round for ever.
            options=options | {"maxiter": _PIVOTS_FOR_A_ROW * sum(matrix.shape)},
        )
        if not found.success:
            return None
        pressure = abs(found.lower.marginals[:size]) + abs(found.upper.marginals[:size])
        point = self.centre + self.steps * found.x[:size]
        return point, self.unit * found.x[size:], pressure.max() > TOLERANCE
