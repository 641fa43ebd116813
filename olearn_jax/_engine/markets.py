"""Prices, price relatives and losses are all positive numbers, and must not pass for each other."""

import numpy as np

from olearn_jax._core.ranges import is_concrete
from olearn_jax._core.tracing import holds_users_code
from olearn_jax._protocol.learner import Learner
from olearn_jax.adversaries import Adversary, Sleepy, Table
from olearn_jax.losses import Dot, LogWealth, Mix

_ROWS_TO_SAMPLE = 1024
# Independent relatives move from row to row by about 1.4 times their distance from 1, in
# logarithms. Prices move by less than this share of it. Few rows are less proof, so they need less.
_MOST_MOVE_OF_PRICES, _MOVE_FOR_EACH_ROW = 0.8, 0.05
_MOST_TYPICAL_RELATIVE = 3


def require_portfolio(learner: Learner) -> None:
    """A game of the user's own says for itself what it makes of an outcome."""
    game = learner.game
    pays_outcomes = learner.feedback != "outcome" or type(game.loss) in (Dot, Mix)
    if pays_outcomes and not holds_users_code(game):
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
    if (
        is_bare
        and is_concrete(table := adversary.outcomes)
        and _look_like_prices(np.asarray(table))
    ):
        raise ValueError(
            "a portfolio plays price relatives, but this table looks like prices. Say which it "
            "holds: give ol.adversaries.Market(prices=table) or Market(relatives=table), or the "
            "flag --prices or --relatives"
        )


def _look_like_prices(table: np.ndarray) -> bool:
    """Relatives are near 1, and do not remember their level from one row to the next."""
    if table.ndim != 2:
        return False
    # At random, since a stride could miss every move of prices that are fixed once a month.
    rows = np.random.default_rng(0).choice(len(table), min(len(table), _ROWS_TO_SAMPLE), False)
    pairs = table[np.stack([rows, np.minimum(rows + 1, len(table) - 1)])].astype(float)
    cells = pairs[np.isfinite(pairs)]
    if (cells > 0).sum() <= cells.size / 2:  # In a horse race, most bets pay nothing.
        return False
    if np.median(cells) > _MOST_TYPICAL_RELATIVE:
        return True
    before, after = np.log(np.where((pairs > 0) & (pairs < np.inf), pairs, np.nan))
    moves = np.nan_to_num(after - before)
    # Cash is alike in prices and in relatives, and so is a row that repeats the one before it.
    levels = np.nan_to_num((after + 0 * before)[np.ix_((moves != 0).any(1), (moves != 0).any(0))])
    is_rebased = (table[0] == 1).all()
    most = min(1 if is_rebased else _MOVE_FOR_EACH_ROW * len(table), _MOST_MOVE_OF_PRICES)
    return bool(np.linalg.norm(moves) < most * np.linalg.norm(levels))
