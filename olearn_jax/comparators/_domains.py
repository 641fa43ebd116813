"""Convex sets as the solvers use them: in float64, and with a point in each row of an array."""

import numpy as np

from olearn_jax.comparators._on_host import in_float64, point_by_point
from olearn_jax.sets import Ball, Box, ConvexSet, Reals, Simplex

_project = point_by_point(lambda domain, x: domain.project(x))
_project_in = point_by_point(lambda domain, x, metric: domain.project_in(x, metric))
_extreme_point = point_by_point(lambda domain, x: domain.extreme_point(x))


class Domain:
    """Any set, through its own methods. The subclasses for the common sets compile nothing.

    Attributes:
        has_formulas: Whether its steps are fast, and keep their digits in a metric of any shape.
        has_few_faces: Whether a linear programme can hold the set as it is.
        is_round: Whether every reflection through 0 leaves it the same.
    """

    has_formulas = has_few_faces = is_round = False

    def __init__(self, points: ConvexSet) -> None:
        self.set = in_float64(points)

    def project(self, points: np.ndarray) -> np.ndarray:
        return _project(self.set, points)

    def extreme_points(self, directions: np.ndarray) -> np.ndarray:
        return _extreme_point(self.set, directions)

    def support(self, directions: np.ndarray) -> np.ndarray:
        points = self.extreme_points(directions)
        return np.where((points == 0) | (directions == 0), 0, points * directions).sum(1)

    def best_step(self, x: np.ndarray, slope: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """The s for which x + s is in the set and slope.s + s' metric s / 2 is least.

        It keeps the digits that x + s would lose, unless the set cuts it short.
        """
        step = -_solve(metric, slope)
        return step + (_project_in(self.set, x + step, metric) - (x + step))


class _Ball(Domain):
    set: Ball
    has_formulas = is_round = True

    def project(self, points: np.ndarray) -> np.ndarray:
        return points / np.maximum(_lengths(points) / float(self.set.radius), 1)

    def extreme_points(self, directions: np.ndarray) -> np.ndarray:
        lengths = _lengths(directions)
        return directions / np.where(lengths == 0, 1, lengths) * float(self.set.radius)

    def best_step(self, x: np.ndarray, slope: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """Newton's method on the constraint's multiplier (Moré and Sorensen 1983)."""
        radius = float(self.set.radius)
        pull = np.maximum(-np.vecdot(slope, x)[:, None], 0) / radius**2
        multiplier = np.where(_lengths(x) > 0.999 * radius, pull, 0)
        for _ in range(30):
            shifted = metric + multiplier[..., None] * np.eye(x.shape[1])
            point = x + (step := -_solve(shifted, slope + multiplier * x))
            excess = (length := _lengths(point)) / radius - 1
            if not (is_off := (excess > 1e-11) | (multiplier > 0) & (excess < -1e-14)).any():
                break
            softness = np.vecdot(point / length, _solve(shifted, point / length))[:, None]
            multiplier = np.where(is_off, np.fmax(multiplier + excess / softness, 0), multiplier)
        return step


class _Box(Domain):
    has_formulas = has_few_faces = True
    keeps_sum = False

    def __init__(self, points: ConvexSet, low: object, high: object) -> None:
        self.set, self.low, self.high = points, np.asarray(low, float), np.asarray(high, float)
        self.is_round = bool(np.isinf(self.low).all() and np.isinf(self.high).all())

    def project(self, points: np.ndarray) -> np.ndarray:
        self.set._require_size(points.shape[1])
        return np.clip(points, self.low, self.high)

    def extreme_points(self, directions: np.ndarray) -> np.ndarray:
        return self.project(np.where(directions == 0, 0, np.copysign(np.inf, directions)))

    def best_step(self, x: np.ndarray, slope: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """The primal active-set method. It takes a face's projected best if that is lower."""

        def model(step: np.ndarray) -> np.ndarray:
            return np.vecdot(step, slope + np.matvec(metric, step) / 2)[:, None]

        (found, step), rows = np.zeros((2, *x.shape)), np.arange(len(x))
        free, least = (self.low < x) & (x < self.high), np.full((len(x), 1), np.inf)
        for _ in range(10 * x.shape[1] + 10):
            move, pull = self._on_face(slope + np.matvec(metric, step), metric, free)
            low, high = self.low - x, self.high - x
            stop = np.clip(target := step + move, low, high)
            room = np.where(stop == target, 1, (stop - step) / move)
            is_blocked = (length := room.min(1, keepdims=True)) < 1
            partway = np.where(room == length, stop, np.clip(step + length * move, low, high))
            leap = self.project(x + target) - x
            leaps = is_blocked & (model(leap) < model(partway))
            found[rows] = step = np.where(leaps, leap, partway)
            stays = np.where(leaps, (low < leap) & (leap < high), room > length)
            gains = ~free & np.where(pull < 0, step < high, (pull > 0) & (step > low))
            free = np.where(is_blocked, free & stays, free | gains)
            # A face that is no lower than the last was opened by rounding.
            goes_on = is_blocked | gains.any(1, keepdims=True) & (model(step) < least)
            state = rows, x, slope, metric, step, free, np.where(is_blocked, least, model(step))
            rows, x, slope, metric, step, free, least = (each[goes_on[:, 0]] for each in state)
            if not rows.size:
                break
        return found

    def _on_face(self, slope: np.ndarray, metric: np.ndarray, free: np.ndarray) -> tuple:
        """The best move of the free coordinates, and the slope that then remains."""
        moves = np.c_[free, np.full(len(free), self.keeps_sum)]  # The last is the sum's multiplier.
        system = np.ones((*moves.shape, moves.shape[1]))
        system[:, :-1, :-1], system[:, -1, -1] = metric, 0
        face = np.where(moves[:, None] & moves[..., None], system, np.eye(moves.shape[1]))
        move = -_solve(face, moves * np.c_[slope, np.zeros(len(slope))])
        return move[:, :-1], slope + np.matvec(system[:, :-1], move)


class _Simplex(_Box):
    keeps_sum = True

    def project(self, points: np.ndarray) -> np.ndarray:
        points = points - points.max(1, keepdims=True)
        levels = (np.sort(points)[:, ::-1].cumsum(1) - 1) / np.arange(1, points.shape[1] + 1)
        masses = points - levels.max(1, keepdims=True)
        masses = np.where(masses < np.finfo(float).eps, 0, masses)  # So that a zero stays one.
        return masses / masses.sum(1, keepdims=True)

    def extreme_points(self, directions: np.ndarray) -> np.ndarray:
        return 1.0 * (np.arange(directions.shape[1]) == directions.argmax(1, keepdims=True))


class _Diamond(Domain):
    """A ball of the 1-norm, whose points are the mixtures of its corners and its centre."""

    has_formulas = True

    def __init__(self, points: Ball) -> None:
        self.set, self.radius = points, float(points.radius)
        self.mixtures = _Simplex(Simplex(), 0, np.inf)

    def project(self, points: np.ndarray) -> np.ndarray:
        on_face = np.sign(points) * self.radius * self.mixtures.project(abs(points) / self.radius)
        return np.where(abs(points).sum(1, keepdims=True) <= self.radius, points, on_face)

    def extreme_points(self, directions: np.ndarray) -> np.ndarray:
        return np.sign(directions) * self.radius * self.mixtures.extreme_points(abs(directions))

    def best_step(self, x: np.ndarray, slope: np.ndarray, metric: np.ndarray) -> np.ndarray:
        axes = self.radius * np.eye(x.shape[1])
        corners = np.vstack([axes, -axes, 0 * axes[:1]])
        masses = np.c_[x, -x, self.radius - abs(x).sum(1)].clip(0) / self.radius
        lifted = corners @ metric @ corners.T
        lifted *= 1 + 1e-13 * np.eye(len(corners))  # Several mixtures make the same point.
        return self.mixtures.best_step(masses, slope @ corners.T, lifted) @ corners


def domain_of(points: ConvexSet) -> Domain:
    if type(points) is Simplex:
        return _Simplex(points, 0, np.inf)
    if type(points) is Reals:
        return _Box(points, -np.inf, np.inf)
    if type(points) is Box:
        return _Box(points, points.low, points.high)
    if type(points) is not Ball:
        return Domain(points)
    if points.p == np.inf:
        return _Box(points, -points.radius, points.radius)
    return (_Ball if points.p == 2 else _Diamond if points.p == 1 else Domain)(points)


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _lengths(points: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(points, 1, keepdims=True, initial=0)
