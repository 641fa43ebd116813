"""What the generated adversaries draw."""

import jax
import jax.extend
import numpy as np
import pytest
from numpy.testing import assert_allclose

from olearn_jax import adversaries
from olearn_jax._core.random import threefry
from tests.sampling import sequence_of

ROUNDS = 40_000
ERROR = 4 * 0.5 / ROUNDS**0.5


def drawn(adversary, seed=0):
    return sequence_of(adversary, np.uint32(seed), ROUNDS, np.dtype("float32"))[:2]


def test_the_bits_are_threefrys():
    key, counters = np.uint32([7, 2**31 + 5]), np.arange(8, dtype=np.uint32)
    ours = jax.jit(threefry)(key, counters[:4], counters[4:])
    assert (np.concatenate(ours) == jax.extend.random.threefry_2x32(key, counters)).all()


def test_bernoulli_losses_are_independent_with_the_stated_means():
    losses, other = (drawn(adversaries.Bernoulli(7, 0.2), seed)[0] for seed in (0, 1))
    assert_allclose(losses.mean(0), [0.3] + [0.5] * 6, atol=ERROR)
    together = np.hstack([losses[1:], losses[:-1], other[1:]])
    assert_allclose(np.corrcoef(together.T), np.eye(21), atol=2 * ERROR)


def test_the_best_expert_switches():
    losses, _ = drawn(adversaries.Switching(2, 0.5, period=ROUNDS / 2))
    assert_allclose(losses.reshape(2, -1, 2).mean(1), [(0, 0.5), (0.5, 0)], atol=2 * ERROR)


@pytest.mark.parametrize("experts", [4, 40])
def test_the_heaviest_are_charged(experts):
    weights = np.pad([0.2, 0.3, 0.2, 0.3], (0, experts - 4))
    react = jax.jit(adversaries.ChargeHeaviest(experts, 0.7).react)
    assert react(np.zeros(experts), weights, None, ())[0].nonzero()[0].tolist() == [0, 1, 3]


def test_sleep_is_independent_of_the_losses():
    losses, context = drawn(adversaries.Sleepy(adversaries.Bernoulli(3, 0.0), 0.25))
    assert_allclose(context.awake.mean(0), 0.25, atol=ERROR)
    assert_allclose((losses * context.awake).mean(0), 0.125, atol=ERROR)


def test_advice_is_as_good_as_stated():
    labels, context = drawn(adversaries.BinaryAdvice(2))
    assert_allclose((labels != context.advice.T).mean(1), (0.1, 0.4), atol=ERROR)
    outcomes, context = drawn(adversaries.ProbabilityAdvice(1, noise=0.0))
    likely = context.advice[:, 0] > 0.6
    assert outcomes[likely].mean() == pytest.approx(
        context.advice[:, 0][likely].mean(), abs=2 * ERROR
    )
