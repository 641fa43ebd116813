"""The best point of a set for each of several sequences, by the method that suits the loss."""

import numpy as np

from olearn_jax._core.context import Context, inputs
from olearn_jax._core.tracing import one_call
from olearn_jax._protocol.games import Game
from olearn_jax.comparators._base import Prefixes, Solution
from olearn_jax.comparators._bundles import by_bundles
from olearn_jax.comparators._cutting_planes import cutting_planes, in_groups
from olearn_jax.comparators._domains import Domain, domain_of
from olearn_jax.comparators._hindsight import Hindsight, require_defined
from olearn_jax.comparators._models import descend, require_no_bend
from olearn_jax.comparators._newton import newton
from olearn_jax.comparators._totals import Totals, totals_of
from olearn_jax.comparators._two_pieces import least_of_pieces, pieces_of
from olearn_jax.losses import Custom
from olearn_jax.losses._base import is_untested
from olearn_jax.sets import Box, Simplex
from olearn_jax.sets._base import is_a

_STALLED = 1e-6  # A gap above this share of the loss suggests that Newton's method met a kink.
_UNSOLVED = 1e-3  # With a gap above this share, the regret would be a guess.
_HESSIANS = 2**20  # The most numbers in the Hessians that are held at once.
_MOST_FOR_NEWTON = 200  # Of a model's parameters, each of which costs a Hessian one gradient.
_WORST_CONDITION = 1e7  # Of the Gram matrix, once each feature has length 1.


@one_call()
@np.errstate(all="ignore")
def best_points(pasts: list[Hindsight], domain: Domain, ends: np.ndarray) -> list[Prefixes]:
    """For sequences of one game and shape, on the first rounds up to each of `ends`."""
    if pasts[0].is_linear:
        return [_by_closed_form(past, domain, ends) for past in pasts]
    require_convex(pasts[0].game.loss)
    if is_untested(pasts[0].game.loss):
        require_no_bend(pasts[0], domain)
    if pasts[0].game.params is not None and pasts[0].game.params.size > _MOST_FOR_NEWTON:
        return [_without_hessians(past, domain, ends) for past in pasts]
    most = max(_HESSIANS // pasts[0].size_in(domain.set) ** 2, 1)
    parts = (pasts[n : n + most] for n in range(0, len(pasts), most))
    return [x for part in parts for x in _Search(part, domain, ends).solve(may_whiten=True)]


class _Search:
    """From the whole sequences back, since a few rounds may have no best point to start from."""

    def __init__(self, pasts: list[Hindsight], domain: Domain, ends: np.ndarray) -> None:
        self.pasts, self.domain, self.ends = pasts, domain, ends
        self.totals = totals_of(pasts, ends)
        self.size, count = pasts[0].size_in(domain.set), len(pasts)
        if (model := pasts[0].model) and model.rows.shape[1] != self.size:
            pasts[0].losses(np.zeros(self.size))  # The loss itself tells best what is wrong.
        self.pieces = pieces_of([past.model for past in pasts])
        # A plain point, whose losses set the tolerances. Large features make huge ones.
        plain = domain.project(np.outer([1 / self.size, 0], np.ones(self.size)))
        both = self.totals.at(np.tile(plain, (count, 1, 1)), np.full((count, 2), ends[-1]))
        is_large = (both.size[:, 1] < 1e-3 * both.loss[:, 0]) & (
            inputs(pasts[0].context) is not None
        )
        starts, _, self.scales = (x[np.arange(count), 1 * is_large, None] for x in both[:3])
        # A late outlier must not loosen the tolerance of the rounds before it.
        early = self.totals.at(starts, np.full((count, 1), ends[0])) if len(ends) > 1 else None
        self.units = np.fmin(self.scales / ends[-1], early.size / ends[0] if early else np.inf)
        self.starts = starts
        self.points, self.losses = starts.repeat(len(ends), 1), np.zeros((count, len(ends)))
        self.gaps, self.is_open = np.zeros_like(self.losses), np.ones(self.losses.shape, bool)

    def solve(self, may_whiten: bool) -> list[Prefixes]:
        self._advance(left := len(self.ends) - 1, left + 1)
        wholes = [self._whole(n, may_whiten) for n in range(len(self.pasts))]
        self.is_open[:, -1] = False
        while self.is_open[:, :left].any():
            room = _HESSIANS // self.size**2 // len(self.pasts)
            count = max(min(self.totals.ends_at_once(self.ends[left - 1]), room, left), 1)
            self._advance(left - count, left)
            left -= count
        for n, end in np.argwhere(self.is_open)[::-1]:
            best = self._prefix(n, end)
            self.losses[n, end], self.points[n, end] = best.loss, best.point
        return list(map(Prefixes, self.losses, wholes, self.points))

    def _advance(self, first: int, stop: int) -> None:
        """For some of the ends, from the points of the next one."""
        is_whole, wave = stop == len(self.ends), np.s_[:, first:stop]
        starts, ends = self.points[:, stop - is_whole], self.ends[first:stop]
        if self.pieces:
            best_for = None if is_whole else self.ends[stop]
            found = least_of_pieces(self.pieces, self.domain, starts, ends, self.units, best_for)
        else:
            starts = starts[:, None].repeat(len(ends), 1)
            found = newton(self.totals, self.domain, starts, ends, self.units, is_whole)
        is_open = self.is_open[wave].copy()
        for kept, new in zip(
            (self.losses, self.points, self.gaps, self.is_open), found, strict=True
        ):
            kept[wave][is_open] = new[is_open]

    def _whole(self, n: int, may_whiten: bool) -> Solution:
        past, domain = self.pasts[n], self.domain
        point, scale = self.points[n, -1], self.scales[n, 0]
        is_doubted = bool(self.pieces) or self.is_open[n, -1] or not domain.set.is_bounded
        if may_whiten and is_doubted and (free := _free_of_the_domain(past, domain, self.ends)):
            self.losses[n], self.points[n], self.is_open[n] = free.losses, free.points, False
            return free.whole
        best = Solution(self.losses[n, -1], point.copy(), self.gaps[n, -1])
        if not np.isfinite(scale):
            best = _infinite(past, domain, point)
        elif _has_stalled(best, scale):
            is_short = domain.has_few_faces and past.rounds <= max(2000, 100 * self.size)
            if domain.has_formulas and domain.set.is_bounded and not (self.pieces or is_short):
                best = by_bundles(in_groups(past), domain, best)
            if _has_stalled(best, scale):
                best = _require_solved(self._by_planes(n, best), scale)
        self.losses[n, -1], self.points[n, -1] = best.loss, best.point
        return best

    def _by_planes(self, n: int, stalled: Solution) -> Solution:
        if pieces := pieces_of([self.pasts[n].model]):
            given = self.starts[n], self.ends[-1:], self.units[n, None]
            loss, point, gaps, _ = least_of_pieces(pieces, self.domain, *given, by_planes=True)
            return Solution(loss[0, 0], point[0, 0], gaps[0, 0]) if gaps < stalled.gap else stalled
        found = cutting_planes(in_groups(self.pasts[n]), self.domain, stalled.point)
        # On an unbounded domain Newton's gap is an estimate, which a stall discredits.
        gap = min(found.gap, stalled.gap) if self.domain.set.is_bounded else found.gap
        return found.replace(gap=gap)

    def _prefix(self, n: int, end: int) -> Solution:
        prefix = self.pasts[n].only(np.arange(kept := self.ends[end]))
        return _Search([prefix], self.domain, np.array([kept])).solve(may_whiten=False)[0].whole


def require_convex(loss: object) -> None:
    if not getattr(loss, "convex", True):
        raise ValueError(
            f"{loss!r} is not convex, so its best point cannot be found; "
            "use ol.comparators.BestExpert"
        )


def _by_closed_form(past: Hindsight, domain: Domain, ends: np.ndarray) -> Prefixes:
    downhill = -past.outcomes.cumsum(0)[ends - 1]
    losses, points = -domain.support(downhill), domain.extreme_points(downhill)
    return Prefixes(losses, Solution(losses[-1], points[-1], 0.0), points)


def _without_hessians(past: Hindsight, domain: Domain, ends: np.ndarray) -> Prefixes:
    """From the whole sequence back, each search starting where the last one ended."""
    point = domain.project(np.zeros((1, past.size_in(domain.set))))[0]
    scales, found = abs(require_defined(past.losses(point))).cumsum()[ends - 1], list[Solution]()
    for end, scale in zip(ends[::-1], scales[::-1], strict=True):
        found.insert(0, _require_solved(descend(Totals([past]), domain, point, end, scale), scale))
        point = found[0].point
    losses, points = np.array([x.loss for x in found]), np.array([x.point for x in found])
    return Prefixes(losses, found[-1], points)


def _infinite(past: Hindsight, domain: Domain, start: np.ndarray) -> Solution:
    losses = require_defined(past.losses(start))
    if not is_a(domain.set, Simplex):
        raise ValueError(
            f"round {losses.argmax() + 1}: the loss is infinite at {start}, where the search "
            "for the best point starts; give a domain on which it is finite"
        )
    # A convex loss that is infinite at equal weights is so at all positive weights.
    return Solution(np.inf, start, np.inf if isinstance(past.game.loss, Custom) else 0.0)


def _has_stalled(best: Solution, scale: float) -> bool:
    return bool(best.gap > _STALLED * max(abs(float(best.loss)), _STALLED * scale))


def _require_solved(best: Solution, scale: float) -> Solution:
    if not best.gap <= _UNSOLVED * max(abs(float(best.loss)), _UNSOLVED * scale):
        raise ValueError(
            f"no best point was found: the search reached a loss of {best.loss:.6g}, and the least "
            f"may be {best.gap:.2g} lower. Give a bounded domain, or scale the data"
        )
    return best


def _free_of_the_domain(past: Hindsight, domain: Domain, ends: np.ndarray) -> Prefixes | None:
    """For nearly collinear features, such as a constant and a date, the best of all points, if the
    domain holds them. A Hessian would lose the direction in which such features differ."""
    given = inputs(past.context)
    if given is None or type(past.game) is not Game or isinstance(domain.set, Simplex):
        return None
    values = np.moveaxis(np.asarray(given), 1, -1)
    if (basis := _whitening(values.reshape(-1, values.shape[-1]))) is None:
        return None
    context = Context(features=np.moveaxis(values @ basis, -1, 1))
    white = Hindsight(Game(past.game.loss), past.outcomes, context)
    try:
        (free,) = _Search([white], domain_of(Box(-np.inf, np.inf)), ends).solve(may_whiten=False)
    except ValueError:  # Only the domain gives the loss a least value.
        return None
    points = free.points @ basis.T
    if not np.allclose(domain.project(points), points, 1e-12, 0):
        return None
    return Prefixes(free.losses, free.whole.replace(point=points[-1]), points)


def _whitening(rows: np.ndarray) -> np.ndarray | None:
    """A basis in which the features are orthogonal, if they need one."""
    gram = rows.T @ rows
    if not (np.isfinite(gram).all() and gram.any()):
        return None
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    spectrum = np.linalg.eigvalsh(gram / np.outer(lengths, lengths))
    if spectrum[0] * _WORST_CONDITION > spectrum[-1]:
        return None
    _, sizes, axes = np.linalg.svd(rows / lengths, full_matrices=False)
    is_real = sizes > sizes[0] * np.finfo(float).eps * 16 * len(gram)
    return (axes[is_real] / lengths).T / sizes[is_real] * len(rows) ** 0.5
