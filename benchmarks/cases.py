"""Whole calls, which times.py measures."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import olearn_jax as ol
from benchmarks.sweeps import total_losses
from olearn_jax._cli.expressions import Grids, by_name
from olearn_jax._cli.studies import STUDIES
from olearn_jax.adversaries import Bernoulli, LinearRegression, NoisyAdvice, RandomMarket
from olearn_jax.losses import LogWealth, Square
from olearn_jax.sets import Ball, Box

# Only the losses are timed, so a case may assume more curvature than its data has.
warnings.filterwarnings("ignore", "the regret .* does not bound the true regret")

EXPERT_LEARNERS = by_name(STUDIES["experts"].learners, ol.Learner, Grids([]))
RATES = ol.Hedge(ol.grid(np.geomspace(0.01, 1, 64)))


class Prod(ol.Learner):
    eta: float

    def init(self, size: int, key: Any = None) -> Any:
        return jnp.zeros(size)

    def predict(self, scores: Any) -> Any:
        return jax.nn.softmax(scores)

    def update(self, scores: Any, losses: Any) -> Any:
        return scores + jnp.log1p(self.eta * ((self.predict(scores) * losses).sum() - losses))


@functools.cache
def _table(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def _sweep(*game: Any, **options: Any) -> Callable[[], Any]:
    return lambda: total_losses(*game, **options)


def _regression(learner: ol.Learner, size: int = 5, **options: Any) -> Callable[[], Any]:
    return _sweep(ol.GradientTrick(learner, Square()), LinearRegression(size), **options)


def _run(learner: ol.Learner, *shape: int, **options: Any) -> Callable[[], Any]:
    return lambda: ol.run(learner, _table(*shape), **options).loss


def whole_study() -> Any:
    adversaries = by_name(STUDIES["experts"].adversaries, ol.adversaries.Adversary, Grids([]))
    return ol.sweep(EXPERT_LEARNERS, adversaries, rounds=2000, seeds=16, checkpoints=50)


OVER_SEEDS = {
    name: _sweep(learner, Bernoulli(16), rounds=4000, seeds=1024)
    for name, learner in EXPERT_LEARNERS.items()
}
_FEW: dict[str, Any] = {"rounds": 500, "seeds": 32}
OTHERS = {
    "Newton step on a ball": _regression(ol.OnlineNewtonStep(Ball(1), 0.1), **_FEW),
    "MetaGrad on a ball": _regression(ol.MetaGrad(Ball(1), horizon=500), **_FEW),
    "Vovk-Azoury-Warmuth": _sweep(
        ol.VovkAzouryWarmuth(1), LinearRegression(5), rounds=4000, seeds=256
    ),
    "Newton step on a box": _regression(ol.OnlineNewtonStep(Box(-1, 1), 0.1), **_FEW),
    "Newton step on a box, d = 24": _regression(ol.OnlineNewtonStep(Box(-1, 1), 0.1), 24, **_FEW),
    "Ader": _regression(ol.Ader(Ball(1), horizon=4000), rounds=4000, seeds=256),
    "Descent on the simplex, d = 100": _regression(
        ol.GradientDescent(ol.sets.Simplex(), 0.1), 100, **_FEW
    ),
    "Universal portfolio": _sweep(ol.UniversalPortfolio(), RandomMarket(5), rounds=500, seeds=8),
    "Classifiers": _sweep(
        ol.Classifiers(ol.Hedge(), ol.families.LinearGrid(16)), ol.adversaries.Robot(3), **_FEW
    ),
    "Mixable, 64 rates": _sweep(
        ol.Mixable(ol.AggregatingAlgorithm(RATES.eta), Square(0, 1)), NoisyAdvice(10), **_FEW
    ),
    "Delay of 200 rounds": _sweep(ol.Delayed(ol.Hedge(0.1), 200), Bernoulli(10), **_FEW),
    "64 rates, K = 1000": _sweep(RATES, Bernoulli(1000), rounds=500, seeds=8),
    "64 rates, K = 20,000": _sweep(RATES, Bernoulli(20_000), rounds=200),
    "4 rates, T = 1e6": _sweep(ol.Hedge(ol.grid([0.01, 0.1, 1, 2])), Bernoulli(4), rounds=10**6),
    "200,000 seeds of 20 rounds": _sweep(ol.Hedge(0.1), Bernoulli(4), rounds=20, seeds=200_000),
    "Weights of every round": _sweep(RATES, Bernoulli(10), rounds=20_000, record="weights"),
    "A small sweep": _sweep(RATES, Bernoulli(10), rounds=100),
    "A user's learner": _sweep(Prod(ol.grid([0.1, 0.5])), Bernoulli(16), rounds=4000, seeds=512),
    "A user's learner, small run": _run(Prod(0.1), 100, 10),
    "Best mixture": lambda: (
        ol.sweep(
            ol.GradientTrick(RATES, LogWealth()),
            _table(8, 2000, 8) + 0.5,
            comparator=ol.comparators.BestMixture(),
        )["regret"].values
    ),
    "A small run": _run(ol.Hedge(0.1), 100, 10),
    "A run, T = 1e6, K = 10": _run(ol.Hedge(0.01), 10**6, 10),
    "A run of Squint, recorded": _run(ol.Squint(), 10**5, 10, record=("weights", "bound")),
    "A run, T = 100, K = 1e6": _run(ol.Hedge(0.01), 100, 10**6),
    "combine": lambda: ol.combine(_table(5000, 20), _table(5000)).predictions.to_numpy(),
    "worst_case": lambda: ol.worst_case(ol.Hedge(1), experts=2, rounds=20, budget=10**6).regret,
}
