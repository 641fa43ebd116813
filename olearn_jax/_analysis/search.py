"""The search for the table that maximises an objective: beams, local moves, gradients."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

from olearn_jax._analysis import gradients
from olearn_jax._analysis.attack import Attack, Evaluation
from olearn_jax._analysis.beam import beam_search
from olearn_jax._core.ranges import require_count
from olearn_jax._core.tracing import one_call
from olearn_jax._engine.checks import SEEDS, require_learner
from olearn_jax._protocol.learner import Learner
from olearn_jax._protocol.refusals import refuse_grids

DEFAULT_BUDGET = 20_000_000
_MOST_CELLS = 1_000_000
_POPULATION = 64
_MOST_GENERATIONS, _MOST_ASCENTS = 1000, 200
_FEWEST_ASCENTS = 10
# However narrow a beam is, its step takes the time of so many rounds. If the budget does not
# pay for a step in each round, a shorter table is searched and repeated.
_ROUNDS_FOR_A_STEP, _FEWEST_STEPS = 256, 1000
# Losses are multiples of this, so that a tie is a tie in float32 as in float64.
_GRAIN = 1 / 256
# A learner that cannot be differentiated is left to the other stages.
_NO_DERIVATIVE = ValueError, TypeError, NotImplementedError


def checked_request(
    learner: Learner, experts: object, dimension: object, rounds: int, budget: int, seed: int
) -> tuple[int, tuple[int, int, int]]:
    """The one of the two sizes that the learner takes, and the rounds, budget and seed."""
    require_learner(learner)
    refuse_grids(learner)
    name = type(learner).__name__
    if learner.feedback == "outcome":
        raise TypeError(
            f"the search plays tables of losses or of gradients, which {name} does not take; "
            "give the learner inside it"
        )
    pairs = [("experts", experts), ("dimension", dimension)]
    (wanted, size), (other, unused) = pairs if learner.feedback == "losses" else pairs[::-1]
    if size is None or unused is not None:
        raise TypeError(f"the search for {name} needs {wanted}=, and takes no {other}=")
    named = {wanted: size, "rounds": rounds, "budget": budget}
    width, rounds, budget = (require_count(name, value) for name, value in named.items())
    if width * rounds > _MOST_CELLS:
        raise ValueError(
            f"the search takes tables of up to {_MOST_CELLS:,} numbers; try fewer rounds"
        )
    return width, (rounds, budget, require_count("seed", seed, SEEDS))


@one_call()
def search(
    attack: Attack, rounds: int, budget: int, seed: int, enough: float = 1e30
) -> tuple[np.ndarray, Evaluation[np.ndarray]]:
    """The best table and its evaluations."""
    stages = _over_gradients if attack.is_on_points else _over_losses
    best = stages(attack, rounds, budget, np.random.default_rng(seed), enough)
    return best.table, best.evaluation


def _over_gradients(
    attack: Attack, rounds: int, budget: int, random: np.random.Generator, enough: float
) -> "_Best":
    """Ascents from fresh tables, and then local moves. Each gets half of the budget."""
    generations = budget // 2 // (rounds * _POPULATION)
    population = _POPULATION if generations else 2
    best, ascents = _Best(attack, rounds, population), min(generations // 8, _MOST_ASCENTS)
    for _ in range(2):
        best.consider(starts := gradients.first_tables((population, *best.shape), random))
        if best.objective <= enough and ascents >= _FEWEST_ASCENTS:
            with contextlib.suppress(*_NO_DERIVATIVE):
                for tables in gradients.ascents(attack, starts, ascents, random):
                    best.consider(tables)
    for _ in range(min(generations, _MOST_GENERATIONS)):
        if best.objective <= enough:
            best.consider(gradients.neighbours(best.table, population, random))
    return best


def _over_losses(
    attack: Attack, rounds: int, budget: int, random: np.random.Generator, enough: float
) -> "_Best":
    """Each of four stages gets a quarter of the budget."""
    share = budget // 4 // attack.copies
    steps = min(rounds, max(share // _ROUNDS_FOR_A_STEP, _FEWEST_STEPS))
    generations = share // (rounds * _POPULATION)
    population = _POPULATION if generations else 1
    best = _Best(attack, rounds, population)
    for levels in (1, 2):
        if best.objective <= enough:
            table = np.resize(beam_search(attack, steps, levels, share, enough, random), best.shape)
            # A whole population shares the later stages' compiled program.
            best.consider(np.broadcast_to(table, (population, *best.shape)))
    if best.objective <= enough and attack.copies == 1 and generations >= 4 * _FEWEST_ASCENTS:
        with contextlib.suppress(*_NO_DERIVATIVE):
            ascents = min(generations // 4, _MOST_ASCENTS)
            for tables in _ascents(attack, best.table, ascents, random):
                best.consider(tables)
    for _ in range(min(generations, _MOST_GENERATIONS)):
        if best.objective <= enough:
            best.consider(np.array([_changed(best.table, random) for _ in range(_POPULATION)]))
    return best


class _Best:
    table: np.ndarray
    evaluation: Evaluation[np.ndarray]

    def __init__(self, attack: Attack, rounds: int, population: int) -> None:
        self.attack, self.shape, self.objective = attack, (rounds, attack.experts), -np.inf
        self.replay = attack.replaying(np.empty((population, *self.shape)))

    def consider(self, tables: np.ndarray) -> None:
        tables = tables if self.attack.is_on_points else np.round(tables / _GRAIN) * _GRAIN
        evaluations = self.replay(tables)
        by_round = evaluations.objective
        objectives = by_round.max(1) if self.attack.anytime else by_round[:, -1]
        index = int(objectives.argmax())
        # A gain the size of rounding is not worth leaving a plain table for.
        rounding = 1e-6 * min(abs(objectives[index]), 1)
        if objectives[index] - rounding > self.objective or self.objective == -np.inf:
            self.objective, self.table = objectives[index], tables[index].copy()
            self.evaluation = jax.tree.map(lambda values: values[index], evaluations)


def _ascents(
    attack: Attack, table: np.ndarray, steps: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Projected gradient ascent, from points between the best table and random ones."""
    blend = np.linspace(0, 1, _POPULATION)[:, None, None] ** 2
    tables = (1 - blend) * table + blend * random.random((_POPULATION, *table.shape))
    for step in np.geomspace(0.5, _GRAIN, steps):
        slopes = attack.slopes_at(tables)
        is_free = np.where(slopes > 0, tables < 1, tables > 0)
        steepest = abs(slopes * is_free).max((1, 2), keepdims=True)
        tables = np.clip(tables + step * slopes / np.where(steepest > 0, steepest, 1), 0, 1)
        yield tables


def _changed(table: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The table after one local move."""
    table, (rounds, experts) = table.copy(), table.shape
    first, second = sorted(random.integers(0, rounds, 2).tolist())
    stretch = table[first : second + 1]
    match random.integers(5):
        case 0:
            table[first, random.integers(experts)] = (0, 1, random.random())[random.integers(3)]
        case 1:
            table[second : second + random.integers(1, 3)] = random.integers(0, 2, experts)
        case 2:
            stretch[:] = np.roll(stretch, (-1, 1)[random.integers(2)], 0)
        case 3:
            stretch[:] = table[(first, second)[random.integers(2)]]
        case _:
            table[second:] = table[second:, random.permutation(experts)]
    return table
