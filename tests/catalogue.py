"""The learners and adversaries of all the tests that say "every", with tables of any size.

`MAIN` has every learner, at settings that suit a long game. `VARIANTS` adds other domains, losses
and nestings. A test holds both the learners and the adversaries to what the package exports.
"""

import numpy as np
import optax

import olearn_jax as ol
from olearn_jax.adversaries import Table

_SPACES = ol, ol.adversaries, ol.bandits, ol.comparators, ol.families, ol.losses, ol.sets
_NAMES = {name: getattr(space, name) for space in _SPACES for name in space.__all__}


def build(expression):
    return eval(expression, _NAMES | {"np": np, "optax": optax, "numbers": numbers})


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def _by_expression(**kinds):
    lines = {kind: text.strip().replace("\n", ";").split(";") for kind, text in kinds.items()}
    return {expression.strip(): kind for kind in kinds for expression in lines[kind]}


# With a tight `lipschitz`, a long drift makes coin betting's wealth overflow in either precision.
MAIN = _by_expression(
    losses="""
        Hedge(); Hedge(0.01); AggregatingAlgorithm(); FixedShare(1, 1e-6); FixedShare(1, 0)
        AdaHedge(); FlipFlop(); FollowTheLeader(); Squint(); AdaptMLProd(); BOA(); AdaNormalHedge()
        MLPoly(); MLPoly(scale_free=True); RegretMatching(); RegretMatching(plus=True)
        OptimisticHedge(0.5); MultiplicativeWeights(0.1); Doubling(Hedge()); Delayed(AdaHedge(), 2)
        Rescaled(Squint(), -1, 2); Randomised(Hedge(0.1)); Specialists(AggregatingAlgorithm())
        Specialists(Squint()); Pool([Hedge(0.01), Hedge(1)], AdaHedge())
        StronglyAdaptive(Hedge()); SwapRegret(Hedge(0.01)); MixingPastPosteriors(1, 1e-6)
        RegretMatching(plus=True, predictive=True)
    """,
    gradients="""
        GradientDescent(Ball(1)); GradientDescent(Box(-1, 1), 1e-5); AdaGrad(Ball(1))
        AdaGrad(Box(-1, 1), diagonal=True); MirrorDescent(Simplex(), 0.01, regulariser="entropic")
        FollowTheRegularisedLeader(Ball(1)); StronglyConvexDescent(Ball(1), 0.5)
        CoinBetting(Ball(1), lipschitz=200); Ader(Ball(1), horizon=1e6)
        OnlineNewtonStep(Ball(1), 0.4); FreeGrad(Ball(1)); OnlineToBatch(AdaGrad(Ball(1)), 0.9)
        Projected(GradientDescent(Reals(), 1e-3), Ball(1)); Coordinatewise(AdaGrad(Ball(1)))
        MetaGrad(Ball(1), horizon=1e6); FromOptax(Ball(1), optax.sgd, eta=0.001)
        OptimisticGradientDescent(Ball(1), 1e-3)
    """,
    relatives="""
        GradientTrick(Hedge(0.05), LogWealth()); SoftBayes(horizon=1e6)
        UniversalPortfolio(resolution=4); PortfolioNewtonStep(); TradingCosts(SoftBayes(0.01), 0.01)
        BuyAndHold(); PAMR(); OLMAR(); RMR(); Anticor(4, shortest=3)
    """,
    advice="""
        Convex(Hedge(), Absolute(0, 1)); ExpConcave(AggregatingAlgorithm(), Square(0, 1))
        Mixable(AggregatingAlgorithm(), Square(0, 1)); GradientTrick(AdaHedge(), Square())
    """,
    features="VovkAzouryWarmuth()",
    votes="WeightedMajority(0.9)",
    labels="Classifiers(Hedge(0.01), Stumps(3))",
    arms="""
        Exp3(); Exp3IX(); ImportanceWeighted(Squint(), 0.2); Exp3S(0.5, 0.1); ClassicExp3(0.3, 0.1)
        TsallisINF(); UCB1(); MOSS(24); KLUCB(); ExploreThenCommit(3); EpsilonGreedy(0.3)
        Thompson()
    """,
    advised_arms="Exp4(0.5)",
    arms_with_features="LinUCB(); SquareCB(AdaGrad(Ball(1)), 10)",
    arms_in_context="ContextualEpsilonGreedy(GradientDescent(Ball(1), 0.1), 0.3)",
)
VARIANTS = _by_expression(
    losses="""
        Hedge(0.7, prior=[0.5, 0.3, 0.2]); Hedge(horizon=40, span=2); FixedShare(1.5, 0.1, mix=True)
        Hedge(optax.exponential_decay(2.0, 1, 0.9)); BOA(0.3); MLPoly(scale_free=True, discount=0.9)
        Rescaled(Squint()); Rescaled(AggregatingAlgorithm(2), -1, 3)
        Pool([Hedge(0.25), Hedge(4), Squint()], AdaHedge())
    """,
    gaps="Specialists(AggregatingAlgorithm(1.5)); Randomised(Specialists(Hedge(0.5)))",
    levels="Specialists(Hedge(0.7)); Specialists(BOA())",
    hints="OptimisticHedge(0.5, prior=[0.5, 0.3, 0.2])",
    gradients="""
        GradientDescent(Simplex(), 0.3); GradientDescent(Ball(0.5, 1), 0.3)
        GradientDescent(HalfSpace([1, 2, 3], 0.1), 0.3)
        GradientDescent(Subspace([[1, 1, 0], [0, 1, 2]]), 0.3)
        GradientDescent(Cone([[1, 1, 0], [0, 1, 2]]), 0.3)
        GradientDescent(Polyhedron(np.vstack([np.eye(3), -np.ones(3)]), [0.2, 0.3, 0.1, 0.4]), 0.3)
        OnlineNewtonStep(Box(-1, 0.5), 0.4); CoinBetting(Ball(1), lipschitz=1.5, wealth=2.0)
        FromOptax(Ball(1), optax.adam, eta=0.1); MetaGrad(Simplex(), horizon=40, lipschitz=0.1)
        OnlineNewtonStep(Ball(0.5, 1), 0.4)
    """,
    advice="""
        GradientTrick(Delayed(Hedge(0.8), 2), Pinball(0.9))
        Pool([Convex(Hedge(1), Square()), GradientTrick(BOA(), Square())], Convex(BOA(), Square()))
    """,
    advice_with_gaps="""
        Mixable(Specialists(AggregatingAlgorithm()), Square(0, 1))
        Convex(Specialists(AggregatingAlgorithm()), Square(0, 1))
        GradientTrick(Specialists(Rescaled(Squint(), -2, 2)), Square())
    """,
    votes="Randomised(Hedge(0.5), ZeroOne())",
    classes="Mixable(AggregatingAlgorithm(), Log()); Mixable(AggregatingAlgorithm(), Brier())",
    features="GradientTrick(AdaGrad(Ball(1)), Square())",
    labels="""
        Classifiers(WeightedMajority(), LinearGrid(3))
        GradientTrick(GradientDescent(Ball(2), 0.5), Logistic())
        GradientTrick(GradientDescent(Ball(2), 0.5), Hinge())
    """,
)
LEARNERS = MAIN | VARIANTS


def game(expression, rounds=40, size=3):
    """The learner, and a table of the kind that it plays."""
    x, y, other = numbers(rounds, size), numbers(rounds, seed=1), numbers(rounds, size, seed=2)
    gapped, centred = np.where((other < 0.3) & (np.arange(size) > 0), np.nan, x), x - 0.45
    chances, rows = numbers(rounds, size, 2, seed=3), numbers(rounds, size, size, seed=4)
    outcomes, context = {
        "losses": (x, {}),
        "gaps": (gapped, {}),
        "levels": (x, {"awake": np.ceil(4 * other) / 4}),
        "hints": (x, {"hint": x + other / 4}),
        "gradients": (centred * (3 / size) ** 0.5, {}),
        "relatives": (x + 0.5, {}),
        "advice": (y, {"advice": x}),
        "advice_with_gaps": (y, {"advice": gapped}),
        "votes": (y.round(), {"advice": x.round()}),
        "classes": (np.eye(2)[1 * (y > 0.5)], {"advice": chances / chances.sum(2, keepdims=True)}),
        "features": (y - 0.5, {"features": centred}),
        "labels": (np.sign(y - 0.5), {"features": centred}),
        "arms": (x, {}),
        "advised_arms": (x, {"advice": rows / rows.sum(2, keepdims=True)}),
        "arms_with_features": (x, {"features": (rows - 0.5) / size**0.5}),
        "arms_in_context": (x, {"features": other - 0.5}),
    }[LEARNERS[expression]]
    return build(expression), Table(outcomes, **context)


_RATES = "Hedge(grid([0.1, 0.7]))"
_DESCENT = "GradientTrick(GradientDescent(Ball(1), grid([0.1, 0.7])), Square())"
_INVESTOR = f"GradientTrick({_RATES}, LogWealth())"
# Each adversary, and a learner to play it.
ADVERSARIES = {
    "Alternating()": _RATES,
    "Bernoulli(5, grid([0.05, 0.2]))": _RATES,
    "Switching(5, period=7)": f"Randomised({_RATES})",
    "SmallLosses(5)": _RATES,
    "ChargeHeaviest(5)": _RATES,
    "SpareLightest(5)": "AggregatingAlgorithm(grid([0.1, 0.7]))",
    "Sleepy(Bernoulli(5))": f"Specialists({_RATES})",
    "NoisyAdvice(5)": f"Convex({_RATES}, Square(0, 1))",
    "BinaryAdvice(5)": "WeightedMajority(grid([0.3, 0.6]))",
    "Contrarian()": f"Randomised({_RATES}, ZeroOne())",
    "ProbabilityAdvice(5)": "Mixable(AggregatingAlgorithm(), Log())",
    "Robot(3)": f"Classifiers({_RATES}, Stumps(4))",
    "LinearRegression(4)": _DESCENT,
    "LogisticRegression(4)": _DESCENT,
    "DriftingOptimum(4, period=11)": _DESCENT,
    "DriftingRegression(4)": _DESCENT,
    "RandomMarket(4)": _INVESTOR,
    "Market(prices=1 + numbers(41, 3))": _INVESTOR,
    "Table(grid(numbers(2, 40, 3)))": _RATES,
    "Dataset(numbers(22, 3), batch=4, epochs=7)": (
        "GradientTrick(GradientDescent(Ball(1), grid([0.1, 0.7])), "
        "lambda w, rows: ((w - rows) ** 2).mean(), params=np.zeros(3))"
    ),
    "Arms([0.2, 0.5, 0.6])": _RATES,
    "LinearArms(3, 2)": "LinUCB(grid([0.1, 0.7]))",
    "Classification(numbers(40, 2), np.arange(40) % 3)": "LinUCB(grid([0.1, 0.7]))",
    "MarkovChain(numbers(2, 3), [[0.9, 0.1], [0.3, 0.7]])": _RATES,
}


def opposed(adversary):
    return build(ADVERSARIES[adversary]), build(adversary)
