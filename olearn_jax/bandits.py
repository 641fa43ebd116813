"""Learners that are told only the loss of the arm that they played.

Losses are in [0, 1], except for the learners that read features. The engine scores each whole row,
so it knows the regret. `bound.kind` says what a bound is about, and none holds for every run.
"""

from olearn_jax._learners.bandits.base import Bandit, Pull
from olearn_jax._learners.bandits.classic_exp3 import ClassicExp3
from olearn_jax._learners.bandits.exp3 import Exp3, Exp3IX, Exp3S, Exp4
from olearn_jax._learners.bandits.greedy import EpsilonGreedy, ExploreThenCommit
from olearn_jax._learners.bandits.importance_weighted import ImportanceWeighted
from olearn_jax._learners.bandits.indices import KLUCB, MOSS, UCB1
from olearn_jax._learners.bandits.linear import LinUCB
from olearn_jax._learners.bandits.regressing import ContextualEpsilonGreedy, SquareCB
from olearn_jax._learners.bandits.thompson import Thompson
from olearn_jax._learners.bandits.tsallis import TsallisINF

__all__ = [
    "KLUCB",
    "MOSS",
    "UCB1",
    "Bandit",
    "ClassicExp3",
    "ContextualEpsilonGreedy",
    "EpsilonGreedy",
    "Exp3",
    "Exp3IX",
    "Exp3S",
    "Exp4",
    "ExploreThenCommit",
    "ImportanceWeighted",
    "LinUCB",
    "Pull",
    "SquareCB",
    "Thompson",
    "TsallisINF",
]
