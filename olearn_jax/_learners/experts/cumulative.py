"""What the learners that act on cumulative losses share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context
from olearn_jax._core.logspace import finite_rate, safe_log, weighted_mean
from olearn_jax._core.module import PyTree, Scalar
from olearn_jax._core.score import above_least
from olearn_jax._core.sums import Lost, grown, nothing_lost, with_lost, with_total
from olearn_jax._learners.experts.tally import Tally
from olearn_jax._protocol.learner import Learner, State


class CumulativeState(NamedTuple):
    behind: Array
    """Each expert's total loss minus the leader's. Totals themselves would outgrow float32."""
    proof: Tally
    lost: Lost

    @classmethod
    def start(cls, size: int) -> "CumulativeState":
        return cls(jnp.zeros(size), Tally.start(), nothing_lost(behind=jnp.zeros(size)))


def require_prior_size(prior: Array | None, size: int) -> None:
    if prior is not None and len(prior) != size:
        raise ValueError(f"the prior has {len(prior)} weights, but there are {size} experts")


def require_no_prior(prior: Array | None) -> None:
    if prior is not None:
        raise ValueError("a learner with a prior cannot admit experts that the prior lacks")


def prior_or_uniform(prior: Array | None, like: Array) -> Array:
    return jnp.full_like(like, 1 / like.size) if prior is None else prior


def surprisal(prior: Array | None, like: Array) -> Array:
    """ln(1 / prior) for each expert."""
    return 0 - safe_log(prior_or_uniform(prior, like))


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


def softmax_with_prior(powers: Array, prior: Array | None, masses: Array | None = None) -> Array:
    """Weights proportional to masses * exp(powers). By default the masses are the prior.

    The powers are `exponents`, so the leader's is 0 and the sum cannot underflow.
    """
    masses = prior if masses is None else masses
    # Only an expert of prior 0 can be ahead. Its term is 0, but its gradient is not.
    terms = jnp.exp(powers if prior is None else jnp.minimum(powers, 80))
    terms = terms if masses is None else masses * terms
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
        require_no_prior(getattr(self, "prior", None))
        behind = admit_behind(state.behind, self.predict(state), count)
        return grown(state, behind=behind)._replace(proof=state.proof.voided())
