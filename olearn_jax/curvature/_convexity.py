"""Searches for a counterexample to the convexity of a function, or of a set."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from olearn_jax._core.ranges import require_count
from olearn_jax.curvature._problem import NEGLIGIBLE, ROUNDING, Function, Local, Outcomes, Problem
from olearn_jax.curvature._regions import in_float64
from olearn_jax.curvature._search import Minimum, minimise
from olearn_jax.sets import ConvexSet

# An eigenvalue counts as zero unless it is this many times its rounding error.
SIGNIFICANT = 100
_CHORDS, _ROUNDING = 4096, 1e-7


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The worst case that a search found. It counts as true if the property held there.

    Attributes:
        violation: By how much the inequality failed, beyond rounding error, or 0.
        action: The action at which it was tested.
        outcome: The outcome for which it was tested.
        others: The actions that it was compared with, one in each row.
    """

    violation: float
    action: np.ndarray
    outcome: np.ndarray
    others: np.ndarray

    @property
    def holds(self) -> bool:
        """Whether no counterexample was found. That is evidence, not proof."""
        return self.violation == 0

    def __bool__(self) -> bool:
        return self.holds


def convexity(
    fn: Function, actions: ConvexSet, outcomes: Outcomes, *, size: int | None = None
) -> Verdict:
    """Whether fn(., outcome) is convex for every outcome. It may miss a counterexample.

    First comes Jensen's inequality, which sees the kinks and jumps that autodiff cannot. If that
    holds, the violation is the most negative eigenvalue of the Hessian, with the set of actions
    scaled to width 1. The arguments are described in `olearn_jax.curvature`.
    """
    problem = Problem(fn, actions, outcomes, size)
    if not (chords := check_chords(problem)):
        return chords
    problem.require_derivatives()

    def slack(z: np.ndarray) -> np.ndarray:
        local = problem.at(problem.actions(z), problem.outcomes(z))
        return spectrum(local)[0][..., 0] + SIGNIFICANT * local.noise

    worst = minimise(slack, problem.action_size + problem.outcome_size, problem.batch)
    action = problem.actions(worst.point)
    return _verdict(problem, worst, action, action[:0])


def jensen(
    fn: Function, actions: ConvexSet, outcomes: Outcomes, *, size: int | None = None
) -> Verdict:
    """Whether fn(c a + (1 - c) b, x) <= c fn(a, x) + (1 - c) fn(b, x). It may miss a failure.

    Two actions are enough, since the inequality for more follows from it. The verdict's `action`
    is the mean, and its `others` are a and b. The arguments are described in
    `olearn_jax.curvature`.
    """
    return check_chords(Problem(fn, actions, outcomes, size))


def subgradient(
    fn: Function,
    actions: ConvexSet,
    outcomes: Outcomes,
    *,
    at: ArrayLike | None = None,
    slope: ArrayLike | None = None,
    size: int | None = None,
) -> Verdict:
    """Whether fn(b, x) >= fn(a, x) + g.(b - a) for all b and x. It may miss a failure.

    The verdict's `action` is a, and its `others` hold b. The remaining arguments are described in
    `olearn_jax.curvature`.

    Args:
        at: The action a. By default it is searched for too, which will not land on a kink.
        slope: The vector g to test at that action. By default it is `jax.grad`'s.
    """
    problem = Problem(fn, actions, outcomes, size)
    shape, width = problem.action_region.shape, problem.action_size
    if slope is not None and at is None:
        raise ValueError("a slope belongs to one action: give at= as well")
    for name, given in {"at": at, "slope": slope}.items():
        if given is not None and (np.shape(given) != shape or not np.isfinite(given).all()):
            raise ValueError(f"{name} must be finite and have an action's shape {shape}: {given}")
    if slope is None:
        problem.require_derivatives()

    def ends(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        other = problem.actions(z[:, width:])
        return problem.actions(z) if at is None else np.full_like(other, at), other

    def slack(z: np.ndarray) -> np.ndarray:
        (action, other), outcome = ends(z), problem.outcomes(z)
        here, there = problem.at(action, outcome), problem.at(other, outcome)
        gradient = here.gradient if slope is None else np.ravel(slope)
        rise = (gradient * (other - action).reshape(len(z), 1, -1)).sum(2)
        room = there.value - here.value - rise + tolerance(problem, there.value)
        # A gradient that is not finite is no subgradient. Only a chosen action is held to that.
        return room if at is None else np.where(np.isfinite(rise), room, -np.inf)

    worst = minimise(slack, 2 * width + problem.outcome_size, problem.batch)
    return _verdict(problem, worst, *ends(worst.point))


def check_chords(problem: Problem) -> Verdict:
    width = problem.action_size

    def chord(z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        first, second, share = problem.actions(z), problem.actions(z[:, width:]), z[:, 2 * width]
        return first, second, (share * first.T + (1 - share) * second.T).T, share[:, None]

    def slack(z: np.ndarray) -> np.ndarray:
        *points, share = chord(z)
        first, second, mean = (problem.at(point, problem.outcomes(z)).value for point in points)
        above = share * first + (1 - share) * second
        return above - mean + tolerance(problem, above)

    worst = minimise(slack, 2 * width + 1 + problem.outcome_size, problem.batch, rounds=12)
    first, second, mean, _ = chord(worst.point)
    return _verdict(problem, worst, mean, np.concatenate([first, second]))


def spectrum(local: Local) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian's eigenvalues in rising order, NaN where it is not finite, and its axes."""
    finite = np.isfinite(local.hessian).all((2, 3)) & np.isfinite(local.value)
    values, axes = np.linalg.eigh(np.where(finite[..., None, None], local.hessian, 0))
    return np.where(finite[..., None], values, np.nan), axes


def tolerance(problem: Problem, values: np.ndarray) -> np.ndarray:
    return NEGLIGIBLE * problem.scale + ROUNDING * abs(values)


def _verdict(problem: Problem, worst: Minimum, action: np.ndarray, others: np.ndarray) -> Verdict:
    outcome = problem.outcomes(worst.point)[0, worst.column]
    return Verdict(max(0.0, -worst.value), action[0], outcome, others)


def set_convexity(domain: ConvexSet | Callable, *, size: int | None = None) -> Verdict:
    """Whether a set holds the chord between any two of its points. It may miss a counterexample.

    The verdict's `others` are two points of the set, its `action` is a point between them, and its
    `violation` is the distance from that to the set.

    Args:
        domain: A set, or a JAX function that gives the nearest point of one.
        size: The length of a point, unless the set fixes it.

    Example:
        >>> circle = lambda x: x / (x @ x) ** 0.5
        >>> set_convexity(circle, size=2).holds
        False
    """
    if not isinstance(domain, ConvexSet) and not callable(domain):
        raise TypeError(f"expected a set, or the function that projects on one, not {domain!r}")
    size = size or (domain._size() if isinstance(domain, ConvexSet) else None)
    if size is None:
        raise ValueError("give size=, the length of a point of the set")
    random = np.random.default_rng(0)
    nearest = in_float64(jax.vmap(domain.project if isinstance(domain, ConvexSet) else domain))

    def project(points: np.ndarray) -> np.ndarray:
        if (found := nearest(points)).shape != points.shape:
            raise ValueError(f"the projection must return a point of shape {points.shape[1:]}")
        return found

    def scattered() -> np.ndarray:
        """At every scale, since the set's is unknown."""
        shape = _CHORDS, require_count("size", size, "[1, 4096]")
        return random.normal(size=shape) * 10 ** random.uniform(-3, 4, (_CHORDS, 1))

    first = project(scattered())
    second, share = project(first + scattered()), random.random((_CHORDS, 1))
    between = share * first + (1 - share) * second
    distances = np.linalg.norm(project(between) - between, axis=1)
    if np.isnan(distances).all():
        raise ValueError("the projection is NaN at every point that was tried")
    beyond = distances - _ROUNDING * np.linalg.norm([first, second], axis=2).sum(0)
    worst = np.nanargmax(beyond)
    violation = float(distances[worst]) if beyond[worst] > 0 else 0.0
    return Verdict(violation, between[worst], np.empty(0), np.stack([first[worst], second[worst]]))
