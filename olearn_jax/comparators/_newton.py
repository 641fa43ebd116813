"""The best points for a smooth convex loss, on many sequences and their first rounds at once."""

import numpy as np

from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._totals import Totals

_STEPS, _HALVINGS = 100, 50
_ROUNDING = 1e-12  # As a share of the loss. Daily returns lose digits in a logarithm.
_RIDGE = 1e-13
_GAP = 1e-9  # The gap, as a share of the loss, at which a prefix is solved.


def newton(
    totals: Totals,
    domain: Domain,
    points: np.ndarray,
    ends: np.ndarray,
    scales: np.ndarray,
    is_exact: bool,
) -> tuple[np.ndarray, ...]:
    """Newton's method, with each step's quadratic model minimised over the domain.

    Returns the losses, the points, the gaps and which are unsolved, along the axes (sequence, end).
    The gap is Frank and Wolfe's, max_u g.(x - u), which convexity proves. Where the domain is
    unbounded and that is infinite, it is the squared Newton decrement, an estimate. `scales` has a
    plain point's loss in a round, for where the best one fits almost perfectly. Unless it
    `is_exact`, the search ends at a small gap, and not only where rounding stops it.
    """
    is_active, floor = np.ones(points.shape[:2], bool), scales * ends
    best = totals.at(points, ends * is_active, has_hessian=True)
    decrement = np.where(best.gradient.any(2), np.inf, 0)
    for remaining in reversed(range(_STEPS)):
        slopes = best.gradient.reshape(-1, points.shape[2])
        gap = np.vecdot(best.gradient, best.point) + domain.support(-slopes).reshape(floor.shape)
        is_estimated = ~np.isfinite(gap) & (not domain.set.is_bounded)
        gap = np.where(np.isfinite(gap), gap, np.where(is_estimated, decrement, np.inf))
        if totals.is_never_negative:
            gap = np.where(is_estimated, gap, np.fmin(gap, best.loss))
        is_solved = gap * np.where(is_estimated, 100, 1) <= _GAP * (best.size + 1e-4 * floor)
        is_solved &= np.isfinite(best.loss + floor)
        diagonal = abs(best.hessian.diagonal(0, 2, 3))
        is_active &= np.isfinite(best.loss + best.gradient.sum(2) + best.hessian.sum((2, 3)))
        is_active &= (diagonal.max(2) > 1e-250) & (is_exact | ~is_solved)
        if not (remaining and is_active.any()):
            break
        diagonal = np.where(diagonal > 1e-250, diagonal, diagonal.max(2, keepdims=True))
        metric = best.hessian + _RIDGE * diagonal[..., None] * np.eye(points.shape[2])
        step = np.zeros_like(points)
        given = best.point[is_active], best.gradient[is_active], metric[is_active]
        step[is_active] = domain.best_step(*given)
        fall = abs(np.vecdot(best.gradient, step))
        # Where the method converges so fast, the Hessian hardly changes any more.
        is_quick = ((1000 * fall < decrement) & (decrement < np.inf))[is_active].all()
        decrement, before = np.where(is_active, fall, decrement), best.loss.copy()
        noise, is_trying = _ROUNDING * (best.size + 1e-18 * floor), is_active & (fall < np.inf)
        for length in 0.5 ** np.arange(_HALVINGS):
            if not is_trying.any():
                break
            points = best.point + length * step
            points[is_trying] = domain.project(points[is_trying])
            trial = totals.at(points, ends * is_trying, has_hessian=not is_quick)
            is_better = is_trying & (trial.loss <= before + noise)
            for kept, new in zip(best, trial[: 5 - is_quick], strict=False):
                kept[is_better] = new[is_better]
            is_trying &= ~is_better & (length * fall > noise)
        is_active &= before - best.loss > noise
    return best.loss, best.point, np.where(np.isnan(gap), np.inf, gap.clip(0)), ~is_solved
