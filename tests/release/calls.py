"""The learners and the data behind the stored files. They must not change."""

import numpy as np
import optax
import pandas as pd

import olearn_jax as ol
from olearn_jax.adversaries import Table

_SPACES = ol, ol.adversaries, ol.bandits, ol.comparators, ol.families, ol.losses, ol.sets
_NAMES = {name: getattr(space, name) for space in _SPACES for name in space.__all__}
ROUNDS, HALF = 40, 20


def numbers(*shape, seed=0):
    """Spread over (0, 1) without ties. NumPy's generators may change between its releases."""
    index = np.arange(1, 1 + np.prod(shape), dtype=np.int64) + 1000 * seed
    return ((index**3 * 7919 % 1000003 + 0.5) / 1000003).reshape(shape)


def build(expression):
    return eval(expression, _NAMES | {"np": np, "optax": optax, "numbers": numbers})


_X, _Y = numbers(ROUNDS, 3), numbers(ROUNDS, seed=1)
_GAPPED = np.where((numbers(ROUNDS, 3, seed=2) < 0.3) & (np.arange(3) > 0), np.nan, _X)
_CLASSES = numbers(ROUNDS, 3, 2, seed=3)
TABLES = {
    "losses": Table(_X),
    "gaps": Table(_GAPPED),
    "levels": Table(_X, awake=np.ceil(4 * numbers(ROUNDS, 3, seed=4)) / 4),
    "hints": Table(_X, hint=_X + numbers(ROUNDS, 3, seed=5) / 4),
    "gradients": Table(_X - 0.45),
    "relatives": Table(_X + 0.5),
    "advice": Table(_Y, advice=_X),
    "gapped advice": Table(_Y, advice=_GAPPED),
    "votes": Table(1.0 * (_Y > 0.5), advice=1.0 * (_X > 0.5)),
    "classes": Table(np.eye(2)[1 * (_Y > 0.5)], advice=_CLASSES / _CLASSES.sum(2, keepdims=True)),
    "features": Table(_Y - 0.5, features=_X - 0.5),
    "labels": Table(np.sign(_Y - 0.5), features=_X - 0.5),
}
_LEARNERS = {
    "losses": """
        Hedge(); Hedge(0.7, prior=[0.5, 0.3, 0.2]); Hedge(horizon=40, span=2)
        Hedge(optax.exponential_decay(2.0, 1, 0.9)); AggregatingAlgorithm(); FollowTheLeader()
        FixedShare(1.5, 0.1); FixedShare(1.5, 0.1, mix=True); AdaHedge(); FlipFlop(); Squint()
        AdaptMLProd(); BOA(); BOA(0.3); AdaNormalHedge(); MLPoly(); RegretMatching()
        MLPoly(scale_free=True, discount=0.9); RegretMatching(plus=True); OptimisticHedge(0.8)
        MultiplicativeWeights(0.4); Doubling(Hedge()); Delayed(AdaHedge(), 2); Rescaled(Squint())
        Rescaled(AggregatingAlgorithm(2), -1, 3); Randomised(Hedge(0.7))
        Pool([Hedge(0.25), Hedge(4), Squint()], AdaHedge())
    """,
    "gaps": "Specialists(AggregatingAlgorithm(1.5)); Randomised(Specialists(Hedge(0.5)))",
    "levels": "Specialists(Hedge(0.7)); Specialists(BOA())",
    "hints": "OptimisticHedge(0.5, prior=[0.5, 0.3, 0.2])",
    "gradients": """
        GradientDescent(Ball(1), lipschitz=1.5); GradientDescent(Simplex(), 0.3)
        GradientDescent(Ball(0.5, 1), 0.3); GradientDescent(HalfSpace([1, 2, 3], 0.1), 0.3)
        GradientDescent(Subspace([[1, 1, 0], [0, 1, 2]]), 0.3)
        GradientDescent(Cone([[1, 1, 0], [0, 1, 2]]), 0.3)
        GradientDescent(Polyhedron(np.vstack([np.eye(3), -np.ones(3)]), [0.2, 0.3, 0.1, 0.4]), 0.3)
        StronglyConvexDescent(Ball(1), 0.5); MirrorDescent(Simplex(), 0.7, regulariser="entropic")
        FollowTheRegularisedLeader(Ball(1), lipschitz=0.9); AdaGrad(Ball(1))
        AdaGrad(Box(-1, 0.5), diagonal=True); OnlineNewtonStep(Ball(1), 0.4)
        OnlineNewtonStep(Box(-1, 0.5), 0.4); CoinBetting(Ball(1), lipschitz=1.5, wealth=2.0)
        MetaGrad(Ball(1), horizon=40); Ader(Ball(1), horizon=40)
        FromOptax(Ball(1), optax.adam, eta=0.1)
    """,
    "relatives": """
        GradientTrick(Hedge(0.5), LogWealth()); UniversalPortfolio(resolution=4)
        SoftBayes(horizon=40); PortfolioNewtonStep(); TradingCosts(SoftBayes(0.25), 0.01)
    """,
    "advice": """
        Convex(Hedge(), Absolute(0, 1)); ExpConcave(AggregatingAlgorithm(), Square(0, 1))
        GradientTrick(Delayed(Hedge(0.8), 2), Pinball(0.9))
        Pool([Convex(Hedge(1), Square()), GradientTrick(BOA(), Square())], Convex(BOA(), Square()))
    """,
    "gapped advice": """
        Mixable(Specialists(AggregatingAlgorithm()), Square(0, 1))
        Convex(Specialists(AggregatingAlgorithm()), Square(0, 1))
        GradientTrick(Specialists(Rescaled(Squint(), -2, 2)), Square())
    """,
    "votes": "WeightedMajority(0.3); Randomised(Hedge(0.5), ZeroOne())",
    "classes": "Mixable(AggregatingAlgorithm(), Log()); Mixable(AggregatingAlgorithm(), Brier())",
    "features": "VovkAzouryWarmuth(0.5); GradientTrick(AdaGrad(Ball(1)), Square())",
    "labels": """
        Classifiers(Hedge(0.5), Stumps(3)); Classifiers(WeightedMajority(), LinearGrid(3))
        GradientTrick(GradientDescent(Ball(2), 0.5), Logistic())
        GradientTrick(GradientDescent(Ball(2), 0.5), Hinge())
    """,
}
LEARNERS = {
    expression.strip(): TABLES[table]
    for table, text in _LEARNERS.items()
    for expression in text.strip().replace("\n", ";").split(";")
}


def of_study(study):
    return {name: x.values for name, x in study.variables.items()} | {"axes": study["loss"].dims}


def of_frame(frame):
    return {str(name): column.to_numpy() for name, column in frame.items()}


def forecasts_and_outcomes():
    days = pd.date_range("2024-01-01", periods=ROUNDS, name="day")
    return pd.DataFrame(_GAPPED + _Y[:, None], days, list("abc")), pd.Series(_Y + 0.4, days)
