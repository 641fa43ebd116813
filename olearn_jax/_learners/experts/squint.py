"""Squint."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfc

from olearn_jax._core.logspace import product
from olearn_jax._learners.experts.regret_rule import ExponentialRegretRule, RegretState
from olearn_jax._learners.experts.tally import prior_or_uniform
from olearn_jax._protocol import Bound, field
from olearn_jax.against import Rank, Rival

# Where |R| + V is below this the closed form cancels, and eight nodes give all of float64's digits.
_NEAR_ZERO = 2
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


class Squint(ExponentialRegretRule):
    """Exponential weights that average over all learning rates, and so need none to be chosen.

        w ~ prior * (integral of exp(eta R - eta^2 V) over eta in [0, 1/2])

    R_k and V_k are the sums of the regrets against expert k and of their squares. If the losses of
    each round are at most 1 apart, with p the prior of k and c = 1/2 + ln(T + 1):

        R_k <= sqrt(2 V_k) (1 + sqrt(2 ln(c / p))) + 5 ln(1 + 2 c / p)

    This is the form with the improper prior on the learning rates.

    Args:
        prior: The first round's weights; uniform by default.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Squint()
        >>> adversary = ol.adversaries.Bernoulli(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.regret:.0f}, bound {result.bound.value:.0f}")
        regret 8, bound 98

    References:
        - Koolen and van Erven (2015). Second-order Quantile Methods for Experts and Combinatorial
          Games. <https://arxiv.org/abs/1502.08009>
    """

    prior: Array | None = field(default=None, within="simplex", kw_only=True)

    def _log_score(self, state: RegretState) -> Array:
        # For a GPU, XLA would copy this formula into each of its uses, and compile for minutes.
        return lax.optimization_barrier(log_integral(state.regret, state.spread))

    def bound(self, state: RegretState) -> Bound:
        return _bound(state, state.spread, prior_or_uniform(self.prior, state.regret))

    def bound_against(self, state: RegretState, rival: Rival) -> Bound:
        if isinstance(rival, Rank) and self.prior is None:
            return _bound(state, *self._mean_of_best(state, rival.rank))
        return super().bound_against(state, rival)


def _bound(state: RegretState, spread: Array, prior: Array) -> Bound:
    odds = (0.5 + jnp.log1p(state.proof.t)) / prior
    leading = product(jnp.sqrt(2 * spread), 1 + jnp.sqrt(2 * jnp.log(odds.clip(1))))
    return state.proof.if_unit_span(leading + 5 * jnp.log1p(2 * odds))


@jax.jit
def log_integral(r: Array, v: Array) -> Array:
    """ln of the integral of exp(eta r - eta^2 v) over eta in [0, 1/2]."""
    is_near = abs(r) + v <= _NEAR_ZERO
    near = _by_quadrature(jnp.where(is_near, r, 0), jnp.where(is_near, v, 0))
    v = jnp.maximum(jnp.where(is_near, _NEAR_ZERO, v), jnp.finfo(v.dtype).eps ** 2)
    top, rest = _by_error_function(r, v)
    return jnp.where(is_near, 0, top) + jnp.log(jnp.where(is_near, near, rest))


def _by_quadrature(r: Array, v: Array) -> Array:
    rule = zip(((_NODES + 1) / 4).tolist(), (_NODE_WEIGHTS / 4).tolist(), strict=True)
    return sum((weight * jnp.exp(eta * (r - eta * v)) for eta, weight in rule), jnp.zeros_like(r))


def _by_error_function(r: Array, v: Array) -> tuple[Array, Array]:
    """sqrt(pi / 4v) exp(a^2) (erf b - erf a), as the integrand's top exponent and the rest."""
    half_width = 0.5 / jnp.sqrt(v)
    a, b = -r * half_width, (v - r) * half_width
    at_half = r / 2 - v / 4
    top = jnp.where(a >= 0, 0, jnp.where(b < 0, at_half, a**2))

    def tail(x: Array, exponent: Array | float) -> Array:
        sign = jnp.where(x < 0, -1, 1)
        return sign * _erfcx(sign * x) * jnp.exp(exponent - top)

    rest = tail(a, 0) - tail(b, at_half) + 2 * ((a < 0) & (b >= 0))
    return top, math.sqrt(math.pi) * half_width * rest


def _erfcx(x: Array) -> Array:
    """exp(x^2) erfc(x) for x >= 0. JAX's own is 0 where erfc underflows, as at 9.3 in float32."""
    small, large = jnp.minimum(x, 8.5), jnp.maximum(x, 7.5)
    step, series = 0.5 / large**2, jnp.ones_like(x)
    for odd in range(23, 0, -2):
        series = 1 - odd * step * series
    return jnp.where(x < 8, jnp.exp(small**2) * erfc(small), series / (math.pi**0.5 * large))
