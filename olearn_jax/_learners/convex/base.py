"""The game of online convex programming."""

import math
from collections.abc import Callable
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.score import Score, Sum, above_least
from olearn_jax._learners.learning_rates import Schedule
from olearn_jax._protocol import Bound, Game, Learner, Move, Scalar, State, field
from olearn_jax.against import Point, Rival
from olearn_jax.sets import ConvexSet, Simplex
from olearn_jax.sets._base import is_a, require_set
from olearn_jax.sets._geometry import rounding


class PointLearner(Learner[State]):
    """A learner that plays a point x of a convex set, sees a gradient g, and pays g.x.

    Its regret is against the best fixed point of the set. Wrap it in `GradientTrick` to play any
    convex loss.

    Args:
        domain: The convex set.
    """

    domain: ConvexSet

    def check(self) -> None:
        require_set(self, self.domain)

    def _require_bounded(self, otherwise: str = "") -> None:
        if is_concrete(self.domain) and not self.domain.is_bounded:
            raise ValueError(
                f"{type(self).__name__} takes learning rates from the domain's diameter, and this "
                f"{type(self.domain).__name__} is unbounded; give a bounded one{otherwise}"
            )

    @property
    def game(self) -> Game:
        return LinearGame(domain=self.domain)


def against_points(bound: Callable[..., Bound]) -> Callable[..., Bound]:
    """The `bound_against` of a class whose `bound` takes a point of its domain after the state."""

    def bound_against(self: Learner[State], state: State, rival: Rival) -> Bound:
        if isinstance(rival, Point):
            return bound(self, state, rival.point).provided(self.game.covers(rival.point))
        return Learner.bound_against(self, state, rival)

    return bound_against


class LinearGame(Game):
    domain: ConvexSet = field(kw_only=True)

    outcomes = "gradient"
    comparator = "best point"
    pays_dot_or_mix = True

    def score(self, move: Move, gradient: Array, /) -> Score:
        if is_a(self.domain, Simplex):  # A constant added to a round must cost no digits.
            least, excess = above_least(gradient)
            charge = (move.action * excess).sum()
            off = least * (move.action.sum() - 1)  # Only coin betting leaves its domain.
            charge += jnp.where(abs(off) > rounding(gradient) * abs(least), off, 0)
            return Score(least + charge, charge, excess)
        loss = (move.action * gradient).sum()
        return Score(loss, loss, gradient)

    def regret(self, totals: Sum) -> tuple[Array, None]:
        total = totals.value
        return total.charge + self.domain.support(-total.rivals), None

    def best_point(self, totals: Sum) -> Array | None:
        return None if self.curvature else self.domain.extreme_point(-totals.value.rivals)


class ScheduledLearner(PointLearner[State]):
    """Takes learning rates, or else tunes them to the domain and the length of the gradients."""

    eta: "Scalar | Schedule | None" = field(default=None, within="[0, inf)")
    lipschitz: Scalar | None = field(default=None, within="(0, inf)", kw_only=True)

    def check(self) -> None:
        super().check()
        if self.eta is None:
            self._require_bounded(", or give eta")
        elif self.lipschitz is not None:
            name = type(self).__name__
            raise ValueError(f"{name} takes eta, or lipschitz to tune it, but not both")


class HorizonLearner(PointLearner[State]):
    """Runs a copy of a rule at each of several learning rates, whose number grows like ln T."""

    horizon: int | None = field(default=None, within="[1, inf)", static=True, kw_only=True)
    lipschitz: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)

    takes_late_outcomes = horizon_may_vary = True

    def check(self) -> None:
        super().check()
        self._require_bounded()

    def _copies(
        self, last_index: Callable[[Scalar, ModuleType], Scalar], like: Array
    ) -> tuple[Array | np.ndarray, Array]:
        """The indices i from 0, and the prior on them, which is proportional to 1 / (i+1)(i+2).

        `last_index` takes the horizon and NumPy or its like. Under `Doubling` the horizon changes
        while the shapes cannot, so there are copies for any horizon. The spare ones repeat the last
        index, and have prior 0.
        """
        if self.horizon is None:
            raise ValueError(f"{type(self).__name__} needs a horizon, or ol.Doubling around it")
        if isinstance(self.horizon, int):
            last = most = np.ceil(last_index(self.horizon, np))
        else:
            last, most = jnp.ceil(last_index(self.horizon, jnp) - 1e-5), last_index(2.0**31, np)
        i = np.arange(math.ceil(most) + 1.0)
        masses = (i <= last) / ((i + 1) * (i + 2))
        i = i - (i > last) * (i - last)
        return i, jnp.asarray(masses / masses.sum(), like.dtype)
