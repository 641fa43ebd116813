"""A beam search over tables whose losses take a few levels."""

import itertools

import jax
import numpy as np

from olearn_jax._analysis.attack import Attack

_MOST_MOVES = 32
_WIDEST = 2**14
_MOST_ENTRIES = 2**24


def beam_search(
    attack: Attack,
    rounds: int,
    levels: int,
    budget: int,
    enough: float,
    random: np.random.Generator,
) -> np.ndarray:
    """The best table found with losses in 0, 1 / levels, ..., 1. It stops at `enough`.

    Both numbers of levels try as many moves, so that they share one compiled step.
    """
    experts = attack.experts
    count = min(3 ** min(experts, _MOST_MOVES), _MOST_MOVES)
    width = max(1, min(_WIDEST, budget // (rounds * count), _MOST_ENTRIES // (count * experts)))
    positions, weights = jax.tree.map(
        lambda x: np.repeat(np.asarray(x)[None], width, 0), attack.start()
    )
    trail, best = [], (-np.inf, 0, 0)
    for t in range(rounds):
        moves = _moves(weights, positions.totals, levels, count, random).astype(weights.dtype)
        positions, weights, objectives = jax.device_get(attack.branch(positions, moves))
        kept = np.resize(_survivors(positions.totals, weights, objectives, random), width)
        positions, weights, objectives = jax.tree.map(
            lambda x, kept=kept: x[kept], (positions, weights, objectives)
        )
        trail.append((kept // count, (levels * moves.reshape(-1, experts)[kept]).astype(np.uint8)))
        if attack.anytime or t == rounds - 1:
            best = max(best, (objectives.max(), t, int(objectives.argmax())))
        if best[0] > enough:
            break

    table, (_, last, index) = np.zeros((rounds, experts)), best
    for t in range(last, -1, -1):
        index, table[t] = trail[t][0][index], trail[t][1][index] / levels
    return table


def _moves(
    weights: np.ndarray, totals: np.ndarray, levels: int, count: int, random: np.random.Generator
) -> np.ndarray:
    """Every row of losses if there are few; else some that charge the heaviest, and random ones."""
    width, experts = weights.shape
    if experts <= count and (levels + 1) ** experts <= count:
        rows = list(itertools.product(np.arange(levels + 1) / levels, repeat=experts))
        return np.broadcast_to(np.resize(rows, (count, experts)), (width, count, experts))
    moves = random.integers(0, levels + 1, (width, count, experts)) / levels
    ranks = (-weights).argsort(1).argsort(1)
    charged = np.unique(np.geomspace(1, experts - 1, count // 4).round())
    moves[:, : 2 * len(charged)] = ranks[:, None] < np.tile(charged, 2)[:, None]
    moves[np.arange(width), len(charged) : count // 2 + 4, totals.argmin(1)] = 0
    return moves


def _survivors(
    totals: np.ndarray, weights: np.ndarray, objectives: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Positions in the order in which they deserve a place in the beam.

    Those with the same standings of the experts and the same rounded weights are merged. Regret
    often comes late, from a lead that was built for no gain, so the best position of every
    standing goes before the second best of any.
    """
    salt = random.integers(1, 2**62, (2, totals.shape[1]))
    standing = (2 * (totals - totals.min(1, keepdims=True))).astype(np.int64) @ salt[0]
    log_weights = np.log(np.nan_to_num(weights).clip(1e-30))
    state = standing + (100 * log_weights).round().astype(np.int64) @ salt[1]
    order = np.argsort(-objectives, kind="stable")
    order = order[np.sort(np.unique(state[order], return_index=True)[1])]
    grouped = np.argsort(standing[order], kind="stable")
    groups = standing[order][grouped]
    place = np.empty(len(order), int)
    place[grouped] = np.arange(len(order)) - np.searchsorted(groups, groups)
    return order[np.argsort(place, kind="stable")]
