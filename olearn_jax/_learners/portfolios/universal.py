"""Cover's universal portfolio, over finitely many portfolios."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.logspace import safe_log, weighted_mean
from olearn_jax._core.ranges import is_concrete
from olearn_jax._learners.experts.cumulative import CumulativeState
from olearn_jax._learners.experts.hedge import AggregatingAlgorithm
from olearn_jax._learners.portfolios.base import PortfolioLearner, checked
from olearn_jax._protocol import EMPTY, Bound, Context, Score, Sum, field
from olearn_jax._protocol.games import Game, Move, mix_score
from olearn_jax.losses import LogWealth

_MASTER = AggregatingAlgorithm(1.0)
_SAMPLES = 1000
_MOST_WEIGHTS = 10**8


class UniversalState(NamedTuple):
    portfolios: Array
    master: CumulativeState


class UniversalPortfolio(PortfolioLearner[UniversalState]):
    """The Aggregating Algorithm over n rebalanced portfolios: their mean, weighted by wealth.

    Its wealth is their mean wealth, so for any price relatives R <= ln n. That bound and `regret`
    are against the best of these n. Cover's bound against all portfolios is for the exact integral,
    so against `comparators.BestMixture` the bound is not valid. A round takes O(n K) time.

    Give at most one of the arguments. By default it takes 1000 samples.

    Args:
        resolution: Use the grid of all portfolios whose weights are multiples of 1 / resolution.
        samples: Draw so many uniformly from the simplex, with the run's seed.
        portfolios: Use these, of shape (n, K).

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.UniversalPortfolio(resolution=10)
        >>> adversary = ol.adversaries.RandomMarket(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret 1.22, bound 4.19

    References:
        - Cover (1991). Universal Portfolios. <https://doi.org/10.1111/j.1467-9965.1991.tb00002.x>
    """

    resolution: int | None = field(default=None, within="[1, inf)", static=True, kw_only=True)
    samples: int | None = field(default=None, within="[1, inf)", static=True, kw_only=True)
    portfolios: Array | None = field(default=None, within="[0, 1]", array=True, kw_only=True)

    takes_late_outcomes = True

    def check(self) -> None:
        if sum(x is not None for x in (self.resolution, self.samples, self.portfolios)) > 1:
            raise ValueError("UniversalPortfolio takes only one of resolution, samples, portfolios")
        rows = self.portfolios
        if rows is None:
            return
        is_table = np.ndim(rows) == 2 and len(rows) > 0
        if not is_table or (is_concrete(rows) and abs(np.asarray(rows).sum(1) - 1).max() > 1e-5):
            raise ValueError("UniversalPortfolio's portfolios must be rows that each sum to 1")

    def _members(self, size: int, key: Array | None) -> Array | np.ndarray:
        if self.portfolios is not None:
            if self.portfolios.shape[1] != size:
                raise ValueError(
                    f"the portfolios have {self.portfolios.shape[1]} weights, "
                    f"but there are {size} assets"
                )
            return self.portfolios
        if self.resolution is not None:
            _require_room(math.comb(self.resolution + size - 1, size - 1), size)
            return _grid(self.resolution, size)
        if key is None:
            raise ValueError("UniversalPortfolio samples, so it needs a key: init(size, key)")
        count = self.samples or _SAMPLES
        _require_room(count, size)
        # Exponentials over their sum are uniform. In float32, so that precision changes no draw.
        return jax.random.exponential(key, (count, size), jnp.float32) + 1e-30

    def init(self, size: int, key: Array | None = None) -> UniversalState:
        masses = jnp.asarray(self._members(size, key), float)
        return UniversalState(masses / masses.sum(1, keepdims=True), _MASTER.init(len(masses)))

    def predict(self, state: UniversalState, context: Context = EMPTY) -> Array:
        return weighted_mean(_MASTER.predict(state.master), state.portfolios)

    def update(
        self, state: UniversalState, relatives: Array, /, context: Context = EMPTY
    ) -> UniversalState:
        master = _MASTER.update(state.master, _losses(state, relatives), context)
        return state._replace(master=master)

    def bound(self, state: UniversalState) -> Bound:
        return _MASTER.bound(state.master).replace(per_expert=None)

    @property
    def game(self) -> Game:
        return UniversalGame(LogWealth(), covers_mixtures=False, covers_points=False)


class UniversalGame(Game):
    """The master's mix loss is the loss of the portfolio that is played."""

    outcomes = "outcome"
    comparator = "best of its portfolios"

    def score(self, move: Move, relatives: Array, /) -> Score:
        log_weights = _MASTER.log_weights(move.state.master)
        return mix_score(log_weights, _losses(move.state, relatives), 1.0)

    def regret(self, totals: Sum) -> tuple[Array, None]:
        return super().regret(totals)[0], None


def _losses(state: UniversalState, relatives: Array) -> Array:
    return -safe_log((state.portfolios * checked(relatives, state.portfolios[0])).sum(1))


def _grid(resolution: int, size: int) -> np.ndarray:
    """Every way to share out the units: each choice of size - 1 dividers among them is one."""
    places = resolution + size - 1
    dividers = np.array(list(itertools.combinations(range(places), size - 1)), int)
    return np.diff(dividers, prepend=-1, append=places) - 1


def _require_room(count: int, size: int) -> None:
    if count * size > _MOST_WEIGHTS:
        raise ValueError(
            f"{count:,} portfolios of {size} assets are more than {_MOST_WEIGHTS:,} weights; "
            "give UniversalPortfolio a lower resolution, or fewer samples"
        )
