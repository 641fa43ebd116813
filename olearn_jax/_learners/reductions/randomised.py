"""Learners that follow one expert, drawn at random."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.logspace import weighted_mean
from olearn_jax._core.random import threefry
from olearn_jax._learners.reductions.advice import AdviceGame
from olearn_jax._learners.reductions.base import IF_INNER_DOES
from olearn_jax._learners.reductions.dot_loss import dot_score_among
from olearn_jax._learners.reductions.with_loss import HoldsLoss
from olearn_jax._protocol import Bound, Game, Move, Score
from olearn_jax.losses import Loss


class RandomStream(NamedTuple):
    key: Array
    rolls: Array
    """The counter: how many draws were made."""


class SampledGame(Game):
    """The outcomes are the experts' losses, and the action is 1 for the expert drawn."""

    samples = pays_dot_or_mix = True

    def score(self, move: Move, losses: Array, /) -> Score:
        return _sampled_score(move, move.action, losses)


class SampledAdviceGame(AdviceGame):
    """The action is the advice of the expert drawn, and a loss function scores it."""

    samples = True

    def score(self, move: Move, outcome: Array, /) -> Score:
        return _sampled_score(move, move.own, self._experts_losses(move, outcome))


class Randomised(HoldsLoss):
    """Draws one expert from the inner learner's weights, and follows it.

    The expected loss is the dot loss, so the inner bound holds in expectation for any loss,
    convex or not, against an adversary that sees the weights but not the draw. For losses in
    [0, 1], with probability 1 - delta the realised loss exceeds the expected by at most
    sqrt(T ln(1/delta) / 2). Results give both `regret` and `expected_regret`.

    Around `Hedge` this is Generalised Weighted Majority; with `losses.ZeroOne()` it is Randomised
    Weighted Majority, at beta = exp(-eta).

    Args:
        learner: An expert learner.
        loss: The loss of the experts' advice. Without one, the outcomes are the experts' losses,
            and the action is 1 for the expert drawn and 0 for the others.

    Example:
        >>> import olearn_jax as ol
        >>> learner = ol.Randomised(ol.Hedge(beta=0.9), ol.losses.ZeroOne())
        >>> adversary = ol.adversaries.BinaryAdvice(5)
        >>> result = ol.run(learner, adversary, rounds=500)
        >>> print(f"regret {result.expected_regret:.1f}, bound {result.bound.value:.1f}")
        regret 16.1, bound 21.9

    References:
        - Littlestone and Warmuth (1994). The Weighted Majority Algorithm.
          <https://doi.org/10.1006/inco.1994.1009>
    """

    loss: Loss | None = None

    lifts_every_bound = True
    ignores_shifts = IF_INNER_DOES

    def init_own(self, size: int, key: Array | None) -> RandomStream:
        if key is None:
            raise ValueError("Randomised samples, so it needs a key: init(size, jax.random.key(0))")
        return RandomStream(jax.random.key_data(key)[:2], jnp.zeros((), jnp.uint32))

    def act(self, move: Move) -> Move:
        drawn = draw_one(move.weights, move.state.own)
        if self.loss is None:
            return move.replace(action=drawn)
        return super().act(move.replace(own=drawn))

    def _forecast(self, move: Move, advice: Array) -> Array:
        return weighted_mean(move.own, advice)

    def translate(
        self, own: RandomStream, move: Move, outcome: Array, /
    ) -> tuple[Array, RandomStream]:
        game = self.game
        losses = game._experts_losses(move, outcome) if isinstance(game, AdviceGame) else outcome
        return losses, own._replace(rolls=own.rolls + 1)

    def lift_bound(self, own: RandomStream, bound: Bound) -> Bound:
        return bound.replace(in_expectation=True)

    @property
    def game(self) -> Game:
        if self.loss is None:
            return SampledGame()
        return SampledAdviceGame(self.loss, covers_mixtures=False)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.learner.reads if self.loss is None else ("advice", *self.learner.reads)


def draw_one(weights: Array, stream: RandomStream) -> Array:
    """1 for the first expert at which the running sum of weights passes a uniform draw."""
    bits, _ = threefry(stream.key, jnp.zeros_like(stream.rolls), stream.rolls)
    uniform = ((bits >> 9).astype(weights.dtype) + 0.5) / 2**23
    running = jnp.where(weights > 0, jax.lax.associative_scan(jnp.add, weights), 0)
    index = jnp.arange(weights.size)
    first = jnp.where(running >= uniform * running.max(), index, weights.size).min()
    return jnp.where((index == first) & (weights > 0), 1, 0 * weights)


def _sampled_score(move: Move, drawn: Array, losses: Array) -> Score:
    expected = dot_score_among(move.weights, losses, move.context.awake)
    return dot_score_among(drawn, losses, move.context.awake)._replace(expected=expected)
