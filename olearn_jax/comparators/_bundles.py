"""The best point of a bounded set under any convex loss with kinks, from its tangents."""

import numpy as np

from olearn_jax.comparators._base import Solution
from olearn_jax.comparators._cutting_planes import Tangents
from olearn_jax.comparators._domains import Domain
from olearn_jax.comparators._newton import newton
from olearn_jax.comparators._totals import Totals, Trial

_MODELS, _PATIENCE, _MOST_LINES = 200, 10, 16
_GAP, _RIDGE = 1e-9, 1e-9


def by_bundles(tangents: Tangents, domain: Domain, best: Solution) -> Solution:
    """Improve on a solution. Each round pays a soft maximum of its tangents at the points so far.

    Newton's method minimises that over the domain itself, so a ball needs no planes. The weights of
    the tangents then give a lower bound, and the maximum gets harder as the gap closes.
    """
    point, floor = best.point, float(best.loss - best.gap)
    losses, gradients = tangents(point)
    lines, size = np.c_[gradients, losses - gradients @ point][None], abs(losses).sum()
    gaps, softness = [float(best.gap)], 0.0
    ends, scales = np.ones(1, int), np.full((1, 1), size)  # The bundle is as one round.
    for _ in range(_MODELS):
        softness = max(min(gaps[-1], size or np.inf) / (4 * len(losses)), softness / 8)
        bundle = _Bundle(lines, softness)
        point = newton(bundle, domain, point[None, None], ends, scales, is_exact=False)[1][0, 0]
        values, weights, _ = bundle.paid(point)
        line = np.tensordot(weights, lines)
        floor = max(floor, line[-1] - domain.support(-line[None, :-1])[0])

        losses, gradients = tangents(point)
        if losses.sum() < best.loss:
            best = best.replace(loss=losses.sum(), point=point)
        gaps.append(max(float(best.loss) - floor, 0.0))
        has_stalled = len(gaps) > _PATIENCE and not gaps[-1] < 0.8 * gaps[-1 - _PATIENCE]
        if has_stalled or gaps[-1] <= _GAP * (abs(best.loss) + 1e-3 * size):
            break
        new = np.c_[gradients, losses - gradients @ point]
        lines = np.take_along_axis(lines, np.argsort(-values, 0)[: _MOST_LINES - 1, :, None], 0)
        lines = np.vstack([lines, np.where(np.isfinite(new[:, -1:]), new, lines[:1])])
    return best.replace(gap=gaps[-1])


class _Bundle(Totals):
    """`lines` has the axes (line, round, coordinate), with the height at 0 as a last coordinate."""

    def __init__(self, lines: np.ndarray, softness: float) -> None:
        self.lines, self.softness = lines, softness

    def paid(self, point: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each line's value and weight, and each round's soft maximum."""
        values = self.lines @ np.append(point, 1)
        masses = np.exp((values - (highest := values.max(0))) / self.softness)
        return values, masses / masses.sum(0), highest + self.softness * np.log(masses.sum(0))

    def _fill(self, found: Trial, ends: np.ndarray) -> None:
        (_, weights, paid), slopes = self.paid(found.point[0, 0]), self.lines[..., :-1]
        means = np.einsum("jt,jtd->td", weights, slopes)
        found.loss[:], found.size[:], found.gradient[:] = paid.sum(), abs(paid).sum(), means.sum(0)
        if found.hessian.size:
            shared = np.nonzero(weights * (1 - weights) > 1e-30)
            spread = np.sqrt(weights[shared])[:, None] * (slopes[shared] - means[shared[1]])
            # Away from every kink the model is flat, and a step would have no length.
            ridge = _RIDGE * (means**2).sum(0) / (abs(paid).mean() + self.softness)
            found.hessian[:] = spread.T @ spread / self.softness + np.diag(ridge)
