"""A comparator's best on whole sequences, each of which is solved once for all who play it."""

import contextlib
import hashlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from olearn_jax._core.module import PyTree, is_stated, unchecked_replace
from olearn_jax._core.random import Seed
from olearn_jax._core.tracing import compiled, is_tracing
from olearn_jax._engine import checks
from olearn_jax._engine.devices import round_shapes
from olearn_jax._engine.draws import Draws
from olearn_jax._engine.match import Movements
from olearn_jax._engine.sequences import Sequence, require_concrete
from olearn_jax._protocol.games import Game
from olearn_jax.adversaries import Adversary
from olearn_jax.against import Movement
from olearn_jax.comparators import BestExpert, BestPoint, Comparator, Moving
from olearn_jax.comparators._base import Prefixes
from olearn_jax.comparators._domains import domain_of
from olearn_jax.comparators._rules import rules_of
from olearn_jax.sets import Simplex


def sized(game: Game, sequence: Sequence) -> Game:
    """The game as a comparator gets it, with the size of a point if the rounds do not show that."""
    return game if sequence.size is None else unchecked_replace(game, _size=int(sequence.size))


def for_seed(
    comparator: Comparator, adversary: Adversary, seed: Seed, rounds: int, dtype: DTypeLike
) -> Comparator:
    """The comparator itself, or for `Moving()` one with the path that this seed gives."""
    if not follows_adversary(comparator):
        return comparator
    require_concrete(adversary, seed)
    with jax.core.eval_context():
        path = _path(adversary, seed, rounds=rounds, dtype=dtype)
    return comparator.replace(points=np.asarray(path))


def movements_of(comparator: Comparator, ends: np.ndarray, dtype: DTypeLike) -> Movements | None:
    if (so_far := comparator._movements(ends)) is None:
        return None
    return Movements(ends.astype(np.int32), Movement._make(np.asarray(x, dtype) for x in so_far))


def follows_adversary(comparator: Comparator) -> bool:
    return isinstance(comparator, Moving) and comparator.points is None


@compiled
def _path(adversary: Adversary, seed: Seed, rounds: int, dtype: DTypeLike) -> Array:
    draws = Draws.of(adversary, seed, dtype)

    def step(process: PyTree, t: Array) -> tuple:
        return draws.step(t, process)[1], jnp.asarray(draws.adversary.optimum_at(process, t))

    return lax.scan(step, draws.first_process(), jnp.arange(rounds, dtype=jnp.int32))[1]


def require_same_process(adversary: Adversary, sequence: Sequence, played: ArrayLike) -> None:
    """The comparator's rounds are drawn again, by a program that may round differently."""
    if not np.allclose(played, np.asarray(sequence.checksum), 1e-3, 1e-3, equal_nan=True):
        raise ValueError(
            f"{type(adversary).__name__} amplifies rounding errors, so the comparator cannot draw "
            "the rounds again as they were played; draw them once, and play them as a Table"
        )


def require_solvable(adversary: Adversary, rounds: int, dtype: DTypeLike) -> None:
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


def own_comparator(game: Game, dtype: DTypeLike) -> Comparator | None:
    """In float32 a regret is far more exact than the difference of two large totals."""
    if dtype != np.float32:
        return None
    if game.comparator == "best expert" and game.domain is None:
        return BestExpert()
    return BestPoint() if game.comparator == "best point" and game.loss is None else None


def within_domain(game: Game, points: np.ndarray) -> np.ndarray:
    """Each row's point, moved into the domain if only rounding puts it outside, or else NaN."""
    exists = np.isfinite(points).all(1, keepdims=True)
    nearest = domain_of(game.domain or Simplex()).project(points := np.where(exists, points, 0.0))
    off, length = (np.linalg.norm(x, axis=1, keepdims=True) for x in (nearest - points, points))
    return np.where(exists & (off <= 1e-6 * length), nearest, np.nan)


def are_in_domain(game: Game, points: np.ndarray | None) -> np.ndarray | bool:
    """For a point in each row."""
    return points is not None and ~np.isnan(within_domain(game, points)).any(1)


def key_of(tree: PyTree) -> tuple:
    """What equal pytrees share."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = [np.ascontiguousarray(x) for x in leaves]
    return structure, *((x.shape, x.dtype, hashlib.sha1(x.data).digest()) for x in arrays)


def key_of_rules(game: Game) -> tuple:
    return key_of(rules_of(game))


class Solver:
    """Solves the first rounds of sequences up to each of `ends`, and remembers what it found."""

    def __init__(self, ends: np.ndarray, dtype: DTypeLike, keeps_paths: bool = False) -> None:
        self.ends, self.dtype, self.keeps_paths = ends, dtype, keeps_paths
        self._found: dict[tuple, dict[tuple, Prefixes]] = {}

    def solve(
        self, comparator: Comparator, game: Game, sequences: list[Sequence]
    ) -> list[tuple[Solved, Prefixes]]:
        """The sequences have one shape, and are solved together."""
        keys = [key_of((*x[:2], x.size)) for x in sequences]
        game = sized(game, sequences[0])
        with jax.ensure_compile_time_eval() if is_tracing() else contextlib.nullcontext():
            best = self._prefixes(comparator, game, sequences, keys)
            own = (rival := own_comparator(game, self.dtype)) and self._prefixes(
                rival, game, sequences, keys
            )
        solved = np.full((len(best), len(Solved._fields), len(self.ends)), np.nan)
        is_covered = game.is_surrogate or comparator.moves or not comparator.mixes
        for n, each in enumerate(best):
            solved[n, 0], solved[n, 1] = each.losses, own[n].losses if own else np.nan
            solved[n, 2] = is_covered or are_in_domain(game, each.points)
        return list(zip(map(Solved._make, solved), best, strict=True))

    def _prefixes(
        self, rival: Comparator, game: Game, sequences: list[Sequence], keys: list[tuple]
    ) -> list[Prefixes]:
        known = self._found.setdefault((key_of_rules(game), key_of(rival)), {})
        if new := {key: x[:2] for key, x in zip(keys, sequences, strict=True) if key not in known}:
            is_plain = rival.moves and len(self.ends) == 1
            has_own = is_stated(rival, "_solve_prefixes", "solve") and not is_plain
            kind = type(rival) if has_own else Comparator
            found = kind._solve_prefixes(rival, game, list(new.values()), self.ends)
            if rival.moves and not self.keeps_paths:  # All the paths may not fit in memory.
                found = [x._replace(whole=x.whole.replace(point=None)) for x in found]
            known.update(zip(new, found, strict=True))
        return [known[key] for key in keys]
