"""Other rivals than the learner's own. Pass one to `run` or `sweep` as `comparator=`.

`WorstInterval`, `RankedExpert` and `BestSwap` need no solver. The others are solved on the
whole sequence and play in every round, so they refuse one with a sleeping expert or a NaN.
`Surrogate` solves nothing.
"""

from olearn_jax.comparators._base import Comparator, Solution
from olearn_jax.comparators._changing import BestSequence, Moving
from olearn_jax.comparators._fixed import BestExpert, BestMixture, BestPoint
from olearn_jax.comparators._online import BestSwap, RankedExpert, Surrogate, WorstInterval

__all__ = [
    "BestExpert",
    "BestMixture",
    "BestPoint",
    "BestSequence",
    "BestSwap",
    "Comparator",
    "Moving",
    "RankedExpert",
    "Solution",
    "Surrogate",
    "WorstInterval",
]
