"""Checks of a request, made before any work is done."""

import math
import pathlib
import sys

import jax
import numpy as np

from olearn_jax._core import machine
from olearn_jax._core.module import PyTree
from olearn_jax._core.random import Seed
from olearn_jax._core.ranges import require_count
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import Comparator

# Rounds are counted in 32 bits.
MOST_ROUNDS = 2_000_000_000
# A round holds the state, the next one, and what lies between them.
COPIES_IN_PLAY = 3
SMALLER_GAME = "use fewer experts or dimensions, or a learner with a smaller state"
SEEDS = "[0, 4294967295]"


def require_seed(seed: Seed) -> Seed:
    return seed if isinstance(seed, jax.Array) else np.uint32(require_count("seed", seed, SEEDS))


def require_learner(learner: object) -> Learner:
    if isinstance(learner, type) and issubclass(learner, Learner):
        raise TypeError(f"the learner must be built first: write {learner.__name__}(...)")
    if not isinstance(learner, Learner):
        raise TypeError(
            f"expected a learner, a subclass of ol.Learner, not a {type(learner).__name__}"
        )
    return learner


def require_comparator(comparator: object, *learners: Learner) -> None:
    if comparator is not None and not isinstance(comparator, Comparator):
        raise TypeError(
            f"expected a comparator such as ol.comparators.BestMixture(), not {comparator!r}"
        )
    for learner in learners if comparator is not None else ():
        if why := learner.game.why_no_comparator:
            raise ValueError(why)


def rounds_to_play(adversary: Adversary, rounds: int | None) -> int:
    if rounds is None:
        if adversary.rounds is None:
            raise ValueError(
                f"{type(adversary).__name__} has no end: say how many rounds to play with rounds="
            )
        return adversary.rounds
    rounds = require_count("rounds", rounds, f"[1, {MOST_ROUNDS}]")
    if adversary.rounds is not None and rounds > adversary.rounds:
        raise ValueError(f"rounds is {rounds}, but the table has only {adversary.rounds}")
    return rounds


def bytes_in(shapes: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def require_room(what: str, size: int, remedy: str, copies: int = 2) -> None:
    """Refuse what would not fit in memory, with the copies that are made on its way out."""
    if size * copies > (memory := min(machine.memory(), _unmapped_bytes())):
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and there is room for "
            f"{memory / copies / 1e9:,.1f} GB in this process's memory; {remedy}"
        )


def require_room_to_play(owner: object, state: PyTree, drawn: PyTree) -> None:
    """Past the limit, XLA may wait for ever, or the system may kill the process."""
    held = bytes_in(state)
    what = f"{type(owner).__name__}'s state of {held / 1e9:,.1f} GB, with one round's data,"
    require_room(what, held + bytes_in(drawn), SMALLER_GAME, COPIES_IN_PLAY)


def require_room_for_runs(runs: int, size: int, remedy: str = SMALLER_GAME) -> None:
    """For the bytes that so many runs carry in all."""
    what = f"the states of the {runs:,} runs that are played at once"
    require_room(what, size, remedy, COPIES_IN_PLAY)


def _unmapped_bytes() -> float:
    """What `ulimit -v` and `ulimit -d` leave. JAX's threads map gigabytes that they never use."""
    if sys.platform != "linux":
        return math.inf
    import resource

    left = math.inf
    for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[column])
            left = min(left, max(limit - pages * resource.getpagesize(), 0))
    return left
