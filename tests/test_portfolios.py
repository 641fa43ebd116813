"""The portfolio learners, and markets. See also tests/rows/portfolios.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import olearn_jax as ol
from olearn_jax.adversaries import Market, RandomMarket
from olearn_jax.comparators import BestExpert, BestMixture
from tests.catalogue import build

X = np.array([[1, 2], [1, 0.5]])
EG = ol.GradientTrick(ol.Hedge(0.05), ol.losses.LogWealth())
HALF_AND_HALF = ol.SoftBayes(0.0)
# The midpoint rule for Cover's integral over two assets.
_shares = (np.arange(2000) + 0.5) / 2000
COVER = ol.UniversalPortfolio(portfolios=np.c_[_shares, 1 - _shares])


@pytest.fixture(scope="module")
def relatives(shared):
    # pandas 2 by itself misreads a last bit, which would turn some of Anticor's ties.
    return lambda name: ol.read_table(shared(f"data/{name}.csv"))


def wealth(result):
    return np.exp(-float(result.loss))


def best(comparator, table):
    return comparator.solve(EG.game, np.asarray(table), ol.Context())


@pytest.mark.parametrize(
    ("name", "expected", "universal"),
    [
        ("nyse_o", (14.4973, 54.1404, 250.5971, 27.0949, 109.1892), 27.04),
        ("djia", (0.7644, 1.1884, 1.2399, 0.8100, 1.5330), 0.811),
        ("msci", (0.9064, 1.5040, 1.5057, 0.9260, 0.8560), 0.926),
    ],
)
def test_final_wealth_on_real_markets(x64, relatives, name, expected, universal):
    table = relatives(name).to_numpy()
    market, rebalanced = Market(relatives=table), best(BestMixture(), table)
    held = ol.run(ol.BuyAndHold(), market)
    played = [ol.run(learner, market) for learner in (EG, ol.PortfolioNewtonStep())]
    found = [wealth(x) for x in (held, best(BestExpert(), table), rebalanced, *played)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-5)
    assert rebalanced.gap < 1e-6

    sampled = ol.run(ol.UniversalPortfolio(samples=200), market)
    each = (table @ np.asarray(sampled.state.portfolios).T).prod(0)
    assert wealth(sampled) == pytest.approx(each.mean())
    assert wealth(sampled) == pytest.approx(universal, abs=3 * each.std() / 200**0.5 + 5e-4)


# Lai, Yang, Fang and Wu (JMLR 2018, Table 3), but PAMR on MSCI is from the manual of OLPS, and the
# drifted Anticor from Li and others (AISTATS 2011).
PUBLISHED = {
    "BuyAndHold()": {"nyse_o": 14.497, "djia": 0.76436, "sp500": 1.3416, "tse": 1.6129},
    "PAMR()": {
        "nyse_o": 5.1384e15,
        "djia": 0.68005,
        "msci": 15.232,
        "sp500": 5.0949,
        "tse": 264.86,
    },
    "OLMAR()": {"nyse_o": 7.2149e16, "djia": 2.5372, "sp500": 15.943, "tse": 58.513},
    "RMR()": {"nyse_o": 1.6394e17, "djia": 2.6682, "sp500": 8.2800, "tse": 181.34},
    "Anticor(30, shortest=2)": {"nyse_o": 2.0410e7, "djia": 1.6260, "sp500": 5.6097, "tse": 28.683},
    "Anticor(30, shortest=2, drifted=True)": {"nyse_o": 1.7112e7},
}


@pytest.mark.parametrize("expression", PUBLISHED)
def test_the_baselines_have_the_published_wealth_to_five_digits(relatives, expression):
    found = {}
    for name in PUBLISHED[expression]:
        study = ol.sweep(build(expression), Market(relatives=relatives(name)), engine="kernel")
        assert not study["valid"] and study["bound"] == np.inf
        found[name] = float(f"{np.exp(-study['loss'].item()):.5g}")
    assert found == PUBLISHED[expression]


def test_mean_reversion_example():
    learner = ol.OLMAR(epsilon=1.02, alpha=0.5)
    state = learner.update(learner.init(2), [1 / 1.2, 1 / 0.8])  # It forecasts (1.1, 0.9).
    np.testing.assert_allclose(learner.predict(state), [0.6, 0.4], atol=1e-6)


def test_equal_relatives_leave_the_portfolio_as_it_is():
    weights = jnp.array([0.5, 0.2, 0.1, 0.1, 0.05, 0.05, 0])
    np.testing.assert_allclose(ol.PAMR().update(weights, np.full(7, 1.1)), weights, atol=1e-7)


class Fixed(ol.PortfolioLearner):
    shares: jax.Array

    def init(self, size, key=None):
        return ()

    def predict(self, state):
        return self.shares

    def update(self, state, relatives):
        return state


def test_a_users_portfolio_pays_trading_costs_and_must_sum_to_one():
    result = ol.run(ol.TradingCosts(Fixed([0.5, 0.5]), 0.03), X)
    assert wealth(result) == pytest.approx(1.125 * 0.99)
    assert "no theorem" in result.bound.reason
    with pytest.raises(ValueError, match="Fixed played weights that are negative or do not sum"):
        ol.run(ol.TradingCosts(Fixed([0.5, 0.7]), 0.03), X)


def test_holding_costs_nothing():
    assert wealth(ol.run(ol.TradingCosts(ol.BuyAndHold(), 0.3), X)) == pytest.approx(1)


def test_a_rule_that_divides_by_prices_names_one_that_falls_to_zero():
    with pytest.raises(ValueError, match=r"round 2: OLMAR .* price at index 1 fell to 0"):
        ol.run(ol.OLMAR(), Market(relatives=[[1, 2], [1, 0], [1, 1]]))


def test_covers_pair(x64, relatives):
    pair = relatives("nyse_o")[["iroqu", "kinar"]].to_numpy()
    grid = ol.run(ol.UniversalPortfolio(resolution=20), pair)
    found = [best(BestExpert(), pair), best(BestMixture(), pair), ol.run(EG, pair), grid]
    found = [wealth(x) for x in (*found, ol.run(COVER, pair))]
    np.testing.assert_allclose(found, [8.9151, 73.7012, 64.4291, 38.6727, 40.3065], 0, 5e-5)
    assert wealth(grid) * np.exp(grid.regret) == pytest.approx(73.619, abs=5e-4)


def test_universal_example():
    result = ol.run(COVER, X, record="actions", comparator=BestMixture())
    played = [*result.history["actions"], COVER.predict(result.state)]
    np.testing.assert_allclose(played, [[0.5, 0.5], [4 / 9, 5 / 9], [0.5, 0.5]], atol=1e-6)
    assert not result.bound.valid


def test_soft_bayes_example():
    learner = ol.SoftBayes(0.5)
    state = learner.update(learner.init(2), X[0])
    np.testing.assert_allclose(learner.predict(state), [5 / 12, 7 / 12], atol=1e-6)


def test_prices_and_relatives_agree():
    for market in (Market(prices=[[1, 1], [1, 2], [1, 1]]), Market(relatives=X)):
        assert wealth(ol.run(HALF_AND_HALF, market)) == pytest.approx(1.125)


def test_turnover_is_measured_from_the_drifted_holdings():
    learner = ol.TradingCosts(HALF_AND_HALF, 0.03)
    result = ol.run(learner, X)
    assert learner.turnover(result.state) == pytest.approx(1 / 3)
    assert wealth(result) == pytest.approx(1.125 * 0.99)


def test_costs_can_be_swept():
    learner = ol.TradingCosts(EG.replace(learner=ol.Hedge(0.0)), ol.grid([0, 0.03, 0.3]))
    study = ol.sweep(learner, X, comparator=BestMixture())
    np.testing.assert_allclose(study["regret"], -np.log([1, 0.99, 0.9]), atol=1e-9)
    assert study["valid"].all()


def test_a_faint_weight_recovers():
    table = np.repeat(np.float32([[1, 0], [0, 1]]), 300, axis=0)
    result = ol.run(ol.SoftBayes(0.5), table, comparator=BestMixture())
    assert result.bound.valid
    assert result.regret <= result.bound.value
    # The weight of the asset that earns: the other's halves in each round.
    earning = [1 - 0.5 ** np.arange(1, 301), [0.5**301], 1 - 0.5 ** np.arange(1, 300)]
    assert result.loss == pytest.approx(-np.log(np.concatenate(earning)).sum(), rel=1e-5)


class Spiteful(ol.adversaries.Adversary):
    """A random market in which the heaviest asset keeps only a share of its value."""

    market: RandomMarket
    kept: jax.Array

    def draw(self, t, key):
        return self.market.draw(t, key)

    def react(self, outcome, weights, context, memory):
        return outcome * jnp.where(jnp.arange(3) == weights.argmax(), self.kept, 1), memory


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True], ids=["float32", "float64"])
@pytest.mark.parametrize(
    ("learner", "comparator"),
    [(ol.SoftBayes(horizon=100), BestMixture()), (ol.UniversalPortfolio(resolution=6), None)],
    ids=["soft-bayes", "universal"],
)
def test_no_bound_is_exceeded(learner, comparator, x64):
    for seed, (volatility, edge, kept) in enumerate(
        [(0.1, 0, 1), (3, 0, 1), (0, 10, 1), (0, 0, 0), (1, 1, 0), (0.1, 0, 0.5)]
    ):
        adversary = Spiteful(RandomMarket(3, volatility=volatility, edge=edge), kept)
        with jax.enable_x64(x64):
            result = ol.run(learner, adversary, rounds=100, seed=seed, comparator=comparator)
            assert result.bound.valid
            assert result.regret <= result.bound.value + 1e-5


@pytest.mark.parametrize("row", [[0, 0], [-1, 3], [np.inf, 1], [np.nan, 1]])
def test_impossible_relatives_name_the_round(row):
    with pytest.raises(ValueError, match="round 2"):
        ol.run(HALF_AND_HALF, np.array([[1.0, 2], row]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Market(X), "positional"),
        (lambda: Market(prices=X, relatives=X), "exactly one"),
        (lambda: Market(prices=[[1, 1]]), "two rows"),
        (lambda: Market(prices=[[1, 1], [1, 0]]), "row 2, column 2"),
        (lambda: Market(relatives=[[np.inf, 1]]), "row 1, column 1"),
        (lambda: ol.OLMAR(5, alpha=0.5), "not both"),
        (lambda: ol.Anticor(5, shortest=6), "at most its window"),
        (lambda: ol.SoftBayes().init(2), "exactly one"),
        (lambda: ol.UniversalPortfolio(resolution=2, samples=5), "only one"),
        (lambda: ol.UniversalPortfolio(portfolios=[[0.5, 0.6]]), "sum to 1"),
        (lambda: ol.UniversalPortfolio(resolution=20).init(36), "lower resolution"),
        (lambda: ol.UniversalPortfolio().init(2), "needs a key"),
        (lambda: ol.TradingCosts(ol.Hedge(0.1), 0.01), "portfolio learner"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%m/%d/%Y", "%d.%m.%y", "%b %d, %Y"])
def test_a_market_with_the_newest_date_first_is_refused(spelling):
    dates = pd.bdate_range("2024", periods=200)
    table = pd.DataFrame(np.ones((200, 2)), dates.strftime(spelling) if spelling else dates)
    for played in table, table.sample(frac=1, random_state=0), table.reset_index(drop=True)[::-1]:
        assert Market(relatives=played).rounds == 200
    with pytest.raises(ValueError, match="newest first"):
        Market(prices=table[::-1])


def test_prices_are_read_with_the_flags_of_the_command(tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text("Date,AA,BB,Volume\n01/02/2024,10,-99.99,5\n02/02/2024,11,20,7\n")
    table = ol.read_table(path, na=-99.99, exclude="Volume", date_format="%d/%m/%Y")
    np.testing.assert_array_equal(table, [[10, np.nan], [11, 20]])
    assert table.index.month.tolist() == [2, 2] and "'AA', 'BB'" in table.attrs["notes"][0]
