"""The reduction from bandit feedback to expert advice."""

from typing import NamedTuple, Protocol, cast

import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import product, ratio
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.score import Sum
from olearn_jax._learners.bandits.base import Bandit, BanditState, in_range
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.reductions.dot_loss import dot_scored
from olearn_jax._protocol import NO_THEOREM, Bound, Context, Learner, Move, PyTree, Scalar, field
from olearn_jax._protocol.inheritance import states
from olearn_jax.against import FIXED, Movement, Rival


class HasSecondOrderBound(Protocol):
    """An expert learner whose regret on estimates is small in the mean."""

    def current_rate(self, state: PyTree) -> Scalar:
        """The learning rate eta_t of the coming round."""

    def second_order_bound(
        self, state: PyTree, squares: Array, weighted: Array, movement: Movement
    ) -> Bound:
        """For losses that are not negative, from the sums of q = w.l^2 and of eta_t q."""


def _of_second_order(learner: Learner) -> HasSecondOrderBound | None:
    return cast(HasSecondOrderBound, learner) if states(learner, "second_order_bound") else None


class Estimated(NamedTuple):
    inner: PyTree
    proof: Sum
    """Of all estimates, of q = sum_k p_k e_k^2, and of q times the learning rate."""
    arms: Array
    """Zeros, which say how many arms there are."""


def estimates(move: Move, loss: Array, gamma: Scalar) -> Array:
    """l / (p + gamma) at the arm played, and 0 at the others."""
    chance = jnp.where(move.action == 1, move.weights, 0).sum()
    return jnp.where(move.action == 1, ratio(loss, chance + gamma), 0)


class Estimating(Bandit):
    """Plays an expert learner's weights, and tells it importance-weighted losses."""

    sums_to_one = True

    def _expert_learner(self, arms: int) -> Learner:
        raise NotImplementedError

    def _gamma(self, own: Estimated) -> Scalar:
        return 0.0

    def init_own(self, size: int, key: Array | None) -> Estimated:
        inner = self._expert_learner(size).init(size, key)
        return Estimated(inner, empty_sum(3), jnp.zeros((0, size)))

    def choose(self, own: Estimated, context: Context) -> Array:
        return self._inner(own).move(own.inner, context).weights

    def learn(self, own: Estimated, move: Move, arm: Array, loss: Array) -> Estimated:
        inner, e = self._inner(own), estimates(move, loss, self._gamma(own))
        is_in_the_mean = getattr(self, "delta", None) is None  # There, q is at most K.
        q = jnp.full_like(loss, e.size) if is_in_the_mean else product(move.weights, e**2).sum()
        rated = _of_second_order(inner)
        weighted = 0 * loss if rated is None else product(rated.current_rate(own.inner), q)
        told = e * self._gamma(own) if inner.assumes_unit_losses else e
        after = inner.learn_from(own.inner, inner.move(own.inner, move.context), told)
        return own._replace(inner=after, proof=own.proof.add(jnp.stack([e.sum(), q, weighted])))

    def _inner(self, own: Estimated) -> Learner:
        return self._expert_learner(own.arms.shape[1])

    def _of_estimates(self, own: Estimated, movement: Movement) -> Bound:
        """The inner learner's sure bound on its regret for the estimates."""
        inner, (_, squares, weighted) = self._inner(own), own.proof.value
        if (rated := _of_second_order(inner)) is not None:
            return rated.second_order_bound(own.inner, squares, weighted, movement)
        if not inner.game.pays_dot_or_mix:
            return NO_THEOREM
        is_fixed = movement is FIXED
        bound = inner.bound(own.inner) if is_fixed else inner.bound_against(own.inner, movement)
        return bound.times(1 / self._gamma(own)) if inner.assumes_unit_losses else bound

    def _in_the_mean(self, state: BanditState, movement: Movement) -> Bound:
        inner, own = self._of_estimates(state.own, movement), state.own
        bias = product(self._gamma(own), own.arms.shape[1] * state.t)
        return in_range(state, inner.value + bias, "mean").along_with(inner)


class ImportanceWeighted(Estimating):
    """Turns any expert learner into a bandit learner, by estimating the losses that it lacks.

    It draws arm I from the inner weights p, and gives the inner learner e_k = 1{k = I} l_I /
    (p_I + gamma). Let B be that learner's bound on the estimates. For losses in [0, 1]:

        the mean regret is at most the mean of B + gamma K T
        with probability 1 - delta, R <= B + gamma sum_t sum_k e_k + ln(K / delta) / (2 gamma)

    B is of second order, in Q = sum_t sum_k p_k e_k^2, for `Hedge`, `AggregatingAlgorithm`,
    `FixedShare` and `AdaHedge`. The mean of Q is at most K T, which the first bound uses in its
    place: for `AdaHedge` it is 2 sqrt(K T ln K) + 2. Your own learner can have such a bound, with
    the methods `current_rate` and `second_order_bound` that those have. Any other gives its usual
    bound, and one that needs losses in [0, 1] is given gamma e.

    Args:
        learner: An expert learner.
        gamma: The implicit exploration, which limits the estimates to 1 / gamma.
        delta: If it is given, the bound is the second, of kind "likely", and otherwise the first.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.ImportanceWeighted(ol.Hedge(eta=0.5), gamma=0.1)
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.14 0.43 0.43

    References:
        - Auer, Cesa-Bianchi, Freund and Schapire (2002). The Nonstochastic Multiarmed Bandit
          Problem. <https://doi.org/10.1137/S0097539701398375>
        - Neu (2015). Explore No More: Improved High-Probability Regret Bounds for Non-Stochastic
          Bandits. <https://arxiv.org/abs/1506.03271>
    """

    learner: Learner
    gamma: Scalar = field(default=0.0, within="[0, inf)")
    delta: Scalar | None = field(default=None, within="(0, 1)", kw_only=True)

    def check(self) -> None:
        inner = self.learner
        takes_losses = isinstance(inner, Learner) and inner.feedback == "losses"
        if not takes_losses or inner.game.samples or "awake" in inner.reads:
            raise TypeError(
                "ImportanceWeighted wraps a learner that takes all the experts' losses and does "
                f"not sample, such as ol.Hedge(0.1), not {inner!r}"
            )
        needs_gamma = inner.assumes_unit_losses or self.delta is not None
        if needs_gamma and is_concrete(self.gamma) and self.gamma == 0:
            why = "a bound with delta" if self.delta is not None else type(inner).__name__
            raise ValueError(f"{why} needs estimates of limited size; give a positive gamma")

    def _expert_learner(self, arms: int) -> Learner:
        return dot_scored(self.learner) if _of_second_order(self.learner) is None else self.learner

    def _gamma(self, own: Estimated) -> Scalar:
        return self.gamma

    def bound(self, state: BanditState) -> Bound:
        if self.delta is None:
            return self._in_the_mean(state, FIXED)
        inner, own = self._of_estimates(state.own, FIXED), state.own
        luck = jnp.log(own.arms.shape[1] / self.delta) / (2 * self.gamma)
        value = inner.value + self.gamma * own.proof.value[0] + luck
        return in_range(state, value, "likely", delta=self.delta).along_with(inner)

    def bound_against(self, state: BanditState, rival: Rival) -> Bound:
        if isinstance(rival, Movement) and self.delta is None:
            return self._in_the_mean(state, rival)
        return super().bound_against(state, rival)
