"""What the learners that act on cumulative losses share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import finite_rate, safe_log, weighted_mean
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, nothing_lost, with_lost, with_total
from olearn_jax._learners.experts.tally import Tally, admitted
from olearn_jax._protocol import EMPTY, Context, Learner, PyTree, Scalar, State


class CumulativeState(NamedTuple):
    behind: Array
    """Each expert's total loss minus the leader's. Totals themselves would outgrow float32."""
    proof: Tally
    lost: Lost

    @classmethod
    def start(cls, size: int, *sums: str, **vectors: Array) -> "CumulativeState":
        """With the further sums of its `Tally`."""
        zeros = jnp.zeros(size)
        return cls(zeros, Tally.start(*sums, **vectors), nothing_lost(behind=zeros))


@jax.jit
def fall_behind(behind: Array, losses: Array, prior: Array | None = None) -> tuple[Array, Array]:
    """Add losses, and measure from the new leader among the experts of positive prior.

    It also returns how much the leader's total grew. A round in which all of those experts lose
    without limit changes nothing.
    """
    totals = behind + losses
    least = (totals if prior is None else _supported(totals, prior)).min()
    return jnp.where(least == jnp.inf, behind, totals - least), least


def add_losses(state: PyTree, losses: Array, prior: Array | None = None) -> tuple[PyTree, Array]:
    """The state with L + l, and how much the leader's total grew beyond the least loss."""
    excess = with_lost(state, "behind", above_least(losses)[1])
    behind, advance = fall_behind(state.behind, excess, prior)
    change = jnp.where(advance == jnp.inf, 0, excess - advance)
    return with_total(state, "behind", behind, change), advance


@jax.custom_jvp
def exponents(eta: Scalar, behind: Array) -> Array:
    """-eta * behind, with its limits at eta = inf and behind = inf, and a finite gradient."""
    limits = jnp.finfo(behind.dtype)
    return -jnp.clip(eta, limits.tiny, limits.max) * behind


@exponents.defjvp
def _exponents_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    eta, behind = (jnp.where(x == jnp.inf, 0, x) for x in primals)
    return exponents(*primals), -(tangents[0] * behind + eta * tangents[1])


def none_ahead(behind: Array, prior: Array | None = None) -> Array:
    """The same numbers. If they are plainly not negative, exp needs no guard against overflow."""
    return abs(behind) if prior is None else behind


@jax.jit
def exponential_weights(eta: Scalar, behind: Array, prior: Array | None = None) -> Array:
    """w ~ prior exp(-eta behind). The leader is 0 behind, so the sum cannot underflow."""
    powers = exponents(eta, none_ahead(behind, prior))
    # Only an expert of prior 0 can be ahead. Its term is 0, but its gradient is not.
    terms = jnp.exp(powers) if prior is None else prior * jnp.exp(jnp.minimum(powers, 80))
    return terms * (1 / terms.sum())  # A division costs more than an exponential.


def exponential_log_weights(eta: Scalar, behind: Array, prior: Array | None = None) -> Array:
    eta = finite_rate(eta, behind)
    if prior is None:
        return exponents(eta, behind)
    return safe_log(prior) + exponents(eta, _supported(behind, prior))


def admit_behind(behind: Array, weights: Array, count: int) -> Array:
    """New experts start as far behind as the learner's weights are on average."""
    return jnp.append(behind, jnp.full(count, weighted_mean(weights, behind)))


def _supported(values: Array, prior: Array) -> Array:
    return jnp.where(prior > 0, values, jnp.inf)


class ExponentialWeights(Learner[State]):
    """A learner that plays w ~ prior exp(-eta L), and whose state has `behind` and `proof`."""

    takes_late_outcomes = sums_to_one = True

    def current_rate(self, state: State) -> Scalar:
        raise NotImplementedError

    def log_weights(self, state: PyTree, context: Context = EMPTY) -> Array:
        prior = getattr(self, "prior", None)
        return exponential_log_weights(self.current_rate(state), state.behind, prior)

    def admit(self, state: PyTree, count: int) -> State:
        behind = admit_behind(state.behind, self.predict(state), count)
        return admitted(state, getattr(self, "prior", None), behind=behind)
