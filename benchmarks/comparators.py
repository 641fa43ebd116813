"""What true regret over time costs."""

import functools

import numpy as np

import olearn_jax as ol
from benchmarks.measure import race
from benchmarks.sweeps import Rows


def _cases() -> dict:
    ball, losses, adversaries = ol.sets.Ball(3.0), ol.losses, ol.adversaries
    descent, point = ol.AdaGrad(ball), ol.comparators.BestPoint()
    logistic, square, absolute, hinge = (
        ol.GradientTrick(descent, x)
        for x in (losses.Logistic(), losses.Square(), losses.Absolute(), losses.Hinge())
    )
    wealth = ol.GradientTrick(ol.Hedge(0.05), losses.LogWealth())
    return {
        "Logistic, ball, d = 10": (logistic, adversaries.LogisticRegression(10), point),
        "Square, ball, d = 2": (square, adversaries.LinearRegression(2), point),
        "Portfolio, K = 10": (wealth, adversaries.RandomMarket(10), ol.comparators.BestMixture()),
        "Absolute, ball, d = 5": (absolute, adversaries.LinearRegression(5), point),
        "Hinge, ball, d = 30": (hinge, adversaries.LogisticRegression(30), point),
        "5 switches, K = 10": (
            ol.Hedge(),
            adversaries.Switching(10),
            ol.comparators.BestSequence(5),
        ),
    }


def _final_regret(*game: object, **options: object) -> np.ndarray:
    return ol.sweep(*game, dtype=np.float64, **options)["regret"].values


def checkpoints() -> Rows:
    """A sweep with a comparator at 50 checkpoints, against the same sweep with one solve."""
    for case, (learner, adversary, comparator) in _cases().items():
        for rounds in (1000, 100_000):
            sweep = functools.partial(
                _final_regret, learner, adversary, rounds=rounds, seeds=4, comparator=comparator
            )
            one, all_ = race(
                {"one": sweep, "all": functools.partial(sweep, checkpoints=50)}
            ).values()
            row = {"case": case, "T": rounds, "one solve, ms": 250 * one.warm}
            yield row | {"x one solve": all_.warm / one.warm, "first call, s": all_.first}
