"""The comparators, against reference values, brute force and closed forms."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar, nnls

import olearn_jax as ol
from olearn_jax._protocol.games import Game
from olearn_jax.adversaries import Table
from olearn_jax.comparators import BestExpert, BestMixture, BestPoint, BestSequence, Moving

SQUARE, PINBALL, WEALTH = ol.losses.Square(), ol.losses.Pinball(0.9), ol.losses.LogWealth()
EVERYWHERE = ol.sets.Box(-np.inf, np.inf)
NOTHING = ol.Context()
SHIFTING = np.array([[0.0, 1], [0, 1], [1, 0], [1, 0]])


@pytest.fixture(scope="module")
def electric(shared):
    table = pd.read_csv(shared("data/electric_experts.csv")).to_numpy() / 1000
    return table[:, 0], ol.Context(advice=table[:, 1:])


def regression(seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(112, 3))
    return features @ [1, -2, 0.5] + random.normal(size=112), features


@pytest.mark.parametrize(
    ("name", "comparator", "loss"),
    [
        ("expert_square", BestExpert(), SQUARE),
        ("expert_pinball", BestExpert(), PINBALL),
        ("convex_square", BestMixture(), SQUARE),
        ("convex_pinball", BestMixture(), PINBALL),
        ("linear_square", BestPoint(EVERYWHERE), SQUARE),
        ("linear_square", BestPoint(ol.sets.Subspace(np.eye(3))), SQUARE),
    ],
)
def test_matches_operas_oracle(shared, electric, name, comparator, loss):
    mean, *weights = pd.read_csv(shared(f"expected/opera/oracle_{name}_all.csv")).iloc[0]
    solution = comparator.solve(Game(loss), *electric)
    np.testing.assert_allclose([solution.loss / 112, *solution.point], [mean, *weights], atol=1e-6)
    assert 0 <= solution.gap < 1e-6


@pytest.mark.parametrize(("name", "loss"), [("square", SQUARE), ("pinball", PINBALL)])
def test_matches_operas_shifting_oracle(shared, electric, name, loss):
    expected = pd.read_csv(shared(f"expected/opera/oracle_shifting_{name}_all.csv"))
    found = [BestSequence(m).solve(Game(loss), *electric).loss / 112 for m in expected.max_switches]
    np.testing.assert_allclose(found, expected.mean_loss, atol=1e-9)


@pytest.mark.parametrize("loss", [SQUARE, ol.losses.Absolute()], ids=["square", "absolute"])
@pytest.mark.parametrize("comparator", [BestMixture(), BestPoint(EVERYWHERE)], ids=repr)
def test_units_do_not_matter(electric, comparator, loss):
    outcomes, context = electric
    plain = comparator.solve(Game(loss), outcomes, context)
    for unit in (1e-8, 1e8):
        scaled = comparator.solve(
            Game(loss), unit * outcomes, ol.Context(advice=unit * context.advice)
        )
        np.testing.assert_allclose(scaled.point, plain.point, atol=1e-6)
        assert scaled.gap <= 1e-6 * scaled.loss


def test_many_nearly_equal_experts(shared):
    table = pd.read_csv(shared("data/regional_load_experts.csv")).select_dtypes("number")
    outcomes, advice = table.pop("y").to_numpy(float), table.to_numpy(float)
    mixture = BestMixture().solve(Game(SQUARE), outcomes, ol.Context(advice=advice))
    errors = np.vstack([advice - outcomes[:, None], np.full(advice.shape[1], 1e4)])
    masses, _ = nnls(errors, np.r_[np.zeros(len(advice)), 1e4])
    least = ((advice @ masses / masses.sum() - outcomes) ** 2).sum()
    assert mixture.loss == pytest.approx(least, rel=1e-9)
    assert mixture.gap < 1e-6 * least
    linear = BestPoint(EVERYWHERE).solve(Game(SQUARE), outcomes, ol.Context(advice=advice))
    least = ((advice @ np.linalg.lstsq(advice, outcomes)[0] - outcomes) ** 2).sum()
    assert linear.loss == pytest.approx(least, rel=1e-6)


def test_a_mixture_beats_every_expert():
    table = Table(np.zeros(3), advice=np.tile([-1.0, 1.0], (3, 1)))
    learner = ol.Convex(ol.Hedge(np.log(2)), SQUARE)
    assert ol.run(learner, table, comparator=BestExpert()).regret == pytest.approx(-3)
    result = ol.run(learner, table, comparator=BestMixture())
    assert result.regret == pytest.approx(0, abs=1e-9)
    assert result.comparator == "best mixture"
    assert not result.bound.valid


@pytest.mark.parametrize(
    ("relatives", "weights", "wealth"),
    [
        ([[1, 2], [1, 0.5]], [0.5, 0.5], 1.125),
        ([[1, 2], [1, 2]], [0, 1], 4),
        ([[1, 0], [0, 1]], [0.5, 0.5], 0.25),
        ([[1, 1], [1, 1]], [0.5, 0.5], 1),
        ([[1, 2], [0, 0]], [0.5, 0.5], 0),
    ],
)
def test_best_portfolio(relatives, weights, wealth):
    solution = BestMixture().solve(Game(WEALTH), np.array(relatives), NOTHING)
    np.testing.assert_allclose(
        [np.exp(-solution.loss), *solution.point], [wealth, *weights], 0, 1e-8
    )


def test_least_squares_in_a_ball_is_ridge_regression():
    outcomes, features = regression()
    ridge = np.linalg.solve(features.T @ features + 50 * np.eye(3), features.T @ outcomes)
    game = Game(SQUARE, ol.sets.Ball(np.linalg.norm(ridge)))
    solution = BestPoint().solve(game, outcomes, ol.Context(advice=features))
    np.testing.assert_allclose(solution.point, ridge, atol=1e-7)


def test_repeated_features_do_not_matter():
    outcomes, features = regression()
    features[:, 2] = features[:, 0]
    solution = BestPoint(EVERYWHERE).solve(Game(SQUARE), outcomes, ol.Context(advice=features))
    least = ((features @ np.linalg.lstsq(features, outcomes)[0] - outcomes) ** 2).sum()
    assert solution.loss == pytest.approx(least, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("domain", [EVERYWHERE, ol.sets.Ball(1.0), ol.sets.Simplex()], ids=repr)
def test_a_users_kinked_loss_is_solved_as_the_built_in_one(domain):
    outcomes, features = regression()
    own = ol.losses.Custom(lambda action, outcome: abs(action - outcome))
    first, second = (
        BestPoint(domain).solve(Game(loss), outcomes, ol.Context(advice=features))
        for loss in (own, ol.losses.Absolute())
    )
    assert first.loss == pytest.approx(second.loss, abs=1e-6)
    assert max(first.gap, second.gap) < 1e-5
    others = np.random.default_rng(0).normal(second.point, 0.01, (100, 3))
    others = np.asarray(jax.vmap(domain.project)(others))
    assert abs(others @ features.T - outcomes).sum(1).min() >= second.loss - 1e-4


def test_hinge_loss_on_a_line():
    outcomes, features = regression()
    labels, feature = np.sign(outcomes), features[:, :1]
    least = minimize_scalar(
        lambda u: np.maximum(1 - labels * feature[:, 0] * u, 0).sum(), tol=1e-12
    )
    game = Game(ol.losses.Hinge(), EVERYWHERE)
    solution = BestPoint().solve(game, labels, ol.Context(features=feature))
    assert solution.loss == pytest.approx(least.fun, abs=1e-6)


def test_dot_loss_has_a_closed_form():
    gradients = np.array([[3.0, 0], [0, 4]])
    solution = BestPoint().solve(Game(domain=ol.sets.Ball(2.0)), gradients, NOTHING)
    np.testing.assert_allclose([solution.loss, *solution.point], [-10, -1.2, -1.6])
    assert BestPoint(EVERYWHERE).solve(Game(), gradients, NOTHING).loss == -np.inf
    assert BestMixture().solve(Game(), gradients, NOTHING).point.tolist() == [1, 0]


def test_one_switch_removes_the_loss():
    assert BestSequence(0).solve(Game(), SHIFTING, NOTHING).loss == 2
    result = ol.run(ol.FixedShare(1.0, 0.25), SHIFTING, comparator=BestSequence(1))
    assert result.solution.loss == 0
    assert result.solution.point.tolist() == [0, 0, 1, 1]
    assert result.bound.valid
    assert result.regret == result.loss <= result.bound.value


@pytest.mark.parametrize("seed", range(10))
def test_best_sequence_against_brute_force(seed):
    random = np.random.default_rng(seed)
    losses = np.where(random.random((7, 3)) < 0.2 * (seed % 2), np.inf, random.normal(size=(7, 3)))
    paths = np.array(list(itertools.product(range(3), repeat=7)))
    totals, changes = losses[np.arange(7), paths].sum(1), (np.diff(paths) != 0).sum(1)
    for switches in range(8):
        solution = BestSequence(switches).solve(Game(), losses, NOTHING)
        assert solution.loss == pytest.approx(totals[changes <= switches].min())
        assert np.count_nonzero(np.diff(solution.point)) <= switches


def test_moving_points():
    comparator = Moving(1 - SHIFTING)
    assert comparator.movement(4)[:2] == pytest.approx((1, 2**0.5))
    assert comparator.solve(Game(), SHIFTING + 1, NOTHING).loss == 4
    with pytest.raises(ValueError, match="4 points, but there are 3 rounds"):
        ol.run(ol.Hedge(1.0), SHIFTING[:3], comparator=comparator)
    with pytest.raises(ValueError, match="round 1 is outside"):
        Moving(2 * SHIFTING).solve(Game(), SHIFTING, NOTHING)
    with pytest.raises(ValueError, match=r"shape \(4, 2\)"):
        Moving(np.ones((4, 1))).solve(Game(), SHIFTING, NOTHING)


@pytest.mark.parametrize("comparator", [BestExpert(), BestMixture(), BestSequence(1)], ids=repr)
def test_sleepers_are_refused(comparator):
    gapped = np.where([[0, 0], [0, 0], [1, 0], [0, 0]], np.nan, SHIFTING)
    with pytest.raises(ValueError, match="round 3 has a sleeping expert"):
        comparator.solve(Game(), gapped, NOTHING)
    with pytest.raises(ValueError, match="round 1 has a sleeping expert"):
        comparator.solve(Game(), SHIFTING, ol.Context(awake=np.full((4, 2), 0.5)))


def test_games_without_an_answer_are_refused():
    with pytest.raises(ValueError, match="not convex"):
        BestMixture().solve(Game(ol.losses.ZeroOne()), np.ones(4), ol.Context(advice=SHIFTING))
    with pytest.raises(ValueError, match="no experts"):
        BestExpert().solve(Game(domain=ol.sets.Ball()), SHIFTING, NOTHING)
    with pytest.raises(TypeError, match="must be a set"):
        BestPoint(1.0)


def test_a_sweep_compiles_nothing_for_further_sequences(compilations):
    def loss(weights, target):
        return ((weights - target) ** 2).sum()

    learner = ol.GradientTrick(ol.Hedge(0.5), loss)
    targets = np.random.default_rng(0).dirichlet(np.ones(3), (4, 8))
    study = ol.sweep(learner, targets[:2], comparator=BestMixture())
    least = ((targets - targets.mean(1, keepdims=True)) ** 2).sum((1, 2))
    np.testing.assert_allclose(study["loss"] - study["regret"], least[:2], atol=1e-9)
    assert "xla" in compilations
    compilations.clear()
    with jax.enable_x64(True):
        assert BestMixture().solve(learner.game, targets[3], NOTHING).loss == pytest.approx(
            least[3]
        )
    assert not compilations


@pytest.mark.parametrize("play", [ol.run, ol.sweep])
def test_a_sequence_too_large_to_solve_is_refused_before_the_game(monkeypatch, play):
    monkeypatch.setattr("olearn_jax._kernel.cpu.drive", None)
    game = ol.Hedge(1), ol.adversaries.Bernoulli(10_000)
    with pytest.raises(MemoryError, match="2,000,000,000 rounds that a comparator needs"):
        play(*game, rounds=2 * 10**9, comparator=ol.comparators.BestMixture())
