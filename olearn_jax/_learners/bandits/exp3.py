"""Exponential weights on estimated losses: Exp3, Exp3-IX, Exp3.S and Exp4."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Assumptions, Bound
from olearn_jax._core.logspace import product, weighted_mean
from olearn_jax._core.score import Score, above_least
from olearn_jax._core.truth import Truth
from olearn_jax._learners.bandits.base import Bandit, BanditGame, BanditState, in_range
from olearn_jax._learners.bandits.importance_weighted import Estimated, Estimating, estimates
from olearn_jax._learners.experts.fixed_share import FixedShare
from olearn_jax._learners.experts.hedge import Hedge, HedgeState
from olearn_jax._learners.experts.hedge_bounds import Rates
from olearn_jax._learners.learning_rates import Schedule, over_rate
from olearn_jax._protocol import Assumption, Context, Game, Move, Scalar, against_movements, field
from olearn_jax.against import FIXED, Movement
from olearn_jax.schedules import InverseSqrt


class _OnHedge(Estimating):
    eta: "Scalar | Schedule | None" = field(default=None, within="[0, inf)")
    horizon: Scalar | None = field(default=None, within="[1, inf)", kw_only=True)

    def check(self) -> None:
        if self.eta is not None and self.horizon is not None:
            raise ValueError(f"{type(self).__name__} takes eta, or a horizon to tune it, not both")

    def _expert_learner(self, arms: int) -> Hedge:
        scale = math.sqrt(math.log(arms) / arms)
        if self.horizon is not None:
            return Hedge(scale * (2 / self.horizon) ** 0.5)
        return Hedge(InverseSqrt(scale) if self.eta is None else self.eta)


class Exp3(_OnHedge):
    """`ImportanceWeighted` around `Hedge`: p = softmax(-eta_t E), where E sums the estimates.

    For learning rates that never rise, the mean regret is at most

        ln K / eta_T + (K / 2) sum_t eta_t

    By default eta_t = sqrt(ln K / (K t)), for 2 sqrt(K T ln K). Single runs often exceed this
    bound. The Exp3 of river and SMPyBandits is `ClassicExp3`.

    Args:
        eta: A learning rate, or a schedule.
        horizon: Tunes eta = sqrt(2 ln K / (K T)), for sqrt(2 K T ln K).

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.Exp3(eta=0.5)
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.10 0.45 0.45

    References:
        - Bubeck and Cesa-Bianchi (2012). Regret Analysis of Stochastic and Nonstochastic
          Multi-armed Bandit Problems. <https://arxiv.org/abs/1204.5721>
    """

    def bound(self, state: BanditState) -> Bound:
        return self._in_the_mean(state, FIXED)


class Exp3IX(_OnHedge):
    """`Exp3` with the implicit exploration gamma_t = eta_t / 2, which makes large regrets rare.

    For learning rates that never rise, with probability 1 - delta:

        R <= ln(2 K^2 / delta) / eta_T + K sum_t eta_t + ln(2 / delta)

    Args:
        eta: A learning rate, or a schedule. The default is that of `Exp3`.
        horizon: Tunes eta as in `Exp3`.
        delta: The probability with which the bound may fail. It does not change the play.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.Exp3IX(eta=0.5)
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.18 0.41 0.41

    References:
        - Neu (2015). Explore No More: Improved High-Probability Regret Bounds for Non-Stochastic
          Bandits. <https://arxiv.org/abs/1506.03271>
    """

    delta: Scalar = field(default=0.05, within="(0, 1)", kw_only=True)

    def _gamma(self, own: Estimated) -> Scalar:
        return self._expert_learner(own.arms.shape[1]).current_rate(own.inner) / 2

    def bound(self, state: BanditState) -> Bound:
        arms = state.own.arms.shape[1]
        return _likely(self.delta, state, self._expert_learner(arms), state.own.inner, arms)


def _likely(
    delta: Scalar, state: BanditState, hedge: Hedge, inner: HedgeState, arms: Scalar
) -> Bound:
    rates = Rates.of(hedge, inner)
    cost = over_rate(jnp.log(2 * inner.behind.size**2 / delta), rates.last)
    bound = in_range(state, cost + arms * rates.total + jnp.log(2 / delta), "likely", delta=delta)
    return bound.provided(rates.were_falling)


class Exp3S(Estimating):
    """`ImportanceWeighted` around `FixedShare`, which follows a best arm that changes.

    Against a sequence of arms with at most m switches, as in `comparators.BestSequence`, and with
    C = ln K + m ln(K / alpha) - (T-1-m) ln(1 - alpha + alpha / K):

        the mean regret is at most C / eta + eta K T / 2
        with probability 1 - delta, R <= (2 C + ln(2 / delta)) / eta + eta K T + ln(2 / delta)

    Args:
        eta: The learning rate. sqrt(2 C / (K T)) is best.
        alpha: The share. About m / T is best.
        delta: If it is given, the estimates use gamma = eta / 2, and the bound is the second.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.Exp3S(eta=0.5, alpha=0.1)
        >>> state = learner.init(3, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state)))
        0.12 0.44 0.44

    References:
        - Auer, Cesa-Bianchi, Freund and Schapire (2002). The Nonstochastic Multiarmed Bandit
          Problem. <https://doi.org/10.1137/S0097539701398375>
        - Neu (2015). Explore No More: Improved High-Probability Regret Bounds for Non-Stochastic
          Bandits. <https://arxiv.org/abs/1506.03271>
    """

    eta: Scalar = field(within="[0, inf)")
    alpha: Scalar = field(within="[0, 1]")
    delta: Scalar | None = field(default=None, within="(0, 1)", kw_only=True)

    def _expert_learner(self, arms: int) -> FixedShare:
        return FixedShare(self.eta, self.alpha)

    def _gamma(self, own: Estimated) -> Scalar:
        return 0.0 if self.delta is None else self.eta / 2

    def bound(self, state: BanditState, movement: Movement = FIXED) -> Bound:
        if self.delta is None:
            return self._in_the_mean(state, movement)
        arms, luck = state.own.arms.shape[1], jnp.log(2 / self.delta)
        cost = self._expert_learner(arms)._cost(state.own.inner.proof, 1 / arms, movement.switches)
        value = 2 * cost + over_rate(luck, self.eta) + self.eta * arms * state.t + luck
        return in_range(state, value, "likely", delta=self.delta)

    bound_against = against_movements(bound)


class Advised(NamedTuple):
    inner: HedgeState
    arms: Array


class Exp4(Bandit):
    """Exp3 over N experts, each of whom advises a distribution x_j on the K arms.

    With q = softmax(-eta_t E) on the experts, it plays p = sum_j q_j x_j, estimates the arms'
    losses e as `ImportanceWeighted` does, and adds x_j.e to E_j. The advice has shape (N, K), the
    size of `init` is N, and the regret is against the best expert. For learning rates that never
    rise:

        the mean regret is at most ln N / eta_T + (K / 2) sum_t eta_t
        with probability 1 - delta, R <= ln(2 N^2 / delta) / eta_T + K sum_t eta_t + ln(2 / delta)

    Args:
        eta: A learning rate, or a schedule. sqrt(2 ln N / (K T)) is best.
        delta: If it is given, this is Exp4-IX, with gamma_t = eta_t / 2 and the second bound.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.Exp4(eta=0.5)
        >>> context = ol.Context(advice=[[0.5, 0.5, 0.0], [0.0, 0.2, 0.8]])
        >>> state = learner.init(2, jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0, context=context)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state, context)))
        0.13 0.28 0.58

    References:
        - Auer, Cesa-Bianchi, Freund and Schapire (2002). The Nonstochastic Multiarmed Bandit
          Problem. <https://doi.org/10.1137/S0097539701398375>
        - Neu (2015). Explore No More: Improved High-Probability Regret Bounds for Non-Stochastic
          Bandits. <https://arxiv.org/abs/1506.03271>
    """

    eta: "Scalar | Schedule" = field(within="[0, inf)")
    delta: Scalar | None = field(default=None, within="(0, 1)", kw_only=True)

    reads = ("advice",)
    sums_to_one = True

    def init_own(self, size: int, key: Array | None) -> Advised:
        return Advised(Hedge(self.eta).init(size), jnp.zeros(()))

    def choose(self, own: Advised, context: Context) -> Array:
        if context.advice is None or context.advice.shape[:-1] != own.inner.behind.shape:
            raise ValueError(
                "Exp4 needs each expert's probabilities of the arms: give advice= of shape "
                "(rounds, experts, arms) in ol.adversaries.Table, or (experts, arms) in ol.Context"
            )
        return weighted_mean(Hedge(self.eta).predict(own.inner), context.advice)

    def learn(self, own: Advised, move: Move, arm: Array, loss: Array) -> Advised:
        hedge = Hedge(self.eta)
        gamma = 0.0 if self.delta is None else hedge.current_rate(own.inner) / 2
        losses = product(move.context.needed("advice"), estimates(move, loss, gamma)).sum(1)
        return Advised(hedge.update(own.inner, losses), jnp.full_like(own.arms, move.action.size))

    def bound(self, state: BanditState) -> Bound:
        hedge, (inner, arms) = Hedge(self.eta), state.own
        if self.delta is not None:
            return _likely(self.delta, state, hedge, inner, arms)
        weighted = arms * Rates.of(hedge, inner).total
        bound = hedge.second_order_bound(inner, arms * state.t, weighted, FIXED)
        return in_range(state, bound.value, "mean").along_with(bound)

    @property
    def game(self) -> Game:
        return AdvisedGame()


class AdvisedGame(BanditGame):
    """Expert j loses x_j.l."""

    pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        score = super().score(move, losses)
        rivals = product(move.context.needed("advice"), above_least(losses)[1]).sum(1)
        return score._replace(rivals=rivals, expected=score.expected._replace(rivals=rivals))  # type: ignore[union-attr]

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        is_advice = jax.vmap(lambda x: (x >= 0).all() & (abs(x.sum() - 1) < 1e-5))(context.advice)
        return {**super().assumes(losses, context, truth), Assumption.IN_DOMAIN: is_advice.all()}
