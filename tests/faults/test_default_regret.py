"""Under the gradient trick, `regret` is the true regret or an error, and never the surrogate."""

import copy
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import olearn_jax as ol
from olearn_jax.adversaries import Table
from olearn_jax.comparators import (
    BestMixture,
    BestSwap,
    RankedExpert,
    Surrogate,
    WorstInterval,
    _fixed,
)
from olearn_jax.losses import Square
from olearn_jax.sets import Ball, Box

RANDOM = np.random.default_rng(0)
X = RANDOM.random((60, 3))
Y = X @ [0.6, 0.4, 0] + RANDOM.normal(size=60) / 10
TABLE, ENDS = Table(Y, advice=X), np.array([7, 30, 60])
LEARNER = ol.GradientTrick(ol.Hedge(1.0), Square())
EXPERTS = (X - Y[:, None]) ** 2
CURE = r"true regret cannot be found.*Surrogate\(\)"


def hedge_on_gradients(advice=X):
    """Each round's loss, and its linearised regret against each expert."""
    totals, losses, regrets = np.zeros(advice.shape[1]), [], []
    for x, y in zip(advice, Y, strict=True):
        weights = np.exp(-totals) / np.exp(-totals).sum()
        gradient = 2 * (weights @ x - y) * x
        totals += gradient
        losses.append((weights @ x - y) ** 2)
        regrets.append(weights @ gradient - gradient)
    return np.array(losses), np.array(regrets)


def least_mixture(rounds=60, advice=X):
    size = advice.shape[1]
    return minimize(
        lambda w: ((advice[:rounds] @ w - Y[:rounds]) ** 2).sum(),
        np.full(size, 1 / size),
        bounds=[(0, 1)] * size,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        options={"ftol": 1e-14},
    ).fun


LOSSES, LINEARISED = hedge_on_gradients()
REGRETS = LOSSES.cumsum()[ENDS - 1] - [least_mixture(n) for n in ENDS]
BY_ROUND, SURROGATES = LOSSES[:, None] - EXPERTS, LINEARISED.cumsum(0).max(1)[ENDS - 1]


def test_a_run_solves_its_regret_when_it_is_read(monkeypatch):
    solves, solve = [], _fixed.best_points
    monkeypatch.setattr(_fixed, "best_points", lambda *x: solves.append(1) or solve(*x))
    outcomes = Y.copy()
    result = ol.run(LEARNER, Table(outcomes, advice=X))
    outcomes[:] = 0
    assert result.bound.valid and result.comparator == "best mixture"
    assert_allclose(result.surrogate_regret, SURROGATES[-1])
    assert_allclose(result.expert_regret, BY_ROUND.sum(0))
    assert not solves
    assert_allclose([result.regret, result.expected_regret], REGRETS[-1], 1e-6)
    assert f"regret={result.regret:.6g}" in repr(result) and len(solves) == 1


def test_histories_are_true_too():
    history = ol.run(LEARNER, TABLE, record=["regret", "expert_regret", "surrogate_regret"]).history
    assert history.keys() == {"regret", "expert_regret", "surrogate_regret"}
    assert_allclose(history["regret"][ENDS - 1], REGRETS, 1e-6)
    assert_allclose(history["surrogate_regret"][ENDS - 1], SURROGATES)
    assert_allclose(history["expert_regret"], BY_ROUND.cumsum(0))


def test_a_study_has_both_regrets_and_the_surrogate_solves_nothing(monkeypatch, tmp_path):
    options = {"checkpoints": ENDS, "record": "expert_regret", "folder": tmp_path}
    learners = {"trick": LEARNER, "convex": ol.Convex(ol.Hedge(1.0), Square())}
    study = ol.sweep(learners, TABLE, **options)
    trick, convex = study.sel(learner="trick"), study.sel(learner="convex")
    assert list(study["comparator"]) == ["best mixture", "best expert"]
    assert_allclose(trick["regret_curve"], REGRETS, 1e-6)
    assert_allclose(trick["surrogate_regret_curve"], SURROGATES)
    assert_allclose(trick["expert_regret_curve"], BY_ROUND.cumsum(0)[ENDS - 1])
    assert_allclose(convex["surrogate_regret"], convex["regret"])
    table = ol.stats.summary(study, holdout=0)
    assert_allclose(table.loc["trick", "regret"], REGRETS[-1], 1e-6)

    monkeypatch.delattr(_fixed, "best_points")
    online = ol.sweep(learners, TABLE, comparator=Surrogate(), **options)
    assert list(online["comparator"]) == ["best mixture (linearised)", "best expert"]
    assert_allclose(online["regret_curve"], study["surrogate_regret_curve"])


def test_a_point_learner_on_the_whole_space_is_against_least_squares():
    learner = ol.GradientTrick(ol.GradientDescent(Box(-np.inf, np.inf), 0.1), Square())
    result = ol.run(learner, Table(Y, features=X))
    assert_allclose(result.loss - result.regret, np.linalg.lstsq(X, Y)[1][0])
    assert result.surrogate_regret == np.inf and result.expert_regret is None
    assert result.comparator == "best point"


def test_bare_gradients_have_no_curvature():
    learner = ol.StronglyConvexDescent(Ball(1.0), 1.0)
    result, study = ol.run(learner, X - 0.5), ol.sweep(learner, X - 0.5)
    expected = result.loss + np.linalg.norm((X - 0.5).sum(0))
    assert_allclose([result.regret, study["regret"]], expected)
    assert result.surrogate_regret < expected
    assert not result.bound.valid and not study["valid"]


@pytest.mark.slow
def test_the_regret_has_a_gradient_on_concrete_data():
    def of(name):
        return lambda eta: getattr(ol.run(LEARNER.replace(learner=ol.Hedge(eta)), TABLE), name)

    value, slope = jax.value_and_grad(of("regret"))(1.0)
    assert_allclose([value, slope], [REGRETS[-1], jax.grad(of("loss"))(1.0)], 1e-4)


def test_traced_and_continued_games_name_the_cure():
    traced = jax.jit(ol.run)(LEARNER, TABLE)
    continued = ol.run(LEARNER, TABLE, start=ol.run(LEARNER, TABLE))
    for result in traced, continued:
        for name in "regret", "expected_regret", "expert_regret":
            with pytest.raises(ValueError, match=CURE):
                getattr(result, name)
        assert "surrogate_regret=" in repr(result)
    assert_allclose(traced.surrogate_regret, SURROGATES[-1], 1e-4)
    with pytest.raises(ValueError, match=CURE):
        jax.jit(lambda table: ol.run(LEARNER, table).regret)(TABLE)


def bent(action, outcome):
    return jnp.sin(9 * action) * outcome


@pytest.mark.parametrize(
    ("learner", "adversary", "rounds", "cause"),
    [
        pytest.param(
            LEARNER.replace(loss=bent), TABLE, None, "not convex", marks=pytest.mark.slow, id="bent"
        ),
        pytest.param(
            ol.GradientTrick(ol.GradientDescent(Box(-np.inf, np.inf), 0.1), ol.losses.Dot()),
            X,
            None,
            "no best point",
            marks=pytest.mark.slow,
            id="unbounded",
        ),
        pytest.param(LEARNER, Table(Y, advice=np.tile(X, 400)), None, "limits", id="wide"),
    ],
)
def test_a_regret_that_cannot_be_had_is_refused(learner, adversary, rounds, cause):
    result = ol.run(learner, adversary, rounds=rounds)
    with pytest.raises(ValueError, match=f"{cause}.*Surrogate"):
        _ = result.regret
    with pytest.raises(ValueError, match=f"{cause}.*Surrogate"):
        ol.sweep(learner, adversary, rounds=rounds)


def test_a_sweep_that_is_too_long_to_solve_is_refused_before_it_is_played():
    with pytest.raises(ValueError, match=CURE):
        ol.sweep(LEARNER, ol.adversaries.NoisyAdvice(3), rounds=10**9)


@pytest.mark.slow
def test_sleepers_count_their_own_rounds_and_have_no_best_mixture():
    advice = np.where(np.arange(180).reshape(60, 3) % 7 == 0, np.nan, X)
    game = LEARNER.replace(learner=ol.Specialists(ol.Hedge(1.0))), Table(Y, advice=advice)
    result, losses = ol.run(*game), ol.run(*game, record="losses").history["losses"]
    expected = np.nansum(losses[:, None] - (advice - Y[:, None]) ** 2, 0)
    assert_allclose(result.expert_regret, expected)
    for call in (lambda: result.regret), (lambda: ol.sweep(*game)):
        with pytest.raises(ValueError, match=r"sleeping.*RankedExpert.*Surrogate"):
            call()
    study = ol.sweep(*game, comparator=RankedExpert(1), record="expert_regret")
    assert_allclose([study["regret"], *study["expert_regret"]], [expected.max(), *expected])


@pytest.mark.slow
def test_online_comparators_use_the_real_loss():
    totals = np.vstack([np.zeros(3), BY_ROUND.cumsum(0)])
    worst = max((totals[b] - totals[a]).max() for b in range(61) for a in range(b))
    for comparator, expected in (WorstInterval(), worst), (RankedExpert(2), np.median(totals[-1])):
        result = ol.run(LEARNER, TABLE, comparator=comparator)
        study = ol.sweep(LEARNER, TABLE, comparator=comparator)
        assert_allclose([result.regret, study["regret"]], expected)
        assert "linearised" not in result.comparator
    with pytest.raises(ValueError, match=r"Surrogate\(ol.comparators.BestSwap"):
        ol.sweep(LEARNER, TABLE, comparator=BestSwap())
    ranked = ol.run(LEARNER, TABLE, comparator=Surrogate(RankedExpert(2)))
    assert_allclose(ranked.regret, np.median(LINEARISED.sum(0)))
    assert ranked.comparator == "expert of rank 2 (linearised)"


@pytest.mark.slow
def test_a_pool_is_against_the_best_mixture_of_its_members():
    members = [ol.GradientTrick(ol.Hedge(eta), Square()) for eta in (0.1, 30)]
    forecasts = np.transpose(
        [ol.run(x, TABLE, record="actions").history["actions"] for x in members]
    )
    losses, _ = hedge_on_gradients(forecasts)
    pool = ol.Pool(members, LEARNER)
    result, study = ol.run(pool, TABLE), ol.sweep(pool, TABLE, record="expert_regret")
    assert_allclose([result.regret, study["regret"]], losses.sum() - least_mixture(60, forecasts))
    each = losses.sum() - ((forecasts - Y[:, None]) ** 2).sum(0)
    assert_allclose([result.expert_regret, study["expert_regret"]], [each, each])
    assert result.comparator == study["comparator"] == "best mixture of members"
    given = ol.sweep(pool, TABLE, comparator=BestMixture(), record="expert_regret")
    assert_allclose(
        [given["regret"], *given["expert_regret"]], [losses.sum() - least_mixture(), *each]
    )


@pytest.mark.slow
def test_an_adversary_that_reacts_is_played_again():
    class Contrary(Table):
        def react(self, outcome, weights, context, memory):
            return (weights @ context.advice < 0.5).astype(outcome.dtype), memory

    game = LEARNER, Contrary(Y, advice=X)
    expected = ol.run(*game, comparator=BestMixture()).regret
    assert_allclose([ol.run(*game).regret, ol.sweep(*game)["regret"]], expected)


@pytest.mark.slow
def test_a_loss_is_solved_as_it_was_played(monkeypatch):
    scale, factors = 1.0, np.full(2, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(
            _fixed, "best_points", lambda *_: pytest.fail("it was solved before it was read")
        )
        learner = LEARNER.replace(loss=lambda a, y: scale * (factors * (a - y) ** 2).sum())
        result = ol.run(learner, TABLE)
    scale, factors[:] = 5.0, 3.0
    for each in result, pickle.loads(pickle.dumps(result)):
        assert_allclose([each.regret, *each.expert_regret], [REGRETS[-1], *BY_ROUND.sum(0)], 1e-6)


def test_a_result_pickles_with_its_regret_and_without_its_table():
    result = ol.run(LEARNER, TABLE)
    pickled = pickle.dumps(result)
    assert X.tobytes() not in pickled
    for each in pickle.loads(pickled), copy.deepcopy(result):
        assert_allclose([each.regret, *each.expert_regret], [REGRETS[-1], *BY_ROUND.sum(0)], 1e-6)
        chex.assert_trees_all_equal(each.state, result.state)
        assert ol.run(LEARNER, TABLE, start=each).bound.valid


@pytest.mark.slow
def test_tuning_reports_the_true_regret():
    tuned = ol.tune(LEARNER, TABLE, "eta", steps=3)
    assert_allclose(tuned.history[0], REGRETS[-1], 1e-6)
    assert_allclose(tuned.regret, ol.run(tuned.learner, TABLE).regret, 1e-6)
    online = ol.tune(LEARNER, TABLE, "eta", steps=1, comparator=Surrogate())
    assert_allclose(online.history[0], SURROGATES[-1])


def test_tuning_refuses_a_field_that_moves_the_best_point():
    learner = ol.GradientTrick(ol.GradientDescent(Ball(1.0), 0.1), Square())
    with pytest.raises(ValueError, match=r"change the domain.*Surrogate"):
        ol.tune(learner, Table(Y, features=X), "domain.radius")


def test_start_takes_a_result_and_no_state():
    with pytest.raises(TypeError, match="write start=result"):
        ol.run(LEARNER, TABLE, start=LEARNER.init(3))
