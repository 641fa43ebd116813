"""The experiments in examples/, at their full size, against NumPy loops."""

import pathlib
import runpy
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from river.datasets import Phishing
from scipy.optimize import lsq_linear, minimize

import olearn_jax as ol
from olearn_jax._engine.draws import Draws
from olearn_jax._engine.solving import for_seed
from tests import test_games
from tests.rows.portfolios import anticor_weights, moving_average, moving_median, stepped
from tests.sampling import sequence_of

pytestmark = pytest.mark.slow
EXAMPLES, FLOAT32 = pathlib.Path(__file__).parents[1] / "examples", np.dtype("float32")
matplotlib.use("agg")


@pytest.fixture
def example(tmp_path, monkeypatch):
    def play(name, *words):
        assert len((EXAMPLES / f"{name}.py").read_text(encoding="utf-8").splitlines()) <= 40
        tree = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](*words)
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return tree

    monkeypatch.chdir(tmp_path)
    return play


def mix(totals, eta):
    """The weights, and the mix loss so far."""
    behind = totals - totals.min()
    masses = (behind == 0) * 1.0 if eta == np.inf else np.exp(-eta * behind)
    return masses / masses.sum(), totals.min() - np.log(masses.mean()) / eta


def expert_regrets(name, losses):
    totals, gaps, flops, paid = np.zeros(2), [0.0, 0.0], False, []
    for t, row in enumerate(losses, 1):
        is_adaptive = int(name == "AdaHedge" or (name == "FlipFlop" and flops))
        eta = np.log(2) / gaps[1] if is_adaptive and gaps[1] else np.inf
        eta = 2 * np.sqrt(np.log(2) / t) if name == "Hedge" else eta
        (weights, before), (_, after) = mix(totals, eta), mix(totals + row, eta)
        paid.append(weights @ row)
        totals, gaps[is_adaptive] = totals + row, gaps[is_adaptive] + paid[-1] - (after - before)
        flops = gaps[1] <= 1.243 * gaps[0] if flops else gaps[0] > 2.37 / 1.243 * gaps[1]
    return np.cumsum(paid) - losses.cumsum(0).min(1)


def test_easy_and_hard(example):
    tree = example("easy_and_hard")
    data = {"easy": ol.adversaries.Bernoulli(2, 0.1), "hard": ol.adversaries.Alternating()}
    for kind, adversary in data.items():
        losses = sequence_of(adversary, np.uint32(3), 10_000, FLOAT32).outcomes.astype(float)
        for name, node in tree.children.items():
            found = node["regret_curve"].sel(adversary=kind, seed=3)
            assert_allclose(found, expert_regrets(name, losses)[found["round"] - 1], 1e-4, 1e-4)
    exponents = ol.stats.growth(tree)["exponent"].unstack(sort=False)
    assert_allclose(exponents[["easy", "hard"]].T, [[0, 0, 0, 0], [1, 0.5, 0.5, 0.5]], atol=0.05)


def on_the_absolute_loss(name, features, outcomes, r):
    """The regret and the bound against an exact fit of norm r. Every gradient has length 1."""
    total, wealth, paid, rounds = np.zeros(5), 1.0, 0.0, len(outcomes)
    for t, (z, y) in enumerate(zip(features, outcomes, strict=True), 1):
        s = np.linalg.norm(total)
        if name == "FreeGrad":
            rate = (2 * t + s) / (2 * (t + s) ** 2 * t**0.5) * np.exp(s**2 / (2 * t + 2 * s))
        else:
            rate = wealth / t if name == "coin betting" else rounds**-0.5
        gradient = np.sign(error := -rate * total @ z - y) * z
        wealth, total, paid = wealth + rate * gradient @ total, total + gradient, paid + abs(error)
    v = rounds + 1
    return paid, {
        "FreeGrad": 1 + r * max(2 * (v * np.log(2 * r * v)) ** 0.5, 4 * np.log(4 * r * v**0.5)),
        "coin betting": 1 + r * (rounds * np.log(1 + 24 * (rounds * r) ** 2)) ** 0.5,
    }.get(name, (r**2 + 1) * rounds**0.5 / 2)


def test_comparator_norm(example):
    study, features = example("comparator_norm"), np.random.default_rng(0).normal(size=(4000, 5))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    assert study["valid"].all() and (study["regret"] < study["bound"]).all()
    for name in study["learner"].values:
        for table, r in enumerate(study["norm"].values):
            found = study.sel(learner=name).isel(table=table)
            expected = on_the_absolute_loss(name, features, r * features.sum(1) / 5**0.5, r)
            assert_allclose([found["regret"], found["bound"]], expected, 1e-6)


def logistic_losses(name, rate, margins):
    size, paid = margins.shape[1], []
    x, total, first, second = np.zeros((4, size))
    diameter = 8 * size**0.5
    gamma = min(1 / (rate * diameter), 10) / 2
    metric = np.eye(size) / (gamma * diameter) ** 2
    for t, row in enumerate(margins, 1):
        paid.append(np.logaddexp(0, -row @ x))
        g = -row / (1 + np.exp(row @ x))
        total, metric = total + g, metric + np.outer(g, g)
        if name == "ONS":
            root = np.linalg.cholesky(metric).T
            x = lsq_linear(root, root @ (x - np.linalg.solve(metric, g) / gamma), (-4, 4), "bvls").x
        elif name == "Adam":
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            x = x - rate * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
        elif name == "AdaGrad":
            second = second + g**2
            x = x - rate * 8 * g / np.sqrt(2 * second + 1e-300)
        elif name == "FTRL":
            x = -rate / np.sqrt(t + 1) * total
        else:
            x = x - rate * g / (1 if name == "OGD" else np.sqrt(t))
        x = x.clip(-4, 4)
    return np.cumsum(paid)


def least_logistic(margins):
    return minimize(
        lambda u: np.logaddexp(0, -margins @ u).sum(),
        np.zeros(margins.shape[1]),
        jac=lambda u: -margins.T @ (1 / (1 + np.exp(margins @ u))),
        bounds=[(-4, 4)] * margins.shape[1],
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).fun


def test_phishing(example):
    tree = example("phishing")
    margins = np.array([[(2 * x - 1) * (2 * y - 1) for x in row.values()] for row, y in Phishing()])
    numbered = ol.adversaries.Table(np.arange(1250.0), shuffle=True)
    margins = margins[sequence_of(numbered, np.uint32(30), 1250, FLOAT32).outcomes.astype(int)]
    ends = np.arange(25, 1251, 25)
    least = [least_logistic(margins[:end]) for end in ends]
    table = ol.stats.summary(tree)
    assert len(table) == 6 and not table["at_edge"].any()
    for name, node in ol.stats.at_best(tree).children.items():
        rate = table.loc[name, ["eta", "scale", "lipschitz"]].dropna().item()
        expected = logistic_losses(name, rate, margins)[ends - 1] - least
        assert_allclose(node["regret_curve"].sel(seed=30), expected, atol=1e-5, err_msg=name)
        assert f"{name} & " in table.to_latex()


def square_losses(etas, weigh, outcomes, features):
    """Copies of gradient descent on the unit ball, all given the gradient at their mean."""
    points, totals, paid = np.zeros((len(etas(1)), 5)), 0, []
    for t, (y, z) in enumerate(zip(outcomes, features, strict=True), 1):
        error = weigh(totals) @ points @ z - y
        paid.append(error**2)
        totals = totals + points @ (2 * error * z)
        points = points - np.outer(etas(t), 2 * error * z)
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
    return np.cumsum(paid)


def test_drifting(example):
    tree = example("drifting").isel(drift=2, seed=20)
    given = ol.adversaries.DriftingRegression(5, 0.01), np.uint32(20), 5000, FLOAT32
    outcomes, context, *_ = sequence_of(*given)
    outcomes, features = outcomes.astype(float), context.features.astype(float)
    path = for_seed(ol.comparators.Moving(), *given).points
    rival = np.cumsum(((path * features).sum(1) - outcomes) ** 2)
    i = np.arange(np.ceil(np.log2(1 + 4 * 5000 / 7) / 2) + 1)

    def hedge(totals):
        masses = np.exp(-np.sqrt(2 / 5000) / 6.4 * totals) / ((i + 1) * (i + 2))
        return masses / masses.sum()

    eta = tree["tuned OGD"]["eta"].values[7]
    rules = {
        "tuned OGD": (lambda t: [eta], lambda _: np.ones(1)),
        "OGD with decay": (lambda t: [2 / 3.2 / t**0.5], lambda _: np.ones(1)),
        "Ader": (lambda t: 2**i * 2 / 3.2 * np.sqrt(7 / 10_000), hedge),
    }
    for name, rule in rules.items():
        found = tree[name].to_dataset().isel(eta=7, missing_dims="ignore")
        expected = (square_losses(*rule, outcomes, features) - rival)[99::100]
        assert_allclose(found["regret_curve"], expected, 1e-3, err_msg=name)
        assert (found["valid_curve"] & (found["regret_curve"] <= found["bound_curve"])).all()


def test_last_iterate(example):
    study = example("last_iterate")
    matrix = np.asarray(
        Draws.of(ol.payoffs.RandomZeroSum(10, 10), 3, FLOAT32).adversary.matrix, float
    )
    run = study.sel(learner="optimistic Hedge", seed=3).isel(round=30)
    rules, rounds = [test_games.hedge(0.5, guesses=True)] * 2, run["round"].item()
    for name, value in test_games.plain_loop(rules, test_games.both(matrix), rounds)[0].items():
        assert_allclose(run[f"{name}_curve"], value, atol=1e-9)
    assert study["gap_valid_curve"].all() and (study["gap_curve"] <= study["gap_bound_curve"]).all()
    hedge, *optimists = study["last_gap"].median("seed").values
    assert hedge > 0.5 and max(optimists) < 0.01 and study["gap"].max() < 0.1


def test_digits(example):
    """NumPy follows the arms that one seed drew, and finds the probabilities that they had."""
    from sklearn.datasets import load_digits  # Slow to import, and every run collects this file.

    tree, (pixels, digits) = example("digits"), load_digits(return_X_y=True)
    table, ridge = ol.adversaries.Classification(pixels / 16, digits), ol.VovkAzouryWarmuth()
    losses, context, *_ = sequence_of(table, np.uint32(3), len(digits), FLOAT32)
    learners = {
        "SquareCB": (partial(ol.bandits.SquareCB, ridge), {"gamma": 300}),
        "LinUCB": (ol.bandits.LinUCB, {"beta": 0.3}),
        "epsilon-greedy": (partial(ol.bandits.ContextualEpsilonGreedy, ridge), {"epsilon": 0.1}),
    }
    for name, (kind, setting) in learners.items():
        learner = kind(**setting)
        played = ol.run(learner, table, seed=3, record=["actions", "weights"]).history
        inverses, sums = np.array([np.eye(65)] * 10), np.zeros((10, 65))
        for t, x in enumerate(context.features.astype(float)):
            arm, solved = played["actions"][t].argmax(), inverses @ x
            means, leverages = (solved * sums).sum(1), solved @ x
            y = means - 0.3 * leverages**0.5 if "UCB" in name else means / (1 + leverages)
            least = (y <= y.min() + 1e-12) / (y <= y.min() + 1e-12).sum()
            p = 1 / (10 + 300 * (y - y.min())) if "Square" in name else 0.01 * ("greedy" in name)
            p = np.zeros(10) + p
            assert_allclose(played["weights"][t], p + (1 - p.sum()) * least, atol=1e-8)
            inverses[arm] -= np.outer(solved[arm], solved[arm]) / (1 + leverages[arm])
            sums[arm] += losses[t, arm] * x
        assert tree[name]["regret"].sel(seed=3, **setting) == (played["actions"] * losses).sum()


def test_portfolios(example):
    final = example("portfolios")["10% reversion"]
    shocks = np.random.default_rng(0).normal(0, 0.02, (1001, 10))
    x = np.exp(shocks[1:] - 0.1 * shocks[:-1])
    assert final["BuyAndHold"] == pytest.approx(x.prod(0).mean())
    rules = {"PAMR": (lambda x: -x[-1], -0.5), "OLMAR": (moving_average, 10)}
    for name, (forecast, target) in (rules | {"RMR": (moving_median, 5)}).items():
        weights = [np.full(10, 0.1)]
        for t in range(1, 1000):
            weights.append(stepped(weights[-1], forecast(x[:t]), target))
        assert final[name] == pytest.approx((weights * x).sum(1).prod(), 1e-5)
    each = [(anticor_weights(x, window, False) * x).sum(1).prod() for window in range(2, 31)]
    assert final["Anticor"] == pytest.approx(np.mean(each))


def test_portfolios_on_a_file_as_it_was_saved(example, tmp_path):
    prices = np.exp(np.random.default_rng(0).normal(0, 0.02, (1001, 10)).cumsum(0))
    table = pd.DataFrame(prices, pd.bdate_range("2020", periods=1001, name="Tag"), [*"ABCDEFGHIJ"])
    text = table.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")
    (tmp_path / "$k^$.csv").write_text("Kurse\n\n" + text, "utf-8-sig")
    final = example("portfolios", "--prices", "$k^$.csv")["$k^$.csv"]
    assert final["BuyAndHold"] == pytest.approx((prices[-1] / prices[0]).mean())
    with pytest.raises(ValueError, match="looks like prices"):
        example("portfolios", "$k^$.csv")
