"""The exp-concavity and mixability constants of a function."""

import dataclasses

import numpy as np

from olearn_jax.curvature._convexity import SIGNIFICANT, check_chords, spectrum, tolerance
from olearn_jax.curvature._problem import NEGLIGIBLE, Function, Local, Outcomes, Problem
from olearn_jax.curvature._search import minimise
from olearn_jax.sets import ConvexSet, Simplex
from olearn_jax.sets._base import is_a

# Below this, in units of a typical change of the loss, a rate that rests on rounding error is 0.
VANISHING = 1e-5
# Every pair of listed outcomes is tried.
MOST_OUTCOMES = 128


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The least local constant that a search found. The true constant may be smaller.

    Attributes:
        eta: The constant. It is 0 if the loss lacks the property, and inf if any eta will do.
        action: Where it was found.
        outcome: The outcome there. For mixability, the outcomes that pull against each other,
            one in each row.
    """

    eta: float
    action: np.ndarray
    outcome: np.ndarray


def exp_concavity(
    fn: Function, actions: ConvexSet, outcomes: Outcomes, *, size: int | None = None
) -> Estimate:
    """The largest eta for which every exp(-eta fn(., x)) is concave. It may be overestimated.

    With g and H the gradient and Hessian along the set of actions, it is the infimum of
    1 / (g' pinv(H) g). It is 0 where H has a negative eigenvalue or g is outside its range, and if
    Jensen's inequality fails. A constant too small to tell from rounding error is given as 0. The
    arguments are described in `olearn_jax.curvature`.

    Example:
        >>> from olearn_jax.sets import Box
        >>> round(exp_concavity(lambda a, x: (a - x) ** 2, Box(-1, 1), Box(-1, 1)).eta, 4)
        0.125
    """
    problem = Problem(fn, actions, outcomes, size)
    if not (chords := check_chords(problem)):
        return Estimate(0.0, chords.action, chords.outcome)
    problem.require_derivatives()

    def local_constant(z: np.ndarray) -> np.ndarray:
        return _local_constant(problem.at(problem.actions(z), problem.outcomes(z)), problem.scale)

    eta, point, column = minimise(
        local_constant, problem.action_size + problem.outcome_size, problem.batch
    )
    return Estimate(eta, problem.actions(point)[0], problem.outcomes(point)[0, column])


def _local_constant(local: Local, scale: float) -> np.ndarray:
    curvatures, axes = spectrum(local)
    noise = local.noise[..., None]
    # Without the noise added, the search would home in on points where rounding lowers the ratio.
    terms = (local.slope[..., None] * axes).sum(-2) ** 2 / (curvatures.clip(0) + noise)
    eta = 1 / terms.sum(-1)
    from_flat_axes = eta * np.where(curvatures < SIGNIFICANT * noise, terms, 0).sum(-1)
    out_of_range = (from_flat_axes > 0.5) & (eta * scale < VANISHING)
    return np.where(out_of_range | (curvatures < -SIGNIFICANT * noise).any(-1), 0, eta)


def mixability(
    fn: Function, actions: ConvexSet, outcomes: Outcomes, *, size: int | None = None
) -> Estimate:
    """The largest eta at which fn is mixable. It may be overestimated.

    Take n outcomes and actions with n - 1 degrees of freedom. Let J be the Jacobian of the n
    losses, H_x their Hessians, and p the distribution with p'J = 0, for which the action is the
    best. The constant is the infimum over actions of

        lambda_min( inverse(J' diag(p) J) sum_x p_x H_x )

    The loss need not be proper. Two kinds of domain are covered:

    - Actions on a line, with any outcomes. The infimum is also over pairs of outcomes, which gives
      the formula of Haussler, Kivinen and Warmuth. Pairs are enough if each loss falls and then
      rises. A loss that is not convex is also tried against the definition, and gets 0 if a jump
      or a kink breaks it.
    - A smooth loss of n classes, with n - 1 degrees of freedom. If the outcomes are a simplex,
      only its corners are used.

    The arguments are described in `olearn_jax.curvature`.

    Example:
        >>> from olearn_jax.sets import Box
        >>> round(mixability(lambda a, x: (a - x) ** 2, Box(-1, 1), Box(-1, 1)).eta, 4)
        0.5
    """
    problem = Problem(fn, actions, outcomes, size)
    problem.require_derivatives()
    freedom = problem.directions.shape[1]
    if freedom == 1:
        return _over_pairs(problem)
    if is_a(outcomes, Simplex):
        return mixability(fn, actions, np.eye(problem.action_size), size=size)
    if problem.listed is None or len(problem.listed) != freedom + 1:
        raise ValueError(
            f"the mixability of actions with {freedom} degrees of freedom needs a list of exactly "
            f"{freedom + 1} outcomes. exp_concavity takes any outcomes, and is a lower bound on it"
        )

    def local_constant(z: np.ndarray) -> np.ndarray:
        return _of_classes(problem.at(problem.actions(z), problem.outcomes(z)), problem.scale)

    eta, point, _ = minimise(local_constant, problem.action_size, problem.batch)
    return Estimate(eta, problem.actions(point)[0], problem.listed)


def _over_pairs(problem: Problem) -> Estimate:
    if problem.listed is not None and len(problem.listed) > MOST_OUTCOMES:
        raise ValueError(
            f"mixability takes at most {MOST_OUTCOMES} listed outcomes, not "
            f"{len(problem.listed)}. Give a Box that holds them"
        )

    def local_constant(z: np.ndarray) -> np.ndarray:
        rising, falling = (problem.at(problem.actions(z), side) for side in _sides(problem, z))
        return _of_pairs(rising, falling, problem.scale)

    dimension = problem.action_size + 2 * problem.outcome_size
    eta, point, column = minimise(local_constant, dimension, problem.batch)
    if eta > 0 and not check_chords(problem):
        rate = min(0.99 * eta, 1 / (VANISHING * problem.scale))
        worst = minimise(
            lambda z: _slack(problem, z, rate), problem.action_size + dimension, problem.batch, 1
        )
        if worst.value < 0:
            eta, point, column = 0.0, worst.point, worst.column
    first, second = (side[0] for side in _sides(problem, point))
    row, column = divmod(column, len(second))
    return Estimate(eta, problem.actions(point)[0], np.stack([first[row], second[column]]))


def _sides(problem: Problem, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two independent choices of outcomes, from the last coordinates of the cube."""
    return problem.outcomes(z), problem.outcomes(z[:, : z.shape[1] - problem.outcome_size])


def _of_pairs(rising: Local, falling: Local, scale: float) -> np.ndarray:
    """(h0/g0 + h1/g1) / (g0 + g1), for losses with slopes g0 > 0 > -g1 and curvatures h0, h1."""
    g0, g1 = rising.slope, -falling.slope.swapaxes(1, 2)
    bend = rising.hessian[..., 0] / g0 + falling.hessian[..., 0].swapaxes(1, 2) / g1
    noise = rising.noise[:, :, None] / g0 + falling.noise[:, None] / g1
    opposed = np.minimum(g0, g1) > NEGLIGIBLE * scale
    return np.where(opposed, _rate(bend / (g0 + g1), noise / (g0 + g1), scale), np.inf)


def _of_classes(local: Local, scale: float) -> np.ndarray:
    usable = np.isfinite(local.hessian).all((1, 2, 3)) & np.isfinite(local.slope).all((1, 2))
    jacobian = np.where(usable[:, None, None], local.slope, 0)
    # Rows of length 1 keep the small entries of p accurate near the boundary.
    lengths = np.linalg.norm(jacobian, axis=2).clip(NEGLIGIBLE * scale)
    p = np.linalg.svd(jacobian / lengths[..., None])[0][..., -1] / lengths
    p /= p.sum(1, keepdims=True)
    usable &= (p > 0).all(1)  # Otherwise another action is better for every outcome.
    p = np.where(usable[:, None], p, 0)

    spreads, axes = np.linalg.eigh(np.einsum("bx,bxi,bxj->bij", p, jacobian, jacobian))
    usable &= spreads[:, 0] > NEGLIGIBLE * spreads[:, -1]
    whiten = axes / np.sqrt(spreads[:, None])
    bend = whiten.swapaxes(1, 2) @ np.einsum("bx,bxij->bij", p, local.hessian) @ whiten
    rates, worst = np.linalg.eigh(np.where(usable[:, None, None], bend, 0))
    noise = (p * local.noise).sum(1) * (worst[..., 0] ** 2 / spreads).sum(1)
    return np.where(usable, _rate(rates[:, 0], noise, scale), np.inf)


def _rate(computed: np.ndarray, noise: np.ndarray, scale: float) -> np.ndarray:
    """A local constant that rounding has not lowered, or 0 if it is negative or only rounding."""
    eta = computed.clip(0) + noise
    vanishes = (computed < SIGNIFICANT * noise) & (eta * scale < VANISHING)
    return np.where(vanishes | (computed < -SIGNIFICANT * noise), 0, eta)


def _slack(problem: Problem, z: np.ndarray, eta: float) -> np.ndarray:
    """How far some action between two experts stays below their even mix, at two outcomes."""
    sides, rows = _sides(problem, z), np.arange(len(z))
    count = sides[0].shape[1]
    columns = np.random.default_rng(2).integers(count, size=(2, len(z)))

    def losses(action: np.ndarray) -> np.ndarray:
        tables = [problem.at(action, side).value for side in sides]
        return np.stack([tables[0][rows, columns[0]], tables[1][rows, columns[1]]])

    low, high = problem.actions(z), problem.actions(z[:, problem.action_size :])
    ends = losses(low), losses(high)
    mixed = (np.log(2) - np.logaddexp(-eta * ends[0], -eta * ends[1])) / eta
    best = np.maximum(*((mixed - end).min(0) for end in ends))
    # Bisect for the action that leaves the same slack at both outcomes.
    side_of_low = np.subtract(*(mixed - ends[0])) > 0
    for _ in range(45):
        middle = (low + high) / 2
        slacks = mixed - losses(middle)
        best = np.maximum(best, slacks.min(0))
        like_low = (slacks[0] > slacks[1]) == side_of_low
        low, high = np.where(like_low, middle.T, low.T).T, np.where(like_low, high.T, middle.T).T

    table = np.full((len(z), count, count), np.inf)
    table[rows, *columns] = best + tolerance(problem, abs(mixed).max(0) + 1 / eta)
    return table
