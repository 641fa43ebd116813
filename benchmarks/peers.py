"""Other libraries, and single runs against NumPy."""

import functools
import importlib
from typing import Any

import numpy as np

import olearn_jax as ol
from benchmarks import baselines
from benchmarks.measure import race, row_of, timed
from benchmarks.sweeps import RATES, Rows, total_losses


def _with_river(table: np.ndarray, outcomes: np.ndarray, eta: float) -> np.ndarray:
    from river import base, ensemble

    class Column(base.Regressor):
        def __init__(self, name: int) -> None:
            self.name = name

        def learn_one(self, x: dict, y: float) -> None:
            pass

        def predict_one(self, x: dict) -> float:
            return x[self.name]

    model = ensemble.EWARegressor([Column(k) for k in range(table.shape[1])], learning_rate=eta)
    for row, outcome in zip(table.tolist(), outcomes.tolist(), strict=True):
        model.learn_one(dict(enumerate(row)), outcome)
    return np.array(model.weights)


def _with_universal(relatives: np.ndarray, eta: float) -> float:
    import pandas as pd
    from universal import algos

    weights = algos.EG(eta=eta).weights(pd.DataFrame(relatives), log_progress=False)
    return -np.log((np.asarray(weights) * relatives).sum(1)).sum()


def peers() -> Rows:
    """256 rates, 10 experts and 20,000 rounds. The peers, in float64, are timed on 4 rates."""
    for name in ("river.ensemble", "universal.algos"):
        importlib.import_module(name)  # Before the clock starts.
    random, rates = np.random.default_rng(0), RATES.astype(float)
    advice, outcomes = random.random((20_000, 10)), random.random(20_000)
    relatives, some = 1 + 0.02 * random.normal(size=advice.shape), rates[::64].tolist()
    forecaster = ol.Convex(ol.Hedge(ol.grid(rates)), ol.losses.Square(0, 1))
    trader = ol.GradientTrick(ol.Hedge(ol.grid(rates)), ol.losses.LogWealth())
    table = ol.adversaries.Table(outcomes, advice=advice)

    # river updates before it predicts, so its last weights are what can be compared.
    river, theirs = timed(lambda: [_with_river(advice[:-1], outcomes[:-1], eta) for eta in some])
    last: Any = ol.sweep(forecaster, table, checkpoints=1, record="weights")["weights"]
    np.testing.assert_allclose(last.squeeze()[::64], theirs, atol=1e-9)
    universal, theirs = timed(lambda: [_with_universal(relatives, eta) for eta in some])
    np.testing.assert_allclose(total_losses(trader, relatives)[::64], theirs, atol=1e-6)

    games = {"Hedge, square loss": (forecaster, table), "Exp. gradient": (trader, relatives)}
    others = {"river": river, "universal-portfolios": universal}
    for (case, game), (peer, seconds) in zip(games.items(), others.items(), strict=True):
        for dtype in ("float32", "float64"):
            ours = race({"ours": functools.partial(total_losses, *game, dtype=dtype)})["ours"]
            timings = {"ours": ours, peer: ours._replace(warm=64 * seconds)}
            yield row_of(f"{case}, {dtype}", advice.size * rates.size, timings)


def _olmar_with_universal(relatives: np.ndarray, epsilon: float) -> float:
    import pandas as pd
    from universal import algos

    prices = pd.DataFrame(np.vstack([np.ones_like(relatives[0]), relatives]).cumprod(0))
    weights = algos.OLMAR(eps=epsilon).weights(prices, log_progress=False)
    return -np.log((np.asarray(weights)[1:] * relatives).sum(1)).sum()


def olmar() -> Rows:
    """OLMAR at 256 values of epsilon, on 36 assets and 5,000 rounds. The peer is timed on 4."""
    importlib.import_module("universal.algos")  # Before the clock starts.
    relatives = 1 + 0.02 * np.random.default_rng(0).normal(size=(5000, 36))
    relatives[:6] = 1  # The two differ in how they trade until a window is full.
    epsilons = np.geomspace(1.01, 100, 256)
    learner = ol.OLMAR(epsilon=ol.grid(epsilons))
    seconds, theirs = timed(lambda: [_olmar_with_universal(relatives, x) for x in epsilons[::64]])
    for dtype in ("float32", "float64"):
        ours = race({"ours": functools.partial(total_losses, learner, relatives, dtype=dtype)})
        timings = ours | {"universal-portfolios": ours["ours"]._replace(warm=64 * seconds)}
        yield row_of(f"OLMAR, {dtype}", relatives.size * epsilons.size, timings)
    np.testing.assert_allclose(total_losses(learner, relatives)[::64], theirs, atol=1e-6)


def _numpy_loop(table: np.ndarray) -> float:
    scores, total = np.zeros(table.shape[1], table.dtype), 0.0
    for row in table:
        scores, loss = baselines.hedge(np, 0.01, scores, row)
        total += float(loss)
    return total


def single_runs() -> Rows:
    """One game of Hedge with ol.run."""
    for case, shape in {"T = 1e6, K = 10": (10**6, 10), "T = 100, K = 1e6": (100, 10**6)}.items():
        table = np.random.default_rng(0).random(shape, np.float32)
        rate = np.float32([0.01])
        contenders = {
            "ours": lambda table=table: ol.run(ol.Hedge(0.01), table).loss,
            "NumPy": functools.partial(_numpy_loop, table),
            "vmap": functools.partial(baselines.with_vmap, baselines.hedge, rate, table[None]),
        }
        yield row_of(case, table.size, race(contenders, 5e-3))
