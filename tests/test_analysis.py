"""Worst cases, audits, tuning and matrix games."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import olearn_jax as ol
from olearn_jax._analysis import search
from olearn_jax._analysis.attack import Attack
from olearn_jax._engine import scans

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("learner", "experts", "rounds", "budget", "least"),
    [
        (ol.Hedge(horizon=100), 2, 100, 10**6, 0.99 * 5.550906),
        pytest.param(ol.Hedge(horizon=40), 3, 40, 4 * 10**6, 0.99 * 4.429962, marks=SLOW),
        (ol.FollowTheLeader(), 2, 100, 10**6, 49),
        pytest.param(ol.Hedge(horizon=20), 8, 20, 10**6, 0.8 * (10 * np.log(8)) ** 0.5, marks=SLOW),
    ],
    ids=["two experts", "three experts", "leader", "eight experts"],
)
def test_worst_cases(learner, experts, rounds, budget, least):
    worst = ol.worst_case(learner, experts=experts, rounds=rounds, budget=budget)
    assert worst.losses.shape == (rounds, experts)
    assert 0 <= worst.losses.min() <= worst.losses.max() <= 1
    assert least <= worst.regret == ol.run(learner, worst.losses).regret <= worst.bound


class Incremental(ol.Learner):
    """Applies a decreasing rate round by round, in a loop that has no reverse gradient."""

    def init(self, size, key=None):
        return jnp.zeros(size), jnp.ones(())

    def predict(self, state):
        return jax.nn.softmax(state[0])

    def update(self, state, losses):
        scores = jax.lax.while_loop(
            lambda x: x.min() > 0, lambda x: x - 1, state[0] - losses / jnp.sqrt(state[1])
        )
        return scores, state[1] + 1


@pytest.mark.slow
def test_a_learner_without_gradients_is_searched_too():
    assert ol.worst_case(Incremental(), experts=2, rounds=8, budget=200_000).regret > 2


@pytest.mark.slow
def test_the_linear_updates_bound_is_refuted_for_hedge():
    def claim(run):
        return 0.5 * run.best_loss + jnp.log(run.experts) / 0.5

    found = ol.audit(ol.Hedge(0.5), claim, experts=2, rounds=40, budget=200_000)
    assert found.refuted
    assert_allclose([len(found.losses), found.regret, found.bound], (5, 1.448111, 1.386294), 1e-6)
    assert not ol.audit(
        ol.MultiplicativeWeights(0.5), claim, experts=2, rounds=8, budget=10**4
    ).refuted


def test_an_incremental_rate_is_refuted(x64):
    def claim(run):
        return (jnp.log(run.experts) + 0.25) * jnp.sqrt(run.rounds)

    found = ol.audit(Incremental(), claim, experts=2, rounds=60, budget=10**6)
    assert found.refuted
    assert (
        ol.run(Incremental(), found.losses).regret > (np.log(2) + 0.25) * len(found.losses) ** 0.5
    )


def test_an_audit_that_finds_nothing_says_so():
    found = ol.audit(ol.Hedge(1.0), 2.0, experts=2, rounds=4, anytime=False, budget=10**4)
    assert "evidence and not proof" in str(found)
    assert found.ratio == pytest.approx(found.regret / 2)
    with pytest.raises(ValueError, match="no finite, valid bound"):
        ol.audit(ol.MLPoly(scale_free=True), experts=2, rounds=4, budget=100)


def test_tuning_matches_a_grid():
    adversary, games = ol.adversaries.Switching(4, period=100), {"rounds": 600, "seeds": 8}
    tuned = ol.tune(ol.FixedShare(1.0, 0.1), adversary, ("eta", "alpha"), **games)
    rates, shares = ol.grid(np.geomspace(0.01, 10, 32)), ol.grid(np.geomspace(1e-5, 0.5, 32))
    best = ol.sweep(ol.FixedShare(rates, shares), adversary, **games)["regret"].mean("seed").min()
    assert tuned.regret <= best + 0.01 * abs(best)
    assert ol.sweep(tuned.learner, adversary, **games)["regret"].mean() == pytest.approx(
        tuned.regret, 1e-4
    )


@pytest.mark.slow
def test_tuning_a_nested_prior_for_the_worst_case():
    learner = ol.Specialists(ol.AggregatingAlgorithm(1.0, prior=(0.9, 0.1)))
    tables = np.array([[[0, 50.0]], [[50, 0]], [[50, 0]]])
    tuned = ol.tune(learner, tables, "prior", objective="worst")
    assert_allclose([*tuned.learner.learner.prior, tuned.regret], (0.5, 0.5, np.log(2)), atol=1e-3)
    with pytest.raises(ValueError, match=r"learner\.eta"):
        ol.tune(learner, tables, "rate")


def test_a_gradient_through_a_million_rounds_keeps_little():
    def regret(eta):
        return ol.run(ol.Hedge(eta), ol.adversaries.Bernoulli(100), rounds=10**6).regret

    memory = jax.jit(jax.grad(regret)).lower(0.1).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20e6  # One table of weights would be 400 MB.


def test_game_values_agree_with_a_linear_programme(x64):
    games = np.random.default_rng(0).uniform(-1, 1, (6, 4, 5))
    found = ol.zero_sum(ol.OptimisticHedge(0.25), ol.OptimisticHedge(0.25), games, rounds=8000)
    for game, value, gap in zip(games, found.value, found.gap, strict=True):
        rows, bounds = np.column_stack([game.T, -np.ones(5)]), [(0, 1)] * 4 + [(None, None)]
        exact = linprog(np.eye(5)[4], rows, np.zeros(5), [[1, 1, 1, 1, 0]], [1], bounds).fun
        assert abs(value - exact) <= gap / 2 + 1e-12
    total_regret = np.asarray(found.gap_curve) * np.arange(1, 8001)
    assert total_regret.max() < 1.5 * np.log(4 * 5) / 0.25


@pytest.mark.parametrize(("count", "wrap"), [(1, None), (19, None), (3, jax.jit)])
def test_a_game_is_played_as_a_plain_loop_plays_it(count, wrap, monkeypatch):
    monkeypatch.setattr(scans, "_CYCLES_IN_A_CALL", 10_000)  # So that a game takes several calls.
    games = 100 + np.random.default_rng(0).random((count, 3, 4), np.float32)
    play = functools.partial(ol.zero_sum, ol.Hedge(0.5), ol.MultiplicativeWeights(0.25), rounds=200)
    found = (wrap or (lambda f: f))(play)(games)
    for n, game in enumerate(games.astype(float)):
        x, y, played = np.ones(3) / 3, np.ones(4) / 4, []
        for _ in range(200):
            played.append(np.append(x, y))
            losses = (game.max() - x @ game) / np.ptp(game)
            x, y = x * np.exp(-0.5 * (game - 100) @ y), y * (1 - 0.25 * losses)
            x, y = x / x.sum(), y / y.sum()
        x, y = np.split(np.cumsum(played, 0) / np.arange(1, 201)[:, None], [3], 1)
        lower, upper = (y @ game.T).min(1), (x @ game).max(1)
        assert_allclose(found.gap_curve[n], upper - lower, atol=2e-4)
        assert_allclose([*found.row[n], *found.column[n]], [*x[-1], *y[-1]], atol=2e-4)
        assert_allclose(found.value[n], (lower[-1] + upper[-1]) / 2, atol=2e-4)


def test_a_game_is_moved_into_a_learners_range():
    found = ol.zero_sum(
        ol.AdaptMLProd(), ol.RegretMatching(), [[300, -100], [-100, 100]], rounds=4000
    )
    assert_allclose(found.row, (1 / 3, 2 / 3), atol=0.02)
    assert abs(found.value - 100 / 3) <= found.gap / 2


def test_a_search_keeps_to_its_budget(monkeypatch):
    def counted(attack, *given):
        steps.append(1)
        return branch(attack, *given)

    steps, branch = [], Attack.branch
    monkeypatch.setattr(Attack, "branch", counted)
    monkeypatch.setattr(search, "_FEWEST_STEPS", 10)
    found = ol.worst_case(ol.FollowTheLeader(), experts=2, rounds=100_000, budget=1000)
    assert len(steps) == 20 and found.losses.shape == (100_000, 2)
