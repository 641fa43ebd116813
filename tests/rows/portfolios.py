"""The portfolio learners."""

import itertools

import numpy as np
from scipy.optimize import brentq

import olearn_jax as ol
from tests.rows import Row

RELATIVES = np.random.default_rng(3).integers(8, 129, (24, 3)) / 64


def against_assets(weights, relatives, bound, costs=0):
    loss = costs - np.log((np.array(weights)[:24] * relatives).sum(1)).sum()
    regret = loss + np.log(relatives).sum(0).max()
    return {"actions": weights[:24], "loss": loss, "regret": regret, "bound": bound + costs}


def universal(table):
    grid = np.array([x for x in itertools.product(range(5), repeat=3) if sum(x) == 4]) / 4
    wealth = np.vstack([np.ones(15), (table.outcomes @ grid.T).cumprod(0)])
    return {
        "actions": (wealth @ grid / wealth.sum(1, keepdims=True))[:24],
        "loss": -np.log(wealth[-1].mean()),
        "regret": np.log(wealth[-1].max() / wealth[-1].mean()),
        "bound": np.log(15),
    }


def soft_bayes_weights(relatives, eta):
    weights = [np.full(3, 1 / 3)]
    for x in relatives[:-1]:
        weights.append(weights[-1] * (1 - eta + eta * x / (weights[-1] @ x)))
    return np.array(weights)


def soft_bayes(table):
    odds = np.sqrt(np.log(3) / 72)
    weights = soft_bayes_weights(table.outcomes, odds / (1 + odds))
    return against_assets(weights, table.outcomes, 2 * np.sqrt(72 * np.log(3)) + np.log(3))


def trading_costs(table):
    weights = soft_bayes_weights(table.outcomes, 0.25)
    held = weights * table.outcomes
    turnover = abs(weights[1:] - (held / held.sum(1, keepdims=True))[:-1]).sum(1)
    costs = -np.log(1 - 0.01 * turnover).sum()
    return against_assets(weights, table.outcomes, 4 * np.log(3) + 24, costs)


def least_on_simplex(metric, pull):
    """The minimiser of w' metric w / 2 - pull.w, by trying every face."""
    candidates = []
    for face in (list(x) for n in (1, 2, 3) for x in itertools.combinations(range(3), n)):
        system = np.pad(metric[np.ix_(face, face)], (0, 1), constant_values=1)
        system[-1, -1] = 0
        candidates.append(np.linalg.solve(system, np.r_[pull[face], 1])[:-1] @ np.eye(3)[face])
    return min((w for w in candidates if w.min() >= 0), key=lambda w: w @ (metric @ w / 2 - pull))


def newton_step(table):
    weights, metric, total = [np.full(3, 1 / 3)], np.eye(3), np.zeros(3)
    for x in table.outcomes:
        g = x / (weights[-1] @ x)
        metric, total = metric + np.outer(g, g), total + g
        weights.append(least_on_simplex(metric, 2 * total / 8))
    return against_assets(weights, table.outcomes, np.inf)


def buy_and_hold(table):
    held = np.vstack([np.ones(3), table.outcomes.cumprod(0)])
    return against_assets(held / held.sum(1, keepdims=True), table.outcomes, np.inf)


def stepped(weights, forecast, target):
    centred = forecast - forecast.mean()
    point = weights + max(0, target - weights @ forecast) * centred / (centred @ centred or np.inf)
    level = brentq(
        lambda x: (point - x).clip(0).sum() - 1, point.max() - 2, point.max(), xtol=1e-15
    )
    return (point - level).clip(0)


def reverting(forecast, target):
    """`forecast` takes the relatives so far."""

    def reference(table):
        weights = [np.full(3, 1 / 3)]
        for t in range(1, 24):
            weights.append(stepped(weights[-1], forecast(table.outcomes[:t]), target))
        return against_assets(weights, table.outcomes, np.inf)

    return reference


def moving_average(x):
    prices = x.cumprod(0)
    return x[0] ** 0 if len(x) == 1 else x[-1] if len(x) <= 5 else prices[-5:].mean(0) / prices[-1]


def exponential_average(x):
    return 0.3 + 0.7 * (exponential_average(x[:-1]) if len(x) > 1 else 1) / x[-1]


def moving_median(x):
    if len(x) <= 5:
        return x[-1]
    prices = (x.cumprod(0) / x[0])[-5:]
    median = np.median(prices, 0)
    for _ in range(200):
        before, distances = median, np.linalg.norm(prices - median, axis=1)
        others, pulls = prices[distances > 0], 1 / distances[distances > 0]
        stay = min(1, (5 - len(others)) / np.linalg.norm(pulls @ (others - median)))
        median = (1 - stay) * pulls @ others / pulls.sum() + stay * median
        if abs(median - before).sum() <= 1e-9 * before.sum():
            break
    return median / prices[-1]


def anticor_weights(relatives, window, drifted=True):
    size = relatives.shape[1]
    weights = [np.full(size, 1 / size)]
    for t, x in enumerate(relatives[:-1], 1):
        held = weights[-1] * x / (weights[-1] @ x) if drifted else weights[-1]
        claims = np.zeros((size, size))
        if t >= 2 * window:
            older, newer = np.log(relatives[t - 2 * window : t]).reshape(2, window, size)
            c = np.corrcoef(older.T, newer.T)[:size, size:]
            for i, j in np.argwhere((c > 0) & (newer.mean(0)[:, None] >= newer.mean(0))):
                claims[i, j] = c[i, j] + max(0, -c[i, i]) + max(0, -c[j, j])
        claims += np.diag(~claims.any(1))
        weights.append(held @ (claims / claims.sum(1, keepdims=True)))
    return np.array(weights)


def anticor(table):
    each = np.array([anticor_weights(table.outcomes, window) for window in (3, 4, 5)])
    returns = (each * table.outcomes).sum(2, keepdims=True)
    wealth = returns.cumprod(1) / returns
    return against_assets((wealth * each).sum(0) / wealth.sum(0), table.outcomes, np.inf)


ROWS = [
    Row("buy-and-hold", ol.BuyAndHold(), buy_and_hold, RELATIVES),
    Row("pamr", ol.PAMR(0.9), reverting(lambda x: -x[-1], -0.9), RELATIVES),
    Row("olmar", ol.OLMAR(epsilon=1.5), reverting(moving_average, 1.5), RELATIVES),
    Row("olmar-2", ol.OLMAR(None, 2, alpha=0.3), reverting(exponential_average, 2), RELATIVES),
    Row("rmr", ol.RMR(epsilon=1.5), reverting(moving_median, 1.5), RELATIVES),
    Row("anticor", ol.Anticor(5, shortest=3, drifted=True), anticor, RELATIVES),
    Row("universal-portfolio", ol.UniversalPortfolio(resolution=4), universal, RELATIVES),
    Row("soft-bayes", ol.SoftBayes(horizon=24), soft_bayes, RELATIVES),
    Row("portfolio-newton-step", ol.PortfolioNewtonStep(), newton_step, RELATIVES),
    Row("trading-costs", ol.TradingCosts(ol.SoftBayes(0.25), 0.01), trading_costs, RELATIVES),
]
