"""Inputs that could pass for something else are read rightly, or refused."""

import pickle
import random
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import olearn_jax as ol
from olearn_jax._engine.markets import refuse_prices
from olearn_jax.adversaries import Adversary, Market, Process, RandomMarket, Sleepy, Table
from olearn_jax.losses import Dot, LogWealth
from tests.test_combine import HEDGE, table
from tests.test_combine_kinds import hub
from tests.test_combine_time import long_table

INVESTOR = ol.GradientTrick(ol.Hedge(0.0), LogWealth())
NOISE = np.random.default_rng(0).normal(size=(300, 3))
RATES = [1.1, 0.9, 1.3] * np.exp(0.005 * NOISE[:25].cumsum(0))
RELATIVES = np.exp(0.02 * NOISE)


@pytest.mark.parametrize("play", [ol.run, ol.sweep])
@pytest.mark.parametrize(
    ("learner", "market"),
    [
        (HEDGE, Market(relatives=RELATIVES)),
        (ol.bandits.UCB1(), Market(prices=RATES)),
        (ol.GradientDescent(ol.sets.Simplex(), 0.1), RandomMarket(3)),
        (ol.GradientTrick(HEDGE, Dot()), RandomMarket(3)),
        (ol.Specialists(HEDGE), Sleepy(RandomMarket(3))),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_market_is_not_taken_for_losses(play, learner, market):
    with pytest.raises(TypeError, match=r"GradientTrick.*LogWealth"):
        play(learner, market, rounds=5)


def test_a_users_market_may_give_losses():
    class Falls(Market):
        def draw(self, t, key):
            return -jnp.log(super().draw(t, key))

    found = ol.run(ol.Hedge(0.0), Falls(relatives=RELATIVES)).loss
    assert found == pytest.approx(-np.log(RELATIVES).mean(1).sum(), abs=1e-5)


PRICES = {
    "exchange rates": RATES,
    "three days": RATES[:3],
    "one row": np.array([[100.0, 50]]),
    "four days near 1": np.array([[1.02, 0.97], [1.03, 0.98], [1.02, 0.96], [1.04, 0.97]]),
    "rebased": (RATES / RATES[0])[:12],
    "beside cash": np.column_stack([RELATIVES.cumprod(0)[:, 0], np.ones(300)]),
    "listed late": np.where(np.tri(25, 3, -5), RATES, np.nan),
    "zero until listed": np.where(np.tri(25, 3, -2), RATES, 0),
    "weekly on daily rows": RATES.repeat(7, 0),
    "monthly on daily rows": RATES[:3].repeat(20, 0),
    "seldom fixed, for years": np.tile(RATES, (10, 1)).repeat(20, 0),
    "pegged": [1.1, 0.9, 1.3] + 0.01 * NOISE[:25],
    "whole numbers": np.array([[100, 50], [110, 50], [99, 50]]),
    "long": np.exp(np.random.default_rng(0).normal(0, 1e-3, (10**5, 2)).cumsum(0)),
}
NO_PRICES = {
    "daily": RELATIVES,
    "three days": RELATIVES[:3],
    "yearly": np.exp(0.07 + 0.15 * NOISE[:30]),
    "always gaining": np.random.default_rng(0).uniform(1, 1.2, (100, 3)),
    "after a row of ones": np.vstack([np.ones(3), RELATIVES[:20]]),
    "beside interest": np.column_stack([RELATIVES[:, 0], np.linspace(1.0001, 1.0002, 300)]),
    "Cover's": np.tile([[1, 2], [1, 0.5]], (2048, 1)),
    "steady": np.tile([1.1, 0.9], (50, 1)),
    "regimes": np.repeat([[1.1, 0.9], [0.9, 1.1]], 50, 0),
    "horses": np.eye(3)[NOISE.argmax(1)] * (8 + NOISE / 10),
}


@pytest.mark.parametrize("kind", PRICES)
def test_prices_are_not_taken_for_relatives(kind):
    with pytest.raises(ValueError, match=r"prices=.*relatives=.*--prices or --relatives"):
        ol.run(INVESTOR, PRICES[kind])


@pytest.mark.parametrize("kind", NO_PRICES)
def test_relatives_are_not_taken_for_prices(kind):
    assert refuse_prices(INVESTOR, Table(NO_PRICES[kind])) is None


def test_every_table_of_a_stack_is_looked_at():
    stack = np.exp(np.random.default_rng(0).normal(0, 0.02, (500, 25, 3)))
    for rows in 3, 25:  # Some of the short ones look like prices by chance.
        assert refuse_prices(INVESTOR, Table(ol.grid(stack[:, :rows]))) is None
    stack[321] = RATES[:25]
    with pytest.raises(ValueError, match="looks like prices"):
        ol.sweep(INVESTOR, stack)


def test_a_table_of_prices_plays_once_it_says_what_it_is():
    for play, given in (ol.sweep, pd.DataFrame(RATES)), (ol.run, jnp.asarray(RATES)):
        with pytest.raises(ValueError, match="looks like prices"):
            play(ol.SoftBayes(0.1), given)
    with pytest.raises(ValueError, match="looks like prices"):
        ol.tune(ol.SoftBayes(0.1), RATES, "eta")
    growth = np.log((RATES[1:] / RATES[:-1]).mean(1)).sum()
    assert -ol.run(INVESTOR, Market(prices=RATES)).loss == pytest.approx(growth, abs=1e-5)


def masked(values):
    return np.ma.masked_equal(np.nan_to_num(values, nan=-999), -999)


def test_a_masked_loss_is_a_missing_one():
    losses = np.where(NOISE[:20] > 1, np.nan, NOISE[20:40].round())
    learner = ol.Specialists(ol.AggregatingAlgorithm())
    wanted = float(ol.run(learner, losses).regret)
    assert ol.run(learner, masked(losses)).regret == wanted
    assert ol.sweep(learner, {"a": masked(losses)})["regret"].item() == pytest.approx(wanted, 1e-5)
    for given in masked(losses).astype(int), list(masked(losses)):
        assert_array_equal(Table(np.zeros(20), advice=given).advice, losses)
    prices = np.ma.masked_greater(RATES, 1.3)
    assert_array_equal(Market(prices=prices).prices, prices.filled(np.nan))


def test_a_mask_holds_in_a_grid_a_setting_a_matrix_and_an_update():
    table = np.ma.masked_equal([[0, 1], [-999, 0]], -999)
    assert_array_equal(ol.grid([table, table]).values[1], [[0, 1], [np.nan, 0]])
    with pytest.raises(ValueError, match="not nan"):
        ol.comparators.Moving(table)
    with pytest.raises(ValueError, match="NaN"):
        ol.zero_sum(HEDGE, HEDGE, table, rounds=2)
    with pytest.raises(ValueError, match="index 0 is NaN"):
        HEDGE.update(HEDGE.init(2), table[1])


def test_a_masked_forecast_or_outcome_is_a_missing_one():
    forecasts, y = (x.to_numpy(copy=True) for x in table())
    y[5] = np.nan
    wanted = ol.combine(forecasts, y, learner=HEDGE).predictions
    for given in masked(forecasts), list(masked(forecasts)), dict(enumerate(masked(forecasts).T)):
        assert_array_equal(ol.combine(given, masked(y), learner=HEDGE).predictions, wanted)
    with pytest.raises(ValueError, match="issued has no value in its row 6"):
        ol.combine(forecasts, y, learner=HEDGE, issued=np.ma.masked_equal(np.arange(40) - 1, 4))


GENERATOR = np.random.default_rng(0)
HOST_DRAWS = {
    "global": lambda key: np.random.rand(2),
    "rare": lambda key: np.random.rand(2) < 1e-6,
    "Python's": lambda key: [random.random() < 1e-6, 0],
    "the module's": lambda key: GENERATOR.random(2) < 1e-6,
    "made on the spot": lambda key: np.random.default_rng().integers(0, 2, 3),
    "beside the key": lambda key: jax.random.uniform(key, (2,)) * np.random.rand(),
}


class Drawing(Adversary):
    function: Any

    def draw(self, t, key):
        return jnp.asarray(self.function(key), float)


class Walking(Process):
    def init(self, key):
        return jnp.asarray(np.random.rand(2))

    def step(self, state, t, key):
        return state, state[::-1]


class Reacting(ol.adversaries.ChargeHeaviest):
    def react(self, outcome, weights, context, memory):
        return weights * np.random.rand(), memory


FROZEN = {name: Drawing(x) for name, x in HOST_DRAWS.items()}
FROZEN |= {"first state": Walking(), "reaction": Reacting(2), "inside": Sleepy(FROZEN["rare"])}


@pytest.mark.parametrize("kind", FROZEN)
def test_a_draw_that_ignores_the_key_is_refused(kind):
    play = ol.sweep if len(kind) % 2 else ol.run
    with pytest.raises(TypeError, match="Draw from the key"):
        play(ol.Specialists(HEDGE), FROZEN[kind], rounds=5)


@pytest.mark.parametrize(
    "play", [ol.run, ol.sweep, lambda *given: ol.zero_sum(HEDGE, *given, rounds=2)]
)
@pytest.mark.parametrize("where", ["init", "predict"])
@pytest.mark.parametrize("source", ["global", "enclosed", "made on the spot"])
def test_a_learner_that_ignores_its_key_is_refused(play, where, source):
    enclosed = np.random.default_rng(0)

    def noise(size):
        generator = {"global": np.random, "enclosed": enclosed}.get(source, np.random.default_rng())
        return generator.gumbel(size=size)

    class Perturbed(ol.Learner):
        def init(self, size, key=None):
            return jnp.asarray(noise(size) if where == "init" else np.zeros(size))

        def predict(self, state):
            return jax.nn.softmax((noise(state.size) if where == "predict" else 0) - state)

        def update(self, state, losses):
            return state + losses

    with pytest.raises(TypeError, match="Keep the key"):
        play(Perturbed(), NOISE)


def test_a_generator_is_no_setting():
    with pytest.raises(TypeError, match="Draw from the key"):
        Drawing(GENERATOR)


def test_another_thread_may_use_numpys_generator():
    def load():
        while not is_done.wait(1e-5):
            np.random.rand()

    is_done = threading.Event()
    threading.Thread(target=load).start()
    try:
        assert ol.run(HEDGE, Drawing(lambda key: jnp.ones(2)), rounds=5).loss == 5
    finally:
        is_done.set()


def test_a_seeded_constant_is_no_draw():
    adversary = Drawing(lambda key: np.random.default_rng(1).random(2))
    wanted = 5 * np.random.default_rng(1).random(2).mean()
    assert ol.run(ol.Hedge(0.0), adversary, rounds=5).loss == pytest.approx(wanted, 1e-6)


def cubic(forecast, outcome):
    return abs(forecast - outcome) ** 3


COMBINATIONS = {
    "wide": lambda f, y: ol.combine(f, y, learner=HEDGE),
    "long": lambda f, y: ol.combine_long(long_table(), learner=HEDGE),
    "hub": lambda f, y: ol.combine_quantiles(*hub()),
    "default": lambda f, y: ol.combine(f, y, bias=True),
    "own loss": lambda f, y: ol.combine(f, y, learner=HEDGE, loss=cubic, block="W"),
    "part": lambda f, y: ol.combine({1: f, 2: f + 1}, y, learner=HEDGE)[2],
    "sampling": lambda f, y: ol.combine(f.fillna(9), y, learner=ol.Randomised(HEDGE)),
    "event": lambda f, y: ol.combine(f / 20, y > 10, loss=ol.losses.Log()),
}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[pytest.mark.slow] * (n > 2)) for n, x in enumerate(COMBINATIONS)],
)
def test_every_combination_pickles(kind):
    combined = COMBINATIONS[kind](*table())
    copy = pickle.loads(pickle.dumps(combined))
    assert copy.predictions.equals(combined.predictions) and copy.weights.equals(combined.weights)
    scores = "summary" if kind == "hub" else "expert_regret"
    assert getattr(copy, scores)().equals(getattr(combined, scores)())


def test_a_pickled_combination_goes_on():
    forecasts, y = table()
    later = ol.combine(forecasts[:10], y, learner=HEDGE)
    for rows in slice(10, 30), slice(30, 40):
        copy = pickle.loads(pickle.dumps(later))
        later = ol.combine(forecasts[rows], y, learner=HEDGE, start=copy)
    assert_allclose(later.weights, ol.combine(forecasts, y, learner=HEDGE).weights[30:], 1e-12)


def test_another_loss_of_the_same_name_cannot_continue_a_run(tmp_path):
    def power(exponent):
        return {"learner": HEDGE, "loss": lambda forecast, y: abs(forecast - y) ** exponent}

    forecasts, y = table()
    ol.combine(forecasts[:30], y, **power(2)).save(path := tmp_path / "run.npz")
    assert len(ol.combine(forecasts, y, start=path, **power(2)).predictions) == 10
    with pytest.raises(ValueError, match="give the same values of the loss"):
        ol.combine(forecasts, y, start=path, **power(3))
