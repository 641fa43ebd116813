"""Outcomes that come with the experts' advice, and experts who sleep."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from olearn_jax._core.context import EMPTY, Context, size_of
from olearn_jax._core.module import PyTree, Scalar, field, unchecked_replace
from olearn_jax._core.random import subkey, uniform
from olearn_jax.adversaries._base import Adversary, Draw
from olearn_jax.adversaries._stochastic import CoinTossing


class NoisyAdvice(Adversary):
    """Outcomes that are uniform on [0, 1], and experts who see them through bias and noise.

    The biases are spread evenly over [-bias, bias], and the noise is uniform on [-noise, noise].
    Advice is clipped to [0, 1]. Errors cancel in a mixture, so one beats every single expert.
    """

    experts: int = field(within="[1, inf)", static=True)
    bias: Scalar = field(default=0.3, within="[0, 1]", kw_only=True)
    noise: Scalar = field(default=0.2, within="[0, 1]", kw_only=True)

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        draws = uniform(key, self.experts + 1)
        errors = self.bias * jnp.linspace(-1, 1, self.experts) + self.noise * (2 * draws[1:] - 1)
        return draws[0], Context(advice=jnp.clip(draws[0] + errors, 0, 1))


class BinaryAdvice(CoinTossing):
    """Fair 0/1 labels. The first expert is wrong with probability `best`, the others `rest`."""

    experts: int = field(within="[1, inf)", static=True)
    best: Scalar = field(default=0.1, within="[0, 1]", kw_only=True)
    rest: Scalar = field(default=0.4, within="[0, 1]", kw_only=True)

    _CHANCES = ("best", "rest")

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        chances = jnp.where(jnp.arange(self.experts) == 0, self.best, self.rest)
        coins = self._toss(key, jnp.append(chances, 0.5))
        return coins[-1], Context(advice=abs(coins[-1] - coins[:-1]))


class ProbabilityAdvice(Adversary):
    """A class, as a one-hot vector, drawn from probabilities that are new in every round.

    Expert k, from 0, mixes those probabilities with a share noise (k + 1) / K of random ones.
    """

    experts: int = field(within="[1, inf)", static=True)
    classes: int = field(default=3, within="[2, inf)", static=True, kw_only=True)
    noise: Scalar = field(default=0.5, within="[0, 1]", kw_only=True)

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        rows = self.experts + 2
        waits = -jnp.log(uniform(key, rows * self.classes)).reshape(rows, self.classes)
        chances = waits[1:] / waits[1:].sum(1, keepdims=True)
        share = self.noise * jnp.arange(1, self.experts + 1)[:, None] / self.experts
        # The first of some exponential clocks to ring does so in proportion to its rate.
        outcome = jax.nn.one_hot((waits[0] / chances[0]).argmin(), self.classes)
        return outcome, Context(advice=(1 - share) * chances[0] + share * chances[1:])


class Contrarian(Adversary):
    """One expert always says 0 and one always 1, and the label is that of the lighter one.

    A deterministic vote is then wrong in every round, and the better expert in at most half.
    """

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        return jnp.zeros(()), Context(advice=jnp.arange(2.0))

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        return (weights[1] < weights[0]).astype(outcome.dtype), memory


class Sleepy(CoinTossing):
    """Another adversary, whose experts are each awake with probability `awake` in every round."""

    adversary: Adversary
    awake: Scalar = field(default=0.7, within="[0, 1]")

    _CHANCES = ("awake",)

    def check(self) -> None:
        if not isinstance(self.adversary, Adversary):
            raise TypeError(f"Sleepy wraps an adversary, not {self.adversary!r}")

    def draw(self, t: Array, key: Array) -> tuple[Array, Context]:
        return self._with_sleepers(self.adversary.draw(t, key), key)

    def _first_state(self, key: Array) -> PyTree:
        return self.adversary._first_state(key)

    def _step(self, state: PyTree, t: Array, key: Array) -> tuple[Draw, PyTree]:
        if type(self).draw is not Sleepy.draw:
            return self.draw(t, key), state
        drawn, state = self.adversary._step(state, t, key)
        return self._with_sleepers(drawn, key), state

    def _with_sleepers(self, drawn: Draw, key: Array) -> tuple[Array, Context]:
        outcome, context = drawn if isinstance(drawn, tuple) else (drawn, EMPTY)
        for _ in range(_count_sleepy(self)):  # Each of nested ones needs a key of its own.
            key = subkey(key)
        levels = self._toss(key, jnp.full(size_of(outcome, context), self.awake))
        awake = levels if context.awake is None else levels * context.awake
        return outcome, context.replace(awake=awake)

    def react(
        self, outcome: Array, weights: Array, context: Context, memory: PyTree
    ) -> tuple[Array, PyTree]:
        return self.adversary.react(outcome, weights, context, memory)

    def first_memory(self) -> PyTree:
        return self.adversary.first_memory()

    def prepare(self, key: Array) -> Self:
        return unchecked_replace(self, adversary=self.adversary.prepare(key))

    @property
    def reacts(self) -> bool:
        return self.adversary.reacts

    @property
    def rounds(self) -> int | None:
        return self.adversary.rounds


def _count_sleepy(part: Adversary) -> int:
    inner = [x for x in vars(part).values() if isinstance(x, Adversary)]
    return isinstance(part, Sleepy) + sum(map(_count_sleepy, inner))
