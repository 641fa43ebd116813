"""A comparator plays the learner's own game: in its dimensions, and at its prices."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.comparators import BestExpert, BestMixture, BestPoint, BestSequence, Moving

ROWS = np.random.default_rng(0).normal(size=(40, 3))
FEES = np.tile([0.1, 0], (1000, 1))


def with_intercept(point, row):
    return (point[:-1] @ row[:2].repeat(np.array([2, 1])) + point[-1] - row[2] - 0.5) ** 2


def to_the_mean(point, row):
    """It broadcasts, so a point of the wrong size would raise nothing."""
    return ((point - row.mean() - 0.3) ** 2).sum()


@pytest.mark.parametrize(
    "loss", [to_the_mean, pytest.param(with_intercept, marks=pytest.mark.slow)]
)
def test_the_best_point_has_the_tables_dimension(loss):
    least = minimize(
        lambda u: sum(loss(u, row) for row in ROWS),
        np.zeros(4),
        constraints={"type": "ineq", "fun": lambda u: 1 - u @ u},
        options={"ftol": 1e-14},
    ).fun
    rule = ol.GradientDescent(ol.sets.Ball(1.0), 0.1)
    game = ol.GradientTrick(rule, ol.losses.Custom(loss, convex=True)), Table(ROWS, dimension=4)
    result, study = ol.run(*game), ol.sweep(*game, comparator=BestPoint())
    assert_allclose([result.loss - result.regret, study["loss"] - study["regret"]], least, 1e-6)
    assert result.solution.point.shape == (4,)
    path = Moving(np.tile(result.solution.point, (40, 1)))
    assert_allclose(ol.run(*game, comparator=path).regret, result.regret)


def test_the_experts_have_the_tables_dimension():
    learner = ol.GradientTrick(ol.Hedge(0.1), ol.losses.Custom(to_the_mean, convex=True))
    result = ol.run(learner, Table(ROWS, dimension=4), comparator=BestExpert())
    each = result.loss - [sum(to_the_mean(u, row) for row in ROWS) for u in np.eye(4)]
    assert_allclose([result.regret, *result.expert_regret], [each.max(), *each])


class WithFee(ol.Game):
    def score(self, move, losses):
        costs = losses + 0.01 * (jnp.arange(losses.size) > 0)
        paid = (move.action * costs).sum()
        return ol.Score(loss=paid, charge=paid, rivals=costs)


class FeeForTheLearner(ol.Game):
    def score(self, move, losses):
        paid = move.action @ losses + 0.01
        return ol.Score(loss=paid, charge=paid, rivals=losses)


class FreeComparator(FeeForTheLearner):
    def loss_of(self, point, outcome, context):
        return point @ outcome


class FeeByState(ol.Game):
    def score(self, move, losses):
        paid = move.action @ losses + 0.01 * move.state.behind.max()
        return ol.Score(loss=paid, charge=paid, rivals=losses)


def playing(game):
    return type("Pays", (ol.Hedge,), {"game": game})(0.5)


@pytest.mark.parametrize(
    "comparator",
    [BestExpert(), BestSequence(1), pytest.param(BestMixture(), marks=pytest.mark.slow)],
    ids=repr,
)
def test_a_comparator_pays_the_games_fee(comparator):
    result = ol.run(playing(WithFee()), FEES, comparator=comparator)
    expected = (0.09 / (1 + np.exp(0.05 * np.arange(1000)))).sum()
    assert_allclose(result.regret, expected)
    assert result.regret == pytest.approx(1.27, abs=0.005)


@pytest.mark.slow
def test_each_game_of_a_study_has_its_own_comparator():
    learners = {
        "plain": ol.Hedge(0.5),
        "fee": playing(WithFee()),
        "inside a reduction": ol.Delayed(playing(WithFee()), 1),
        "stated": playing(FreeComparator()),
    }
    given, own = (ol.sweep(learners, FEES, comparator=x)["regret"] for x in (BestExpert(), None))
    assert_allclose(given, own)


@pytest.mark.parametrize("game", [FeeForTheLearner(), FeeByState()], ids=lambda x: type(x).__name__)
def test_a_game_that_does_not_say_what_a_comparator_pays_is_refused(game):
    with pytest.raises(ValueError, match="loss_of"):
        ol.run(playing(game), FEES[:5], comparator=BestExpert())
