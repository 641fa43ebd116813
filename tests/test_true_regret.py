"""Regret against the best of the rounds so far, at checkpoints and in histories."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize

import olearn_jax as ol
from olearn_jax._protocol.games import Game
from olearn_jax.adversaries import Bernoulli, ChargeHeaviest, DriftingRegression, Table
from olearn_jax.comparators import BestExpert, BestPoint, BestSequence, Moving, _fixed
from olearn_jax.losses import Absolute, Custom, Hinge, Logistic, LogWealth, Pinball, Square
from olearn_jax.sets import Ball, Box, Simplex
from tests.sampling import sampled

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 3)) / 2
Y = X @ [1, -2, 0.5] + RANDOM.normal(size=600) / 2
LABELS = np.sign(Y)
ENDS = np.array([1, 2, 5, 40, 256, 257, 500, 550, 600])
EVERYWHERE = Box(-np.inf, np.inf)


def best_losses(study):
    return (study["loss_curve"] - study["regret_curve"]).values


def least_logistic(features, labels, radius):
    margins = labels[:, None] * features
    found = minimize(
        lambda u: np.logaddexp(0, -margins @ u).sum(),
        np.zeros(features.shape[1]),
        jac=lambda u: -margins.T @ (1 / (1 + np.exp(margins @ u))),
        constraints={"type": "ineq", "fun": lambda u: radius**2 - u @ u, "jac": lambda u: -2 * u},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return found.fun


def test_logistic_regret_is_against_each_prefix_solved_once_for_all(monkeypatch):
    solves, solve = [], _fixed.best_points
    monkeypatch.setattr(_fixed, "best_points", lambda *x: solves.extend(x[0]) or solve(*x))
    inner = {"a": ol.AdaGrad(Ball(4), scale=ol.grid([0.3, 1])), "b": ol.GradientDescent(Ball(4))}
    learners = {name: ol.GradientTrick(x, Logistic()) for name, x in inner.items()}
    table, options = Table(LABELS, features=X), {"comparator": BestPoint(), "seeds": 2}
    tree = ol.compare(learners, table, checkpoints=ENDS, **options)
    expected = [least_logistic(X[:n], LABELS[:n], 4) for n in ENDS]
    for name in learners:
        assert_allclose(best_losses(tree[name]) - expected, 0, atol=1e-7)
        assert (tree[name]["valid_curve"] & (tree[name]["regret"] > 0)).all()
    assert len(solves) == 1


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_least_squares_in_a_history_and_a_curve(dtype):
    game = ol.GradientTrick(ol.GradientDescent(EVERYWHERE, 0.1), Square()), Table(Y, features=X)
    expected = [((X[:n] @ np.linalg.lstsq(X[:n], Y[:n])[0] - Y[:n]) ** 2).sum() for n in ENDS]
    study = ol.sweep(*game, comparator=BestPoint(), checkpoints=ENDS, record="weights", dtype=dtype)
    assert_allclose(best_losses(study), expected, atol=1e-4 if dtype == np.float32 else 1e-9)
    history = ol.run(*game, comparator=BestPoint(), record="regret").history["regret"]
    assert_allclose(history[ENDS - 1], study["regret_curve"], atol=1e-3)


def test_a_loss_with_kinks_matches_a_linear_programme():
    def least(n):
        rows = np.hstack([X[:n], np.eye(n), -np.eye(n)])
        costs, limits = np.r_[0, 0, 0, np.ones(2 * n)], [(-1.5, 1.5)] * 3 + [(0, None)] * 2 * n
        return linprog(costs, A_eq=rows, b_eq=Y[:n], bounds=limits).fun

    given = Game(Absolute(), Box(-1.5, 1.5)), [(Y, ol.Context(features=X))], ENDS
    assert_allclose(
        BestPoint()._solve_prefixes(*given)[0].losses, list(map(least, ENDS)), atol=1e-6
    )


CASES = {
    "hinge": (Hinge(), Ball(3), LABELS, X),
    "pinball": (Pinball(0.9), Simplex(), Y, X),
    "absolute, no bounds": (Absolute(), EVERYWHERE, Y, X),
    "a user's kinks": (Custom(lambda a, y: abs(a - y)), Box(-1, 1), Y, X),
    "wealth": (LogWealth(), Simplex(), np.exp(X / 5), None),
    "logistic, separable at first": (Logistic(), EVERYWHERE, LABELS, X),
    "1-norm ball": (Logistic(), Ball(2, p=1), LABELS, X),
    "a repeated feature": (Square(), EVERYWHERE, Y, X[:, [0, 1, 0]]),
    "unlike units": (Square(), EVERYWHERE, Y, X * [1e-6, 1, 1e6]),
    "a perfect fit": (Square(), Ball(5), X @ [1, 2, 3], X),
    "a late outlier": (Square(), Ball(5), np.r_[Y[:-1], 1e7], np.r_[X[:-1], [[1e6, 0, 0]]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_warm_starts_find_what_cold_starts_do(name):
    loss, domain, outcomes, features = CASES[name]
    given = Game(loss, domain), [(outcomes, ol.Context(features=features))], ENDS[[1, 3, 6, 7, 8]]
    cold = ol.comparators.Comparator._solve_prefixes(BestPoint(), *given)[0].losses
    assert_allclose(BestPoint()._solve_prefixes(*given)[0].losses, cold, 1e-8, 1e-6)


@pytest.mark.slow
def test_further_sequences_compile_nothing(compilations):
    game = (
        ol.GradientTrick(ol.AdaGrad(Ball(4)), Logistic()),
        Table(LABELS, features=X, shuffle=True),
    )
    ol.sweep(*game, comparator=BestPoint(), checkpoints=20, seeds=[0, 1])
    compilations.clear()
    study = ol.sweep(*game, comparator=BestPoint(), checkpoints=20, seeds=[2, 3])
    assert not compilations
    assert np.ptp(best_losses(study), axis=0)[0] > 0.1 > np.ptp(best_losses(study), axis=0)[-1]


@pytest.mark.parametrize("seed", range(4))
def test_the_best_sequence_of_each_prefix_against_brute_force(seed):
    random = np.random.default_rng(seed)
    losses = np.where(random.random((6, 2)) < 0.3 * (seed % 2), np.inf, random.normal(size=(6, 2)))
    found = (
        BestSequence(1)._solve_prefixes(Game(), [(losses, ol.Context())], np.arange(1, 7))[0].losses
    )
    for rounds in range(1, 7):
        paths = np.array(list(itertools.product(range(2), repeat=rounds)))
        allowed = paths[(np.diff(paths) != 0).sum(1) <= 1]
        assert found[rounds - 1] == pytest.approx(losses[np.arange(rounds), allowed].sum(1).min())


@pytest.mark.parametrize("adversary", sampled([ChargeHeaviest(4), Bernoulli(4)], 2), ids=repr)
def test_a_curve_is_the_results_of_shorter_games(adversary):
    learner, options = ol.FixedShare(0.5, 0.1), {"comparator": BestSequence(2)}
    study = ol.sweep(learner, adversary, rounds=30, seeds=[5], checkpoints=[2, 11], **options)
    shorter = [ol.run(learner, adversary, rounds=n, seed=5, **options) for n in (2, 11, 30)]
    found = [*study["regret_curve"].values[0], study["regret"].item()]
    assert_allclose(found, [x.regret for x in shorter], 1e-5)
    assert_allclose(study["bound_curve"][0], [x.bound.value for x in shorter[:2]], 1e-5)


def test_a_subclass_that_overrides_solve_is_asked_for_each_prefix():
    class Worst(BestExpert):
        def solve(self, game, outcomes, context):
            return ol.comparators.Solution(outcomes.sum(0).max(), None, 0.0)

    study = ol.sweep(ol.Hedge(0.5), X, comparator=Worst(), checkpoints=ENDS)
    assert_allclose(best_losses(study), X.cumsum(0).max(1)[ENDS - 1], atol=1e-9)


@pytest.mark.parametrize("engine", sampled(["kernel", "xla"], 2))
def test_moving_follows_each_seeds_path_with_its_length_so_far(engine):
    learner = ol.GradientTrick(ol.GradientDescent(Ball(1), ol.grid([0.1, 0.2])), Square())
    adversary = DriftingRegression(3, ol.grid([0.0, 0.05]), noise=0.0)
    options = {"rounds": 40, "seeds": 3, "checkpoints": [15, 40], "engine": engine}
    study = ol.sweep(learner, adversary, comparator=Moving(), **options)
    assert_allclose(best_losses(study), 0, atol=1e-5)  # The path itself fits without error.
    one = learner.replace(learner=ol.GradientDescent(Ball(1), 0.2)), adversary.replace(drift=0.05)
    path = ol.run(*one, rounds=40, seed=2, comparator=Moving()).solution.point
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()[[13, 38]]
    online = ol.sweep(learner, adversary, comparator=ol.comparators.Surrogate(), **options)
    fixed = online.sel(eta=0.2, drift=0.05, seed=2)["bound_curve"]
    found = study.sel(eta=0.2, drift=0.05, seed=2)["bound_curve"]
    assert_allclose(found - fixed, (4 + 4 * lengths - 1) / (2 * 0.2), 1e-5)


@pytest.mark.parametrize("comparator", [None, BestPoint()], ids=repr)
@pytest.mark.parametrize(("loss", "rounds"), [(Square(), 20_001), (Absolute(), 2001)], ids=repr)
def test_a_history_that_is_too_long_to_solve_is_refused(loss, rounds, comparator):
    table = Table(np.resize(Y, rounds), features=np.resize(X, (rounds, 3)))
    learner = ol.GradientTrick(ol.GradientDescent(Ball(1), 0.1), loss)
    for play in (ol.run, ol.sweep) if comparator is None else (ol.run,):
        with pytest.raises(ValueError, match=f"at most {rounds - 1:,}.*checkpoints="):
            play(learner, table, comparator=comparator, record="regret")


def test_a_history_is_refused_if_the_comparator_needs_all_the_rounds():
    class Fixed(ol.comparators.Comparator):
        name = "fixed"

        def solve(self, game, outcomes, context):
            return ol.comparators.Solution(np.ones(600) @ outcomes[:, 0], None, 0.0)

    with pytest.raises(ValueError, match="cannot be solved for a part of the game"):
        ol.run(ol.Hedge(0.5), X, comparator=Fixed(), record="regret")


def test_wrong_comparators_name_the_cure():
    grid = ol.grid([1, 2])
    for build in (Moving, BestSequence, lambda x: BestPoint(Ball(x))):
        with pytest.raises(TypeError, match="once for each value"):
            build(grid)
    with pytest.raises(TypeError, match=r"Moving\(\) with no points"):
        Moving(DriftingRegression(2))
    with pytest.raises(TypeError, match="Bernoulli has none"):
        ol.sweep(ol.Hedge(), Bernoulli(2), rounds=5, comparator=Moving())
