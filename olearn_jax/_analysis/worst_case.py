"""The sequence that hurts a learner most."""

from dataclasses import dataclass, field

import numpy as np

from olearn_jax._analysis.attack import Attack
from olearn_jax._analysis.search import DEFAULT_BUDGET, checked_request, search
from olearn_jax._engine.run import run
from olearn_jax._protocol.learner import Learner


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The worst sequence that was found. The true worst case is at least as bad.

    Attributes:
        losses: The table, of shape (T, K), which `ol.run` replays.
        regret: The learner's regret on it; for a learner that samples, the expected regret.
        bound: The learner's bound on it, or inf if it has no valid one.
        regret_curve: The regret after each round.
        bound_curve: The bound after each round.
    """

    losses: np.ndarray = field(repr=False)
    regret: float
    bound: float
    regret_curve: np.ndarray = field(repr=False)
    bound_curve: np.ndarray = field(repr=False)


def worst_case(
    learner: Learner, *, experts: int, rounds: int, budget: int = DEFAULT_BUDGET, seed: int = 0
) -> WorstCase:
    """Search for the losses in [0, 1] that give a learner the most regret.

    It runs a beam over losses of 0 and 1, another that also allows 1/2, gradient ascent if the
    learner is differentiable, and local moves. A table can have at most a million losses.

    Args:
        learner: Any learner that takes the experts' losses.
        experts: The number of experts.
        rounds: The number of rounds.
        budget: About how many rounds to play in all.
        seed: The seed of the search.
    """
    experts, rounds, budget, seed = checked_request(learner, experts, rounds, budget, seed)
    table, evaluation = search(Attack(learner, experts), rounds, budget, seed)
    regret = float(run(learner, table).expected_regret)
    return WorstCase(
        table, regret, float(evaluation.bound[-1]), evaluation.regret, evaluation.bound
    )
