"""The public names that need no library but JAX. They are loaded when the first is used."""

from olearn_jax import (
    adversaries,
    against,
    bandits,
    comparators,
    curvature,
    families,
    losses,
    metrics,
    payoffs,
    schedules,
    sets,
)
from olearn_jax._analysis.audit import Audit, WorstCase, audit, worst_case
from olearn_jax._analysis.zero_sum import Equilibrium, zero_sum
from olearn_jax._core.bound import Bound
from olearn_jax._core.context import Context
from olearn_jax._core.grid import grid
from olearn_jax._core.module import field
from olearn_jax._core.score import Score
from olearn_jax._engine.result import Result
from olearn_jax._engine.run import run
from olearn_jax._engine.saving import load_state, save_state
from olearn_jax._learners.convex.adagrad import AdaGrad
from olearn_jax._learners.convex.ader import Ader
from olearn_jax._learners.convex.base import PointLearner
from olearn_jax._learners.convex.coin_betting import CoinBetting
from olearn_jax._learners.convex.free_grad import FreeGrad
from olearn_jax._learners.convex.gradient_descent import GradientDescent, StronglyConvexDescent
from olearn_jax._learners.convex.metagrad import MetaGrad
from olearn_jax._learners.convex.mirror_descent import MirrorDescent
from olearn_jax._learners.convex.newton_step import OnlineNewtonStep
from olearn_jax._learners.convex.optimistic_descent import OptimisticGradientDescent
from olearn_jax._learners.convex.regularised_leader import FollowTheRegularisedLeader
from olearn_jax._learners.convex.vovk_azoury_warmuth import VovkAzouryWarmuth
from olearn_jax._learners.experts.ada_hedge import AdaHedge, FlipFlop
from olearn_jax._learners.experts.ada_normal_hedge import AdaNormalHedge
from olearn_jax._learners.experts.fixed_share import FixedShare, MixingPastPosteriors
from olearn_jax._learners.experts.follow_the_leader import FollowTheLeader
from olearn_jax._learners.experts.hedge import AggregatingAlgorithm, Hedge
from olearn_jax._learners.experts.majority import MultiplicativeWeights, WeightedMajority
from olearn_jax._learners.experts.multiple_rates import BOA, AdaptMLProd
from olearn_jax._learners.experts.optimistic_hedge import OptimisticHedge
from olearn_jax._learners.experts.polynomial import MLPoly, RegretMatching
from olearn_jax._learners.experts.squint import Squint
from olearn_jax._learners.portfolios.anticor import Anticor
from olearn_jax._learners.portfolios.base import PortfolioLearner
from olearn_jax._learners.portfolios.buy_and_hold import BuyAndHold
from olearn_jax._learners.portfolios.mean_reversion import OLMAR, PAMR, RMR
from olearn_jax._learners.portfolios.newton_step import PortfolioNewtonStep
from olearn_jax._learners.portfolios.soft_bayes import SoftBayes
from olearn_jax._learners.portfolios.trading_costs import TradingCosts
from olearn_jax._learners.portfolios.universal import UniversalPortfolio
from olearn_jax._learners.reductions.advice import Convex, ExpConcave, Mixable
from olearn_jax._learners.reductions.base import Reduction
from olearn_jax._learners.reductions.classifiers import Classifiers
from olearn_jax._learners.reductions.coordinatewise import Coordinatewise
from olearn_jax._learners.reductions.delayed import Delayed
from olearn_jax._learners.reductions.doubling import Doubling
from olearn_jax._learners.reductions.gradient_trick import GradientTrick
from olearn_jax._learners.reductions.online_to_batch import OnlineToBatch
from olearn_jax._learners.reductions.pool import Pool
from olearn_jax._learners.reductions.projected import Projected
from olearn_jax._learners.reductions.randomised import Randomised
from olearn_jax._learners.reductions.rescaled import Rescaled
from olearn_jax._learners.reductions.specialists import Specialists
from olearn_jax._learners.reductions.strongly_adaptive import StronglyAdaptive
from olearn_jax._learners.reductions.swap_regret import SwapRegret
from olearn_jax._protocol.games import Game, Move
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.rounds import Round
from olearn_jax._sweep.self_play import self_play
from olearn_jax._sweep.store.study_file import load_study
from olearn_jax._sweep.sweep import compare, sweep
from olearn_jax.against import Movement

__all__ = [
    "BOA",
    "OLMAR",
    "PAMR",
    "RMR",
    "AdaGrad",
    "AdaHedge",
    "AdaNormalHedge",
    "AdaptMLProd",
    "Ader",
    "AggregatingAlgorithm",
    "Anticor",
    "Audit",
    "Bound",
    "BuyAndHold",
    "Classifiers",
    "CoinBetting",
    "Context",
    "Convex",
    "Coordinatewise",
    "Delayed",
    "Doubling",
    "Equilibrium",
    "ExpConcave",
    "FixedShare",
    "FlipFlop",
    "FollowTheLeader",
    "FollowTheRegularisedLeader",
    "FreeGrad",
    "Game",
    "GradientDescent",
    "GradientTrick",
    "Hedge",
    "Learner",
    "MLPoly",
    "MetaGrad",
    "MirrorDescent",
    "Mixable",
    "MixingPastPosteriors",
    "Move",
    "Movement",
    "MultiplicativeWeights",
    "OnlineNewtonStep",
    "OnlineToBatch",
    "OptimisticGradientDescent",
    "OptimisticHedge",
    "PointLearner",
    "Pool",
    "PortfolioLearner",
    "PortfolioNewtonStep",
    "Projected",
    "Randomised",
    "Reduction",
    "RegretMatching",
    "Rescaled",
    "Result",
    "Round",
    "Score",
    "SoftBayes",
    "Specialists",
    "Squint",
    "StronglyAdaptive",
    "StronglyConvexDescent",
    "SwapRegret",
    "TradingCosts",
    "UniversalPortfolio",
    "VovkAzouryWarmuth",
    "WeightedMajority",
    "WorstCase",
    "adversaries",
    "against",
    "audit",
    "bandits",
    "comparators",
    "compare",
    "curvature",
    "families",
    "field",
    "grid",
    "load_state",
    "load_study",
    "losses",
    "metrics",
    "payoffs",
    "run",
    "save_state",
    "schedules",
    "self_play",
    "sets",
    "sweep",
    "worst_case",
    "zero_sum",
]
