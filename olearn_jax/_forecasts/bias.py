"""The correction of an error that the experts share, which no weighted mean of them can remove."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.logspace import ratio
from olearn_jax._core.module import PyTree
from olearn_jax._forecasts.forecaster import Forecaster
from olearn_jax._forecasts.steps import Row, Rule, Step
from olearn_jax._learners.experts.polynomial import MLPoly

# Saved runs depend on these. The shifts have memories of all, 20 and 4 rows, and start as if from
# so many errors of 0.
_LEAST_RATES, _PRIOR_ROWS = np.array([0, 0.05, 0.25]), 5
_CHOOSER = MLPoly(scale_free=True)


class Shifts(NamedTuple):
    inner: PyTree
    chooser: PyTree
    shifts: Array
    rows: Array
    errors: Array  # For each shift, the sum of the sizes of its errors,
    slopes: Array  # and that of the sizes of the loss's slopes.


class Debiased(Rule):
    """Adds a weighted mean of 0 and three shifts, each a running mean of the forecast's errors.

    Under another loss than the square, a shift follows the loss's slope in place of the error.
    """

    rule: Forecaster

    def init(self, experts: int, key: Array) -> Shifts:
        zeros, inner = jnp.zeros(len(_LEAST_RATES)), self.rule.init(experts, key)
        return Shifts(inner, _CHOOSER.init(zeros.size + 1), zeros, jnp.zeros(()), zeros, zeros)

    def step(self, now: Shifts, then: Shifts, row: Row, outcome: Array) -> Step:
        slope = jax.grad(lambda forecast: self.rule.loss(forecast, outcome))
        plain, weights, inner = self.rule.step(now.inner, then.inner, row, outcome)
        move = _CHOOSER.move(then.chooser)
        issued = plain + (move.weights[1:] * then.shifts).sum()
        losses = slope(issued) * jnp.append(0, then.shifts)
        chooser = _CHOOSER.learn_from(now.chooser, move.late(), losses)
        # At the present shifts, or a block of late outcomes would all push them the same way.
        gradients, rows = jax.vmap(slope)(plain + now.shifts), now.rows + 1
        errors = now.errors + abs(outcome - plain - now.shifts)
        slopes = now.slopes + abs(gradients)
        rates = jnp.maximum(1 / (rows + _PRIOR_ROWS), _LEAST_RATES)
        shifts = now.shifts - rates * errors * ratio(gradients, slopes)
        return Step(issued, weights, Shifts(inner, chooser, shifts, rows, errors, slopes))

    def admit(self, state: Shifts, count: int) -> Shifts:
        return state._replace(inner=self.rule.admit(state.inner, count))
