"""The Vovk-Azoury-Warmuth forecaster, and the least-squares point that it competes with."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from olearn_jax._core.assumptions import Assumption
from olearn_jax._core.context import EMPTY, Context, combined, inputs
from olearn_jax._learners.convex.base import against_points
from olearn_jax._learners.convex.gram import Ridge
from olearn_jax._learners.convex.tally import Seen
from olearn_jax._protocol import Bound, Game, Learner, Move, Scalar, Score, Sum, field, theorem
from olearn_jax.losses import Square
from olearn_jax.sets import Reals
from olearn_jax.sets._active_set import solve_free
from olearn_jax.sets._geometry import dot


class RegressionState(NamedTuple):
    fit: Ridge
    proof: Seen
    """With the sums of z z' and of y z."""


class VovkAzouryWarmuth(Learner[RegressionState]):
    """Online ridge regression that counts the round's features z before it predicts.

        A <- A + z z',    predict z' inverse(A) b,    b <- b + y z

    A starts at lambda I. It holds its own loss, the square loss, and takes outcomes y with
    `Context(features=...)` or `advice`. With Y the largest |y|, against the least-squares point u
    of all R^d:

        R <= lambda |u|^2 + Y^2 ln det(I + sum_t z_t z_t' / lambda)

    A round takes O(d^2) time. The point u comes from sum z z', which squares the features'
    condition number. If they are too nearly collinear for that, the bound is not valid, and the
    regret is solved on the rounds themselves.

    Args:
        ridge: lambda.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.VovkAzouryWarmuth()
        >>> adversary = ol.adversaries.LinearRegression(3)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.2f}, bound {result.bound.value:.2f}")
        regret 0.67, bound 5.26

    References:
        - Vovk (2001). Competitive On-line Statistics.
          <https://doi.org/10.1111/j.1751-5823.2001.tb00457.x>
        - Azoury and Warmuth (2001). Relative Loss Bounds for On-line Density Estimation with the
          Exponential Family of Distributions. <https://doi.org/10.1023/A:1010896012157>
    """

    ridge: Scalar = field(default=1.0, within="(0, inf)")

    reads = ("advice", "features")
    takes_late_outcomes = True

    def init(self, size: int, key: Array | None = None) -> RegressionState:
        proof = Seen.start(products=jnp.zeros((size, size)), sides=jnp.zeros(size))
        return RegressionState(Ridge.start(size, self.ridge), proof)

    def weights(self, state: RegressionState, context: Context = EMPTY) -> Array:
        gram, before = state.fit.gram, state.fit.coefficients
        z = jnp.zeros_like(before) if inputs(context) is None else _features(state, context)
        return before - gram.gain(z) * (z * before).sum()

    def predict(self, state: RegressionState, context: Context = EMPTY) -> Array:
        return VovkAzouryWarmuth.move(self, state, context).action

    def move(self, state: RegressionState, context: Context = EMPTY) -> Move:
        # Counting z shrinks ridge regression's forecast by this factor.
        shrinkage = 1 + state.fit.gram.leverage(_features(state, context))
        forecast = combined(state.fit.coefficients, context) / shrinkage
        return Move(state, context, self.weights(state, context), forecast)

    def update(
        self, state: RegressionState, outcome: Array, /, context: Context = EMPTY
    ) -> RegressionState:
        z = _features(state, context)
        products, sides = _moments(z, outcome)
        proof = state.proof.add(outcome, context, products=products, sides=sides)
        return RegressionState(state.fit.add(z, outcome), proof)

    def bound(self, state: RegressionState, point: Array | None = None) -> Bound:
        products, b = (state.proof.sums.value[name] for name in ("products", "sides"))
        best, unexplained, rank = least_squares(products, b)
        noise = 8 * jnp.finfo(b.dtype).eps * state.proof.longest * jnp.sqrt(state.proof.t * b.size)
        u = best if point is None else point
        value = self.ridge * (u**2).sum() + state.proof.longest**2 * state.fit.gram.log_det
        is_resolved = unexplained <= noise
        if b.dtype != jnp.float64:  # Its noise would hide a date that varies in its sixth digit.
            is_resolved &= rank >= jnp.minimum(state.proof.rounds, (products.diagonal() > 0).sum())
        return theorem(value, state.proof.were_timely | {Assumption.CONDITIONING: is_resolved})

    bound_against = against_points(bound)

    @property
    def game(self) -> Game:
        return RegressionGame(Square(), Reals(), is_surrogate=False)


class RegressionGame(Game):
    """The square loss, against the least-squares point."""

    outcomes = "outcome"
    comparator = "best point"

    def score(self, move: Move, outcome: Array, /) -> Score:
        action, rivals = move.action, _moments(jnp.asarray(inputs(move.context)), outcome)
        return Score((action - outcome) ** 2, action * (action - 2 * outcome), rivals)

    def regret(self, totals: Sum) -> tuple[Array, None]:
        total = totals.value
        products, b = total.rivals
        best, *_ = least_squares(products, b, shortest=False)
        return total.charge + (best * (2 * b - (products * best).sum(1))).sum(), None


def _features(state: RegressionState, context: Context) -> Array:
    features, shape = inputs(context), state.fit.coefficients.shape
    if features is None or features.shape != shape:
        raise ValueError(
            f"VovkAzouryWarmuth needs ol.Context(features=...) of shape {shape} in every round"
            + ("" if features is None else f", not {features.shape}")
        )
    return features


def _moments(features: Array, outcome: Array) -> tuple[Array, Array]:
    if outcome.ndim:
        raise ValueError(f"VovkAzouryWarmuth's outcome must be a number, not {outcome.shape}")
    return jnp.outer(features, features), outcome * features


def least_squares(products: Array, b: Array, shortest: bool = True) -> tuple[Array, Array, Array]:
    """The best point, the size of b along directions that rounding hides, and the others' number.

    Features are scaled to one length first, so that their units cannot hide one of them. Of
    several best points, it gives the `shortest` in those units, or else any.
    """
    lengths = jnp.sqrt(jnp.where(products.diagonal() > 0, products.diagonal(), 1))
    scaled, side = products / jnp.outer(lengths, lengths), b / lengths
    fixed = lax.stop_gradient(scaled)
    rounding = jnp.finfo(b.dtype).eps * abs(fixed).sum(1).max()
    values, axes = _conjugate_axes(fixed, 4 * rounding)
    is_flat, is_clear = values <= 4 * rounding, values > 256 * rounding

    def refined(point: Array, residual: Array) -> Array:
        """An explicit inverse would spread the rounding of its largest entries over all."""
        return point + dot(jnp.where(is_flat, 0, 1 / values) * dot(axes, residual), axes)

    first = refined(jnp.zeros_like(b), lax.stop_gradient(side))
    if shortest:
        first -= dot(solve_free(dot(axes, axes.T), is_flat, dot(axes, first)), axes)
    # This second step changes the point only by rounding, and gives it its derivative.
    best = refined(first, side - dot(scaled, first))
    return best / lengths, jnp.where(is_clear, 0, abs(dot(axes, side))).max(), is_clear.sum()


def _conjugate_axes(matrix: Array, negligible: Array) -> tuple[Array, Array]:
    """Each u' matrix u, and as rows the unit vectors u, for which u' matrix v = 0.

    This is Cholesky's elimination with the largest pivot first, which reveals the rank as
    eigenvalues would. It does not divide by a negligible value.
    """

    def eliminate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rest, axes, is_left = state
        j = jnp.where(is_left, rest.diagonal(), -jnp.inf).argmax()
        is_left &= jnp.arange(len(matrix)) != j
        counts = rest[j, j] > negligible * (axes[j] ** 2).sum()
        shares = jnp.where(is_left & counts, rest[j] / rest[j, j], 0)
        return rest - jnp.outer(shares, rest[j]), axes - jnp.outer(shares, axes[j]), is_left

    first = matrix, jnp.eye(len(matrix), dtype=matrix.dtype), jnp.ones(len(matrix), bool)
    rest, axes, _ = lax.fori_loop(0, len(matrix), eliminate, first)
    squares = (axes**2).sum(1)
    return rest.diagonal() / squares, axes / jnp.sqrt(squares)[:, None]
