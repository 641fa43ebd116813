"""The studies that `olearn sweep --study` offers, written as one would type them."""

from typing import NamedTuple


class Study(NamedTuple):
    learners: list[str]
    adversaries: list[str]
    grids: tuple[str, ...] = ()
    comparator: str | None = None


_SQUARE = "Square(0, 1)"
# Two experts lose in turn, which punishes a high learning rate. The others are worse, which
# punishes a low one.
_SEESAW = [[0, 1] + [0.7] * 8, [1, 0] + [0.7] * 8]

STUDIES = {
    "rates": Study(
        ["Hedge", "AdaHedge"],
        [f"Seesaw=MarkovChain({_SEESAW}, 1)", "Bernoulli=Bernoulli(10, gap=0.05)"],
        ("eta=0.003:3:31",),
    ),
    "experts": Study(
        [
            *("FollowTheLeader", "Hedge", "Doubling=Doubling(Hedge)"),
            "MultiplicativeWeights=MultiplicativeWeights(0.05)",
            "FixedShare=FixedShare(0.3, 0.002)",
            "OptimisticHedge=OptimisticHedge(0.1)",
            *("AdaHedge", "FlipFlop", "Squint", "AdaptMLProd", "MLPoly", "BOA", "AdaNormalHedge"),
            "RegretMatching",
            "RegretMatching+=RegretMatching(plus=True)",
        ],
        [
            "Bernoulli=Bernoulli(10, gap=0.05)",
            "SmallLosses=SmallLosses(10)",
            "Switching=Switching(10, period=500)",
            "Alternating",
            "ChargeHeaviest=ChargeHeaviest(10)",
        ],
    ),
    "mix-loss": Study(
        ["AggregatingAlgorithm"], ["Bernoulli(10)", "SpareLightest(10)"], ("eta=0.01:10:16",)
    ),
    "reductions": Study(
        [
            f"Convex=Convex(Hedge, {_SQUARE})",
            f"ExpConcave=ExpConcave(AggregatingAlgorithm, {_SQUARE})",
            f"Mixable=Mixable(AggregatingAlgorithm, {_SQUARE})",
        ],
        ["NoisyAdvice(10)"],
    ),
    "probabilities": Study(
        [f"{loss}=Mixable(AggregatingAlgorithm, {loss})" for loss in ("Log", "Brier")],
        ["ProbabilityAdvice(10)"],
    ),
    "gradient-trick": Study(
        [f"{name}=GradientTrick({name}, {_SQUARE})" for name in ("Hedge", "AdaHedge")],
        ["NoisyAdvice(10)"],
    ),
    "specialists": Study(
        [f"{name}=Specialists({name})" for name in ("AggregatingAlgorithm", "Hedge", "AdaHedge")],
        ["Sleepy(Bernoulli(10))"],
    ),
    "majority": Study(
        ["WeightedMajority", "Randomised=Randomised(Hedge, ZeroOne)"],
        ["BinaryAdvice(10)", "Contrarian"],
    ),
    "classifiers": Study(
        [f"{x}=Classifiers(Hedge, {x}(16))" for x in ("LinearGrid", "Stumps")], ["Robot(3)"]
    ),
    "convex": Study(
        [
            f"{name}=GradientTrick({name}(Ball(1){more}), Square)"
            for name, more in (("GradientDescent", ", lipschitz=4"), ("AdaGrad", ""))
        ],
        ["LinearRegression(5)"],
    ),
    "portfolios": Study(
        [
            "ExponentiatedGradient=GradientTrick(Hedge(0.05), LogWealth)",
            "SoftBayes=SoftBayes(0.01)",
            *("UniversalPortfolio", "PortfolioNewtonStep", "BuyAndHold", "PAMR", "OLMAR", "RMR"),
            "Anticor=Anticor(30, shortest=2)",
        ],
        ["RandomMarket(5)"],
    ),
    "bandits": Study(
        [
            *("UCB1", "KLUCB", "Thompson", "EpsilonGreedy=EpsilonGreedy(Power(50, 1))"),
            *("Exp3", "Exp3IX", "TsallisINF"),
        ],
        ["Arms=Arms([0.3, 0.4, 0.5, 0.6, 0.7])", "ChargeHeaviest=ChargeHeaviest(5)"],
    ),
    "games": Study(
        [
            *("Hedge", "OptimisticHedge=OptimisticHedge(0.5)"),
            "OptimisticGradientDescent=OptimisticGradientDescent(Simplex, 0.1)",
            "RegretMatching+=RegretMatching(plus=True)",
            "PredictiveRegretMatching+=RegretMatching(plus=True, predictive=True)",
        ],
        [
            "RandomZeroSum=RandomZeroSum(10, 10)",
            "RockPaperScissors=ZeroSum([[0, 2, -1], [-1, 0, 1], [1, -1, 0]])",
        ],
    ),
    "changing": Study(
        [
            "Hedge",
            "FixedShare=FixedShare(0.3, 0.002)",
            "MixingPastPosteriors=MixingPastPosteriors(0.3, 0.002)",
            "StronglyAdaptive=StronglyAdaptive(Hedge)",
        ],
        [
            "Switching=Switching(4, gap=0.3, period=250)",
            "MarkovChain=MarkovChain([[0.2, 0.5, 0.5, 0.5], [0.5, 0.2, 0.5, 0.5]], 0.003)",
        ],
        comparator="WorstInterval",
    ),
}

FOR_A_FILE = Study(["Hedge"], [], ("eta=0.01:1000:51",))
