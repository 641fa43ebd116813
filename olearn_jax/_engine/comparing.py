"""Regret against a comparator that is solved after the game."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from olearn_jax._core.context import Context
from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import compiled
from olearn_jax._engine import checks
from olearn_jax._engine.match import Drawn, Draws
from olearn_jax._protocol.games import Game
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary
from olearn_jax.comparators import Comparator


def sequence_of(
    adversary: Adversary, seed: Any, rounds: int, dtype: Any, outcomes: Array | None = None
) -> tuple[np.ndarray, Context]:
    """Every round of a game, on the host. `outcomes` are those that a reacting adversary chose."""
    if not is_concrete(adversary, seed, outcomes):
        raise ValueError(
            "a comparator is solved on the host, so the data cannot be traced: "
            "call ol.run outside jit and vmap, or use ol.sweep"
        )
    with jax.core.eval_context():
        drawn, context = jax.device_get(_draw_all(adversary, seed, rounds=rounds, dtype=dtype))
    return drawn if outcomes is None else np.asarray(outcomes), context


@compiled
def _draw_all(adversary: Adversary, seed: Any, rounds: int, dtype: Any) -> Drawn:
    draws = Draws.of(adversary, seed, dtype)
    checks.require_room(
        f"the {rounds:,} rounds that a comparator needs",
        rounds * checks.bytes_in(jax.eval_shape(draws.at, jnp.int32(0))),
        "play fewer rounds, or keep the default regret",
    )
    return draws.block(0, rounds)


def against_solution(
    comparator: Comparator, learner: Learner, best: Any, kept: Any, valid: Any
) -> tuple:
    """The regret and expected regret against a solved comparator, and whether the bound holds.

    `kept` has the learner's loss, and the regrets that were kept as the rounds went by.
    """
    regret = kept.loss - best
    expected = regret + (kept.expected_regret - kept.regret)
    if comparator.mixes and not learner.game.covers_mixtures:
        valid = valid & False
    if not comparator.moves and learner.game.is_surrogate:
        # A theorem bounds the kept regret, and reaches the true one through the loss's convexity
        # or curvature. If the true one is larger, the loss lacks what was assumed.
        rounding = 64 * np.finfo(kept.loss.dtype).eps * (1 + abs(kept.loss) + abs(kept.regret))
        valid = valid & (regret <= kept.regret + rounding)
    return regret, expected, valid


def best_losses(comparator: Comparator, learners: list[Learner], sequences: Iterable) -> np.ndarray:
    """For each learner and sequence. Learners that play one game share one solution."""
    games = [Game._like(learner.game) for learner in learners]
    keys = [tuple(np.asarray(x).tobytes() for x in jax.tree.leaves(game)) for game in games]
    distinct = dict(zip(keys, games, strict=True))
    solved = [
        {key: comparator.solve(game, *sequence).loss for key, game in distinct.items()}
        for sequence in sequences
    ]
    return np.array([[losses[key] for losses in solved] for key in keys], float)
