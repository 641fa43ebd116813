"""Self-play, against a float64 NumPy loop and the worked examples."""

import contextlib
import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import olearn_jax as ol
from olearn_jax._engine.devices import numbers_drawn
from olearn_jax.payoffs import NormalForm, RandomZeroSum, ZeroSum
from olearn_jax.sets import Simplex
from tests.test_folders import stopped_after

SMALL = np.array([[2.0, -1], [-1, 1]])
MATRICES = np.random.default_rng(0).uniform(-1, 1, (3, 3, 4))
TENSORS = np.random.default_rng(1).random((3, 2, 3, 2))
RATES = ol.grid([0.1, 0.3, 3.0], name="eta")
PREDICTIVE = ol.RegretMatching(plus=True, predictive=True)


def hedge(eta, guesses=False):
    def strategy(losses, played):
        logits = -eta * (losses.sum(0) + guesses * losses[-1:].sum(0))
        masses = np.exp(logits - logits.max())
        return masses / masses.sum()

    return strategy


def matching_plus(guesses):
    def strategy(losses, played):
        total = r = np.zeros(losses.shape[1])
        for own, weights in zip(losses, played, strict=True):
            total = np.maximum(total + (r := weights @ own - own), 0)
        masses = np.maximum(total + guesses * r, 0)
        return masses / masses.sum() if masses.any() else np.ones(len(r)) / len(r)

    return strategy


def plain_loop(rules, tensors, rounds, alternate=False, power=0):
    """It keeps the whole joint law of the play, and takes each gap from its definition."""
    sizes, players = tensors.shape[1:], range(len(rules))
    losses, played = ([np.zeros((0, size)) for size in sizes] for _ in range(2))

    def against(i, law):
        others = tuple(j for j in players if j != i)
        return (tensors[i] * law.sum(i, keepdims=True)).sum(others)

    def gap(law):
        gains = [(tensors[i] * law).sum() - against(i, law).min() for i in players]
        return sum(gains) if (tensors.sum(0) == 0).all() else max(gains)

    def product(strategies):
        return functools.reduce(np.multiply.outer, strategies)

    laws = []
    for _ in range(rounds):
        now = [rules[i](losses[i], played[i]) for i in players]
        for i in players:
            losses[i] = np.vstack([losses[i], against(i, product(now))])
            played[i] = np.vstack([played[i], now[i]])
            if alternate and i < len(rules) - 1:
                now[i] = rules[i](losses[i], played[i])
        laws.append(product(now))
    law = np.average(laws, 0, np.arange(1, rounds + 1) ** power)
    paid = np.array([(played[i] * losses[i]).sum() for i in players])
    return {
        "loss": paid,
        "regret": paid - [x.sum(0).min() for x in losses],
        "gap": gap(law),
        "last_gap": gap(laws[-1]),
    }, law.sum(tuple(players)[1:])


def assert_plays_as(study, *arguments, atol=1e-9, **options):
    expected, first_average = plain_loop(*arguments, **options)
    for name, value in expected.items():
        assert_allclose(study[name], value, atol=atol, err_msg=name)
    assert_allclose(study["average"].sel(player=0).dropna("action"), first_average, atol=atol)


def both(matrix):
    return np.stack([matrix, -matrix])


@functools.cache
def optimists(engine="kernel", **options):
    players = [ol.OptimisticHedge(RATES), ol.OptimisticHedge(RATES)]
    return ol.self_play(
        players, ZeroSum(MATRICES), rounds=150, checkpoints=5, engine=engine, **options
    )


@pytest.mark.parametrize(
    ("learner", "second", "gap", "last_gap"),
    [
        (ol.Hedge(0.15), 0.481259, 0.101237, 1.378932),
        (ol.OptimisticHedge(0.15), 0.462570, 0.018059, 0.094624),
        (ol.OptimisticGradientDescent(Simplex(), 0.15), 0.425, 0.010667, 0.000085),
        (PREDICTIVE, 0, 0.029594, 1.489075),
    ],
    ids=lambda x: type(x).__name__,
)
def test_the_worked_examples(learner, second, gap, last_gap):
    study = ol.self_play(learner, ZeroSum(SMALL), rounds=100, checkpoints=[2], record="weights")
    found = study["weights"].values[0, 0, 0], study["gap"], study["last_gap"]
    assert_allclose(found, (second, gap, last_gap), atol=1e-6)
    assert study["valid"].all() and study["gap_valid"] and study["gap"] <= study["gap_bound"]
    assert study.attrs["engine"] == "kernel"


def test_predictive_regret_matching_need_not_settle():
    game, last = ZeroSum([[3, 0, -3], [0, 3, -4], [0, 0, 1]]), np.arange(9001, 10_001)
    study = ol.self_play(PREDICTIVE, game, rounds=10_000, checkpoints=last)
    assert round(study["gap"].item(), 4) == 0.0012 and study["last_gap_curve"].min() > 0.118


@pytest.mark.parametrize("engine", ["kernel", "xla"])
def test_a_grid_on_several_games_is_played_as_a_plain_loop_plays_it(engine):
    study = optimists(engine)
    assert study["regret_curve"].dims == ("eta", "sequence", "round", "player")
    for eta, index in itertools.product((0.1, 0.3), range(3)):
        run, rules = study.sel(eta=eta, sequence=index), [hedge(eta, guesses=True)] * 2
        assert_plays_as(run, rules, both(MATRICES[index]), 150)
    early = plain_loop(rules, both(MATRICES[2]), 30)[0]
    for name, value in early.items():
        assert_allclose(run[f"{name}_curve"].sel(round=30), value, atol=1e-9)
    regrets = study["regret_curve"].sum("player")
    assert_allclose(study["gap_curve"] * study["round"], regrets, atol=1e-10)


def test_optimists_have_a_constant_bound_only_at_small_rates():
    study, spans = optimists(), xr.DataArray(np.ptp(MATRICES, (1, 2)), dims="sequence")
    total, own = study["gap_bound_curve"] * study["round"], study["bound_curve"].sum("player")
    constant = np.log(12) / study["eta"] + study["eta"] * spans**2 / 2
    assert study["gap_valid_curve"].all() and (study["gap_curve"] <= study["gap_bound_curve"]).all()
    assert (total <= constant).sel(eta=[0.1, 0.3]).all()
    assert_allclose(total.sel(eta=3), own.sel(eta=3))
    # This game spans 3, and each player's first losses 1/2.
    edge = ol.self_play(ol.OptimisticHedge(ol.grid([1 / 3, 0.334])), ZeroSum(SMALL), rounds=100)
    assert_allclose(100 * edge["gap_bound"], [3 * np.log(4) + 1 / 24, edge["bound"][1].sum()])


def test_optimistic_descent_has_a_constant_bound_up_to_half_the_inverse_norm():
    """The spectral norm of this game is 2, and it starts off its equilibrium."""
    matrix = np.array([[1.0, -1], [-1, 1]]) + np.array([[0.5], [-0.5]])
    learner = ol.OptimisticGradientDescent(Simplex(), ol.grid([0.25, 0.2501]))
    study = ol.self_play(learner, ZeroSum(matrix), rounds=100)
    # Each pays (1 - 1/2) / (2 eta), and the row player eta |l_1|^2 for its first losses.
    expected = 2 + 0.25 * 0.5, study["bound"][1].sum()
    assert_allclose(100 * study["gap_bound"], expected)
    assert (study["gap"] <= study["gap_bound"]).all()


@pytest.mark.parametrize(
    ("guesses", "alternate", "average", "is_covered"),
    [
        (False, True, "linear", True),
        (True, True, "quadratic", False),
        (True, False, "linear", True),
    ],
)
def test_alternation_and_weights(guesses, alternate, average, is_covered):
    learner, power = ol.RegretMatching(plus=True, predictive=guesses), 1 + (average != "linear")
    options = {"rounds": 40, "alternate": alternate}
    study = ol.self_play(learner, ZeroSum(MATRICES[0]), average=average, **options)
    rules = [matching_plus(guesses)] * 2
    assert_plays_as(study, rules, both(MATRICES[0]), power=power, **options)
    assert study["valid"].all() and study["gap_valid"] == is_covered
    assert_allclose(study["gap_bound"], study["bound"].sum() * 2 / 41 if is_covered else np.inf)
    assert ("no theorem bounds the gap" in study.attrs["reasons"]) != is_covered


@pytest.mark.parametrize("alternate", [False, True])
def test_three_players(alternate):
    study = ol.self_play(
        ol.OptimisticHedge(0.3), NormalForm(TENSORS), rounds=60, alternate=alternate
    )
    assert_plays_as(study, [hedge(0.3, guesses=True)] * 3, TENSORS, 60, alternate=alternate)
    assert study["gap_valid"] != alternate and (study["regret"] <= study["bound"]).all()
    if not alternate:
        assert_allclose(60 * study["gap"], study["regret"].max())
        assert_allclose(60 * study["gap_bound"], study["bound"].max())
        assert (study["bound"] <= np.log(3) / 0.3 + 0.3 / 8 + 9 / 32 * 4 * 0.3**3 * 60).all()


def test_a_bandit_learns_from_draws_and_has_its_bound_in_the_units_of_the_game():
    matrix, players = 100 + 50 * MATRICES[0], [ol.bandits.Exp3(0.1), ol.AggregatingAlgorithm(0.01)]
    own = {"paid": lambda round: tuple(round.loss), "sum": ol.metrics.Total(lambda x: x.loss[0])}
    record = ["actions", "weights", "outcomes", own]
    study = ol.self_play(players, ZeroSum(matrix), rounds=50, record=record)
    x, y = study["actions"].values[:, 0, :3], study["actions"].values[:, 1]
    weights, losses = study["weights"].values[:, 0, :3], y @ matrix.T
    assert set(x.ravel()) == {0, 1} and np.isnan(study["actions"][:, 0, 3]).all()
    assert_allclose(study["outcomes"][:, 1], -x @ matrix)
    assert_allclose(study["paid.0"], (x * losses).sum(1))
    assert_allclose(study["sum"], (x * losses).sum(1).cumsum())
    assert_allclose(study["expected_regret"][0], (weights * losses).sum() - losses.sum(0).min())
    assert_allclose(study["last_gap"], (weights[-1] @ matrix).max() - losses[-1].min())
    alone = ol.run(players[0], (losses - matrix.min()) / np.ptp(matrix))
    assert_allclose(study["bound"][0], alone.bound.value * np.ptp(matrix))
    # One bound is on a mean, and the other about the mix loss.
    assert study["valid"].values.tolist() == [True, False] and not study["gap_valid"]
    assert_allclose(study["gap"], ol.zero_sum(*players, matrix, rounds=50).gap)


@pytest.mark.slow
def test_a_draw_that_the_others_see_first_voids_a_bound():
    study = ol.self_play(ol.bandits.Exp3IX(0.1), ZeroSum(SMALL), rounds=50, alternate=True)
    assert not study["valid"].any()


def test_each_seed_has_its_own_game_in_float32():
    play = functools.partial(ol.self_play, ol.Hedge(0.1), RandomZeroSum(1, 3), rounds=1, seeds=200)
    study = play(record="outcomes", dtype="float32")
    entries = study["outcomes"].sel(player=1).values
    assert len(np.unique(entries)) > 590 and abs(entries).max() < 1 and abs(entries.mean()) < 0.1
    assert_allclose(entries.var(), 1 / 3, atol=0.05)


def test_tables_and_plots_show_the_gap_beside_its_own_bound():
    study = optimists()
    at_rate = study.sel(eta=0.3).mean("sequence")
    for of, bound in ("gap", "gap_bound"), ("regret", "bound"):
        table = ol.stats.summary(study, of=of, best=[]).query("eta == 0.3")
        assert_allclose(table[[of, "bound"]].T, np.reshape([at_rate[of], at_rate[bound]], (2, -1)))
        lines = ol.plots.regret_over_time(study.sel(eta=0.3), of=of, ax=Figure().subplots()).lines
        assert len(lines) == 2 * at_rate[of].size
        assert_allclose(lines[1].get_ydata()[-1], at_rate[bound].values.flat[0])
    assert "bound" not in ol.stats.summary(study, of="last_gap", best=[])
    assert (ol.stats.growth(study.sel(eta=0.3), of="gap")["exponent"] < -0.5).all()
    line = ol.plots.regret_by_setting(study, of="last_gap", ax=Figure().subplots()).lines[0]
    assert_allclose(line.get_ydata(), study["last_gap"].mean("sequence"))


def test_a_study_of_games_is_saved_and_extended(tmp_path):
    study = optimists(folder=tmp_path, seeds=1)
    xr.testing.assert_equal(ol.load_study(tmp_path), study)
    more = optimists(folder=tmp_path, seeds=2, extend=True)
    assert_allclose(more["gap"].sel(seed=[0]), study["gap"])
    with pytest.raises(ValueError, match=r"differs in the learner \(average"):
        optimists(folder=tmp_path, seeds=2, average="linear")


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "engine"), [("cpu", "xla"), ("gpu", "kernel")])
def test_a_stopped_game_goes_on_elsewhere(monkeypatch, tmp_path, card, platform, engine):
    players = [ol.OptimisticGradientDescent(Simplex(), 0.1)] * 2
    options = {"rounds": 600, "checkpoints": 3, "seeds": 2, "dtype": "float64"}
    options["record"] = {"first": lambda round: round.weights[0]}
    play = functools.partial(ol.self_play, players, RandomZeroSum(3, 4), **options)
    with stopped_after(monkeypatch, 2):
        play(folder=tmp_path)
    # As after an upgrade, so that the saved runs are played again to check them.
    monkeypatch.setattr("olearn_jax._sweep.store.code_checks.fingerprint", lambda *_: "another")
    monkeypatch.setattr("olearn_jax._sweep.store.folder.library_digest", lambda: "another")
    with card.as_default() if platform == "gpu" else contextlib.nullcontext():
        study = play(folder=tmp_path, engine=engine)
    xr.testing.assert_allclose(study, play(), atol=1e-9)


@pytest.mark.slow
def test_float32_keeps_a_small_gap_through_a_long_game_with_an_offset():
    play = functools.partial(ol.self_play, ol.OptimisticHedge(0.15), ZeroSum(1e4 + SMALL))
    narrow, wide = (play(rounds=10**6, dtype=x) for x in ("float32", "float64"))
    assert_allclose(narrow["gap"], wide["gap"], atol=3e-7)
    assert_allclose(narrow["average"], wide["average"], atol=1e-6)


def test_a_point_outside_the_simplex_is_refused_or_masked():
    play = functools.partial(ol.self_play, ol.CoinBetting(Simplex()), ZeroSum(SMALL), rounds=5)
    with pytest.raises(ValueError, match=r"round 2, or else a point learner's .*ol.Projected"):
        play()
    with pytest.warns(RuntimeWarning, match="masked"):
        study = play(on_nan="mask")
    assert study["bad_round"] == 2 and np.isnan(study["gap"]) and not study["gap_valid"]
    kept = ol.Projected(ol.CoinBetting(ol.sets.Reals(), lipschitz=5), Simplex())
    assert_allclose(ol.self_play(kept, ZeroSum(SMALL), rounds=5)["average"].sum("action"), 1)


def test_the_choice_of_a_device_counts_the_entries_of_a_game():
    games = ZeroSum(SMALL), RandomZeroSum(300, 200), NormalForm(TENSORS)
    assert [numbers_drawn(x, np.dtype("float32")) for x in games] == [4, 60_000, 36]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"players": [ol.Hedge()] * 3}, "list of 2 learners, not of 3"),
        ({"players": [ol.Hedge()]}, "list of 2 learners, not of 1"),
        ({"players": ol.Hedge}, "must be built first"),
        ({"players": ol.AdaGrad(ol.sets.Ball())}, "does not play weights"),
        ({"players": ol.Hedge(ol.grid([1], name="player"))}, "already use the name 'player'"),
        ({"record": {"gap": len}}, "already use the name 'gap'"),
        ({"players": ol.Hedge(prior=pd.Series({"b": 0.9, "a": 0.1}))}, "go by position"),
        ({"payoffs": SMALL}, "ZeroSum"),
        ({"average": "last"}, "choose from uniform"),
        ({"comparator": ol.comparators.BestMixture()}, "no argument 'comparator'"),
        ({"rounds": None}, "how many rounds"),
    ],
)
def test_bad_calls_are_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ol.self_play(**{"players": ol.Hedge(), "payoffs": ZeroSum(SMALL), "rounds": 5} | changes)


def test_bad_games_are_refused():
    for kind, losses, message in [
        (ZeroSum, [1, 2], "must have shape"),
        (ZeroSum, [[[1, 2]], [[1, np.nan]]], "NaN"),
        (NormalForm, np.ones((3, 2, 2)), "an axis for each player"),
        (NormalForm, [np.eye(2), np.eye(3)], "rectangular"),
        (NormalForm, [pd.DataFrame(SMALL), pd.DataFrame(SMALL)[::-1]], "another order"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(losses)
    with pytest.raises((TypeError, ValueError), match="seed"):
        ol.zero_sum(ol.Hedge(), ol.Hedge(), SMALL, rounds=5, seed=1.5)
    with pytest.raises(TypeError, match=r"use ol\.self_play"):
        ol.sweep(ol.Hedge(), ZeroSum(SMALL), rounds=5)
