"""Best points that a plain Newton's method or one linear programme would miss, or take long for."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax.comparators import BestPoint
from olearn_jax.losses import Absolute, Custom, Square
from olearn_jax.sets import Ball, Box, ConvexSet, Simplex

RANDOM, EVERYWHERE = np.random.default_rng(0), Box(-np.inf, np.inf)
SIGNS = np.float32(-1) ** np.arange(2000, dtype=np.float32)
COLLINEAR = np.stack([SIGNS**2, 1 + SIGNS / 2048], 1)


def best(loss, domain, outcomes, features):
    return BestPoint().solve(ol.Game(loss, domain), outcomes, ol.Context(features=features))


def test_an_exact_fit_under_the_absolute_loss_ends():
    features = np.random.default_rng(0).normal(size=(4000, 5))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    found = best(Absolute(), EVERYWHERE, 0.1 * (features.sum(1) / 5**0.5), features)
    assert_allclose([found.loss, *found.point], [0, *[0.1 / 5**0.5] * 5], atol=1e-9)


@pytest.mark.parametrize("domain", [EVERYWHERE, pytest.param(Ball(1e8), marks=pytest.mark.slow)])
def test_a_constant_beside_a_date(domain):
    t, ends = np.arange(500.0), np.array([20, 500])
    centred, outcomes = np.c_[np.ones(500), t], t / 500 + RANDOM.normal(size=500) / 100
    expected = [np.linalg.lstsq(centred[:n], outcomes[:n])[1][0] for n in ends]
    for dates in 2460000 + t / 1440, 1.7e9 + t:
        given = (
            ol.Game(Square(), domain),
            [(outcomes, ol.Context(features=np.c_[np.ones(500), dates]))],
        )
        assert_allclose(BestPoint()._solve_prefixes(*given, ends)[0].losses, expected, 1e-6)


@pytest.mark.parametrize(
    "loss", [Absolute(), pytest.param(Custom(lambda a, y: abs(a - y)), marks=pytest.mark.slow)]
)
def test_a_long_game_with_kinks_finds_each_groups_median(loss):
    groups, outcomes = RANDOM.integers(3, size=30_000), RANDOM.exponential(size=30_000)
    expected = sum(abs(x - np.median(x)).sum() for x in (outcomes[groups == n] for n in range(3)))
    assert_allclose(best(loss, EVERYWHERE, outcomes, np.eye(3)[groups]).loss, expected, 1e-8)


@pytest.mark.slow
def test_a_mixture_of_many_experts():
    target = RANDOM.normal(size=120) / 20
    expected = min(
        (np.maximum(target - (np.sort(target)[-n:].sum() - 1) / n, 0) for n in range(1, 121)),
        key=lambda x: abs(x.sum() - 1),
    )
    assert_allclose(best(Square(), Simplex(), target, np.eye(120)).point, expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [Square(), Absolute()], ids=repr)
def test_a_users_set_needs_no_constraints(loss):
    class Disc(ConvexSet):
        is_bounded = True

        def project(self, point):
            return Ball(0.5).project(point)

        def extreme_point(self, direction):
            return Ball(0.5).extreme_point(direction)

    features = RANDOM.normal(size=(50, 3))
    found, expected = (best(loss, x, features.sum(1), features) for x in (Disc(), Ball(0.5)))
    assert_allclose(found.loss, expected.loss, 1e-7)


@pytest.mark.slow
def test_a_loss_without_a_least_value_is_refused():
    with pytest.raises(ValueError, match="no best point was found"):
        best(Custom(lambda a, y: a * y), EVERYWHERE, np.ones(5), np.ones((5, 1)))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_least_squares_that_lost_its_digits_online_is_solved_afterwards():
    table = ol.adversaries.Table(SIGNS, features=COLLINEAR)
    result, study = (play(ol.VovkAzouryWarmuth(), table) for play in (ol.run, ol.sweep))
    assert_allclose([result.regret, study["regret"]], [result.loss, study["loss"]], 1e-6)
    assert result.loss > 2000 and not result.bound.valid  # The best point loses nothing.


def test_least_squares_that_lost_its_digits_is_nan_under_jit():
    def regret(features):
        return ol.run(ol.VovkAzouryWarmuth(), ol.adversaries.Table(SIGNS, features=features)).regret

    clear, collinear = map(jax.jit(regret), (np.c_[SIGNS**2, SIGNS], COLLINEAR))
    assert 0 < clear < 10 and np.isnan(collinear)


@pytest.mark.slow
def test_tuning_solves_least_squares_that_lost_its_digits():
    table = ol.adversaries.Table(SIGNS, features=COLLINEAR)
    tuned = ol.tune(ol.VovkAzouryWarmuth(), table, "ridge", steps=1)
    assert_allclose(tuned.regret, ol.run(tuned.learner, table).loss, 1e-5)
