"""The reductions from contextual bandits to online regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.bound import Assumptions
from olearn_jax._core.module import PyTree, Scalar, field
from olearn_jax._core.truth import Truth
from olearn_jax._learners.bandits import contexts
from olearn_jax._learners.bandits.base import Bandit, BanditState, at_least, were_timely
from olearn_jax._learners.convex.tally import empty_sum
from olearn_jax._learners.reductions.gradient_trick import GradientTrick
from olearn_jax._protocol import NO_THEOREM, Assumption, Bound, Context, Game, Learner, Move, Sum
from olearn_jax.losses import Square
from olearn_jax.sets import Ball, Box, ConvexSet, Reals
from olearn_jax.sets._base import is_a


class Regressors(NamedTuple):
    models: PyTree
    size: Array
    """It is empty, and the rest of its shape is the size that `init` was given."""
    proof: Sum
    """The number of arms that were not played, over all the rounds."""


class Regressing(Bandit):
    """Explores by a regressor's forecasts of the arms' losses, and teaches it the loss it pays."""

    regressor: Learner

    reads = ("features",)
    assumes_unit_losses = False
    sums_to_one = True

    def check(self) -> None:
        given = self.regressor
        oracle = self._oracle if isinstance(given, Learner) and not given.game.samples else None
        if not (oracle and isinstance(oracle.game.loss, Square) and "features" in oracle.reads):
            raise TypeError(
                f"{type(self).__name__}'s regressor must be a point learner, such as "
                "ol.AdaGrad(ol.sets.Ball(1)), or a learner of features under the square loss, such "
                f"as ol.VovkAzouryWarmuth(), not {given!r}"
            )

    def _explore(self, forecasts: Array) -> Array:
        raise NotImplementedError

    @property
    def _oracle(self) -> Learner:
        has_loss = self.regressor.feedback == "outcome"
        return self.regressor if has_loss else GradientTrick(self.regressor, Square())

    def init_own(self, size: contexts.Size, key: Array | None) -> Regressors:
        models = contexts.first_models(lambda dimension: self._oracle.init(dimension, key), size)
        shape = (size,) if isinstance(size, int) else size
        return Regressors(models, jnp.zeros((0, *shape)), empty_sum())

    def choose(self, own: Regressors, context: Context) -> Array:
        def forecast(model: PyTree, features: Array) -> Array:
            return self._oracle.move(model, Context(features=features)).action

        features = contexts.features_for(context, own.size.shape[1:])
        axes = (None, 0) if features.ndim == 2 else (0, None)
        return self._explore(jax.vmap(forecast, axes)(own.models, features))

    def learn(self, own: Regressors, move: Move, arm: Array, loss: Array) -> Regressors:
        def fitted(model: PyTree, features: Array) -> PyTree:
            oracle = self._oracle
            return oracle.learn_from(model, oracle.move(model, Context(features=features)), loss)

        models = contexts.after_playing(arm, own.models, move.context.needed("features"), fitted)
        others = jnp.full_like(loss, move.action.size - 1)
        return Regressors(models, own.size, own.proof.add(others))

    @property
    def game(self) -> Game:
        return contexts.ContextualGame()


class SquareCB(Regressing):
    """Turns any online regressor into a contextual bandit, by inverse gap weighting.

    The regressor forecasts each arm's loss y_a, and learns only from the arm that is played. With b
    the arm of the least forecast, every other arm has the probability

        p_a = 1 / (K + gamma (y_a - y_b))

    and b has the rest, which arms that tie with it share. Features of shape (K, d) have one
    regressor, and the size of `init` is d. For features of shape (d,) each arm has its own, and the
    size is (K, d). Regret is against the best arm of each context.

    Suppose that some point of the regressor's domain gives the true mean losses, and let B be its
    bound under the square loss. Then the mean pseudo-regret is at most the mean of

        2 (K - 1) T / gamma + gamma B / 4

    which is sqrt(2 (K - 1) T B) at gamma = sqrt(8 (K - 1) T / B). The bound is valid only against
    `adversaries.LinearArms`, on `Reals` or on a ball or box that holds all points of its radius.

    Args:
        regressor: A point learner, which gets the gradients of a linear model's square loss; or a
            learner of features that holds the square loss, such as `VovkAzouryWarmuth()`.
        gamma: How greedy it is.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.SquareCB(ol.GradientDescent(ol.sets.Ball(1), 0.5), gamma=10)
        >>> context = ol.Context(features=[[0.2], [0.5], [0.9]])
        >>> state = learner.init(1, jax.random.key(0))
        >>> state = learner.observe(state, arm=1, loss=2.0, context=context)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state, context)))
        0.73 0.17 0.10

    References:
        - Foster and Rakhlin (2020). Beyond UCB: Optimal and Efficient Contextual Bandits with
          Regression Oracles. <https://arxiv.org/abs/2002.04926>
    """

    gamma: Scalar = field(within="(0, inf)")

    def _explore(self, forecasts: Array) -> Array:
        chances = 1 / (forecasts.size + self.gamma * (forecasts - forecasts.min()))
        return chances + (1 - chances.sum()) * at_least(forecasts)

    def bound(self, state: BanditState) -> Bound:
        models, size, others = state.own
        if size.ndim > 2:  # No adversary vouches for the model of each arm.
            return NO_THEOREM.replace(_failed=int(Assumption.LINEAR))
        if (inner := self._oracle.bound(models)).kind != "sure":
            return NO_THEOREM
        value = 2 * others.value / self.gamma + self.gamma * inner.value / 4
        bound = Bound(value, kind="iid", _of_gaps=True)
        return bound.along_with(inner).provided(were_timely(state))

    @property
    def game(self) -> Game:
        inner = self._oracle.game
        return RealisableGame(models=inner.domain if inner.covers_points else None)


class ContextualEpsilonGreedy(Regressing):
    """With probability epsilon plays a uniform arm, and otherwise the least forecast loss.

    It takes the regressors and the features of `SquareCB`, and has no bound.

    Args:
        regressor: As for `SquareCB`.
        epsilon: The probability of exploring.

    Example:
        >>> import jax
        >>> import olearn_jax as ol
        >>> learner = ol.bandits.ContextualEpsilonGreedy(ol.VovkAzouryWarmuth(), epsilon=0.3)
        >>> context = ol.Context(features=[1.0, 0.5])
        >>> state = learner.init((3, 2), jax.random.key(0))
        >>> state = learner.observe(state, arm=0, loss=1.0, context=context)
        >>> print(*(f"{x:.2f}" for x in learner.weights(state, context)))
        0.10 0.45 0.45

    References:
        - Bietti, Agarwal and Langford (2021). A Contextual Bandit Bake-off.
          <https://arxiv.org/abs/1802.04064>
    """

    epsilon: Scalar = field(within="[0, 1]")

    def _explore(self, forecasts: Array) -> Array:
        return self.epsilon / forecasts.size + (1 - self.epsilon) * at_least(forecasts)


class RealisableGame(contexts.ContextualGame):
    """Its theorem needs the true coefficients to be among the `models`."""

    models: ConvexSet | None = field(kw_only=True)

    def assumes(self, losses: Array, context: Context, truth: Truth) -> Assumptions:
        if truth.linear is None:
            return {Assumption.LINEAR: False}
        models, radius, size = self.models, truth.linear[0], context.needed("features").shape[-1]
        # These are the points of that radius that leave each kind of set first.
        if type(models) is Ball:
            far = jnp.full(size, size**-0.5) if models.p < 2 else jnp.eye(1, size)[0]
        elif is_a(models, Box) or is_a(models, Reals):
            far = jnp.ones(size)
        else:
            return {Assumption.LINEAR: False}
        return {Assumption.LINEAR: models.contains(radius * far) & models.contains(-radius * far)}
