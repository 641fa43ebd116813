"""Best points under the losses with a kink, against a linear programme written out in full."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

import olearn_jax as ol
from olearn_jax._protocol.games import Game
from olearn_jax.comparators import BestPoint, _best_points, _two_pieces
from olearn_jax.losses import Absolute, Custom, Hinge, Percentage, Pinball
from olearn_jax.sets import Ball, Box, HalfSpace, Reals, Simplex

LOSSES = {
    "absolute": (Absolute(), lambda y: [(1, -y), (-1, y)]),
    "pinball": (Pinball(0.9), lambda y: [(0.1, -0.1 * y), (-0.9, 0.9 * y)]),
    "percentage": (Percentage(), lambda y: [(s / abs(y), -s * y / abs(y)) for s in (1, -1)]),
    "hinge": (Hinge(), lambda y: [(0, 0 * y), (-y, 1 + 0 * y)]),
}
# With the planes A u <= b that hold the set. A ball's touches it at the point that was found.
SIGNS = 1 - 2 * np.indices((2,) * 4).reshape(4, -1).T
DOMAINS = {
    "ball": (Ball(0.7), lambda u: ([u / np.linalg.norm(u)], [0.7])),
    "wide ball": (Ball(1e6), lambda u: ([0 * u], [0])),
    "1-norm ball": (Ball(1.0, p=1), lambda u: (SIGNS, np.ones(16))),
    "box": (Box(-0.3, 0.6), lambda u: (np.r_[np.eye(4), -np.eye(4)], np.repeat([0.6, 0.3], 4))),
    "orthant": (Box(0, np.inf), lambda u: (-np.eye(4), np.zeros(4))),
    "simplex": (Simplex(), lambda u: (np.r_[-np.eye(4), SIGNS[[0, -1]]], [0, 0, 0, 0, 1, -1])),
    "reals": (Reals(), lambda u: ([0 * u], [0])),
}


@pytest.fixture
def without_cutting_planes(monkeypatch):
    monkeypatch.delattr(_two_pieces, "cutting_planes")
    monkeypatch.delattr(_best_points, "cutting_planes")


def sequence(loss, seed, rounds=1500, size=4):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rounds, size))
    y = features @ np.resize([1, -0.5, 0.2, 0], size) + random.normal(size=rounds)
    return np.sign(y) if isinstance(loss, Hinge) else y, ol.Context(features=features)


def by_programme(lines, features, normals, offsets):
    """Each round pays the higher of two lines in its action."""
    rounds, size = features.shape
    rows = [
        [np.reshape(slope, (-1, 1)) * features, -sparse.eye_array(rounds)] for slope, _ in lines
    ]
    matrix = sparse.block_array([*rows, [np.array(normals, float), None]])
    limits = np.concatenate([*(-height for _, height in lines), offsets])
    return linprog(np.r_[np.zeros(size), np.ones(rounds)], matrix, limits, bounds=(None, None)).fun


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("loss", LOSSES)
def test_each_sequence_and_prefix(loss, domain, without_cutting_planes):
    """The longest are solved from a sample, and then on the rounds that are near their kink."""
    (loss, lines), (domain, planes), ends = LOSSES[loss], DOMAINS[domain], np.array([60, 900, 1500])
    sequences = [sequence(loss, seed) for seed in range(3)]
    found = BestPoint()._solve_prefixes(Game(loss, domain), sequences, ends)
    for (y, context), best, end in zip(sequences, found, range(3), strict=True):
        y, features, point = y[: ends[end]], context.features[: ends[end]], best.points[end]
        normals, offsets = planes(point)
        assert (np.dot(normals, point) <= np.add(offsets, 1e-14)).all()
        paid = np.maximum(*(slope * (features @ point) + height for slope, height in lines(y)))
        assert_allclose(best.losses[end], paid.sum(), 1e-12)
        assert_allclose(best.losses[end], by_programme(lines(y), features, normals, offsets), 1e-6)
        assert best.whole.gap <= 1e-9 * best.whole.loss


def test_a_support_vector_machine_has_the_loss_of_its_dual(without_cutting_planes):
    """On a ball, cutting planes took minutes for this."""
    y, context = sequence(Hinge(), 0, 4000, 40)
    learner = ol.GradientTrick(ol.GradientDescent(Ball(0.3), 0.01), Hinge())
    best = ol.run(learner, ol.adversaries.Table(y, features=context.features)).solution
    signed = y[:, None] * context.features
    shortfalls = 1 - signed @ best.point
    # The slopes of the rounds on the margin are those that point the sum along the radius.
    weights, is_on = 1.0 * (shortfalls > 1e-7), abs(shortfalls) <= 1e-7
    basis = np.c_[signed[is_on].T, -best.point]
    weights[is_on] = np.linalg.lstsq(basis, -weights @ signed)[0][:-1].clip(0, 1)
    assert_allclose(best.loss, weights.sum() - 0.3 * np.linalg.norm(weights @ signed), 1e-9)


@pytest.mark.parametrize("name", ["ball", "1-norm ball", "box", "simplex"])
def test_a_users_loss_with_three_kinks(name):
    def pieces(y):
        return [(0, 0 * y), (1, -y - 0.2), (-1, y - 0.2), (3, -3 * y - 2)]

    loss = Custom(lambda a, y: jnp.max(jnp.array([slope * a + x for slope, x in pieces(y)])))
    (domain, planes), (y, context), ends = (
        DOMAINS[name],
        sequence(loss, 0, 2500),
        np.array([90, 2500]),
    )
    (best,) = BestPoint()._solve_prefixes(Game(loss, domain), [(y, context)], ends)
    for end, found, point in zip(ends, best.losses, best.points, strict=True):
        wanted = by_programme(pieces(y[:end]), context.features[:end], *planes(point))
        assert_allclose(found, wanted, 2e-6)


def test_a_model_with_a_hinge_has_the_best_point_of_the_built_in_loss(without_cutting_planes):
    def loss(params, batch):
        return jnp.maximum(0, 1 - batch[1] * (batch[0] @ params)).sum()

    (y, context), descent = sequence(Hinge(), 0, 3000, 20), ol.GradientDescent(Ball(0.5), 0.01)
    data = ol.adversaries.Dataset((context.features, y), batch=10, epochs=1)
    own = ol.run(ol.GradientTrick(descent, loss, params=np.zeros(20)), data).solution
    table = ol.adversaries.Table(y, features=context.features)
    assert_allclose(own.loss, ol.run(ol.GradientTrick(descent, Hinge()), table).solution.loss, 1e-8)


def test_forecasts_of_a_large_number_on_a_ball():
    random, ends = np.random.default_rng(1), np.arange(1, 41)
    features, y = 1e6 + random.normal(size=(40, 5)), 1e6 + random.normal(size=40)
    given = Game(Absolute(), Ball(1.0)), [(y, ol.Context(features=features))], ends
    (best,) = BestPoint()._solve_prefixes(*given)
    assert (np.diff(best.losses) > -1e-7).all()
    assert_allclose(best.losses[-1], 27.30995568, 1e-8)  # By cutting planes, with a gap of 5e-10.


def test_a_point_of_two_numbers_needs_features():
    with pytest.raises(ValueError, match="features"):
        BestPoint().solve(Game(Absolute(), Box([-1, -1], [1, 1])), np.ones(3), ol.Context())


def test_a_set_without_formulas_of_its_own():
    y, context = sequence(Absolute(), 0)
    game, lines = Game(Absolute(), HalfSpace(np.ones(4), -1.0)), LOSSES["absolute"][1](y)
    (best,) = BestPoint()._solve_prefixes(game, [(y, context)], np.array([1500]))
    assert_allclose(best.losses, by_programme(lines, context.features, [np.ones(4)], [-1]), 1e-8)


def test_a_mixture_leaves_out_the_useless_exactly():
    y = np.random.default_rng(0).normal(size=200)
    table = ol.adversaries.Table(y, advice=y[:, None] + [1, 2, 3])
    result = ol.run(ol.GradientTrick(ol.Hedge(0.1), Absolute()), table)
    assert result.solution.point.tolist() == [1, 0, 0]
