"""Sources of losses and outcomes. Any number in one can be swept with `ol.grid`."""

from olearn_jax.adversaries._advice import (
    BinaryAdvice,
    Contrarian,
    NoisyAdvice,
    ProbabilityAdvice,
    Sleepy,
)
from olearn_jax.adversaries._base import Adversary
from olearn_jax.adversaries._dataset import Classification, Dataset
from olearn_jax.adversaries._hostile import Alternating, ChargeHeaviest, SpareLightest
from olearn_jax.adversaries._markets import Market, RandomMarket
from olearn_jax.adversaries._processes import DriftingRegression, MarkovChain, Process
from olearn_jax.adversaries._regression import (
    DriftingOptimum,
    LinearRegression,
    LogisticRegression,
    Robot,
)
from olearn_jax.adversaries._stochastic import Arms, Bernoulli, LinearArms, SmallLosses, Switching
from olearn_jax.adversaries._table import Table

__all__ = [
    "Adversary",
    "Alternating",
    "Arms",
    "Bernoulli",
    "BinaryAdvice",
    "ChargeHeaviest",
    "Classification",
    "Contrarian",
    "Dataset",
    "DriftingOptimum",
    "DriftingRegression",
    "LinearArms",
    "LinearRegression",
    "LogisticRegression",
    "Market",
    "MarkovChain",
    "NoisyAdvice",
    "ProbabilityAdvice",
    "Process",
    "RandomMarket",
    "Robot",
    "Sleepy",
    "SmallLosses",
    "SpareLightest",
    "Switching",
    "Table",
]
