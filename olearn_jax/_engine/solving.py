"""A comparator's best on whole sequences, each of which is solved once for all who play it."""

import contextlib
import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from olearn_jax._core.context import Context
from olearn_jax._core.module import is_stated, unchecked_replace
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import compiled, is_tracing
from olearn_jax._engine import checks
from olearn_jax._engine.devices import round_shapes
from olearn_jax._engine.draws import Draws, checksum, has_state
from olearn_jax._engine.match import Movements
from olearn_jax._protocol.games import Game
from olearn_jax.adversaries import Adversary
from olearn_jax.against import Movement
from olearn_jax.comparators import BestExpert, BestPoint, Comparator, Moving
from olearn_jax.comparators._base import Prefixes
from olearn_jax.comparators._hindsight import in_float64, project_each
from olearn_jax.comparators._rules import rules_of
from olearn_jax.sets import Simplex


class Sequence(NamedTuple):
    """Every round of a game, on the host, and the `checksum` of a process's last state.

    `size` is that of the learner's point, if the adversary states it.
    """

    outcomes: Any
    context: Context
    checksum: Any
    size: Any


def sequence_of(adversary: Adversary, seed: Any, rounds: int, dtype: Any) -> Sequence:
    return _on_host(_draw_all, adversary, seed, rounds=rounds, dtype=dtype)


def sized(game: Game, sequence: Sequence) -> Game:
    """The game as a comparator gets it, with the size of a point if the rounds do not show that."""
    return game if sequence.size is None else unchecked_replace(game, _size=int(sequence.size))


def for_seed(
    comparator: Comparator, adversary: Adversary, seed: Any, rounds: int, dtype: Any
) -> Comparator:
    """The comparator itself, or for `Moving()` one with the path that this seed gives."""
    if not follows_adversary(comparator):
        return comparator
    return comparator.replace(points=_on_host(_path, adversary, seed, rounds=rounds, dtype=dtype))


def movements_of(comparator: Comparator, ends: np.ndarray, dtype: Any) -> Movements | None:
    if (so_far := comparator._movements(ends)) is None:
        return None
    return Movements(ends.astype(np.int32), Movement._make(np.asarray(x, dtype) for x in so_far))


def follows_adversary(comparator: Comparator) -> bool:
    return isinstance(comparator, Moving) and comparator.points is None


def _on_host(function: Any, *given: Any, **static: Any) -> Any:
    require_concrete(given)
    with jax.core.eval_context():
        return jax.device_get(function(*given, **static))


def require_concrete(*data: Any) -> None:
    if not is_concrete(data):
        raise ValueError(
            "a comparator is solved on the host, so the data cannot be traced: "
            "call ol.run outside jit and vmap, or use ol.sweep"
        )


@compiled
def _draw_all(adversary: Adversary, seed: Any, rounds: int, dtype: Any) -> Sequence:
    draws = Draws.of(adversary, seed, dtype)
    drawn, process = draws.block(0, rounds, draws.first_process())
    return Sequence(*drawn, checksum(process) if has_state(process) else None, draws.adversary.size)


@compiled
def _path(adversary: Adversary, seed: Any, rounds: int, dtype: Any) -> Any:
    draws = Draws.of(adversary, seed, dtype)

    def step(process: Any, t: Any) -> tuple:
        return draws.step(t, process)[1], jnp.asarray(draws.adversary.optimum_at(process, t))

    return lax.scan(step, draws.first_process(), jnp.arange(rounds, dtype=jnp.int32))[1]


def require_same_process(adversary: Adversary, sequence: Sequence, played: Any) -> None:
    """The comparator's rounds are drawn again, by a program that may round differently."""
    if not np.allclose(played, sequence.checksum, 1e-3, 1e-3, equal_nan=True):
        raise ValueError(
            f"{type(adversary).__name__} amplifies rounding errors, so the comparator cannot draw "
            "the rounds again as they were played; draw them once, and play them as a Table"
        )


def require_solvable(adversary: Adversary, rounds: int, dtype: Any) -> None:
    """Refuse before the game a sequence that a comparator could not hold after it."""
    checks.require_room(
        f"the {rounds:,} rounds that a comparator needs",
        rounds * checks.bytes_in(round_shapes(adversary, dtype)),
        "play fewer rounds, or give comparator=ol.comparators.Surrogate(), which solves nothing",
    )


class Solved(NamedTuple):
    """For the first rounds up to each of some ends, what a learner's regret needs.

    Attributes:
        loss: The comparator's least.
        own_loss: That of the best expert or point, or NaN where that is not needed.
        is_in_domain: Whether the comparator's point is one that the learner's theorem covers.
    """

    loss: np.ndarray
    own_loss: np.ndarray
    is_in_domain: np.ndarray


def own_comparator(game: Game, dtype: Any) -> Comparator | None:
    """In float32 a regret is far more exact than the difference of two large totals."""
    if dtype != np.float32:
        return None
    if game.comparator == "best expert" and game.domain is None:
        return BestExpert()
    return BestPoint() if game.comparator == "best point" and game.loss is None else None


def are_in_domain(game: Game, points: Any) -> Any:
    """For a point in each row."""
    if np.ndim(points) != 2:
        return False
    points = np.asarray(points, float)
    nearest = project_each(in_float64(game.domain or Simplex()), points)
    return np.linalg.norm(nearest - points, axis=1) <= 1e-6 * np.linalg.norm(points, axis=1)


def key_of(tree: Any) -> tuple:
    """What equal pytrees share."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = [np.ascontiguousarray(x) for x in leaves]
    return structure, *((x.shape, x.dtype, hashlib.sha1(x.data).digest()) for x in arrays)


def key_of_rules(game: Game) -> tuple:
    return key_of(rules_of(game))


class Solver:
    """Solves the first rounds of sequences up to each of `ends`, and remembers what it found."""

    def __init__(self, ends: np.ndarray, dtype: Any, keeps_paths: bool = False) -> None:
        self.ends, self.dtype, self.keeps_paths = ends, dtype, keeps_paths
        self._found: dict[tuple, Prefixes] = {}

    def solve(
        self, comparator: Comparator, game: Game, sequence: Sequence
    ) -> tuple[Solved, Prefixes]:
        key = key_of_rules(game), key_of((*sequence[:2], sequence.size))
        game = sized(game, sequence)
        with jax.ensure_compile_time_eval() if is_tracing() else contextlib.nullcontext():
            best, own = self._prefixes(comparator, game, sequence, key), np.array(np.nan)
            if (rival := own_comparator(game, self.dtype)) is not None:
                own = self._prefixes(rival, game, sequence, key).losses
        is_covered = game.is_surrogate or comparator.moves or not comparator.mixes
        covered = is_covered or are_in_domain(game, best.points)
        return Solved(*np.broadcast_arrays(best.losses, own, covered)), best

    def _prefixes(self, rival: Comparator, game: Game, sequence: Sequence, key: tuple) -> Prefixes:
        if (key := (*key, key_of(rival))) not in self._found:
            is_special = len(self.ends) > 1 and is_stated(rival, "_solve_prefixes", "solve")
            solve = (type(rival) if is_special else Comparator)._solve_prefixes
            found = solve(rival, game, *sequence[:2], self.ends)
            if (
                rival.moves and not self.keeps_paths
            ):  # Those of all sequences may not fit in memory.
                found = found._replace(whole=found.whole.replace(point=None))
            self._found[key] = found
        return self._found[key]
