"""After a million rounds with a change of regime, float32's regret is still float64's."""

import jax
import numpy as np
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Table
from tests.catalogue import MAIN, build, game

ROUNDS = 1_000_000
BANDITS = [x for x in MAIN if MAIN[x] == "arms"]
CASES = [(x, kind) for x, kind in MAIN.items() if "arms" not in kind]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("expression", ["Hedge(0.01)", "VovkAzouryWarmuth()"])
def test_the_state_of_a_float64_game_has_its_bound_without_64_bits(expression):
    learner, table = game(expression)
    with jax.enable_x64(False):
        result = ol.run(learner, table)
        bound = learner.bound(result.state)
        against = learner.bound_against(result.state, np.eye(3)[0])
        traced = jax.jit(lambda: learner.bound(result.state).value)()
    assert bound.value.dtype == against.value.dtype == np.float64
    np.testing.assert_allclose(bound.value, result.bound.value, rtol=1e-12)
    np.testing.assert_allclose(traced, result.bound.value, rtol=1e-5)


def table_of(kind, noise):
    """In float32, so that both precisions play the same numbers."""
    random, is_late = np.random.default_rng(0), np.arange(ROUNDS) >= 600_000
    means = np.where(is_late[:, None], [0.9, 0.2], [0.05, 0.15])
    rows, coins = means + random.uniform(-noise, noise, means.shape), random.random(means.shape)
    outcomes, context = {
        "losses": (rows, {}),
        "gradients": (rows - 0.4, {}),
        "relatives": (1 + (rows - 0.4) / 10, {}),
        "advice": (np.where(is_late, 0.3, 0.07), {"advice": rows}),
        "features": (np.where(is_late, 0.3, 0.07), {"advice": rows}),
        "votes": (np.zeros(ROUNDS), {"advice": coins < rows}),
        "labels": (np.sign(coins[:, 0] - rows[:, 0]), {"features": coins - 0.5}),
    }[kind]
    return Table(np.float32(outcomes), **{name: np.float32(x) for name, x in context.items()})


def check(expression, kind, noise):
    learner, table = build(expression), table_of(kind, noise)
    exact, rounded = (ol.sweep(learner, table, dtype=x) for x in ("float64", "float32"))
    found = [rounded["expected_regret"].item(), float(ol.run(learner, table).expected_regret)]
    np.testing.assert_allclose(found, exact["expected_regret"].item(), rtol=0.01, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("expression", "kind"), CASES)
def test_float32_follows_float64(expression, kind):
    """Rows that repeat exactly are the hard case, since each rounds the same way."""
    jumps_at_ties = expression.startswith(("FollowTheLeader", "FlipFlop"))
    check(expression, kind, noise=0.04 if jumps_at_ties else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "FixedShare(0.01, 0)",
        "FixedShare(1e-4, 1e-6, mix=True)",
        "MultiplicativeWeights(0.01)",
        "MirrorDescent(Simplex(), 0.01, regulariser='entropic')",
    ],
)
def test_weights_that_move_by_a_few_roundings_a_round_follow_float64(expression):
    table = np.repeat(np.float32([[0.5, 0.502], [0.51, 0.5]]), [600_000, 400_000], 0)
    exact, rounded = (ol.sweep(build(expression), table, dtype=x) for x in ("float64", "float32"))
    np.testing.assert_allclose(rounded["regret"], exact["regret"], rtol=0.01, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("expression", BANDITS)
def test_a_bandit_in_float32_follows_float64_in_the_mean(expression):
    """Rounding changes a draw sooner or later, so single runs part."""
    learner, table = build(expression), table_of("losses", 0.04)
    exact, rounded = (
        ol.sweep(learner, table, seeds=32, dtype=x)["regret"] for x in ("float64", "float32")
    )
    error = float(exact.std()) * (2 / 32) ** 0.5
    np.testing.assert_allclose(rounded.mean(), exact.mean(), rtol=0.01, atol=0.05 + 3 * error)
