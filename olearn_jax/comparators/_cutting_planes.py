"""The best point for any convex loss, where faster methods stall at its kinks."""

from collections.abc import Callable, Sequence

import numpy as np

from olearn_jax.comparators._base import Solution
from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._hindsight import Hindsight
from olearn_jax.sets import ConvexSet

Tangents = Callable[[np.ndarray], tuple]  # From a point to each round's loss and gradient.
TOLERANCE = 1e-9
_PROGRAMMES, _PIVOTS_FOR_A_ROW = 200, 10
_MOST_SINGLY, _GROUPS = 2000, 500
_FARTHEST, _UNEVEN = 1e12, 1e6


def cutting_planes(
    tangents: Tangents, domain: Domain, start: np.ndarray, lines: Sequence[tuple] = ()
) -> Solution:
    """Kelley's method: a linear programme in which each round pays the highest of its tangents.

    Its value is a lower bound, which gives the gap. Tangents are added where it is too low, so it
    is exact for a piecewise-linear loss on a polyhedron. A curved domain gets tangents too.
    `lines` are tangents that are known already, as their values at the start and their slopes.
    """
    losses, gradients = tangents(start)
    programme = _Programme(start, losses, gradients, domain)
    for values, slopes in lines or [(losses, gradients)]:
        programme.add_tangents(start, values, slopes, np.ones(len(losses), bool))
    if type(domain.set).constraints is not ConvexSet.constraints:  # A user's may have none.
        programme.add_constraints(**domain.set.constraints(start.size))

    best, least, floor, reach = start, losses.sum(), -np.inf, 1e3
    for _ in range(_PROGRAMMES):
        if (solved := programme.solve(reach)) is None:
            break
        point, modelled, is_held_back = solved
        inside = domain.project(point[None])[0]
        losses, gradients = tangents(inside)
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


def in_groups(past: Hindsight) -> Tangents:
    """A long game as a few stretches, each of which pays the total of its rounds."""
    firsts = np.arange(0, past.rounds, 1 if past.rounds <= _MOST_SINGLY else past.rounds // _GROUPS)
    return lambda point: tuple(np.add.reduceat(x, firsts) for x in past.tangents(point))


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
