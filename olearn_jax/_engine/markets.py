"""Prices, price relatives and losses are all positive numbers, and must not pass for each other."""

import numpy as np

from olearn_jax._core.grid import Grid
from olearn_jax._core.ranges import is_concrete
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary, Market, RandomMarket, Sleepy, Table
from olearn_jax.losses import Dot, LogWealth, Mix

_ROWS_TO_SAMPLE = 1024
# Independent relatives move from row to row by about 1.4 times their distance from 1, in
# logarithms. Prices move by less than this share of it. Few rows are sure only if they move less.
_MOST_MOVE_OF_PRICES, _MOVE_FOR_EACH_ROW = 0.8, 0.05
# Relatives that mostly gain are far from 1 too. They still move by 1.4 times their distance from
# their mean, and a price that walks by less. One that keeps to its mean must move much less.
_MOST_WALK, _MOST_MOVE_OF_PEGS = 1.0, 0.35
_FEWEST_MOVES_TO_JUDGE, _FEWEST_ROWS_OF_A_WALK = 3, 10
_SUSPECTS, _ROWS_TO_SCREEN = 4, 16
_MOST_TYPICAL_RELATIVE = 3


def require_portfolio(learner: Learner, adversary: Adversary) -> None:
    """A user's own `draw` or game says for itself what an outcome is."""
    while isinstance(adversary, Sleepy) and type(adversary).draw is Sleepy.draw:
        adversary = adversary.adversary
    if type(adversary).draw not in (Market.draw, RandomMarket.draw):
        return
    game = learner.game
    pays_outcomes = learner.feedback != "outcome" or type(game.loss) in (Dot, Mix)
    if pays_outcomes and (game.pays_dot_or_mix or learner.feedback == "outcome"):
        raise TypeError(
            f"{type(learner).__name__} would take a market's price relatives for losses, and buy "
            "what falls. Give a portfolio, such as ol.GradientTrick(ol.Hedge(), "
            "ol.losses.LogWealth()), or --learner 'GradientTrick(Hedge, LogWealth)'"
        )


def refuse_prices(learner: Learner, adversary: Adversary) -> None:
    """A portfolio takes a bare table for price relatives."""
    while isinstance(adversary, Sleepy):
        adversary = adversary.adversary
    if type(adversary) is not Table or not isinstance(learner.game.loss, LogWealth):
        return
    is_bare = adversary.advice is None and adversary.features is None
    if not (is_bare and is_concrete(outcomes := adversary.outcomes)):
        return
    is_stack = isinstance(outcomes, Grid)
    if _holds_prices(outcomes.values) if is_stack else _look_like_prices(np.asarray(outcomes)):
        raise ValueError(
            "a portfolio plays price relatives, but this table looks like prices. Say which it "
            "holds: give ol.adversaries.Market(prices=table) or Market(relatives=table), or the "
            "flag --prices or --relatives"
        )


def _holds_prices(stack: np.ndarray) -> bool:
    """Whether a typical table looks like prices, or any surely holds them.

    A few rows of each rank the tables, by how little they move for their distance from 1. Among
    many short tables of relatives, some look like prices by chance.
    """
    if stack.ndim != 3:
        return False
    rows = np.linspace(
        0, max(stack.shape[1] - 2, 0), min(stack.shape[1], _ROWS_TO_SCREEN), dtype=int
    )
    after, before = (np.asarray(stack[:, x], float) for x in ((rows + 1) % stack.shape[1], rows))
    with np.errstate(all="ignore"):
        ratios = np.nansum(abs(after - before), (1, 2)) / np.nansum(abs(after - 1), (1, 2))
    order = ratios.argsort()
    # Long tables are slow to judge, and their prices never move by more than their distance from 1.
    are_cleared = (ratios > 1) & (stack.shape[1] > _ROWS_TO_SCREEN**2)
    judged = dict.fromkeys([0, *order[:_SUSPECTS]], True) | {order[len(order) // 2]: False}
    return any(
        _look_like_prices(np.asarray(stack[n]), surely)
        for n, surely in judged.items()
        if not are_cleared[n]
    )


def _look_like_prices(table: np.ndarray, surely: bool = False) -> bool:
    """Relatives are near 1, and do not remember their level from one row to the next.

    A short table that may hold either counts as prices, unless it must `surely` hold them.
    """
    if table.ndim != 2:
        return False
    cells = table[:: -(-len(table) // _ROWS_TO_SAMPLE) | 1].astype(float)
    cells = cells[np.isfinite(cells)]
    if (cells > 0).sum() <= cells.size / 2:  # In a horse race, most bets pay nothing.
        return False
    if np.median(cells) > _MOST_TYPICAL_RELATIVE:
        return True
    # A price may stand for many rows, and so may a regime of relatives. Only the changes tell.
    rows = np.flatnonzero(((table[1:] > table[:-1]) | (table[1:] < table[:-1])).any(1))
    if not (count := len(rows)):
        return False
    rows = rows[:: -(-count // _ROWS_TO_SAMPLE) | 1]
    pairs = table[np.stack([rows, rows + 1])].astype(float)
    before, after = np.log(np.where((pairs > 0) & (pairs < np.inf), pairs, np.nan))
    moves = np.nan_to_num(after - before)
    # Cash is alike in prices and in relatives.
    levels = np.ma.masked_invalid((after + 0 * before)[:, (moves != 0).any(0)])
    # Not `linalg.norm`, after which BLAS's threads would spin on the cores that play.
    move, from_one, from_mean = (
        (np.ma.filled(x, 0) ** 2).sum() ** 0.5 for x in (moves, levels, levels - levels.mean(0))
    )
    if (table[0] == 1).all() and not surely:
        return bool(move < _MOST_MOVE_OF_PRICES * from_one)
    surely |= bool(np.count_nonzero(moves) < _FEWEST_MOVES_TO_JUDGE)
    may_walk = move < _MOST_WALK * from_mean or (count < _FEWEST_ROWS_OF_A_WALK and not surely)
    most = _MOST_MOVE_OF_PRICES if may_walk else _MOST_MOVE_OF_PEGS
    return bool(move < (min(most, _MOVE_FOR_EACH_ROW * (count + 1)) if surely else most) * from_one)
