"""A sweep draws and solves its sequences in batches, with nothing for XLA to compile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, minimize

import olearn_jax as ol
from olearn_jax._sweep.results import true_regret
from olearn_jax.adversaries import LinearRegression, LogisticRegression, NoisyAdvice, RandomMarket
from olearn_jax.comparators import BestMixture
from olearn_jax.losses import Logistic, Square
from olearn_jax.sets import Ball, Box, Polyhedron, Simplex
from tests.sampling import sequence_of

ENDS = [2, 15, 40]


def descent(domain, loss):
    return ol.GradientTrick(ol.GradientDescent(domain, 0.1), loss)


def square(u, y, context):
    return (((context.features if context.advice is None else context.advice) @ u - y) ** 2).sum()


def logistic(u, y, context):
    return np.logaddexp(0, -y * (context.features @ u)).sum()


def wealth(u, relatives, context):
    return -np.log(relatives @ u).sum()


CASES = {
    "square, ball": (descent(Ball(0.5), Square()), LinearRegression(4), square),
    "logistic, box": (descent(Box(-1, 2), Logistic()), LogisticRegression(4), logistic),
    "mixture": (ol.GradientTrick(ol.Hedge(1.0), Square()), NoisyAdvice(4), square),
    "portfolio": (ol.SoftBayes(0.1), RandomMarket(4), wealth),
}


@pytest.mark.parametrize("name", CASES)
def test_each_seed_has_its_own_best_point_and_xla_compiles_nothing(name, compilations, monkeypatch):
    monkeypatch.setattr(true_regret, "_NUMBERS_AT_ONCE", 3 * 40 * 5)  # The last batch is short.
    learner, adversary, total = CASES[name]
    options = {"comparator": BestMixture()} if name == "portfolio" else {}
    study = ol.sweep(learner, adversary, rounds=40, seeds=5, checkpoints=ENDS, **options)
    assert "xla" not in compilations

    def least(seed, end):
        outcomes, context, *_ = sequence_of(adversary, np.uint32(seed), end, np.dtype("float32"))
        limits = (learner.game.domain or Simplex()).constraints(4)
        given = outcomes.astype(float), context
        return minimize(total, np.full(4, 0.25), given, "SLSQP", tol=1e-13, **limits).fun

    expected = [[least(seed, end) for end in ENDS] for seed in range(5)]
    assert_allclose(study["loss_curve"] - study["regret_curve"], expected, atol=1e-5)


def test_a_masked_table_leaves_the_others_their_best_points():
    tables = np.random.default_rng(0).uniform(0.5, 1.5, (3, 40, 4))
    clean = ol.sweep(ol.SoftBayes(0.1), tables, comparator=BestMixture())["regret"].values
    tables[1, 7] = np.nan
    with pytest.warns(match="NaN"):
        study = ol.sweep(ol.SoftBayes(0.1), tables, comparator=BestMixture(), on_nan="mask")
    assert_allclose(study["regret"], clean * [1, np.nan, 1])


def test_a_polyhedron_away_from_0_has_its_best_point_on_features_1e12_apart():
    """The search starts where the logistic loss is so large that it has no curvature."""
    random = np.random.default_rng(15)
    normals = random.normal(size=(7, 3))
    normals[-1] = -normals[:-1].sum(0)
    offsets = random.random(7) + 0.1 - normals @ random.normal(size=3)
    plain = random.normal(size=(200, 3))
    features, labels = plain * [1, 1e6, 1e-6], np.sign(plain.sum(1) + random.normal(size=200))
    learner = ol.GradientTrick(ol.GradientDescent(Polyhedron(normals, offsets), 1e-30), Logistic())
    result = ol.run(learner, ol.adversaries.Table(labels, features=features))
    units = np.array([1, 1e-6, 1])
    best = minimize(
        lambda u: np.logaddexp(0, -labels * (features @ (units * u))).sum(),
        np.zeros(3),
        constraints=LinearConstraint(normals * units, ub=offsets),
    )
    assert_allclose(result.regret, result.loss - best.fun, rtol=1e-9)
