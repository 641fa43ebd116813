"""The portfolio form of Online Newton Step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context, played_state
from olearn_jax._core.rarely import rarely
from olearn_jax._learners.convex.geometry import plus_identity
from olearn_jax._learners.convex.gram import Ridge
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.portfolios.base import PortfolioLearner, checked
from olearn_jax._protocol import Scalar, Sum, field
from olearn_jax.sets._simplex import Simplex, project_from


class PortfolioNewtonState(NamedTuple):
    weights: Array
    fit: Ridge
    """Of 1 on g, so its coefficients are inverse(A) sum g."""
    products: Sum
    """sum g g', for the projections."""


class PortfolioNewtonStep(PortfolioLearner[PortfolioNewtonState]):
    """Online Newton Step for portfolios.

    With g = x / (w.x), A = I + sum g g' and b = (1 + 1/beta) sum g, it plays

        w = Proj_A(delta inverse(A) b)

    where Proj_A projects on the simplex in the norm of A. The defaults are those of the paper's
    experiments, which its theorem does not cover, so it claims no bound; for one, use
    `GradientTrick(OnlineNewtonStep(...), LogWealth())`. It may hold few assets, so a price that
    falls to 0 can ruin it, which ends the run with an error.

    A round takes O(K^2) time, or O(K^3) if it leaves an asset out, and that much again for each
    asset that joins or leaves the portfolio.

    Args:
        beta: The curvature that it assumes.
        delta: How far it trusts the Newton point.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.PortfolioNewtonStep()
        >>> adversary = ol.adversaries.RandomMarket(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}")
        regret 2.96

    References:
        - Agarwal, Hazan, Kale and Schapire (2006). Algorithms for Portfolio Management Based on the
          Newton Method. <https://doi.org/10.1145/1143844.1143846>
    """

    beta: Scalar = field(default=1.0, within="(0, inf)", kw_only=True)
    delta: Scalar = field(default=0.125, within="(0, inf)", kw_only=True)

    takes_late_outcomes = sums_to_one = True

    def init(self, size: int, key: Array | None = None) -> PortfolioNewtonState:
        uniform = jnp.zeros(size) + 1 / size
        return PortfolioNewtonState(uniform, Ridge.start(size), empty_sum(size, size))

    def predict(self, state: PortfolioNewtonState, context: Context = EMPTY) -> Array:
        return state.weights

    def update(
        self, state: PortfolioNewtonState, relatives: Array, /, context: Context = EMPTY
    ) -> PortfolioNewtonState:
        played = played_state(state, context).weights
        g = checked(relatives, played) / (played * relatives).sum()
        fit, products = state.fit.add(g, 1.0), state.products.add(jnp.outer(g, g))
        target = self.delta * (1 + 1 / self.beta) * fit.coefficients
        on_plane, holds_all = Simplex()._shortcut_in(target, fit.gram.solve)
        # The target is far from the simplex, but few assets join or leave the portfolio in a round.
        weights = rarely(
            ~holds_all,
            lambda: project_from(state.weights, target, plus_identity(products.value)),
            otherwise=on_plane,
        )
        return PortfolioNewtonState(weights, fit, products)
