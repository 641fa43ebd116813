"""Tables of rewards, and markets whose assets come and go."""

import pathlib

import numpy as np
import pandas as pd
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Market, Table
from tests.test_commands import olearn  # noqa: F401

FILES = pathlib.Path(__file__).parent / "files"
CLICKS = pd.read_csv(FILES / "rewards.csv")
PRICES = pd.read_csv(FILES / "prices_gaps.csv", index_col="date")
EQUAL_SHARES = "GradientTrick(Specialists(Hedge(0)), LogWealth)"


def test_a_bandit_seeks_rewards(olearn):  # noqa: F811
    result = ol.run(ol.bandits.UCB1(), Table(CLICKS, rewards=True), record="actions")
    plays, clicks = result.history["actions"], CLICKS.to_numpy()
    assert plays.sum(0).argmax() == clicks.sum(0).argmax()
    assert result.regret == clicks.sum(0).max() - (plays * clicks).sum()
    file = str(FILES / "rewards.csv")
    assert olearn("sweep", "--losses", file, "--rewards", "--learner", "UCB1")[0] == 0
    assert pd.read_csv("results/results.csv")["regret"][0] == result.regret


def test_rewards_are_turned_into_losses_once():
    table = Table(np.uint8([[0, 3]]), hint=[[0, 2]], rewards=True).replace(shuffle=True)
    assert table.outcomes.tolist() == [[1, -2]] and table.hint.tolist() == [[1, -1]]
    assert Table(ol.grid([[[0, 3]]]), rewards=True).outcomes.values.tolist() == [[[1, -2]]]


def test_an_asset_is_held_in_the_rounds_that_have_both_its_prices(olearn):  # noqa: F811
    learner = ol.GradientTrick(ol.Specialists(ol.Hedge(0)), ol.losses.LogWealth())
    result = ol.run(learner, Market(prices=PRICES), record="actions")
    np.testing.assert_allclose(result.history["actions"][:, 2], [0, 0, 1 / 3])
    assert np.exp(-result.loss) == pytest.approx(1.187175, abs=5e-7)
    # Backwards, the asset is delisted. Its third of the wealth is sold, and the others are bought.
    costly = ol.TradingCosts(learner, 0.01)
    assert costly.turnover(ol.run(costly, Market(prices=PRICES.to_numpy()[::-1])).state) > 0.5

    command = "sweep", "--losses", str(FILES / "prices_gaps.csv"), "--prices", "--learner"
    status, text = olearn(*command, EQUAL_SHARES)
    assert status == 0, text
    assert pd.read_csv("results/results.csv")["loss"][0] == pytest.approx(result.loss)
    assert "come and go" in " ".join(olearn(*command, "OLMAR")[1].split())


def test_a_portfolio_that_needs_every_price_names_the_cure():
    with pytest.raises(ValueError, match=r"round 1: .* index 2 is NaN; for assets that come"):
        ol.run(ol.BuyAndHold(), Market(prices=PRICES))
